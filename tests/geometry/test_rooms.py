import numpy as np
import pytest

from apdepth.geometry.cameras import Intrinsics
from apdepth.geometry.rooms import square_room

SIZE = (240, 320)


def corner(degrees, camera):
    """The disparity of two walls that meet 4 m ahead, and of a floor."""
    x, y, _ = np.moveaxis(camera.rays(SIZE), -1, 0)
    return np.maximum((1 + np.abs(x) / np.tan(np.radians(degrees / 2))) / 4, -y / 1.2).astype(np.float32)


def test_a_shifted_disparity_is_squared():
    truth = corner(90, camera := Intrinsics.from_field_of_view(65, SIZE))
    errors = [np.log(one / truth).std() for one in (truth + 0.06, square_room(truth + 0.06, camera))]
    assert errors[1] < errors[0] / 2


@pytest.mark.parametrize(("degrees", "field_of_view"), [(90, 65), (60, 65), (120, 65), (135, 65), (110, 30)])
def test_true_corners_stay(degrees, field_of_view):
    truth = corner(degrees, camera := Intrinsics.from_field_of_view(field_of_view, SIZE))
    assert np.log(square_room(truth, camera) / truth).std() < 0.005
