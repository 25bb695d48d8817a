"""The keyless macro analyst: five series as they stood, and the market's headlines."""

from collections.abc import Callable
from math import tanh
from statistics import fmean

import numpy as np

from tarebook.agents.evidence.macro import RELEASE_LAG_DAYS, REVISED, VINTAGE, as_known
from tarebook.agents.known import Known, public_day
from tarebook.agents.opinions import Opinion, Reading, vote
from tarebook.agents.sentiment import headlines

DAILY_WINDOW_DAYS = 21


def _unemployment_rise(values: list[float]) -> float:
    averages = np.convolve(values, np.ones(3) / 3, "valid")
    return averages[-1] - averages[:-1].min()


# Series: periods needed, the measure, its wording, its neutral level and the change that counts.
MACRO: dict[str, tuple[int, Callable[[list[float]], float], str, float, float]] = {
    "GDP": (5, lambda v: v[-1] / v[0] - 1, "Nominal GDP over a year: {:+.1%}", 0.04, 0.03),
    "UNRATE": (15, _unemployment_rise, "Unemployment above its year's low: {:+.2f}", 0.25, -0.25),
    "CPIAUCSL": (13, lambda v: v[-1] / v[0] - 1, "Inflation over a year: {:+.1%}", 0.03, -0.02),
    "T10Y2Y": (1, fmean, "Ten-year less two-year yield: {:+.2f} points", 0.0, 1.0),
    "VIXCLS": (1, fmean, "VIX: {:.1f}", 20.0, -10.0),
}
MONTHS_A_PERIOD = {"GDP": 3, "UNRATE": 1, "CPIAUCSL": 1}


def macro(known: Known) -> Opinion:
    """One view for all symbols. It can move a veto, and cannot rank."""
    readings = []
    for name, (count, measure, wording, neutral, scale) in MACRO.items():
        series = as_known(
            known.records("macro", name, None if name in REVISED else DAILY_WINDOW_DAYS)
        )
        periods = list(series)[-count:]
        if len(periods) < count or known.days_since(periods[-1]) > 2 * RELEASE_LAG_DAYS[name] + 10:
            continue
        last = series[periods[-1]]
        if name in REVISED:
            # Counted by the calendar, so that a skipped release does not stretch "a year".
            months = np.array(periods, "M8[M]").astype(int)
            wanted = months[-1] - MONTHS_A_PERIOD[name] * np.arange(count)[::-1]
            values = np.interp(wanted, months, [series[p].value or 0 for p in periods]).tolist()
        else:
            values = [last.value or 0]
        value = measure(values)
        caveat = " (as later revised)" if name in REVISED and last.source != VINTAGE else ""
        text = f"{wording.format(value)}{caveat}."
        readings.append(Reading(text, public_day(last), tanh((value - neutral) / scale)))
    if stories := headlines(known, ""):
        mood = fmean(headline.vote or 0 for headline in stories)
        text = f"Mean tone of {len(stories)} market headlines, from -1 to 1: {mood:+.2f}."
        readings.append(Reading(text, stories[-1].public, mood))
    return vote("M", readings, len(MACRO), "no recent economic release is in the archive")
