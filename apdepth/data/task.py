"""What the depth and the stereo loader each need to know, so that one loader serves both."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

FORMAT_COLUMN, FORMAT_VERSION = "apdepth_format", 1
"""Every row of an export records the version of its layout."""

Sample = dict[str, Any]
"""One row before or after decoding. Before, `<role>_file` names each of its files."""


@dataclass(frozen=True)
class Task:
    """
    Attributes:
        roles: The kinds of file. The first is the main image, and the first three are the order in a user's list.
        required: The roles that every sample has.
        photos: The roles that are pictures and not maps.
        numbers: The numeric fields that `metadata.jsonl` may give. The first is the scale of the stored maps.
        settings: Further index columns, with their Arrow types, which only the built-in layouts set.
        decode: Turns a row whose files are open streams into arrays.
    """

    name: str
    roles: tuple[str, ...]
    required: tuple[str, ...]
    photos: tuple[str, ...]
    numbers: tuple[str, ...]
    settings: Mapping[str, str]
    decode: Callable[[Sample], Sample]

    @property
    def main_file(self) -> str:
        return f"{self.required[0]}_file"

    @property
    def scale(self) -> str:
        return self.numbers[0]
