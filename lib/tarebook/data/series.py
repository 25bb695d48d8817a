"""Dated numbers that are not prices, and how a market takes them: scores, rates and factors."""

from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tarebook.calendar import rows_per_year
from tarebook.data.files.reader import first_table, read_table
from tarebook.data.files.vendors import FRENCH_MISSING
from tarebook.errors import DataError
from tarebook.market.market import FIELDS, NEW, RATE_LASTS, Finding, Market
from tarebook.tables.dated import DATE_NAMES, MAX_CASH_RATE, key, read_dated
from tarebook.text import listed
from tarebook.workspace.folders import Workspace

PERCENT = 100
# How FRED heads its dates, now and until 2024.
FRED_DATES = {"observation_date", "DATE"}
# Monthly averages of the three-month US Treasury bill rate, in percent.
SHIPPED_BILLS = Path(__file__).with_name("bills.csv")


def read_series(path: str | Path) -> pd.DataFrame:
    """A file of dated numbers, such as FRED's or Ken French's."""
    return read_dated(first_table(read_table(path, header=DATE_NAMES)), str(path))


def load_factors(path: str | Path, *, percent: bool = True) -> pd.DataFrame:
    """A Ken French file as returns by date, in fractions. A month is dated by its last day.

    >>> tb.load_factors("F-F_Research_Data_5_Factors_2x3_daily.csv")["Mkt-RF"]
    """
    table = read_series(path)
    return table.mask(table.isin(FRENCH_MISSING)) / (PERCENT if percent else 1)


def load_rates(path: str | Path, *, percent: bool = True) -> pd.Series:
    """A FRED file, or a Ken French file's RF, as annual rates in fractions.

    >>> tb.load("prices.csv", cash_rate=tb.load_rates("DFF.csv"))
    """
    table = load_factors(path, percent=percent)
    per_period = [name for name in table.columns if key(name) == "rf"]
    if not per_period and table.shape[1] > 1:
        raise DataError(f"{path} has several series ({', '.join(table.columns)}). Keep one rate.")
    rates = table[(per_period or table.columns)[0]].dropna()
    if rates.empty:
        raise DataError(f"{path} has no rates.")
    if per_period:
        return (1 + rates) ** rows_per_year(rates.index.to_numpy("datetime64[D]")) - 1
    if _on_firsts_of_months(rates.index):
        # FRED dates a month's average by its first day, when it is not yet known.
        return rates.set_axis(rates.index + pd.offsets.MonthEnd(0))
    return rates


def later_bills_path(workspace: Workspace) -> Path:
    """Where pulls keep the months that came after the shipped table."""
    return workspace.home / "snapshots" / "bills.csv"


def bill_rates(workspace: Workspace) -> pd.Series:
    """The US bill rate, as each month's average, dated by the month's last day."""
    paths = [path for path in (SHIPPED_BILLS, later_bills_path(workspace)) if path.is_file()]
    table = pd.concat([pd.read_csv(path) for path in paths])
    rates = table["percent"].set_axis(pd.to_datetime(table["date"], format="ISO8601"))
    return rates[~rates.index.duplicated()] / PERCENT


def with_cash_rate(market: Market, source: Any, name: str) -> Market:
    """Each day earns the rate that was known the day before. A rate of 0 is no rate."""
    if isinstance(source, Real):
        if source == 0:
            return replace(market, cash_rate=None, rated=None, cash_earns="nothing")
        source = pd.Series(float(source), market.index - pd.Timedelta(days=1))
    source = load_rates(source) if isinstance(source, str | Path) else source
    rates = read_dated(source, "cash_rate", market.calendar).dropna()
    if rates.shape[1] > 1 or rates.empty or rates.abs().max().iloc[0] > MAX_CASH_RATE:
        raise DataError(
            "cash_rate must be one series of annual rates as fractions, such as 0.05 for 5%. "
            "tb.load_rates reads a file of percentages."
        )
    first, last = rates.index.to_numpy("datetime64[D]")[[0, -1]]
    market = replace(
        market,
        cash_rate=np.nan_to_num(_latest(rates, market.dates - 1)[:, 0]),
        rated=(first + 1, last + RATE_LASTS),
        cash_earns=name,
        findings=tuple(found for found in market.findings if found.kind != "cash rate"),
    )
    if market.rate_known[1:].all():
        return market
    message = (
        f"The cash rate runs only from {first} to {last}. Cash earns nothing before that, "
        "and the last rate after it."
    )
    return market.noting(Finding("note", "cash rate", message))


def with_score(market: Market, name: str, source: Any) -> Market:
    """A Series or one-column file is one value a day for all; a table has a column a symbol.

    A value dated on a closed day is seen on the next, and each stands until the next value.
    """
    if name in FIELDS or not isinstance(name, str):
        raise DataError(f"A score cannot be called {name!r}. Give it a name of its own, as text.")
    where, is_file = f"The score {name}", isinstance(source, str | Path)
    if is_file:
        where, source = str(source), first_table(read_table(source, header=DATE_NAMES))
    table = read_dated(source, where, market.calendar)
    if _on_firsts_of_months(table.index):
        if FRED_DATES.intersection([source.index.name, *getattr(source, "columns", ())]):
            raise DataError(
                f"The score {name} is dated as FRED dates it, by the start of the period measured, "
                "so a rule would see each value weeks before it was known. Date each by its "
                'release: for one that comes 45 days later, pass series.shift(45, freq="D").'
            )
        months_a_period = np.gcd.reduce([12, *np.diff(table.index.month)])
        table.index += pd.offsets.MonthEnd(months_a_period)
        message = (
            f"The score {name} is dated on firsts of months, so each value is taken to label its "
            "period, and is seen once that is over. If it was known as the month began, date it "
            "on the last day of the month before."
        )
        market = market.noting(Finding("corrected", "score dates", message))
    by_symbol = market.by_symbol(table)
    matches = by_symbol.columns.isin(market.symbols).any()
    lone_series = isinstance(source, pd.Series) and source.index.nlevels == 1
    if matches and not lone_series:
        table = by_symbol.reindex(columns=list(market.symbols))
    elif not lone_series and not (is_file and table.shape[1] == 1):
        raise DataError(
            f"The score {name} has no column for any of {listed(market.symbols)}. "
            "To give all symbols one value a day, pass a Series."
        )
    # What is dated long before the first day must not pass for new on it.
    recent = table[table.index >= market.index[0] - pd.Timedelta(days=3)]
    new = recent.groupby(market.index.searchsorted(recent.index)).last()
    new = np.ascontiguousarray(new.reindex(range(len(market.dates))), float)
    fields = {NEW.format(name): new, name: _latest(table, market.dates)}
    return replace(market, scores={**market.scores, **fields})


def _on_firsts_of_months(dates: pd.DatetimeIndex) -> bool:
    return len(dates) > 2 and bool((dates.day == 1).all())


def _latest(table: pd.DataFrame, dates: np.ndarray) -> np.ndarray:
    """Each column's latest value on or before each date, and NaN before its first."""
    return np.ascontiguousarray(table.ffill().reindex(dates, method="ffill"), float)
