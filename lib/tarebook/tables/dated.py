"""The one reader of dated tables: prices, weights, scores, benchmarks and rates all pass here."""

import re
from collections.abc import Collection, Iterable, Mapping
from itertools import pairwise, starmap
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from tarebook.calendar import Calendar
from tarebook.errors import DataError
from tarebook.market.symbols import spelling
from tarebook.tables.cells import days, numbers, numeric_columns
from tarebook.text import listed

DATE_NAMES = ("date", "datetime", "timestamp", "observation_date", "trade_date", "dates", "time")
SYMBOL_NAMES = ("symbol", "permno", "ticker", "symbols", "tickers", "tic", "asset", "code", "name")
# What an index with no name is called in a file, and once pandas has read it back.
UNNAMED_KEYS = ("", "unnamed_0")
# A mean absolute return, annualised as a volatility is. No book moves this much.
MAX_ANNUAL_MOVE = 3.0
# A series this correlated with its day before is a level, unless it is as small as cash's return.
LEVEL_AUTOCORRELATION = 0.9
# A larger annual rate is a percentage that was not divided by 100.
MAX_CASH_RATE = 0.5
# A price may be negative by a vendor's slip, but not this often.
MAX_NEGATIVE_SHARE = 0.2


def read_dated(source: Any, where: str, calendar: Calendar | None = None) -> pd.DataFrame:
    """A Series or DataFrame as floats by date, oldest first. A long one gets a column a symbol."""
    is_table = isinstance(source, pd.Series | pd.DataFrame)
    # A rule's table may have no row yet, on the first days of a market.
    if not is_table or (source.empty and not isinstance(source.index, pd.DatetimeIndex)):
        raise DataError(f"{where} must be a Series or DataFrame with dated rows.")
    dates, table = split_dates(source.to_frame() if source.ndim == 1 else source, where, calendar)
    named = [at for at, label in enumerate(table.columns) if key(label) in SYMBOL_NAMES]
    # Among tickers, NAME or TIC is one more of them.
    if table.shape[1] != 2 or not named or table.dtypes.iloc[named[0]].kind == "f":
        return by_date(dates, *numeric_columns(table, where), table.index, where)
    cells = numbers(table.iloc[:, 1 - named[0]], where)
    parts = [
        by_date(dates[rows], cells[rows, None], [symbol], table.index[rows], where)
        for symbol, rows in rows_by_symbol(table.iloc[:, named[0]], where).items()
    ]
    return pd.concat(parts, axis=1, sort=True)


def by_date(
    dates: np.ndarray, values: np.ndarray, names: list[str], labels: pd.Index, where: str
) -> pd.DataFrame:
    """A table of these columns, with each date once. `labels` name the rows in an error."""
    rows = distinct_rows(dates, zip(names, values.T, strict=True), labels, where)
    index = pd.DatetimeIndex(dates[rows].astype("datetime64[us]"), name="date")
    return pd.DataFrame(values[rows], index, names, copy=False)


def are_not_levels(values: np.ndarray) -> bool:
    """Whether these are negative too often to be prices or an index's levels."""
    return bool((values < 0).sum() > max(np.isfinite(values).sum() * MAX_NEGATIVE_SHARE, 1))


def are_gross_returns(values: np.ndarray) -> bool:
    """Whether these scatter about 1 with no memory of the day before, as 1 + returns do."""
    if not 0.5 < np.fmin.reduce(values, initial=np.inf) < 1 < np.fmax.reduce(values, initial=0) < 2:
        return False
    values = values[~np.isnan(values)]
    # A fund that is pegged at 1 scatters far less.
    scattered = len(values) >= 40 and abs(values.mean() - 1) < 0.02 and values.std() > 0.003
    return bool(scattered and np.diff(values).std() > 1.2 * values.std())


def require_levels(values: np.ndarray, what: str) -> None:
    """Refuse returns where an index's levels are wanted."""
    if (values <= 0).any() or are_gross_returns(values):
        raise DataError(
            f"{what} runs from {values.min():.4g} to {values.max():.4g} and is not a level. If it "
            "holds returns, pass (1 + returns).cumprod()."
        )


def require_returns(values: np.ndarray, what: str, per_year: int) -> None:
    """Refuse levels and percentages where returns as fractions are wanted. NaN is passed over."""
    values = values[~np.isnan(values)]
    if not len(values):
        return
    move, centred = abs(values).mean(), values - values.mean()
    follows = centred[1:] @ centred[:-1] > LEVEL_AUTOCORRELATION * (centred @ centred)
    level = follows and move * per_year > MAX_CASH_RATE
    if level or values.min() < -1 or move * per_year**0.5 > MAX_ANNUAL_MOVE:
        raise DataError(
            f"{what} runs from {values.min():.4g} to {values.max():.4g} and looks like prices, "
            "running totals or percent. Pass each day's return as a fraction: "
            "prices.pct_change(), or percent / 100."
        )


def key(name: Any) -> str:
    """A column's name with its case and punctuation dropped: "Adj Close" is "adj_close"."""
    return re.sub(r"\W+", "_", str(name).lower()).strip("_")


def keyed(frame: pd.DataFrame, aliases: Mapping[str, str] | None = None) -> pd.DataFrame:
    """`frame` with its columns named by `key`. An alias applies only if its target is absent."""
    keys = [key(label) for label in frame.columns]
    for alias, name in (aliases or {}).items():
        if alias in keys and name not in keys:
            keys = [name if found == alias else found for found in keys]
    return frame.set_axis(keys, axis=1)


def aliases_of(**spellings: Iterable[str]) -> dict[str, str]:
    """For `keyed`: from each column's other headings, best first, to its name."""
    return {alias: name for name, others in spellings.items() for alias in others}


def refuse_rows(wrong: pd.Series, where: str, why: str) -> None:
    if wrong.any():
        raise DataError(f"{where}, row {wrong.idxmax()}: {why}.")


def require(frame: pd.DataFrame, wanted: Collection[str], where: str) -> None:
    """Stop unless `frame` has each of these columns exactly once."""
    for name in wanted:
        count = list(frame.columns).count(name)
        if count != 1:
            found = listed(frame.columns, 12)
            raise DataError(f"{where} needs one {name} column and has {count}. It has: {found}.")


def split_dates(
    table: pd.DataFrame, where: str, calendar: Calendar | None = None
) -> tuple[np.ndarray, pd.DataFrame]:
    """Each row's date, from the index or a column, and the table without it."""
    if table.index.nlevels == 2:
        dated = [key(name) in DATE_NAMES for name in table.index.names]
        if not any(dated):
            dated = [str(level[0])[:4].isdigit() for level in table.index.levels]
        order = ["date", "symbol"] if dated[0] else ["symbol", "date"]
        table = table.rename_axis(order).reset_index()
    elif key(table.index.name) in SYMBOL_NAMES:
        table = table.reset_index()
    if _starts_with_row_numbers(table):
        table = table.iloc[:, 1:]
    keys = [key(label) for label in table.columns.get_level_values(0)]
    # An index saved with no name holds the dates, even beside the ticker TIME.
    preferred = (*(name for name in DATE_NAMES if name != "time"), *UNNAMED_KEYS, "time")
    named = [keys.index(name) for name in preferred if name in keys]
    counted = pd.api.types.is_integer_dtype(table.index) and key(table.index.name) not in DATE_NAMES
    if "date" not in keys and not counted:
        return days(table.index.to_series(name="date"), where, calendar), table
    at = named[0] if named else 0
    if not named and table.dtypes.iloc[0].kind == "f":
        raise DataError(f"{where} has no dates. Put them in its index, or in a date column.")
    return days(table.iloc[:, at], where, calendar), table.drop(columns=table.columns[at])


def _starts_with_row_numbers(table: pd.DataFrame) -> bool:
    first, *others = map(key, table.columns)
    if first not in UNNAMED_KEYS or not others:
        return False
    # With no other column for dates, five digits may be Excel's date, and six a month.
    digits = r"\d+" if set(others) & set(DATE_NAMES) else r"\d{1,4}"
    return bool(re.fullmatch(digits, str(table.iloc[0, 0])))


def rows_by_symbol(column: pd.Series, where: str) -> dict[str, slice | np.ndarray]:
    """Each symbol's rows, under the spelling with which it first appears."""
    codes, written = pd.factorize(column)
    if (codes < 0).any():
        raise DataError(
            f"{where}, row {column.index[codes.argmin()]}, has no symbol. If it is a ticker "
            "such as NA, pass tb.load the file's path, as pandas reads that as missing."
        )
    # A column of ids with a blank in it is saved as floats.
    names = [re.sub(r"^(\d+)\.0$", r"\1", normalize("NFKC", str(x)).strip()) for x in written]
    merged = pd.factorize(pd.Index([spelling(name) for name in names]))[0]
    symbols = [names[at] for at in np.unique(merged, return_index=True)[1]]
    # Codes of 16 bits are sorted in one pass, and rows that are together are not copied.
    codes = merged.astype(np.min_scalar_type(len(symbols)))[codes]
    order = None if (codes[1:] >= codes[:-1]).all() else codes.argsort(kind="stable")
    spans = starmap(slice, pairwise([0, *np.bincount(codes).cumsum()]))
    return dict(zip(symbols, spans if order is None else (order[x] for x in spans), strict=True))


def distinct_rows(
    dates: np.ndarray, columns: Iterable[tuple[str, np.ndarray]], labels: pd.Index, where: str
) -> slice | np.ndarray:
    """The rows by date. One that repeats another is dropped, and one that differs is refused."""
    if (dates[1:] > dates[:-1]).all():
        return slice(None)
    order = np.argsort(dates, kind="stable")
    repeats = np.flatnonzero(np.diff(dates[order]).astype(int) == 0)
    one, other = order[repeats], order[repeats + 1]
    for name, cells in columns:
        differ = (cells[one] != cells[other]) & ~(np.isnan(cells[one]) & np.isnan(cells[other]))
        if differ.any():
            first, second = int(one[differ][0]), int(other[differ][0])
            advice = "Delete the wrong one: there can be only one row a day."
            if 3 * differ.sum() >= len(dates) > 3:
                advice = 'If a column names the symbols, say so with columns={"HEADING": "symbol"}.'
            raise DataError(
                f"{where}: rows {labels[first]} and {labels[second]} are both for {dates[first]}, "
                f"with {name} {cells[first]} and {cells[second]}. {advice}"
            )
    return np.delete(order, repeats + 1)
