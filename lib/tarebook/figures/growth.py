"""How books grew, beside their baseline."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter, PercentFormatter, StrMethodFormatter
from numpy.typing import ArrayLike

from tarebook.figures.style import BASELINE, Picture, new_figure, plain, tick_dates

# Over a wider range than this, a linear axis hides the early years.
LOG_SCALE_RANGE = 8
# Over a wider one than this, only powers of ten fit as ticks.
ROUND_TICKS_RANGE = 300


def growth_figure(
    dates: np.ndarray,
    navs: Mapping[str, ArrayLike],
    baseline: ArrayLike,
    title: str,
    baseline_name: str = "equal weight",
) -> Picture:
    """NAV above, and each line's fall from its own peak below."""
    figure, (top, bottom) = new_figure(title, height=5, nrows=2, sharex=True, height_ratios=[3, 1])
    lines = [(name, np.asarray(nav), {"linewidth": 1.4}) for name, nav in navs.items()]
    lines.append((baseline_name, np.asarray(baseline), BASELINE))  # type: ignore[arg-type]
    for name, nav, style in lines:
        top.plot(dates, nav, label=plain(name), **style)
        bottom.plot(dates, nav / np.fmax.accumulate(nav) - 1, **style | {"linewidth": 0.8})
    values = np.concatenate([nav for _, nav, _ in lines])
    top.set_ylabel("NAV, dollars")
    span = np.nanmax(values) / np.nanmin(values[values > 0])
    if span > LOG_SCALE_RANGE:
        top.set(yscale="log", ylabel="NAV, dollars (log scale)")
        top.yaxis.set_major_locator(
            LogLocator(subs=(1, 2, 5) if span < ROUND_TICKS_RANGE else (1,))
        )
        top.yaxis.set_minor_formatter(NullFormatter())
    top.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    name_lines(top)
    bottom.set_ylabel("Drawdown")
    bottom.yaxis.set_major_formatter(PercentFormatter(1))
    tick_dates(bottom, dates)
    return figure


def name_lines(axes: Axes) -> None:
    """Above the panel, where no line can run through the names."""
    axes.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0)
