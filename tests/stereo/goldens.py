"""Outputs of the PyTorch port of UnOS and BridgeDepthFlow on synthetic inputs."""

import json
from pathlib import Path

import numpy as np
import torch

from tests.mono.formula import formula_weights

GOLDEN = Path(__file__).parents[1] / "golden" / "stereo"


def golden_arrays(name):
    """Float32 tensors, with images in 0..1."""
    arrays = {key: torch.from_numpy(array) for key, array in np.load(GOLDEN / f"{name}.npz").items()}
    return {
        key: array / 255 if array.dtype == torch.uint8 and array.shape[1] == 3 else array.float()
        for key, array in arrays.items()
    }


def golden_weights(name):
    weights = formula_weights(json.loads((GOLDEN / f"{name}.manifest.json").read_text()))
    for key in weights:
        weights[key] = weights[key.replace("pwc_disp.feature_pyramid.", "feature_pyramid_disp.")]
    return weights


def pyramid(arrays, name, rows=slice(None)):
    return tuple(arrays[f"{name}_{scale}"][rows].clone().requires_grad_() for scale in range(4))
