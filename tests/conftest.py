import os
import socket
from pathlib import Path

import pytest
import torch

os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_UPDATE_DOWNLOAD_COUNTS": "0", "HF_HUB_DISABLE_XET": "1"}
os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads this once, on import.


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")


@pytest.fixture(scope="session")
def triton_device():
    """Where Triton's kernels run: on the GPU, or else in its interpreter."""
    pytest.importorskip("triton")
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.fixture(scope="module")
def on_cpu():
    """Hides the GPU, also from child processes, for tests that compare bit for bit."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda, "is_available", lambda: False)
        patch.setattr(torch.mps, "is_available", lambda: False)
        patch.setenv("ACCELERATE_USE_CPU", "true")
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        yield


@pytest.fixture(scope="session")
def real_data():
    """Real photographs with measured depth, which the repository may not redistribute."""
    if not os.environ.get("APDEPTH_TEST_DATA"):
        pytest.skip("APDEPTH_TEST_DATA does not name a folder of real data")
    return Path(os.environ["APDEPTH_TEST_DATA"])


@pytest.fixture
def hub(tmp_path_factory, monkeypatch):
    """A Hub on loopback that this process talks to, and so does a child that is given `hub.environment`."""
    from huggingface_hub import constants, hf_api

    from tests.mock_hub import MockHub

    with MockHub(tmp_path_factory.mktemp("hub")) as server:
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", server.url + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", server.environment["HF_HUB_CACHE"])
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(hf_api.api, "endpoint", server.url)
        monkeypatch.setenv("HF_TOKEN", server.environment["HF_TOKEN"])
        yield server


@pytest.fixture
def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
