"""The memory-bound steps between matrix products, each in one pass. `operations.py` states what they compute.

Maps are channels-last, and all arithmetic is float32. Sizes are run-time arguments, so a new one is not compiled.
"""

# ruff: noqa: ANN001, ANN202
# mypy: disable-error-code="no-untyped-def"
import torch
import triton
import triton.language as tl
from torch import Tensor, nn

_ROWS = _CHANNELS = tl.constexpr(64)
_PARTS = tl.constexpr(256)
"""An image's pixels are summed in at most so many parts."""
_GATE_BLOCK = tl.constexpr(1024)


@triton.jit(do_not_specialize=["pixels", "span"])
def _moments(maps, sums, pixels, span, channels):
    """Each channel's sums of x and x^2, about its middle pixel so that a large mean cannot swamp the variance."""
    part, image = tl.program_id(1), tl.program_id(2).to(tl.int64)
    c = tl.program_id(0) * _CHANNELS + tl.arange(0, _CHANNELS)
    pivot = tl.load(maps + (image * pixels + pixels // 2) * channels + c, c < channels, 0.0).to(tl.float32)
    first, second = tl.zeros([_ROWS, _CHANNELS], tl.float32), tl.zeros([_ROWS, _CHANNELS], tl.float32)
    start, stop = part * span, tl.minimum((part + 1) * span, pixels)
    while start < stop:  # Triton's interpreter cannot run `range` on run-time bounds.
        rows = start + tl.arange(0, _ROWS)
        inside = (rows < pixels)[:, None] & (c < channels)[None, :]
        x = tl.load(maps + (image * pixels + rows[:, None]) * channels + c[None, :], inside, 0.0).to(tl.float32)
        x = tl.where(inside, x - pivot[None, :], 0.0)
        first += x
        second += x * x
        start += _ROWS
    out = sums + (image * tl.num_programs(1) + part) * 2 * channels + c
    tl.store(out, tl.sum(first, 0), c < channels)
    tl.store(out + channels, tl.sum(second, 0), c < channels)


@triton.jit(do_not_specialize=["pixels", "parts", "width"])
def _affine(maps, sums, offset, weight, bias, out, pixels, parts, channels, width, eps, block: tl.constexpr):
    """One group's scale and shift for each of its `width` channels."""
    image, part = tl.program_id(1).to(tl.int64), tl.arange(0, _PARTS)
    c, inside = tl.program_id(0) * width + tl.arange(0, block), tl.arange(0, block) < width
    where = sums + (image * parts + part[:, None]) * 2 * channels + c[None, :]
    summed = (part < parts)[:, None] & inside[None, :]
    drift = tl.sum(tl.load(where, summed, 0.0), 0) / pixels
    variances = tl.sum(tl.load(where + channels, summed, 0.0), 0) / pixels - drift * drift
    added = tl.zeros([block], tl.float32)
    if offset is not None:
        added = tl.load(offset + image * channels + c, inside, 0.0).to(tl.float32)
    means = tl.load(maps + (image * pixels + pixels // 2) * channels + c, inside, 0.0).to(tl.float32) + drift + added
    mean = tl.sum(means) / width
    variance = tl.sum(tl.where(inside, variances + (means - mean) * (means - mean), 0.0)) / width
    scale = tl.load(weight + c, inside, 0.0).to(tl.float32) * tl.rsqrt(tl.maximum(variance, 0.0) + eps)
    shift = tl.load(bias + c, inside, 0.0).to(tl.float32) + (added - mean) * scale
    tl.store(out + image * 2 * channels + c, scale, inside)
    tl.store(out + image * 2 * channels + channels + c, shift, inside)


@triton.jit(do_not_specialize=["pixels"])
def _normalize(maps, affine, out, pixels, channels, activate: tl.constexpr):
    image = tl.program_id(2).to(tl.int64)
    rows, c = tl.program_id(0) * _ROWS + tl.arange(0, _ROWS), tl.program_id(1) * _CHANNELS + tl.arange(0, _CHANNELS)
    index = (image * pixels + rows[:, None]) * channels + c[None, :]
    inside = (rows < pixels)[:, None] & (c < channels)[None, :]
    scale = tl.load(affine + image * 2 * channels + c, c < channels, 0.0)
    shift = tl.load(affine + image * 2 * channels + channels + c, c < channels, 0.0)
    y = tl.load(maps + index, inside, 0.0).to(tl.float32) * scale[None, :] + shift[None, :]
    if activate:
        y = y * tl.sigmoid(y)
    tl.store(out + index, y.to(out.dtype.element_ty), inside)


def group_norm(maps: Tensor, norm: nn.GroupNorm, offset: Tensor | None, activate: bool) -> Tensor:
    maps = maps.contiguous(memory_format=torch.channels_last)
    count, channels, pixels = len(maps), maps.shape[1], maps.shape[2] * maps.shape[3]
    row_blocks, blocks = triton.cdiv(pixels, _ROWS.value), triton.cdiv(channels, _CHANNELS.value)
    span = triton.cdiv(row_blocks, _PARTS.value) * _ROWS.value
    parts, width = triton.cdiv(pixels, span), channels // norm.num_groups
    sums = maps.new_empty(count, parts, 2, channels, dtype=torch.float32)
    affine, out = sums.new_empty(count, 2, channels), torch.empty_like(maps)
    offset = None if offset is None else offset.contiguous()
    block = max(triton.next_power_of_2(width), 16)
    _moments[blocks, parts, count](maps, sums, pixels, span, channels)
    _affine[norm.num_groups, count](
        maps, sums, offset, norm.weight, norm.bias, affine, pixels, parts, channels, width, norm.eps, block
    )
    _normalize[row_blocks, blocks, count](maps, affine, out, pixels, channels, activate)
    return out


@triton.jit(do_not_specialize=["pixels"])
def _add_bias(maps, bias, residual, out, pixels, channels):
    rows = tl.program_id(0).to(tl.int64) * _ROWS + tl.arange(0, _ROWS)
    c = tl.program_id(1) * _CHANNELS + tl.arange(0, _CHANNELS)
    index, inside = rows[:, None] * channels + c[None, :], (rows < pixels)[:, None] & (c < channels)[None, :]
    y = tl.load(maps + index, inside, 0.0).to(tl.float32) + tl.load(bias + c, c < channels, 0.0).to(tl.float32)[None, :]
    if residual is not None:
        y += tl.load(residual + index, inside, 0.0).to(tl.float32)
    tl.store(out + index, y.to(out.dtype.element_ty), inside)


def add_bias(maps: Tensor, bias: Tensor, residual: Tensor | None) -> Tensor:
    maps = maps.contiguous(memory_format=torch.channels_last)
    residual = None if residual is None else residual.contiguous(memory_format=torch.channels_last)
    pixels, channels, out = maps.numel() // len(bias), len(bias), torch.empty_like(maps)
    grid = triton.cdiv(pixels, _ROWS.value), triton.cdiv(channels, _CHANNELS.value)
    _add_bias[grid](maps, bias, residual, out, pixels, channels)
    return out


@triton.jit
def _gate(halves, out, width, use_gelu: tl.constexpr):
    row, c = tl.program_id(0).to(tl.int64), tl.program_id(1) * _GATE_BLOCK + tl.arange(0, _GATE_BLOCK)
    a = tl.load(halves + row * 2 * width + c, c < width, 0.0).to(tl.float32)
    b = tl.load(halves + row * 2 * width + width + c, c < width, 0.0).to(tl.float32)
    opening = 0.5 + 0.5 * tl.erf(b * 0.7071067811865476) if use_gelu else tl.sigmoid(a)
    tl.store(out + row * width + c, (a * b * opening).to(out.dtype.element_ty), c < width)


def gate(halves: Tensor, use_gelu: bool) -> Tensor:
    width = halves.shape[-1] // 2
    out = halves.new_empty(*halves.shape[:-1], width)
    _gate[out.numel() // width, triton.cdiv(width, _GATE_BLOCK.value)](halves.contiguous(), out, width, use_gelu)
    return out


@triton.jit
def _add_norm(stream, branch, gain, weight, bias, total, normed, width, eps, block: tl.constexpr):
    c = tl.arange(0, block)
    index, inside = tl.program_id(0).to(tl.int64) * width + c, c < width
    x = tl.load(stream + index, inside, 0.0).to(tl.float32)
    if branch is not None:
        x += tl.load(branch + index, inside, 0.0).to(tl.float32) * tl.load(gain + c, inside, 0.0).to(tl.float32)
        tl.store(total + index, x.to(total.dtype.element_ty), inside)
    centered = tl.where(inside, x - tl.sum(x) / width, 0.0)
    y = centered * tl.rsqrt(tl.sum(centered * centered) / width + eps) * tl.load(weight + c, inside, 0.0).to(tl.float32)
    y += tl.load(bias + c, inside, 0.0).to(tl.float32)
    tl.store(normed + index, y.to(normed.dtype.element_ty), inside)


def add_norm(stream: Tensor, norm: nn.LayerNorm, branch: Tensor | None, gain: Tensor | None) -> tuple[Tensor, Tensor]:
    stream, width = stream.contiguous(), stream.shape[-1]
    branch = None if branch is None else branch.contiguous()
    total, normed = stream if branch is None else torch.empty_like(stream), torch.empty_like(stream)
    block = triton.next_power_of_2(width)
    _add_norm[(stream.numel() // width,)](
        stream, branch, gain, norm.weight, norm.bias, total, normed, width, norm.eps, block
    )
    return total, normed
