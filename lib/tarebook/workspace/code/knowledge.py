"""Tell data, which may hold knowledge of later days, from a rule's parameters.

Each cause is a phrase that a verdict quotes, such as "the table SMOOTH".
"""

import dis
import re
import sys
from collections import Counter
from collections.abc import Iterator
from datetime import date
from fractions import Fraction
from functools import lru_cache
from io import IOBase
from itertools import pairwise
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from tarebook.calendar import FIRST_DAY, LAST_DAY
from tarebook.market.market import Market
from tarebook.workspace.code.identity import Named, is_library, is_users, looks_up_names, mentions

# Over HANDFUL numbers under one name count as a table of data, as do over FEW keyed by symbol.
HANDFUL, FEW = 16, 5
MAX_TEXT = 1_000
_YEAR, _MONTH = r"(19|20)\d\d", "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    rf"(?<![\w-]){_YEAR}([-/.](\d\d?|{_MONTH})\b|Q[1-4]\b)"
    rf"|\b(\d\d?[-/.]|{_MONTH}[ ,.-]+(\d\d?[a-z]*[ ,-]+)?){_YEAR}\b",
    re.IGNORECASE,
)
_FILE = re.compile(r".\.(csv|tsv|txt|json|xlsx?|parquet|feather|pkl|pickle|joblib|np[yz]|h5|db)$")
_READER = re.compile(r"open|read(_\w+)?|load(txt)?|(gen)?from(txt|file)|connect|urlopen|download")
_MODELS = re.compile(r"(anthropic|openai|google.genai|ollama|transformers|tarebook.(llm|agents))\b")
_NETWORK = re.compile(r"(requests|httpx|urllib|yfinance|socket)\b")
_CALENDAR_WORDS = {"year", "Timestamp", "date", "datetime", "Period", "isocalendar", "strftime"}
_WINDOWS = ("history", "ret", "rolling", "tail")


def cause_in_object(name: str, value: Any) -> str | None:
    """Why an object is data by its kind, whatever it holds."""
    module = value.__name__ if isinstance(value, ModuleType) else _module_of(value)
    if _MODELS.match(module):
        return "a model call"
    if _NETWORK.match(module):
        return "the network"
    if isinstance(value, Market):
        return f"the prices in {name}"
    is_open_file = isinstance(value, IOBase) and not value.closed and value.readable()
    is_database = hasattr(type(value), "execute") and is_library(type(value).__module__)
    return "a file" if isinstance(value, Path) or is_open_file or is_database else None


def is_fitted_model(value: Any) -> bool:
    """By scikit-learn's convention, what a model has learned has a name that ends in "_"."""
    return (hasattr(type(value), "fit") or hasattr(type(value), "predict")) and any(
        re.fullmatch(r"[a-z].*_", name) or type(attribute) is np.ndarray
        for name, attribute in getattr(value, "__dict__", {}).items()
    )


def causes_in_calls(code: CodeType, used: Named) -> Iterator[str]:
    """How a function of the user's fetches data as it runs. `used` is what it names."""
    read, attributes, _ = mentions(code)
    # `open` is a field of a bar as well as a way to read a file.
    readers = set(filter(_READER.fullmatch, [*read, *(x for x in attributes if x != "open")]))
    if readers - {name for name, value in used if is_users(_module_of(value) or "builtins")}:
        yield "a file"
    if {"llm", "analyze"} & {*attributes} and any(x is sys.modules["tarebook"] for _, x in used):
        yield "a model call"
    if looks_up_names(code) or {"environ", "getenv"} & {*read, *attributes}:
        yield "a name that is looked up as the rule runs"


def reads_the_calendar(code: CodeType) -> bool:
    read, attributes, _ = mentions(code)
    return not _CALENDAR_WORDS.isdisjoint([*read, *attributes])


# Every backtest asks, and mostly about the same values. They are spread out, so 1 is not 1.0.
@lru_cache(maxsize=256, typed=True)
def cause_in_values(name: str, symbols: tuple[str, ...], dated: bool, *values: Any) -> str | None:
    """Why the plain values under one name are data. A body's constants have no name.

    Unless the rule is `dated`, by reading the calendar, 2000 is a number of days and no year.
    """
    place = f"in {name}" if name else "written into the rule"
    table = f"the table {name}" if name else "a table written into the rule"
    known, texts = set(symbols), [x[:MAX_TEXT] for x in values if isinstance(x, str)]
    numbers = [value for value in values if isinstance(value, int | float)]
    if len(numbers) > HANDFUL or max(map(_digits, values), default=0) > 2 * HANDFUL:
        return table
    for value in values:
        if value not in known and _is_date(value, dated):
            return f"the {'year' if len(str(value)) == 4 else 'date'} {str(value)[:10]}, {place}"
    if any(map(_FILE.search, texts)):
        return "a file"
    tickers = Counter(x for text in texts for x in re.split(r"[\s,;|:]+", text) if x in known)
    fractions = {number for number in numbers if 0 < number % 1 < 1}
    keyed = len(numbers) >= len(tickers) > (1 if name else FEW)
    if keyed or (fractions and len(numbers) == len(symbols)):
        computed = len(fractions) > 1 and not all(map(_could_be_typed, fractions))
        if computed or len(set(numbers)) > FEW:
            return f"a number for each symbol, {place}"
    # A list of picks names the same tickers again and again. One hedge for many does not.
    again = [count for count in tickers.values() if count > 2]
    return table if len(again) > 1 and sum(again) > 2 * FEW else None


@lru_cache(maxsize=4096)
def constants(code: CodeType) -> list[list[Any]]:
    """What is written in a body, in groups that could each be one table."""
    loaded = [
        step.argval
        for before, step in pairwise(dis.get_instructions(code))
        # In history(8 * 252), 2016 is a number of days and no year.
        if "CONST" in step.opname and ("CONST" in before.opname or before.argval not in _WINDOWS)
    ]
    nested = [group for inner in loaded if type(inner) is CodeType for group in constants(inner)]
    listed = [_flat(value) for value in loaded if isinstance(value, tuple | frozenset)]
    alone = [value for value in loaded if type(value) in (int, float, str)]
    # Each row of a list of lists, and each value of a dict, is compiled as a constant of its own.
    listed_texts = [value for values in listed for value in values if isinstance(value, str)]
    by_symbol = list({*listed_texts, *(value for value in alone if type(value) is not int)})
    return [*nested, *listed, *([value] for value in alone), listed_texts, by_symbol]


def _flat(value: Any) -> list[Any]:
    if isinstance(value, tuple | frozenset):
        return [leaf for item in value for leaf in _flat(item)]
    return [value]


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
    text = str(value)[:MAX_TEXT] if isinstance(value, str) or (dated and type(value) is int) else ""
    if not (text.isdecimal() and len(text) in (4, 6, 8)):
        return bool(_DATE.search(text))
    return FIRST_DAY.year <= int(text[:4]) <= LAST_DAY.year and 1 <= int(text[4:6] or 1) <= 12


def _module_of(value: Any) -> str:
    """Where a function or class was defined."""
    return (value.__module__ or "") if isinstance(value, type | FunctionType) else ""
