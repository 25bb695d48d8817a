"""How a book stands: its NAV against the expected one, its criteria, and what needs attention."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from sqlite_utils import Database

from tarebook.book.sizing import CASH_SHORT
from tarebook.calendar import get_calendar
from tarebook.data import clock
from tarebook.errors import TarebookError
from tarebook.shadow import criteria, store
from tarebook.shadow.checks import check_book
from tarebook.shadow.criteria import Criterion
from tarebook.shadow.records import CATCH_UP, Inputs, State
from tarebook.workspace.exit_criteria import ExitCriteria

# Targets that differ by more than this share of NAV were decided on different data.
SAME_TARGET = 0.01
# Paying a rebalance's costs shrinks its buys by less than this share of NAV.
ROUTINE_SHORTFALL = 0.01
MAX_NOTES = 20

_RUNS = """
    SELECT run.date, outcome, coalesce(rebalance, '') AS rebalance, coalesce(due, '') AS due,
        coalesce(message, '') AS message, coalesce(unfilled, '') AS unfilled,
        traded_value, quoted_value, slippage
    FROM cycle_inputs run LEFT JOIN snapshots ON cycle = id ORDER BY id"""
_LAST_RUN = """
    SELECT source, expected_nav, inputs, cuts
    FROM cycle_inputs JOIN snapshots ON cycle = id ORDER BY id DESC LIMIT 1"""
_TARGETS = """
    SELECT run.date, run.targets, expected.targets
    FROM expected_states expected JOIN cycle_inputs run USING (date)
    WHERE run.targets != expected.targets"""


@dataclass
class Status:
    """`nav` is as last marked. `expected_nav` is at the last official close, as are `closes`."""

    path: Path
    name: str
    kind: str
    seed: float | None
    sleeves: list[tuple[str, float]]
    data: str
    state: State | None
    expected_nav: float | None
    closes: pd.DataFrame
    runs: pd.DataFrame
    fills: pd.DataFrame
    actions: pd.DataFrame
    rebalances: dict[str, str]
    criteria: list[Criterion]
    attention: list[str]

    @property
    def dates(self) -> list[str]:
        """The days that were run."""
        return self.runs.date[self.runs.outcome == store.OK].unique().tolist()

    days = property(lambda self: len(self.dates))
    first_day = property(lambda self: min(self.dates, default=None))
    last_day = property(lambda self: self.state and self.state.day)
    nav = property(lambda self: self.state and self.state.nav)
    cash = property(lambda self: self.state and self.state.cash)
    simulated = property(lambda self: self.data.startswith("SIMULATED"))
    criteria_met = property(lambda self: all(x.state == criteria.MET for x in self.criteria))

    @property
    def positions(self) -> pd.DataFrame:
        held, marks = (self.state.positions, self.state.marks) if self.state else ({}, {})
        rows = [(name, shares, marks[name], shares * marks[name]) for name, shares in held.items()]
        table = pd.DataFrame(rows, columns=["symbol", "shares", "price", "value"])
        return table.assign(weight=table.value / (self.nav or 1)).set_index("symbol")

    def as_dict(self) -> dict[str, Any]:
        plain = "name kind data seed first_day last_day days nav expected_nav cash rebalances"
        close = (
            {"date": self.closes.index[-1].date(), **self.closes.iloc[-1]}
            if len(self.closes)
            else None
        )
        return {
            "book": str(self.path),
            **{key: getattr(self, key) for key in plain.split()},
            "missed_days": int((self.runs.outcome == store.MISSED).sum()),
            "last_close": close,
            "positions": self.positions.shares.to_dict(),
            "criteria": [criterion._asdict() for criterion in self.criteria],
            "criteria_met": self.criteria_met,
            "attention": self.attention,
        }


def read_status(path: Path | str) -> Status:
    """A book whose rows were edited has no status: that is an error."""
    with store.read_book(path := Path(path)) as db:
        db.execute("BEGIN")
        named = db["book"].exists() and db.execute("SELECT name, kind FROM book").fetchone()
        if db.table_names():
            check_book(db, None)
        if not named:
            raise TarebookError(f"{path} has no run yet. `tarebook shadow` adds one.")
        seeded = db.execute("SELECT seed, criteria, calendar, every, sleeves FROM seed").fetchone()
        seed, goal, code, every, sleeves = seeded or (None, "{}", None, None, "[]")
        source, expected_nav, served, cuts = db.execute(_LAST_RUN).fetchone() or ("", *[None] * 3)
        state, runs = store.last_state(db), _frame(db, _RUNS)
        revised = {day for day, *pair in db.execute(_TARGETS) if _differ(*map(json.loads, pair))}
        book, expected, equal = (
            _frame(db, f"SELECT * FROM {prefix}closes").set_index("date")
            for prefix in ("", store.EXPECTED, store.EQUAL)
        )
        fills, actions = _frame(db, "SELECT * FROM fills"), _frame(db, "SELECT * FROM actions")
    closes = criteria.split_gap(book, expected, revised)
    closes["equal_weight_nav"] = equal.nav[: len(closes)].to_numpy(float)
    rebalances = criteria.rebalance_log(runs, state.owed.due if state and state.owed else None)
    failures = criteria.unhandled_failures(runs)
    attention = [
        f"The run of {x.date} {x.outcome}: {x.message}" for x in failures[-3:].itertuples()
    ]
    counted, days_per_year = runs[:0], 0
    if state and named[1] != store.REHEARSAL:
        calendar = get_calendar(code)
        counted, days_per_year = runs, calendar.days_per_year
        idle = calendar.between(state.day, calendar.last_closed_day(clock.now()))[1:]
        due = sorted(set(idle.astype(str)) & set(calendar.rebalance_days(every).astype(str)))
        if due:
            lapsed = {day: criteria.PARTIAL for day, x in rebalances.items() if x == criteria.OWED}
            rebalances |= lapsed | dict.fromkeys(due, criteria.LAPSED) | {due[-1]: criteria.OWED}
        if len(idle):
            attention.append(f"No cycle has run since {state.day}: {len(idle)} days missed.")
    elif named[1] != store.REHEARSAL:
        counted = runs
    if state:
        attention += _notes(state, Inputs.model_validate_json(served), rebalances)
        attention += _cuts(state, json.loads(cuts))
    if len(attention) > MAX_NOTES:
        attention[MAX_NOTES:] = [
            f"And {len(attention) - MAX_NOTES:,} more, in the book's last run."
        ]
    goal = ExitCriteria.model_validate_json(goal)
    scored = criteria.score(goal, counted, closes, rebalances, days_per_year)
    tables = closes, runs, fills, actions.drop(columns="cycle")
    return Status(
        path,
        *named,
        seed,
        [*map(tuple, json.loads(sleeves))],
        source,
        state,
        expected_nav,
        *tables,
        rebalances,
        scored,
        attention,
    )


def _notes(state: State, inputs: Inputs, rebalances: dict[str, str]) -> list[str]:
    """What the last run left for the user to look at."""
    notes = list(inputs.notes)
    if missed := inputs.dates[:-1]:
        notes.append(f"Days missed before this run: {len(missed)}, from {missed[0]}.")
    day, fate = max(rebalances.items())
    if fate not in (criteria.FIRED, criteria.LATE) or inputs.rebalance == CATCH_UP:
        legs = f" ({', '.join(state.owed.unfilled)} did not trade)" if state.owed else ""
        notes.append(f"The rebalance due on {day}: {fate}{legs}.")
    for symbol, shares, cash, reason, _ in inputs.adjustments:
        if shares or cash:
            notes.append(f"{symbol} {reason} ({shares:+,.4f} shares, {cash:+,.2f} cash).".lstrip())
    if state.breaker.tripped:
        notes.append(f"The {state.breaker.tripped} has tripped, so the book only sells.")
    if not state.positions:
        notes.append("The book holds nothing but cash.")
    return notes


def _cuts(state: State, cuts: list[tuple[str, float, str]]) -> Iterator[str]:
    for reason in dict.fromkeys(cut[2] for cut in cuts):
        lost = {
            name: abs(shares) * state.marks[name] for name, shares, why in cuts if why == reason
        }
        if reason != CASH_SHORT or sum(lost.values()) > ROUTINE_SHORTFALL * state.nav:
            yield f"Not traded, {reason}: ${sum(lost.values()):,.2f} of {', '.join(lost)}."


def _differ(one: dict[str, float], other: dict[str, float]) -> bool:
    return any(abs(one.get(x, 0) - other.get(x, 0)) > SAME_TARGET for x in one | other)


def _frame(db: Database, query: str) -> pd.DataFrame:
    rows = db.execute(query)
    return pd.DataFrame(rows.fetchall(), columns=[column[0] for column in rows.description])
