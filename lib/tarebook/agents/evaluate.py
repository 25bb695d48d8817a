"""Do the agents add anything? Each stored series against its keyless baseline and the verdict."""

from functools import cache
from math import ceil, sqrt
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from tarebook.agents.jobs import SIMULATED
from tarebook.agents.roles import with_inputs
from tarebook.data import scores
from tarebook.data.load import load
from tarebook.data.scores import CLEAN, FINANCE_SENTIMENT, ScoreSeries
from tarebook.data.universes import Universe
from tarebook.errors import TarebookError
from tarebook.harness.backtest import backtest
from tarebook.harness.holdout import first_hidden_day
from tarebook.harness.judge import judge
from tarebook.harness.results.run import Run
from tarebook.harness.signals.rank_ic import MIN_SYMBOLS, forward_returns, rank_ic
from tarebook.market.market import Market
from tarebook.verdict.statistics import mean_error
from tarebook.workspace.folders import Workspace, require_workspace

# The gain in rank IC that would be worth paying for, and the test that should find it.
EDGE, CONFIDENCE, POWER = 0.02, 0.95, 0.8
# With fewer non-overlapping periods than this, an interval would be mostly guesswork.
MIN_PERIODS = 8
# A run ends this long after its last score, so that it does not sit on stale picks.
LAST_HOLDING = pd.Timedelta(days=8)
# The keyless rule that a model has to beat, where that is not the rule of the same name.
BASELINES = {"debate": "fusion", "sentiment": FINANCE_SENTIMENT}
COLUMNS = """verdict contaminated days alpha total_return benchmark_return model_usd baseline
    baseline_return clean_dates ic_gain ic_low ic_high more_dates more_years more_usd"""


def evaluate_agents(
    data: Any,
    *,
    horizon: int = 5,
    top: int = 3,
    workspace: Workspace | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """A row for each stored series that can rank symbols. It uses no network or held-out day.

    `data` is the prices that were analysed, and `settings` go to `tb.backtest`. Each series drives
    `score_pick`, on its clean dates if it has any, and is judged after its model's bills. A model's
    row also has its gain in rank IC over its baseline, for returns over `horizon` days.

        tb.evaluate_agents("sample", top=3, every="month")
    """
    workspace = workspace or require_workspace()
    stored, opinions = scores.stored_series(workspace), scores.read_opinions(workspace)
    if opinions.empty:
        raise TarebookError("No scores are stored yet. Run `tarebook analyze` over a range.")
    symbols = tuple(opinions.symbol.unique())
    if isinstance(data, str) and (workspace.root / data).exists():
        data = workspace.root / data  # as a spec names it, wherever the notebook runs
    market = load(
        data, symbols=symbols, universe=Universe(symbols), offline=True, workspace=workspace
    )
    market = market if (hidden := first_hidden_day()) is None else market.until(hidden - 1)

    @cache
    def table(name: str) -> pd.DataFrame:
        found = scores.with_scores(market, name, workspace=workspace).scores[name]
        return pd.DataFrame(found, market.index, list(market.symbols))

    def run(name: str, dates_of: str) -> Run:
        days = table(dates_of).dropna(thresh=MIN_SYMBOLS).index
        span = scores.with_scores(market.until(days[-1] + LAST_HOLDING), name, workspace=workspace)
        start, params = market.calendar.next_day(days[0]), {"scores": name, "top": top}
        return backtest("score_pick", span, params=params, start=start, **settings)

    rows: dict[str, dict[str, Any]] = {}
    runs = {}
    for one in stored.values():
        if one.role == "probe" or market.simulated != (one.tag == SIMULATED):
            continue
        has_clean = scores.training_cutoff(workspace, one) and _ranks(table(one.name + CLEAN))
        if not _ranks(table(name := one.name + CLEAN if has_clean else one.name)):
            continue
        # A model's fusion also pays for the analysts that it reads.
        paid = opinions[opinions.series.isin([part.name for part in with_inputs(one)])]
        bills = paid.groupby(pd.to_datetime(paid.day)).cost_usd.sum()
        runs[name], rows[name] = (run(name, name), bills), {}
        if one.model:
            baseline = ScoreSeries(BASELINES.get(one.role, one.role), one.tag).name
            # Scores from before the finance baseline was shipped have only VADER's beside them.
            baseline = baseline if baseline in stored else ScoreSeries(one.role, one.tag).name
            cutoff = max(scores.training_cutoff(workspace, x) for x in (one, stored[baseline]))
            row = rows[name] = _ic_gain(market, table(one.name), table(baseline), cutoff, horizon)
            row["baseline"], row["more_usd"] = baseline, row["more_dates"] * bills.mean()
            row["baseline_return"] = (1 + run(baseline, name).returns).prod() - 1
    # Every run is on record before any is judged, so that each verdict counts them all.
    for name, (own, bills) in runs.items():
        usd = bills.reindex(own.nav.index[:-1], fill_value=0).to_numpy()
        fees = pd.Series(usd / own.nav.to_numpy()[:-1], own.returns.index)
        verdict = judge(own, fees=fees)
        rows[name] |= {
            "verdict": verdict.label,
            "contaminated": verdict.contaminated,
            "days": len(fees),
            "alpha": verdict.alpha,
            "total_return": (1 + own.returns - fees).prod() - 1,
            "benchmark_return": (1 + own.benchmark_returns).prod() - 1,
            "model_usd": usd.sum(),
        }
    if not rows:
        raise TarebookError("No series ranks three symbols on a past date. Analyse a longer range.")
    result = pd.DataFrame(rows.values(), pd.Index(rows, name="series"), COLUMNS.split())
    result.attrs["notes"] = market.notes
    return result


def _ranks(table: pd.DataFrame) -> bool:
    """Whether the scores tell symbols apart on a date that has returns after it."""
    past = table.iloc[:-3].dropna(thresh=MIN_SYMBOLS)
    return bool((past.max(axis=1) > past.min(axis=1)).any())


def _ic_gain(
    market: Market, model: pd.DataFrame, baseline: pd.DataFrame, cutoff: str, horizon: int
) -> dict:
    """The mean rank IC less the baseline's, on the clean dates and names that both scored, and the
    further dates that it would take to detect a gain of EDGE.
    """
    both = model.notna() & baseline.notna()
    scored = np.flatnonzero(both.sum(axis=1) >= MIN_SYMBOLS)
    spacing = float(np.median(np.diff(scored))) if len(scored) > 1 else 1.0
    overlap, returns = ceil(horizon / spacing), forward_returns(market, horizon).where(both)
    # Scores that are all tied rank nothing: that is an IC of 0, and no reason to drop the date.
    ic = rank_ic({"model": model, "baseline": baseline}, returns).fillna(0)
    clean = market.dates.astype(str) > cutoff
    gain = (ic.model - ic.baseline)[clean & (returns.count(axis=1) >= MIN_SYMBOLS)]
    # Until there is enough to measure, the spread is that of two unrelated rankings.
    reach, spread = np.nan, sqrt(2 * overlap / (max(both.sum(axis=1).max(), MIN_SYMBOLS) - 1))
    if (periods := len(gain) // overlap) >= MIN_PERIODS:
        error = mean_error(gain, 2 * (overlap - 1))
        reach = stats.t.ppf((1 + CONFIDENCE) / 2, periods - 1) * error
        spread = error * sqrt(len(gain))
    needed = (stats.norm.ppf([(1 + CONFIDENCE) / 2, POWER]).sum() * spread / EDGE) ** 2
    more, mean = max(ceil(needed) - len(gain), 0), gain.mean()
    return {
        "clean_dates": len(gain),
        "ic_gain": mean,
        "ic_low": mean - reach,
        "ic_high": mean + reach,
        "more_dates": more,
        "more_years": more * spacing / market.days_per_year,
    }
