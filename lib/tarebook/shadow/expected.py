"""The backtests that a book records beside itself, on official closes.

Each is run whole, on today's history, and only the days that the book lacks are recorded. So a
recorded value never changes, and a revision of the past shows as a step, counted as `corrected`.
"""

from bisect import bisect_right
from dataclasses import replace
from datetime import datetime
from math import prod

import numpy as np
import pandas as pd

from tarebook.book.orders import Decisions
from tarebook.data.scores import series_read, with_scores
from tarebook.harness.engine import simulate
from tarebook.harness.plan import Plan
from tarebook.harness.results.run import Run
from tarebook.harness.tape import Tape
from tarebook.market.market import Market
from tarebook.metrics import daily_returns
from tarebook.shadow import formats
from tarebook.shadow.day import Fill, action_entries, by_name
from tarebook.shadow.source import Source
from tarebook.shadow.store import EQUAL, EXPECTED, Row, Rows, action_row


def backtest(source: Source, last: str, first: str, seed: float) -> tuple[Run, Decisions]:
    """The spec's backtest on the days from `first` to `last`, and its decisions by row."""
    market, plan = source.history.until(last), source.plan
    calendar = market.calendar
    trades_at = calendar.opens if plan.settings.fill == "open" else calendar.closes
    if not source.at_close and trades_at is not None:
        # A score counts only if it was stored before the trade that it would steer.
        market = as_known(market, plan, trades_at[calendar.days.searchsorted(market.dates) + 1])
    tape, decisions = Tape(market, replace(plan.settings, seed=seed)), Decisions()
    row = source.row(first)
    record = simulate(source.sleeves, tape, row, audit=False, frozen=True, decisions=decisions)
    return Run(source.sleeves, tape, record), decisions


def expected_rows(run: Run, decisions: Decisions, recorded: dict[str, Row]) -> Rows:
    """The new rows of the backtest and of equal weight. `recorded` has each table's last row."""
    rows = _ledger(run, EXPECTED, recorded[f"{EXPECTED}closes"], sorted(decisions))
    rows |= _ledger(run.equal_weight, EQUAL, recorded[f"{EQUAL}closes"], [])
    symbols, since = list(run.market.symbols), recorded[f"{EXPECTED}closes"].get("date", "")
    rows[f"{EXPECTED}states"] = [
        {"date": day, "targets": formats.as_json(by_name(symbols, weights))}
        for row, weights in decisions.items()
        if isinstance(weights, np.ndarray) and (day := str(run.market.dates[row])) > since
    ]
    return rows


def forward_rows(run: Run, own: dict[str, float] | None, recorded: list[Row]) -> list[Row]:
    """The forward verdict's returns after those `recorded`. `own` replaces the backtest's NAV.

    The first of them takes up any revision of the recorded days, so no vendor's error stays in.
    """
    first = run.record.first_row
    dates = list(map(str, run.market.dates[first:].tolist()))
    navs = dict(zip(["", *dates], run.record.nav, strict=True)) if own is None else own
    strategy = dict(zip([*navs][1:], daily_returns(np.array([*navs.values()])), strict=True))
    others = daily_returns(run.benchmark_run.record.nav), run.market.cash_returns[first:]
    rows: dict[str, Row] = {
        date: {"date": date, "strategy": strategy[date], "benchmark": benchmark, "cash": cash}
        for date, benchmark, cash in zip(dates, *others, strict=True)
        if date in strategy
    }
    since = recorded[-1]["date"] if recorded else ""
    new = [row for date, row in rows.items() if date > since]
    pairs = [(rows[then["date"]], then) for then in recorded if then["date"] in rows]
    for name in ("strategy", "benchmark") if new else ():
        revised = prod((1 + now[name]) / (1 + then[name]) for now, then in pairs if then[name] > -1)
        new[0][name] += (1 + new[0][name]) * (revised - 1)
    return new


def as_known(market: Market, plan: Plan, made_by: datetime | pd.DatetimeIndex) -> Market:
    """The market without the stored scores that were made after a moment, or each day's own."""
    return with_scores(market, series_read(plan.file.spec), made_by=made_by)


def _ledger(run: Run, prefix: str, last: Row, decided: list[int]) -> Rows:
    """A run's closes, fills and actions after the `last` close that was recorded of it."""
    record, tape, first = run.record, run.tape, run.record.first_row
    symbols, dates = list(run.market.symbols), list(map(str, run.market.dates.tolist()))
    row, column, _, quantity, price, cost = record.fills
    daily = {
        "cost": np.bincount(row, cost, len(dates)),
        "timing": np.bincount(row, quantity * (tape.marks[row, column] - price), len(dates)),
    }
    if prefix == EXPECTED:
        daily["interest"] = np.pad(record.daily.interest - record.daily.borrow_fee, (first, 0))
    since = last.get("date", "")
    new, navs = bisect_right(dates, since, first), np.pad(record.nav, (first - 1, 0))
    totals = {
        name: (last.get(name) or 0.0) + values[new:].cumsum() for name, values in daily.items()
    }
    corrected = last["corrected"] + navs[new - 1] - last["nav"] if last else 0.0
    traded_on = ["", *(dates[at] for at in decided)]
    closes = [
        {"date": dates[at], "nav": navs[at], "corrected": corrected}
        | {"traded_on": traded_on[bisect_right(decided, at)]}
        | {name: values[at - new] for name, values in totals.items()}
        for at in range(new, len(dates))
    ]
    fills = [
        {"date": dates[row[at]]}
        | Fill(symbols[column[at]], quantity[at], price[at], cost[at])._asdict()
        for at in np.lexsort((quantity > 0, row))
        if row[at] >= new
    ]
    entries = action_entries(symbols, tape.days(first, len(dates), row[:0]), record.daily.entitled)
    return {
        f"{prefix}closes": closes,
        f"{prefix}fills": fills,
        f"{prefix}actions": [action_row(entry, "") for entry in entries if entry.date > since],
    }
