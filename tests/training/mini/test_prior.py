import json
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from safetensors.torch import load_file

import apdepth
from apdepth.data import open_rows
from apdepth.model_names import WEIGHTS
from apdepth.mono.pipeline_apdepth import prior_input
from apdepth.mono.priors import ARCHITECTURES
from apdepth.training.config import read_config
from apdepth.training.run import Run
from datasets_scripts.rendering.photos import Photos
from training.mini.augmentation import random_view, rolled, with_plain_sky, without_outlines
from training.mini.bundle import save_head
from training.mini.label_photos import label_photos
from training.mini.prior_batches import Batches
from training.mini.prior_model import PriorWithLora, backbone_tokens, starting_prior
from training.mini.prior_recipe import PriorRecipe
from training.mini.train_prior import train

ROOT = Path(__file__).parents[3]
CONFIGS = ROOT / "training/configs/prior"


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labeled")
    apdepth.read_image(ROOT / "examples/cat.jpg").resize((80, 60)).save(folder / "cat.png")
    np.save(folder / "cat.npy", np.linspace(5, 1, 60)[:, None].repeat(80, 1))
    (folder / "metadata.jsonl").write_text(json.dumps({"rgb": "cat.png", "depth": "cat.npy"}))
    changes = {
        "max_train_steps": 2,
        "train_batch_size": 8,
        "patch_counts": [6],
        "input_patches": 12,
        "lora_first_block": 11,
    }
    changes |= {"initial_head": str(WEIGHTS / "mini/prior"), "sources": [{"location": str(folder)}]}
    changes |= {"output_dir": "unused", "dataloader_num_workers": 0, "checkpointing_steps": 1, "report_to": None}
    changes["checkpoints_total_limit"] = None
    return read_config(CONFIGS / "mini.yaml", PriorRecipe, changes)


@pytest.mark.parametrize("name", ["mini", "large"])
def test_a_config_describes_its_bundled_prior(name):
    recipe = read_config(CONFIGS / f"{name}.yaml", PriorRecipe, {"output_dir": "unused"})
    bundled = json.loads((WEIGHTS / name / "prior/config.json").read_text())
    assert bundled["backbone_source"] == recipe.backbone.model_dump(exclude={"size"})
    assert bundled["backbone_lora_rank"] == recipe.lora_rank
    assert bundled["neck_hidden_sizes"] == list(recipe.neck_widths or ARCHITECTURES[recipe.backbone.size].neck_widths)
    adapted = [int(key.split(".")[3]) for key in load_file(WEIGHTS / name / "prior/head.safetensors") if "lora" in key]
    assert min(adapted) == recipe.lora_first_block


@torch.no_grad()
def test_a_prior_with_a_lora_starts_as_its_prior_and_is_stored_as_it_was_trained(recipe, tmp_path):
    torch.manual_seed(0)
    image = torch.tensor(np.array(apdepth.read_image(ROOT / "examples/cat.jpg").resize((56, 42))))[None]

    def disparity(prior):
        return prior(prior_input(image.movedim(-1, 1) / 127.5 - 1, "imagenet", prior.config)).predicted_depth

    prior = starting_prior(recipe)
    before = disparity(prior)
    model = PriorWithLora(prior, recipe, [backbone_tokens(prior, image)])
    assert_allclose(model(image).relu(), before, atol=0.01 * before.std())
    for name, weight in model.named_parameters():
        weight += 0.2 * torch.randn_like(weight) * ("lora_B" in name)
    trained = model(image).relu()
    assert (trained - before).std() > 0.1 * before.std()
    save_head(model.finish(), tmp_path)
    assert_allclose(disparity(apdepth.load_prior(tmp_path)), trained, atol=0.03 * trained.std())

    prior.backbone.encoder.layer[0].mlp.fc1.weight *= 1.01
    with pytest.raises(ValueError, match="more than a LoRA of rank"):
        save_head(prior, tmp_path)


def test_a_resumed_run_equals_an_unbroken_one(recipe, tmp_path):
    checkpoint = tmp_path / "whole/checkpoint-1"
    train(Run(recipe.model_copy(update={"output_dir": tmp_path / "whole"})))
    assert all("lora_" in key for key in load_file(checkpoint / "model.safetensors") if "backbone" in key)
    train(Run(recipe.model_copy(update={"output_dir": tmp_path / "broken", "resume_from_checkpoint": checkpoint})))
    assert (tmp_path / "whole/head.safetensors").read_bytes() == (tmp_path / "broken/head.safetensors").read_bytes()


def test_a_batch_depends_on_its_step_alone(recipe):
    batches = Batches(recipe)
    first, other, again = (batches[step] for step in (3, 4, 3))
    assert torch.equal(first.images, again.images) and not torch.equal(first.images, other.images)
    assert first.images.shape == (8, *first.disparities.shape[1:], 3) and first.exact.all()


def test_a_teacher_labels_each_photo_with_its_own_depth(tmp_path):
    teacher = apdepth.load_prior(WEIGHTS / "mini/prior")
    teacher.config.input_patches = 80
    (tmp_path / "photos").mkdir()
    rocket = apdepth.read_image(ROOT / "examples/rocket.jpg").resize((180, 120))
    motorcycle = apdepth.read_image(ROOT / "examples/motorcycle.jpg")
    photos = [rocket, motorcycle.resize((130, 120)), motorcycle.resize((180, 120))]
    for index, photo in enumerate(photos):
        photo.save(tmp_path / f"photos/{index}.png")
    label_photos(teacher, Photos([tmp_path / "photos"]), tmp_path / "labeled", batch_size=2)

    rows = list(open_rows(tmp_path / "labeled"))
    assert rows[0]["far"][:30].mean() > 0.5 > rows[2]["far"][:30].mean()
    for row, photo in zip(rows, photos, strict=True):
        pixels = prior_input(torch.tensor(np.array(photo)).movedim(-1, 0)[None] / 127.5 - 1, "imagenet", teacher.config)
        own = Image.fromarray(teacher(pixels).predicted_depth[0].detach().numpy()).resize(photo.size)
        assert np.corrcoef(np.ravel(own), 1 / row["depth"].ravel())[0, 1] > 0.9

    teacher.config.true_zero_disparity = False
    with pytest.raises(ValueError, match="0 at infinity"):
        label_photos(teacher, Photos([tmp_path / "photos"]), tmp_path / "shifted")


def disc():
    y, x = np.indices((90, 150))
    inside = np.hypot(y - 44.5, x - 95) < 15
    return np.repeat(200 * inside.astype(np.uint8)[..., None], 3, -1), 1 + inside.astype(np.float32)


@pytest.mark.parametrize("seed", range(20))
def test_a_view_keeps_its_labels_in_place(seed, monkeypatch):
    monkeypatch.setattr("training.mini.augmentation._recolored", lambda _, image: image)  # It moves the middle gray.
    image, disparity = random_view(np.random.default_rng(seed), disc(), (70, 98))
    assert np.mean((image.mean(-1) > image.mean(-1).max() / 2) != (disparity == 2)) < 0.01


@pytest.mark.parametrize("degrees", [-17, 6])
def test_a_rolled_view_keeps_its_circles_round(degrees):
    inside = np.argwhere(rolled(disc(), degrees)[1] == 2)
    assert inside[:, 0].std() == pytest.approx(inside[:, 1].std(), rel=0.03)
    down, across = inside.mean(0) - (44.5, 74.5)
    assert -np.degrees(np.arctan2(down, across)) == pytest.approx(degrees, abs=1)


def test_a_plain_sky_is_smooth_and_leaves_the_ground_its_texture():
    rng, disparity = np.random.default_rng(0), np.ones((80, 100), np.float32)
    disparity[:32] = 0
    view = with_plain_sky(rng, rng.integers(0, 256, (80, 100, 3), np.uint8), disparity).astype(float)
    assert np.abs(np.diff(view[:30], axis=1)).max() <= 1 < 10 < np.abs(np.diff(view[34:], axis=1)).mean()


def test_labels_are_dropped_at_a_step_and_kept_on_a_slope():
    disparity = np.tile(np.linspace(1, 1.2, 40, dtype=np.float32) + (np.arange(40) >= 20), (12, 1))
    assert_array_equal(np.flatnonzero(np.isnan(without_outlines(disparity)).any(0)), np.arange(16, 24))
