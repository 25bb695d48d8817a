"""Dated numbers that are not prices: rates, factors and the user's own scores."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tarebook.calendar import Calendar
from tarebook.data.files.layouts import (
    ALIASES,
    DATE_NAMES,
    distinct_rows,
    split_dates,
    symbol_codes,
)
from tarebook.data.files.reader import read_table
from tarebook.errors import DataError
from tarebook.tables.cells import numbers, numeric_columns
from tarebook.tables.dated import key, keyed

# Ken French's marks for a missing value.
FRENCH_MISSING = (-99.99, -999.0)
PERCENT = 100
# How FRED heads its dates, now and until 2024.
FRED_DATES = {"observation_date", "DATE"}


def read_dated(source: Any, where: str = "the table") -> pd.DataFrame:
    """A file, Series or DataFrame as numbers by date. A long one gets a column a symbol."""
    if isinstance(source, str | Path):
        where, source = str(source), read_table(source, header=DATE_NAMES)
        # Ken French's monthly files go on with a second table, under its own title.
        titles = source.iloc[:, 0].astype(str).str.match(r"\s*Annual Factors")
        source = source[~titles.cummax()]
    if not isinstance(source, pd.Series | pd.DataFrame) or source.empty:
        raise DataError(f"{where} must be a Series, DataFrame or file with dated rows.")
    source = source.to_frame() if source.ndim == 1 else source
    dates, table = split_dates(source, where)
    keys = keyed(table[:0], ALIASES).columns
    if "symbol" in keys and len(keys) == 2:
        at = keys.get_loc("symbol")
        codes, symbols = symbol_codes(table.iloc[:, at], where)
        cells = numbers(table.iloc[:, 1 - at], where)
        groups = pd.Series(codes).groupby(codes).indices.values()
        parts = [
            _dated(dates[rows], {symbol: cells[rows]}, table.index[rows], where)
            for symbol, rows in zip(symbols, groups, strict=True)
        ]
        return pd.concat(parts, axis=1, sort=True)
    dated = _dated(dates, numeric_columns(table, where), table.index, where)
    dated.attrs["from_fred"] = not FRED_DATES.isdisjoint([source.index.name, *source.columns])
    return dated


def _dated(dates: np.ndarray, values: dict, labels: pd.Index, where: str) -> pd.DataFrame:
    rows = distinct_rows(dates, values, labels, where)
    index = pd.DatetimeIndex(dates[rows].astype("datetime64[us]"), name="date")
    return pd.DataFrame({name: cells[rows] for name, cells in values.items()}, index)


def load_factors(path: str | Path, *, percent: bool = True) -> pd.DataFrame:
    """A Ken French file as returns by date, in fractions. A month is dated by its last day."""
    table = read_dated(path)
    return table.mask(table.isin(FRENCH_MISSING)) / (PERCENT if percent else 1)


def load_rates(path: str | Path, *, percent: bool = True) -> pd.Series:
    """A FRED file, or a Ken French file's RF, as annual rates in fractions."""
    table = load_factors(path, percent=percent)
    per_period = [name for name in table.columns if key(name) == "rf"]
    if not per_period and table.shape[1] > 1:
        raise DataError(f"{path} has several series ({', '.join(table.columns)}). Keep one rate.")
    rates = table[(per_period or table.columns)[0]].dropna()
    if rates.empty:
        raise DataError(f"{path} has no rates.")
    if per_period:
        periods = Calendar.from_dates(rates.index.to_numpy("datetime64[D]")).days_per_year
        return (1 + rates) ** periods - 1
    if is_dated_by_period(rates.index):
        # FRED dates a month's average by its first day, when it is not yet known.
        return rates.set_axis(rates.index + pd.offsets.MonthEnd(0))
    return rates


def is_dated_by_period(dates: pd.DatetimeIndex) -> bool:
    return len(dates) > 2 and bool((dates.day == 1).all())


def as_of(table: pd.DataFrame, dates: np.ndarray) -> np.ndarray:
    """Each column's latest value on or before each date, and NaN before its first."""
    rows = table.index.to_numpy("datetime64[D]").searchsorted(dates, "right") - 1
    known = np.ascontiguousarray(table.ffill().to_numpy()[rows])
    known[rows < 0] = np.nan
    return known
