"""The keyless analysts of prices, headlines and the economy, and the fusion of all five.

Their scales are round numbers that were fitted to nothing. Evidence is written in ratios and
days ago, so that only a headline can name a company or date.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache, lru_cache
from importlib.resources import files
from itertools import pairwise
from math import exp, fsum, isfinite, log1p, tanh
from statistics import fmean
from typing import Any

import numpy as np

from tarebook.agents.evidence.archive import AsOf, Record
from tarebook.agents.evidence.feeds import RELEASE_LAG_DAYS, REVISED, VINTAGE
from tarebook.agents.filing_analysts import fundamental, smart_money
from tarebook.agents.opinions import (
    FAILED,
    WAITING,
    Observation,
    Opinion,
    abstain,
    files_of,
    scored,
    vote,
)
from tarebook.calendar import TRADING_DAYS_PER_YEAR as YEAR
from tarebook.data.scores import FINANCE_SENTIMENT
from tarebook.sleeves import windows

# The five analysts, and the weight of each in the fusion.
ANALYSTS = {
    "technical": 0.25,
    "fundamental": 0.25,
    "sentiment": 0.20,
    "smart_money": 0.15,
    "macro": 0.15,
}
KEYLESS = (*ANALYSTS, "fusion", FINANCE_SENTIMENT)
AVERAGE_DAYS, MONTH, QUARTER = 200, 21, 63
NEWS_WINDOW_DAYS = 7
MAX_HEADLINES = 20
# Words are cut to this many letters, so that "upgrades" and "upgraded" are one.
STEM_LETTERS = 6
DAILY_WINDOW_DAYS = 21

Views = Mapping[str, Opinion]


def keyless_views(
    as_of: AsOf, missing: Callable[[str, str, str], str]
) -> Iterator[tuple[str, Views]]:
    """Each listed symbol's opinions by role. `missing` is `Gatherer.missing`."""
    economy, listed = macro(as_of), windows.listed(as_of.view)
    for symbol, prices, is_listed in zip(as_of.view.symbols, technical(as_of), listed, strict=True):
        if not is_listed:
            continue
        views = {
            "technical": prices,
            "fundamental": fundamental(as_of, symbol),
            "sentiment": sentiment(as_of, symbol, vader_tone),
            "smart_money": smart_money(as_of, symbol),
            "macro": economy,
        }
        for role in ANALYSTS:
            # A score is stored for good, so none is made of evidence that has a gap.
            if fetch := missing(role, symbol, as_of.close):
                views[role] = Opinion(
                    WAITING, reason=f"it waits for an online run to fetch {fetch}"
                )
        news = views["sentiment"]
        finance = sentiment(as_of, symbol, finance_tone) if news.evidence else news
        yield symbol, views | {"fusion": fuse(views), FINANCE_SENTIMENT: finance}


def fuse(views: Views) -> Opinion:
    """The mean score by weight times confidence. An abstention lowers only the confidence."""
    if held_up := unfinished(views):
        return held_up
    say = {role: ANALYSTS[role] * one.confidence for role, one in views.items() if one.confidence}
    if not say.keys() - {"macro"}:
        return abstain("no analyst had evidence about this symbol")
    total = fsum(say.values())
    score = fsum(weight * (views[role].score or 0) for role, weight in say.items()) / total
    return scored(score, total, reason=f"from {', '.join(say)}", files=files_of(views.values()))


def unfinished(views: Views) -> Opinion | None:
    """A fusion's answer while one of its analysts has none."""
    late = {role: view.status for role, view in views.items() if view.status in (FAILED, WAITING)}
    status = FAILED if FAILED in late.values() else WAITING
    return Opinion(status, reason=f"it waits for {', '.join(late)}") if late else None


def technical(as_of: AsOf) -> Iterator[Opinion]:
    """Trend and momentum, each in units of the symbol's own volatility."""
    view, day = as_of.view, str(as_of.day)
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
            Observation(text, day, tanh(size) if isfinite(size) else None)
            for value, text, size in inputs
            if isfinite(value)
        )
        why = f"it needs {AVERAGE_DAYS} days of moving prices, to this close"
        yield vote("T", readings, 2, why)


def sentiment(as_of: AsOf, symbol: str, tone: Callable[[str], float]) -> Opinion:
    """The mean tone of the week's headlines."""
    why = f"no headline of the last {NEWS_WINDOW_DAYS} days is in the archive"
    return vote("S", _headlines(as_of, symbol, tone), MAX_HEADLINES // 2, why)


def _headlines(as_of: AsOf, symbol: str, tone: Callable[[str], float]) -> list[Observation]:
    """The newest few. A story that several feeds carry counts once, from its first showing."""
    first: dict[str, Record] = {}
    for record in as_of.records("news", symbol, NEWS_WINDOW_DAYS):
        first.setdefault(record.item.casefold(), record)
    newest = list(first.values())[-MAX_HEADLINES:]
    return [Observation(x.item, x.public_day, tone(x.item), True, _own(x)) for x in newest]


def _own(*records: Record) -> frozenset[str]:
    return frozenset(record.file for record in records if record.file)


@lru_cache(maxsize=100_000)
def vader_tone(text: str) -> float:
    """VADER's compound score, from -1 to 1 (Hutto and Gilbert 2014)."""
    return _vader().polarity_scores(text)["compound"]


@cache
def _vader() -> Any:
    from vaderSentiment.vaderSentiment import SentimentIntensityAnalyzer

    return SentimentIntensityAnalyzer()


@lru_cache(maxsize=100_000)
def finance_tone(text: str) -> float:
    """The chance that a headline is good news, less the chance that it is bad."""
    bad, good = map(exp, finance_log_odds(text))
    return (good - bad) / (bad + 1 + good)


def finance_log_odds(text: str, model: dict[str, Any] | None = None) -> tuple[float, float]:
    """Of bad and of good news against neutral, by a logistic model trained on SEntFiN."""
    model = model or _finance_model()
    found = [model["weights"][term] for term in terms(text) if term in model["weights"]]
    bad, good = map(fsum, zip(model["intercept"], *found, strict=True))
    return bad, good


def terms(text: str) -> set[str]:
    """A headline's words and pairs of adjacent words."""
    words = [word[:STEM_LETTERS] for word in re.findall("[a-z]+|%", text.lower())]
    return {*words, *map(" ".join, pairwise(words))}


@cache
def _finance_model() -> dict[str, Any]:
    return json.loads((files(__package__) / f"{FINANCE_SENTIMENT}.json").read_text("utf-8"))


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


def macro(as_of: AsOf) -> Opinion:
    """One view for all symbols. It can move a veto, and cannot rank."""
    readings = []
    for name, (count, measure, wording, neutral, scale) in MACRO.items():
        records = as_of.records("macro", name, None if name in REVISED else DAILY_WINDOW_DAYS)
        # A period's newest vintage stands, and one with no value withdraws the period.
        series = {record.period: record for record in records}
        periods = sorted(period for period in series if series[period].value is not None)[-count:]
        if len(periods) < count or as_of.days_since(periods[-1]) > 2 * RELEASE_LAG_DAYS[name] + 10:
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
        revised = name in REVISED and last.source != VINTAGE
        text = f"{wording.format(value)}{' (as later revised)' * revised}."
        strength, own = tanh((value - neutral) / scale), _own(*(series[x] for x in periods))
        readings.append(Observation(text, last.public_day, strength, files=own))
    if stories := _headlines(as_of, "", vader_tone):
        mood = fmean(headline.vote or 0 for headline in stories)
        text = f"Mean tone of {len(stories)} market headlines, from -1 to 1: {mood:+.2f}."
        readings.append(Observation(text, stories[-1].public, mood, files=files_of(stories)))
    return vote("M", readings, len(MACRO), "no recent economic release is in the archive")
