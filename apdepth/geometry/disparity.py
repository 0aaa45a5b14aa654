"""Operations on HxW disparity maps of the left view, in pixels."""

import numpy as np


def fill_from_background(disparity: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Give each hole the farther of the known values beside it in its row, since holes are mostly occlusions."""

    def carried_right(values: np.ndarray, is_known: np.ndarray) -> np.ndarray:
        last_known = np.maximum.accumulate(np.where(is_known, np.arange(values.shape[1]), 0), axis=1)
        return np.take_along_axis(np.where(is_known, values, np.inf), last_known, axis=1)

    filled = np.minimum(carried_right(disparity, known), carried_right(disparity[:, ::-1], known[:, ::-1])[:, ::-1])
    return np.nan_to_num(filled, posinf=0)
