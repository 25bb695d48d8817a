"""What a forward record shows: the gap from the expected NAV, the exit criteria and the verdict."""

from bisect import bisect_left
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pandas as pd

from tarebook.book.costs import BPS_PER_UNIT
from tarebook.calendar import TRADING_DAYS_PER_YEAR as YEAR
from tarebook.metrics import daily_returns, volatility
from tarebook.shadow.day import CONSOLIDATED, ESTIMATED, FILLED, QUOTED, FillCost
from tarebook.shadow.store import CRASHED, FAILED, OK, Row
from tarebook.text import counted
from tarebook.verdict.alpha import regress, with_beta_floor
from tarebook.verdict.verdict import BEATS, MIN_LEAD, NO_EVIDENCE, TOO_LITTLE_DATA, WORSE
from tarebook.workspace.exit_criteria import ExitCriteria

MET, NOT_MET, TOO_EARLY, NOT_MEASURED = "met", "not met", "too early", "not measured"
FIRED, LATE, OWED, PARTIAL, LAPSED = "fired", "fired late", "owed", "partial", "missed"
# This cause is zero in all but a paper book.
UNPAID = "unpaid_dividends"
CAUSES = ("cost", "timing", "missed_trades", "data_revisions", UNPAID)
_TOTALS = ("nav", "cost", "timing", "corrected")
MEANING = "Meeting the exit criteria proves the operation, not an edge."
MEASURED_AS = {
    FILLED: "the broker's fills",
    CONSOLIDATED: "the whole market's quotes",
    QUOTED: "one exchange's quotes",
    ESTIMATED: "an estimate from daily bars",
}
# The chance that the interval ever misses the true alpha, however often it is looked at.
FORWARD_LEVEL = 0.05
MIN_FORWARD_DAYS = 60
# The interval is tuned for information ratios of about this size. It is valid for any.
PRIOR_RATIO = 1.5
MAX_YEARS = 100


class Attempt(NamedTuple):
    """A run, a failure or a missed day. `unfilled` names the symbols that did not trade."""

    date: str
    outcome: str
    rebalance: str
    due: str
    message: str
    unfilled: str


class Criterion(NamedTuple):
    name: str
    state: str
    value: float | None
    target: str
    measured_as: str = ""


class ForwardVerdict(NamedTuple):
    """Has the spec beaten its benchmark since it was frozen? Figures are annual.

    `low` and `high` bound alpha, and `low` allows for all the `specs` that were ever frozen.
    `years_needed` is the likely time, from freezing, to a decision at an information `ratio`: the
    study's, or else 1. It is None beyond a century.
    """

    label: str
    days: int
    alpha: float | None
    low: float | None
    high: float | None
    specs: int
    ratio: float
    years_needed: float | None
    edge_ruled_out: bool
    benchmark: str

    @property
    def answer(self) -> str:
        lines = [f"Since freezing, over {counted(self.days, 'day')}: {self.label}."]
        if self.alpha is not None:
            lines.append(
                f"Alpha over {self.benchmark} is {self.alpha:+.1%} a year, and lies between "
                f"{self.low:+.1%} and {self.high:+.1%}, counting "
                f"{counted(self.specs, 'frozen spec')}."
            )
        if self.edge_ruled_out:
            lines.append("An edge as large as the study's has been ruled out.")
        elif self.label not in (BEATS, WORSE):
            years = f"about {self.years_needed:.1f}" if self.years_needed else f"over {MAX_YEARS}"
            lines.append(
                f"At an information ratio of {self.ratio:.2f}, a decision is likely to need "
                f"{years} years in all."
            )
        return " ".join(lines)


def sequence_radius(days: np.ndarray | int, level: float) -> np.ndarray:
    """The half-width, in standard deviations, of a confidence sequence for a mean.

    It is the Gaussian-mixture t-test of Wang and Ramdas (2025), in which the variance is unknown.
    The chance that it ever misses the mean is at most `level`.
    """
    prior = YEAR / PRIOR_RATIO**2
    total = np.add(days, prior)
    shrunk = (level**2 * prior / total) ** (1 / np.asarray(days))
    with np.errstate(divide="ignore"):
        return np.sqrt(total * (1 - shrunk) / np.maximum(shrunk * total - prior, 0))


def forward_verdict(
    returns: np.ndarray,
    specs: int = 1,
    studied: float | None = None,
    benchmark: str = "equal weight",
    year: int = YEAR,
) -> ForwardVerdict:
    """`returns` has a row a day: the strategy's, the benchmark's and cash's.

    `studied` is the information ratio that the study found, and `year` the rows in one.
    """
    days, ratio = len(returns), studied if studied and studied > 0 else 1.0
    ahead, level = range(MIN_FORWARD_DAYS, MAX_YEARS * year), FORWARD_LEVEL / specs
    at = bisect_left(
        ahead, True, key=lambda n: bool(sequence_radius(n, level) <= ratio / year**0.5)
    )
    years = ahead[at] / year if at < len(ahead) else None
    if days < MIN_FORWARD_DAYS:
        return ForwardVerdict(
            TOO_LITTLE_DATA, days, None, None, None, specs, ratio, years, False, benchmark
        )
    own, theirs, cash = returns.T
    leads, beta = regress(own[:, None], theirs, cash)
    leads = with_beta_floor(leads, beta, np.where(cash == 0, theirs, 0))
    alpha, spread = float(leads.mean()) * year, float(leads.std()) * year
    low = alpha - spread * float(sequence_radius(days, level))
    high = alpha + spread * float(sequence_radius(days, FORWARD_LEVEL))
    label = NO_EVIDENCE
    if abs(alpha) >= MIN_LEAD and not low <= 0 <= high:
        label = BEATS if alpha > 0 else WORSE
    ruled_out = ratio == studied and label != BEATS and high < ratio * spread / year**0.5
    return ForwardVerdict(label, days, alpha, low, high, specs, ratio, years, ruled_out, benchmark)


def split_gap(book: list[Row], expected: list[Row], revised: set[str]) -> pd.DataFrame:
    """Both NAVs at each official close, and the gap so far in dollars, by cause.

    Costs, fill prices, corrections and income that only the backtest was paid (its `unpaid`) are
    counted directly. The rest comes from holding different shares, and goes to the reason for
    that: a rebalance that only one of the two made, one on a `revised` day, for which they had
    different targets, or else sizing at other prices.
    """
    ours = {close["date"]: close for close in book}
    rows, drift, reason, last = {}, defaultdict[str, float](float), "timing", 0.0
    for theirs in (close for close in expected if close["date"] in ours):
        own = ours[theirs["date"]]
        gap, cost, timing, corrected = (own[x] - theirs[x] for x in _TOTALS)
        rest = gap + cost - timing - corrected + theirs["unpaid"]
        drift[reason] += rest - last
        causes = 0 - cost, timing + drift["timing"], drift["missed"], corrected + drift["revised"]
        rows[own["date"]] = own["nav"], theirs["nav"], gap, *causes, 0 - theirs["unpaid"]
        # The next day's drift comes from the shares that are held at this close.
        reason, last = "revised" if own["traded_on"] in revised else "timing", rest
        if own["traded_on"] != theirs["traded_on"]:
            reason = "missed"
    columns = ["nav", "expected_nav", "gap", *CAUSES]
    values = np.array(list(rows.values()), float).reshape(-1, len(columns))
    return pd.DataFrame(values, pd.DatetimeIndex(list(rows), name="date"), columns)


def rebalance_log(runs: list[Attempt], owed: str | None) -> dict[str, str]:
    """What became of each rebalance, by the day on which it fell due."""
    log = {}
    for run in (run for run in runs if run.due):
        fired = FIRED if run.date == run.due else LATE
        log[run.due] = LAPSED if run.outcome != OK else PARTIAL if run.unfilled else fired
    return log | ({owed: OWED} if owed else {})


def unhandled_failures(runs: list[Attempt]) -> list[Attempt]:
    """Every crash, and each refusal that no good run has followed yet."""
    last_good = max((at for at, run in enumerate(runs) if run.outcome == OK), default=-1)
    return [
        run
        for at, run in enumerate(runs)
        if run.outcome == CRASHED or (run.outcome == FAILED and at > last_good)
    ]


def beyond_repair(runs: list[Attempt], rebalances: dict[str, str]) -> list[str]:
    """The first case of each thing that keeps a criterion unmet however long the book runs."""
    cases = {
        "the run of {} crashed": [run.date for run in runs if run.outcome == CRASHED],
        "the rebalance due on {} did not fire": _unfired(rebalances),
    }
    return [words.format(min(days)) for words, days in cases.items() if days]


def score(
    goal: ExitCriteria,
    runs: list[Attempt],
    navs: np.ndarray,
    costs: list[FillCost],
    rebalances: dict[str, str],
    year: int,
) -> list[Criterion]:
    """`runs` are those that count, and `navs` has the book's and the expected, from the seed on.

    Before `min_days`, only a failed run or an unfired rebalance makes a criterion `not met`.
    """
    days = len({run.date for run in runs if run.outcome == OK})
    enough = days >= goal.min_days

    def below(name: str, value: float, limit: float, absent: str = TOO_EARLY) -> Criterion:
        state = TOO_EARLY if not enough else MET if value < limit else NOT_MET
        known = not np.isnan(value)
        return Criterion(
            name, state if known else absent, value if known else None, f"< {round(limit, 1):g}"
        )

    def none(name: str, count: int, pending: bool = False) -> Criterion:
        return Criterion(name, NOT_MET if count else TOO_EARLY if pending else MET, count, "0")

    active = daily_returns(navs[:, 0]) - daily_returns(navs[:, 1])
    tracking = volatility(active, year) * BPS_PER_UNIT if days else np.nan
    traded, shares = sum(x.value for x in costs), defaultdict[str, float](float)
    for each in costs:
        shares[each.basis] += each.value / traded
    paid = sum(x.paid for x in costs) / traded * BPS_PER_UNIT if costs else np.nan
    cost = below("execution_cost_bps", paid, goal.max_execution_cost_bps, NOT_MEASURED)
    bases = sorted(shares, key=lambda basis: -shares[basis])
    how = ", ".join(f"{shares[basis]:.0%} by {MEASURED_AS[basis]}" for basis in bases)
    unfired = len(_unfired(rebalances)) if days else 0
    return [
        Criterion("trading_days", MET if enough else TOO_EARLY, days, f">= {goal.min_days}"),
        below("tracking_error_bps", tracking, goal.max_tracking_error_bps),
        cost._replace(measured_as=how),
        none("unhandled_failures", len(unhandled_failures(runs)), not enough),
        none("rebalances_not_fired", unfired, not enough or OWED in rebalances.values()),
    ]


def _unfired(rebalances: dict[str, str]) -> list[str]:
    return [day for day, fate in rebalances.items() if fate in (PARTIAL, LAPSED)]
