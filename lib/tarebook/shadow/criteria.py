"""Score a book against its exit criteria, and split its gap from the expected NAV by cause."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tarebook.book.costs import BPS_PER_UNIT
from tarebook.metrics import daily_returns, volatility
from tarebook.shadow.store import CRASHED, FAILED, OK
from tarebook.workspace.exit_criteria import ExitCriteria

MET, NOT_MET, TOO_EARLY, NOT_MEASURED = "met", "not met", "too early", "not measured"
FIRED, LATE, OWED, PARTIAL, LAPSED = "fired", "fired late", "owed", "partial", "missed"
# This cause is zero in all but a paper book.
UNPAID = "unpaid_dividends"
CAUSES = ("cost", "timing", "missed_trades", "data_revisions", UNPAID)
MEANING = "Meeting the exit criteria proves the operation, not an edge."


class Criterion(NamedTuple):
    name: str
    state: str
    value: float | None
    target: str


def split_gap(book: pd.DataFrame, expected: pd.DataFrame, revised: set[str]) -> pd.DataFrame:
    """Both NAVs at each official close, and the gap so far in dollars, by cause.

    Costs, fill prices, corrections and dividends that only the backtest was paid (its `unpaid`)
    are counted directly. The rest comes from holding different shares, and goes to the reason for
    that: a rebalance that only one of the two made, one on a `revised` day, for which they had
    different targets, or else sizing at other prices.
    """
    book, expected = book.align(expected, join="inner", axis=0)
    numbers = ["nav", "cost", "timing", "corrected"]
    gap = (book[numbers] - expected[numbers]).astype(float)
    drift = np.diff(gap.nav + gap.cost - gap.timing - gap.corrected + expected.unpaid, prepend=0)
    missed = (book.traded_on != expected.traded_on).shift(fill_value=False)
    restated = book.traded_on.isin(revised).shift(fill_value=False) & ~missed
    return pd.DataFrame(
        {
            "nav": book.nav,
            "expected_nav": expected.nav,
            "gap": gap.nav,
            "cost": 0 - gap.cost,
            "timing": gap.timing + (drift * ~(missed | restated)).cumsum(),
            "missed_trades": (drift * missed).cumsum(),
            "data_revisions": gap.corrected + (drift * restated).cumsum(),
            UNPAID: 0 - expected.unpaid,
        },
        dtype=float,
    ).set_axis(pd.DatetimeIndex(book.index, name="date"))


def rebalance_log(runs: pd.DataFrame, owed: str | None) -> dict[str, str]:
    """What became of each rebalance, by the day on which it fell due."""
    log = {}
    due = runs[runs.due != ""]
    for date, outcome, day, unfilled in due[["date", "outcome", "due", "unfilled"]].to_numpy():
        fired = FIRED if date == day else LATE
        log[day] = LAPSED if outcome != OK else PARTIAL if unfilled else fired
    return log | ({owed: OWED} if owed else {})


def unhandled_failures(runs: pd.DataFrame) -> pd.DataFrame:
    """Every crash, and each refusal that no good run has followed yet."""
    recovered = (runs.outcome == OK)[::-1].cummax()[::-1]
    return runs[(runs.outcome == CRASHED) | ((runs.outcome == FAILED) & ~recovered)]


def beyond_repair(runs: pd.DataFrame, rebalances: dict[str, str]) -> list[str]:
    """The first case of each thing that keeps a criterion unmet however long the book runs."""
    unfired = (day for day, fate in rebalances.items() if fate in (PARTIAL, LAPSED))
    cases = {
        "a fill on {} had no bid and ask": runs.date[runs.traded_value > runs.quoted_value],
        "the run of {} crashed": runs.date[runs.outcome == CRASHED],
        "the rebalance due on {} did not fire": list(unfired),
    }
    return [words.format(min(days)) for words, days in cases.items() if len(days)]


def score(
    goal: ExitCriteria,
    runs: pd.DataFrame,
    seed: float,
    closes: pd.DataFrame,
    rebalances: dict[str, str],
) -> list[Criterion]:
    """`runs` are those that count. Only a breach that time cannot mend is `not met` early."""
    days = runs.date[runs.outcome == OK].nunique()
    enough = days >= goal.min_days

    def below(name: str, value: float, limit: float, absent: str = TOO_EARLY) -> Criterion:
        state = TOO_EARLY if not enough else MET if value < limit else NOT_MET
        known = not np.isnan(value)
        return Criterion(name, state if known else absent, value if known else None, f"< {limit:g}")

    def none(name: str, count: int, pending: bool = False) -> Criterion:
        return Criterion(name, NOT_MET if count else TOO_EARLY if pending else MET, count, "0")

    book, expected = (np.append(seed, closes[name]) for name in ("nav", "expected_nav"))
    active = daily_returns(book) - daily_returns(expected)
    tracking = volatility(active) * BPS_PER_UNIT if days else np.nan
    traded, quoted, slippage = runs[["traded_value", "quoted_value", "slippage"]].sum()
    cost = slippage / quoted * BPS_PER_UNIT if 0 < traded == quoted else np.nan
    unfired = sum(fate in (PARTIAL, LAPSED) for fate in rebalances.values()) if days else 0
    return [
        Criterion("trading_days", MET if enough else TOO_EARLY, days, f">= {goal.min_days}"),
        below("tracking_error_bps", tracking, goal.max_tracking_error_bps),
        below("execution_cost_bps", float(cost), goal.max_execution_cost_bps, NOT_MEASURED),
        none("unhandled_failures", len(unhandled_failures(runs)), not enough),
        none("rebalances_not_fired", unfired, not enough or OWED in rebalances.values()),
    ]
