"""SDWT scores and their gradients in tensor operations, without autograd.

The plan is P = diag(u) K diag(v) with K = exp(-C / temperature), so an iteration is two matrix-vector products and
needs no exponential. The gradient is a reverse sweep through the same iterations.

Windows lie along the last axis, where the arithmetic vectorises whatever their size. Vectors are Px1xNxW (columns) or
PxNx1xW (rows) and matrices PxNxNxW, for P transport problems of N pixels in each of W windows. Every pixel has mass 1,
and a pixel that only pads its window has mass 0.
"""

import math

import torch
from torch import Tensor

from apdepth.losses.sdwt_settings import SdwtSettings
from apdepth.losses.windows import window_chunks

_ROWS, _COLUMNS = 1, 2
# Smaller kernel entries are raised to 2 ** this, since arithmetic on subnormal numbers is slow.
SMALLEST_EXPONENT = {torch.float32: -110, torch.float64: -1000}


def stays_in_range(settings: SdwtSettings, dtype: torch.dtype) -> bool:
    """Whether raised kernel entries stay negligible. Half an iteration multiplies an entry of P by at most N."""
    return 2 * settings.iterations * math.log2(settings.window_size**2) + 16 <= -SMALLEST_EXPONENT[dtype]


def tensor_sums(
    prediction: Tensor, target: Tensor, mask: Tensor, settings: SdwtSettings, with_gradient: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The weighted sum of the windows' scores, the sum of the weights, and the gradient of the first."""
    gradient = prediction.new_zeros(prediction.numel())
    total, total_weight = prediction.new_zeros(2)
    for pixels, mass, distance in window_chunks(mask, settings, prediction.dtype):
        scores, slopes = _score(prediction.take(pixels), target.take(pixels), mass, distance, settings, with_gradient)
        counts = mass.sum(0)
        weights = counts if settings.support_weighted else torch.ones_like(counts)
        total = total + (scores * weights / counts).sum()
        total_weight = total_weight + weights.sum()
        if slopes is not None:
            gradient.index_add_(0, pixels.flatten(), slopes.mul_(weights / counts).flatten())
    return total, total_weight, gradient.view(prediction.shape)


def _score(
    predicted: Tensor, wanted: Tensor, mass: Tensor, distance: Tensor, settings: SdwtSettings, with_gradient: bool
) -> tuple[Tensor, Tensor | None]:
    """Each window's score times its pixel count (W), and the gradient of that for `predicted` (NxW).

    Args:
        predicted, wanted, mass: NxW.
        distance: The pixels' Manhattan distances, NxNxW or NxNx1.
    """
    pairs = [(predicted, wanted), (predicted, predicted), (wanted, wanted)][: 3 if settings.debiased else 1]
    first, second = (torch.stack(side) for side in zip(*pairs, strict=True))
    to_bits = math.log2(math.e) / settings.temperature

    difference = first.unsqueeze(_COLUMNS) - second.unsqueeze(_ROWS)
    scratch = torch.addcmul(first.new_full((), settings.epsilon**2), difference, difference)
    kernel = scratch.rsqrt()
    slope = difference.mul_(kernel)
    spatial = (settings.epsilon - settings.cost_per_pixel * distance) * to_bits
    torch.addcmul(spatial, scratch, kernel, value=-to_bits, out=kernel)
    cost = None if settings.debiased else kernel / -to_bits

    # With a 1 in each row and column of K, no error is large enough to underflow a sum.
    row_peak = kernel.amax(_COLUMNS, keepdim=True)
    column_peak = kernel.sub_(row_peak).amax(_ROWS, keepdim=True)
    floor = SMALLEST_EXPONENT[kernel.dtype]
    kernel.sub_(column_peak).clamp_(min=floor).exp2_()

    def product(vector: Tensor, axis: int) -> Tensor:
        problems = len(vector)
        return torch.mul(kernel[:problems], vector, out=scratch[:problems]).sum(axis, keepdim=True)

    row_mass, column_mass = mass[:, None], mass[None]
    us, vs = [], [column_peak.clamp(min=floor).exp2_().mul_(column_mass)]
    for _ in range(settings.iterations):
        us.append(row_mass / product(vs[-1], _COLUMNS))
        vs.append(column_mass / product(us[-1], _ROWS))
    u, v = us[-1], vs[-1]

    if cost is None:
        # The sum of P (C + temperature ln P) needs only P's marginals, since ln P = ln u + ln v - C / temperature.
        row_sums = product(v, _COLUMNS).mul_(u)
        log_u = (u + (1 - row_mass)).log2_().sub_(row_peak)
        log_v = (v + (1 - column_mass)).log2_().sub_(column_peak)
        values = ((row_sums * log_u).sum((1, 2)) + (column_mass * log_v).sum((1, 2))) / to_bits
        scores = values[0] - (values[1] + values[2]) / 2
    else:
        cost.mul_(kernel).mul_(u).mul_(v)
        scores = cost.sum((0, 1, 2))
    if not with_gradient:
        return scores.clamp(min=0), None

    # The adjoints are of ln u, ln v and ln K, in units of the temperature. The target's own term has none.
    us, vs = [u[:2] for u in us], [v[:2] for v in vs]
    u, v = us[-1], vs[-1]
    if cost is None:
        # The total mass is fixed, so any constant may be taken from ln u. Taking one keeps large errors precise.
        centred = (log_u[:2] - log_u[:2, :1]) * math.log(2)
        u_adjoint = row_sums[:2] * (centred + 1)
        weighted = u * centred
        v_adjoint = product(weighted, _ROWS).mul_(v).add_(column_mass)
        outer_products = [(-weighted, v)]
    else:
        cost /= settings.temperature
        u_adjoint, v_adjoint = cost.sum(_COLUMNS, keepdim=True), cost.sum(_ROWS, keepdim=True)
        outer_products = [(u, v)]
    for step in reversed(range(settings.iterations)):
        columns = v_adjoint * vs[step + 1]
        rows = product(columns, _COLUMNS).mul_(us[step])
        if step == settings.iterations - 1:
            rows -= u_adjoint
        rows *= us[step]
        outer_products += [(us[step], columns), (-rows, vs[step])]
        if step:
            v_adjoint = product(rows, _ROWS).mul_(vs[step])

    cost_adjoint = scratch[: len(u)].zero_()
    for rows, columns in outer_products:
        cost_adjoint.addcmul_(rows, columns)
    cost_adjoint.mul_(kernel[: len(u)])
    if cost is not None:
        cost_adjoint -= cost
    cost_adjoint.mul_(slope[: len(u)])
    gradient = cost_adjoint[0].sum(1)
    if settings.debiased:
        gradient -= (cost_adjoint[1].sum(1) - cost_adjoint[1].sum(0)) / 2
    return scores.clamp(min=0), gradient * (scores >= 0)
