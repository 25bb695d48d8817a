"""Take the tares off a table of returns, and give the Verdict."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha1
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tarebook import metrics
from tarebook.errors import DataError
from tarebook.verdict import bootstrap, statistics
from tarebook.verdict.alpha import NEGLIGIBLE, alpha_beta, regress, signal_to_noise, with_beta_floor
from tarebook.verdict.bootstrap import COLUMNS_AT_ONCE, MIN_ACTIVE_DAYS, Luck, Resampled
from tarebook.verdict.statistics import CONFIDENCE
from tarebook.verdict.verdict import (
    LEVEL,
    MIN_LEAD,
    NO_DIVIDENDS,
    NO_VOLUME,
    POWER,
    RUN_MISSING,
    Tare,
    Verdict,
)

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
    `undercharge` is what more each day may have cost, where the cost was a guess.
    """

    rivals: bootstrap.Rivals | None = None
    costs: float = 0.0
    interest: float = 0.0
    fixed: np.ndarray | None = None
    tilts: np.ndarray | None = None
    causes: Sequence[str] = ()
    vouch: str = ""
    contaminated: bool = False
    run_missing: bool = False
    undercharge: np.ndarray | None = None
    lacks_dividends: bool = False


@dataclass(eq=False)
class Variants:
    """The returns to judge, a column a variant. The other arrays have one value a day.

    A repeated column is kept once, as it adds no luck. `column_of` says where each given one went.
    """

    days: np.ndarray
    returns: np.ndarray
    benchmark: np.ndarray
    cash: np.ndarray
    rate_known: np.ndarray
    per_year: int
    draw_count: int = DRAWS
    seed: int = 0

    def __post_init__(self) -> None:
        self.returns, self.column_of = _distinct(self.returns)
        # Columns go in batches, so that no step of the work copies the whole table.
        firsts = range(0, self.returns.shape[1], COLUMNS_AT_ONCE)
        self.batches = [slice(first, first + COLUMNS_AT_ONCE) for first in firsts]
        self.alphas = np.empty(self.returns.shape, order="F")
        self.active = np.empty(self.returns.shape, bool, order="F")
        for batch in self.batches:
            returns = self.returns[:, batch]
            self.alphas[:, batch] = self.daily_alphas(returns)
            self.active[:, batch] = bootstrap.active_days(returns, self.benchmark, self.cash)
        self.testable = self.active.sum(axis=0) >= MIN_ACTIVE_DAYS
        # The best is the one whose alpha is largest for its noise. It alone sets the block length.
        self.best = int((signal_to_noise(self.alphas) * self.testable).argmax())
        self.best_as_given = self.column_of.tolist().index(self.best)
        alphas = self.alphas[:, self.best]
        self.draws = bootstrap.draws_for(self.days, alphas, self.draw_count, self.seed)

    def daily_alphas(self, returns: np.ndarray, controls: np.ndarray | None = None) -> np.ndarray:
        """For each column, the daily series whose mean is its alpha. `beats` tests that mean."""
        alphas, beta = regress(returns, self.benchmark, self.cash, controls)
        return with_beta_floor(alphas, beta, (self.benchmark - self.cash) * ~self.rate_known)

    @cached_property
    def resampled(self) -> Resampled:
        parts = [
            bootstrap.resample(self.days, self.alphas[:, batch], self.active[:, batch], self.draws)
            for batch in self.batches
        ]
        return Resampled(*map(np.hstack, zip(*parts, strict=True)))

    def test(self, series: np.ndarray) -> tuple[float, np.ndarray, float]:
        """A series of the best's: its t-statistic, draws under no edge, and annual error."""
        active = self.active[:, [self.best]]
        t, null_t = bootstrap.resample(self.days, series[:, None], active, self.draws)
        error = series.std() / len(series) ** 0.5 * self.per_year
        return t[0], null_t[:, 0], error if self.testable[self.best] else np.nan

    def interval(self, series: np.ndarray) -> tuple[float, float]:
        """The confidence interval of a series' annual mean."""
        _, null_t, error = self.test(series)
        tails = np.quantile(null_t, [(1 + CONFIDENCE) / 2, (1 - CONFIDENCE) / 2])
        low, high = series.mean() * self.per_year - error * tails
        return float(low), float(high)


def take_tares(variants: Variants, background: Background) -> dict[str, Tare]:
    """What is left of the best variant's lead after each tare. It beats if all are passed."""
    best, per_year, benchmark = variants.best, variants.per_year, variants.benchmark
    returns, draws = variants.returns[:, best], variants.resampled.null_t
    luck = Luck(background.rivals, draws[:, best])
    luckiest_other = draws.max(axis=1, where=np.arange(draws.shape[1]) != best, initial=-np.inf)

    def against_luck(alphas: np.ndarray, least: float = MIN_LEAD) -> Tare:
        """Each tare's test counts all the trials, or the best of many could pass it by luck."""
        t, null_t, error = variants.test(alphas)
        null_t, left = np.maximum(null_t, luckiest_other), float(alphas.mean() * per_year)
        p_value = float(luck.p_values(np.array([t]), null_t[:, None])[0])
        needed = float(np.maximum(luck.bar(null_t, LEVEL) * error, least))
        return Tare(left, p_value <= LEVEL and left >= least, needed, p_value)

    net = float((returns - benchmark).mean() * per_year)
    alpha, beta, ratio = alpha_beta(returns, benchmark, variants.cash, per_year)
    tested = against_luck(variants.alphas[:, best], 0)
    left = min(alpha, tested.lead)
    floored = "beta taken as 1" if left < alpha - VISIBLE else ""
    # A book that swings enough can be ahead on its average day, and yet compound to less.
    matched = benchmark + np.nan_to_num(beta - 1) * (benchmark - variants.cash)
    compounds = _log_growth(returns) > _log_growth(matched)

    names, costs = Tare(net + background.costs - background.interest), Tare(net)
    if background.lacks_dividends:
        names = Tare(names.lead, passed=False, note=NO_DIVIDENDS)
    if background.undercharge is not None:
        charged = variants.daily_alphas((returns - background.undercharge)[:, None])[:, 0]
        if not against_luck(charged, 0).passed:
            costs = Tare(net, passed=False, note=NO_VOLUME)

    average_weights = list_tilts = Tare(left, note="not tested")
    if background.fixed is not None:
        # The benchmark, plus whatever the book earned by departing from its average weights.
        timing = returns - background.fixed + benchmark
        average_weights = against_luck(variants.daily_alphas(timing[:, None])[:, 0])
        if background.vouch:
            average_weights = Tare(average_weights.lead, note="waived")
    if background.tilts is not None:
        list_tilts = against_luck(variants.daily_alphas(returns[:, None], background.tilts)[:, 0])
    if background.run_missing:
        list_tilts = Tare(left, passed=False, note=RUN_MISSING)

    vouched = "vouched for" if background.vouch else ""
    trusted = not background.contaminated and bool(vouched or not _causes(background, ratio))
    return {
        "names": names,
        "cash": Tare(net + background.costs),
        "costs": costs,
        "market exposure": Tare(left, left >= MIN_LEAD and compounds, MIN_LEAD, note=floored),
        "hindsight: average weights": average_weights,
        "hindsight: tilts": list_tilts,
        "luck": tested,
        "later knowledge": Tare(left, trusted, note=vouched),
    }


def weigh(
    variants: Variants, background: Background, table: pd.DataFrame, base: pd.Series, **about: Any
) -> Verdict:
    """The Verdict on the best variant: the tares, and the figures that stand beside them.

    `table` and `base` are the returns and the benchmark's, with their names and dates. `about` has
    the Verdict's descriptive fields, which are passed through.
    """
    days, benchmark, cash = variants.days, variants.benchmark, variants.cash
    per_year, drawn, column_of = variants.per_year, variants.resampled, variants.column_of
    chosen = table.iloc[:, variants.best_as_given]
    returns, alphas = variants.returns[:, variants.best], variants.alphas[:, variants.best]
    _, null_t, error = variants.test(alphas)
    if error < NEGLIGIBLE < abs(alphas.mean()):
        raise DataError(
            f"{chosen.name!r} differs from {about['against']} by a constant {alphas.mean():.4g} a "
            "day, so there is no noise to test it against. Check that both hold real returns."
        )
    tares, luck = take_tares(variants, background), Luck(background.rivals, null_t)
    alpha, beta, ratio = alpha_beta(returns, benchmark, cash, per_year)
    confidence_set = None
    if len(drawn.t) <= bootstrap.MAX_SET_VARIANTS:
        kept = bootstrap.confidence_p_values(days, variants.alphas, variants.draws)
        confidence_set = tuple(table.columns[kept[column_of] > 1 - CONFIDENCE])
    gap = statistics.sharpe_gap(days, returns - cash, benchmark - cash, variants.draws, per_year)
    sharpe, others = statistics.Sharpe.of(alphas), luck.rivals["count"]
    # The other trials' ratios vary at least as much as those of pure noise do.
    variance = max(drawn.t.var(ddof=1) if len(drawn.t) > 1 else 0, min(others, 1)) / len(days)
    detectable = tares["luck"].needed - np.quantile(null_t, 1 - POWER) * error
    return Verdict(
        name=str(chosen.name),
        p_value=tares["luck"].p_value,
        days=len(days),
        days_per_year=per_year,
        variants=len(column_of),
        duplicates=len(column_of) - len(drawn.t),
        other_trials=others if background.rivals else None,
        trials=len(column_of) + others,
        growth=metrics.annual_growth(np.append(1, np.cumprod(1 + returns)), per_year),
        benchmark_growth=metrics.annual_growth(np.append(1, np.cumprod(1 + benchmark)), per_year),
        alpha=alpha,
        alpha_interval=variants.interval(regress(returns[:, None], benchmark, cash)[0][:, 0]),
        beta=beta,
        active_return=tares["costs"].lead,
        active_interval=variants.interval(returns - benchmark),
        pass_mark=tares["luck"].needed,
        detectable_edge=float(np.maximum(detectable, MIN_LEAD)),
        information_ratio=ratio,
        sharpe_gap=gap[0],
        sharpe_gap_interval=gap[1],
        spa_p_value=bootstrap.spa_p_value(drawn, len(days)),
        confidence_set=confidence_set,
        psr=sharpe.probabilistic(),
        dsr=sharpe.deflated(len(drawn.t) + others, variance),
        pbo=statistics.overfitting_probability(variants.alphas),
        min_track_record_years=sharpe.min_track_record() / per_year,
        contaminated=background.contaminated,
        causes=_causes(background, ratio),
        vouch=background.vouch,
        steps=tares,
        rivals=background.rivals,
        p_values=pd.Series(luck.stepm_p_values(drawn)[column_of], table.columns, name="p_value"),
        returns=chosen,
        benchmark_returns=base,
        **about,
    )


def _distinct(returns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The returns with each repeated column kept once, and where each of the given ones went."""
    rows = np.ascontiguousarray(returns.T)
    places: dict[bytes, int] = {}
    column_of = np.array([places.setdefault(sha1(row.data).digest(), len(places)) for row in rows])
    if len(places) < len(rows):
        rows = rows[np.unique(column_of, return_index=True)[1]]
    return rows.T, column_of


def _causes(background: Background, information_ratio: float) -> tuple[str, ...]:
    steady = f"an information ratio of {information_ratio:.1f}, which mostly comes from a leak"
    return (*background.causes, *[steady] * (information_ratio > MAX_INFORMATION_RATIO))


def _log_growth(returns: np.ndarray) -> float:
    with np.errstate(divide="ignore"):
        return float(np.log1p(returns.clip(-1)).sum())
