import json

import numpy as np
import pytest
import torch
from diffusers import AutoencoderKL, UNet2DConditionModel
from transformers import CLIPTextConfig, CLIPTextModel

from apdepth.mono.building import tiny_pipeline
from tests.mono.formula import formula_model, strong_prior_weights


@pytest.fixture(scope="session")
def tiny():
    """Shared, so a test that changes a pipeline builds its own."""
    return tiny_pipeline()


@pytest.fixture(scope="session")
def tiny_folder(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    tiny.save_pretrained(folder)
    return folder


@pytest.fixture
def image():
    return np.random.default_rng(0).integers(0, 256, (45, 75, 3), dtype=np.uint8)


@pytest.fixture(scope="session")
def original_prior(tmp_path_factory):
    path = tmp_path_factory.mktemp("original") / "depth_anything_v2_vits.pth"
    torch.save(strong_prior_weights("vits"), path)
    return path


@pytest.fixture(scope="session")
def authors_folder(tmp_path_factory):
    """The layout of developy/ApDepth, with the goldens' U-Net and VAE."""
    folder = tmp_path_factory.mktemp("authors")
    formula_model(UNet2DConditionModel, "tiny_unet_config").save_pretrained(folder / "unet")
    formula_model(AutoencoderKL, "tiny_vae_config").save_pretrained(folder / "vae")
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    CLIPTextModel(CLIPTextConfig(vocab_size=3, bos_token_id=1, eos_token_id=2, **sizes)).save_pretrained(
        folder / "text_encoder"
    )
    files = {
        "tokenizer/vocab.json": {"!": 0, "<|startoftext|>": 1, "<|endoftext|>": 2},
        "tokenizer/tokenizer_config.json": {"model_max_length": 77, "pad_token": "!"},
        "scheduler/scheduler_config.json": {"_class_name": "DDIMScheduler"},
        "model_index.json": {
            "_class_name": "MarigoldPipeline",
            "scale_invariant": True,
            "safety_checker": [None, None],
        },
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    (folder / "tokenizer/merges.txt").write_text("#version: 0.2\n")
    return folder
