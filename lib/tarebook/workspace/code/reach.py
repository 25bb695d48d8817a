"""What a rule reaches besides its view: state that it can change, and values that it can read.

Every backtest looks before and after it runs. So unlike a digest, this samples what is large.
"""

import dis
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import date, timedelta
from functools import lru_cache, partial
from itertools import chain, islice
from types import CodeType, FunctionType, GeneratorType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tarebook.calendar import Calendar
from tarebook.sleeves.table import Vectorized, WeightsTable
from tarebook.workspace.code import identity, knowledge
from tarebook.workspace.code.identity import is_library, is_users

# Of a table's rows, or of the objects in a container, only about this many are opened.
SAMPLE = 50
# The most items of one container that are read or copied, and the most objects opened in all.
MAX_ITEMS, MAX_OBJECTS = 20_000, 5_000
_NUMPY_NUMBERS = (np.number, np.bool_)
_PLAIN = (str, int, float, type(None), bytes, date, timedelta, np.datetime64, pd.Period)


class Group(NamedTuple):
    """The plain values that are held under one name, however deeply."""

    name: str
    values: list[Any]


def causes(reaches: Sequence["Reach"], symbols: tuple[str, ...]) -> list[str]:
    """The data that a rule can read other than through the view or market that it is given."""
    found = [cause for reach in reaches for cause in reach.found]
    groups, dated = [group for reach in reaches for group in reach.groups], False
    for code, used in chain.from_iterable(reach.functions for reach in reaches):
        found += knowledge.causes_in_calls(code, used)
        groups += [Group("", values) for values in knowledge.constants(code)]
        dated = dated or knowledge.reads_the_calendar(code)
    judged = [knowledge.cause_in_values(x.name, symbols, dated, *x.values) for x in groups]
    return list(dict.fromkeys(filter(None, [*found, *judged])))


class Reach:
    """A snapshot of all that some named values lead to. They may be the arguments of a `function`.

    `state` is a number that changes when any of it does, and `restore` puts it back. For `causes`,
    it notes the user's `functions`, the `groups` of plain values, and what it `found` to be data.
    """

    def __init__(self, named: Mapping[str, Any], function: Any = None) -> None:
        self.functions: list[tuple[CodeType, identity.Named]] = []
        self.groups: list[Group] = []
        self.found: list[str] = []
        self._undo: list[Callable[[], Any]] = []
        self._marks: list[Any] = []  # shapes, lengths and ids, which go into `state`
        self._objects: list[tuple[Group, Any]] = []
        self._seen: set[int] = set()
        self._add_named(named.items(), _code_of(function))
        for group, value in islice(self._objects, MAX_OBJECTS):  # The list grows as it is walked.
            self._add(group, self._open(group.name, value))
        # What is too large to look through is not taken on trust.
        self.found += [f"the table {group.name}" for group, _ in self._objects[MAX_OBJECTS:][:1]]
        # NaN is left out, as no two hash alike.
        values = (value for group in self.groups for value in group.values if value == value)
        self.state = hash((*self._marks, *values))

    def restore(self) -> None:
        for undo in self._undo:
            undo()

    def _add_named(self, named: Iterable[tuple[str, Any]], code: CodeType | None = None) -> None:
        """Start a group for each name. `code` is the body that uses those names, if it is known."""
        for name, value in named:
            self._marks.append(id(value))
            self._add_group(name, _part_read(value, name, code) if code else value)

    def _add_group(self, name: str, value: Any) -> None:
        self.groups.append(Group(name, []))
        self._add(self.groups[-1], [value])

    def _add(self, group: Group, values: Iterable[Any]) -> None:
        """Keep the plain values, and queue an even sample of the objects to be opened."""
        objects: list[Any] = []
        for value in values:
            value = value.item() if isinstance(value, _NUMPY_NUMBERS) else value
            (group.values if isinstance(value, _PLAIN) else objects).append(value)
        for value in objects[:: len(objects) // SAMPLE or 1]:
            # A tuple counts each time, as a list of picks may repeat one.
            if type(value) is tuple or id(value) not in self._seen:
                self._seen.add(id(value))
                self._objects.append((group, value))

    def _open(self, name: str, value: Any) -> Iterable[Any]:
        """Save an object's state, and give what it holds under the same name."""
        if id(value) in identity.NAMED or isinstance(value, Calendar | WeightsTable):
            return ()
        if isinstance(value, dict | list | tuple | set | frozenset | deque):
            self._save(value)
            return _items(value)
        if isinstance(value, np.ndarray | pd.DataFrame | pd.Series | pd.Index):
            return self._open_table(value)
        if cause := knowledge.cause_in_object(name, value):
            self.found.append(cause)
        elif isinstance(value, FunctionType) and is_users(value.__globals__.get("__name__")):
            self._open_function(value)
        elif isinstance(value, identity.Dotted):
            self._undo.append(partial(_set_attributes, value.module, dict(vars(value.module))))
        elif isinstance(value, ModuleType):
            if is_users(value.__name__):
                self._undo.append(partial(_set_attributes, value, dict(vars(value))))
                self._add_named(identity.all_members(vars(value)))
        elif isinstance(value, type) and is_users(value.__module__):
            self._undo.append(partial(_set_attributes, value, dict(vars(value))))
            self._add_named(identity.class_members(value))
            return value.__bases__
        elif isinstance(value, partial):
            self._add_named(value.keywords.items(), _code_of(value.func))
            return value.func, value.args
        elif parts := identity.callable_parts(value):
            return [part for part in parts if not isinstance(part, str)]
        else:
            self._open_object(name, value)
        return ()

    def _open_table(self, table: Any) -> Iterable[Any]:
        self._marks.append(table.shape)
        if isinstance(table, pd.DataFrame | pd.Series):
            # pandas copies on writing, so this costs nothing unless the rule changes the table.
            self._undo.append(partial(_set_table, table, table.copy(deep=False)))
            few = table.iloc[:: 1 + len(table) // SAMPLE]
            return few.to_numpy(), *(x for x in few.axes if not isinstance(x, pd.RangeIndex))
        if isinstance(table, pd.Index):
            return [table[:: 1 + len(table) // SAMPLE].to_numpy()]
        if table.flags.writeable and table.size <= MAX_ITEMS and table.dtype.kind != "O":
            self._undo.append(partial(np.copyto, table, table.copy()))
            self._marks.append(table.tobytes())
        few = np.asarray(table).flat[:: 1 + table.size // SAMPLE]
        return few if few.dtype.kind == "M" else few.tolist()

    def _open_function(self, function: FunctionType) -> None:
        code, names, used = function.__code__, function.__globals__, identity.reached_by(function)
        self.functions.append((code, used))
        read = identity.mentions(code)[0]
        bound = {name: names[name] for name in read if name in names}
        self._undo.append(partial(_set_items, names, read, bound))
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # not yet assigned
                self._undo.append(partial(setattr, cell, "cell_contents", cell.cell_contents))
        self._save(vars(function))
        self._add_named(identity.function_attributes(function).items())
        positional = reversed(code.co_varnames[: code.co_argcount])
        defaults = zip(positional, reversed(function.__defaults__ or ()), strict=False)
        self._add_named([*defaults, *(function.__kwdefaults__ or {}).items(), *used], code)

    def _open_object(self, name: str, value: Any) -> None:
        if isinstance(value, np.random.Generator | np.random.RandomState):
            self._marks.append(repr(getattr(value, "bit_generator", value).__getstate__()))
        elif isinstance(value, GeneratorType) and value.gi_frame:
            self._add_named(value.gi_frame.f_locals.items())
        elif knowledge.is_fitted_model(value):
            self._save(vars(value))
            self.found.append(f"the fitted model {name}")
        elif not _is_part_of_a_library(value):
            self._save(getattr(value, "__dict__", {}))
            for part in identity.object_parts(value):
                # Each attribute stands alone, or an estimator's settings would pass for a table.
                for attribute in part.values() if type(part) is dict else [part]:
                    self._add_group(name, attribute)

    def _save(self, container: Any) -> None:
        self._marks.append(len(container))
        if len(container) <= MAX_ITEMS and not isinstance(container, tuple | frozenset):
            saved = dict(container) if isinstance(container, dict) else list(container)
            self._undo.append(partial(_refill, container, saved))
            self._marks.append(_ids(saved))


def _part_read(value: Any, name: str, code: CodeType) -> Any:
    """Of a dict or an object of settings, only the entries that `code` takes by their names.

    So a start date that is kept beside a rule's parameters is not held against the rule. If the
    function uses the value in any other way, as by looping over it or passing it on, all counts.
    """
    if type(value) is dict:
        entries = value
    elif _holds_settings(value):
        entries = {f".{key}": x for key, x in vars(value).items() if not hasattr(x, "__get__")}
    else:
        return value
    keys: Any = _keys_read(code).get(name)
    if not (keys and keys <= entries.keys()):
        return value
    read = {key: entries[key] for key in sorted(keys)}
    return read if type(value) is dict else SimpleNamespace(**read)


def _holds_settings(value: Any) -> bool:
    kind = value if isinstance(value, type) else type(value)
    is_own = hasattr(value, "__dict__") and (kind is SimpleNamespace or is_users(kind.__module__))
    return is_own and not knowledge.is_fitted_model(value)


@lru_cache(maxsize=4096)
def _keys_read(code: CodeType) -> dict[str, set[str | None]]:
    """How a body uses each name X: "a" for X["a"] or X.get("a"), ".a" for X.a, and else None."""
    steps = [(step.opname, step.argval) for step in dis.get_instructions(code)]
    keys: dict[str, set[str | None]] = defaultdict(set)
    for at in range(len(steps)):
        match steps[at : at + 3]:
            case [(_, CodeType() as inner), *_]:
                for name, inner_keys in _keys_read(inner).items():
                    keys[name] |= inner_keys
            case [("LOAD_CONST" | "MAKE_CELL" | "LOAD_CLOSURE", _), *_]:
                pass
            case [(_, str(name)), ("LOAD_CONST", str(key)), ("BINARY_SUBSCR", _)]:
                keys[name].add(key)
            case [(_, str(name)), ("LOAD_ATTR" | "LOAD_METHOD", "get"), ("LOAD_CONST", str(key))]:
                keys[name].add(key)
            case [(_, str(name)), ("LOAD_ATTR", attribute), *_]:
                keys[name].add(f".{attribute}")
            case [(_, names), *_]:
                # From Python 3.13, one instruction may load two names.
                for name in names if isinstance(names, tuple) else [names]:
                    keys[name].add(None)
    return keys


def _code_of(function: Any) -> CodeType | None:
    """The body that first gets the arguments: a decorator may read more than what it wraps."""
    function = function.function if isinstance(function, Vectorized) else function
    return getattr(function, "__code__", None)


def _is_part_of_a_library(value: Any) -> bool:
    """As scipy.stats.norm is."""
    module = type(value).__module__
    members = getattr(sys.modules.get(module), "__dict__", {})
    return is_library(module) and any(member is value for member in members.values())


def _items(container: Any) -> Iterable[Any]:
    values = container.values() if isinstance(container, dict) else ()
    return chain(islice(container, MAX_ITEMS), islice(values, MAX_ITEMS))


def _ids(container: Any) -> tuple[int, ...]:
    return tuple(map(id, _items(container)))


def _refill(container: Any, saved: Any) -> None:
    if len(container) != len(saved) or _ids(container) != _ids(saved):
        container.clear()
        (container.update if isinstance(container, dict | set) else container.extend)(saved)


def _set_items(holder: dict[str, Any], names: list[str], saved: dict[str, Any]) -> None:
    holder.update(saved)
    for name in names - saved.keys():
        holder.pop(name, None)


def _set_attributes(holder: Any, saved: dict[str, Any]) -> None:
    for name in vars(holder).keys() - saved.keys():
        delattr(holder, name)
    for name, value in saved.items():
        if name not in vars(holder) or vars(holder)[name] is not value:
            setattr(holder, name, value)


def _set_table(table: pd.DataFrame | pd.Series, saved: pd.DataFrame | pd.Series) -> None:
    table.__setstate__(saved.copy(deep=False).__getstate__())
