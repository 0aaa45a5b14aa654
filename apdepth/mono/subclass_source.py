"""The source of a user's subclass of the pipeline, for the saved `pipeline.py`."""

import ast
import inspect
import re
import symtable
import sys
import textwrap
from typing import Any

from apdepth.errors import InputError


def own_members(subclass: type, base: type) -> set[str]:
    """The names of the methods and attributes that `subclass` adds to `base`, or replaces."""
    members = [item for parent in subclass.__mro__ if parent not in base.__mro__ for item in vars(parent).items()]
    return {name for name, value in members if inspect.isfunction(value) or not name.startswith("__")}


def subclass_source(subclass: type, base: type, code: str) -> str:
    """The class, after the imports, constants and helpers that it names. The rest of the user's file stays private.

    `code` is the source to which this is appended.
    """
    parts: list[str] = []
    taken = symtable.symtable(code, "pipeline.py", "exec").get_identifiers()
    our_scopes = [vars(module) for name, module in [*sys.modules.items()] if name.startswith(("apdepth.", __name__))]
    seen = {subclass.__name__}

    def refuse(reason: str) -> InputError:
        return InputError(f"{subclass.__name__} cannot be saved with its code: {reason}.")

    def define(definition: Any) -> None:
        try:
            source = textwrap.dedent(inspect.getsource(definition))
        except (OSError, TypeError) as error:
            raise refuse(f"the source of {definition.__name__} is not in a file. Move it to one") from error
        source = re.sub(rf"\bapdepth\.(?={base.__name__}\b)", "", source)
        scope = dict(vars(sys.modules[definition.__module__]))
        scope |= {parent.__name__: parent for parent in getattr(definition, "__bases__", ())}
        for function in filter(inspect.isfunction, [definition, *vars(definition).values()]):
            scope |= inspect.getclosurevars(function).nonlocals
        named = {node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)}
        for name in sorted(named & scope.keys() - {"__class__"}):
            if name not in seen:
                seen.add(name)
                provide(name, scope[name], definition.__module__)
        parts.append(source)

    def provide(name: str, value: Any, user: str) -> None:
        own_name = getattr(value, "__name__", "")
        if name in taken:
            if not any(name in scope and scope[name] is value for scope in our_scopes):
                raise refuse(f"the pipeline's code also has a `{name}`. Rename yours")
        elif inspect.ismodule(value):
            parts.append(f"import {own_name} as {name}\n")
        elif not own_name:
            try:
                parts.append(f"{name} = {ast.literal_eval(repr(value))!r}\n")
            except (ValueError, SyntaxError) as error:
                raise refuse(f"`{name}` is no plain constant. Make it inside the class") from error
        elif value is base:
            parts.append(f"{name} = {own_name}\n")
        elif value.__module__ == user or (value in subclass.__mro__ and value not in base.__mro__):
            define(value)
        else:
            parts.append(f"from {value.__module__} import {own_name} as {name}\n")

    if not own_members(subclass, base):
        return f"\n\nclass {subclass.__name__}({base.__name__}):\n    pass\n"
    define(subclass)
    return "\n\n" + "\n".join(parts)
