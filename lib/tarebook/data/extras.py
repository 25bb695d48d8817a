"""What a market may carry besides prices: scores, a cash rate, membership and sectors."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tarebook.data.files.series import as_of, is_dated_by_period, load_rates, read_dated
from tarebook.errors import DataError
from tarebook.market.market import FIELDS, Finding, Market
from tarebook.text import listed

# A larger annual rate is a percentage that was not divided by 100.
MAX_CASH_RATE = 0.5
STALE_RATE_DAYS = 45

Spells = Mapping[str, tuple[tuple[str, str], ...]]


def _noted(market: Market, severity: Any, kind: str, message: str, **changes: Any) -> Market:
    return replace(market, findings=(*market.findings, Finding(severity, kind, message)), **changes)


def with_score(market: Market, name: str, source: Any) -> Market:
    """A Series is one value a day for all symbols; a table has a column a symbol."""
    if name in FIELDS or not isinstance(name, str):
        raise DataError(f"A score cannot be called {name!r}. Give it a name of its own, as text.")
    table = read_dated(source, f"The score {name}")
    if isinstance(source, pd.Series):
        by_symbol = source.index.nlevels > 1
    else:
        one_series = isinstance(source, str | Path) and table.shape[1] == 1
        by_symbol = not one_series or table.columns[0] in market.symbols
    if by_symbol and not table.columns.isin(market.symbols).any():
        raise DataError(
            f"The score {name} has no column for any of {listed(market.symbols)}. "
            "To give all symbols one value a day, pass a Series."
        )
    values = as_of(table.reindex(columns=market.symbols) if by_symbol else table, market.dates)
    if is_dated_by_period(table.index) and table.attrs.get("from_fred"):
        raise DataError(
            f"The score {name} is dated as FRED dates it, by the start of the period measured, so "
            "a rule would see each value weeks before it was known. Date each by its release: "
            'for one that comes 45 days later, pass series.shift(45, freq="D").'
        )
    if is_dated_by_period(table.index):
        message = (
            f"The score {name} is dated on the first of each month. If those are the periods "
            "measured and not the days of release, a rule sees each value before it was known."
        )
        market = _noted(market, "warning", "score dates", message)
    return replace(market, scores={**market.scores, name: values})


def with_cash_rate(market: Market, source: Any) -> Market:
    """Each day earns the rate that was known the day before."""
    if isinstance(source, Real):
        source = pd.Series(float(source), market.index - pd.Timedelta(days=1))
    rates = read_dated(
        load_rates(source) if isinstance(source, str | Path) else source, "cash_rate"
    )
    rates = rates.dropna()
    if rates.shape[1] > 1 or rates.empty or rates.abs().max().iloc[0] > MAX_CASH_RATE:
        raise DataError(
            "cash_rate must be one series of annual rates as fractions, such as 0.05 for 5%. "
            "tb.load_rates reads a file of percentages."
        )
    known = as_of(rates, market.dates - 1)[:, 0]
    first, last = rates.index.to_numpy("datetime64[D]")[[0, -1]]
    if np.isnan(known[1:]).any() or market.dates[-1] > last + STALE_RATE_DAYS:
        message = (
            f"The cash rate runs only from {first} to {last}. Cash earns nothing before that, "
            "and the last rate after it."
        )
        market = _noted(market, "note", "cash rate", message)
    return replace(market, cash_rate=np.nan_to_num(known))


def with_members(market: Market, spells: Spells) -> Market:
    """A symbol with an entry is a member during its spells, and one with none is so always."""
    members = np.ones(market.close.shape, bool)
    columns = {symbol: column for column, symbol in enumerate(market.symbols)}
    past, unpriced = 0, []
    for symbol, spans in spells.items():
        within = np.zeros(len(market.dates), bool)
        for first, last in np.array(spans, "datetime64[D]").reshape(-1, 2):
            within |= (first <= market.dates) & (market.dates <= last)
        if symbol in columns:
            members[:, columns[symbol]] = within
        if within.any():
            past += 1
            if symbol not in columns or np.isnan(market.close[within, columns[symbol]]).all():
                unpriced.append(symbol)
    if past == len(unpriced):
        raise DataError(f"No member has a price while it is one, in {market!r}.")
    message = (
        f"Membership is point in time. Of the {past:,} members from {market.dates[0]} to "
        f"{market.dates[-1]}, {len(unpriced):,} have no prices"
    )
    message += f" ({listed(unpriced)}), so some survivorship remains." if unpriced else "."
    return _noted(market, "note", "membership", message, members=members)


def with_unpriced(market: Market, symbols: list[str]) -> Market:
    """Add columns with no prices, so that a sleeve may name them and never holds them."""

    def widened(array: np.ndarray, fill: Any = np.nan) -> np.ndarray:
        return np.pad(array, ((0, 0), (0, len(symbols))), constant_values=fill)

    message = (
        f"{len(symbols):,} of the universe's names have no prices in {market.source} and are "
        f"left out: {listed(symbols)}."
    )
    return _noted(
        market,
        "note",
        "universe",
        message,
        symbols=(*market.symbols, *symbols),
        fields={name: widened(array) for name, array in market.fields.items()},
        scores={
            name: array if array.shape[1] == 1 else widened(array)
            for name, array in market.scores.items()
        },
        members=None if market.members is None else widened(market.members, False),
    )
