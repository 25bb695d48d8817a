"""What tells one function that stands for a model from another: its source and its settings."""

import dis
import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import date
from enum import Enum
from functools import partial
from numbers import Number
from pathlib import Path
from types import CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel

from tarebook.workspace.code import identity
from tarebook.workspace.code.identity import Named, digest, is_users

_VALUES = str | bytes | Number | date | Enum | np.generic | np.ndarray | pd.DataFrame | pd.Series
_MUTATORS = ("add", "append", "clear", "extend", "insert", "pop", "remove", "setdefault", "update")


def function_hash(model: Callable) -> str:
    """Of the user's code that `model` reaches, and the values that this reads and never changes.

    A value is known by the names on the way to it: "x" is a variable, ".x" an attribute, and "x[]"
    the items of either.
    """
    found: list[tuple[str, ...]] = []
    seen, read, changed = dict[int, Any](), set[str](), set[str]()

    def visit(value: Any, *names: str) -> None:
        name = names[-1].lstrip(".") if names else ""
        if value is None or isinstance(value, _VALUES | Path):
            text = digest(str(value) if isinstance(value, Path) else value)
            found.append((*names, f"{name}[]" if hasattr(value, "shape") else "", text))
        elif id(value) not in seen:
            seen[id(value)] = value
            if isinstance(value, FunctionType) and is_users(value.__globals__.get("__name__")):
                found.append((*names, _source(value)))
                if value.__name__ not in ("__init__", "__post_init__"):
                    read.update(identity.mentions(value.__code__)[1])
                    changed.update(_changed(value.__code__))
            elif isinstance(value, BaseModel | SimpleNamespace):
                read.update(vars(value))
            elif name and inspect.isroutine(value) and value.__name__ != name:
                found.append((*names, value.__name__))
            for step, part in _parts(value, name):
                visit(part, *names, step)

    visit(model)
    unread = {x for line in found for x in line[:-1] if x.startswith(".") and x[1:] not in read}
    kept = filter((changed | unread).isdisjoint, found)
    return identity.checksum("\n".join(map("/".join, kept)).encode())


def _source(function: FunctionType) -> str:
    # A lambda's source is its whole line, which it may share with another.
    with suppress(OSError):
        if function.__name__ != "<lambda>":
            return inspect.getsource(function.__code__)
    return identity.Walker().body(function)


def _parts(value: Any, name: str) -> Named:
    """What is bound in a value. A library's object, such as a client, is not opened."""
    if isinstance(value, dict | list | tuple | set | frozenset):
        items = sorted(value, key=digest) if isinstance(value, set | frozenset) else value
        return [(f"{name}[]", x) for x in (value.items() if isinstance(value, dict) else items)]
    if isinstance(value, partial):
        given: dict[str, Any] = {"args": value.args, **value.keywords}
        with suppress(TypeError, ValueError):
            bound = inspect.signature(value.func).bind_partial(*value.args, **value.keywords)
            given = bound.arguments
        return [("partial", value.func), *given.items()]
    if isinstance(value, MethodType):
        return [("self", value.__self__), ("method", value.__func__)]
    if isinstance(value, FunctionType) and is_users(value.__globals__.get("__name__")):
        own = inspect.signature(value, follow_wrapped=False).parameters.values()
        defaults = [(x.name, x.default) for x in own if x.default is not x.empty]
        return defaults + identity.used_by(value)
    if inspect.getattr_static(value, "__wrapped__", None):
        return [("wrapped", value.__wrapped__)]
    kinds = [kind for kind in type(value).__mro__ if is_users(kind.__module__)]
    if not (kinds or isinstance(value, SimpleNamespace)):
        return []
    members = [x for kind in kinds for x in identity.class_members(kind)]
    members += [(x, getattr(value, x, None)) for x, y in members if inspect.ismemberdescriptor(y)]
    members += getattr(value, "__dict__", {}).items()
    return [(x if x == "__call__" else f".{x}", part) for x, part in members]


def _changed(code: CodeType) -> Iterator[str]:
    """The outer variables and the attributes that `code` assigns, and the containers it alters."""
    # By where an expression begins in the source, the last name that it has loaded.
    loaded: dict[Any, str] = {}
    for step in dis.get_instructions(code):
        kind, name = step.opname, step.argval
        start = step.positions and (step.positions.lineno, step.positions.col_offset)
        if isinstance(name, CodeType):
            yield from _changed(name)
        elif kind == "STORE_GLOBAL" or (kind == "STORE_DEREF" and name in code.co_freevars):
            yield name
        elif kind == "STORE_ATTR":
            yield f".{name}"
        elif kind == "STORE_SUBSCR" or (kind in ("LOAD_ATTR", "LOAD_METHOD") and name in _MUTATORS):
            yield f"{loaded.get(start, loaded.get(None))}[]"
        elif "LOAD" in kind and kind != "LOAD_CONST":
            # Python 3.13 joins two steps into one, which has only the place of the first.
            names = name if isinstance(name, tuple) else [name]
            loaded.update(zip((start, None), names, strict=False))
