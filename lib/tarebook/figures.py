"""The one style that every figure shares, and the growth figure that many results use."""

from base64 import b64encode
from collections.abc import Mapping
from html import escape
from io import BytesIO
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, DayLocator
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, PercentFormatter, StrMethodFormatter
from numpy.typing import ArrayLike

# Okabe and Ito's palette, which people with any common colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
LINE: dict[str, Any] = {"linewidth": 1.4}
BASELINE = {"color": "#444444", "linestyle": "--", "linewidth": 1.1}
# Narrow for its type size, so that the labels can still be read on a phone.
WIDTH_INCHES, DPI = 6.4, 115
TITLE_CHARACTERS = 62
# With fewer days than this, matplotlib would tick the hours.
FEW_DAYS = 7
# Over a wider range than this, a linear axis hides the early years.
LOG_SCALE_RANGE = 8
# Over a wider one than this, only powers of ten fit as ticks.
ROUND_TICKS_RANGE = 300

__all__ = ["BASELINE", "COLOURS", "growth_figure", "literal", "new_figure", "tick_dates"]
__all__ += ["tick_percents", "write_cells"]


def __dir__() -> list[str]:
    return __all__


class Picture(Figure):
    """A figure that shows itself in Jupyter, with no pyplot state and the same text every run."""

    finding = ""

    def _repr_png_(self) -> tuple[bytes, dict[str, str]]:
        png = BytesIO()
        self.savefig(png, format="png", metadata={"Software": None})
        return png.getvalue(), {"alt": self._alt_text()}

    def _alt_text(self) -> str:
        """The title, each panel's axes and where its named lines end, and then the finding."""
        parts = [str(self.get_label())]
        for axes in self.axes:
            parts.append(" against ".join(filter(None, [axes.get_ylabel(), axes.get_xlabel()])))
            for line in axes.lines:
                name, points = str(line.get_label()), np.asarray(line.get_xydata())
                # A line of two points is only a mark, such as zero.
                if len(points) > 2 and not name.startswith("_"):
                    parts.append(f"{name} ends at {axes.format_ydata(points[-1, 1]).strip()}")
        return " ".join(f"{part.rstrip('.')}." for part in [*parts, self.finding] if part)

    def __repr__(self) -> str:
        return f"<Figure: {self.get_label()}>"


def new_figure(
    title: str, *, height: float = 4.0, alt: str = "", **grid: Any
) -> tuple[Picture, Any]:
    """A titled figure and its axes: `figure, axes = figures.new_figure("Lead by year")`.

    `alt` says what it shows, for readers who cannot see it. `grid` goes to `Figure.subplots`.
    """
    figure = Picture(figsize=(WIDTH_INCHES, height), dpi=DPI, layout="constrained")
    figure.set_label(title)
    figure.finding = alt
    # Wrapped here, since matplotlib's own wrapping reads dollar signs as a formula.
    title = fill(title, TITLE_CHARACTERS)
    figure.suptitle(title, x=0.01, ha="left", fontweight="bold", parse_math=False)
    axes = figure.subplots(**grid)
    for panel in figure.axes:
        panel.set_prop_cycle(color=COLOURS)
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(color="#E6E6E6")
        panel.set_axisbelow(True)
    return figure, axes


def tick_dates(axes: Axes, dates: Any) -> None:
    """Tick the horizontal axis with short dates: `tick_dates(axes, nav.index)`."""
    locator = DayLocator() if len(dates) < FEW_DAYS else AutoDateLocator()
    # The offset is the last tick's year, which can lie past the last day.
    formatter = ConciseDateFormatter(locator, show_offset=False)
    axes.xaxis.set(major_locator=locator, major_formatter=formatter)
    axes.set_xlabel(f"{str(dates[0])[:10]} to {str(dates[-1])[:10]}")


def tick_percents(axis: Any) -> None:
    """Show an axis's fractions as percentages: `tick_percents(axes.yaxis)`."""
    axis.set_major_formatter(PercentFormatter(1))


def write_cells(axes: Axes, values: np.ndarray, reach: float, form: str) -> None:
    """Print each value on a heat map whose colours run from -`reach` to `reach`."""
    size = min(9, 75 / values.shape[1])
    for (row, column), value in np.ndenumerate(values):
        ink = "white" if abs(value) > 0.6 * reach else "black"
        axes.text(column, row, format(value, form), ha="center", va="center", color=ink, size=size)


def literal(label: str) -> str:
    """A user's text as a legend or tick label, never read as a formula: `literal("$1")`."""
    return label.replace("$", r"\$").lstrip("_")


def as_html(figure: Picture) -> str:
    png, about = figure._repr_png_()
    source = f"data:image/png;base64,{b64encode(png).decode()}"
    return f'<img alt="{escape(about["alt"])}" style="max-width:100%" src="{source}">'


def growth_figure(
    dates: np.ndarray,
    navs: Mapping[str, ArrayLike],
    baseline: ArrayLike,
    title: str,
    baseline_name: str = "equal weight",
) -> Picture:
    """NAV above, on a log scale if it needs one, and each line's fall from its peak below.

    For example, `growth_figure(run.nav.index, {"mine": run.nav}, run.benchmark, "Growth")`.
    """
    figure, (top, bottom) = new_figure(title, height=5, nrows=2, sharex=True, height_ratios=[3, 1])
    lines = [(name, np.asarray(nav), LINE) for name, nav in navs.items()]
    lines.append((baseline_name, np.asarray(baseline), BASELINE))
    for name, nav, style in lines:
        top.plot(dates, nav, label=literal(name), **style)
        bottom.plot(dates, nav / np.fmax.accumulate(nav) - 1, **style | {"linewidth": 0.8})
    values = np.concatenate([nav for _, nav, _ in lines])
    top.set_ylabel("NAV, dollars")
    span = np.nanmax(values) / np.nanmin(values[values > 0])
    if span > LOG_SCALE_RANGE:
        top.set(yscale="log", ylabel="NAV, dollars (log scale)")
        multiples = (1, 2, 5) if span < ROUND_TICKS_RANGE else (1,)
        top.yaxis.set_major_locator(LogLocator(subs=multiples))
        top.yaxis.set_minor_formatter(NullFormatter())
    top.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    # Above the panel, where no line can run through the names.
    top.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0)
    bottom.set_ylabel("Drawdown")
    tick_percents(bottom.yaxis)
    tick_dates(bottom, dates)
    return figure
