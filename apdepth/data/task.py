"""What the depth and the stereo loader each need to know, so that one loader serves both."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

FORMAT_COLUMN, FORMAT_VERSION = "apdepth_format", 1
"""Every row of an export records the version of its layout."""

Sample = dict[str, Any]
"""One row before or after decoding. Before, `<role>_file` names each of its files."""


@dataclass(frozen=True, eq=False)
class Task:
    """
    Attributes:
        roles: The kinds of file. The first is the main image, and the first three are the order in a user's list.
        required: The roles that every sample has.
        photos: The roles that are pictures and not maps.
        numbers: The numeric fields that `metadata.jsonl` may give. The first is the scale of the stored maps.
        camera_fields: Those of them that become columns.
        decode: Turns a row whose files are open streams into an array, or `None`, for each role.
    """

    name: str
    roles: tuple[str, ...]
    required: tuple[str, ...]
    photos: tuple[str, ...]
    numbers: tuple[str, ...]
    camera_fields: tuple[str, ...]
    decode: Callable[[Sample], Sample]

    @property
    def main_file(self) -> str:
        return f"{self.required[0]}_file"

    @property
    def scale(self) -> str:
        return self.numbers[0]

    def has(self, sample: Sample, role: str) -> bool:
        """Whether `decode` will give an array for `role`. Labels and `valid` are always there, if only as zeros."""
        is_derived = role == "visible" and sample.get("includes_occluded") is False
        return role in self.roles[:4] or is_derived or bool(sample.get(f"{role}_file"))
