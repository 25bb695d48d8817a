"""Do the agents add anything? Each stored series against its keyless baseline and equal weight."""

from dataclasses import dataclass
from math import ceil, sqrt
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from tarebook.agents.analysis import SIMULATED
from tarebook.agents.models import with_inputs
from tarebook.data.load import load
from tarebook.data.scores import (
    CLEAN,
    ScoreSeries,
    read_spend,
    remembered_through,
    scored_symbols,
    stored_series,
    with_scores,
)
from tarebook.data.sources import is_named_source
from tarebook.data.universes import Universe
from tarebook.errors import TarebookError
from tarebook.harness.backtest import backtest
from tarebook.harness.holdout import first_hidden_day
from tarebook.harness.judge import judge
from tarebook.harness.rank_ic import MIN_SYMBOLS, forward_returns, rank_ic
from tarebook.harness.run import Run
from tarebook.market.market import Market
from tarebook.sleeves.scored import score_pick
from tarebook.verdict.statistics import mean_error
from tarebook.verdict.verdict import BEATS
from tarebook.workspace.folders import Workspace

# The gain in rank IC that would be worth paying for, and the test that should find it.
EDGE, LEVEL, POWER = 0.02, 0.95, 0.8
# With fewer non-overlapping periods than this, an interval would be mostly guesswork.
MIN_PERIODS = 8
# A run ends this long after its last score, so that it does not sit on stale picks.
LAST_HOLDING = pd.Timedelta(days=8)


@dataclass(frozen=True)
class Gap:
    """A model's mean rank IC less its baseline's, on the clean dates and names both scored."""

    series: str
    dates: int
    mean: float
    low: float
    high: float
    more_dates: int
    more_years: float
    more_usd: float

    def as_text(self) -> dict[str, str]:
        interval = f"{self.low:+.3f} to {self.high:+.3f}" if self.low <= self.high else "too few"
        return {
            "series": self.series,
            "clean dates": f"{self.dates:,}",
            "IC gain": f"{self.mean:+.3f}" if self.dates else "n/a",
            "95% interval": interval,
            "more dates": f"{self.more_dates:,}",
            "more years": f"{self.more_years:,.1f}",
            "more spend": f"${self.more_usd:,.2f}",
        }


def baseline_of(series: ScoreSeries) -> str:
    return ScoreSeries("fusion" if series.role == "debate" else series.role, series.tag).name


def scored_market(workspace: Workspace, data: str) -> Market:
    """Prices for the symbols that have been analysed, with no network and no held-out day."""
    symbols = scored_symbols(workspace)
    if not symbols:
        raise TarebookError("No scores are stored yet. Run `tarebook analyze` over a range.")
    source = data if is_named_source(data) else workspace.root / data
    market = load(source, symbols=symbols, universe=Universe(tuple(symbols)), offline=True)
    hidden = first_hidden_day()
    return market if hidden is None else market.until(hidden - 1)


def comparable(workspace: Workspace, market: Market) -> list[ScoreSeries]:
    """The series that can rank this market's symbols, each after its baseline."""
    every = [one for one in stored_series(workspace).values() if one.role != "probe"]
    every = [one for one in every if market.simulated == (one.tag == SIMULATED)]
    ranking = [one for one in every if _ranks(market, one.name)]
    return sorted(ranking, key=lambda one: (baseline_of(one), one.name != baseline_of(one)))


def paired_gap(workspace: Workspace, market: Market, series: ScoreSeries, horizon: int) -> Gap:
    model, baseline = _table(market, series.name), _table(market, baseline_of(series))
    both = model.notna() & baseline.notna()
    scored = np.flatnonzero(both.sum(axis=1) >= MIN_SYMBOLS)
    spacing = float(np.median(np.diff(scored))) if len(scored) > 1 else 1.0
    overlap = ceil(horizon / spacing)
    returns = forward_returns(market, horizon).where(both)
    clean = market.dates.astype(str) > remembered_through(workspace, series)
    # Scores that are all tied rank nothing: that is an IC of 0, and no reason to drop the date.
    ic = rank_ic({"model": model, "baseline": baseline}, returns).fillna(0)
    gap = (ic.model - ic.baseline)[clean & (returns.count(axis=1) >= MIN_SYMBOLS)]
    periods = len(gap) // overlap
    if periods >= MIN_PERIODS:
        error = mean_error(gap, 2 * (overlap - 1))
        reach, spread = stats.t.ppf((1 + LEVEL) / 2, periods - 1) * error, error * sqrt(len(gap))
    else:
        # What two unrelated rankings of this many symbols would give.
        symbols = max(both.sum(axis=1).max(), MIN_SYMBOLS)
        reach, spread = np.nan, sqrt(2 * overlap / (symbols - 1))
    needed = (stats.norm.ppf([(1 + LEVEL) / 2, POWER]).sum() * spread / EDGE) ** 2
    more = max(ceil(needed) - len(gap), 0)
    years = more * spacing / market.days_per_year
    usd = more * _spend(workspace, series).mean()
    mean = gap.mean()
    return Gap(series.name, len(gap), mean, mean - reach, mean + reach, more, years, usd)


def net_results(
    workspace: Workspace, market: Market, series: list[ScoreSeries], top: int, **settings: Any
) -> pd.DataFrame:
    """`score_pick` on each series, over its clean dates if it has any, less what the model cost.

    Every run enters the trial ledger before any is judged. A baseline runs on its model's dates.
    """

    def run(name: str, like: str) -> Run:
        table = _table(market, like).dropna(thresh=MIN_SYMBOLS)
        span = market.until(table.index[-1] + LAST_HOLDING)
        start = market.calendar.next_day(table.index[0])
        params = {"scores": name, "top": top}
        return backtest(score_pick, with_scores(span, name), params=params, start=start, **settings)

    runs = {}
    for one in series:
        clean = one.name + CLEAN
        name = clean if one.model and _ranks(market, clean) else one.name
        runs[name] = one, run(name, name), run(baseline_of(one), name) if one.model else None
    rows = {}
    for name, (one, own, baseline) in runs.items():
        spend = _spend(workspace, one).reindex(own.nav.index[:-1].strftime("%Y-%m-%d")).fillna(0)
        net = own.returns - (spend.to_numpy() / own.nav.to_numpy()[:-1])
        after_bills = judge(net, own.benchmark_returns, market=own.market)
        # It must pass both with every trial counted and with the model's bills paid.
        label = judge(own).label if after_bills.label == BEATS else after_bills.label
        rows[name] = {
            "verdict": f"{label} (contaminated)" if after_bills.contaminated else label,
            "days": len(net),
            "net return": (1 + net).prod() - 1,
            "keyless baseline": (1 + baseline.returns).prod() - 1 if baseline else np.nan,
            "equal weight": (1 + own.benchmark_returns).prod() - 1,
            "model cost": spend.sum(),
        }
    if not rows:
        raise TarebookError("No series ranks three symbols on a past date. Analyse a longer range.")
    return pd.DataFrame.from_dict(rows, "index").rename_axis("series")


def conclusion(gaps: list[Gap], results: pd.DataFrame) -> str:
    if not gaps:
        verdicts = "; ".join(f"{name}, {label}" for name, label in results.verdict.items())
        return f"No model has ranked these symbols yet. The keyless rules' verdicts: {verdicts}."
    if not any(gap.dates for gap in gaps):
        return "Too early to say: no model has a score on a clean date with a return after it."
    ahead = [gap for gap in gaps if gap.low > 0]
    paying = [gap.series for gap in ahead if results.verdict.get(gap.series + CLEAN) == BEATS]
    best = max((gap for gap in gaps if gap.dates), key=lambda gap: gap.mean).as_text()
    return (
        f"{'Yes: ' + ', '.join(paying) if paying else 'No evidence that they do'}. "
        f"{len(ahead)} of {len(gaps)} model series rank clearly better than their keyless rule. "
        f"The largest gain in rank IC is {best['IC gain']}, by {best['series']} (95% interval: "
        f"{best['95% interval']}) on {best['clean dates']} clean dates. Detecting a gain of {EDGE} "
        f"there would take {best['more years']} more years and {best['more spend']}."
    )


def _table(market: Market, name: str) -> pd.DataFrame:
    return pd.DataFrame(with_scores(market, name).scores[name], market.index, list(market.symbols))


def _ranks(market: Market, name: str) -> bool:
    """Whether it tells symbols apart on a date that has returns after it."""
    table = _table(market, name).iloc[:-3]
    return bool(
        ((table.max(axis=1) > table.min(axis=1)) & (table.count(axis=1) >= MIN_SYMBOLS)).any()
    )


def _spend(workspace: Workspace, series: ScoreSeries) -> pd.Series:
    """By date. A model's fusion also pays for the analysts that it reads."""
    parts = [read_spend(workspace, one.name) for one in with_inputs(series)]
    return pd.concat(parts, axis=1).sum(axis=1)
