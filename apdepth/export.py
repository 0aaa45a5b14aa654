"""The monocular pipeline and the stereo models as ONNX."""

from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal
from unittest.mock import patch

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from apdepth.errors import InputError, require_extra
from apdepth.io.files import staged_files

if TYPE_CHECKING:
    from onnx import ModelProto

_OPSET = 20
# Odd at every level of the networks, so that tracing takes the branches which suit any size.
_TRACED_SIZE = (131, 195)
_LARGEST_SINGLE_FILE = 1.8e9
_SMALLEST_COMPRESSED = 2**14
"""Smaller tensors stay float32. They add little to the file, and rounding them costs the most accuracy."""


class MonocularGraph(nn.Module):
    """From 1x3xHxW RGB in 0..1 to 1x1xHxW maps. `depth` runs from 0 (near) to 1 (far). `disparity`, if it is there, is
    about 1 at the nearest surface and 0 for the sky."""

    inputs = ("image",)

    def __init__(self, pipeline: Any, output_disparity: bool, fast: bool) -> None:
        super().__init__()
        self.parts, self.outputs = nn.ModuleDict(pipeline.components), ("depth", "disparity")[: 1 + output_disparity]
        self.stages = pipeline.fast_depth_and_disparity if fast else pipeline.depth_and_disparity

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        maps = self.stages(image * 2 - 1)
        return tuple(maps[:, index : index + 1] for index in range(len(self.outputs)))


class StereoGraph(nn.Module):
    """From two 1x3xHxW RGB views in 0..1 to the left view's 1x1xHxW disparity in pixels."""

    inputs, outputs = ("left", "right"), ("disparity",)

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, left: Tensor, right: Tensor) -> Tensor:
        return self.model.predict(left, right)


def _resample(maps: Tensor, count: int, axis: int) -> Tensor:
    """torch's antialiased bilinear resampling of axis 2 or 3 of BxCxHxW maps, as a weighted sum of gathered lines."""
    length = maps.shape[axis]
    centers = (torch.arange(count) + 0.5) * length / count
    radius = (2 * centers[:1]).clamp_min(1)
    taps = torch.arange((2 * torch.sym_max(length, count) + count - 1) // count)
    lines = (centers - radius + 0.5).floor() + taps[:, None]
    weights = (1 - (lines + 0.5 - centers).abs() / radius).clamp_min(0) * ((lines >= 0) & (lines < length))
    gathered = maps.index_select(axis, lines.long().clamp(0, length - 1).flatten()).unflatten(axis, lines.shape)
    return (gathered * (weights / weights.sum(0)).view(*lines.shape, *[1] * (3 - axis))).sum(axis)


class _PortableOperators(TorchFunctionMode):
    """Replaces two operators while a model is traced.

    Most runtimes ignore or refuse ONNX's antialiased resize. The exporter's attention checks every score for NaN.
    """

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function is F.interpolate and kwargs.get("antialias") and kwargs["mode"] == "bilinear":
            height, width = kwargs["size"]
            return _resample(_resample(args[0], width, 3), height, 2)
        if function is F.scaled_dot_product_attention and kwargs.get("attn_mask") is None:
            query, key, value = args
            return ((query * (kwargs.get("scale") or query.shape[-1] ** -0.5)) @ key.mT).softmax(-1) @ value
        return function(*args, **kwargs)


@torch.no_grad()
def trace(graph: Any, size: Sequence[int] | None = None, optimize: bool = True) -> Any:
    """One of the graphs above as a `torch.onnx.ONNXProgram`, for inputs of one (height, width) or of any."""
    if any((weight.device.type, weight.dtype) != ("cpu", torch.float32) for weight in graph.parameters()):
        raise InputError("Only a float32 model on the CPU can be exported.", "device")
    examples = tuple(torch.rand(1, 3, *(size or _TRACED_SIZE)) for _ in graph.inputs)
    free_sides = None if size else [dict.fromkeys((2, 3), torch.export.Dim.DYNAMIC) for _ in examples]
    # Left to itself, the ONNX exporter turns what tracing assumed about sizes into assertions that it cannot build.
    # Depth Anything's head calls int() on its output size, which would fix it at the traced one.
    symbolic_int = patch("transformers.models.depth_anything.modeling_depth_anything.int", torch.sym_int, create=True)
    # While it is traced, DINOv2 would build an attention mask that hides nothing.
    no_mask = patch("transformers.models.dinov2.modeling_dinov2.create_bidirectional_mask", return_value=None)
    with symbolic_int, no_mask, _PortableOperators():
        traced = torch.export.export(graph.eval(), examples, dynamic_shapes=free_sides)
    return torch.onnx.export(
        traced,
        input_names=graph.inputs,
        output_names=graph.outputs,
        dynamic_shapes=None if size else [{2: "height", 3: "width"}, *[None] * (len(examples) - 1)],  # Names the axes.
        opset_version=_OPSET,
        optimize=optimize,
        verbose=False,
    )


def _compress_weights(model: "ModelProto", precision: str) -> None:
    """Store the large weights in 16 or 8 bits. The graph turns them back into float32, so any runtime can run it."""
    from onnx import TensorProto, helper, numpy_helper

    graph = model.graph
    matrices = {node.input[1] for node in graph.node if node.op_type in ("MatMul", "ConvTranspose")}
    for tensor in list(graph.initializer):
        weight, name = numpy_helper.to_array(tensor), tensor.name
        if weight.dtype != np.float32 or weight.size < _SMALLEST_COMPRESSED:
            continue
        if precision == "fp16":
            stored = weight.astype(np.float16)
            node = helper.make_node("Cast", [f"{name}.stored"], [name], to=TensorProto.FLOAT)
        else:  # Each output channel has its own scale.
            axis = 1 if name in matrices else 0
            scale = np.abs(weight).max(tuple({*range(weight.ndim)} - {axis}), keepdims=True).clip(1e-12) / 127
            stored = (weight / scale).round().astype(np.int8)
            graph.initializer.append(numpy_helper.from_array(scale.ravel(), f"{name}.scale"))
            node = helper.make_node("DequantizeLinear", [f"{name}.stored", f"{name}.scale"], [name], axis=axis)
        tensor.CopyFrom(numpy_helper.from_array(stored, f"{name}.stored"))
        graph.node.insert(0, node)


def export_onnx(
    model: Any,
    path: str | PathLike[str],
    output_disparity: bool = False,
    *,
    precision: Literal["fp32", "fp16", "int8"] = "fp32",
    size: tuple[int, int] | None = None,
    fast: bool = False,
) -> None:
    """Write a model as an ONNX file. Weights of more than 1.8 GB go to `<path>.data`.

    Args:
        model: What `apdepth.load` or `apdepth.load_stereo` returned, in float32 on the CPU.
        path: The file to write, which must end in `.onnx`.
        output_disparity: Give a monocular model's `disparity` as a second output.
        precision: How the weights are stored. Inputs and outputs are always float32.
        size: The (height, width) of the input. By default the file takes any size.
        fast: Export what `apdepth.predict` runs with `fast=True`.

    Example:
        ```python
        apdepth.export_onnx(apdepth.load_stereo(device="cpu"), "stereo.onnx", size=(96, 128))
        ```
    """
    require_extra("onnx")
    import onnx

    path, is_stereo = Path(path), hasattr(model, "estimate_both")
    if path.suffix.lower() != ".onnx":
        raise InputError(f"{path} must end in .onnx.")
    if precision not in ("fp32", "fp16", "int8"):
        raise InputError(f"The precision must be fp32, fp16 or int8, not {precision!r}.", "precision")
    if size and (len(size) != 2 or min(size) < 1):
        raise InputError(f"The size must be a height and a width in pixels, not {size}.", "size")
    if fast and is_stereo:
        raise InputError("Only a monocular model has a fast form.", "fast")

    graph = StereoGraph(model) if is_stereo else MonocularGraph(model, output_disparity, fast)
    program = trace(graph, size)
    program.model.doc_string = " ".join(str(graph.__doc__).split())
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # They hold stack traces, with local paths.
    exported = program.model_proto
    if precision != "fp32":
        _compress_weights(exported, precision)
    is_large = sum(len(tensor.raw_data) for tensor in exported.graph.initializer) > _LARGEST_SINGLE_FILE
    with staged_files(path.parent, last=path.name) as scratch:
        onnx.save(
            exported, scratch / path.name, "protobuf", save_as_external_data=is_large, location=f"{path.name}.data"
        )
