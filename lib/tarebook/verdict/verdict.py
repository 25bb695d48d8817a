"""What `tb.judge` found, and how it reads."""

from dataclasses import dataclass, field, fields
from math import isfinite
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tarebook.display import card
from tarebook.text import counted, jsonable, labelled, with_notes
from tarebook.verdict.bootstrap import MAX_VARIANTS, MIN_ACTIVE_DAYS

if TYPE_CHECKING:
    from tarebook.figures import Picture

BEATS, NO_EVIDENCE, WORSE, TOO_LITTLE_DATA = "beats", "no evidence", "worse", "too little data"
# How often `beats` may be said of a rule with no edge. Intervals cover the rest.
SIZE = 0.05
# How often a `detectable_edge` would be found.
POWER = 0.8
MIN_DAYS = 252
# A table with no more rows than this a year is not daily.
WEEKS_PER_YEAR = 53


@dataclass(frozen=True, eq=False, repr=False)
class Verdict:
    """About `name`: the run, or the variant whose lead is largest for its noise.

    Returns and ratios are annual, intervals are 95%, and NaN means that a figure does not apply.
    `psr`, `dsr`, `pbo` and the track record are those of the return above the benchmark.
    `other_trials` is None when no ledger was read. docs/verdict.md explains each figure.
    """

    name: str
    against: str
    p_value: float
    duplicates: int
    other_trials: int | None
    days_per_year: int
    active_return: float
    active_interval: tuple[float, float]
    pass_mark: float
    detectable_edge: float
    information_ratio: float
    sharpe_gap: float
    sharpe_gap_interval: tuple[float, float]
    spa_p_value: float
    confidence_set: tuple[Any, ...] | None
    psr: float
    dsr: float
    pbo: float
    min_track_record_years: float
    simulated: bool
    contaminated: bool
    stamps: tuple[str, ...]
    p_values: pd.Series = field(repr=False)
    returns: pd.Series = field(repr=False)
    benchmark_returns: pd.Series = field(repr=False)

    @property
    def label(self) -> str:
        if self.days < MIN_DAYS:
            return TOO_LITTLE_DATA
        if self.active_interval[1] < 0:
            return WORSE
        counts = self.ends_ahead and not self.contaminated
        return BEATS if self.p_value <= SIZE and counts else NO_EVIDENCE

    @property
    def ends_ahead(self) -> bool:
        """A book that swings more can be ahead on its average day, and yet compound to less."""
        with np.errstate(divide="ignore"):
            return bool(np.log1p(self.returns).sum() > np.log1p(self.benchmark_returns).sum())

    @property
    def days(self) -> int:
        return len(self.returns)

    @property
    def variants(self) -> int:
        return len(self.p_values)

    @property
    def trials(self) -> int:
        return self.variants + (self.other_trials or 0)

    @property
    def paragraph(self) -> str:
        """The verdict for a reader who is no statistician."""
        best = f", the best of {self.variants:,} variants," if self.variants > 1 else ""
        simulated = "SIMULATED data. " if self.simulated else ""
        unit = "day" if self.days_per_year > WEEKS_PER_YEAR else "period"
        found = (
            f"{simulated}{self.label.capitalize()}. Over {counted(self.days, unit)}, "
            f"{self.name}{best} returned {abs(self.active_return):.2%} a year "
            f"{'less' if self.active_return < 0 else 'more'} than {self.against}"
        )
        if self.label == TOO_LITTLE_DATA:
            return f"{found}. A verdict needs at least {MIN_DAYS} {unit}s."
        if not isfinite(self.detectable_edge):
            return f"{found}. The two differ on under {MIN_ACTIVE_DAYS} {unit}s: too few to test."
        found += f" (95% interval {_span(self.active_interval, '+.2%')})."
        if self.label == WORSE:
            return f"{found} That is too far behind to be bad luck."
        luck = (
            f"With {counted(self.trials, 'trial')} counted, luck alone would do as "
            f"well {self.p_value:.1%} of the time; the pass mark is {SIZE:.0%} or less."
        )
        if self.label == BEATS and self.active_interval[0] <= 0:
            return f"{found} {luck} It passes narrowly: the two-sided interval includes zero."
        if self.label == BEATS:
            return f"{found} {luck}"
        if self.p_value <= SIZE and not self.ends_ahead:
            return f"{found} It cannot count: compounded, it ends with less money."
        if self.p_value <= SIZE:
            return f"{found} It cannot count: its scores come from a model that may know the past."
        return (
            f"{found} {luck} This record would probably have shown an edge of "
            f"{self.detectable_edge:.1%} a year, and could well miss a smaller one."
        )

    @property
    def notes(self) -> list[str]:
        """What a reader must know before trusting the label."""
        lines = list(self.stamps)
        if self.other_trials is None:
            lines.append("It counts only the returns given here, not whatever else was tried.")
        else:
            lines.append(f"Other trials on these symbols and dates: {self.other_trials:,}.")
        if self.duplicates:
            lines.append(f"Duplicate variants, which add no luck: {self.duplicates:,}.")
        if self.confidence_set is None:
            lines.append(f"No confidence set is computed above {MAX_VARIANTS:,} variants.")
        if self.active_return > 0 and not self.ends_ahead:
            lines.append("Its average day is ahead, but it swings more and so compounds to less.")
        return lines

    @property
    def details(self) -> pd.Series:
        """The figures beside the label, rounded for reading."""
        kept = "n/a" if self.confidence_set is None else f"{len(self.confidence_set):,}"
        gap = f"{_show(self.sharpe_gap, '+.2f')} ({_span(self.sharpe_gap_interval, '+.2f')})"
        rows = {
            "StepM p-value, which decides": _show(self.p_value, ".3f"),
            "SPA p-value, these variants only": _show(self.spa_p_value, ".3f"),
            "Variants in the confidence set": f"{kept} of {self.variants:,}",
            "Information ratio": _show(self.information_ratio, "+.2f"),
            "Sharpe gap (95% interval)": gap,
            "Probabilistic Sharpe": _show(self.psr, ".3f"),
            "Deflated Sharpe": _show(self.dsr, ".3f"),
            "Probability of overfitting": _show(self.pbo, ".2f"),
            "Minimum track record, years": _show(self.min_track_record_years, ",.1f"),
        }
        return pd.Series(rows, name="value")

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON, in which NaN and infinity are None."""
        names = ["label", *(entry.name for entry in fields(self) if entry.repr)]
        names += ["days", "variants", "trials", "paragraph", "notes"]
        return {name: jsonable(getattr(self, name)) for name in names}

    def figure(self) -> "Picture":
        from tarebook.figures.verdict import verdict_figure

        title = labelled(f"{self.name} against {self.against}: {self.label}", self.simulated)
        lead = (self.returns - self.benchmark_returns).cumsum()
        return verdict_figure(lead, self.active_return, self.active_interval, self.pass_mark, title)

    def __repr__(self) -> str:
        return with_notes(self.paragraph, self.details.to_string(), notes=self.notes)

    def _repr_html_(self) -> str:
        table = self.details.to_frame().to_html(border=0, header=False)
        folded = f"<details><summary>The statistics</summary>{table}</details>"
        return card(self.paragraph, self.figure(), folded, self.notes)


def _show(value: float, form: str) -> str:
    return format(value, form) if isfinite(value) else "n/a"


def _span(interval: tuple[float, float], form: str) -> str:
    return " to ".join(_show(end, form) for end in interval)
