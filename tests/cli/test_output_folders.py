"""The rules of an output folder, through the real commands with tiny models."""

import random
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from apdepth.cli import main
from apdepth.mono.building import tiny_pipeline
from apdepth.results.folder import LEGEND_FILE
from apdepth.stereo.configuration_mini_stereo import MiniStereoConfig
from apdepth.stereo.modeling_mini_stereo import MiniStereoModel
from tests.results.test_folder import FIXTURE, contents, put

RIG = "--focal_length 100 --baseline 0.1"
COMMANDS = {
    "predict {card}/a.png --model {models}/{model}": [
        "--skip_existing",
        "--skip_existing --processing_resolution 24",
        "--skip_existing --mesh ply --color_map none",
    ],
    "stereo {card}/a.png {card}/b.png --no_check --model {models}/stereo_{model}": [
        "--skip_existing --no_occlusion",
        f"--skip_existing {RIG} --confidence",
    ],
    "video {card}/clip --model {models}/{model}": ["--skip_existing", "--skip_existing --save_depth"],
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for seed in (0, 1):
        tiny_pipeline(seed=seed).save_pretrained(folder / str(seed))
        torch.manual_seed(seed)
        MiniStereoModel(MiniStereoConfig(max_disparity=30)).save_pretrained(folder / f"stereo_{seed}")
    return folder


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def take_photos(card, seed):
    Path(card, "clip").mkdir(parents=True, exist_ok=True)
    for name in ("a.png", "b.png", "clip/0.png", "clip/1.png"):
        noise = np.random.default_rng([seed, *name.encode()]).integers(0, 256, (4, 6, 3), dtype=np.uint8)
        Image.fromarray(noise).resize((48, 32)).save(Path(card, name))


def run(command, output_dir):
    return main([*command.split(), "--output_dir", output_dir])


def results_in(folder):
    return {name: content for name, content in contents(Path(folder)).items() if name != LEGEND_FILE}


@pytest.mark.parametrize("seed", [1, pytest.param(4, marks=pytest.mark.slow)])
def test_any_sequence_of_commands_leaves_fresh_results_and_foreign_files_intact(models, seed):
    rng, results, owners, foreign = random.Random(seed), {}, {}, {}
    for number, card in enumerate(("card1", "card2")):
        take_photos(card, 100 + number)
    for step in range(14):
        kind, card = rng.choice(list(COMMANDS)), rng.choice(("card1", "card1", "card2"))
        if rng.random() < 0.2:
            take_photos(card, step)
        command = f"{kind.format(card=card, models=models, model=rng.choice('001'))} {rng.choice(COMMANDS[kind])}"
        assert run(command, f"fresh{step}") == 0
        fresh, earlier = results_in(f"fresh{step}"), results.get(kind, {})
        if rng.random() < 0.2:
            earlier.pop(name := rng.choice(sorted(fresh)), None)
            foreign[name] = put(Path("out", name), b"mine").read_bytes()
        is_refused = bool(fresh.keys() & foreign.keys() or (earlier and owners[kind] != card))
        if is_refused:
            assert run(command, "out") == 1
        if not is_refused or rng.random() < 0.6:
            assert run(command + " --overwrite" * is_refused, "out") == 0
            results[kind], owners[kind] = fresh, card
            foreign = {name: foreign[name] for name in foreign.keys() - fresh}
        assert results_in("out") == {name: files[name] for files in results.values() for name in files} | foreign


def test_results_beside_the_photos_are_not_taken_for_photos(models):
    take_photos("photos", 0)
    shutil.rmtree("photos/clip")
    assert run(f"stereo photos/a.png photos/b.png --no_check --model {models}/stereo_0", "photos") == 0
    for folder in ("photos", "photos/out1", "photos/out2"):
        assert run(f"predict photos --model {models}/0 --outputs depth_npy depth_bw disparity normals sky", folder) == 0
        assert sorted(contents(Path(folder, "depth_npy"))) == ["a_pred.npy", "b_pred.npy"]


def test_a_folder_of_0_2_takes_its_own_inputs_again_and_no_others():
    zipfile.ZipFile(FIXTURE).extractall()
    before = contents(Path("old"))
    shutil.copy("in/left.png", "coffee.png")
    assert run("predict coffee.png", "old") == 1
    assert contents(Path("old")) == before
    for command in (
        "predict in/coffee.png --skip_existing",
        f"stereo in/left.png in/right.png --no_check {RIG}",
        "video in/frames --save_depth",
    ):
        assert run(command, "old") == run(command, "fresh") == 0
    assert contents(Path("old")) == contents(Path("fresh"))
