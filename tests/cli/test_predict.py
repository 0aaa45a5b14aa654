import os
import re
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from apdepth import read_image
from apdepth.cli import main
from apdepth.mono.building import tiny_pipeline

PHOTOS = {"a.jpg": (40, 56), "a.png": (40, 56), "trip/café.WEBP": (33, 21), "trip/dot.png": (1, 1)}
NAMES = dict(zip(PHOTOS, ["a.jpg", "a.png", "trip/café", "trip/dot"], strict=True))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    tiny_pipeline().save_pretrained(folder)
    return folder


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos/trip").mkdir(parents=True)
    rng = np.random.default_rng(0)
    for name, size in PHOTOS.items():
        Image.fromarray(rng.integers(0, 256, (*size, 3), np.uint8)).save(tmp_path / "photos" / name)
    return tmp_path / "photos"


@pytest.fixture
def arguments(model, photos, tmp_path):
    return ["predict", str(photos), "--output_dir", str(tmp_path / "out"), "--model", str(model), "--device", "cpu"]


def assert_equals_python(photos, output_dir, **options):
    pipeline = tiny_pipeline()
    for file, name in NAMES.items():
        expected = pipeline(read_image(photos / file), **options).prediction[0, ..., 0]
        assert_allclose(np.load(output_dir / f"depth_npy/{name}_pred.npy"), expected, atol=2e-4)


def test_the_three_outputs(arguments, photos, tmp_path):
    assert main([*arguments, "--batch_size", "3"]) == 0
    assert_equals_python(photos, tmp_path / "out")
    assert sum(path.is_file() for path in (tmp_path / "out").rglob("*")) == 3 * len(PHOTOS)
    depth = np.load(tmp_path / "out/depth_npy/trip/café_pred.npy")
    assert (depth.dtype, depth.shape) == (np.float32, (33, 21))
    assert_array_equal(Image.open(tmp_path / "out/depth_bw/trip/café_pred.png"), np.floor(depth * 65535))
    assert Image.open(tmp_path / "out/depth_colored/trip/café_pred_colored.png").size == (21, 33)


def test_options_do_what_they_say(arguments, photos, tmp_path):
    options = "--processing_resolution 32 --output_processing_resolution --resample_method bicubic --color_map None"
    assert main([*arguments, *options.split()]) == 0
    assert_equals_python(
        photos, tmp_path / "out", processing_resolution=32, match_input_resolution=False, resample_method="bicubic"
    )
    assert not (tmp_path / "out/depth_colored").exists()


def test_bad_files_are_named_and_the_rest_written(arguments, photos, tmp_path, capsys):
    (photos / "a-cut.jpg").write_bytes((photos / "a.jpg").read_bytes()[:900])
    arguments.insert(1, "absent.jpg")
    assert main([*arguments, "--batch_size", "2"]) == 1
    errors = capsys.readouterr().err
    assert "a-cut.jpg" in errors
    assert "absent.jpg does not exist" in errors
    assert_equals_python(photos, tmp_path / "out")


def test_a_non_finite_prediction_fails_its_own_photo_only(arguments, photos, tmp_path, monkeypatch, capsys):
    Image.new("RGB", (56, 40)).save(photos / "a-black.png")
    pipeline = tiny_pipeline()
    pipeline.vae.encoder.register_forward_pre_hook(lambda _, x: x[0] / (x[0] > -1).any((1, 2, 3), keepdim=True))
    monkeypatch.setattr("apdepth.cli.predict.load_model", lambda _: pipeline)
    assert main([*arguments, "--batch_size", "4"]) == 1
    assert re.search(r"a-black.png: .*not finite", capsys.readouterr().err)
    assert not list((tmp_path / "out").rglob("a-black*"))
    assert_equals_python(photos, tmp_path / "out")


def test_skipping_redoes_unfinished_and_edited_photos(arguments, photos, tmp_path, capsys):
    main(arguments)
    (tmp_path / "out/depth_bw/a.jpg_pred.png").unlink()
    os.utime(tmp_path / "out/depth_npy/a.png_pred.npy", (0, 0))
    assert main([*arguments, "--skip_existing"]) == 0
    assert "2 skipped" in capsys.readouterr().out
    assert (tmp_path / "out/depth_bw/a.jpg_pred.png").exists()


@pytest.mark.parametrize("option", ["--color_map", "--model", "--device"])
def test_a_bad_option_writes_nothing(arguments, tmp_path, capsys, option):
    assert main([*arguments, option, "misspelt"]) == 1
    assert "misspelt" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_help_does_not_import_torch():
    script = "import sys; sys.modules['torch'] = None; from apdepth.cli import main; main(['predict', '--help'])"
    assert b"--output_dir" in subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout


def test_two_processes_share_the_photos(arguments, photos, tmp_path, free_port):
    launch = f"launch --multi_gpu --num_processes 2 --main_process_ip 127.0.0.1 --main_process_port {free_port}"
    command = [sys.executable, "-m", "accelerate.commands.accelerate_cli", *launch.split(), "-m", "apdepth", *arguments]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert re.findall(r"(\d) written", output) == ["2", "2"]
    assert_equals_python(photos, tmp_path / "out")
