"""The calibration files of a stereo dataset, as each row's camera fields."""

import math
from dataclasses import asdict
from functools import cache

from apdepth.calibration import read_calibration
from apdepth.data.task import Sample
from apdepth.io.roots import FileSpan, open_span


def _camera_fields(span: FileSpan) -> Sample:
    # By its path, a file of a ROS pair finds the other one.
    calibration = read_calibration(open_span(span) if span.member else span.path).require_rig()
    fields = asdict(calibration.intrinsics) | {"baseline_m": calibration.baseline_m, "doffs": calibration.doffs}
    return {name: value for name, value in fields.items() if value is not None and not math.isnan(value)}


def with_cameras(rows: list[Sample]) -> list[Sample]:
    """Numbers that a row gives itself come before those of its file."""
    camera_fields = cache(_camera_fields)
    return [camera_fields(span) | row if (span := row.pop("calibration_file", None)) else row for row in rows]
