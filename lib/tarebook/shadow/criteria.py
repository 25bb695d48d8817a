"""What a forward record shows: the gap from the expected NAV, the exit criteria and the verdict."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tarebook.book.costs import BPS_PER_UNIT
from tarebook.calendar import TRADING_DAYS_PER_YEAR as YEAR
from tarebook.metrics import daily_returns, volatility
from tarebook.shadow.day import CONSOLIDATED, ESTIMATED, FILLED, QUOTED
from tarebook.shadow.store import CRASHED, FAILED, OK
from tarebook.text import counted
from tarebook.verdict.alpha import regress, with_beta_floor
from tarebook.verdict.verdict import BEATS, MIN_LEAD, NO_EVIDENCE, TOO_LITTLE_DATA, WORSE
from tarebook.workspace.exit_criteria import ExitCriteria

MET, NOT_MET, TOO_EARLY, NOT_MEASURED = "met", "not met", "too early", "not measured"
FIRED, LATE, OWED, PARTIAL, LAPSED = "fired", "fired late", "owed", "partial", "missed"
# This cause is zero in all but a paper book.
UNPAID = "unpaid_dividends"
CAUSES = ("cost", "timing", "missed_trades", "data_revisions", UNPAID)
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
    ahead = np.arange(MIN_FORWARD_DAYS, MAX_YEARS * year)
    decided = ahead[sequence_radius(ahead, FORWARD_LEVEL / specs) <= ratio / year**0.5]
    years = float(decided[0] / year) if len(decided) else None
    if days < MIN_FORWARD_DAYS:
        return ForwardVerdict(
            TOO_LITTLE_DATA, days, None, None, None, specs, ratio, years, False, benchmark
        )
    own, theirs, cash = returns.T
    leads, beta = regress(own[:, None], theirs, cash)
    leads = with_beta_floor(leads, beta, np.where(cash == 0, theirs, 0))
    alpha, spread = float(leads.mean()) * year, float(leads.std()) * year
    low = alpha - spread * float(sequence_radius(days, FORWARD_LEVEL / specs))
    high = alpha + spread * float(sequence_radius(days, FORWARD_LEVEL))
    label = NO_EVIDENCE
    if abs(alpha) >= MIN_LEAD and not low <= 0 <= high:
        label = BEATS if alpha > 0 else WORSE
    ruled_out = ratio == studied and label != BEATS and high < ratio * spread / year**0.5
    return ForwardVerdict(label, days, alpha, low, high, specs, ratio, years, ruled_out, benchmark)


def split_gap(book: pd.DataFrame, expected: pd.DataFrame, revised: set[str]) -> pd.DataFrame:
    """Both NAVs at each official close, and the gap so far in dollars, by cause.

    Costs, fill prices, corrections and income that only the backtest was paid (its `unpaid`) are
    counted directly. The rest comes from holding different shares, and goes to the reason for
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
    cases = {
        "the run of {} crashed": runs.date[runs.outcome == CRASHED].tolist(),
        "the rebalance due on {} did not fire": _unfired(rebalances),
    }
    return [words.format(min(days)) for words, days in cases.items() if days]


def score(
    goal: ExitCriteria,
    runs: pd.DataFrame,
    navs: np.ndarray,
    costs: pd.DataFrame,
    rebalances: dict[str, str],
    year: int,
) -> list[Criterion]:
    """`runs` are those that count, and `navs` has the book's and the expected, from the seed on.

    Before `min_days`, only a failed run or an unfired rebalance makes a criterion `not met`.
    """
    days = runs.date[runs.outcome == OK].nunique()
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
    shares = costs.groupby("basis").value.sum().sort_values(ascending=False) / costs.value.sum()
    paid = float(costs.paid.sum() / costs.value.sum()) * BPS_PER_UNIT if len(costs) else np.nan
    cost = below("execution_cost_bps", paid, goal.max_execution_cost_bps, NOT_MEASURED)
    how = ", ".join(f"{share:.0%} by {MEASURED_AS[str(basis)]}" for basis, share in shares.items())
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
