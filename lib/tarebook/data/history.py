"""One symbol's rows on their way into a Market, and what was found in them."""

import csv
from collections.abc import Iterable
from dataclasses import dataclass, field
from io import StringIO
from typing import Any

import numpy as np

from tarebook.calendar import Calendar
from tarebook.market.market import Finding, Severity
from tarebook.text import listed

BAR = ("open", "high", "low", "close")
# What a row holds when nothing happened.
NO_ACTION = {"dividend": 0.0, "capital_gain": 0.0, "split": 1.0}
COLUMNS = (*BAR, "adj_close", "volume", "nav", *NO_ACTION)
AS_TRADED, SPLIT_ADJUSTED, TOTAL_RETURN = BASES = ("as_traded", "split_adjusted", "total_return")
CORRECTIONS_FILE = "research/corrections.csv"
CENT = 0.01


@dataclass(eq=False)
class History:
    """One symbol's columns by date. They may be the user's own arrays, so none is written to.

    `where` names its table, and `headings` are that table's own, which can tell who wrote it.
    `basis` is what its closes are, if that is known or declared. `cross_check` is a second price
    series, free of splits and made from the column `checked_by`. Days in the `explained` spans
    were accepted by the user or are already faults. `findings` do not name the symbol yet.
    """

    symbol: str
    dates: np.ndarray
    values: dict[str, np.ndarray]
    where: str
    headings: frozenset[str] = frozenset()
    basis: str | None = None
    written_close: np.ndarray = field(init=False)
    cross_check: np.ndarray | None = None
    checked_by: str = "adj_close"
    findings: list[Finding] = field(default_factory=list)
    explained: list[tuple[np.datetime64, np.datetime64]] = field(default_factory=list)

    @property
    def close(self) -> np.ndarray:
        return self.values["close"]

    @property
    def priced(self) -> np.ndarray:
        return (~np.isnan(self.close)).nonzero()[0]

    def action(self, name: str) -> np.ndarray:
        known = self.values.get(name)
        return np.full(len(self.dates), NO_ACTION[name]) if known is None else known

    def growth(self, prices: np.ndarray | None = None) -> np.ndarray:
        """What a dollar held since the close before is worth at each close; or as `prices` say."""
        worth, paid = prices, None
        if worth is None:
            worth, paid = self.close, self.values.get("dividend")
            if (split := self.values.get("split")) is not None and (split != 1).any():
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
        if np.size(rows):
            changed = np.array(self.action(name) if name in NO_ACTION else self.values[name])
            changed[rows] = value
            self.values[name] = changed

    def scale(self, names: Iterable[str], factor: Any, rows: Any = slice(None)) -> None:
        for name in self.values.keys() & names:
            self.put(name, rows, self.values[name][rows] * factor)

    def explain(self, first: int, last: int) -> None:
        self.explained.append((self.dates[first], self.dates[last]))

    def unexplained(self, rows: np.ndarray) -> np.ndarray:
        """The rows, given as numbers or as a mask, that are not yet explained."""
        rows = rows.nonzero()[0] if rows.dtype == bool else rows
        for first, last in self.explained:
            rows = rows[(self.dates[rows] < first) | (self.dates[rows] > last)]
        return rows

    def flag(self, severity: Severity, kind: str, text: str, rows: Any = None) -> None:
        """Record a finding, unless `rows` is empty. "{days}" or "{span}" in the text dates them."""
        if rows is None:
            self.findings.append(Finding(severity, kind, text))
        elif np.size(rows):
            dates = self.dates[np.unique(rows)]
            text = text.replace("{days}", listed(dates))
            text = text.replace("{span}", f"{dates[0]} to {dates[-1]}")
            self.findings.append(Finding(severity, kind, text, None, dates[0], dates[-1]))

    def doubt_basis(self, kind: str, text: str, advice: str) -> None:
        """Record a doubt about the price basis: a fault, or a warning if the basis is declared."""
        if self.basis:
            self.flag("warning", kind, text)
        else:
            self.flag("fault", kind, f"{text} {advice}")

    def fault(self, kind: str, text: str, rows: Any, fix: str) -> None:
        """Record what stops a run at a row or a span of them. The line `fix` would correct it."""
        first, last = np.min(rows), np.max(rows)
        text += (
            f"\nTo correct it, add this line to {CORRECTIONS_FILE}:\n{fix}"
            f"\nOr, if the data is true, this one:\n{self.line(first, last, 'accept')}"
        )
        self.flag("fault", kind, text, [first, last])
        self.explain(first, last)

    def fault_step(self, kind: str, text: str, row: int, factor: float, name: str) -> None:
        """A fault that is corrected by scaling the field `name` on every day before `row`."""
        before = self.priced[self.priced < row][-1]
        self.fault(kind, text, row, self.line(None, before, name, f"x{factor:.10g}"))

    def line(self, first: int | None, last: int, name: str, value: str = "") -> str:
        """A line for the corrections file. With no `first`, it runs from the start."""
        seen = f"{self.written_close[last if first is None else first]:.7g}".replace("nan", "")
        cells = [self.symbol, "" if first is None else self.dates[first], self.dates[last]]
        line = StringIO()
        csv.writer(line, lineterminator="").writerow([*cells, name, value, seen])
        return line.getvalue()

    def place_on(self, calendar: Calendar) -> None:
        """Give the history one row a trading day. An action on a closed day moves to the next."""
        first = calendar.days.searchsorted(self.dates[0])
        if not np.array_equal(calendar.days[first : first + len(self.dates)], self.dates):
            at = calendar.days.searchsorted(self.dates)
            trading = calendar.days.take(at, mode="clip") == self.dates
            text = (
                f"{calendar.code} was closed on {{days}}, so those prices were set aside. "
                "For another exchange, set calendar=."
            )
            self.flag("warning", "closed days", text, np.flatnonzero(~trading & (self.close > 0)))
            first, last = at[trading][[0, -1]] if trading.any() else (0, -1)
            self.dates = calendar.days[first : last + 1]
            rows = (at - first).clip(0, len(self.dates))
            for name, cells in self.values.items():
                # The spare last row takes what falls after the last trading day.
                placed = np.full(len(self.dates) + 1, NO_ACTION.get(name, np.nan))
                if name in NO_ACTION:
                    (np.multiply if name == "split" else np.add).at(placed, rows, cells)
                else:
                    placed[rows[trading]] = cells[trading]
                self.values[name] = placed[:-1]
        self.written_close = self.close


def rounding(adjusted: np.ndarray) -> np.ndarray:
    """How far off a yield read from these prices can be, where they are in whole cents."""
    return np.where(adjusted.round(2) == adjusted, 2 * CENT / adjusted, 0.0)


def runs(marked: np.ndarray) -> np.ndarray:
    """A row for each run of True: where it starts, and where the next False is."""
    padded = np.concatenate([[False], marked, [False]])
    return (padded[1:] != padded[:-1]).nonzero()[0].reshape(-1, 2)


def gaps(close: np.ndarray) -> list[tuple[int, int]]:
    """The first row of each gap between two prices, and the row of the price that ends it."""
    return [(first, end) for first, end in runs(np.isnan(close)) if first and end < len(close)]
