import logging

import pytest
import torch

import apdepth
from apdepth.hub.devices import resolve_device


def test_a_gpu_that_this_torch_has_no_kernels_for(monkeypatch):
    def ones(_, device):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nMore lines")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", ones)
    with pytest.warns(UserWarning, match=r"no kernel image.*Using the CPU"):
        assert resolve_device(None).type == "cpu"
    with pytest.raises(apdepth.InputError, match=r"no kernel image.*build of torch"):
        resolve_device("cuda")


def test_float16_on_the_cpu_works_and_nothing_says_otherwise(tiny_folder, image, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("diffusers"), "propagate", True)
    pipeline = apdepth.load(tiny_folder, dtype="float16", device="cpu", tuned=False).to("cpu")
    assert pipeline(image[:16, :16]).prediction.std() > 0
    assert "float16" not in caplog.text
