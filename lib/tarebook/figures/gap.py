"""How far a forward book has drifted from its expected NAV, and why."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator, StrMethodFormatter
from numpy.typing import ArrayLike

from tarebook.figures import BASELINE, Picture, growth_figure, name_lines, new_figure, tick_dates


def book_figure(closes: pd.DataFrame, title: str) -> Picture:
    """The book, drawn wide so that it shows from under an expected NAV that equals it."""
    navs = {"book": closes.nav, "expected": closes.expected_nav}
    figure = growth_figure(closes.index.to_numpy(), navs, closes.equal_weight_nav, title)
    top, bottom = figure.axes
    for axes in (top, bottom):
        axes.lines[0].set(linewidth=3 * axes.lines[1].get_linewidth(), alpha=0.6)
    name_lines(top)
    return figure


def gap_figure(dates: np.ndarray, causes: Mapping[str, ArrayLike], title: str) -> Picture:
    """Each cause's dollars so far, and their sum."""
    figure, axes = new_figure(title, height=3.6)
    for name, dollars in causes.items():
        axes.plot(dates, dollars, label=name.replace("_", " "), linewidth=1.6)
    total = sum(map(np.asarray, causes.values()))
    axes.plot(dates, total, label="whole gap", **BASELINE)
    # Rounding error must not fill the panel.
    low, high = axes.get_ylim()
    axes.set(ylabel="Book less expected, dollars", ylim=(min(low, -10), max(high, 10)))
    axes.yaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    tick_dates(axes, dates)
    figure.legend(frameon=False, loc="outside lower center", ncols=3)
    return figure
