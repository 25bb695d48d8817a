"""`tb.judge`: gather what the verdict needs from a run, a sweep or a table of returns."""

from typing import Any

import numpy as np
import pandas as pd

from tarebook.calendar import TRADING_DAYS_PER_YEAR, Calendar
from tarebook.errors import DataError, TarebookError
from tarebook.harness.counting import other_trials
from tarebook.market.market import Market
from tarebook.verdict.bootstrap import autocorrelation
from tarebook.verdict.verdict import Verdict
from tarebook.verdict.weigh import DRAWS, MAX_DRAWS, MIN_DRAWS, weigh

# A mean absolute return, annualised as a volatility is. No book moves this much.
MAX_ANNUAL_MOVE = 3.0
# Levels follow the day before this closely. So does the return on cash, but it earns less a year.
LEVEL_AUTOCORRELATION = 0.9
MAX_CASH_RATE = 0.5


def judge(
    result: Any,
    benchmark: pd.Series | None = None,
    *,
    against: str = "the benchmark",
    market: Market | None = None,
    draws: int = DRAWS,
    seed: int = 0,
) -> Verdict:
    """Judge a run, a walk-forward or a sweep's best variant, counting the workspace's other trials.

    Or judge the best column of any table of net returns against a Series of the benchmark's, and
    count only those. `market` then gives the stamps and the cash rate of the data behind them.
    A `benchmark`, named by `against`, may also replace a run's or sweep's equal weight.
    """
    if not (isinstance(draws, int) and MIN_DRAWS <= draws <= MAX_DRAWS):
        raise TarebookError(f"draws is {draws}. Give a count from {MIN_DRAWS} to {MAX_DRAWS:,}.")
    if not isinstance(getattr(result, "market", None), Market):
        if benchmark is None:
            raise TarebookError(
                "tb.judge takes a run or a sweep, or else a table of returns and a Series of the "
                f"benchmark's returns. It got a {type(result).__name__} alone."
            )
        table, base = aligned_returns(result, benchmark)
        per_year = periods_per_year(table.index) if market is None else market.days_per_year
        return weigh(table, base, against, None, market, per_year, draws, seed)
    if benchmark is None:
        table, base = pd.DataFrame(result.returns), result.benchmark_returns
        against = "equal weight"
    else:
        table, base = aligned_returns(result.returns, benchmark)
    per_year = result.market.days_per_year
    return weigh(table, base, against, other_trials(result), result.market, per_year, draws, seed)


def aligned_returns(returns: Any, benchmark: Any) -> tuple[pd.DataFrame, pd.Series]:
    """Both on the dates of `returns`, which the benchmark may outlast but not differ from."""
    table, base = _dated(returns, "The table of returns"), _dated(benchmark, "The benchmark")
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
    per_year = periods_per_year(table.index)
    _require_returns(table, "Column {!r} of the returns", per_year)
    _require_returns(base, "The benchmark", per_year)
    return table, base.iloc[:, 0]


def periods_per_year(index: pd.Index) -> int:
    if not isinstance(index, pd.DatetimeIndex):
        return TRADING_DAYS_PER_YEAR
    return max(Calendar.from_dates(index.to_numpy("datetime64[D]")).days_per_year, 1)


def _dated(given: Any, what: str) -> pd.DataFrame:
    """Numbers, oldest first, without the empty rows that `pct_change` leaves at an end."""
    if not isinstance(given, pd.DataFrame | pd.Series | np.ndarray) or given.ndim not in (1, 2):
        raise DataError(f"{what} is a {type(given).__name__}. Pass a DataFrame or a Series.")
    table = pd.DataFrame(given)
    dates = [name for name in table.columns if str(name).strip().lower() == "date"]
    table = table.set_index(dates[0]) if dates else table
    if not pd.api.types.is_numeric_dtype(table.index):
        index = table.index.to_timestamp() if hasattr(table.index, "to_timestamp") else table.index
        try:
            index = pd.to_datetime(index, format="ISO8601").tz_localize(None).normalize()
        except (TypeError, ValueError, AttributeError):
            raise DataError(f"{what} needs dates as its index, written YYYY-MM-DD.") from None
        table = table.set_axis(index)
        if table[index.isna()].notna().any(axis=None):
            raise DataError(f"{what} has a row with no date. Give it one, or drop it.")
        table = table[index.notna()] if index.hasnans else table
    if not table.columns.is_unique:
        twice = table.columns[table.columns.duplicated()][0]
        raise DataError(f"{what} has duplicate columns named {twice!r}. Rename or drop one.")
    if not table.index.is_unique:
        twice = _day(table.index[table.index.duplicated()][0])
        raise DataError(f"{what} has duplicate rows for {twice}. Give one return a date.")
    try:
        table = table.astype(float).sort_index()
    except (TypeError, ValueError) as cause:
        raise DataError(f"{what} must hold only numbers: {cause}.") from None
    filled = np.flatnonzero(table.notna().any(axis=1))
    if not len(filled):
        raise DataError(f"{what} is empty. Pass at least one column of returns.")
    return table.iloc[filled[0] : filled[-1] + 1]


def _require_returns(table: pd.DataFrame, what: str, per_year: int) -> None:
    for name, values in zip(table.columns, table.to_numpy().T, strict=True):
        unknown = ~np.isfinite(values)
        if unknown.any():
            raise DataError(
                f"{what.format(name)} is NaN or infinite on {unknown.sum():,} days, first on "
                f"{_day(table.index[unknown][0])}. Cut the table to the dates that every column "
                "has, or write 0 for a day spent in cash."
            )
        move, rho = abs(values).mean(), autocorrelation(values[:, None])[0]
        level = rho > LEVEL_AUTOCORRELATION and move * per_year > MAX_CASH_RATE
        if level or values.min() < -1 or move * per_year**0.5 > MAX_ANNUAL_MOVE:
            raise DataError(
                f"{what.format(name)} runs from {values.min():.4g} to {values.max():.4g} and looks "
                "like prices, running totals or percent. Pass each day's return as a fraction: "
                "prices.pct_change(), or percent / 100."
            )


def _day(label: Any) -> str:
    return f"{label:%Y-%m-%d}" if isinstance(label, pd.Timestamp) else f"row {label}"
