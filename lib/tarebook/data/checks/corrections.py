"""The user's own corrections to a data set, a line each."""

from pathlib import Path

import numpy as np
import pandas as pd

from tarebook.calendar import as_day
from tarebook.data.files.reader import read_table
from tarebook.data.history import BAR, CORRECTIONS_FILE, NO_ACTION, History
from tarebook.data.history import COLUMNS as DATA_COLUMNS
from tarebook.market.symbols import spelling
from tarebook.tables.cells import days, numbers
from tarebook.tables.dated import key, keyed, refuse_rows, require
from tarebook.workspace.folders import Workspace

COLUMNS = ("symbol", "first", "last", "field", "value", "seen_close", "reason")
GROUPS = {"prices": (*BAR, "adj_close"), "unadjusted": BAR}
DECLARATIONS = {"accept": "accepts the data as true", "relisted": "starts a new security"}
FIELDS = (*DECLARATIONS, *GROUPS, *DATA_COLUMNS)
SEEN_TOLERANCE = 1e-5


def read_corrections(path: str | Path | None, workspace: Workspace) -> dict[str, pd.DataFrame]:
    """Each symbol's lines by number. The header is optional, so pasted lines are enough."""
    where = str(path or workspace.root / CORRECTIONS_FILE)
    if path is None and not Path(where).is_file():
        return {}
    text = keyed(read_table(where, header=("symbol",), names=COLUMNS))
    require(text, COLUMNS[:5], where)
    text = text.reindex(columns=COLUMNS).astype(str)
    lines = text.assign(
        symbol=text["symbol"].map(spelling, na_action="ignore"),
        first=days(text["first"].fillna(text["last"]), where),
        last=days(text["last"].fillna(text["first"]), where),
        from_start=text["first"].isna(),
        field=text["field"].map(key),
        value=numbers(text["value"].str.lstrip(" xX"), where),
        multiply=text["value"].str.match(r"\s*[xX]"),
        seen_close=numbers(text["seen_close"], where),
        reason=text["reason"].fillna(""),
    )
    value, quoted = lines["value"], 'put quotes around a decimal comma, as in "x0,01"'
    problems = {
        f"the field must be one of {', '.join(FIELDS)}": ~lines["field"].isin(FIELDS),
        "it needs a symbol": lines["symbol"].isna(),
        "its first date must be no later than its last": lines["first"] > lines["last"],
        f"the value must be empty, a number, or a multiplier such as x100; {quoted}": (
            (value < 0) | np.isinf(value) | (lines["multiply"] & ~(value > 0))
        ),
    }
    for why, wrong in problems.items():
        refuse_rows(wrong, where, f"{why}. Columns: {','.join(COLUMNS)}")
    # A line pasted twice must not multiply twice.
    return dict(list(lines.drop_duplicates(lines.columns.drop("reason")).groupby("symbol")))


def correct(history: History, lines: pd.DataFrame) -> None:
    """Apply a symbol's lines to its rows as they were written."""
    for line in lines.itertuples():
        first = 0 if line.from_start else history.dates.searchsorted(as_day(line.first))
        rows = np.arange(first, history.dates.searchsorted(as_day(line.last), "right"))
        if not len(rows):
            continue
        subject = f"line {line.Index} of the corrections ({line.field}, {{span}})"
        seen = history.written_close[rows[-1 if line.from_start else 0]]
        names = history.values.keys() & GROUPS.get(line.field, [line.field])
        misfit = ""
        if abs(seen - line.seen_close) > SEEN_TOLERANCE * abs(line.seen_close):
            misfit = f"its seen_close is {line.seen_close:.7g}, and the close here {seen:.7g}"
        elif not names and line.field not in (*DECLARATIONS, "split"):
            misfit = f"there is no {line.field} here"
        if misfit:
            text = f"{subject} is for other data: {misfit}. Not applied."
            history.flag("warning", "correction", text, rows)
            continue
        if line.field in DECLARATIONS:
            history.explain(rows[0], rows[-1])
            done = DECLARATIONS[line.field]
        elif line.multiply:
            history.scale(names | {"dividend"} if line.field in GROUPS else names, line.value, rows)
            done = f"multiplies by {line.value:g}"
        else:
            empty = np.isnan(line.value) or (line.field == "split" and line.value == 0)
            for name in names or ["split"]:
                history.put(name, rows, NO_ACTION.get(name, np.nan) if empty else line.value)
            done = "sets it aside" if empty else f"sets it to {line.value:g}"
        reason = f": {line.reason.rstrip('.')}" if line.reason else ""
        kind = "reused ticker" if line.field == "relisted" else "correction"
        history.flag("corrected", kind, f"{subject} {done}{reason}.", rows)
