import numpy as np
import pytest

from apdepth.mono.building import tiny_pipeline
from apdepth.mono.pipeline_apdepth import ApDepthPipeline
from tests.data.layouts import metres, photo, save
from tests.training.runs import train


@pytest.fixture(scope="session")
def smoke_run(tmp_path_factory):
    """An uninterrupted run of smoke.yaml. Tests only read it."""
    return train(tmp_path_factory.mktemp("smoke") / "run")


@pytest.fixture(scope="session")
def base_model(tmp_path_factory):
    """A tiny model of mini's kind, whose prior gives depth and whose U-Net corrects it."""
    folder, tiny = tmp_path_factory.mktemp("base"), tiny_pipeline()
    kind = {"prior_output_scaling": "depth", "prediction_type": "residual"}
    ApDepthPipeline(**tiny.components, empty_prompt=tiny.config.empty_prompt, **kind).save_pretrained(folder)
    return folder


@pytest.fixture
def own_data(tmp_path):
    """A user's folder, of mixed sizes that are no multiples of 8."""
    for number, size in enumerate([(37, 50), (50, 37), (37, 50), (29, 67)]):
        save(tmp_path / f"data/images/{number}.png", photo(size, str(number)))
        save(tmp_path / f"data/depth/{number}.npy", metres(size) * np.float32(1 + number))
    return tmp_path / "data"
