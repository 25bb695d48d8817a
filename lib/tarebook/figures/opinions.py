"""Analysts' scores, and what a model adds to them."""

from collections.abc import Mapping

from tarebook.figures import BASELINE, COLOURS, Picture, literal, new_figure


def scores_figure(scores: Mapping[str, float | None], title: str) -> Picture:
    """A bar a series. One with no score says so, and is never drawn as a zero."""
    figure, axes = new_figure(title, height=1.3 + 0.36 * len(scores))
    for row, (name, score) in enumerate(scores.items()):
        if score is None:
            axes.text(0.02, row, "no score", va="center", style="italic")
        else:
            axes.barh(row, score, height=0.6, color=COLOURS[1] if "@" in name else COLOURS[0])
    axes.axvline(0, **BASELINE)
    axes.set_yticks(range(len(scores)), [*map(_label, scores)], size=9)
    axes.set(xlim=(-1, 1), ylim=(len(scores) - 0.5, -0.5))
    axes.set_xlabel("Score (blue: keyless rule; orange: model)")
    return figure


def gaps_figure(gaps: Mapping[str, tuple[float, float, float]], title: str) -> Picture:
    """Each series' mean, low and high, against no gain at all."""
    figure, axes = new_figure(title, height=1.5 + 0.35 * len(gaps))
    for row, (mean, low, high) in enumerate(gaps.values()):
        axes.plot([low, high], [row, row], color=COLOURS[0])
        axes.plot(mean, row, "o", color=COLOURS[0])
    axes.axvline(0, **BASELINE)
    axes.set_yticks(range(len(gaps)), [*map(_label, gaps)], size=9)
    axes.set(ylim=(max(len(gaps), 1) - 0.5, -0.5))
    axes.set_xlabel("Rank IC above the baseline's, and its 95% interval")
    return figure


def _label(series: str) -> str:
    """A model's name is long, so it gets a line of its own."""
    return literal(series).replace("@", "\n@")
