"""How a book stands: its NAV against the expected one, its criteria, and what needs attention."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sqlite_utils import Database

from tarebook import clock
from tarebook.calendar import Calendar, get_calendar
from tarebook.errors import TarebookError
from tarebook.shadow import criteria, store
from tarebook.shadow.checks import check_book
from tarebook.shadow.old_step.sizing import CASH_SHORT
from tarebook.shadow.records import CATCH_UP, Inputs, State
from tarebook.workspace.exit_criteria import ExitCriteria

# Targets that differ by more than this share of NAV were decided on different data.
SAME_TARGET = 0.01
# Paying a rebalance's costs shrinks its buys by less than this share of NAV.
ROUTINE_SHORTFALL = 0.01
MAX_FAILURES = 3

_RUNS = """
    SELECT run.date, outcome, coalesce(rebalance, '') AS rebalance, coalesce(due, '') AS due,
        coalesce(message, '') AS message, coalesce(unfilled, '') AS unfilled,
        coalesce(traded_value, 0) AS traded_value, coalesce(quoted_value, 0) AS quoted_value,
        coalesce(slippage, 0) AS slippage
    FROM cycle_inputs run LEFT JOIN snapshots ON cycle = id ORDER BY id"""
_LAST_RUN = """
    SELECT snapshots.date, nav, cash, source, expected_nav, inputs
    FROM cycle_inputs JOIN snapshots ON cycle = id ORDER BY id DESC LIMIT 1"""
_DIVIDENDS = """
    SELECT date, total(cash) FROM expected_actions
    WHERE reason IN ('distribution', 'split') GROUP BY date"""
_TARGETS = """
    SELECT run.date, run.targets, expected.targets
    FROM expected_states expected JOIN cycle_inputs run USING (date)
    WHERE run.targets != expected.targets"""


class Status:
    """`nav` is as last marked. `expected_nav` is at the last official close, as are `closes`."""

    def __init__(self, path: Path, db: Database) -> None:
        self.path, self.state, self.runs = path, store.last_state(db), _frame(db, _RUNS)
        self.name, self.kind = store.name_and_kind(db)
        seeded = next(db.query("SELECT * FROM seed"), {})
        last = next(db.query(_LAST_RUN), {})
        self.seed, self.first_day = seeded.get("seed"), seeded.get("date")
        self.sleeves = [tuple(sleeve) for sleeve in json.loads(seeded.get("sleeves", "[]"))]
        self.last_day, self.nav, self.cash = (last.get(key) for key in ("date", "nav", "cash"))
        self.expected_nav, self.data = last.get("expected_nav"), last.get("source", "")
        self.simulated = self.data.startswith("SIMULATED")
        self.days = self.runs.date[self.runs.outcome == store.OK].nunique()
        self.missed_days = int((self.runs.outcome == store.MISSED).sum())
        self.fills = _frame(db, "SELECT * FROM fills")
        self.actions = _frame(db, "SELECT * FROM actions").drop(columns="cycle")
        self.closes, self.cuts = _closes(db, self.kind), _cuts(db)
        self.not_traded = self.cuts.groupby("reason", sort=False).value.sum().to_dict()
        self.idle_days: list[str] = []
        self.causes = [
            x for x in criteria.CAUSES if x != criteria.UNPAID or self.kind == store.PAPER
        ]
        owed = self.state and self.state.owed
        self.rebalances = criteria.rebalance_log(self.runs, owed.due if owed else None)
        failures = criteria.unhandled_failures(self.runs)[-MAX_FAILURES:].itertuples()
        self.attention = [f"The run of {x.date} {x.outcome}: {x.message}" for x in failures]
        counts = self.kind != store.REHEARSAL
        if self.state:
            if counts:
                self._add_idle_days(get_calendar(seeded["calendar"]), seeded["every"])
            inputs = Inputs.model_validate_json(last["inputs"])
            self.attention += _notes(self.state, inputs, self.rebalances)
            self.attention += [
                f"Not traded, {reason}: ${lost.value.sum():,.2f} of {', '.join(lost.symbol)}."
                for reason, lost in self.cuts[self.cuts.date == self.last_day].groupby("reason")
            ]
        goal = ExitCriteria.model_validate_json(seeded.get("criteria", "{}"))
        counted = self.runs if counts else self.runs[:0]
        self.criteria = criteria.score(goal, counted, self.seed or 1, self.closes, self.rebalances)
        self.criteria_met = all(entry.state == criteria.MET for entry in self.criteria)
        self.beyond_repair = criteria.beyond_repair(counted, self.rebalances if counts else {})

    @property
    def positions(self) -> pd.DataFrame:
        held, marks = (self.state.positions, self.state.marks) if self.state else ({}, {})
        rows = [(name, shares, marks[name], shares * marks[name]) for name, shares in held.items()]
        table = pd.DataFrame(rows, columns=["symbol", "shares", "price", "value"])
        return table.assign(weight=table.value / (self.nav or 1)).set_index("symbol")

    def as_dict(self) -> dict[str, Any]:
        plain = "name kind data seed first_day last_day days missed_days nav expected_nav cash"
        close = [{"date": day.date(), **row} for day, row in self.closes[-1:].iterrows()]
        return {
            "book": str(self.path),
            **{key: getattr(self, key) for key in plain.split()},
            "last_close": close[0] if close else None,
            "positions": self.positions.shares.to_dict(),
            "rebalances": self.rebalances,
            "criteria": [criterion._asdict() for criterion in self.criteria],
            "criteria_met": self.criteria_met,
            "beyond_repair": self.beyond_repair,
            "not_traded": self.not_traded,
            "attention": self.attention,
        }

    def _add_idle_days(self, calendar: Calendar, every: str) -> None:
        """A book that has stopped running has not recorded what it is missing."""
        idle = calendar.between(str(self.last_day), calendar.last_closed_day(clock.now()))[1:]
        self.idle_days = idle.astype(str).tolist()
        if len(idle):
            self.attention.append(f"Days missed since the run of {self.last_day}: {len(idle)}.")
        for day in np.intersect1d(idle, calendar.rebalance_days(every)).astype(str).tolist():
            last, fate = max(self.rebalances.items())
            if fate == criteria.OWED:
                self.rebalances[last] = criteria.LAPSED
            self.rebalances[day] = criteria.OWED


def read_status(path: Path | str) -> Status:
    """A book whose rows were edited has no status: that is an error."""
    if store.is_blank(path := Path(path)):
        raise TarebookError(f"{path} has no run yet. `tarebook shadow` adds one.")
    with store.read_book(path) as db:
        db.execute("BEGIN")
        check_book(db, None)
        return Status(path, db)


def _closes(db: Database, kind: str) -> pd.DataFrame:
    revised = {day for day, *pair in db.execute(_TARGETS) if _differ(*map(json.loads, pair))}
    book, expected, equal = (
        _frame(db, f"SELECT * FROM {prefix}closes").set_index("date")
        for prefix in ("", store.EXPECTED, store.EQUAL)
    )
    dividends = dict(db.execute(_DIVIDENDS).fetchall()) if kind == store.PAPER else {}
    expected["unpaid"] = np.cumsum([dividends.get(day, 0.0) for day in expected.index])
    closes = criteria.split_gap(book, expected, revised)
    return closes.assign(equal_weight_nav=equal.nav[: len(closes)].to_numpy(float))


def _notes(state: State, inputs: Inputs, rebalances: dict[str, str]) -> list[str]:
    """What the last run left for the user to look at."""
    notes = [note.rstrip(".") + "." for note in inputs.notes]
    if missed := inputs.dates[:-1]:
        notes.append(f"Days missed before this run: {len(missed)}, from {missed[0]}.")
    day, fate = max(rebalances.items())
    if fate not in (criteria.FIRED, criteria.LATE) or inputs.rebalance == CATCH_UP:
        legs = f" ({', '.join(state.owed.unfilled)} did not trade)" if state.owed else ""
        notes.append(f"The rebalance due on {day}: {fate}{legs}.")
    notes += [str(entry) for entry in inputs.adjustments if entry.shares or entry.cash]
    if state.breaker.tripped:
        notes.append(f"The {state.breaker.tripped} has tripped, so the book only sells.")
    if not state.positions:
        notes.append("The book holds nothing but cash.")
    return notes


def _cuts(db: Database) -> pd.DataFrame:
    """The dollars that were refused or left unfilled, but for the routine room made for costs."""
    rows = []
    for text, cuts in db.execute("SELECT state, cuts FROM snapshots WHERE cuts != '[]'"):
        state = State.model_validate_json(text)
        lost = [
            (state.day, symbol, reason, abs(shares) * state.marks.get(symbol, 0.0))
            for symbol, shares, reason in json.loads(cuts)
        ]
        short = sum(value for *_, reason, value in lost if reason == CASH_SHORT)
        routine = short <= ROUTINE_SHORTFALL * state.nav
        rows += [row for row in lost if not (routine and row[2] == CASH_SHORT)]
    return pd.DataFrame(rows, columns=["date", "symbol", "reason", "value"])


def _differ(one: dict[str, float], other: dict[str, float]) -> bool:
    return any(abs(one.get(x, 0) - other.get(x, 0)) > SAME_TARGET for x in one | other)


def _frame(db: Database, query: str) -> pd.DataFrame:
    rows = db.execute(query)
    return pd.DataFrame(rows.fetchall(), columns=[column[0] for column in rows.description])
