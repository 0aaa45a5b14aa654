"""Runs the manual's commands and snippets, among small stand-ins for the files that they name."""

import re
import runpy
import shlex
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from accelerate.state import AcceleratorState
from PIL import Image

import apdepth
from apdepth.cli import build_parser
from apdepth.model_names import MODELS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("model_cards/*.md"))]
RUN_ELSEWHERE = {"stereo-extending.md"}  # tests/stereo runs that page as one program.
NEEDS_MORE = re.compile(
    r"developy|vitg|--model (large|da2|paper)|depth-anything/|\.tar|\bdata/|data_scene_flow|eval_data"
    r"|output/(mini|stereo)|configs/(mini/|prior/|bundled/)|model-final|--multi_gpu|publish\.py|apdepth export"
    r"|apdepth publish|\.publish\(|hf upload|push_to_hub|repo_id|\w+://|(video|stereo) \d\b|(iter_video_depth|open_clip)\(\d"
    r"|benchmarks|for row in dataset|geometry\.undo"
)
"""A large download, a GPU, an account or minutes of work. Such an `apdepth` command is still parsed."""


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    pipeline = apdepth.load(device="cpu")
    pipeline.prior.config.input_patches = 24
    pipeline.register_to_config(default_processing_resolution=64)
    pipeline.save_pretrained(folder / "mini")
    apdepth.load_stereo().save_pretrained(folder / "stereo")
    return folder


@pytest.fixture
def workspace(saved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(MODELS, "mini", replace(MODELS["mini"], location=saved / "mini"))  # At a small size.
    for name in ("examples", "training", "pipelines", "datasets_scripts", "model_cards", "depth_metrics"):
        Path(name).symlink_to(ROOT / name)
    views = [
        apdepth.read_image(f"examples/stereo/motorcycle_{side}.jpg").resize((370, 250)) for side in ("left", "right")
    ]
    copies = [
        (
            views[0],
            ["photo.jpg", "large.jpg", "holiday/a.jpg", "photos/a.jpg", "left.png", "left/a.png", "my_rig/left/a.png"],
        ),
        (views[1], ["right.png", "right/a.png", "my_rig/right/a.png"]),
    ]
    ramp = np.linspace(5000, 2000, 250).astype(np.uint16)[:, None].repeat(370, 1)
    for view, folder in zip([*views, views[0]], ["my_data/train", "my_data/val", "my_scans"], strict=True):
        copies += [(view, [f"{folder}/rgb/a.jpg"]), (Image.fromarray(ramp), [f"{folder}/depth/a.png"])]
    for picture, names in copies:
        for path in map(Path, names):
            path.parent.mkdir(parents=True, exist_ok=True)
            picture.save(path)
    Path("points.csv").write_text("x,y,depth\n185,240,2\n195,100,2.6\n115,15,4.5\n330,30,4\n")
    shutil.copy("examples/pan.mp4", "clip.mov")
    yield
    AcceleratorState._reset_state(reset_partial_state=True)


def run_command(line, monkeypatch):
    words = shlex.split(line, comments=True)
    if words[:1] == ["apdepth"]:
        options = build_parser().parse_args(words[1:])
        assert NEEDS_MORE.search(line) or options.run(options) == 0
    elif words[:1] in (["python"], ["accelerate"]) and not NEEDS_MORE.search(line):
        arguments = [*words[2:], "--max_train_steps", "1"] if words[0] == "accelerate" else words[1:]
        monkeypatch.setattr(sys, "argv", arguments)
        runpy.run_path(arguments[0], run_name="__main__")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page) and page.name not in RUN_ELSEWHERE], ids=lambda page: page.name
)
def test_a_page_runs(page, saved, workspace, monkeypatch):
    image, maps = apdepth.read_image("photo.jpg"), torch.rand(2, 1, 1, 10, 10) + 1
    names = {"apdepth": apdepth, "np": np, "pipe": apdepth.load(), "image": image, "meters": np.ones((250, 370))}
    names |= {"points": np.loadtxt("points.csv", delimiter=",", skiprows=1)}
    names |= dict.fromkeys(["prediction", "predictions"], maps[0]) | dict.fromkeys(["target", "depths"], maps[1])
    names |= dict.fromkeys(["mask", "masks"], maps[0] > 0)
    names |= dict.fromkeys(["left", "right", "first", "second"], torch.rand(1, 3, 64, 64))
    for language, code in blocks(page):
        if language == "sh":
            for line in code.replace("\\\n", " ").splitlines():
                run_command(line, monkeypatch)
        elif not NEEDS_MORE.search(code):
            model = saved / ("stereo" if "AutoModel" in code else "mini")
            if ".flow(" in code:
                config = apdepth.stereo.BridgeDepthFlowConfig(backbone="pwc", image_size=(64, 64))
                apdepth.stereo.BridgeDepthFlowModel(config).save_pretrained(model := Path("with_flow"))
            exec(re.sub(r'"(FOLDER_OR_HUB_ID|your-name/\w+)"', repr(str(model)), code), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
