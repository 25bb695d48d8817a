"""A sweep's figure."""

import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter

from tarebook.figures import BASELINE, COLOURS, Picture, literal, new_figure

MAX_LINES = 200


def variants_figure(returns: pd.DataFrame, benchmark: pd.Series, title: str) -> Picture:
    """Each variant's running lead. Of very many, an even spread from the worst to the best."""
    figure, axes = new_figure(title)
    ranked = returns.sum().to_numpy().argsort()
    shown = ranked[np.unique(np.linspace(0, len(ranked) - 1, MAX_LINES).astype(int))]
    leads = returns.iloc[:, shown].sub(benchmark, axis=0).cumsum()
    axes.plot(leads.index, leads.to_numpy(), color="#999999", linewidth=0.6, alpha=0.6)
    axes.plot(
        leads.iloc[:, -1], color=COLOURS[0], label=literal(f"furthest ahead: {leads.columns[-1]}")
    )
    axes.axhline(0, label="equal weight", **BASELINE)
    axes.set_ylabel("Daily leads over equal weight, summed")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False, loc="upper left")
    return figure
