"""Take the tares off a table of returns, and give the Verdict."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tarebook.errors import DataError
from tarebook.verdict import bootstrap, statistics
from tarebook.verdict.alpha import NEGLIGIBLE, alpha_beta, regress, signal_to_noise, with_beta_floor
from tarebook.verdict.bootstrap import (
    COLUMNS_AT_ONCE,
    MIN_ACTIVE_DAYS,
    Draws,
    Luck,
    Resampled,
    Rivals,
)
from tarebook.verdict.statistics import CONFIDENCE
from tarebook.verdict.verdict import LEVEL, MIN_LEAD, POWER, RUN_MISSING, Tare, Verdict

# Near the level of 1%, a p-value's own error is then 0.0014.
DRAWS = 5_000
# No strategy that can be traded on daily prices is this steady. A leak is.
MAX_INFORMATION_RATIO = 3
# A smaller difference a year does not show in a rounded figure.
VISIBLE = 0.0001


class Background(NamedTuple):
    """What is known of the best variant besides its returns.

    `costs` are those above the benchmark's, and like `interest` a share of NAV a year. `fixed`
    and `tilts` come from `hindsight`, or are None where that test does not apply. `causes` name
    the later knowledge that the result may rest on. `run_missing` means that the returns match a
    recorded run that is no longer in memory, without which hindsight cannot be tested.
    """

    rivals: Rivals | None = None
    costs: float = 0.0
    interest: float = 0.0
    fixed: np.ndarray | None = None
    tilts: np.ndarray | None = None
    causes: Sequence[str] = ()
    vouch: str = ""
    contaminated: bool = False
    run_missing: bool = False


@dataclass(frozen=True, eq=False)
class Variants:
    """The returns to judge, a column a variant. The other arrays have one value a day."""

    days: np.ndarray
    returns: np.ndarray
    benchmark: np.ndarray
    cash: np.ndarray
    rate_known: np.ndarray
    per_year: int
    draw_count: int = DRAWS
    seed: int = 0

    def leads_of(self, returns: np.ndarray, controls: np.ndarray | None = None) -> np.ndarray:
        """For each column, the daily series whose mean is its alpha. `beats` tests that mean."""
        leads, beta = regress(returns, self.benchmark, self.cash, controls)
        return with_beta_floor(leads, beta, (self.benchmark - self.cash) * ~self.rate_known)

    @cached_property
    def leads(self) -> np.ndarray:
        leads = np.empty(self.returns.shape, order="F")
        for part in self._parts:
            leads[:, part] = self.leads_of(self.returns[:, part])
        return leads

    @cached_property
    def active(self) -> np.ndarray:
        blocks = (self.returns[:, part] for part in self._parts)
        return np.hstack([bootstrap.active_days(x, self.benchmark, self.cash) for x in blocks])

    @cached_property
    def best(self) -> int:
        """The column whose lead is largest for its noise."""
        testable = self.active.sum(axis=0) >= MIN_ACTIVE_DAYS
        return int((signal_to_noise(self.leads) * testable).argmax())

    @cached_property
    def draws(self) -> Draws:
        """The bootstrap's draws. Only the best variant sets their block length."""
        return bootstrap.draws_for(self.days, self.leads[:, self.best], self.draw_count, self.seed)

    @cached_property
    def resampled(self) -> Resampled:
        parts = [
            bootstrap.resample(self.days, self.leads[:, part], self.active[:, part], self.draws)
            for part in self._parts
        ]
        return Resampled(*map(np.hstack, zip(*parts, strict=True)))

    def test(self, lead: np.ndarray) -> tuple[float, np.ndarray, float]:
        """A series' t-statistic, its draws under no edge, and its annual standard error."""
        active = self.active[:, [self.best]]
        t, null_t = bootstrap.resample(self.days, lead[:, None], active, self.draws)
        unit = lead.std() / len(lead) ** 0.5 * self.per_year
        return t[0], null_t[:, 0], unit if active.sum() >= MIN_ACTIVE_DAYS else np.nan

    def interval(self, lead: np.ndarray) -> tuple[float, float]:
        """The confidence interval of a series' annual mean."""
        _, null_t, unit = self.test(lead)
        tails = np.quantile(null_t, [(1 + CONFIDENCE) / 2, (1 - CONFIDENCE) / 2])
        low, high = lead.mean() * self.per_year - unit * tails
        return float(low), float(high)

    @property
    def _parts(self) -> list[slice]:
        """The columns in batches, so that no step of the work copies the whole table."""
        firsts = range(0, self.returns.shape[1], COLUMNS_AT_ONCE)
        return [slice(first, first + COLUMNS_AT_ONCE) for first in firsts]


def take_tares(variants: Variants, background: Background) -> dict[str, Tare]:
    """What is left of the best variant's lead after each tare. It beats if all are passed."""
    best, per_year, benchmark = variants.best, variants.per_year, variants.benchmark
    returns, lead = variants.returns[:, best], variants.leads[:, best]
    draws = variants.resampled.null_t
    luck = Luck(background.rivals, draws[:, best])
    luckiest_other = draws.max(axis=1, where=np.arange(draws.shape[1]) != best, initial=-np.inf)

    def against_luck(lead: np.ndarray, least: float = MIN_LEAD) -> Tare:
        """Each tare's test counts all the trials, or the best of many could pass it by luck."""
        t, null_t, unit = variants.test(lead)
        null_t, left = np.maximum(null_t, luckiest_other), float(lead.mean() * per_year)
        p_value = float(luck.p_values(np.array([t]), null_t[:, None])[0])
        needed = float(np.maximum(luck.bar(null_t, LEVEL) * unit, least))
        return Tare(left, p_value <= LEVEL and left >= least, needed, p_value)

    alpha, beta, ratio = alpha_beta(returns, benchmark, variants.cash, per_year)
    tested, net = against_luck(lead, 0), float((returns - benchmark).mean() * per_year)
    left = min(alpha, tested.lead)
    # A book that swings enough can be ahead on its average day, and yet compound to less.
    matched = benchmark + np.nan_to_num(beta - 1) * (benchmark - variants.cash)
    compounds = _log_growth(returns) > _log_growth(matched)
    average_weights = list_tilts = Tare(left, note="not tested")
    if background.fixed is not None:
        # The benchmark, plus whatever the book earned by departing from its average weights.
        timing = returns - background.fixed + benchmark
        average_weights = against_luck(variants.leads_of(timing[:, None])[:, 0])
        if background.vouch:
            average_weights = Tare(average_weights.lead, note="waived")
    if background.tilts is not None:
        list_tilts = against_luck(variants.leads_of(returns[:, None], background.tilts)[:, 0])
    if background.run_missing:
        list_tilts = Tare(left, passed=False, note=RUN_MISSING)
    vouched = "vouched for" if background.vouch else ""
    trusted = not background.contaminated and bool(vouched or not causes_of(background, ratio))
    floored = "beta taken as 1" if left < alpha - VISIBLE else ""
    return {
        "names": Tare(net + background.costs - background.interest),
        "cash": Tare(net + background.costs),
        "costs": Tare(net),
        "market exposure": Tare(left, left >= MIN_LEAD and compounds, MIN_LEAD, note=floored),
        "hindsight: average weights": average_weights,
        "hindsight: tilts": list_tilts,
        "luck": tested,
        "later knowledge": Tare(left, trusted, note=vouched),
    }


def tares_pass(variants: Variants, background: Background) -> bool:
    return all(tare.passed for tare in take_tares(variants, background).values())


def causes_of(background: Background, information_ratio: float) -> tuple[str, ...]:
    steady = f"an information ratio of {information_ratio:.1f}, which mostly comes from a leak"
    return (*background.causes, *[steady] * (information_ratio > MAX_INFORMATION_RATIO))


def weigh(
    variants: Variants,
    background: Background,
    table: pd.DataFrame,
    benchmark: pd.Series,
    column_of: np.ndarray,
    **about: Any,
) -> Verdict:
    """The Verdict on the best variant.

    `table` has every named column, duplicates included, and `column_of` maps each to its column
    of `variants`. `about` has the Verdict's descriptive fields, which are passed through.
    """
    best, per_year, own = variants.best, variants.per_year, variants.resampled
    chosen = table.iloc[:, column_of.tolist().index(best)]
    returns, lead, cash = variants.returns[:, best], variants.leads[:, best], variants.cash
    _, null_t, unit = variants.test(lead)
    if unit < NEGLIGIBLE < abs(lead.mean()):
        raise DataError(
            f"{chosen.name!r} differs from {about['against']} by a constant {lead.mean():.4g} a "
            "day, so there is no noise to test it against. Check that both hold real returns."
        )
    tares = take_tares(variants, background)
    alpha, beta, ratio = alpha_beta(returns, variants.benchmark, cash, per_year)
    alphas = regress(returns[:, None], variants.benchmark, cash)[0][:, 0]
    p_values = Luck(background.rivals, null_t).stepm_p_values(own)
    confidence_set = None
    if len(own.t) <= bootstrap.MAX_SET_VARIANTS:
        kept = bootstrap.confidence_p_values(variants.days, variants.leads, variants.draws)
        confidence_set = tuple(table.columns[kept[column_of] > 1 - CONFIDENCE])
    gap, gap_interval = statistics.sharpe_gap(
        variants.days, returns - cash, variants.benchmark - cash, variants.draws, per_year
    )
    sharpe, others = statistics.Sharpe.of(lead), (background.rivals or {"count": 0})["count"]
    # The other trials' ratios vary at least as much as those of pure noise do.
    variance = max(own.t.var(ddof=1) if len(own.t) > 1 else 0, min(others, 1)) / len(lead)
    needed = tares["luck"].needed
    return Verdict(
        name=str(chosen.name),
        p_value=tares["luck"].p_value,
        p_values=pd.Series(p_values[column_of], table.columns, name="p_value"),
        returns=chosen,
        benchmark_returns=benchmark,
        days_per_year=per_year,
        duplicates=len(column_of) - len(own.t),
        rivals=background.rivals,
        steps=tares,
        alpha=alpha,
        alpha_interval=variants.interval(alphas),
        beta=beta,
        active_return=tares["costs"].lead,
        active_interval=variants.interval(returns - variants.benchmark),
        pass_mark=needed,
        detectable_edge=float(np.maximum(needed - np.quantile(null_t, 1 - POWER) * unit, MIN_LEAD)),
        information_ratio=ratio,
        sharpe_gap=gap,
        sharpe_gap_interval=gap_interval,
        spa_p_value=bootstrap.spa_p_value(own, len(lead)),
        confidence_set=confidence_set,
        psr=sharpe.probabilistic(),
        dsr=sharpe.deflated(len(own.t) + others, variance),
        pbo=statistics.overfitting_probability(variants.leads),
        min_track_record_years=sharpe.min_track_record() / per_year,
        contaminated=background.contaminated,
        causes=causes_of(background, ratio),
        vouch=background.vouch,
        **about,
    )


def _log_growth(returns: np.ndarray) -> float:
    with np.errstate(divide="ignore"):
        return float(np.log1p(returns.clip(-1)).sum())
