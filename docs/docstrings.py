"""Lets griffe read two forms in our docstrings: `Example:`, and arguments that share an entry, as `left, right:` do."""

import re
from typing import Any

import griffe

SHARED_ENTRY = re.compile(r"^    \w+(, \w+)+:", re.MULTILINE)


class GoogleDocstrings(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            text = obj.docstring.value.replace("\nExample:\n", "\nExamples:\n")
            obj.docstring.value = SHARED_ENTRY.sub(lambda names: names[0].replace(", ", ",\N{NO-BREAK SPACE}"), text)
