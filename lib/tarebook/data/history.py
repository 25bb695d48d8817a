"""One symbol's rows on their way into a Market, and what was found in them."""

import csv
from collections.abc import Iterable
from dataclasses import dataclass, field
from io import StringIO
from typing import Any, NamedTuple

import numpy as np

from tarebook.calendar import Calendar
from tarebook.market.market import Finding, Severity
from tarebook.text import listed

BAR = ("open", "high", "low", "close")
# What a row holds when nothing happened.
NO_ACTION = {"dividend": 0.0, "capital_gain": 0.0, "split": 1.0}
AS_TRADED, SPLIT_ADJUSTED, TOTAL_RETURN = BASES = ("as_traded", "split_adjusted", "total_return")
CORRECTIONS_FILE = "research/corrections.csv"
CENT = 0.01


class Fix(NamedTuple):
    """A line of the corrections file. With no `first`, it runs from the start."""

    first: int | None
    last: int
    field: str
    value: str


@dataclass(eq=False)
class History:
    """One symbol's columns by date. They may be the user's own arrays, so none is written to.

    `where` names its table, and `headings` are that table's own, which can tell who wrote it.
    `basis` is what its closes are, if that is known or declared. `cross_check` is a second price
    series, free of splits, against which the first is checked. Days in the `explained` spans were
    accepted by the user or are already faults. `findings` do not name the symbol yet.
    """

    symbol: str
    dates: np.ndarray
    values: dict[str, np.ndarray]
    where: str
    headings: frozenset[str] = frozenset()
    basis: str | None = None
    written_close: np.ndarray | None = None
    cross_check: np.ndarray | None = None
    traded_column: str = "close"
    findings: list[Finding] = field(default_factory=list)
    explained: list[tuple[np.datetime64, np.datetime64]] = field(default_factory=list)

    @property
    def close(self) -> np.ndarray:
        return self.values["close"]

    @property
    def priced(self) -> np.ndarray:
        return np.flatnonzero(~np.isnan(self.close))

    def action(self, name: str) -> np.ndarray:
        known = self.values.get(name)
        return np.full(len(self.dates), NO_ACTION[name]) if known is None else known

    def growth(self, prices: np.ndarray | None = None) -> np.ndarray:
        """What a dollar held since the close before is worth at each close; or as `prices` say."""
        worth, paid = prices, None
        if worth is None:
            worth, paid = self.close, self.values.get("dividend")
            if (split := self.values.get("split")) is not None:
                shares = split.cumprod()
                worth, paid = worth * shares, None if paid is None else paid * shares / split
        gaps = np.isnan(self.close).any()
        rows = self.priced if gaps else slice(None)
        worth = worth[rows]
        after = worth[1:]
        if paid is not None:
            after = after + (np.diff(paid.cumsum()[rows]) if gaps else paid[1:])
        growth = np.full(len(self.dates), np.nan)
        growth[self.priced[1:] if gaps else slice(1, None)] = after / worth[:-1]
        return growth

    def put(self, name: str, rows: Any, value: Any) -> None:
        changed = np.array(self.action(name) if name in NO_ACTION else self.values[name])
        changed[rows] = value
        self.values[name] = changed

    def scale(self, names: Iterable[str], factor: Any, rows: Any = slice(None)) -> None:
        for name in self.values.keys() & names:
            self.put(name, rows, self.values[name][rows] * factor)

    def unexplained(self, rows: np.ndarray) -> np.ndarray:
        """The rows, given as numbers or as a mask, that are not yet explained."""
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        for first, last in self.explained:
            rows = rows[(self.dates[rows] < first) | (self.dates[rows] > last)]
        return rows

    def flag(self, severity: Severity, kind: str, text: str, rows: Any = None) -> None:
        """Record a finding, unless `rows` is empty. "{days}" in the text lists their dates."""
        if rows is None:
            self.findings.append(Finding(severity, kind, text))
        elif np.size(rows):
            dates = self.dates[np.atleast_1d(rows)]
            text = text.replace("{days}", listed(dates))
            self.findings.append(Finding(severity, kind, text, None, dates[0], dates[-1]))

    def doubt_basis(self, kind: str, text: str, advice: str) -> None:
        """Record a doubt about the price basis: a fault, or a warning if the basis is declared."""
        if self.basis:
            self.flag("warning", kind, text)
        else:
            self.flag("fault", kind, f"{text} {advice}")

    def fault(self, kind: str, text: str, first: int, last: int, fix: Fix) -> None:
        """Record what stops a run, with the line that corrects it and the one that accepts it."""
        text += (
            f"\nTo correct it, add this line to {CORRECTIONS_FILE}:\n{self.line(fix)}"
            f"\nOr, if the data is true, this one:\n{self.line(Fix(first, last, 'accept', ''))}"
        )
        self.flag("fault", kind, text, [first, last])
        self.explained.append((self.dates[first], self.dates[last]))

    def line(self, fix: Fix) -> str:
        assert self.written_close is not None
        first = "" if fix.first is None else self.dates[fix.first]
        seen = f"{self.written_close[fix.last if fix.first is None else fix.first]:.7g}"
        cells = [self.symbol, first, self.dates[fix.last], fix.field, fix.value]
        line = StringIO()
        csv.writer(line, lineterminator="").writerow([*cells, seen.replace("nan", "")])
        return line.getvalue()

    def place_on(self, calendar: Calendar) -> None:
        """Give the history one row a trading day. An action on a closed day moves to the next."""
        first = calendar.days.searchsorted(self.dates[0])
        if not np.array_equal(calendar.days[first : first + len(self.dates)], self.dates):
            trading = np.isin(self.dates, calendar.days)
            text = (
                f"{calendar.code} was closed on {{days}}, so those prices were set aside. "
                "For another exchange, set calendar=."
            )
            self.flag("warning", "closed days", text, np.flatnonzero(~trading & (self.close > 0)))
            days = (
                calendar.between(*self.dates[trading][[0, -1]]) if trading.any() else self.dates[:0]
            )
            rows = days.searchsorted(self.dates)
            for name, cells in self.values.items():
                # The spare last row takes what falls after the last trading day.
                placed = np.full(len(days) + 1, NO_ACTION.get(name, np.nan))
                if name in NO_ACTION:
                    (np.multiply if name == "split" else np.add).at(placed, rows, cells)
                else:
                    placed[rows[trading]] = cells[trading]
                self.values[name] = placed[:-1]
            self.dates = days
        self.written_close = self.close


def rounding(adjusted: np.ndarray) -> np.ndarray:
    """How far off a yield read from these prices can be, where they are in whole cents."""
    return np.where(adjusted.round(2) == adjusted, 2 * CENT / adjusted, 0.0)


def runs(marked: np.ndarray) -> np.ndarray:
    """Where each run of True starts, and where the next False is."""
    return np.flatnonzero(np.diff(marked, prepend=False, append=False)).reshape(-1, 2).T


def gaps(close: np.ndarray) -> list[tuple[int, int]]:
    """The first row of each gap between two prices, and the row of the price that ends it."""
    return [(first, end) for first, end in runs(np.isnan(close)).T if first and end < len(close)]
