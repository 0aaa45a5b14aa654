"""A parser that never drops a repeated option in silence."""

import argparse
from typing import Any


class _Store(argparse.Action):
    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, flag: str | None = None) -> None:
        if flag and self.dest in parser.given:
            earlier = getattr(namespace, self.dest)
            if self.nargs in ("+", "*"):
                values = [*earlier, *values]
            elif values != earlier:
                raise argparse.ArgumentError(self, f"was given twice, as {earlier} and {values}; give it once")
        parser.given.add(self.dest)
        setattr(namespace, self.dest, values)


class Parser(argparse.ArgumentParser):
    """A repeated option that takes a list adds to it. Any other is refused unless its values agree."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for name in (None, "store"):
            self.register("action", name, _Store)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        self.given: set[str] = set()
        return super().parse_known_args(args, namespace)
