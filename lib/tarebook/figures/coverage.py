"""Which days have prices, and where the checks found something."""

import numpy as np
from matplotlib.dates import date2num

from tarebook.figures import COLOURS, Picture, literal, new_figure
from tarebook.market.market import Market
from tarebook.text import labelled

MAX_ROWS = 40
MARKS = {"fault": ("X", COLOURS[1]), "corrected": ("o", COLOURS[2]), "warning": ("^", COLOURS[4])}


def coverage_figure(market: Market) -> Picture:
    """A row a symbol. Past MAX_ROWS, those with the worst findings are shown."""
    found = [one for one in market.findings if one.symbol and one.date is not None]
    flagged = [one.symbol for severity in MARKS for one in found if one.severity == severity]
    shown = set(list(dict.fromkeys([*flagged, *market.symbols]))[:MAX_ROWS])
    columns = {symbol: at for at, symbol in enumerate(market.symbols) if symbol in shown}
    rows = {symbol: row for row, symbol in enumerate(columns)}
    title = labelled("Days with a price, and each finding's first day", market.simulated)
    figure, axes = new_figure(title, height=1.6 + 0.2 * len(rows))
    edges = date2num(np.append(market.dates, market.dates[-1] + 1))
    for symbol, column in columns.items():
        changes = np.diff(~np.isnan(market.close[:, column]), prepend=False, append=False)
        spans = [(first, end - first) for first, end in edges[changes].reshape(-1, 2)]
        axes.broken_barh(spans, (rows[symbol] - 0.3, 0.6), color="#C9D8E4")
    for order, (severity, (marker, colour)) in enumerate(MARKS.items()):
        these = [one for one in found if one.severity == severity and one.symbol in rows]
        days = date2num([max(one.date or market.dates[0], market.dates[0]) for one in these])
        heights = [rows[str(one.symbol)] for one in these]
        axes.scatter(days, heights, marker=marker, color=colour, label=severity, zorder=9 - order)
    axes.set_yticks(range(len(rows)), [literal(symbol) for symbol in rows])
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.set_xlabel(f"{len(rows):,} of {len(market.symbols):,} symbols")
    axes.xaxis_date()
    axes.grid(False, axis="y")
    figure.legend(loc="outside lower right", ncols=len(MARKS), frameon=False)
    return figure
