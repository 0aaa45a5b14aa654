"""Units of length, and what is plausible in them. Points, labels and calibration are all judged here."""

import math
import re

import numpy as np
from numpy.typing import ArrayLike

from apdepth.errors import InputError

_SPELLINGS = {
    1000.0: "mm millimeter millimeters millimetre millimetres",
    100.0: "cm centimeter centimeters centimetre centimetres",
    10.0: "dm decimeter decimeters decimetre decimetres",
    1.0: "m meter meters metre metres",
    0.001: "km kilometer kilometers kilometre kilometres",
    1 / 0.0254: "in inch inches",
    1 / 0.3048: "ft foot feet",
    1 / 0.9144: "yd yard yards",
}
_UNITS_PER_METER = {word: scale for scale, words in _SPELLINGS.items() for word in words.split()}
_NUMBER_WITH_UNIT = re.compile(r"(.*[\d.])\s*([a-zA-Z]+)\.?")

_STATED_METERS = (0.01, 1000)
# With no unit given, a median of 80 or more is likelier a room in centimeters than a landscape.
_UNSTATED_METERS = (0.05, 80)
_WHOLE_CENTIMETERS = 30
# The largest value of 16 bits stays a hole when a map is converted to a wider type, or from millimeters to meters.
_HOLE, _HOLE_IN_METERS = np.float32(65535), 65.535
_ENOUGH_TO_JUDGE = 2000
INVERSE_DEPTH = (
    "get smaller where the photo gets farther, so they seem to be inverse depth or disparity. Give depth, and not "
    "disparity: 1 / value, or focal length * baseline / disparity."
)


def units_per_meter(word: str) -> float | None:
    """1000 for `mm`, `Millimetres` or `[mm]`, and `None` for what is no unit of length."""
    return _UNITS_PER_METER.get(word.strip(" ()[].").lower())


def split_unit(text: str) -> tuple[str, float | None]:
    """`"120 mm"` as `("120", 1000.0)`. Text that does not end in a unit comes back whole, with `None`."""
    if (parts := _NUMBER_WITH_UNIT.fullmatch(text.strip())) and (scale := units_per_meter(parts[2])):
        return parts[1], scale
    return text.strip(), None


def parse_scale(scale: str | float) -> float:
    """Stored units per meter, from that number (`1000`) or from a unit's name (`"mm"`)."""
    if isinstance(scale, str) and (named := units_per_meter(scale)):
        return named
    try:
        number = float(scale)
    except (TypeError, ValueError):
        number = math.nan
    if not 0 < number < math.inf:
        raise InputError(f"a scale is a unit such as mm, or the stored units per meter such as 1000, not {scale!r}")
    return number


def to_meters(value: str | float, name: str, unit: str | None = None, default: str = "m") -> float:
    """A length such as `"120 mm"`, or a bare number in `unit`, or else in `default`. `name` is for messages."""
    text, own_scale = split_unit(str(value))
    scale = units_per_meter(unit or default)
    if scale is None:
        raise InputError(f"the unit of {name} must be m, cm, mm, in or ft, not {unit!r}")
    if unit and own_scale and own_scale != scale:
        raise InputError(f"{name} is {value!r}, but its unit is also given as {unit}")
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise InputError(f"the comma in {name}, {value!r}, may mark thousands or decimals. Write it without one.")
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{name} must be a length such as 0.12 or 120 mm, not {value!r}")
    return number / (own_scale or scale)


def is_measured(values: np.ndarray) -> np.ndarray:
    """Where there is a measurement: 0, negative values, NaN, infinity and an integer type's largest mark holes."""
    limit = np.iinfo(values.dtype).max if values.dtype.kind in "ui" else np.inf
    return (values > 0) & (values < limit) & (values != _HOLE) & (values != _HOLE_IN_METERS)


def _thinned(values: np.ndarray, count: int = _ENOUGH_TO_JUDGE) -> np.ndarray:
    return values[:: len(values) // count + 1]


def typical_value(values: ArrayLike, valid: np.ndarray | None = None) -> float | None:
    """The median of a few thousand of the measured (or `valid`) values, which is enough to judge their unit."""
    values = np.asarray(values)
    known = values[is_measured(values) if valid is None else valid]
    return float(np.median(_thinned(known))) if known.size else None


def require_plausible_depth(meters: ArrayLike, name: str, remedy: str, *, unit_is_stated: bool = True) -> None:
    """Refuse depths whose median is no distance that a camera sees. Meters that are only assumed get less trust."""
    if (median := typical_value(meters)) is None:
        return
    nearest, farthest = _STATED_METERS if unit_is_stated else _UNSTATED_METERS
    if not nearest <= median <= farthest:
        raise InputError(f"{name} has implausible units: its median depth comes to {median:.4g} m. {remedy}")


def require_plausible_points(meters: np.ndarray, name: str, scale: float | None) -> None:
    """Judge a sensor's or a person's depths. `scale` is the units per meter that were stated, if any were."""
    if scale is not None:
        if scale > _UNITS_PER_METER["km"]:  # Kilometers are the way to say that a scene really is that far.
            require_plausible_depth(meters, name, "Check its unit or scale. If it is that far, give it in km.")
        return
    remedy = "State its unit (m, cm or mm) in a header such as depth_mm, or as the scale of the points."
    require_plausible_depth(meters, name, remedy, unit_is_stated=False)
    if (typical_value(meters) or 0) >= _WHOLE_CENTIMETERS and not (meters % 1).any():
        raise InputError(f"{name} has only whole numbers and no unit, so they may be centimeters or meters. {remedy}")
    if len(meters) >= 10 and meters.min() < 0.1 and 0.8 < meters.max() <= 1:
        raise InputError(f"{name} spans 0..1 with no unit, as relative depth does. Give measured distances. {remedy}")


def require_plausible_focal_length(pixels: float, name: str, size: tuple[int, ...] | None = None) -> None:
    """Refuse a focal length that cannot be in pixels, for an image of (height, width) if that is known."""
    # A fifth of the longer side is a view of 136 degrees, wider than any lens that keeps lines straight.
    shortest = max(size[:2]) / 5 if size else 20
    if not shortest <= pixels < math.inf:
        raise InputError(
            f"{name} is {pixels:g}, too short for a focal length in pixels. To convert millimeters, multiply by the "
            "image's width in pixels and divide by the sensor's width in millimeters."
        )


def require_plausible_baseline(meters: float, name: str, *, unit_is_stated: bool = False) -> None:
    """Refuse a distance between two cameras that is likelier to be in another unit."""
    shortest, longest = (0.0005, 10_000) if unit_is_stated else (0.002, 2)
    if not shortest <= meters <= longest:
        raise InputError(
            f"{name} comes to {meters:g} m, which is implausible for the distance between two cameras. "
            "Write it with its unit, such as 120mm or 0.12m."
        )


def _ranks(values: np.ndarray) -> np.ndarray:
    """Equal values share their mean rank."""
    _, group, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts + 1) / 2)[group]


def rank_correlation(first: ArrayLike, second: ArrayLike) -> float:
    """Spearman's correlation on a few thousand of the pairs: 1 for the same order, 0 if either is constant."""
    ranks = [_ranks(_thinned(np.ravel(values))) for values in (first, second)]
    if len(ranks[0]) < 2 or min(map(np.ptp, ranks)) == 0:
        return 0.0
    return float(np.corrcoef(ranks[0], ranks[1])[0, 1])


def seems_inverse(measured: ArrayLike, predicted_depth: ArrayLike) -> bool:
    """Whether values fall where the predicted depth of the same pixels rises."""
    # Chance gives n unrelated values a correlation of about 1 / sqrt(n - 1).
    by_chance = 2.5 / math.sqrt(max(np.size(measured) - 1, 1))
    return rank_correlation(measured, predicted_depth) < -max(0.5, by_chance)


def require_not_inverse(measured: ArrayLike, predicted_depth: ArrayLike, name: str) -> None:
    if seems_inverse(measured, predicted_depth):
        raise InputError(f"{name}: the values {INVERSE_DEPTH}")


def depth_range(meters: ArrayLike) -> tuple[float, float]:
    """The nearest and farthest depth, without holes and the most extreme 0.1% at each end. NaN if there is none."""
    values = _thinned(np.ravel(meters), 1_000_000)
    known = values[is_measured(values)]
    if not known.size:
        return math.nan, math.nan
    near, far = np.quantile(known, [0.001, 0.999], method="nearest")
    return float(near), float(far)


def describe_range(meters: ArrayLike) -> str:
    """Such as `1.24 to 4.9 m`, so that a wrong unit is seen at once."""
    near, far = depth_range(meters)
    if math.isnan(near):
        return "no depth"
    return f"{float(f'{near:.3g}'):g} to {float(f'{far:.3g}'):g} m"
