"""The backtests that a book records beside itself, on official closes.

Each is run whole, on today's history, and only the days that the book lacks are recorded. So a
recorded value never changes, and a revision of the past shows as a step, counted as `corrected`.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from tarebook.book.orders import Requests
from tarebook.data.scores import series_read, with_scores
from tarebook.harness.engine import simulate
from tarebook.harness.results.run import Run
from tarebook.harness.tape import Tape
from tarebook.market.market import Market
from tarebook.metrics import daily_returns
from tarebook.shadow import formats
from tarebook.shadow.day import action_entries, by_name
from tarebook.shadow.source import Source
from tarebook.shadow.store import EQUAL, EXPECTED, Row, Rows, action_row

Decisions = dict[int, np.ndarray | Requests]


def backtest(source: Source, first: str, last: str, seed: float) -> tuple[Run, Decisions]:
    """The spec's backtest on the days from `first` to `last`, and its decisions by row."""
    market = source.history.until(last)
    if not source.at_close:
        market = _as_known_in_time(market, source)
    tape, decisions = Tape(market, replace(source.plan.settings, seed=seed)), Decisions()
    record = simulate(source.sleeves, tape, source.row(first), audit=False, decisions=decisions)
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


def forward_rows(run: Run, own: pd.Series | None, recorded: pd.DataFrame) -> list[Row]:
    """The forward verdict's returns after those `recorded`. `own` replaces the backtest's NAV.

    The first of them takes up any revision of the recorded days, so no vendor's error stays in.
    """
    dates = run.market.dates[run.record.first_row :].astype(str)
    returns = pd.DataFrame(
        {
            "date": dates,
            "strategy": daily_returns(run.record.nav),
            "benchmark": daily_returns(run.benchmark_run.record.nav),
            "cash": run.market.cash_returns[run.record.first_row :],
        }
    )
    if own is not None:
        returns["strategy"] = own.pct_change().reindex(dates).to_numpy()
    returns = returns.dropna().set_index("date")
    new = returns[returns.index > max(recorded.index, default="")].copy()
    for name in ("strategy", "benchmark"):
        revised = ((1 + returns[name]) / (1 + recorded[name])).prod()
        new.loc[new.index[:1], name] += (1 + new[name].iloc[:1]) * (revised - 1)
    return new.reset_index().to_dict("records")


def _ledger(run: Run, prefix: str, last: Row, decided: list[int]) -> Rows:
    record, tape, first = run.record, run.tape, run.record.first_row
    symbols, dates = list(run.market.symbols), run.market.dates.astype(str)
    row, column, _, quantity, price, cost = record.fills
    gained, since = quantity * (tape.marks[row, column] - price), last.get("date", "")
    daily = {
        "cost": np.bincount(row, cost, len(dates))[first:],
        "timing": np.bincount(row, gained, len(dates))[first:],
    }
    if prefix == EXPECTED:
        daily["interest"] = record.daily.interest - record.daily.borrow_fee
    new = int(dates[first:].searchsorted(since, "right"))
    closes = pd.DataFrame({x: (last.get(x) or 0.0) + daily[x][new:].cumsum() for x in daily})
    closes["date"], closes["nav"] = dates[first + new :], record.nav[new + 1 :]
    closes["corrected"] = last["corrected"] + record.nav[new] - last["nav"] if last else 0.0
    latest = np.searchsorted(decided, range(first + new, len(dates)), "right")
    closes["traded_on"] = np.append("", dates[decided])[latest]
    fills = run.fills.assign(date=run.fills.date.dt.strftime("%Y-%m-%d"))
    entries = action_entries(symbols, tape.days(first, len(dates), row[:0]), record.daily.entitled)
    return {
        f"{prefix}closes": closes.to_dict("records"),
        f"{prefix}fills": fills[fills.date > since].to_dict("records"),
        f"{prefix}actions": [action_row(entry, "") for entry in entries if entry.date > since],
    }


def _as_known_in_time(market: Market, source: Source) -> Market:
    """The market without the stored scores that were made after the trade that they would steer."""
    names, calendar = series_read(source.plan.file.spec), market.calendar
    times = calendar.opens if source.plan.settings.fill == "open" else calendar.closes
    if not names or times is None:
        return market
    others = {name: values for name, values in market.scores.items() if name not in names}
    made_by = times[calendar.days.searchsorted(market.dates) + 1]
    return with_scores(replace(market, scores=others), names, made_by=made_by)
