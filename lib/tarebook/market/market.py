"""A loaded market: day-by-symbol arrays of as-traded prices, and what is known about them."""

import hashlib
import re
from collections import ChainMap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from tarebook.calendar import TRADING_DAYS_PER_YEAR, Calendar, DateLike, as_day
from tarebook.errors import DataError
from tarebook.market.actions import (
    DELISTED_AFTER_DAYS,
    NO_ACTIONS,
    Actions,
    carry_forward,
    compound,
    last_priced,
)
from tarebook.market.symbols import FORMER, spelled_as, ticker_of
from tarebook.text import counted, listed, with_notes

PRICE_FIELDS = ("open", "high", "low", "close", "nav")
FIELDS = (*PRICE_FIELDS, "volume")
# A score that is carried forward gets a second field of this name: NaN except where a value is new.
NEW = "{}:new"
# How long after its last date a cash rate still counts as known.
RATE_LASTS = np.timedelta64(92, "D")
# The share of a list that must leave each year to show that it was not drawn from survivors.
# The S&P 500 loses over twice as many.
MIN_LEAVING = 0.02

# Set in the attrs of a table whose prices leave out its market's splits and dividends.
AS_TRADED_MARK = "as traded"

Severity = Literal["note", "warning", "corrected", "fault"]
# The library's own members, which tab completion leaves out.
_INNER = {
    *("by_symbol", "carried", "cash_earns", "delisting_wait", "halted", "may_be_survivors"),
    *("noting", "own_scores", "rate_known", "rated", "require_sound", "return_factor"),
    *("columns", "split_factor", "unpriced_members"),
}


@dataclass(frozen=True)
class Finding:
    """Something a reader of results should know about the data. A "fault" stops a run.

    `message` stands alone: it names its symbol and dates and, for a fault, the fix. It concerns
    the days from `date` to `last`, and the stored scores `series` if it is about those.
    """

    severity: Severity
    kind: str
    message: str
    symbol: str | None = None
    date: np.datetime64 | None = None
    last: np.datetime64 | None = None
    series: str | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Market:
    """Made by `tb.load`. Rows are consecutive days of `calendar`; NaN means no price.

    `fields` always has "close", and each is a C-ordered float64 array that nothing writes to.
    A score has a column a symbol, or a single one for all. `cash_rate` is the annual rate, as a
    fraction, that cash earns on each day, and `rated` the first and last day on which it is known.
    `as_of` is the day on which the list of names was drawn. `unpriced_members` counts the past
    members that the data lacks. The `halted` symbols lack a price on the last day, and are known
    to trade again.

    >>> market = tb.load("sample")
    >>> market.total_return()["AAPL"].plot()
    """

    dates: np.ndarray
    symbols: tuple[str, ...]
    fields: Mapping[str, np.ndarray]
    calendar: Calendar
    actions: Actions = NO_ACTIONS
    scores: Mapping[str, np.ndarray] = field(default_factory=dict)
    members: np.ndarray | None = None
    sectors: Mapping[str, str] = field(default_factory=dict)
    cash_rate: np.ndarray | None = None
    findings: tuple[Finding, ...] = ()
    source: str = "a table"
    snapshot: str | None = None
    simulated: bool = False
    rated: tuple[np.datetime64, np.datetime64] | None = None
    as_of: np.datetime64 | None = None
    unpriced_members: int = 0
    halted: frozenset[str] = frozenset()
    cash_earns: str = "nothing"

    def __repr__(self) -> str:
        label = "SIMULATED data, " if self.simulated else ""
        snapshot = f", snapshot {self.snapshot}" if self.snapshot else ""
        return (
            f"{label}{self.source}{snapshot}: {counted(self._symbols_priced, 'symbol')}, "
            f"{len(self.dates):,} days from {self.dates[0]} to {self.dates[-1]}"
        )

    def __dir__(self) -> list[str]:
        return [name for name in super().__dir__() if name not in _INNER]

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        """In Jupyter, what the checks found shows as soon as the prices are loaded."""
        printer.text(with_notes(repr(self), notes=self.notes[1:]))

    @property
    def notes(self) -> list[str]:
        """The data's name, and each kind of thing that was found in it."""
        return [f"Data: {self!r}.", *grouped(self.findings)]

    @property
    def close(self) -> np.ndarray:
        return self.fields["close"]

    @property
    def days_per_year(self) -> int:
        return self.calendar.days_per_year

    @property
    def delisting_wait(self) -> int:
        """The rows without a price after which a name is delisted: two weeks on any calendar."""
        return max(round(DELISTED_AFTER_DAYS * self.days_per_year / TRADING_DAYS_PER_YEAR), 1)

    @property
    def own_scores(self) -> tuple[str, ...]:
        """The scores that the user gave, as opposed to a model's stored ones."""
        return tuple(name for name in self.scores if NEW.format(name) in self.scores)

    @property
    def cash_returns(self) -> np.ndarray:
        """What a dollar of cash earns on each day."""
        rate = np.zeros(len(self.dates)) if self.cash_rate is None else self.cash_rate
        return np.power(1 + rate, 1 / self.days_per_year) - 1

    @property
    def rate_known(self) -> np.ndarray:
        """On which days the cash rate is known. With `cash_rate=0` it never is."""
        if self.rated is None:
            return np.full(len(self.dates), self.cash_rate is not None)
        return (self.dates >= self.rated[0]) & (self.dates <= self.rated[1])

    @property
    def rates(self) -> pd.Series | int:
        """The changes of the cash rate, in the form that `tb.load(cash_rate=)` takes back."""
        if self.cash_rate is None or not (known := self.rate_known).any():
            return 0
        rates = pd.Series(self.cash_rate, self.index - pd.Timedelta(days=1))[known]
        newest = rates.index[-1] if known[-1] or not self.rated else self.rated[1] - RATE_LASTS
        return rates[(rates.diff() != 0) | (rates.index == newest)]

    def may_be_survivors(self, start: DateLike) -> bool:
        """Whether the list may have been drawn with hindsight, for a run that begins on `start`.

        It was not if it was drawn by then, or if its names really come and go. But it is a list of
        survivors whenever most of the members that left have no prices.
        """
        held = self.close if self.members is None else np.where(self.members, self.close, np.nan)
        last_held, last = last_priced(held), last_priced(self.close)
        left, ended = (
            (last_held >= 0) & (row + self.delisting_wait < len(held)) for row in (last_held, last)
        )
        if self.unpriced_members > left.sum():
            return True
        if self.as_of is not None and self.as_of <= as_day(start):
            return False
        # Survivors can drop out of a screen too, and one or two dead tickers are in any list.
        names = (~np.isnan(held)).sum(axis=1)
        # Many that end together show only where a file ends, so no month counts for over a year.
        months = self.dates[last[ended]].astype("datetime64[M]")
        leavers = np.unique_counts(months).counts.clip(max=max(MIN_LEAVING * names.max(), 1))
        return bool(leavers.sum() <= max(MIN_LEAVING * names.sum() / self.days_per_year, 2))

    @cached_property
    def _symbols_priced(self) -> int:
        """How many symbols have any price. A universe may add columns that have none."""
        return int((~np.isnan(self.close).all(axis=0)).sum())

    @cached_property
    def columns(self) -> dict[str, int]:
        """Each symbol's column in the arrays."""
        return {symbol: column for column, symbol in enumerate(self.symbols)}

    @cached_property
    def index(self) -> pd.DatetimeIndex:
        return pd.DatetimeIndex(self.dates.astype("datetime64[us]"), name="date")

    def table(self, name: str = "close") -> pd.DataFrame:
        """A copy of a field as traded, of a score, or of "member", with a column a symbol.

        These prices drop at every split and dividend. For returns, use `total_return()`.
        """
        member = {"member": True if self.members is None else self.members}
        known = ChainMap[str, Any](member, self.scores, self.fields)  # type: ignore[arg-type]
        if name not in known:
            raise DataError(f"{self.source} has no {name!r}. It has {', '.join(known)}.")
        values = np.broadcast_to(known[name], self.close.shape)
        table = pd.DataFrame(values, self.index, list(self.symbols), copy=True)
        if name == "close" and len(self.actions.row):
            table.attrs[AS_TRADED_MARK] = True
        return table

    def total_return(self, name: str = "close") -> pd.DataFrame:
        """A price field with splits and distributions reinvested from the first day on."""
        factor = 1.0 if self.return_factor is None else self.return_factor
        return pd.DataFrame(self.fields[name] * factor, self.index, list(self.symbols))

    def save(self, path: Any) -> None:
        """Write all of this market to a Parquet file, from which `tb.load` gives it back.

        >>> market.save("market.parquet")
        """
        from tarebook.market.saved import to_table

        if not str(path).lower().endswith(".parquet"):
            raise DataError(
                f"A market is saved as Parquet, so {path} must end in .parquet. For a spreadsheet, "
                "use market.total_return().to_csv(...)."
            )
        to_table(self).to_parquet(path)

    def noting(self, *findings: Finding) -> "Market":
        return replace(self, findings=(*self.findings, *findings))

    def by_symbol(self, table: pd.DataFrame, fill: float = np.nan) -> pd.DataFrame:
        """A dated table with its columns spelled as `symbols` are. Unknown ones stay as they were.

        Rows from before a ticker was reused go to the company that had it then, and leave `fill`.
        """
        table = table.set_axis(spelled_as(table, self.symbols), axis=1)
        if not table.columns.is_unique:
            twice = table.columns[table.columns.duplicated()][0]
            raise DataError(f"The table has two columns for {twice}. Keep one.")
        for former in sorted(symbol for symbol in self.symbols if FORMER in symbol):
            ticker, _, last = former.partition(FORMER)
            if ticker in table and former not in table:
                then = table.index <= last
                table[former] = table[ticker].where(then, fill)
                table[ticker] = table[ticker].mask(then, fill)
        return table

    @cached_property
    def carried(self) -> tuple[np.ndarray, Actions]:
        """What a backtest books: a mark for every cell, and actions that include delistings."""
        halted = [column for column, symbol in enumerate(self.symbols) if symbol in self.halted]
        return carry_forward(self.close, self.actions, self.delisting_wait, halted)

    @cached_property
    def return_factor(self) -> np.ndarray | None:
        """What one first-day share has become, with distributions reinvested; None if always 1."""
        row, column, ratio, cash = self.actions
        if not len(row):
            return None
        return compound(self.actions, ratio + cash / self.carried[0][row, column], self.close.shape)

    @cached_property
    def split_factor(self) -> np.ndarray | None:
        """What one first-day share has become through splits alone; None if always 1."""
        if (self.actions.ratio == 1).all():
            return None
        return compound(self.actions, self.actions.ratio, self.close.shape)

    @cached_property
    def fingerprint(self) -> str:
        """SHA-256 of the arrays, symbols, sectors and calendar code, to tell data sets apart."""
        named = {**self.fields, **self.scores, "members": self.members, "rate": self.cash_rate}
        present = {name: array for name, array in sorted(named.items()) if array is not None}
        labels = (self.symbols, self.calendar.code, list(present), sorted(self.sectors.items()))
        digest = hashlib.sha256(repr(labels).encode())
        for array in (self.dates.astype("int64"), *self.actions, *present.values()):
            digest.update(canonical(array).tobytes())
        return digest.hexdigest()

    def require_sound(self) -> None:
        """Stop if trading on this data would book a false gain or loss."""
        faults = [finding.message for finding in self.findings if finding.severity == "fault"]
        if faults:
            raise DataError("\n".join([f"{self.source} cannot be traded as it is.", *faults]))

    def select(self, symbols: Iterable[str], *, trim: bool = True) -> "Market":
        """Only these symbols, in this order, and by default only the span that they cover.

        The earlier companies of a reused ticker come with it, after the rest.
        """
        named = dict.fromkeys([symbols] if isinstance(symbols, str) else symbols)
        wanted = (*named, *(x for x in self.symbols if x not in named and ticker_of(x) in named))
        if wanted == self.symbols:
            return self
        columns = pd.Index(self.symbols).get_indexer(wanted)
        absent = [symbol for symbol, column in zip(wanted, columns, strict=True) if column < 0]
        if absent or not wanted:
            raise DataError(
                f"{self.source} has no prices for {listed(absent) or 'an empty list'}. "
                f"It has {listed(self.symbols, 20)}."
            )
        moved_to = np.full(len(self.symbols), -1)
        moved_to[columns] = range(len(columns))
        actions = self.actions._replace(column=moved_to[self.actions.column])
        kept = {None, *wanted}
        market = replace(
            self,
            symbols=wanted,
            fields={name: array.take(columns, 1) for name, array in self.fields.items()},
            scores={
                name: array if array.shape[1] == 1 else array.take(columns, 1)
                for name, array in self.scores.items()
            },
            actions=actions.take(actions.column >= 0).in_order(),
            members=None if self.members is None else self.members.take(columns, 1),
            sectors={name: sector for name, sector in self.sectors.items() if name in kept},
            findings=tuple(finding for finding in self.findings if finding.symbol in kept),
        )
        priced = self.dates[~np.isnan(market.close).all(axis=1)]
        return market.between(priced[0], priced[-1]) if trim and len(priced) else market

    def between(self, first: DateLike | None, last: DateLike | None) -> "Market":
        """Only the days from `first` to `last`, both included. None leaves that end open."""
        last = None if last is None else _last_day(last)
        start = 0 if first is None else int(self.dates.searchsorted(as_day(first)))
        end = len(self.dates) if last is None else self.dates.searchsorted(last, "right")
        if start >= end:
            raise DataError(f"No day lies from {first or 'the start'} to {last} in {self!r}.")
        if end - start == len(self.dates):
            return self
        rows = slice(start, end)
        actions = self.actions.take((self.actions.row >= start) & (self.actions.row < end))
        paused = np.flatnonzero(np.isnan(self.close[end - 1]))
        resuming = paused[~np.isnan(self.close[end:, paused]).all(axis=0)]
        return replace(
            self,
            halted=self.halted.union(self.symbols[column] for column in resuming),
            dates=self.dates[rows],
            fields={name: array[rows] for name, array in self.fields.items()},
            scores={name: array[rows] for name, array in self.scores.items()},
            actions=actions._replace(row=actions.row - start),
            members=None if self.members is None else self.members[rows],
            cash_rate=None if self.cash_rate is None else self.cash_rate[rows],
            # An earlier finding may run on into these days, so only later ones are dropped.
            findings=tuple(
                finding
                for finding in self.findings
                if finding.date is None or finding.date <= self.dates[end - 1]
            ),
        )

    def until(self, last: DateLike) -> "Market":
        """The market as it stood at the close of `last`."""
        return self.between(None, last)


def grouped(findings: Iterable[Finding], where: str = "see market.findings") -> list[str]:
    """The findings' messages, with those of one kind about single symbols said once."""
    kinds: dict[Any, list[Finding]] = {}
    for finding in findings:
        kind = (finding.severity, finding.kind) if finding.symbol else finding
        kinds.setdefault(kind, []).append(finding)
    lines = []
    for first, *others in kinds.values():
        symbols = listed(dict.fromkeys(finding.symbol for finding in others))
        # A message of several lines ends with one that is to be pasted.
        space = "\n" if "\n" in first.message else " "
        more = f"{space}({len(others):,} more of this kind, for {symbols}: {where}.)"
        lines.append(first.message + (more if others else ""))
    return lines


def canonical(values: np.ndarray) -> np.ndarray:
    """Floats in which equal values have equal bytes: no negative zero, and one kind of NaN."""
    return np.where(np.isnan(values), np.nan, values + 0.0)


def _last_day(last: DateLike) -> np.datetime64:
    """A year or a month on its own, such as "2020" or "2020-06", runs to its end, as in pandas."""
    period = re.fullmatch(r"\d{4}(-\d\d?)?", str(last))
    if period is None:
        return as_day(last)
    following = as_day(period[0]).astype("datetime64[M]" if period[1] else "datetime64[Y]") + 1
    return following.astype("datetime64[D]") - 1
