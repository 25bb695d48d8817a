"""The keyless technical analyst."""

from collections.abc import Iterator
from math import isfinite, log1p, tanh

import numpy as np

from tarebook.agents.known import Known
from tarebook.agents.opinions import Opinion, Reading, vote
from tarebook.calendar import TRADING_DAYS_PER_YEAR as YEAR
from tarebook.sleeves import windows


def technical(known: Known) -> Iterator[Opinion]:
    """Trend and momentum, each in units of the symbol's own volatility."""
    view, day = known.view, str(known.day)
    closes = view.history(AVERAGE_DAYS)
    moves = np.diff(np.log(closes[-QUARTER - 1 :]), axis=0)
    columns = (
        np.sqrt(windows.window_mean(moves**2, QUARTER) * YEAR),
        closes[-1] / windows.window_mean(closes, AVERAGE_DAYS) - 1,
        view.ret(YEAR, MONTH),
        view.ret(MONTH),
    )
    for volatility, trend, year, month in np.transpose(columns).tolist():
        risk = volatility if volatility > 0 else np.nan
        inputs = (
            # A random walk strays from its 200-day average by about half its annual volatility.
            (trend, f"Close against its 200-day average: {trend:+.1%}.", log1p(trend) / risk * 2),
            (year, f"Return over 12 months, less the last: {year:+.1%}.", log1p(year) / risk),
            (month, f"Return over the last month: {month:+.1%}.", np.nan),
            (volatility, f"Annual volatility over 3 months: {volatility:.1%}.", np.nan),
        )
        readings = (
            Reading(text, day, tanh(size) if isfinite(size) else None)
            for value, text, size in inputs
            if isfinite(value)
        )
        yield vote(
            "T", readings, 2, f"it needs {AVERAGE_DAYS} days of moving prices, to this close"
        )


AVERAGE_DAYS, MONTH, QUARTER = 200, 21, 63
