"""CUDA graphs for input sizes that repeat, so that Python need not launch a thousand kernels for each image."""

import threading
import warnings
from collections.abc import Callable, Hashable
from functools import partial
from operator import is_
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from apdepth.speed.algebra import is_plain_inference

_MOST_GRAPHS = 8
_MOST_VALUES = 3 * 1_500_000
"""A larger input keeps the GPU busy anyway, and its graph would hold much memory."""
_RECORDABLE = ("torch.", "diffusers.", "diffusers_modules.", "transformers.", "apdepth.")
"""Other code, such as a LoRA's or a hook's, may wait for the device or have effects that a replay would skip."""


class _Graph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    output: Tensor


def _modules(owner: Any) -> list[nn.Module]:
    found = [owner] if isinstance(owner, nn.Module) else [v for v in vars(owner).values() if isinstance(v, nn.Module)]
    for module in found:
        found += filter(lambda child: child is not None, module._modules.values())  # type: ignore[arg-type]
    return found


def _settings(owner: Any) -> list[Any]:
    """Every object that decides what a pass computes, apart from the values in its tensors."""
    found = [value for value in vars(owner).values() if not isinstance(value, Graphs)]
    for module in _modules(owner):
        attributes = vars(module)
        found += (module, type(module), *attributes.values(), *module._parameters.values(), *module._buffers.values())
        found += (*module._forward_hooks.values(), *module._forward_pre_hooks.values())
        if "config" in attributes:
            found += vars(module.config).values()
    return found


class Snapshot:
    """What a graph assumes about a model. A weight may change in place, since a graph reads it anew."""

    def __init__(self, owner: Any) -> None:
        self.settings = _settings(owner)
        self.tensors = [value for value in self.settings if isinstance(value, Tensor)]
        self.addresses = list(map(Tensor.data_ptr, self.tensors))

    def has_its_memory(self) -> bool:
        return list(map(Tensor.data_ptr, self.tensors)) == self.addresses

    def describes(self, owner: Any) -> bool:
        settings = _settings(owner)
        return len(settings) == len(self.settings) and all(map(is_, settings, self.settings))


def is_recordable(owner: Any) -> bool:
    for part in (owner, *_modules(owner)):
        attributes = vars(part)
        code = [value for name, value in attributes.items() if callable(value) and hasattr(type(part), name)]
        if isinstance(part, nn.Module):
            code += (type(part), *part._forward_hooks.values(), *part._forward_pre_hooks.values())
        for function in code:
            function = function.func if isinstance(function, partial) else function
            if not getattr(function, "__module__", "").startswith(_RECORDABLE):
                return False
    return True


class Graphs:
    """Runs one method of a model, which takes tensors and switches and gives a tensor.

    The second call with a size records a graph, and later ones replay it. Any change to the model discards the graphs.
    """

    def __init__(self) -> None:
        self.lock, self.limit = threading.Lock(), _MOST_GRAPHS
        self._forget()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    def _forget(self) -> None:
        self.graphs: dict[Hashable, _Graph] = {}
        self.seen: set[Hashable] = set()
        self.snapshot: Snapshot | None = None

    def __call__(self, method: Any, *inputs: Any, **switches: Any) -> Tensor:
        with self.lock:
            if self.snapshot and not self.snapshot.has_its_memory():
                self._forget()
            fits = inputs and all(isinstance(tensor, Tensor) and tensor.is_cuda for tensor in inputs)
            if fits and is_plain_inference(inputs[0]) and all(isinstance(value, bool) for value in switches.values()):
                try:
                    with torch.cuda.device_of(inputs[0]):
                        return self._run(method, inputs, switches)
                except torch.OutOfMemoryError:
                    if self.snapshot is None:
                        raise
                    self._forget()  # The graphs may hold the memory that is missing.
        return method(*inputs, **switches)

    def _run(self, method: Any, inputs: tuple[Tensor, ...], switches: dict[str, bool]) -> Tensor:
        owner, layouts = method.__self__, [(one.shape, one.stride(), one.dtype, one.device) for one in inputs]
        key = (method.__func__, *layouts, *switches.items(), torch.is_inference_mode_enabled())
        if self.snapshot and (recorded := self.graphs.get(key)):
            for static, given in zip(recorded.inputs, inputs, strict=True):
                static.copy_(given)
            recorded.graph.replay()
            output = recorded.output.clone()  # The graphs share their memory.
            if self.snapshot.describes(owner):  # This is slow, so it is done while the GPU works.
                return output
            self._forget()
        output = method(*inputs, **switches)  # Also compiles and checks whatever a recording would meet.
        has_room = len(self.graphs) < self.limit and inputs[0].numel() <= _MOST_VALUES
        if not (has_room and output.isfinite().all()):
            self.seen.discard(key)  # A retry in float32 is not worth recording.
        elif key not in self.seen:
            self.seen.add(key)
        elif is_recordable(owner):
            if self.snapshot is None or not self.snapshot.describes(owner):
                self.graphs, self.snapshot = {}, Snapshot(owner)
                self.pool, self.stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()
            try:
                self.graphs[key] = self._record(partial(method, **switches), [tensor.clone() for tensor in inputs])
            except RuntimeError as error:
                self._forget()
                self.limit = 0
                warnings.warn(f"A CUDA graph could not be recorded, so none is used: {error}", stacklevel=2)
        return output

    def _record(self, function: Callable[..., Tensor], inputs: list[Tensor]) -> _Graph:
        graph = torch.cuda.CUDAGraph()
        with (
            torch.cuda.stream(torch.cuda.current_stream()),  # A failed recording would not switch back.
            # Other threads go on uploading photos and fetching maps meanwhile.
            torch.cuda.graph(graph, self.pool, self.stream, capture_error_mode="thread_local"),
        ):
            return _Graph(graph, inputs, function(*inputs))
