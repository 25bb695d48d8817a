"""Tables of dated weights: those made elsewhere, and those that a vectorized rule makes."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial, update_wrapper
from typing import Any

import numpy as np
import pandas as pd

from tarebook.errors import DataError, RuleError
from tarebook.market.market import Market
from tarebook.tables.dated import read_dated
from tarebook.text import nearest

# Weights that agree this closely differ only by the order in which a sum was taken.
SAME_WEIGHT = 1e-9
# The audit's budget: about MAX_CUTS calls of a rule, on shortened markets whose sizes add up to
# AUDIT_MARKETS whole ones, or to AUDIT_CELLS prices if that is more.
MAX_CUTS, AUDIT_MARKETS, AUDIT_CELLS = 40, 2.5, 2_000_000
MIN_CUTS = 12


class WeightsTable:
    """A row dated d is what was known at d's close, so it trades on the next trading day.

    `rows` has the market's row for each row of `weights`. An empty row is no decision, and is left
    out. `on_closed_days` are the `rows` whose weights were dated on a weekend or holiday.
    """

    __name__ = "weights table"
    scores_read: frozenset[str] = frozenset()

    def __init__(self, table: pd.DataFrame, market: Market) -> None:
        try:
            table = market.by_symbol(read_dated(table, "The table of weights", market.calendar), 0)
        except DataError as error:
            raise RuleError(str(error)) from None
        unknown = table.columns.difference(market.symbols, sort=False)
        if len(unknown):
            hint = nearest(unknown[0], market.symbols)
            raise RuleError(f"The table of weights names the unknown symbol {unknown[0]}{hint}.")
        dated, kept = table.index.to_numpy("datetime64[D]"), np.arange(len(table))
        weights = table.reindex(columns=list(market.symbols), fill_value=0).to_numpy(float)
        if np.isnan(weights.sum()):
            kept = kept[table.notna().any(axis=1).to_numpy()]
        # A row dated on a weekend or holiday is seen with the close before it.
        kept = kept[dated[kept] < _day_after(market)]
        rows = (market.dates.searchsorted(dated[kept], "right") - 1).clip(0)
        newest = np.diff(rows, append=len(market.dates)) > 0
        self.rows, self.weights = rows[newest], weights[kept[newest]]
        self.on_closed_days = rows[dated[kept] > market.dates[rows]]
        # Where filled rows come in runs, an empty one is likelier 0 / 0 than a wish to hold on.
        in_runs = 2 * np.count_nonzero(np.diff(kept) == 1) > len(kept)
        empty = np.setdiff1d(np.arange(kept[0], len(dated)), kept, True) if in_runs else kept[:0]
        empty = market.dates.searchsorted(dated[empty], "right") - 1
        self.odd_empty_rows = empty[empty < len(market.dates) - 1].tolist()

    def __call__(self, market: Market) -> "WeightsTable":
        """Lets a finished table be called like a vectorized rule."""
        return self


class Vectorized:
    """A rule that takes the whole market and returns a table of weights. See `vectorized`."""

    def __init__(self, function: Callable[..., pd.DataFrame], audit: bool) -> None:
        update_wrapper(self, function, updated=())
        self.function, self.audit = function, audit

    def __call__(self, market: Market, *arguments: Any, **params: Any) -> pd.DataFrame:
        return self.function(market, *arguments, **params)


def vectorized(function: Callable[..., pd.DataFrame] | None = None, *, audit: bool = True) -> Any:
    """Mark a rule that works on all days at once: a market in, a table of dated weights out.

    It is audited: called again on the market cut at many of the table's dates, and refused if a
    row changes once later days are gone. Without the audit it can be `unchecked` at best.

    >>> @tb.vectorized
    ... def trend(market, window=210):
    ...     prices = market.total_return()
    ...     return (prices > prices.rolling(window).mean()) / len(market.symbols)
    """
    return partial(vectorized, audit=audit) if function is None else Vectorized(function, audit)


class _Scores(Mapping[str, np.ndarray]):
    """A market's scores, which note the names of those that are read."""

    def __init__(self, scores: Mapping[str, np.ndarray]) -> None:
        self._scores, self.read = scores, frozenset[str]()

    def __getitem__(self, name: str) -> np.ndarray:
        self.read |= {name}
        return self._scores[name]

    def __contains__(self, name: object) -> bool:
        return name in self._scores

    def __iter__(self) -> Iterator[str]:
        return iter(self._scores)

    def __len__(self) -> int:
        return len(self._scores)

    def __reduce__(self) -> tuple:
        """What is read of a copy cannot be seen, so making one reads them all."""
        return dict, (dict(self),)


def table_of(rule: Callable[..., Any], market: Market, params: Mapping[str, Any]) -> WeightsTable:
    """A vectorized rule's weights, on the market as it stood at its last close."""
    if "nav" in market.fields:
        # Funds post a day's NAV after its close.
        navs = market.fields["nav"].copy()
        navs[-1] = np.nan
        market = replace(market, fields={**market.fields, "nav": navs})
    scores = _Scores(market.scores)
    table = rule(replace(market, scores=scores) if scores else market, **params)
    if isinstance(table, pd.Series) and len(market.symbols) == 1:
        table = table.to_frame(market.symbols[0])
    if not isinstance(table, pd.DataFrame):
        raise RuleError(
            f"it returned a {type(table).__name__}, where a vectorized rule returns a DataFrame "
            "with a row a date and a column a symbol"
        )
    made = WeightsTable(table, market)
    made.scores_read = scores.read
    return made


def table_so_far(remake: Callable[[Market], WeightsTable], market: Market) -> WeightsTable:
    """A rule's table on the days so far, as it will stand once another day has come.

    The rule is shown one more day, on which nothing has moved. Without that, a rule that picks
    each month's last day would find one on every day that it runs forward.
    """
    last = len(market.dates) - 1
    again = np.append(range(last + 1), last)
    members, cash_rate = (x if x is None else x[again] for x in (market.members, market.cash_rate))
    one_day_on = replace(
        market,
        dates=np.append(market.dates, _day_after(market)),
        fields={name: values[again] for name, values in market.fields.items()},
        scores={name: values[again] for name, values in market.scores.items()},
        members=members,
        cash_rate=cash_rate,
    )
    table = remake(one_day_on)
    table.rows, table.weights = table.rows[table.rows <= last], table.weights[table.rows <= last]
    return table


def find_look_ahead(
    remake: Callable[[Market], WeightsTable], table: WeightsTable, market: Market
) -> str | None:
    """Where a table first differs from what its rule makes without the later days, if it does."""
    for cut in _cuts(table, market).tolist():
        known, count = market.until(market.dates[cut]), table.rows.searchsorted(cut, "right")
        then = remake(known)
        if cut not in then.rows[-1:] and cut in table.on_closed_days:
            # A month that starts on a weekend has its row only once it has a price.
            then = table_so_far(remake, known)
        rows = np.union1d(then.rows, table.rows[:count])
        before, after = (_on_rows(each, rows) for each in (then, table))
        differs = (abs(before - after) > SAME_WEIGHT) | (np.isnan(before) != np.isnan(after))
        if differs.any():
            at, column = np.argwhere(differs)[0]
            was, now = (
                f"{x:.4g}".replace("nan", "none") for x in (after[at, column], before[at, column])
            )
            return (
                f"Its weight for {market.symbols[column]} on {market.dates[rows[at]]} is {was}, "
                f"but {now} once the days after {market.dates[cut]} are gone"
            )
    return None


def _day_after(market: Market) -> np.datetime64:
    """The next trading day, or just the next day if the calendar knows of none."""
    days, last = market.calendar.days, market.dates[-1]
    return days[days.searchsorted(last, "right")] if days[-1] > last else last + 1


def _on_rows(table: WeightsTable, rows: np.ndarray) -> np.ndarray:
    """The table's weights on each of `rows`, with NaN where it has no row."""
    if np.array_equal(table.rows[: len(rows)], rows):
        return table.weights[: len(rows)]
    return pd.DataFrame(table.weights, table.rows).reindex(rows).to_numpy()


def _cuts(table: WeightsTable, market: Market) -> np.ndarray:
    """The rows at which a look-ahead is likeliest to show, as many as can be afforded.

    It shows most where the weights have just changed, and a back-fill only where a price is
    missing. A cut costs as much as the days that it keeps, so on a large market most are early.
    """
    usable = (table.rows < len(market.dates) - 1) & table.weights.any(axis=1).cumsum().astype(bool)
    rows, weights = table.rows[usable], table.weights[usable]
    if not len(rows):
        return rows
    changed = rows[np.append(True, (weights[1:] != weights[:-1]).any(axis=1))]
    pool = changed if len(changed) >= MIN_CUTS else rows
    in_gaps = rows[(np.isnan(market.close)[rows] & (weights != 0)).any(axis=1)]
    always = [*in_gaps[:: 1 + len(in_gaps) // 3][:2], *changed[: MIN_CUTS // 3], pool[-1]]
    budget = max(AUDIT_MARKETS * len(market.dates), AUDIT_CELLS / len(market.symbols))
    for count in range(MAX_CUTS, MIN_CUTS // 2, -1):
        crowding = 1 + (MAX_CUTS - count) / 8
        places = np.linspace(0, 1, count, endpoint=False) ** crowding * len(pool)
        cuts = np.union1d(pool[places.astype(int)], always)
        if cuts.sum() <= budget:
            break
    return cuts
