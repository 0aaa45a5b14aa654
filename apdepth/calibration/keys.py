"""The names that tools and people give to the parts of a calibration, and the numbers under them."""

import difflib
import re
from collections.abc import Sequence

import numpy as np

from apdepth.errors import InputError
from apdepth.io.calibration_files import Entry
from apdepth.io.units import split_unit, units_per_meter

_OF_A_CAMERA = {
    "K": "k m cameramatrix cammatrix mtx matrix intrinsic intrinsics intrinsicmatrix",
    "D": "d dist distortion distcoeff distcoeffs distcoef distcoefs distortioncoeffs distortioncoefficients coeffs",
    "R": "r rectification rectificationmatrix",
    "P": "p projection projectionmatrix projmatrix",
    "model": "distortionmodel lensmodel lens model",
    "size": "size imagesize imgsize resolution",
    "width": "width imagewidth w",
    "height": "height imageheight h",
}
_SIDES = {
    "1": ("", "1", "l", "left", "leftcamera", "cameraleft", "cam0"),
    "2": ("2", "r", "right", "rightcamera", "cameraright", "cam1"),
}
_OF_A_RIG = {
    "R": "r rot rotation rotationmatrix rvec",
    "T": "t trans translation translationvector tvec",
    "Q": "q disparitytodepth disparitytodepthmap",
    "K1": "cam0",
    "K2": "cam1",
    "left_to_right": "cam1tcncnm1",
    "camera_model": "cam0cameramodel",
    "fisheye": "fisheye fisheyemodel",
    "extrinsics": "lidartocamera lidartocam tcamlidar tcameralidar extrinsic extrinsics extrinsicmatrix "
    "trvelotocam trvelocam tr",
    "focal_length": "focallength focal f",
    "fx": "fx flx",
    "fy": "fy fly",
    "cx": "cx ppx",
    "cy": "cy ppy",
    "baseline": "baseline",
    "doffs": "doffs",
    "unit": "unit units baselineunit",
}
_COEFFICIENTS = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")
_TYPED_KEYS = ("focal_length", "baseline", "unit", "doffs", "width", "height")
_HARMLESS = "name id camera cameraname serial serialnumber date time calibtime version fps rms error note comment"
_DECIMAL_COMMA = re.compile(r"[-+]?\d+(,\d+)?(e[-+]?\d+)?", re.IGNORECASE)


def _aliases() -> dict[str, str]:
    aliases: dict[str, str] = {}
    for part, names in _OF_A_CAMERA.items():
        for side, marks in _SIDES.items():
            for name in names.split():
                aliases |= {form: part + side for mark in marks for form in (name + mark, mark + name)}
    return aliases | {name: part for part, names in _OF_A_RIG.items() for name in names.split()}


_ALIASES = _aliases()


def _fold(key: str) -> str:
    return re.sub(r"[\W_]", "", re.sub(r"^(camera|stereo|rig|calibration|intrinsics)\.", "", key.lower()))


def _split_key(key: str, text: str) -> Entry:
    """Move a unit from the key to its value: `baseline_mm`, `focal length (px)`."""
    if match := re.fullmatch(r"(baseline|focallength|focal|fx|fy|cx|cy|doffs|width|height)(?:in)?(.+)", _fold(key)):
        if match[2] in ("px", "pixel", "pixels"):
            return match[1], text
        if units_per_meter(match[2]):
            return match[1], text if split_unit(text)[1] == units_per_meter(match[2]) else f"{text} {match[2]}"
    return _fold(key), text


def _counted_from_one(key: str) -> str:
    """A camera's key as OpenCV numbers it, for a file that has `K0` and `K1`."""
    is_numbered = key[-1:] in ("0", "1") and key[:-1] in " ".join(_OF_A_CAMERA.values()).split()
    return f"{key[:-1]}{int(key[-1]) + 1}" if is_numbered else key


class Values:
    """One or more files' values under OpenCV's names: `K1`, `D1`, `P2`, `T`. Other keys are only folded."""

    def __init__(self, name: str, entries: Sequence[Entry] = ()) -> None:
        self.name = name
        self.texts: dict[str, str] = {}
        self.written: dict[str, str] = {}
        self.unknown: list[Entry] = []
        first_matrices = {f"{name}0" for name in _OF_A_CAMERA["K"].split()}
        counts_from_zero = any(_fold(written) in first_matrices and len(_fields(text)) > 1 for written, text in entries)
        for written, text in entries:
            key, value = _split_key(written, text)
            key = _counted_from_one(key) if counts_from_zero else key
            if key in _COEFFICIENTS and len(_fields(value)) == 1:
                self.add(key, value, written)
            elif key in _ALIASES:
                self.add(_ALIASES[key], value, written)
            elif re.fullmatch(r"|[kdrtsp](rect)?0?\d|r0?rect", key):  # KITTI's, and a matrix with no key
                self.add(key, value, written)
            elif key not in _HARMLESS.split():
                self.unknown.append((written, text))

    def __contains__(self, key: str) -> bool:
        return key in self.texts

    def add(self, key: str, text: str, written: str) -> None:
        if _fields(self.texts.get(key, text)) != _fields(text):
            raise InputError(f"{self.name} gives {written} more than once, with different values")
        self.texts[key], self.written[key] = text, written or "the matrix"

    def rename(self, **new_names: str) -> None:
        for old, new in new_names.items():
            if old in self:
                self.add(new, self.texts.pop(old), self.written[old])

    def numbers(self, key: str, *counts: int) -> np.ndarray:
        if key not in self:
            raise InputError(f"{self.name} lacks {key}")
        try:
            numbers = np.array([float(field) for field in _fields(self.texts[key])])
        except ValueError:
            numbers = np.zeros(0)
        if len(numbers) not in counts or not np.isfinite(numbers).all():
            wanted = " or ".join(map(str, counts))
            raise InputError(
                f"{self.name}: {self.written[key]} needs {wanted} number(s) such as 1.5, not {self.texts[key][:80]!r}"
            )
        return numbers

    def pixels(self, key: str, default: float | None = None) -> float:
        if key not in self and default is not None:
            return default
        if split_unit(self.texts.get(key, ""))[1]:
            raise InputError(
                f"{self.name}: {self.written[key]} must be in pixels, not {self.texts[key]}. "
                "Multiply by the image's width and divide by the sensor's"
            )
        return float(self.numbers(key, 1)[0])

    def coefficients(self) -> list[float] | None:
        """Distortion that is given term by term."""
        if not any(key in self for key in _COEFFICIENTS):
            return None
        return [self.pixels(key, 0.0) for key in _COEFFICIENTS]

    def refuse_unknown_keys(self, is_typed: bool) -> None:
        """In a file typed by hand, an unknown key is most likely a misspelled one, whose default would be wrong.

        Tools write many more keys than are read. In their files, only what looks like a typed addition is refused.
        """
        for key, text in self.unknown:
            close = next(iter(difflib.get_close_matches(_fold(key), _TYPED_KEYS, 1, 0.75)), None)
            is_number = re.match(r"[-+.\[\d]", text) and not re.match(r"\d+[-/:]\d", text)
            is_doubtful = (is_number and is_typed) or (
                close in ("unit", "doffs") and (is_number or units_per_meter(text))
            )
            if is_doubtful or (is_typed and units_per_meter(text)):
                hint = f" Did you mean {close}?" if close else ""
                raise InputError(
                    f"{self.name} has the unknown key {key!r}.{hint} The keys are "
                    "focal_length (or fx, fy), cx, cy, baseline, unit, doffs, width, height, distortion_model, k1 to "
                    "k6, p1 and p2. Start a line with # to keep it as a note"
                )


def _fields(text: str) -> list[str]:
    text = re.sub(r"\s*(px|pixels?)$", "", text.replace("\u2212", "-"), flags=re.IGNORECASE)
    fields = re.findall(r"[^\s;\[\]()]+", text)
    # A lone 1,250 may be either 1250 or 1.25, and 640,480 two numbers. Left as two, it is refused where one is needed.
    is_ambiguous = re.fullmatch(r"[-+]?[1-9]\d{0,3},\d{3}|[\[(].*,.*", text)
    if not is_ambiguous and all(map(_DECIMAL_COMMA.fullmatch, fields)):
        return [field.replace(",", ".") for field in fields]
    return re.findall(r"[^\s;,x\[\]()]+", text)
