"""The keyless sentiment analyst: the mean tone of the week's headlines."""

from functools import cache, lru_cache
from typing import Any

from tarebook.agents.evidence.archive import Record
from tarebook.agents.known import Known, public_day
from tarebook.agents.opinions import Opinion, Reading, vote

NEWS_WINDOW_DAYS = 7
MAX_HEADLINES = 20


@cache
def _vader() -> Any:
    from vaderSentiment.vaderSentiment import SentimentIntensityAnalyzer

    return SentimentIntensityAnalyzer()


@lru_cache(maxsize=100_000)
def tone(text: str) -> float:
    """VADER's compound score, from -1 to 1 (Hutto and Gilbert 2014)."""
    return _vader().polarity_scores(text)["compound"]


def sentiment(known: Known, symbol: str) -> Opinion:
    why = f"no headline came out in the last {NEWS_WINDOW_DAYS} days"
    return vote("S", headlines(known, symbol), MAX_HEADLINES // 2, why)


def headlines(known: Known, symbol: str) -> list[Reading]:
    """The newest few. A story that several feeds carry counts once, from its first showing."""
    first: dict[str, Record] = {}
    for record in known.records("news", symbol, NEWS_WINDOW_DAYS):
        first.setdefault(record.item.casefold(), record)
    newest = list(first.values())[-MAX_HEADLINES:]
    return [Reading(one.item, public_day(one), tone(one.item), headline=True) for one in newest]
