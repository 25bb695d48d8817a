"""How far a forward book has drifted from its expected NAV, and why."""

from collections.abc import Mapping

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import StrMethodFormatter
from numpy.typing import ArrayLike

from tarebook.figures.style import BASELINE, Picture, new_figure


def gap_figure(dates: np.ndarray, causes: Mapping[str, ArrayLike], title: str) -> Picture:
    """Each cause's dollars so far, and their sum."""
    figure, axes = new_figure(title, height=3.2)
    for name, dollars in causes.items():
        axes.plot(dates, dollars, label=name.replace("_", " "), linewidth=1.6)
    total = sum(map(np.asarray, causes.values()))
    axes.plot(dates, total, label="whole gap", **BASELINE)
    # Rounding error must not fill the panel.
    low, high = axes.get_ylim()
    axes.set(ylabel="Book less expected, dollars", ylim=(min(low, -10), max(high, 10)))
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.xaxis.set_major_formatter(ConciseDateFormatter(AutoDateLocator()))
    figure.legend(frameon=False, loc="outside lower center", ncols=len(causes) + 1)
    return figure
