"""Growth against trading cost."""

from matplotlib.ticker import PercentFormatter
from numpy.typing import ArrayLike

from tarebook.figures import BASELINE, COLOURS, Picture, literal, new_figure


def cost_figure(
    cost_bps: ArrayLike, growth: ArrayLike, baseline: ArrayLike, name: str, charged_bps: float
) -> Picture:
    figure, axes = new_figure("Growth as the same orders are charged more")
    axes.plot(cost_bps, growth, marker="o", label=literal(name))
    axes.plot(cost_bps, baseline, label="equal weight, charged alike", **BASELINE)
    axes.axvline(charged_bps, color=COLOURS[1], linestyle=":", label="the run's own cost")
    axes.set(xlabel="Cost a side, basis points", ylabel="Growth a year")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False)
    return figure
