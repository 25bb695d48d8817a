"""What the frozen records and books of tarebook 0.1 took for granted, and so did not store.

Their code hashes followed a rule into tarebook's own functions, and they recorded no behaviour.
release_0_1.json.xz, which that release wrote, supplies both: its functions as the hash saw them,
so that a user's unchanged rule still gives its old hash, and what its built-in rules did.
"""

import json
import lzma
from functools import cache
from pathlib import Path
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, Self

from tarebook.workspace.code import identity


@cache
def released() -> dict[str, Any]:
    """`spec` and `sleeve` have its defaults, `hashes` and `behaviour` its built-in rules',
    and `starter` the hashes of the files that it copied into a workspace.

    `objects` has the parts of each of its functions and classes, and `members` what each of its
    modules held. A part is text, a list of parts, or {"object": the key of another}.
    """
    return json.loads(lzma.decompress(Path(__file__).with_suffix(".json.xz").read_bytes()))


def defaults() -> dict[str, Any]:
    """Those of a spec. Cash earned nothing then, which is now written as a rate of 0."""
    return released()["spec"] | {"cash_rate": 0}


def key_of(value: Any) -> str | None:
    """The name under which `objects` would have something that is loaded today."""
    if isinstance(value, ModuleType):
        return f"module {value.__name__}"
    if isinstance(value, type | FunctionType | BuiltinFunctionType) and value.__module__:
        home = "tarebook" if value.__module__.startswith("tarebook.") else value.__module__
        return None if getattr(value, "__closure__", None) else f"{home} {value.__qualname__}"
    return identity.NAMED.get(id(value))


class _Text(str):
    """A plain value, as the walk wrote it down."""


class _Released(str):
    """The key of an object of 0.1."""


# One for each key, so that the walk knows an object when it meets it again.
_released = cache(_Released)


class ReleasedWalker(identity.Walker):
    """The walk as 0.1 made it, with that release's functions in place of today's."""

    def walk(self, value: Any, depth: int = 0) -> Self:
        if type(value) is _Text:
            self.text.append(value)
            return self
        return super().walk(_as_released(value), depth)

    def code_parts(self, value: Any) -> tuple:
        if isinstance(value, _Released):
            return _decoded(released()["objects"][value])
        if isinstance(value, ModuleType):
            return "module", value.__name__
        return super().code_parts(value)

    def uses(self, function: FunctionType) -> identity.Named:
        return identity.used_by(function, self.members)

    def body(self, function: FunctionType) -> Any:
        return identity.syntax(function)

    @staticmethod
    def members(module: Any, names: list[str]) -> identity.Named:
        module = _as_released(module)
        if isinstance(module, _Released):
            held = released()["members"].get(module, {})
            return [(name, _decoded(held[name])) for name in names if name in held]
        return identity.module_members(module, names)


def _as_released(value: Any) -> Any:
    key = key_of(value)
    return _released(key) if key in released()["objects"] else value


def _decoded(part: Any) -> Any:
    if isinstance(part, list):
        return tuple(map(_decoded, part))
    return _released(part["object"]) if isinstance(part, dict) else _Text(part)
