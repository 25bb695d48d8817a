"""Figures for sweeps and studies. Each shows a lead over equal weight, which is the zero line."""

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator, PercentFormatter

from tarebook.figures import BASELINE, COLOURS, Picture, literal, new_figure, write_cells

MAX_LINES = 200
MAX_TICKS = 12
AHEAD, BEHIND = COLOURS[:2]
LEAD = "Lead a year"


def variants_figure(returns: pd.DataFrame, benchmark: pd.Series, title: str) -> Picture:
    """Each variant's running lead. Of very many, an even spread from the worst to the best."""
    figure, axes = new_figure(title)
    ranked = returns.sum().to_numpy().argsort()
    shown = ranked[np.unique(np.linspace(0, len(ranked) - 1, MAX_LINES).astype(int))]
    leads = returns.iloc[:, shown].sub(benchmark, axis=0).cumsum()
    axes.plot(leads.index, leads.to_numpy(), color="#999999", linewidth=0.6, alpha=0.6)
    axes.plot(leads.iloc[:, -1], color=AHEAD, label=literal(f"furthest ahead: {leads.columns[-1]}"))
    axes.axhline(0, label="equal weight", **BASELINE)
    axes.set_ylabel("Daily leads over equal weight, summed")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False, loc="upper left")
    return figure


def leads_figure(leads: pd.Series, title: str, own: float | None = None) -> Picture:
    """A bar for each whole number in the index, and a line at the spec's `own` lead."""
    figure, axes = new_figure(title, height=3)
    axes.bar(leads.index, leads, color=np.where(leads > 0, AHEAD, BEHIND))
    axes.axhline(0, **BASELINE)
    if own is not None:
        axes.axhline(own, color="black", linewidth=1.2, label="as written")
        figure.legend(frameon=False, loc="outside lower right")
    axes.set(xlabel=str(leads.index.name).capitalize(), ylabel=LEAD)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def grid_figure(leads: pd.DataFrame, title: str) -> Picture:
    """A cell a variant, on a scale that is white at equal weight."""
    figure, axes = new_figure(title, height=min(2 + 0.35 * len(leads), 5))
    reach = max(abs(leads.to_numpy()).max(), 1e-4)
    image = axes.imshow(leads, cmap="RdBu", vmin=-reach, vmax=reach, aspect="auto")
    figure.colorbar(image, format=PercentFormatter(1), label=LEAD)
    for axis, labels in ((axes.xaxis, leads.columns), (axes.yaxis, leads.index)):
        at = range(0, len(labels), -(-len(labels) // MAX_TICKS))
        axis.set_ticks(at, [literal(str(labels[place])) for place in at])
        axis.set_label_text(literal(labels.name or ""))
    axes.grid(visible=False)
    if max(leads.shape) <= MAX_TICKS:
        write_cells(axes, leads.to_numpy(), reach, "+.1%")
    return figure


def chance_figure(leads: pd.Series, own: float, title: str) -> Picture:
    figure, axes = new_figure(title, height=3)
    axes.hist(leads, bins=20, color="#999999", label="random portfolios")
    axes.axvline(0, label="equal weight", **BASELINE)
    axes.axvline(own, color=AHEAD, linewidth=2, label="as written")
    axes.set(xlabel=LEAD, ylabel="Portfolios")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(frameon=False, loc="outside lower center", ncols=3)
    return figure
