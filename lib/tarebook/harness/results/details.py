"""Looking closely at a run: its months, drawdowns, holdings and trades, and runs side by side.

Each public function but `compare` and `span` is a member of `Run`.
"""

from collections import Counter
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from tarebook import metrics
from tarebook.calendar import DateLike
from tarebook.display import formatted
from tarebook.errors import DataError, TarebookError
from tarebook.market.market import Market
from tarebook.tables.dated import read_dated, require_levels

if TYPE_CHECKING:
    from tarebook.harness.results.run import Run

MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
INTEREST = "interest"
DOLLARS, GAIN = "${:z,.0f}", "${:+z,.0f}"


def monthly(run: "Run") -> pd.DataFrame:
    """Returns, with a row a year and a column a month: `run.monthly.loc[2008, "Oct"]`."""
    days = run.returns.index
    months = (1 + run.returns).groupby([days.year.rename("year"), days.month]).prod() - 1
    table = months.unstack().reindex(columns=range(1, 13)).set_axis(MONTHS, axis=1)
    return formatted(table, "{:+z.1%}")


def drawdowns(run: "Run") -> pd.DataFrame:
    """Every fall from a peak, deepest first: `run.drawdowns.head()`.

    `start` is the day of the peak, and `end` the day it was regained, or NaT if it never was.
    """
    fall, days = metrics.drawdowns(run.nav.to_numpy()), run.nav.index
    # Rounding in a NAV that stands still is no drawdown.
    edges = np.flatnonzero(np.diff(fall < -metrics.NO_RISK, append=False))
    peak, end = edges[::2], edges[1::2] + 1
    trough = np.array([a + fall[a:b].argmin() for a, b in zip(peak, end, strict=True)], int)
    last = np.minimum(end, len(days) - 1)
    table = pd.DataFrame(
        {
            "depth": fall[trough],
            "start": days[peak],
            "trough": days[trough],
            "end": days[last].where(end == last),
            "days": last - peak,
        }
    )
    return formatted(table.sort_values("depth", ignore_index=True), {"depth": "{:.1%}"})


def contribution(run: "Run") -> pd.Series:
    """Dollars gained on each symbol, largest first: `run.contribution.head()`.

    They include distributions, and are after costs and borrow fees. If cash earned or paid any, a
    last row has the "interest", so that all add up to the change in NAV.
    """
    gains = pd.Series(_gains(run).sum(axis=0), run.positions.columns)[run.positions.any()]
    gains = gains.sort_values(ascending=False)
    if interest := run.record.daily.interest.sum():
        gains[INTEREST] = interest
    return formatted(gains.rename("gain"), GAIN)


def trades(run: "Run") -> pd.DataFrame:
    """A row for each spell of holding a symbol: `run.trades.sort_values("gain")`.

    `gain` is as in `contribution`, and `return` is its share of all the dollars `invested` to open
    or add to the position. One that is still open has no `exit`.
    """
    shares, gains, days = run.positions.to_numpy(), _gains(run), run.nav.index
    side, fills, values = np.sign(shares), run.record.fills, _values(run)
    opens = (side != 0) & (np.diff(side, axis=0, prepend=0) != 0)
    column, entry = opens.T.nonzero()
    # Trades are numbered symbol by symbol. A cell has the number of the last to have opened.
    number = opens.T.cumsum().reshape(opens.T.shape).T - 1

    def total(numbers: np.ndarray, dollars: np.ndarray) -> np.ndarray:
        return np.bincount(numbers, dollars, len(entry)).astype(float)

    # A day's gain belongs to the trade that was held overnight, except for what a new one made
    # from its fill to the close. A fill from long to short ends one trade and begins another.
    at = fills.row - run.record.first_row + 1, fills.column
    adds = np.sign(fills.quantity) == side[at]
    added = np.minimum(abs(fills.quantity), abs(shares[at])) * adds
    first_day = values[at] - shares[at] * fills.price - fills.cost * added / abs(fills.quantity)
    gains[at] -= first_day * opens[at]
    overnight = side[:-1] != 0
    gain = total(number[:-1][overnight], gains[1:][overnight])
    gain += total(number[at][opens[at]], first_day[opens[at]])
    invested = total(number[at][adds], (added * fills.price)[adds])
    invested += total(number[0][opens[0]], abs(values[0][opens[0]]))
    end = entry + np.bincount(number[side != 0], minlength=len(entry))
    last = np.minimum(end, len(days) - 1)
    table = pd.DataFrame(
        {
            "symbol": run.positions.columns[column],
            "gain": gain,
            "return": gain / invested,
            "side": np.where(side[entry, column] > 0, "long", "short"),
            "entry": days[entry],
            "exit": days[last].where(end == last),
            "days": last - entry,
            "invested": invested,
        }
    )
    table = table.sort_values(["entry", "symbol"], ignore_index=True)
    return formatted(table, {"gain": GAIN, "return": "{:+z.1%}", "invested": DOLLARS})


def holdings(run: "Run", date: DateLike | None = None) -> pd.DataFrame:
    """What was held at a day's close, or at the end: `run.holdings("2008-10-10")`."""
    days = run.nav.index
    so_far = run.nav.loc[: None if date is None else str(date)]
    if so_far.empty or (date is not None and pd.Timestamp(str(date)) > days[-1]):
        raise TarebookError(f"{date} is outside the run, which is from {span(run)}.")
    row = len(so_far) - 1
    shares, value = run.positions.iloc[row], _values(run)[row]
    table = pd.DataFrame({"weight": value / so_far.iloc[-1], "value": value, "shares": shares})
    table = table[shares != 0].assign(price=lambda held: held.value / held.shares)
    table = table.sort_values("weight", ascending=False).rename_axis("symbol")
    return formatted(table, {"value": DOLLARS, "shares": "{:,.2f}", "price": "{:,.2f}"})


def rolling(run: "Run", days: int = 252) -> pd.DataFrame:
    """Measures over the last `days` trading days: `run.rolling(756).sharpe.plot()`."""
    own, other, year = run.returns, run.benchmark_returns, run.market.days_per_year
    if not isinstance(days, Integral) or not 2 <= days <= len(own):
        raise TarebookError(f"Give a number of days from 2 to {len(own):,}, not {days!r}.")
    excess, other_excess = (x.sub(run.cash_returns).rolling(days) for x in (own, other))
    table = pd.DataFrame(
        {
            "growth": (run.nav / run.nav.shift(days)) ** (year / days) - 1,
            "benchmark_growth": (run.benchmark / run.benchmark.shift(days)) ** (year / days) - 1,
            "volatility": own.rolling(days).std() * np.sqrt(year),
            "sharpe": excess.mean() / excess.std().where(lambda x: x > 1e-9) * np.sqrt(year),
            "active_return": (own - other).rolling(days).mean() * year,
            "same_day_beta": excess.cov(other_excess.obj) / other_excess.var(),
        }
    )
    return formatted(table.iloc[days:])


def against_index(run: "Run", index: pd.Series | Market) -> pd.DataFrame:
    """The run and equal weight beside an index. Equal weight's lead is the list's survivorship.

    >>> run.against_index(tb.load("sample_index"))
    """
    if isinstance(index, Market):
        index = index.total_return().iloc[:, 0]
    level = read_dated(index, "The index", run.market.calendar).iloc[:, 0].dropna()
    require_levels(level.to_numpy(), "The index")
    dates = run.nav.index
    if level.empty or level.index[0] > dates[0] or level.index[-1] < dates[-1]:
        raise DataError(f"The index must cover {dates[0]:%Y-%m-%d} to {dates[-1]:%Y-%m-%d}.")
    navs = {"strategy": run.nav, "equal_weight": run.equal_weight.nav, "index": level.asof(dates)}
    measures = {name: run.performance_of(nav.to_numpy()) for name, nav in navs.items()}
    return formatted(pd.DataFrame(measures))


def compare(*runs: "Run", **named: "Run") -> pd.DataFrame:
    """Runs side by side, a column each, measured over the days that they all share.

    >>> tb.compare(momentum, trend)
    >>> tb.compare(monthly=first, weekly=second)
    """
    from tarebook.harness.results.run import Run

    given = [*runs, *named.values()]
    if len(given) < 2 or not all(isinstance(run, Run) for run in given):
        raise TarebookError("Give two runs or more, as in tb.compare(first, second).")
    first = max(run.returns.index[0] for run in given)
    last = min(run.returns.index[-1] for run in given)
    if first > last:
        raise TarebookError(f"These runs share no day: {'; '.join(map(span, given))}.")
    names = [*(run.name for run in runs), *named]
    uses = Counter(names)
    names = [f"{x} ({number})" if uses[x] > 1 else x for number, x in enumerate(names, 1)]
    table = pd.concat([run[first:last].summary.strategy for run in given], axis=1, keys=names)
    label = "SIMULATED data, " if any(run.market.simulated for run in given) else ""
    # A NAV depends on all that came before the common days.
    table = table.drop("final_nav").rename_axis(columns=f"{label}{first:%F} to {last:%F}")
    return formatted(table)


def span(run: "Run") -> str:
    return f"{run.nav.index[1]:%Y-%m-%d} to {run.nav.index[-1]:%Y-%m-%d}"


def _values(run: "Run") -> np.ndarray:
    """The dollars held of each symbol, by day of `run.nav`."""
    return run.positions.to_numpy() * np.nan_to_num(run.tape.marks[run.record.first_row - 1 :])


def _gains(run: "Run") -> np.ndarray:
    """Dollars gained by day and symbol, with distributions, after costs and borrow fees."""
    values, fills, actions = _values(run), run.record.fills, run.actions
    gains = np.diff(values, axis=0, prepend=values[:1])
    paid = fills.quantity * fills.price + fills.cost
    np.subtract.at(gains, (fills.row - run.record.first_row + 1, fills.column), paid)
    at = run.nav.index.get_indexer(actions.date), run.positions.columns.get_indexer(actions.symbol)
    np.add.at(gains, at, actions.cash.to_numpy())
    # Each day's fee is for what was held short the night before.
    short = np.minimum(values[:-1], 0)
    share = np.divide(short, short.sum(axis=1, keepdims=True), out=short, where=short < 0)
    gains[1:] -= share * run.record.daily.borrow_fee[:, None]
    return gains
