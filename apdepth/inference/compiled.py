"""The bundled models on OpenVINO, which runs them on a CPU without torch.

`weights/graphs/` holds the pipeline's own stages as ONNX graphs without weights, from `training/mini/graphs.py`.
On first use they are joined with the weights and compiled, and the result is kept in the Hugging Face cache.
"""

import ctypes
import io
import json
import os
import shutil
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import ZipFile

import numpy as np
import xxhash
from huggingface_hub.constants import HF_HOME
from PIL import Image
from safetensors.numpy import load_file

from apdepth.backbones import HEAD_FILE, merged_prior_tensors
from apdepth.io.files import atomic_file
from apdepth.model_names import HEADS_OF, MODELS, WEIGHTS, find_named, heads_file

COMPILED_MODELS = ("mini", "large", "open")
CACHE = Path(HF_HOME, "apdepth", "compiled")
_LARGEST_RESOLUTION = 2048
"""Beyond this the pipeline runs, since it checks the size and works in bands that take less memory."""
_GPU_DRIVERS = ("libcuda.so.1", "nvcuda.dll")
_COMPILING = threading.Lock()


def graph_file(name: str, form: str) -> Path:
    """`form` is `full` or `fast` for depth, or the name of a head."""
    return WEIGHTS / "graphs" / f"{name}-{form}.zip"


def _folders(name: str) -> dict[str, Path]:
    named, folder = MODELS[name], Path(MODELS[name].location)
    return {"prior": Path(named.prior or folder / "prior"), "unet": folder / "unet", "vae": folder / "vae"}


def read_weights(name: str) -> dict[str, np.ndarray]:
    """A bundled model's float32 tensors, named as the inputs of its graphs are."""
    weights = {f"heads/{key}": one.astype(np.float32) for key, one in load_file(heads_file(HEADS_OF[name])).items()}
    for part, folder in _folders(name).items():
        tensors = load_file(folder / (HEAD_FILE if part == "prior" else "diffusion_pytorch_model.safetensors"))
        if source := json.loads((folder / "config.json").read_bytes()).get("backbone_source"):
            tensors = merged_prior_tensors(source, tensors)
        weights |= {f"{part}/{key}": tensor.astype(np.float32, copy=False) for key, tensor in tensors.items()}
    return weights


def _weights_digest(name: str) -> str:
    """Of the bundled files. The prior's config pins its backbone."""
    digest = xxhash.xxh3_128(heads_file(HEADS_OF[name]).read_bytes())
    for file in sorted(file for folder in _folders(name).values() for file in folder.iterdir()):
        digest.update(file.read_bytes())
    return digest.hexdigest()


@cache
def import_openvino() -> Any:
    """Importing OpenVINO reports the import to Intel and writes a consent file, unless its telemetry is missing."""
    hidden = sys.modules.pop("openvino_telemetry", None)
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    try:
        return import_module("openvino")
    finally:
        del sys.modules["openvino_telemetry"]
        sys.modules.update({"openvino_telemetry": hidden} if hidden else {})


class NetworkInput(NamedTuple):
    image: Image.Image
    """The photo at the processing size."""
    tile: tuple[int, int]
    """The height and width of one pass, which is smaller than `image` only with tiles."""


class CompiledModel:
    """One graph of a bundled model. Several threads may call it."""

    def __init__(self, name: str, form: str) -> None:
        self._core, self._lock = import_openvino().Core(), threading.Lock()
        # Threads that are pinned to cores would make two processes share the same ones.
        self._core.set_property("CPU", {"ENABLE_CPU_PINNING": False})
        if os.environ.get("OMP_NUM_THREADS", "").isdecimal():
            self._core.set_property("CPU", {"INFERENCE_NUM_THREADS": int(os.environ["OMP_NUM_THREADS"])})

        graphs, self.weights_digest = graph_file(name, form), _weights_digest(name)
        processor = [self._core.get_property("CPU", key) for key in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
        # The folder's name covers all that a compiled part depends on, so the cache cannot go stale.
        key = f"{self.weights_digest} {import_openvino().__version__} {processor}".encode() + graphs.read_bytes()
        folder, weights = CACHE / graphs.stem / xxhash.xxh3_64_hexdigest(key), cache(lambda: read_weights(name))
        for older in sorted(set(folder.parent.glob("*")) - {folder}, key=os.path.getmtime)[:-1]:
            shutil.rmtree(older, ignore_errors=True)  # One other stays, for a second machine or environment.
        self._parts: list[Any] = []
        self._blobs: list[np.ndarray] = []
        with ZipFile(graphs) as archive:
            for part in archive.namelist():
                # Without this hint OpenVINO picks bfloat16 where the processor has it. A saved part forgets its hint.
                hints = {"INFERENCE_PRECISION_HINT": "f32"} if "float32" in part else {}
                blob = (folder / part).with_suffix(".blob")
                try:
                    self._blobs.append(np.fromfile(blob, np.uint8))  # OpenVINO goes on reading its weights from here.
                    compiled = self._core.import_model(import_openvino().Tensor(self._blobs[-1], True), "CPU", hints)
                except (OSError, RuntimeError):
                    compiled = self._compile(archive.read(part), weights(), hints)
                    # Without a cache, the next process only starts more slowly.
                    with suppress(OSError), atomic_file(blob) as scratch:
                        scratch.write_bytes(compiled.export_model().getbuffer())
                self._parts.append(compiled)

    def _compile(self, graph: bytes, weights: dict[str, np.ndarray], hints: dict[str, str]) -> Any:
        model = self._core.read_model(io.BytesIO(graph))
        for parameter in model.get_parameters():
            if (weight := weights.get(parameter.friendly_name)) is not None:
                parameter.output(0).replace(import_openvino().op.Constant(weight).output(0))
                model.remove_parameter(parameter)
        return self._core.compile_model(model, "CPU", hints)

    def __call__(self, pixels: np.ndarray, *names: str) -> list[np.ndarray]:
        """The named outputs for HxWx3 uint8 pixels, without their batch axis."""
        values = {"image": pixels.transpose(2, 0, 1)[None].astype(np.float32, order="C") / 255}
        with self._lock:
            for part in self._parts:
                # OpenVINO adds to an input the names of the steps that it optimized away.
                outputs = part([values[min(port.names & values.keys())] for port in part.inputs], share_outputs=True)
                values |= {name: outputs[port] for port in part.outputs for name in port.names}
            return [values[name][0].copy() for name in names]


_compile_once = lru_cache(maxsize=4)(CompiledModel)


def compiled_model(name: str, form: str) -> CompiledModel:
    with _COMPILING:
        return _compile_once(name, form)


class CompiledNetwork:
    """What `photos.Network` does for a pipeline, for a compiled model."""

    has_true_zero = True
    device = None

    def __init__(self, name: str, fast: bool, resolution: int | None, resample_method: str) -> None:
        self._model = compiled_model(name, "fast" if fast else "full")
        self.heads: str | None = HEADS_OF[name]
        index = json.loads(Path(MODELS[name].settings or MODELS[name].location, "model_index.json").read_bytes())
        self._resolution = resolution or index["default_processing_resolution"]
        self._method = Image.Resampling[resample_method.upper()]

    def identity(self) -> str:
        return self._model.weights_digest

    def resize(self, image: Image.Image) -> NetworkInput:
        width, height = (max(1, side * self._resolution // max(image.size)) for side in image.size)
        return NetworkInput(image.resize((width, height), self._method), (height, width))

    def __call__(self, inputs: Sequence[NetworkInput]) -> list[np.ndarray]:
        return [np.concatenate(self._model(np.asarray(one.image), "depth", "disparity")) for one in inputs]


@cache
def _has_gpu() -> bool:
    """Whether torch would use a GPU. It is imported to be asked only where there is a driver for one."""
    has_driver = sys.platform == "darwin" or Path("/dev/kfd").exists()
    for driver in _GPU_DRIVERS:
        with suppress(OSError):
            has_driver = has_driver or bool(ctypes.CDLL(driver))
    return has_driver and (import_module("torch").cuda.is_available() or import_module("torch").mps.is_available())


def compiled_name(model: object, resolution: int | None = None) -> str | None:
    """The name of `model` if it can run compiled at this processing resolution, and there is no GPU to run it on."""
    name = "mini" if model is None else model
    if not (isinstance(name, str) and name in COMPILED_MODELS and find_named(name) and find_spec("openvino")):
        return None
    fits = resolution is None or (isinstance(resolution, int) and 0 < resolution <= _LARGEST_RESOLUTION)
    return name if fits and not _has_gpu() else None
