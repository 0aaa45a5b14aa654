import numpy as np
import torch

from tests.mono.formula import GOLDEN, golden_json

ARRAYS, VALUES = np.load(GOLDEN / "losses.npz"), golden_json("losses")


def tensor(key, grad=False):
    return torch.tensor(ARRAYS[key], requires_grad=grad)


def case(prefix):
    return tensor(f"{prefix}.pred", grad=True), tensor(f"{prefix}.target"), tensor(f"{prefix}.mask")


def assert_golden(loss, value, gradients=()):
    """`gradients` pairs each input with the key of its golden gradient."""
    np.testing.assert_allclose(loss.item(), value, rtol=1e-4, atol=1e-6)
    loss.backward()
    for source, key in gradients:
        np.testing.assert_allclose(source.grad, ARRAYS[key], rtol=1e-3, atol=1e-6)
