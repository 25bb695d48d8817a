"""The user's own corrections to a data set, a line each."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from tarebook.data.files.layouts import COLUMNS as DATA_COLUMNS
from tarebook.data.files.reader import read_table
from tarebook.data.history import (
    BAR,
    CORRECTIONS_FILE,
    NO_ACTION,
    History,
)
from tarebook.errors import DataError
from tarebook.market.symbols import spelling
from tarebook.tables.cells import days, numbers
from tarebook.tables.dated import key, keyed, require
from tarebook.workspace.folders import Workspace

COLUMNS = ("symbol", "first", "last", "field", "value", "seen_close", "reason")
GROUPS = {"prices": (*BAR, "adj_close"), "unadjusted": BAR}
_DECLARED = ("accept", "relisted")
FIELDS = (*_DECLARED, *GROUPS, *DATA_COLUMNS)
SEEN_TOLERANCE = 1e-5


class Correction(NamedTuple):
    """`seen_close` ties a line to the data that it was written for, and may be NaN."""

    line: int
    first: np.datetime64 | None
    last: np.datetime64
    field: str
    value: float
    multiply: bool
    seen_close: float
    reason: str


def read_corrections(path: str | Path | None, workspace: Workspace) -> dict[str, list[Correction]]:
    """By symbol. The header is optional, so a file of pasted lines is enough."""
    if path is None:
        path = workspace.root / CORRECTIONS_FILE
        if not path.is_file():
            return {}
    where = str(path)
    table = keyed(read_table(path, header=("symbol",), names=COLUMNS))
    require(table, COLUMNS[:5], where)
    table = table.reindex(columns=COLUMNS).astype(str)
    multiply = table["value"].str.match(r"\s*[xX]")
    values = numbers(table["value"].str.lstrip(" xX"), where)
    last = days(table["last"].fillna(table["first"]), where)
    first = days(table["first"].fillna(table["last"]), where)
    seen = numbers(table["seen_close"], where)
    found: dict[str, list[Correction]] = {}
    for at, (line, row) in enumerate(table.iterrows()):
        field, reason = key(row["field"]), "" if pd.isna(row["reason"]) else row["reason"]
        start = None if pd.isna(row["first"]) else first[at]
        why = None
        if field not in FIELDS:
            why = f"the field must be one of {', '.join(FIELDS)}"
        elif pd.isna(row["symbol"]) or first[at] > last[at]:
            why = "it needs a symbol, and a first date no later than its last"
        elif values[at] < 0 or np.isinf(values[at]) or (multiply[line] and not values[at] > 0):
            why = "the value must be empty, a number, or a multiplier such as x100"
        if why:
            raise DataError(f"{where}, row {line}: {why}. Columns: {','.join(COLUMNS)}.")
        entry = Correction(
            line, start, last[at], field, values[at], multiply[line], seen[at], reason
        )
        # A line pasted twice must not multiply twice.
        same = found.setdefault(spelling(row["symbol"].strip()), [])
        if _effect(entry) not in map(_effect, same):
            same.append(entry)
    return found


def _effect(entry: Correction) -> str:
    """As text, in which NaN equals NaN."""
    return repr(entry._replace(line=0, reason=""))


def correct(history: History, corrections: list[Correction]) -> None:
    """Apply a symbol's lines to its rows as they were written."""
    for entry in corrections:
        first = 0 if entry.first is None else history.dates.searchsorted(entry.first)
        rows = np.arange(first, history.dates.searchsorted(entry.last, "right"))
        if not len(rows):
            continue
        span = f"{history.dates[rows[0]]} to {history.dates[rows[-1]]}"
        subject = f"line {entry.line} of the corrections ({entry.field}, {span})"
        assert history.written_close is not None
        seen = history.written_close[rows[-1 if entry.first is None else 0]]
        names = history.values.keys() & GROUPS.get(entry.field, [entry.field])
        if abs(seen - entry.seen_close) > SEEN_TOLERANCE * abs(entry.seen_close) or not (
            names or entry.field in (*_DECLARED, "split")
        ):
            history.flag(
                "warning", "correction", f"{subject} is for other data. Not applied.", rows
            )
            continue
        if entry.field in _DECLARED:
            history.explained.append((history.dates[rows[0]], history.dates[rows[-1]]))
            done = (
                "accepts the data as true" if entry.field == "accept" else "starts a new security"
            )
        elif entry.multiply:
            history.scale(
                names | ({"dividend"} if entry.field in GROUPS else set()), entry.value, rows
            )
            done = f"multiplies by {entry.value:g}"
        else:
            empty = np.isnan(entry.value) or (entry.field == "split" and entry.value == 0)
            for name in names or ["split"]:
                history.put(name, rows, NO_ACTION.get(name, np.nan) if empty else entry.value)
            done = "sets it aside" if empty else f"sets it to {entry.value:g}"
        reason = f": {entry.reason.rstrip('.')}" if entry.reason else ""
        kind = "reused ticker" if entry.field == "relisted" else "correction"
        history.flag("corrected", kind, f"{subject} {done}{reason}.", rows)
