import os
import socket
from pathlib import Path

import pytest

os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_UPDATE_DOWNLOAD_COUNTS": "0", "HF_HUB_DISABLE_XET": "1"}
os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"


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
