"""HDR video as the standard range that the models know. The curves are those of ITU-R BT.2100."""

from functools import cache

import cv2
import numpy as np

PQ, HLG = 16, 18
"""The numbers of the transfer functions in ITU-T H.273, which FFmpeg uses."""
_REFERENCE_WHITE_NITS = 203  # ITU-R BT.2408
_BT2020_TO_BT709 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])
_KNEE = 0.7
"""Light up to this share of white is kept as it is, and all above it is fitted into the rest."""


@cache
def _light_by_code(transfer: int) -> np.ndarray:
    """For each 16-bit code, the displayed light in units of reference white."""
    signal = np.linspace(0, 1, 65536)
    if transfer == PQ:
        power = signal ** (1 / 78.84375)
        nits = 10_000 * (np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)) ** (1 / 0.1593017578125)
    else:
        scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
        nits = 1000 * scene**1.2
    return (nits / _REFERENCE_WHITE_NITS).astype(np.float32)


def tone_map(codes: np.ndarray, transfer: int, is_wide_gamut: bool = True) -> np.ndarray:
    """HxWx3 uint16 RGB in PQ or HLG as uint8 BT.709."""
    light = _light_by_code(transfer)[codes]
    if is_wide_gamut:
        light = cv2.transform(light, _BT2020_TO_BT709).clip(min=0)
    # One gain for the three channels keeps the hue.
    peak = np.maximum(np.maximum(light[..., 0], light[..., 1]), light[..., 2]).clip(min=_KNEE)
    excess = peak - _KNEE
    light *= ((_KNEE + excess / (1 + excess / (1 - _KNEE))) / peak)[..., None]
    return cv2.convertScaleAbs(light ** np.float32(1 / 2.4), alpha=255)
