"""A loaded market: day-by-symbol arrays of as-traded prices, and what is known about them."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from tarebook.calendar import Calendar, DateLike, as_day
from tarebook.errors import DataError
from tarebook.market.actions import NO_ACTIONS, Actions, carry_forward, compound
from tarebook.text import counted, listed, with_notes

PRICE_FIELDS = ("open", "high", "low", "close", "nav")
FIELDS = (*PRICE_FIELDS, "volume")
WARNINGS_SHOWN = 5


@dataclass(frozen=True)
class Finding:
    """Something a reader of results should know about the data. A "fault" stops a run.

    `message` stands alone: it names its symbol and dates and, for a fault, the fix. It concerns
    the days from `date` to `last`.
    """

    severity: Literal["note", "warning", "corrected", "fault"]
    kind: str
    message: str
    symbol: str | None = None
    date: np.datetime64 | None = None
    last: np.datetime64 | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Market:
    """Made by `tb.load`. Rows are consecutive days of `calendar`; NaN means no price.

    `fields` always has "close", and each is a C-ordered float64 array that nothing writes to.
    A score has a column a symbol, or a single one for all. `cash_rate` is the annual rate, as a
    fraction, that cash earns on each day.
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

    def __repr__(self) -> str:
        label = "SIMULATED data, " if self.simulated else ""
        snapshot = f", snapshot {self.snapshot}" if self.snapshot else ""
        return (
            f"{label}{self.source}{snapshot}: {counted(self._symbols_priced, 'symbol')}, "
            f"{len(self.dates):,} days from {self.dates[0]} to {self.dates[-1]}"
        )

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        """In Jupyter, what the checks found shows as soon as the prices are loaded."""
        printer.text(with_notes(repr(self), notes=self.notes[1:]))

    @property
    def notes(self) -> list[str]:
        """The data's name, and all that was found in it but the later warnings."""
        warnings = [finding for finding in self.findings if finding.severity == "warning"]
        lines = [f"Data: {self!r}."]
        lines += [finding.message for finding in self.findings if finding.severity != "warning"]
        lines += [finding.message for finding in warnings[:WARNINGS_SHOWN]]
        if len(warnings) > WARNINGS_SHOWN:
            lines.append(
                f"{len(warnings) - WARNINGS_SHOWN:,} more warnings are in market.findings."
            )
        return lines

    @property
    def close(self) -> np.ndarray:
        return self.fields["close"]

    @property
    def days_per_year(self) -> int:
        return self.calendar.days_per_year

    @cached_property
    def _symbols_priced(self) -> int:
        """A universe's names may have a column and no price."""
        return int((~np.isnan(self.close).all(axis=0)).sum())

    @cached_property
    def index(self) -> pd.DatetimeIndex:
        return pd.DatetimeIndex(self.dates.astype("datetime64[us]"), name="date")

    def table(self, name: str = "close") -> pd.DataFrame:
        """A copy of one field as traded, with a column a symbol."""
        return pd.DataFrame(self.fields[name], self.index, list(self.symbols), copy=True)

    def total_return(self, name: str = "close") -> pd.DataFrame:
        """A price field with splits and distributions reinvested from the first day on."""
        return self.table(name) * (1.0 if self.return_factor is None else self.return_factor)

    @cached_property
    def carried(self) -> tuple[np.ndarray, Actions]:
        """What a backtest books: a mark for every cell, and actions that include delistings."""
        return carry_forward(self.close, self.actions)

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
        """SHA-256 of everything that can change a result."""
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
        """Only these symbols, in this order, and by default only the span that they cover."""
        wanted = tuple(dict.fromkeys([symbols] if isinstance(symbols, str) else symbols))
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
            actions=actions.take(actions.column >= 0),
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
        return replace(
            self,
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
