"""The goldens' networks, whose weights follow from their names by a formula."""

import json
import math
import zlib
from functools import cache
from pathlib import Path

import numpy as np
import torch

GOLDEN = Path(__file__).parents[1] / "golden" / "apdepth"


def golden_json(name):
    return json.loads((GOLDEN / f"{name}.json").read_text())


def formula_weights(shapes):
    weights = {}
    for key, shape in shapes.items():
        draw = np.random.default_rng(zlib.crc32(key.encode())).standard_normal(shape)
        if len(shape) > 1:
            draw *= math.sqrt(1 / math.prod(shape[1:]))
        else:
            draw = 1 + 0.1 * abs(draw) if key.endswith(("weight", "gamma")) else 0.1 * draw
        weights[key] = torch.tensor(draw, dtype=torch.float32)
    return weights


@cache
def strong_prior_weights(name):
    weights, strong = formula_weights(golden_json(f"da2_manifest_{name}")), golden_json("prior")["strong"]
    for key, factor in strong["multiply"].items():
        weights[key] *= factor
    weights[strong["add_to"]] += strong["add"][name]
    return weights


def formula_model(model_class, config_name):
    model = model_class.from_config(golden_json(config_name))
    model.load_state_dict(formula_weights({key: value.shape for key, value in model.state_dict().items()}))
    return model.eval()
