"""A digest of a rule: its code, and the defaults, closure, helpers and constants that it names.

Only the user's code is opened: tarebook's and any library's is known by its name alone. Frozen
specs and trials are stored under these digests, so what `Walker` writes down must never change.
"""

import ast
import dis
import hashlib
import inspect
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from enum import Enum
from functools import cache, cached_property, lru_cache, partial
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, Self

import numpy as np
import pandas as pd

from tarebook.errors import RuleError
from tarebook.market.market import Market
from tarebook.sleeves.rules import BUILT_IN
from tarebook.sleeves.signals import SIGNALS

# Deeper than this lies some library's plumbing, not a rule's data.
MAX_DEPTH = 60
# Objects of ours that have no name of their own, by their ids.
NAMED = {id(entry): f"signal {name}" for name, entry in SIGNALS.items()}
NAMED |= {id(SIGNALS): "SIGNALS", id(BUILT_IN): "BUILT_IN"}
_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, slice, type(...))
_NO_BEHAVIOUR = {"annotation", "returns", "type_comment", "type_params", "kind", "ctx"}
_DOTS = ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM")
_LOADS = (*_DOTS, "LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "IMPORT_NAME")
Named = list[tuple[str, Any]]


@dataclass(frozen=True)
class Dotted:
    """A module that is used only as in `module.name`. Of any other, every member may be reached."""

    module: ModuleType


# One for each module, so that a walk knows it when it meets it again.
_dotted = cache(Dotted)


def digest(value: Any, *, portable: bool = False) -> str:
    """SHA-256 of a rule or any value. It changes with behaviour, and not with comments or layout.

    By default it reads the code as it is loaded, which needs no source file. A `portable` digest
    reads the source instead, so it is the same on every Python version.
    """
    return Walker(portable).walk(value).digest


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def is_library(module_name: str | None) -> bool:
    """Whether a module is Python's or an installed package's, and not the user's or ours."""
    package = (module_name or "").partition(".")[0]
    if package in ("tarebook", "__main__"):
        return False
    file = str(getattr(sys.modules.get(package), "__file__", None) or "")
    file = file or str(getattr(sys.modules.get(module_name or ""), "__file__", None))
    return package in sys.stdlib_module_names or "site-packages" in file or "dist-packages" in file


def is_users(module_name: str | None) -> bool:
    return not ((module_name or "").partition(".")[0] == "tarebook" or is_library(module_name))


def module_members(module: Any, names: list[str]) -> Named:
    """Those of `names` that a module of the user's has. Nothing, for any other value."""
    if not (isinstance(module, ModuleType) and is_users(module.__name__)):
        return []
    return [(name, getattr(module, name)) for name in names if hasattr(module, name)]


def all_members(names: Mapping[str, Any]) -> Named:
    """What could be looked up among a module's `names`. Nothing, unless it is the user's."""
    if not is_users(names.get("__name__")):
        return []
    members = sorted(x for x in names.items() if not x[0].startswith("__"))
    # A notebook's names include its history and its results.
    is_session = names.get("__name__") == "__main__"
    return [x for x in members if not is_session or isinstance(x[1], FunctionType)]


def class_members(kind: type, portable: bool = False) -> Named:
    """Those that its author wrote. What Python adds differs between versions."""

    def is_written(name: str, member: Any) -> bool:
        member = member.__func__ if isinstance(member, staticmethod | classmethod) else member
        if not isinstance(member, FunctionType):
            return not (name.startswith("_") and name.endswith(("_", "_impl")))
        own = not is_library(member.__globals__.get("__name__"))
        return own and (not portable or Path(member.__code__.co_filename).is_file())

    members = sorted(vars(kind).items())
    return [x for x in members if not x[0].startswith("__annotate") and is_written(*x)]


def function_attributes(function: FunctionType) -> dict[str, Any]:
    return {name: value for name, value in vars(function).items() if name != "__signature__"}


def used_by(function: FunctionType, members: Callable[..., Named] = module_members) -> Named:
    """What a function reads from outside itself: globals, its closure, and modules' `members`."""
    read, attributes, imported = mentions(function.__code__)
    outside = {name: function.__globals__[name] for name in read if name in function.__globals__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not yet assigned
            outside[name] = cell.cell_contents
    for name in imported:
        with suppress(ImportError, ValueError):
            outside[f"import {name}"] = import_module(name)
    used, opened = sorted(outside.items()), set()
    for _, value in used:  # It grows, as a module's member may be another module.
        if id(value) not in opened:
            opened.add(id(value))
            used.extend(members(value, attributes))
    return used


def reached_by(function: FunctionType) -> Named:
    """As `used_by`, with each module that it does not pass on, as to `getattr`, made `Dotted`."""
    loose, reached = _passed_on(function.__code__), []
    for name, value in used_by(function, lambda *x: [(f".{a}", b) for a, b in module_members(*x)]):
        if isinstance(value, ModuleType) and is_users(value.__name__):
            spelled = re.findall(r"\.?\w+", name)[-1]
            value = value if spelled in loose else _dotted(value)
        reached.append((name.lstrip("."), value))
    return reached


def looks_up_names(code: CodeType) -> bool:
    """Whether a body can reach a global or a module that it does not name."""
    read, attributes, imported = mentions(code)
    by_module = "modules" in attributes and "sys" in (*read, *imported)
    by_import = "import_module" in (*read, *attributes) or "__import__" in code.co_names
    return by_module or by_import or not {"globals", "eval", "exec"}.isdisjoint(read)


def callable_parts(value: Any) -> tuple:
    """What a wrapper, or a function or class that is not the user's, is made of. Else nothing."""
    if isinstance(value, partial):
        return "partial", value.func, value.args, value.keywords
    if isinstance(value, MethodType):
        return "method", value.__func__, value.__self__
    if isinstance(value, property | cached_property):
        return "property", value.fget if isinstance(value, property) else value.func
    wraps = inspect.getattr_static(value, "__wrapped__", None) is not None
    if not (wraps or isinstance(value, type | np.ufunc) or inspect.isroutine(value)):
        return ()
    inner, owner = inspect.unwrap(value) if wraps else value, getattr(value, "__self__", None)
    if inner is not value and not is_library(getattr(inner, "__module__", None)):
        return "wrapped", inner
    if inner is value and isinstance(value, FunctionType) and value.__closure__:
        # Made by a library's factory or decorator, from what the user gave it.
        owner = inspect.getclosurevars(value).nonlocals
    name = getattr(value, "__name__", type(value).__name__)
    return "library", name, None if isinstance(owner, ModuleType) else owner


def object_parts(value: Any) -> tuple:
    """An object is its class and the state that pickle would keep."""
    state: Any = ()
    # Some objects, such as open files and locks, have none, and each refuses in its own way.
    with suppress(Exception):
        state = value.__reduce_ex__(4)[1:]
    if not state and isinstance(value, Mapping):
        state = value.items()
    return "object", type(value), *(tuple(x) if isinstance(x, Iterator) else x for x in state)


class Walker:
    """Writes a value down as `text`, part by part."""

    def __init__(self, portable: bool = False) -> None:
        self.portable = portable
        self.text: list[str] = []
        # Each object's number, by its id. Holding the object keeps that id from being used again.
        self.seen: dict[int, tuple[int, Any]] = {}

    @property
    def digest(self) -> str:
        return checksum("".join(self.text).encode())

    def walk(self, value: Any, depth: int = 0) -> Self:
        if isinstance(value, np.generic):
            value = value.item()
        if type(value) in _PLAIN:
            self.text.append(f"{value!a},")
        elif depth < MAX_DEPTH:
            self.text.append("(")
            for part in value if type(value) is tuple else self.parts(value):
                self.walk(part, depth + 1)
            self.text.append(")")
        return self

    def parts(self, value: Any) -> tuple:
        if isinstance(value, date | timedelta):
            return "time", str(value)
        if isinstance(value, Path):
            return "path", value.name, checksum(value.read_bytes()) if value.is_file() else None
        if isinstance(value, set | frozenset):
            return "set", *sorted(type(self)(self.portable).walk(item).digest for item in value)
        if id(value) in NAMED:
            return "library", NAMED[id(value)]
        if id(value) in self.seen:
            return "again", self.seen[id(value)][0]
        self.seen[id(value)] = (len(self.seen) + 1, value)
        return _data_parts(value) or self.code_parts(value) or object_parts(value)

    def code_parts(self, value: Any) -> tuple:
        if isinstance(value, FunctionType) and is_users(value.__globals__.get("__name__")):
            own = value.__defaults__, value.__kwdefaults__, function_attributes(value)
            return "function", self.body(value), *own, *self.uses(value)
        if isinstance(value, type) and is_users(value.__module__):
            return "class", value.__name__, value.__bases__, *class_members(value, self.portable)
        if isinstance(value, Dotted):
            return "module", value.module.__name__
        if isinstance(value, ModuleType):
            return "module", value.__name__, *all_members(vars(value))
        return callable_parts(value)

    def uses(self, function: FunctionType) -> Named:
        unnamed = all_members(function.__globals__) if looks_up_names(function.__code__) else []
        return reached_by(function) + unnamed

    def body(self, function: FunctionType) -> Any:
        """A function's own code. As text, it is taken whole however deeply it is nested."""
        return ascii(syntax(function)) if self.portable else _instructions(function.__code__)


def _data_parts(value: Any) -> tuple:
    if type(value) in (list, dict):
        return type(value).__name__, *(value.items() if type(value) is dict else value)
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "OSUT":
            return "array", value.shape, *value.ravel().tolist()
        plain = value.astype("datetime64[us]") if value.dtype.kind == "M" else value
        return "array", value.shape, plain.dtype.name, checksum(plain.tobytes())
    if isinstance(value, pd.DataFrame | pd.Series):
        return "table", value.to_numpy(), *value.axes
    if isinstance(value, pd.Index):
        return "index", value.to_numpy()
    if isinstance(value, Market):
        return "market", value.fingerprint
    return ("enum", value.name, value.value) if isinstance(value, Enum) else ()


@lru_cache(maxsize=4096)
def mentions(code: CodeType) -> tuple[list[str], list[str], list[str]]:
    """The globals, attributes and imports that a body, and any function within it, mentions."""
    read, attributes, imported = kinds = set[str](), set[str](), set[str]()
    by_operation = {"LOAD_GLOBAL": read, "LOAD_NAME": read, "IMPORT_NAME": imported}
    by_operation |= dict.fromkeys(_DOTS, attributes)
    for step in dis.get_instructions(code):
        if step.opname in by_operation and not step.argval.startswith("__"):
            by_operation[step.opname].add(step.argval)
        elif isinstance(step.argval, CodeType):
            for kind, inner in zip(kinds, mentions(step.argval), strict=True):
                kind.update(inner)
    return sorted(read), sorted(attributes), sorted(imported)


@lru_cache(maxsize=4096)
def _passed_on(code: CodeType) -> set[str]:
    """Each name, or ".attribute", whose value a body uses other than by a dot and a name."""
    loose, renamed, cells = set[str](), [], code.co_cellvars + code.co_freevars
    steps: list[tuple[str, Any]] = []
    for step in dis.get_instructions(code):
        if isinstance(step.argval, CodeType):
            loose |= _passed_on(step.argval)
        elif "FAST" in step.opname and isinstance(step.argval, tuple):
            # From Python 3.13, one instruction may load or store two names.
            steps += zip(re.findall("[A-Z]+_FAST", step.opname), step.argval, strict=True)
        elif step.opname != "EXTENDED_ARG":
            steps.append((step.opname, step.argval))
    for (operation, name), (then, other) in pairwise(steps):
        # A cell is loaded as a local only to be handed to an inner function.
        if operation in _LOADS or (operation.startswith("LOAD_FAST") and name not in cells):
            name = f".{name}" if operation in _DOTS else name
            if then in ("STORE_FAST", "STORE_DEREF"):
                renamed.append((name, other))
            elif then not in (*_DOTS, "STORE_ATTR") or other in ("__dict__", "__getattribute__"):
                loose.add(name)
    for name, other in reversed(renamed):
        loose |= {name} if other in loose else set()
    return loose


@lru_cache(maxsize=4096)
def _instructions(code: CodeType) -> str:
    steps = [
        (step.opname, _instructions(arg) if isinstance(arg := step.argval, CodeType) else arg)
        for step in dis.get_instructions(code)
        if step.opname != "NOP"
    ]
    return digest((code.co_varnames, code.co_argcount, code.co_exceptiontable, *steps))


def syntax(function: FunctionType) -> tuple:
    """A function's syntax tree. Lambdas that share a line are taken together."""
    code = function.__code__
    if not Path(code.co_filename).is_file():
        raise RuleError(f"{code.co_name} has no source file to pin. Write it in a .py file.")
    found = [
        _tree(node)
        for node in ast.walk(ast.parse(Path(code.co_filename).read_bytes()))
        if isinstance(node, ast.FunctionDef | ast.Lambda)
        and getattr(node, "name", "<lambda>") == code.co_name
        and [*getattr(node, "decorator_list", ()), node][0].lineno == code.co_firstlineno
    ]
    if not found:
        raise RuleError(f"{code.co_filename} was edited after it was loaded. Start Python again.")
    return tuple(found)


def _tree(node: Any) -> Any:
    """Without docstrings, annotations, errors' wording, or the empty fields that Python adds."""
    if isinstance(node, list):
        return tuple(_tree(item) for item in node if not _is_filler(item))
    if isinstance(node, ast.Raise):
        return "Raise"
    if not isinstance(node, ast.AST):
        return node
    if isinstance(node, ast.JoinedStr):
        return "JoinedStr", *(_tree(x) for x in node.values if getattr(x, "value", None) != "")
    fields = ((name, item) for name, item in ast.iter_fields(node) if name not in _NO_BEHAVIOUR)
    return type(node).__name__, *((name, _tree(x)) for name, x in fields if x not in (None, []))


def _is_filler(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
