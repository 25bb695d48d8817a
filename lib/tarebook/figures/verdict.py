"""A verdict, and how often verdicts are right."""

import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter

from tarebook.figures import BASELINE, COLOURS, Picture, new_figure, tick_dates


def verdict_figure(
    lead: pd.Series, estimate: float, interval: tuple[float, float], pass_mark: float, title: str
) -> Picture:
    """Above, the lead as it built up. Below, its yearly size beside what luck can reach."""
    figure, (path, scale) = new_figure(title, height=4.8, nrows=2, height_ratios=[5, 2])
    path.plot(lead.index.to_numpy(), lead.to_numpy(), linewidth=1.3)
    path.axhline(0, **BASELINE)
    path.set_ylabel("Daily leads, added up")
    path.yaxis.set_major_formatter(PercentFormatter(1))
    if isinstance(lead.index, pd.DatetimeIndex):
        tick_dates(path, lead.index)
    scale.axvline(0, **BASELINE)
    scale.plot(estimate, 0, "o", color=COLOURS[0], markersize=9, label="measured", zorder=3)
    if np.isfinite(pass_mark):
        scale.plot(interval, [0, 0], color=COLOURS[0], linewidth=3, label="95% interval")
        luck = {"color": COLOURS[4], "alpha": 0.3, "linewidth": 0}
        scale.axvspan(0, pass_mark, label="within reach of luck", **luck)
    scale.set(yticks=[], xlabel="Return above the benchmark, a year")
    scale.use_sticky_edges = False
    scale.spines["left"].set_visible(False)
    scale.xaxis.set_major_formatter(PercentFormatter(1))
    scale.legend(frameon=False, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))
    return figure


def rates_figure(rates: pd.DataFrame, mark: float, mark_name: str, title: str) -> Picture:
    """A bar for each row's `rate`, with its `low` and `high`, against the promised `mark`."""
    figure, axes = new_figure(title, height=2.6)
    errors = [rates.rate - rates.low, rates.high - rates.rate]
    axes.barh(rates.index, rates.rate, 0.55, xerr=errors, color=COLOURS[: len(rates)], capsize=4)
    axes.axvline(mark, label=mark_name, **BASELINE)
    axes.set(xlim=(0, 1.01), xlabel="Share of worlds, with its 95% interval")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.invert_yaxis()
    axes.legend(frameon=False, loc="lower right", bbox_to_anchor=(1, 1))
    return figure
