"""Returns in, a Verdict out."""

from collections.abc import Iterable
from hashlib import sha1
from typing import Any

import numpy as np
import pandas as pd

from tarebook import metrics
from tarebook.errors import DataError
from tarebook.market.market import Market
from tarebook.verdict import bootstrap
from tarebook.verdict.bootstrap import (
    MIN_ACTIVE_DAYS,
    NEGLIGIBLE,
    Draws,
    Resampled,
    spa_p_value,
    stepm_p_values,
)
from tarebook.verdict.statistics import Sharpe, overfitting_probability, resampled_ratios
from tarebook.verdict.verdict import POWER, SIZE, Verdict

DRAWS = 1_000
MIN_DRAWS, MAX_DRAWS = 100, 20_000
# The kinds of finding about the data that a verdict repeats.
STAMPS = ("contaminated", "holdout", "sample", "dividends")


def resample_own(active: np.ndarray, draws: int = DRAWS, seed: int = 0) -> tuple[Resampled, Draws]:
    """The variants' statistics and the draws behind them, on which no other trial has any say."""
    # In the order of the t-statistics, without the copy of the table that `std` would make.
    ratios = active.sum(axis=0) / (np.sqrt(np.einsum("ij,ij->j", active, active)) + NEGLIGIBLE)
    block = bootstrap.block_length(active[:, ratios.argmax()])
    drawn = bootstrap.draw_days(len(active), block, draws, seed)
    return bootstrap.resample(active, drawn), drawn


def weigh(
    table: pd.DataFrame,
    benchmark: pd.Series,
    against: str,
    others: Iterable[np.ndarray] | None,
    market: Market | None,
    per_year: int,
    draws: int,
    seed: int,
) -> Verdict:
    days, base = len(table), benchmark.to_numpy()
    active, column_of = _distinct(table, base)
    own, drawn = resample_own(active, draws, seed)
    best = int(own.t.argmax())
    chosen = table.iloc[:, column_of.tolist().index(best)]
    lead = active[:, best]
    testable = np.count_nonzero(lead) >= MIN_ACTIVE_DAYS
    if testable and lead.std() < NEGLIGIBLE:
        raise DataError(
            f"{chosen.name!r} differs from {against} by a constant {lead.mean():.4g} a day, so "
            "there is no noise to test it against. Check that both hold real returns."
        )
    family = _with_others(own, others, drawn)
    every_p = stepm_p_values(family)
    error = lead.std() / days**0.5 * per_year if testable else np.nan
    null_t = own.null_t[:, best].astype(float)
    low, high = lead.mean() * per_year - error * np.quantile(null_t, [1 - SIZE / 2, SIZE / 2])
    # The step-down leaves out the other trials that passed before this one's turn came.
    rivals = (family.t <= own.t[best]) | (every_p > SIZE)
    bar = np.quantile(family.null_t.max(axis=1, where=rivals, initial=-np.inf), 1 - SIZE)
    gap, gap_interval = _sharpe_gap(chosen, benchmark, market, per_year, drawn.counts)
    ratio = Sharpe.of(lead)
    kept = None
    if active.shape[1] <= bootstrap.MAX_VARIANTS:
        kept = bootstrap.confidence_p_values(active, drawn.counts)[column_of] > SIZE
    stamps = [] if market is None else [f for f in market.findings if f.kind in STAMPS]
    return Verdict(
        name=str(chosen.name),
        against=against,
        p_value=float(every_p[best]),
        p_values=pd.Series(every_p[column_of], table.columns, name="p_value"),
        returns=chosen,
        benchmark_returns=benchmark,
        days_per_year=per_year,
        duplicates=len(column_of) - len(own.t),
        other_trials=None if others is None else len(family.t) - len(own.t),
        active_return=float(lead.mean() * per_year),
        active_interval=(float(low), float(high)),
        pass_mark=float(bar * error),
        detectable_edge=float((bar - np.quantile(null_t, 1 - POWER)) * error),
        information_ratio=ratio.ratio * per_year**0.5,
        sharpe_gap=gap,
        sharpe_gap_interval=gap_interval,
        spa_p_value=spa_p_value(own, days),
        confidence_set=None if kept is None else tuple(table.columns[kept]),
        psr=ratio.probabilistic(),
        # More trials may narrow their spread, which must not lower the bar.
        dsr=min(ratio.deflated(len(t), _variance(t / days**0.5)) for t in (own.t, family.t)),
        pbo=overfitting_probability(active),
        min_track_record_years=ratio.min_track_record() / per_year,
        simulated=market is not None and market.simulated,
        contaminated=any(stamp.kind == "contaminated" for stamp in stamps),
        stamps=tuple(dict.fromkeys(stamp.message for stamp in stamps)),
    )


def _distinct(table: pd.DataFrame, benchmark: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Active returns with each repeated column kept once, and where each of the table's went."""
    rows = np.subtract(table.to_numpy().T, benchmark, order="C")
    places: dict[bytes, int] = {}
    column_of = []
    for row in rows:
        row[abs(row) <= NEGLIGIBLE] = 0
        column_of.append(places.setdefault(sha1(row.data).digest(), len(places)))
        rows[column_of[-1]] = row
    return rows[: len(places)].T, np.array(column_of)


def _with_others(own: Resampled, others: Iterable[np.ndarray] | None, drawn: Draws) -> Resampled:
    """Only each trial's draws are kept, so memory does not grow with trials times days."""
    parts = [bootstrap.resample(block, drawn) for block in others or () if block.size]
    return Resampled(*map(np.hstack, zip(own, *parts, strict=True)))


def _sharpe_gap(
    returns: pd.Series,
    benchmark: pd.Series,
    market: Market | None,
    per_year: int,
    counts: np.ndarray,
) -> tuple[float, tuple[float, float]]:
    """The difference of the two Sharpe ratios, with both resampled on the same days."""
    rate: Any = 0.0
    if market is not None and market.cash_rate is not None:
        rate = pd.Series(market.cash_rate, market.index).asof(returns.index).to_numpy()
    own, base = (x.to_numpy() - metrics.daily_rate(rate, per_year) for x in (returns, benchmark))
    gap = metrics.sharpe(own, 0.0, per_year) - metrics.sharpe(base, 0.0, per_year)
    drawn = (resampled_ratios(own, counts) - resampled_ratios(base, counts)) * per_year**0.5
    low, high = np.quantile(drawn, [SIZE / 2, 1 - SIZE / 2])
    return float(gap), (float(low), float(high))


def _variance(values: np.ndarray) -> float:
    return float(values.var(ddof=1)) if len(values) > 1 else 0.0
