"""Backtests that a book carries along, each extended from its own stored state."""

import json
from dataclasses import replace

from sqlite_utils import Database

from tarebook.book.terms import Limits
from tarebook.harness.plan import Plan
from tarebook.shadow import store
from tarebook.shadow.corrections import corrections
from tarebook.shadow.cycle import advance
from tarebook.shadow.records import Inputs
from tarebook.shadow.source import Source


def in_equal_weight(plan: Plan) -> Plan:
    sleeves = tuple(sleeve.benchmark() for sleeve in plan.sleeves)
    return replace(plan, sleeves=sleeves, settings=replace(plan.settings, limits=Limits()))


def extend(
    db: Database, cycle: int, prefix: str, backtest: Source, inputs: Inputs, *, correct: bool
) -> float:
    """Run `backtest` over the official closes that the tables named by `prefix` lack. Gives NAV."""
    state = store.last_state(db, f"{prefix}states")
    first = store.first_day(db)
    days = backtest.history.calendar.between(state.day if state else first, inputs.day)
    if state:
        days = days[1:]
    if not inputs.closed:
        days = days[:-1]
    # A recorded value never changes, so it waits for prices that can be trusted.
    for day in [] if inputs.outages else days.astype(str).tolist():
        late = corrections(db, prefix, state, backtest) if state and correct else []
        served = backtest.serve(state, day, inputs.seed, late)
        result = advance(state, served)
        # A backtest's unfilled orders expire.
        state, result.state.owed, correct = result.state, None, False
        result.closes = [close._replace(traded_on=state.traded_on) for close in result.closes]
        store.write_ledger(db, cycle, result, prefix)
        targets = None if served.targets is None else json.dumps(served.targets)
        row = {"cycle": cycle, "date": day, "targets": targets, "state": state.model_dump_json()}
        store.insert(db, f"{prefix}states", [row])
    return state.nav if state else inputs.seed
