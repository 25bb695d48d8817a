"""What `tb.judge` found, and how it reads."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from html import escape
from math import isfinite, nan
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from tarebook.display import card, formatted
from tarebook.text import counted, jsonable, labelled, with_notes
from tarebook.verdict.bootstrap import MAX_SET_VARIANTS, MIN_ACTIVE_DAYS, Rivals
from tarebook.verdict.statistics import CONFIDENCE, drawdown_gap

if TYPE_CHECKING:
    from tarebook.figures import Picture

BEATS, UNCHECKED, NO_EVIDENCE = "beats", "unchecked", "no evidence"
WORSE, TOO_LITTLE_DATA = "worse", "too little data"
RUN_MISSING, NO_VOLUME, NO_DIVIDENDS = "its run is not at hand", "no volume", "dividends missing"
ADJUSTED_LEVELS = "the levels of prices, which may be adjusted for later splits"
# How often `beats` may be said of a rule with no edge. Someone who judges each of 100 ideas, and
# stops at the first that beats, is then fooled about one time in twenty.
LEVEL = 0.01
# A smaller alpha a year is within the error of costs and cash rates.
MIN_LEAD = 0.005
# How often a `detectable_edge` would be found.
POWER = 0.8
# A verdict needs a year of returns, and at least this many.
MIN_PERIODS = 36
# A table with no more rows than this a year is not daily.
WEEKS_PER_YEAR = 53

# For each outcome, what the paragraph ends with and what to do next.
ENDINGS = {
    TOO_LITTLE_DATA: (
        "A verdict needs a year of returns, and at least {min_periods} of them.",
        "Judge it on a longer history.",
    ),
    "untestable": (
        "It differs from {against}, or from cash, in under {min_active} periods: too few to test.",
        "Check that the rule trades as you meant it to.",
    ),
    WORSE: (
        "That is too far behind to be bad luck.",
        "Drop the idea, unless the tares show that it is only costs that sink it.",
    ),
    "luck": (
        "{luck} This record would probably have shown an alpha of {edge:.1%} a year, and could "
        "well miss a smaller one.",
        "Test it on more years or more names. Trying more variants only raises the bar.",
    ),
    NO_DIVIDENDS: (
        "Its closes are in whole cents and it lists no dividends, so they are probably missing. "
        "A rule can then lead just by shunning the names, or the days, that pay them.",
        'Load prices with their dividends. If none are missing, declare prices="total_return".',
    ),
    NO_VOLUME: (
        "With no volume known, it paid the lowest default cost. At what such volatile names "
        "usually cost, its lead is within the reach of luck.",
        "Load prices with their volume, or give what these names cost you as cost_bps.",
    ),
    "market exposure": (
        "That is no lead: it must be {min_lead:.1%} a year or more, and compound to more than "
        "{against} held at the same beta.",
        "Hold the benchmark at that beta, which does about as well for less work.",
    ),
    "hindsight: average weights": (
        "After its own average weights, held fixed, {left:+.2%} a year is left, which is too "
        "little. What it always holds may have been picked by looking back.",
        'If those holdings were chosen before the run starts, say so with vouch="why".',
    ),
    "hindsight: tilts": (
        "After the list's tilts to small and volatile names, {left:+.2%} a year is left, which "
        "is too little. Such names may be on the list because they went on to rise.",
        "Use data that keeps the names that left, or start after the list's as_of date.",
    ),
    RUN_MISSING: (
        "These returns come from a recorded backtest, and cannot be tested for hindsight alone.",
        "Run that backtest again, which adds no trial, and pass the run itself to tb.judge.",
    ),
    "contaminated": (
        "It cannot count: its scores come from a model that may know the past.",
        "Judge it on the dates after the model's training cutoff, or run it forward.",
    ),
    "later knowledge": (
        "{luck} It would beat, but it rests on {causes}, and tarebook cannot tell whether later "
        "days leaked in.",
        "Compute it inside the rule, with memory or tb.vectorized; or build a forward record; or "
        'give your word with vouch="why".',
    ),
    BEATS: ("{luck}", "Test it on a holdout, then freeze it and run it forward."),
}


class Tare(NamedTuple):
    """The lead a year that is left after a tare. One that is a test has a lead `needed` too."""

    lead: float
    passed: bool = True
    needed: float = nan
    p_value: float = nan
    note: str = ""


@dataclass(frozen=True, eq=False, repr=False)
class Verdict:
    """The verdict on `name`: a run, or the variant of `rule` whose alpha is largest for its noise.

    Returns and ratios are annual, intervals are 95%, and NaN means that a figure does not apply.
    docs/verdict.md explains each one.

    >>> verdict = tb.judge(run)
    >>> verdict.label, verdict.alpha, verdict.tares
    """

    name: str
    rule: str
    against: str
    p_value: float
    days: int
    days_per_year: int
    variants: int
    duplicates: int
    other_trials: int | None
    trials: int
    growth: float
    benchmark_growth: float
    alpha: float
    alpha_interval: tuple[float, float]
    beta: float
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
    causes: tuple[str, ...]
    vouch: str
    stamps: tuple[str, ...]
    steps: dict[str, Tare] = field(repr=False)
    rivals: Rivals | None = field(repr=False)
    p_values: pd.Series = field(repr=False)
    returns: pd.Series = field(repr=False)
    benchmark_returns: pd.Series = field(repr=False)

    @property
    def label(self) -> str:
        if self._outcome in (TOO_LITTLE_DATA, WORSE, BEATS):
            return self._outcome
        return UNCHECKED if self._outcome == "later knowledge" else NO_EVIDENCE

    @property
    def tares(self) -> pd.DataFrame:
        """A row a tare: the lead that is left, and whether it passed."""
        table = pd.DataFrame(self.steps.values(), list(self.steps))
        return formatted(table, {"lead": "{:+z.2%} a year", "needed": "{:.2%}"})

    @property
    def drawdown_gap(self) -> float:
        """Its worst drawdown less the benchmark's. Above zero, it fell less."""
        return self._drawdowns[0]

    @property
    def drawdown_gap_interval(self) -> tuple[float, float]:
        return self._drawdowns[1]

    @property
    def title(self) -> str:
        """The rule, with the variant if it is one of a sweep's."""
        return self.name if self.rule == self.name else f"{self.rule} ({self.name})"

    @property
    def paragraph(self) -> str:
        """The verdict for a reader who is no statistician."""
        best = f", the best of {self.variants:,} variants," if self.variants > 1 else ""
        unit = "day" if self.days_per_year > WEEKS_PER_YEAR else "period"
        sentences = [
            "SIMULATED data." * self.simulated,
            f"{self.label.capitalize()}. Over {counted(self.days, unit)}, {self.title}{best} grew "
            f"{self.growth:+.2%} a year, against {self.benchmark_growth:+.2%} for {self.against}.",
        ]
        if self._outcome not in (TOO_LITTLE_DATA, "untestable"):
            its = f"At a beta of {self.beta:z.2f}, its" if isfinite(self.beta) else "Its"
            alpha = _with_interval(self.alpha, self.alpha_interval, "+z.2%", " a year")
            sentences.append(f"{its} alpha was {alpha}.")
            if self.label in (BEATS, UNCHECKED) and self.growth < self.benchmark_growth:
                sentences.append("So it earned less, but more than its exposure explains.")
            if self.label != WORSE and (exposure := self.steps["market exposure"]).note:
                floored = "Where no cash rate is known, beta is taken as 1"
                sentences.append(f"{floored}, which leaves {exposure.lead:+z.2%}.")
        ending = ENDINGS[self._outcome][0].format(
            luck=f"With {counted(self.trials, 'trial')} counted, luck alone would do as well "
            f"{self.p_value:.2%} of the time; {LEVEL:.0%} or less passes.",
            against=self.against,
            edge=self.detectable_edge,
            left=self.steps.get(self._outcome, Tare(nan)).lead,
            causes=" and on ".join(self.causes),
            min_periods=MIN_PERIODS,
            min_active=MIN_ACTIVE_DAYS,
            min_lead=MIN_LEAD,
        )
        vouched = f'Vouched for by its author: "{self.vouch}"' if self.vouch else ""
        fixed = self.steps["hindsight: average weights"]
        if self.label == BEATS and fixed.lead < MIN_LEAD:
            vouched += (
                f" That waives the test of its average weights, which leaves {fixed.lead:+z.2%}: "
                "the lead is all in what it always holds, and none in when it trades."
            )
        return " ".join(filter(None, [*sentences, ending, vouched]))

    @property
    def next_step(self) -> str:
        if self.label == UNCHECKED and self.causes == (ADJUSTED_LEVELS,):
            return 'Load the prices with their splits, or if none has split, say so in vouch="why".'
        return ENDINGS[self._outcome][1]

    @property
    def notes(self) -> list[str]:
        """What a reader must know before trusting the label."""
        lines = list(self.stamps)
        if self.rivals is None:
            lines.append("It counts only the returns given here, not whatever else was tried.")
        else:
            lines.append(f"Other trials of this rule or these symbols: {self.other_trials:,}.")
        if self.rivals and self.rivals["missing"]:
            lines.append(
                f"Trials whose returns are not at hand: {self.rivals['missing']:,}. They count as "
                "unrelated to each other, which is harsher, until they are run again."
            )
        if self.causes and self.label != UNCHECKED:
            lines.append(f"tarebook cannot check {', nor '.join(self.causes)}.")
        if self.duplicates:
            lines.append(f"Duplicate variants, which add no luck: {self.duplicates:,}.")
        if self.confidence_set is None:
            lines.append(f"No confidence set is computed above {MAX_SET_VARIANTS:,} variants.")
        return lines

    @property
    def details(self) -> pd.Series:
        """The figures beside the label, rounded for reading."""
        kept = "n/a" if self.confidence_set is None else f"{len(self.confidence_set):,}"
        rows = {
            "StepM p-value, which decides": _show(self.p_value, ".4f"),
            "SPA p-value, these variants only": _show(self.spa_p_value, ".4f"),
            "Variants in the confidence set": f"{kept} of {self.variants:,}",
            "Information ratio": _show(self.information_ratio, "+z.2f"),
            "Sharpe gap": _with_interval(self.sharpe_gap, self.sharpe_gap_interval, "+z.2f"),
            "Drawdown gap": _with_interval(*self._drawdowns, "+z.1%"),
            "Probabilistic Sharpe": _show(self.psr, ".3f"),
            "Deflated Sharpe": _show(self.dsr, ".3f"),
            "Probability of overfitting": _show(self.pbo, ".2f"),
            "Minimum track record, years": _show(self.min_track_record_years, ",.1f"),
        }
        return pd.Series(rows, name="value")

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON, in which NaN and infinity are None."""
        names = ["label", *(entry.name for entry in fields(self) if entry.repr)]
        names += ["drawdown_gap", "drawdown_gap_interval", "paragraph", "next_step", "notes"]
        tares = {name: tare._asdict() for name, tare in self.steps.items()}
        return jsonable({name: getattr(self, name) for name in names} | {"tares": tares})

    def figure(self) -> "Picture":
        """The lead after each tare in turn, beside what luck could reach."""
        from tarebook import figures

        title = labelled(f"{self.title} against {self.against}: {self.label}", self.simulated)
        figure, axes = figures.new_figure(title, height=3.9)
        steps = self.tares[:-1]
        rows, tested = np.arange(len(steps)), steps.p_value.notna().to_numpy()
        luck = {"color": figures.COLOURS[4], "alpha": 0.35, "label": "within reach of luck"}
        axes.barh(rows[tested], steps.needed[tested], 0.9, **luck)
        outcome = np.select([~steps.passed, steps.needed.notna()], ["failed", "passed"], "")
        colours = {"": "#AAAAAA", "passed": figures.COLOURS[0], "failed": figures.COLOURS[1]}
        for label in np.unique(outcome):
            these, colour = outcome == label, colours[label]
            bars = axes.barh(rows[these], steps.lead[these], 0.45, color=colour, label=label)
            axes.bar_label(bars, fmt="{:+z.1%}", padding=3)
        names = [f"{name}\n({x})" if x else name for name, x in steps.note.items()]
        axes.set_yticks(rows, names)
        axes.axvline(0, **figures.BASELINE)
        axes.set(xlabel="Lead left after each tare, a year", xmargin=0.2)
        axes.use_sticky_edges = False
        axes.invert_yaxis()
        axes.grid(False, axis="y")
        figures.tick_percents(axes.xaxis)
        figure.legend(frameon=False, loc="outside lower center", ncols=3)
        return figure

    def __repr__(self) -> str:
        blocks = self.paragraph, str(self.tares), f"Next: {self.next_step}"
        return with_notes(*blocks, self.details.to_string(), notes=self.notes)

    def _repr_html_(self) -> str:
        tables = self.tares._repr_html_() + self.details.to_frame().to_html(border=0, header=False)
        folded = f"<details><summary>The tares and the statistics</summary>{tables}</details>"
        below = f"<p><b>Next:</b> {escape(self.next_step)}</p>{folded}"
        return card(self.paragraph, self.figure(), below, self.notes)

    @property
    def _outcome(self) -> str:
        """The key of ENDINGS that applies. Luck goes first: the other tares then hardly matter."""
        if self.days < max(self.days_per_year, MIN_PERIODS):
            return TOO_LITTLE_DATA
        if not isfinite(self.pass_mark):
            return "untestable"
        if self.alpha_interval[1] < 0 and self.alpha <= -MIN_LEAD:
            return WORSE
        failed = next((name for name in ("luck", *self.steps) if not self.steps[name].passed), None)
        if failed == "later knowledge" and self.contaminated:
            return "contaminated"
        if failed and self.steps[failed].note in ENDINGS:
            return self.steps[failed].note
        return failed or BEATS

    @cached_property
    def _drawdowns(self) -> tuple[float, tuple[float, float]]:
        return drawdown_gap(self.returns.to_numpy(), self.benchmark_returns.to_numpy())


def _show(value: float, form: str) -> str:
    return format(value, form) if isfinite(value) else "n/a"


def _with_interval(value: float, interval: tuple[float, float], form: str, unit: str = "") -> str:
    low, high = (_show(end, form) for end in interval)
    return f"{_show(value, form)}{unit} ({CONFIDENCE:.0%} interval {low} to {high})"
