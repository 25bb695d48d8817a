"""The five keyless analysts.

Their scales are round numbers that were fitted to nothing. Evidence is written in ratios and
days ago, so that only a headline can name a company or date.
"""

from collections.abc import Iterator

from tarebook.agents.economy import macro
from tarebook.agents.fundamentals import fundamental
from tarebook.agents.known import Known
from tarebook.agents.opinions import Case
from tarebook.agents.sentiment import sentiment
from tarebook.agents.smart_money import smart_money
from tarebook.agents.technical import technical
from tarebook.sleeves import windows

ANALYSTS = ("technical", "fundamental", "sentiment", "smart_money", "macro")


def cases(known: Known) -> Iterator[Case]:
    """The five views of every symbol that is listed on the day."""
    economy = macro(known)
    listed = windows.listed(known.view)
    for symbol, prices, is_listed in zip(known.view.symbols, technical(known), listed, strict=True):
        if is_listed:
            own = (analyst(known, symbol) for analyst in (fundamental, sentiment, smart_money))
            views = dict(zip(ANALYSTS, (prices, *own, economy), strict=True))
            yield Case(symbol, str(known.day), views)
