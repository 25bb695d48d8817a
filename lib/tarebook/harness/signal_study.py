"""Measure the published signals on one market, and judge them as one family."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil
from typing import Any

import numpy as np
import pandas as pd

from tarebook.errors import DataError, TarebookError
from tarebook.harness.judge import judge
from tarebook.harness.rank_ic import MIN_SYMBOLS, forward_returns, rank_ic
from tarebook.harness.sweep import Sweep, sweep
from tarebook.harness.workers import map_tasks
from tarebook.market.market import Market
from tarebook.market.view import Feed
from tarebook.sleeves.signals import DEFAULT_FRACTION, SIGNALS, signal, signal_named
from tarebook.sleeves.signals.parts import MONTH, WEEK
from tarebook.text import with_notes
from tarebook.verdict.statistics import Bets, independent_bets, mean_error
from tarebook.verdict.verdict import Verdict

DECAY_MONTHS = (1, 2, 3, 6, 12)
# Bartlett's weights over just the overlap would miss a third of the variance; this misses 8%.
LAGS_PER_OVERLAP = 4
FORMATS = {
    "ic": ("Rank IC", "{:+.3f}"),
    "ic_error": ("Its error", "{:.3f}"),
    "turnover": ("Turnover", "{:.0%}"),
    "alpha": ("Alpha a year", "{:+.1%}"),
    "active_return": ("Net lead a year", "{:+.1%}"),
    "information_ratio": ("Info. ratio", "{:+.2f}"),
    "p_value": ("StepM p", "{:.3f}"),
    "bet": ("Bet", "{:.0f}"),
}


@dataclass(frozen=True, eq=False, repr=False)
class SignalStudy:
    """`scores` has each signal's table, every `step` days; `skipped` says why others are absent."""

    runs: Sweep
    verdict: Verdict
    scores: dict[str, pd.DataFrame]
    step: int
    skipped: dict[str, str]

    def ic(self, month: int = 1) -> pd.DataFrame:
        """Each date's rank IC against the return of the `month`-th month after the fill."""
        ahead = forward_returns(self.runs.market, MONTH, after=(month - 1) * MONTH)
        return rank_ic(self.scores, ahead.loc[next(iter(self.scores.values())).index])

    @cached_property
    def decay(self) -> pd.DataFrame:
        """The mean rank IC, with a column for each month ahead."""
        return pd.DataFrame({month: self.ic(month).mean() for month in DECAY_MONTHS})

    @cached_property
    def bets(self) -> Bets:
        """By the correlation of the signals' daily net returns above equal weight."""
        active = self.runs.returns.sub(self.runs.benchmark_returns, axis=0)
        return independent_bets(active.to_numpy())

    @property
    def groups(self) -> list[list[str]]:
        """The signals in each independent bet."""
        return [list(names) for names in self.table.groupby("bet").groups.values()]

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row a signal. Turnover is one way; it and the net lead are annual."""
        ic, lags = self.ic(), LAGS_PER_OVERLAP * ceil(MONTH / self.step)
        traded = self.runs.table[["turnover", "alpha", "active_return", "information_ratio"]]
        return traded.set_axis(ic.columns).assign(
            ic=ic.mean(),
            ic_error=ic.apply(mean_error, lags=lags),
            p_value=self.verdict.p_values.to_numpy(),
            bet=self.bets.group,
        )[list(FORMATS)]

    @property
    def shown(self) -> pd.DataFrame:
        """The table rounded for reading, best first."""
        table = self.table.sort_values("information_ratio", ascending=False, kind="stable")
        return pd.DataFrame({new: table[x].map(form.format) for x, (new, form) in FORMATS.items()})

    @property
    def notes(self) -> list[str]:
        """What a reader must know before trusting the table."""
        unfilled = self.runs.table.unfilled.set_axis(list(self.scores))
        lines = [*self.verdict.notes, *self.skipped.values()]
        # Without a volume cap, what goes unfilled is little but the cash that costs took.
        if "volume" in self.runs.market.fields and unfilled.any():
            lines.append(
                "Some orders lacked a price, volume or cash. The most left unfilled over a whole "
                f"run was ${unfilled.max():,.0f}, for {unfilled.idxmax()}."
            )
        return lines

    def against(self, index: Market) -> Verdict:
        """The family against holding a one-symbol market, such as an index fund, at no cost."""
        if len(index.symbols) != 1:
            raise DataError("An index is one symbol. Load it with tb.load(..., symbols=[...]).")
        level = index.total_return().iloc[:, 0]
        return _named(judge(self.runs, level.pct_change(), against=index.symbols[0]))

    def __repr__(self) -> str:
        return with_notes(self.verdict.paragraph, self.shown.to_string(), notes=self.notes)


def measure_signals(
    market: Market,
    names: Iterable[str] | None = None,
    *,
    fraction: float = DEFAULT_FRACTION,
    step: int = WEEK,
    workers: Any = None,
    **settings: Any,
) -> SignalStudy:
    """Trade the best `fraction` by each signal, and score all symbols every `step` days.

    `settings` are those of `tb.sweep`. Each signal is a trial in the ledger.
    """
    if not isinstance(market, Market) or len(market.symbols) < MIN_SYMBOLS:
        raise TarebookError(
            f"Signals need a market from tb.load with {MIN_SYMBOLS} symbols or more."
        )
    if not (isinstance(step, int) and step >= 1):
        raise TarebookError(f"step is {step!r}. Give a whole number of days from 1.")
    wanted = list(SIGNALS if names is None else [names] if isinstance(names, str) else names)
    skipped = {name: why for name in wanted if (why := _why_not(name, market))}
    usable = [name for name in dict.fromkeys(wanted) if name not in skipped]
    if not usable:
        raise DataError(" ".join(["No signal can be measured.", *skipped.values()]))
    params = {"fraction": fraction}
    runs = sweep(signal, market, {"name": usable}, params=params, workers=workers, **settings)
    # The sweep's own market, as a holdout may have cut it short.
    seen = runs.market
    rows = range(len(seen.dates) - len(runs.returns) - 1, len(seen.dates), step)
    scored = map_tasks(_scores, (seen, rows), usable, workers=workers, label="Signals")
    scores = {
        name: pd.DataFrame(values, seen.index[rows], list(seen.symbols))
        for name, values in zip(usable, scored, strict=True)
    }
    return SignalStudy(runs, _named(judge(runs)), scores, step, skipped)


def _named(verdict: Verdict) -> Verdict:
    """A sweep labels a variant by its parameter too."""
    return replace(verdict, name=verdict.name.removeprefix("name="))


def _why_not(name: str, market: Market) -> str | None:
    """A field that is absent, or a signal that even the last day's history cannot give."""
    entry = signal_named(name)
    lacking = [field for field in entry.needs if field not in market.fields]
    if lacking:
        return f"{name} needs {' and '.join(lacking)}, which the data lacks."
    if np.isnan(entry(Feed(market).view(max(len(market.dates) - 2, 0)))).all():
        return f"{name} needs a longer or fuller history than the data has."
    return None


def _scores(job: tuple[Market, range], name: str) -> np.ndarray:
    market, rows = job
    feed = Feed(market)
    return np.array([SIGNALS[name](feed.view(row)) for row in rows])
