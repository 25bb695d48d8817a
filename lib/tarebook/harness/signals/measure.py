"""`tb.measure_signals`: how well signals rank a market's symbols, and what trading them earns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil
from typing import Any

import numpy as np
import pandas as pd

from tarebook.display import card, formatted
from tarebook.errors import DataError, RuleError, TarebookError
from tarebook.harness.judge import STAMPS, judge
from tarebook.harness.signals.rank_ic import MIN_SYMBOLS, centred_ranks, forward_returns, rank_ic
from tarebook.harness.sweep import Sweep, sweep
from tarebook.harness.workers import map_tasks
from tarebook.market.market import Market
from tarebook.market.view import Feed, MarketView
from tarebook.sleeves.signals import MONTH, SIGNALS, WEEK, Signal, signal, signal_named
from tarebook.sleeves.table import Vectorized
from tarebook.tables.dated import read_dated
from tarebook.text import listed, with_notes
from tarebook.verdict.statistics import Bets, independent_bets, mean_error
from tarebook.verdict.verdict import Verdict

DECAY_MONTHS = (1, 2, 3, 6, 12)
# Bartlett's weights over just the overlap would miss a third of the variance; this misses 8%.
LAGS_PER_OVERLAP = 4
# A signal repeats a published one if its rank correlation, over this many dates, is this large.
LIKENESS_DATES, REPEATS = 50, 0.7
IC, A_YEAR = "{:+z.3f}", "{:+z.1%} a year"
FORMATS = {"ic": IC, "ic_error": "{:.3f}", "spread": A_YEAR, "net_spread": A_YEAR}


@dataclass(frozen=True, eq=False, repr=False)
class SignalStudy:
    """`scores` has each signal's table, every `step` days; `skipped` says why others are absent.

    `sectors` has a code for each scored symbol, and is None unless the study is sector-neutral.
    """

    runs: Sweep
    verdict: Verdict
    scores: dict[str, pd.DataFrame]
    own: list[str]
    step: int
    quantiles: int
    sectors: np.ndarray | None
    skipped: dict[str, str]

    @cached_property
    def market(self) -> Market:
        """The symbols that are scored."""
        return self.runs.tape.unwatched

    def ic(self, month: int = 1) -> pd.DataFrame:
        """Each date's rank IC against the return of the `month`-th month after the fill."""
        return rank_ic(self.scores, self._ahead(month))

    @cached_property
    def decay(self) -> pd.DataFrame:
        """The mean rank IC, with a column for each month ahead."""
        return formatted(pd.DataFrame({x: self.ic(x).mean() for x in DECAY_MONTHS}), IC)

    @cached_property
    def quantile_returns(self) -> pd.DataFrame:
        """Each quantile's next month above all the scored symbols, a year. The best is last."""
        ahead, rows = self._ahead(1).to_numpy(), {}
        for name in self.scores:
            books = self._quantile_books(name, ~np.isnan(ahead))
            returns = pd.DataFrame(np.vecdot(books, np.nan_to_num(ahead)).T).where(books.any(2).T)
            everyone = pd.DataFrame(ahead).where(books.any(axis=0)).mean(axis=1)
            rows[name] = returns.sub(everyone, axis=0).mean().to_numpy()
        table = pd.DataFrame(rows, range(1, self.quantiles + 1)).T
        return formatted(table * self.market.days_per_year / MONTH, "{:+z.1%}")

    @cached_property
    def likeness(self) -> pd.DataFrame:
        """The mean rank correlation of each of your own signals, a column, with the published."""
        market, every = self.market, ceil(len(self._dates) / LIKENESS_DATES)
        rows = market.index.searchsorted(self._dates[::every])
        names = [name for name in SIGNALS if self.own and not _why_not(SIGNALS[name], market)]
        library = {name: _scores((market, rows, self.sectors), SIGNALS[name]) for name in names}
        columns = {x: rank_ic(library, self.scores[x][::every]).mean() for x in self.own}
        return formatted(pd.DataFrame(columns), "{:+z.2f}")

    @cached_property
    def bets(self) -> Bets:
        """By the correlation of the signals' daily net returns above the benchmark."""
        active = self.runs.returns.sub(self.runs.benchmark_returns, axis=0)
        return independent_bets(active.to_numpy())

    @property
    def groups(self) -> list[list[str]]:
        """The signals in each independent bet."""
        return [list(names) for names in self.table.groupby("bet").groups.values()]

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row a signal. From `turnover` to `p_value`, it is about holding the best quantile."""
        ic, lags = self.ic(), LAGS_PER_OVERLAP * ceil(MONTH / self.step)
        ahead = self._ahead(1).to_numpy()
        spread = pd.Series({name: self._spread(name, ahead) for name in self.scores})
        traded = self.runs.table[["turnover", "active_return", "alpha", "information_ratio"]]
        table = pd.DataFrame(
            {
                "ic": ic.mean(),
                "ic_error": ic.apply(mean_error, lags=lags),
                "spread": spread,
                "net_spread": spread - [self._spread_cost(name) for name in self.scores],
                **traded.set_axis(ic.columns),
                "p_value": self.verdict.p_values.to_numpy(),
                "bet": self.bets.group,
            }
        )
        for name, alike in self.likeness.abs().items():
            repeated = alike[alike >= REPEATS].sort_values(ascending=False).index
            table.loc[name, "repeats"] = ", ".join(repeated)
        return formatted(table.fillna({"repeats": ""}), FORMATS)

    @property
    def notes(self) -> list[str]:
        """What a reader must know before trusting the table."""
        unfilled = self.runs.table.unfilled.set_axis(list(self.scores))
        lines = [*self.verdict.notes, *self.skipped.values()]
        # Without a volume cap, what goes unfilled is little but the cash that costs took.
        if "volume" in self.market.fields and unfilled.any():
            lines.append(
                "Some orders lacked a price, volume or cash. The most left unfilled over a whole "
                f"run was ${unfilled.max():,.0f}, for {unfilled.idxmax()}."
            )
        return lines

    def against(self, index: Market) -> Verdict:
        """The family against holding a one-symbol market, such as an index fund, at no cost."""
        if len(index.symbols) != 1:
            raise DataError("An index is one symbol. Load it with tb.load(..., symbols=[...]).")
        returns = index.total_return().iloc[:, 0].pct_change()
        verdict = judge(self.runs, returns, against=index.symbols[0], vouch=self.verdict.vouch)
        notes = [f"{verdict.against}: {x.message}" for x in index.findings if x.kind in STAMPS]
        return _named(replace(verdict, stamps=(*verdict.stamps, *notes)))

    def __repr__(self) -> str:
        return with_notes(self.verdict.paragraph, str(self._best_first), notes=self.notes)

    def _repr_html_(self) -> str:
        table = self._best_first._repr_html_()
        return card(self.verdict.paragraph, self.verdict.figure(), table, self.notes)

    @property
    def _best_first(self) -> Any:
        return self.table.sort_values("information_ratio", ascending=False, kind="stable")

    @property
    def _dates(self) -> pd.Index:
        return next(iter(self.scores.values())).index

    def _ahead(self, month: int) -> pd.DataFrame:
        ahead = forward_returns(self.market, MONTH, (month - 1) * MONTH).loc[self._dates]
        if self.sectors is None:
            return ahead
        # A name that has left stays at its last price, and is no longer one of its sector.
        ahead = ahead.where(self.market.table().loc[self._dates].notna())
        return ahead - ahead.T.groupby(self.sectors).transform("mean").T

    def _quantile_books(self, name: str, usable: Any = True) -> np.ndarray:
        """Equal weights, by quantile, date and symbol. The cuts fall as in `pandas.qcut`."""
        scores = self.scores[name].to_numpy()
        known = ~np.isnan(scores) & usable
        last = (known.sum(axis=1, keepdims=True) - 1).clip(1)
        quantile = np.ceil((centred_ranks(scores, known) + last / 2) * self.quantiles / last)
        held = known & (quantile.clip(1) == np.arange(1, self.quantiles + 1)[:, None, None])
        return held / held.sum(axis=2, keepdims=True).clip(1)

    def _worst_and_best(self, name: str, usable: Any = True) -> np.ndarray:
        """Each date's outermost quantiles that have names, since ties can leave others empty."""
        books = self._quantile_books(name, usable)
        filled: Any = books.any(axis=2)
        worst, best = filled.argmax(axis=0), len(books) - 1 - filled[::-1].argmax(axis=0)
        return books[[worst, best], np.arange(len(worst))] * (worst != best)[:, None]

    def _spread(self, name: str, ahead: np.ndarray) -> float:
        worst, best = self._worst_and_best(name, ~np.isnan(ahead))
        gaps = pd.Series(np.vecdot(best - worst, np.nan_to_num(ahead)))[best.any(axis=1)]
        return gaps.mean() * self.market.days_per_year / MONTH

    def _spread_cost(self, name: str) -> float:
        """A year's cost of re-forming the best and worst quantiles monthly, and of the short."""
        apart, books = max(round(MONTH / self.step), 1), self._worst_and_best(name)
        traded = abs(books[:, apart:] - books[:, :-apart]).sum(axis=0)
        paid = pd.Series(np.vecdot(traded, self._cost_rates[apart:])).mean()
        trading = paid * self.market.days_per_year / (apart * self.step)
        return trading + self.runs.tape.settings.borrow_rate

    @cached_property
    def _cost_rates(self) -> np.ndarray:
        market = self.runs.market
        rates = self.runs.tape.days(0, len(market.dates)).cost_rate
        table = pd.DataFrame(
            np.broadcast_to(rates, market.close.shape), market.index, market.symbols
        )
        return table.loc[self._dates, list(self.market.symbols)].to_numpy()


def measure_signals(
    market: Market,
    names: Any = None,
    *,
    quantiles: int = 5,
    neutral: str | None = None,
    fraction: float | None = None,
    step: int = WEEK,
    vouch: str = "",
    workers: Any = None,
    **settings: Any,
) -> SignalStudy:
    """Score all symbols by each signal every `step` days, and trade each signal's best quantile.

    >>> tb.measure_signals(market, ["momentum_12_1", "low_beta"])
    >>> tb.measure_signals(market, {"mine": lambda view: -view.ret(10)}, neutral="sector")

    With no `names` it takes all the published signals. A dict gives your own, each a function of
    the view or a dated table of scores. `neutral="sector"` ranks within sectors. `fraction` trades
    another share than the best quantile. `settings` are those of `tb.sweep`. Each is a trial.
    """
    if not isinstance(market, Market) or len(market.symbols) < MIN_SYMBOLS:
        raise TarebookError(
            f"Signals need a market from tb.load, of {MIN_SYMBOLS} symbols or more."
        )
    for what, count, least in (("step", step, 1), ("quantiles", quantiles, 2)):
        if not (isinstance(count, int) and count >= least):
            raise TarebookError(f"{what} is {count!r}. Give a whole number from {least}.")
    if neutral not in (None, "sector"):
        raise TarebookError(f'neutral is {neutral!r}. It can be "sector" or None.')
    if neutral and not market.sectors:
        raise DataError('neutral="sector" needs sectors. Pass tb.load(..., sectors={...}).')
    wanted = _signals(names, market)
    skipped = {name: why for name, entry in wanted.items() if (why := _why_not(entry, market))}
    usable = {name: entry for name, entry in wanted.items() if name not in skipped}
    if not usable:
        raise DataError(" ".join(["No signal can be measured.", *skipped.values()]))
    # A published signal goes by its name, so that it is the same trial as its own backtest.
    traded: list[Any] = [name if x is SIGNALS.get(name) else x for name, x in usable.items()]
    if neutral:
        traded = [_within_sectors(entry, dict(market.sectors)) for entry in usable.values()]
    params = {"fraction": 1 / quantiles if fraction is None else fraction}
    runs = sweep(signal, market, {"name": traded}, params=params, workers=workers, **settings)
    # The sweep's own market, as a holdout may have cut it short.
    seen = runs.tape.unwatched
    rows = np.arange(len(seen.dates) - len(runs.returns) - 1, len(seen.dates), step)
    sectors = _sector_codes(seen.symbols, seen.sectors) if neutral else None
    job, entries = (seen, rows, sectors), list(usable.values())
    tables = map_tasks(_scores, job, entries, workers=workers, label="Signals")
    scores = dict(zip(usable, tables, strict=True))
    own = [name for name, entry in usable.items() if not entry.source]
    verdict = _named(judge(runs, vouch=vouch))
    return SignalStudy(runs, verdict, scores, own, step, quantiles, sectors, skipped)


def _signals(given: Any, market: Market) -> dict[str, Signal]:
    """By name, from one signal, a list of them or a dict."""
    if not isinstance(given, Mapping):
        is_one = isinstance(given, str | pd.DataFrame) or callable(given)
        each = list(SIGNALS if given is None else [given] if is_one else given)
        names = [x if isinstance(x, str) else getattr(x, "__name__", "scores") for x in each]
        given = dict(zip(names, each, strict=True))
        for name, one in zip(names, each, strict=True):
            if one is not given[name] and not (isinstance(one, str) and one == given[name]):
                raise TarebookError(f"Two signals are called {name}. Name each, in a dict.")
    return {str(name): _signal(str(name), one, market) for name, one in given.items()}


def _signal(name: str, given: Any, market: Market) -> Signal:
    given = signal_named(given) if isinstance(given, str) else given
    if isinstance(given, Signal) and given.__name__ == name:
        return given
    if isinstance(given, pd.DataFrame):
        given = _from_table(name, given, market)
    if isinstance(given, Vectorized) or not callable(given):
        raise TarebookError(
            f"The signal {name} must be a published one's name, a function of the view that "
            "scores each symbol, or a DataFrame with a row a date and a column a symbol."
        )

    def score(view: MarketView) -> np.ndarray:
        scores = given(view)
        if scores is None or isinstance(scores, Mapping | pd.Series):
            scores = pd.Series(scores, dtype=float)
            if unknown := set(scores.index) - set(view.symbols):
                raise RuleError(f"it scores {listed(unknown)}, which the market does not have")
            return scores.reindex(view.symbols).to_numpy()
        if np.shape(scores) != (len(view.symbols),):
            raise RuleError(f"it must give one score a symbol, not the shape {np.shape(scores)}")
        return np.asarray(scores, float)

    score.__name__ = name
    return Signal(score)


def _from_table(name: str, table: pd.DataFrame, market: Market) -> Callable[[MarketView], Any]:
    """A row holds until the next, and the last for no longer than any other did."""
    table = market.by_symbol(read_dated(table, f"The signal {name}", market.calendar))
    if len(unknown := table.columns.difference(market.symbols)) == table.shape[1]:
        raise DataError(f"The signal {name} scores {listed(unknown)}, and none of the market.")
    longest = table.index.to_series().diff().max() if len(table) > 1 else pd.Timedelta(0)
    scores = table.reindex(market.index, method="ffill", tolerance=longest)
    return lambda view: scores.loc[view.today].reindex(view.symbols)


def _within_sectors(entry: Signal, sectors: dict[str, str]) -> Signal:
    def score(view: MarketView) -> np.ndarray:
        return _sector_ranks(entry(view)[None], _sector_codes(view.symbols, sectors))[0]

    score.__name__ = entry.__name__
    return replace(entry, score=score)


def _sector_codes(symbols: Any, sectors: Mapping[str, str]) -> np.ndarray:
    """The symbols with no sector are ranked together."""
    return np.unique([sectors.get(symbol, "") for symbol in symbols], return_inverse=True)[1]


def _sector_ranks(scores: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Each score's place in its sector, from -0.5 to 0.5, so that every sector fills a quantile."""
    known, places = ~np.isnan(scores), np.empty(scores.shape)
    for code in np.unique(codes):
        inside = known[:, codes == code]
        ranks = centred_ranks(scores[:, codes == code], inside)
        places[:, codes == code] = ranks / inside.sum(axis=1, keepdims=True).clip(1)
    return np.where(known, places, np.nan)


def _named(verdict: Verdict) -> Verdict:
    """A sweep labels a variant by its parameter too."""
    name = verdict.name.removeprefix("name=")
    return replace(verdict, name=name, rule=name)


def _why_not(entry: Signal, market: Market) -> str | None:
    """A field that is absent, or a signal that even the last day's history cannot give."""
    if lacking := [field for field in entry.needs if field not in market.fields]:
        return f"{entry.__name__} needs {' and '.join(lacking)}, which the data lacks."
    if entry.source and np.isnan(entry(Feed(market).view(max(len(market.dates) - 2, 0)))).all():
        return f"{entry.__name__} needs a longer or fuller history than the data has."
    return None


def _scores(job: tuple[Market, np.ndarray, np.ndarray | None], entry: Signal) -> pd.DataFrame:
    market, rows, sectors = job
    feed = Feed(market)
    scores = np.array([entry(feed.view(row)) for row in rows.tolist()])
    scores = scores if sectors is None else _sector_ranks(scores, sectors)
    return pd.DataFrame(scores, market.index[rows], list(market.symbols))
