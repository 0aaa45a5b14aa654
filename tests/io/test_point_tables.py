import pytest
from numpy.testing import assert_allclose

from apdepth.io.point_tables import read_point_table
from apdepth.io.roots import NamedBytes


def read(text, scale=None):
    return read_point_table(NamedBytes(text.encode(), "points.csv"), scale)


@pytest.mark.parametrize(
    "text",
    [
        "x,y,depth\n10,20,1.5\n30,40,2.25\n",
        "10,20,1.5\n30,40,2.25",
        "\ufeffX;Y;Depth\r\n10;20;1,5\r\n;;\r\n30;40;2,250\r\n",
        "Survey of 3 May, room 2\n\nx, y, depth\n10, 20, 1.5\n30, 40, 2.25\n",
        "sep=;\nx;y;depth (m)\n10;20;1.5\n30;40;2.25\n",
        'depth_mm\tnote\ty\tx\n1500\t"a, b"\t20\t10\n2250\t\t40\t30\n',
        '"x","y","z"\r"10","20","1,5"\r"30","40","2,25"\r',
        "10  20  1.5\n30 40 2.25e0\n",
        ",u,v,depth,\n0,10,20,1.5,\n1,5,5,,\n2,6,6,0,\n3,7,7,#N/A,\n4,30,40,2.25,\n",
    ],
)
def test_tables_as_people_save_them(text):
    assert_allclose(read(text), [[10, 20, 1.5], [30, 40, 2.25]])


def test_a_scale():
    assert_allclose(read("1,2,1500\n", scale=1000), [[1, 2, 1.5]])
    with pytest.raises(ValueError, match="another unit"):
        read("x,y,depth_cm\n1,2,150\n", scale=1000)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows"),
        ("x,y,depth\n10,20,1,5\n", "line 2: expected 3 cells"),
        ("1,10,20,1.5\n", "line 1: expected 3 cells"),
        ('x,y,depth\n10,20,"1,500"\n', "ambiguous"),
        ("x;y;depth\n1.020;20;1,5\n", "line 2"),
        ("x,y,depth\n10,20,far\n", "line 2"),
        ("x,y,depth\n10,20,-2\n", "positive"),
        ("x,y,depth_furlongs\n10,20,2\n", "m, cm, mm"),
        ("x,y,disparity\n10,20,2\n", "header must name"),
    ],
)
def test_what_is_unclear_is_named(text, message):
    with pytest.raises(ValueError, match=message):
        read(text)
