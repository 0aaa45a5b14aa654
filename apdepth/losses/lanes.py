"""Numba building blocks for float32 arrays whose last axis holds `LANES` independent problems."""

import math
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 64
compiled = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)
_EXP2_SERIES = tuple(np.float32(math.log(2) ** power / math.factorial(power)) for power in range(7, -1, -1))


@intrinsic
def _dot(_typing: Any, matrix: Any, start: Any, stride: Any, vector: Any, out: Any, index: Any) -> Any:
    """out[index] = the sum over j of matrix[start + j * stride] * vector[j].

    Written as plain loops, the sum would go through memory at every term, and SDWT would take twice as long.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        row_type = ir.VectorType(ir.FloatType(), LANES)
        matrix, vector, out = (context.make_array(signature.args[k])(context, builder, arguments[k]) for k in (0, 3, 4))
        start, stride, index = (arguments[k] for k in (1, 2, 5))

        def row(array: Any, number: Any) -> Any:
            return builder.gep(builder.bitcast(array.data, row_type.as_pointer()), [number])

        total = cgutils.alloca_once_value(builder, ir.Constant(row_type, None))
        with cgutils.for_range(builder, builder.extract_value(vector.shape, 0)) as loop:
            entry = builder.load(row(matrix, builder.add(start, builder.mul(loop.index, stride))), align=4)
            term = builder.fmul(entry, builder.load(row(vector, loop.index), align=4), flags=["contract"])
            builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        builder.store(builder.load(total), row(out, index), align=4)

    rows = numba.float32[:, ::1]
    return numba.void(rows, numba.intp, numba.intp, rows, rows, numba.intp), generate


@compiled
def product(matrix: np.ndarray, vector: np.ndarray, out: np.ndarray) -> None:
    """Multiply an (MN)xLANES matrix, row after row, by an NxLANES vector."""
    for i in range(len(out)):
        _dot(matrix, i * len(vector), 1, vector, out, i)  # type: ignore[call-arg]


@compiled
def transposed_product(matrix: np.ndarray, vector: np.ndarray, out: np.ndarray) -> None:
    for j in range(len(out)):
        _dot(matrix, j, len(out), vector, out, j)  # type: ignore[call-arg]


@compiled
def invert(values: np.ndarray) -> None:
    flat = values.reshape(-1)
    for index in range(len(flat)):
        flat[index] = _ONE / flat[index]


@compiled
def exp2(exponent: np.float32) -> np.float32:
    """2 ** exponent for -126 to 127. A call to the C library would keep its loop from being vectorized."""
    whole = np.floor(exponent + _HALF)
    series = _ZERO
    for coefficient in _EXP2_SERIES:
        series = series * (exponent - whole) + coefficient
    return series * np.int32((np.int32(whole) + 127) << 23).view(np.float32)


@compiled
def empty_rows(count: int) -> np.ndarray:
    """An uninitialized countxLANES array that starts on a cache line, so that no vector load straddles two."""
    spare = np.empty(count * LANES + 16, np.float32)
    start = (64 - np.intp(spare.ctypes.data) % 64) // 4
    return spare[start : start + count * LANES].reshape(count, LANES)
