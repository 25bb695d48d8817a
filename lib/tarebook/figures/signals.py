"""Signals side by side: their estimates, how they fade, and how alike they are."""

import numpy as np
import pandas as pd
from matplotlib.patches import Rectangle
from matplotlib.ticker import PercentFormatter

from tarebook.figures import BASELINE, COLOURS, Picture, new_figure, write_cells

ROW_INCHES = 0.2


def ic_figure(ic: pd.Series, error: pd.Series, title: str) -> Picture:
    ic = ic.sort_values()
    figure, axes = new_figure(title, height=_height(ic))
    axes.errorbar(ic, ic.index, xerr=1.96 * error[ic.index], fmt="o", markersize=4)
    axes.axvline(0, **BASELINE)
    axes.set(xlabel="Mean rank IC a month ahead, and its 95% interval", ymargin=0.02)
    return figure


def lead_figure(lead: pd.Series, passed: pd.Series, title: str) -> Picture:
    """`passed` marks the signals whose lead survives the count of all that were tried."""
    lead = lead.sort_values()
    figure, axes = new_figure(title, height=_height(lead))
    axes.barh(lead.index, lead, color=np.where(passed[lead.index], COLOURS[0], "#AAAAAA"))
    axes.axvline(0, **BASELINE)
    axes.set(xlabel="Net return above equal weight, a year (blue: beyond luck)", ymargin=0.02)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return figure


def decay_figure(decay: pd.DataFrame, title: str) -> Picture:
    decay = decay.sort_values(decay.columns[0], ascending=False)
    reach = float(decay.abs().max(axis=None))
    figure, axes = _heat(decay, reach, "Mean rank IC", title)
    axes.set_xlabel("Month after the fill")
    write_cells(axes, decay.to_numpy(), reach, "+.3f")
    return figure


def bets_figure(bets: tuple, names: list[str], title: str) -> Picture:
    """`bets` is from `independent_bets`. A box marks each."""
    matrix, group, order, _ = bets
    correlation = pd.DataFrame(matrix, names, names).iloc[order, order]
    figure, axes = _heat(correlation, 1, "Correlation of returns above equal weight", title)
    figure.set_figheight(figure.get_figheight() + 1)
    axes.tick_params("x", labelrotation=90, labelsize=8)
    _, firsts, sizes = np.unique(group[order], return_index=True, return_counts=True)
    for first, size in zip(firsts - 0.5, sizes, strict=True):
        axes.add_patch(Rectangle((first, first), size, size, fill=False, linewidth=1.5))
    return figure


def _heat(table: pd.DataFrame, reach: float, unit: str, title: str) -> tuple:
    figure, axes = new_figure(title, height=_height(table))
    image = axes.imshow(table, cmap="RdBu", vmin=-reach, vmax=reach, aspect="auto")
    axes.set_xticks(range(table.shape[1]), table.columns)
    axes.set_yticks(range(len(table)), table.index)
    axes.grid(False)
    figure.colorbar(image, label=unit, shrink=0.6)
    return figure, axes


def _height(rows: pd.Series | pd.DataFrame) -> float:
    return 1.4 + ROW_INCHES * len(rows)
