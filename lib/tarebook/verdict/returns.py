"""Read returns that were made elsewhere, and refuse those that would give a wrong verdict."""

from typing import Any

import numpy as np
import pandas as pd

from tarebook.calendar import Calendar
from tarebook.errors import DataError
from tarebook.tables.dated import DATE_NAMES, key, read_dated, require_returns


def read_returns(given: Any, what: str, calendar: Calendar | None) -> pd.DataFrame:
    """Numbers, oldest first, without empty rows such as the one that `pct_change` leaves."""
    if not isinstance(given, pd.DataFrame | pd.Series | np.ndarray) or given.ndim not in (1, 2):
        raise DataError(f"{what} is a {type(given).__name__}. Pass a DataFrame or a Series.")
    table = pd.DataFrame(given)
    if not table.columns.is_unique:
        twice = table.columns[table.columns.duplicated()][0]
        raise DataError(f"{what} has duplicate columns named {twice!r}. Rename or drop one.")
    has_dates = any(key(name) in DATE_NAMES for name in (table.index.name, *table.columns))
    all_numbers = all(map(pd.api.types.is_numeric_dtype, (table.index, *table.dtypes)))
    table = table.dropna(how="all")
    if table.empty:
        raise DataError(f"{what} is empty. Pass at least one column of returns.")
    if has_dates or not all_numbers:
        return read_dated(table, what, calendar).dropna(how="all")
    return table.astype(float)


def lined_up(table: pd.DataFrame, base: pd.DataFrame) -> pd.Series:
    """The benchmark on the table's dates, which it may outlast but not differ from."""
    if base.shape[1] != 1:
        raise DataError(f"The benchmark has {base.shape[1]} columns. Pass one Series of returns.")
    if isinstance(table.index, pd.DatetimeIndex) != isinstance(base.index, pd.DatetimeIndex):
        raise DataError("Only one of the returns and the benchmark has dates. Index both by date.")
    if isinstance(table.index, pd.DatetimeIndex):
        base = base.loc[table.index[0] : table.index[-1]]
    for lacking, extra in (
        ("benchmark has", table.index.difference(base.index)),
        ("returns have", base.index.difference(table.index)),
    ):
        if len(extra):
            raise DataError(
                f"The dates do not line up: the {lacking} no value on {len(extra):,} of the "
                f"other's dates, first on {_day(extra[0])}. Cut both to the same dates; where "
                "days are missing in between, do that to the prices and then take returns."
            )
    return base.iloc[:, 0].reindex(table.index)


def require_whole(table: pd.DataFrame, base: pd.Series, per_year: int) -> None:
    """Every column, and the benchmark, must have a plausible return for every day."""
    names = [*(f"Column {name!r} of the returns" for name in table), "The benchmark"]
    for what, values in zip(names, [*table.to_numpy().T, base.to_numpy()], strict=True):
        if (unknown := ~np.isfinite(values)).any():
            raise DataError(
                f"{what} is NaN or infinite on {unknown.sum():,} days, first on "
                f"{_day(table.index[unknown][0])}. Cut the table to the dates that every column "
                "has, or write 0 for a day spent in cash."
            )
        with np.errstate(over="ignore", invalid="ignore"):
            require_returns(values, what, per_year)


def _day(label: Any) -> str:
    return f"{label:%Y-%m-%d}" if isinstance(label, pd.Timestamp) else f"row {label}"
