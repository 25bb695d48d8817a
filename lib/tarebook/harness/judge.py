"""`tb.judge`: gather what the verdict needs from a run, a sweep or a table of returns."""

from typing import Any

import numpy as np
import pandas as pd

from tarebook.data.scores import FROM_FILES
from tarebook.errors import DataError, TarebookError
from tarebook.harness.results.recharge import undercharge
from tarebook.harness.results.run import Part, Run
from tarebook.harness.sweep import Sweep
from tarebook.harness.trials import RECORDED, other_trials, periods_per_year
from tarebook.harness.walk_forward import WalkForward
from tarebook.harness.watch import Watch
from tarebook.market.market import Market
from tarebook.sleeves.table import Vectorized, WeightsTable
from tarebook.tables.dated import read_dated
from tarebook.verdict import hindsight
from tarebook.verdict.bootstrap import Rivals, rivals_of
from tarebook.verdict.returns import lined_up, read_returns, require_whole
from tarebook.verdict.verdict import ADJUSTED_LEVELS, BEATS, UNCHECKED, Verdict
from tarebook.verdict.weigh import DRAWS, Background, Variants, weigh
from tarebook.workspace.trials import current_ledger

MIN_DRAWS, MAX_DRAWS = 100, 20_000
# The kinds of finding about the data that a verdict repeats.
STAMPS = ("contaminated", "holdout", "sample", "dividends")
# A name's size is its mean dollar volume over this many days.
SIZE_DAYS = 21


def judge(
    result: Any,
    benchmark: Any = None,
    *,
    against: str | None = None,
    market: Market | None = None,
    vouch: str = "",
    fees: pd.Series | None = None,
    rivals: Rivals | None = None,
    draws: int = DRAWS,
    seed: int = 0,
) -> Verdict:
    """Say whether a run, a walk-forward, a sweep's best variant or a table of returns has skill.

    >>> tb.judge(run)
    >>> tb.judge(run, other_run)
    >>> tb.judge(returns, spy_returns, against="SPY", vouch="Live returns, from my statements.")

    `benchmark` is a run or a Series of returns, and `against` is its name. For a table, `market`
    gives the cash rate and the stamps of the data behind it. `vouch` is your word, with your
    reason, that nothing from later days went in. `fees` are further costs, such as a model's bill,
    as a share of NAV by date. `rivals`, from an earlier verdict, stands in for the trial record.
    """
    _check_call(result, benchmark, against, vouch, draws)
    source = result if isinstance(result, Run | Sweep) else None
    market = source.market if source else market
    if isinstance(benchmark, Run):
        against = against or benchmark.name
    table, base = _returns_of(result, benchmark, market)
    if source is None and current_ledger() and (recorded := _recorded_result(table)):
        source, table = recorded
        market = source.market
    is_usual = source and base.equals(source.benchmark_returns.reindex(base.index))
    against = against or (source.benchmark_name if source and is_usual else "the benchmark")

    dated = isinstance(table.index, pd.DatetimeIndex)
    days = table.index.to_numpy("datetime64[D]") if dated else weekdays(len(table))
    # A table may have other days than the market behind it: month ends, say.
    same_days = market is not None and _has_days(market, days)
    per_year = market.days_per_year if market and same_days else periods_per_year(table.index)
    paid = 0.0 if fees is None else _fees_by_day(fees, days)
    net, cash = table.sub(paid, axis=0), _cash(market, days, per_year)
    variants = Variants(days, net.to_numpy(), base.to_numpy(), *cash, per_year, draws, seed)
    name = table.columns[variants.best_as_given]

    stamps = [] if market is None else [x for x in market.findings if x.kind in STAMPS]
    notes, run_missing = [*dict.fromkeys(stamp.message for stamp in stamps)], False
    if rivals is None:
        index = pd.DatetimeIndex(days)
        others = other_trials(table.set_axis(index), base.set_axis(index), source, market)
        if others is not None:
            rivals = rivals_of(others.groups(), others.missing, variants.draws)
            notes += ["This is an example, with a trial record of its own."] * others.private
            run_missing = source is None and others.from_a_run

    held = source.tape.unwatched if source else market
    background = Background(
        rivals,
        tilts=_tilts(held, days) if held and dated else None,
        causes=["returns that were made elsewhere"],
        vouch=vouch.strip(),
        contaminated=any(stamp.kind == "contaminated" for stamp in stamps),
        run_missing=run_missing,
        lacks_dividends=held is not None and _lacks_dividends(held),
    )
    if source:
        run = source.run(name) if isinstance(source, Sweep) else source
        # Another benchmark's returns are net of whatever it cost.
        saved = source.benchmark_run.measures()["cost"] if is_usual else 0.0
        costs = run.measures()["cost"] - saved + np.mean(paid) * per_year
        background = _with_holdings(background, run, variants)
        background = background._replace(costs=costs, causes=_later_knowledge(source, run))
    rule, simulated = source.name if source else str(name), market is not None and market.simulated
    about = {"rule": rule, "against": against, "simulated": simulated, "stamps": tuple(notes)}
    verdict = weigh(variants, background, net, base, **about)
    if not source or verdict.label not in (BEATS, UNCHECKED):
        return verdict
    # These two take time, and can only take `beats` away, so they wait until it matters.
    doubts: dict[str, Any] = {}
    if run.settings.cost_bps is None:
        doubts["undercharge"] = undercharge(run)[days].to_numpy()
    if not verdict.causes and _reads_adjusted_levels(run):
        doubts["causes"] = [ADJUSTED_LEVELS]
    return weigh(variants, background._replace(**doubts), net, base, **about) if doubts else verdict


def weekdays(count: int) -> np.ndarray:
    """The days on which rows with no dates are taken to fall."""
    return np.busday_offset(np.datetime64("1970-01-05"), np.arange(count))


def _check_call(result: Any, benchmark: Any, against: str | None, vouch: str, draws: int) -> None:
    if not (isinstance(draws, int) and MIN_DRAWS <= draws <= MAX_DRAWS):
        raise TarebookError(f"draws is {draws}. Give a count from {MIN_DRAWS} to {MAX_DRAWS:,}.")
    if not isinstance(vouch, str):
        raise TarebookError('vouch takes your reason, in words: vouch="Chosen in 2009, by rule."')
    if benchmark is None and not isinstance(result, Run | Sweep):
        raise TarebookError(
            "tb.judge takes a run or a sweep, or else a table of returns and a Series of the "
            f"benchmark's returns. It got a {type(result).__name__} alone."
        )
    if isinstance(benchmark, str) or (benchmark is None and against is not None):
        raise TarebookError(
            "A name alone is no benchmark. Pass its returns or its run as the second argument, "
            'which against= then names, or run tb.backtest(..., benchmark="SPY").'
        )


def _returns_of(
    result: Any, benchmark: Any, market: Market | None
) -> tuple[pd.DataFrame, pd.Series]:
    """The returns to judge, and the benchmark's on the same days."""
    if benchmark is None:
        return pd.DataFrame(result.returns), result.benchmark_returns
    calendar = None if market is None else market.calendar
    returns = result.returns if isinstance(result, Run | Sweep) else result
    table = read_returns(returns, "The table of returns", calendar)
    if isinstance(benchmark, Run):
        # Rules warm up for different lengths of time, so two runs seldom start on one day.
        if isinstance(table.index, pd.DatetimeIndex):
            table = table.loc[benchmark.nav.index[1] : benchmark.nav.index[-1]]
        if table.empty:
            raise DataError(f"The result and {benchmark.name} have no day in common.")
        benchmark = benchmark.returns
    base = lined_up(table, read_returns(benchmark, "The benchmark", calendar))
    require_whole(table, base, periods_per_year(table.index))
    return table, base


def _recorded_result(table: pd.DataFrame) -> tuple[Run | Sweep, pd.DataFrame] | None:
    """The run or sweep whose returns these are, and the table under its names for them."""
    for result in list(RECORDED.values()):
        own = pd.DataFrame(result.returns).reindex(table.index)
        names = {column.to_numpy().tobytes(): name for name, column in own.items()}
        found = [names.get(column.tobytes()) for column in table.to_numpy().T]
        if None not in found:
            return result, own[list(dict.fromkeys(found))]
    return None


def _fees_by_day(fees: Any, days: np.ndarray) -> np.ndarray:
    """A fee dated on a closed day is paid on the next one. Those outside `days` are left out."""
    paid = read_dated(fees, "fees").sum(axis=1).loc[days[0] : days[-1]]
    if len(wrong := paid[(paid < 0) | (paid >= 1)]):
        raise DataError(
            f"fees has {wrong.iloc[0]:g} on {wrong.index[0]:%F}. Give each as a share of NAV, from "
            "0 to 1: a bill of $20 on $100,000 is 0.0002."
        )
    return np.bincount(days.searchsorted(paid.index.to_numpy(days.dtype)), paid, len(days))


def _has_days(market: Market, days: np.ndarray) -> bool:
    return np.array_equal(market.dates[market.dates.searchsorted(days[0]) :][: len(days)], days)


def _cash(market: Market | None, days: np.ndarray, per_year: int) -> tuple[np.ndarray, np.ndarray]:
    """What cash earned in each period, and whether that is known."""
    if market is None:
        return np.zeros(len(days)), np.zeros(len(days), bool)
    rows = (market.dates.searchsorted(days, "right") - 1).clip(0)
    covered = (days >= market.dates[0]) & (days <= market.dates[-1])
    earned = (1 + market.cash_returns[rows]) ** (market.days_per_year / per_year) - 1
    return earned * covered, market.rate_known[rows] & covered


def _symbol_returns(market: Market) -> np.ndarray:
    """NaN before a symbol's first price and after its last. A gap's move falls on its last day."""
    return market.total_return().ffill(limit_area="inside").pct_change().to_numpy()


def _tilts(market: Market, days: np.ndarray) -> np.ndarray | None:
    """None unless the names that may be held could be a list of survivors."""
    if not market.may_be_survivors(days[0]):
        return None
    size, returns = market.table().ffill(), _symbol_returns(market)
    if "volume" in market.fields and (volume := market.table("volume")).gt(0).any(axis=None):
        size = (size * volume.where(volume > 0)).rolling(SIZE_DAYS, min_periods=1).mean()
    if market.members is not None:
        returns = np.where(market.members, returns, np.nan)
    daily = hindsight.tilts(market.dates, returns, size.to_numpy())
    months = days.astype("datetime64[M]")
    # Each period takes the days since the one before. Firsts of months label their months.
    ends = market.dates.searchsorted(days + 1 if (days != months).any() else months + 1)
    rows = np.arange(max(2 * ends[0] - ends[:2][-1], 0), ends[-1])
    by_period = np.zeros((len(days), daily.shape[1]))
    np.add.at(by_period, ends.searchsorted(rows, "right"), daily[rows])
    return by_period


def _lacks_dividends(market: Market) -> bool:
    """None are listed, and the closes are in whole cents, which adjusted ones seldom are."""
    if market.actions.cash.any() or "dividends" not in {x.kind for x in market.findings}:
        return False
    cents = 100 * market.close[-2 * market.days_per_year :]
    return bool((abs(cents - cents.round()) < 0.01).sum() > np.isfinite(cents).sum() / 2)


def _reads_adjusted_levels(run: Run) -> bool:
    """A vendor's file that lists no splits is adjusted for them, so its low prices went on to rise.

    Where there is no volume, the tilts rank by price, and so take that off.
    """
    market, whole = run.market, run.whole if isinstance(run, Part) else run
    as_traded = market.simulated or market.snapshot or market.split_factor is not None
    if as_traded or "volume" not in market.fields:
        return False
    sleeves = whole.sleeves
    if isinstance(whole, WalkForward):
        sleeves = whole.sweep.grid.sleeves_of(whole.choices.variant.mode()[0])
    return Watch(sleeves).reads_levels(run.tape, run.record.fills.row - 1)


def _with_holdings(background: Background, run: Run, variants: Variants) -> Background:
    """Add what follows from the run's weights: its interest, and its average book."""
    market, rows = run.market, run.market.dates.searchsorted(variants.days)
    # Each day's return is earned by the weights at the close before it.
    weights = run.weights.reindex(market.index[rows - 1], columns=market.symbols, fill_value=0)
    held, returns = weights.to_numpy(), _symbol_returns(market)[rows]
    if market.members is not None:
        returns = np.where(market.members[rows] | (held != 0), returns, np.nan)
    interest = ((1 - held.sum(axis=1)) * variants.cash).mean() * variants.per_year
    fixed = hindsight.held_fixed(held, returns, variants.cash)
    return background._replace(interest=float(interest), fixed=fixed)


def _later_knowledge(source: Run | Sweep, run: Run) -> list[str]:
    """What the result rests on that tarebook did not watch being made."""
    causes = list(source.later_knowledge)
    for sleeve in run.sleeves:
        if isinstance(sleeve.function, WeightsTable):
            causes.append("a table of weights")
        elif isinstance(sleeve.function, Vectorized) and not sleeve.function.audit:
            causes.append("a vectorized rule whose audit is off")
    causes += [f"your own scores {x!r}" for x in run.market.own_scores if x in run.scores_read]
    for name, _, files in (finding.kind.partition(FROM_FILES) for finding in run.market.findings):
        if files and name in run.scores_read:
            causes.append(f"the scores {name!r}, made afterwards from your {files}")
    return list(dict.fromkeys(causes))
