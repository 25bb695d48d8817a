"""What a rule reaches besides its view: state that it can change, and knowledge from later days."""

import dis
import re
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date
from fractions import Fraction
from functools import lru_cache, partial
from io import IOBase
from itertools import chain, islice, pairwise
from pathlib import Path
from types import CodeType, FunctionType, GeneratorType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from tarebook.calendar import FIRST_DAY, LAST_DAY, Calendar
from tarebook.market.market import Market
from tarebook.sleeves.table import WeightsTable
from tarebook.workspace.code.identity import (
    PLAIN,
    Used,
    Walker,
    is_library,
    is_users,
    mentions,
    object_parts,
)

# Over HANDFUL numbers under one name count as a table of data, as do over FEW keyed by symbol.
HANDFUL, FEW = 16, 5
# Only a sample of a container is walked, and only a container of up to MAX_SAVED items is copied.
SAMPLE, MAX_SAVED, MAX_PARTS, MAX_TEXT = 50, 20_000, 20_000, 1_000
_CONTAINERS = (dict, list, set, deque, tuple, frozenset)
_YEAR, _MONTH = r"(19|20)\d\d", "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    rf"(?<![\w-]){_YEAR}([-/.](\d\d?|{_MONTH})\b|Q[1-4]\b)"
    rf"|\b(\d\d?[-/.]|{_MONTH}[ ,.-]+(\d\d?[a-z]*[ ,-]+)?){_YEAR}\b",
    re.IGNORECASE,
)
_FILE = re.compile(r".\.(csv|tsv|txt|json|xlsx?|parquet|feather|pkl|pickle|joblib|np[yz]|h5|db)$")
_READER = re.compile(r"open|read(_\w+)?|load(txt)?|(gen)?from(txt|file)|connect|urlopen|download")
_CALENDAR_WORDS = {"year", "Timestamp", "date", "datetime", "Period", "isocalendar", "strftime"}
_MODULES = dict.fromkeys(("anthropic", "openai", "google.genai", "ollama"), "a model call")
_MODULES |= dict.fromkeys(("tarebook.llm", "tarebook.agents", "transformers"), "a model call")
_MODULES |= dict.fromkeys(("requests", "httpx", "urllib", "yfinance", "socket"), "the network")
_WINDOWS = ("history", "ret", "rolling", "tail")
_MISSING = object()


def causes(reaches: Sequence["Reach"], symbols: Sequence[str]) -> list[str]:
    """The data that a rule can read other than through the view or market that it is given."""
    # Unless the code reads the calendar, 2000 is more likely a number of days than a year.
    dated, known = any(reach.words & _CALENDAR_WORDS for reach in reaches), set(symbols)
    found = [cause for reach in reaches for cause in reach.found]
    judged = [
        _cause(*group, known, dated) for reach in reaches for group in reach.groups if group[1]
    ]
    return list(dict.fromkeys(filter(None, [*found, *judged])))


class Reach(Walker):
    """A quick walk of some named values, which samples whatever is large.

    Its `digest` changes when the state that they reach does, and `restore` puts that state back.
    `groups` has the plain values met under each name, `found` the causes that need no judging, and
    `words` the names and attributes in the user's code.
    """

    def __init__(self, named: Mapping[str, Any]) -> None:
        super().__init__()
        self.undo: list[Callable[[], Any]] = []
        self.found: list[str] = []
        self.groups: list[tuple[str, list[Any]]] = []
        self.words: set[str] = set()
        self._name, self._values = "", list[Any]()
        self.walk(tuple(_named(named)))

    def restore(self) -> None:
        for undo in self.undo:
            undo()

    def walk(self, value: Any, depth: int = 0) -> Walker:
        if type(value) in (str, bytes) and len(value) > MAX_TEXT:
            value = hash(value)
        if type(value) is not Used:
            return super().walk(value, depth)
        outer = self._name, self._values
        self._name, self._values = value.name, []
        self.groups.append((self._name, self._values))
        self._keep([value.value])
        super().walk(value.value, depth)
        self._name, self._values = outer
        return self

    def parts(self, value: Any) -> Any:
        if isinstance(value, Path):
            self.found.append("a file")
            return [str(value)]
        if isinstance(value, Calendar | WeightsTable) or len(self.text) > MAX_PARTS:
            return ()
        if isinstance(value, set | frozenset) or (type(value) is tuple and len(value) > SAMPLE):
            return self.data_parts(value)
        return super().parts(value)

    def data_parts(self, value: Any) -> Any:
        if isinstance(value, Market):
            self.found.append(f"the prices in {self._name}")
            return [id(value)]
        if isinstance(value, pd.DataFrame | pd.Series):
            # pandas copies on writing, so this costs nothing unless the rule changes the table.
            self.undo.append(partial(_reset, value, value.copy(deep=False)))
            few = value.iloc[:: 1 + len(value) // SAMPLE]
            labels = [axis for axis in few.axes if not isinstance(axis, pd.RangeIndex)]
            return value.shape, few.to_numpy(), *labels
        if isinstance(value, pd.Index):
            return len(value), value[:: 1 + len(value) // SAMPLE].to_numpy()
        if isinstance(value, np.ndarray):
            few = np.asarray(value).flat[:: 1 + value.size // SAMPLE]
            self._keep(few if few.dtype.kind == "M" else few.tolist())
            if few.dtype.kind == "O":
                return value.shape, *few
            if value.flags.writeable and value.size <= MAX_SAVED:
                self.undo.append(partial(np.copyto, value, few := value.copy()))
            return value.shape, hash(few.tobytes())
        if isinstance(value, _CONTAINERS):
            items = list(islice(value.items() if isinstance(value, dict) else value, SAMPLE))
            self._keep(items)
            return len(value), self._save(value), *items
        return None

    def code_parts(self, value: Any) -> Any:
        module = value.__name__ if isinstance(value, ModuleType) else _home(value)
        self.found += [why for name, why in _MODULES.items() if f"{module}.".startswith(f"{name}.")]
        if isinstance(value, FunctionType) and is_users(value.__globals__.get("__name__")):
            return self._function_parts(value)
        if isinstance(value, type | ModuleType) and is_users(module):
            self.undo.append(partial(_set_attributes, value, dict(vars(value))))
        if parts := super().code_parts(value):
            if parts[0] == "partial":
                return value.func, *_named(value.keywords), Used(self._name, value.args)
            if parts[0] == "class":
                return value.__bases__, *_named(dict(parts[3:]))
            return parts
        return self._object_parts(value)

    def _function_parts(self, function: FunctionType) -> Any:
        code, names = function.__code__, function.__globals__
        read, attributes, _ = mentions(code)
        self.words.update(read, attributes)
        self.undo.append(partial(_set_items, names, {x: names.get(x, _MISSING) for x in read}))
        used = list(self.used(function))
        for name, value in used:
            if name in code.co_freevars:
                cell = (function.__closure__ or ())[code.co_freevars.index(name)]
                self.undo.append(partial(setattr, cell, "cell_contents", value))
        own = {name for name, value in used if is_users(_home(value) or "builtins")}
        # `open` is a field of a bar as well as a way to read a file.
        if any(map(_READER.fullmatch, {*read, *(x for x in attributes if x != "open")} - own)):
            self.found.append("a file")
        package = sys.modules["tarebook"]
        if {"llm", "analyze"} & {*attributes} and any(value is package for _, value in used):
            self.found.append("a model call")
        if {"globals", "eval", "exec"} & {*read} or {"environ", "getenv"} & {*read, *attributes}:
            self.found.append("a name that is looked up as the rule runs")
        self.groups += [("", values) for values in _constants(code)]
        positional = reversed(code.co_varnames[: code.co_argcount])
        defaults = dict(zip(positional, reversed(function.__defaults__ or ()), strict=False))
        self._save(vars(function))
        state = {name: item for name, item in vars(function).items() if name != "__signature__"}
        return id(code), *_named(defaults | (function.__kwdefaults__ or {}) | state), *used

    def _object_parts(self, value: Any) -> Any:
        """Each attribute stands alone, or an estimator's many settings would pass for a table."""
        if isinstance(value, np.random.Generator | np.random.RandomState):
            return [repr(getattr(value, "bit_generator", value).__getstate__())]
        if isinstance(value, GeneratorType) and (frame := value.gi_frame):
            return _named(frame.f_locals)
        module = type(value).__module__
        is_open_file = isinstance(value, IOBase) and not value.closed and value.readable()
        if is_open_file or (is_library(module) and hasattr(type(value), "execute")):
            self.found.append("a file")  # or a connection to a database
            return [id(value)]
        members = getattr(sys.modules.get(module), "__dict__", {})
        if is_library(module) and any(member is value for member in members.values()):
            return [id(value)]  # a part of the library, such as scipy.stats.norm
        attributes = getattr(value, "__dict__", {})
        saved = self._save(attributes)
        # By scikit-learn's convention, what a model has learned has a name that ends in "_".
        learned = (
            re.fullmatch(r"[a-z].*_", x) or type(it) is np.ndarray for x, it in attributes.items()
        )
        if (hasattr(type(value), "fit") or hasattr(type(value), "predict")) and any(learned):
            self.found.append(f"the fitted model {self._name}")
            return [saved]
        parts = [part.values() if type(part) is dict else [part] for part in object_parts(value)]
        return [Used(self._name, item) for item in chain.from_iterable(parts)]

    def _keep(self, values: Iterable[Any]) -> None:
        for value in values:
            if type(value) is tuple and len(value) <= SAMPLE:
                self._keep(value)
            elif type(value) in PLAIN or isinstance(value, np.generic | date | pd.Period):
                self._values.append(value.item() if isinstance(value, np.number) else value)

    def _save(self, container: Any) -> int | None:
        """Keep a copy to restore. Gives a number that changes when any item is replaced."""
        if len(container) > MAX_SAVED or not isinstance(container, dict | list | set | deque):
            return None
        saved = dict(container) if isinstance(container, dict) else list(container)
        self.undo.append(partial(_refill, container, saved))
        return hash(_ids(saved))


def _named(values: Mapping[str, Any]) -> list[Used]:
    return [Used(name, value) for name, value in values.items()]


def _cause(name: str, values: list[Any], symbols: set[str], dated: bool) -> str | None:
    """Why the values under one name are data. Those written in a function's body have no name."""
    place = f"in {name}" if name else "written into the rule"
    table = f"the table {name}" if name else "a table written into the rule"
    texts = [value[:MAX_TEXT] for value in values if isinstance(value, str)]
    numbers: list[Any] = [value for value in values if isinstance(value, int | float | np.bool_)]
    if len(numbers) > HANDFUL or max(map(_digits, values)) > 2 * HANDFUL:
        return table
    for value in values:
        if _is_date(value, dated) and value not in symbols:
            return f"the {'year' if len(str(value)) == 4 else 'date'} {str(value)[:10]}, {place}"
    if any(map(_FILE.search, texts)):
        return "a file"
    tickers = Counter(x for text in texts for x in re.split(r"[\s,;|:]+", text) if x in symbols)
    fractions = {number for number in numbers if 0 < number % 1 < 1}
    keyed = len(numbers) >= len(tickers) > (1 if name else FEW)
    if keyed or (fractions and len(numbers) == len(symbols)):
        computed = len(fractions) > 1 and not all(map(_could_be_typed, fractions))
        if computed or len(set(numbers)) > FEW:
            return f"a number for each symbol, {place}"
    # A list of picks names the same tickers again and again. One hedge for many does not.
    again = [count for count in tickers.values() if count > 2]
    return table if len(again) > 1 and sum(again) > 2 * FEW else None


def _could_be_typed(number: float) -> bool:
    """A person types 0.6, 1e-9 or 2/3. Other numbers were computed from something."""
    return number in (float(f"{number:.4g}"), float(Fraction(number).limit_denominator(12)))


def _digits(value: Any) -> int:
    """How many digits one value holds, as a table can be packed into text, bytes or an integer."""
    if isinstance(value, str):
        return sum(map(str.isdigit, value[:MAX_TEXT]))
    if isinstance(value, int):
        return value.bit_length() // 3
    return len(value) if isinstance(value, bytes) else 0


def _is_date(value: Any, dated: bool) -> bool:
    """Whether it is one, or is written as 2008-09, 9/15/2008, 2008, 200809 or 20080915."""
    if isinstance(value, date | np.datetime64 | pd.Period):
        return True
    text = str(value)[:MAX_TEXT] if type(value) is str or (dated and type(value) is int) else ""
    if not (text.isdecimal() and len(text) in (4, 6, 8)):
        return bool(_DATE.search(text))
    return FIRST_DAY.year <= int(text[:4]) <= LAST_DAY.year and 1 <= int(text[4:6] or 1) <= 12


@lru_cache(maxsize=4096)
def _constants(code: CodeType) -> list[list[Any]]:
    """What is written in a body, in groups that could each be one table."""
    loaded = [
        step.argval
        for before, step in pairwise(dis.get_instructions(code))
        # In history(8 * 252), 2016 is a number of days and no year.
        if "CONST" in step.opname
        and not ("CONST" not in before.opname and before.argval in _WINDOWS)
    ]
    groups = [group for inner in loaded if type(inner) is CodeType for group in _constants(inner)]
    listed = [_flat(value) for value in loaded if isinstance(value, tuple | frozenset)]
    alone = [value for value in loaded if type(value) in (int, float, str)]
    texts = [value for values in listed for value in values if isinstance(value, str)]
    # A dict's values, and the rows of a list of lists, are each a constant of their own.
    floats = {value for value in alone if type(value) is float}
    by_symbol = [*{*texts, *(x for x in alone if type(x) is str)}, *floats]
    return [*groups, *listed, *([value] for value in alone), texts, by_symbol]


def _flat(value: Any) -> list[Any]:
    if isinstance(value, tuple | frozenset):
        return [leaf for item in value for leaf in _flat(item)]
    return [value]


def _home(value: Any) -> str:
    """The module in which a function or class was defined."""
    return (value.__module__ or "") if isinstance(value, type | FunctionType) else ""


def _set_items(holder: dict[str, Any], saved: dict[str, Any]) -> None:
    holder.update(saved)
    for name in [name for name, value in saved.items() if value is _MISSING]:
        del holder[name]


def _set_attributes(holder: Any, saved: dict[str, Any]) -> None:
    for name in vars(holder).keys() - saved.keys():
        delattr(holder, name)
    for name, value in saved.items():
        if vars(holder).get(name, _MISSING) is not value:
            setattr(holder, name, value)


def _reset(table: pd.DataFrame | pd.Series, saved: pd.DataFrame | pd.Series) -> None:
    table.__setstate__(saved.copy(deep=False).__getstate__())


def _refill(container: Any, saved: Any) -> None:
    if _ids(container) != _ids(saved):
        container.clear()
        (container.update if isinstance(container, dict | set) else container.extend)(saved)


def _ids(container: Any) -> tuple[int, ...]:
    keys_and_values = chain(container, container.values() if isinstance(container, dict) else ())
    return tuple(map(id, keys_and_values))
