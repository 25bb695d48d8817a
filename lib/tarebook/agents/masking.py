"""Take a company's name and the dates out of a headline, so that a model cannot look them up."""

import calendar
import re
from collections.abc import Iterable
from functools import cache

from tarebook.agents.evidence.filings import sec_ticker
from tarebook.errors import TarebookError
from tarebook.text import needs_extra

COMPANY = "the company"
_LEGAL = r"inc|corp|corporation|co|company|ltd|plc|holdings?|group|com|sa|nv|ag|lp|llc|the"
_MONTHS = "|".join([*calendar.month_name[1:], "Sept", *calendar.month_abbr[1:]])
_DATES = re.compile(
    r"\b\d{1,4}[-/]\d{1,2}[-/]\d{1,4}\b"
    rf"|\b(?:\d\d?(?:st|nd|rd|th)? )?(?:{_MONTHS})\b(?:\.? \d\d?(?:st|nd|rd|th)?\b)?"
    r"|(?<![\d$.,])(?:19|20)\d\d(?![\d%])|\bFY ?\d\d\b|['\u2019]\d\d\b"
)
_TICKERS = re.compile(r"\((?:[A-Za-z]+: ?)?[A-Z]{1,5}(?:[.-][A-Z])?\)|\$[A-Z]{1,5}\b")


class Mask:
    """`names` are what the company is called. The first word of each is masked alone too."""

    def __init__(self, symbol: str, names: Iterable[str]) -> None:
        forms = set()
        for name in names:
            words = re.findall(r"\w+", re.sub(r"/.*", "", name))
            core = [word for word in words if not re.fullmatch(_LEGAL, word, re.IGNORECASE)]
            forms |= {r"\W{0,3}".join(core[:count]) for count in range(1, len(core) + 1)}
        spelled = "|".join(sorted((form for form in forms if len(form) > 1), key=len, reverse=True))
        ticker = r"\W?".join(re.findall(r"\w+", symbol))
        # A name must start with a capital or digit, so that "target" and "general" survive.
        named = rf"|(?=[A-Z\d]|[a-z][A-Z])(?i:(?:{spelled})(?:\W{{1,2}}(?:{_LEGAL})\b)*)"
        self._company = re.compile(rf"(?<!\w)(?:{ticker}{named if spelled else ''})(?!\w)")

    def __call__(self, text: str) -> str:
        return _DATES.sub("[date]", self._company.sub(COMPANY, _TICKERS.sub("[ticker]", text)))

    def names_it(self, text: str) -> bool:
        return self._company.search(text) is not None


@cache
def listed_names() -> dict[str, str]:
    """Companies' names by `sec_ticker`, from the list that edgartools ships for offline use."""
    try:
        from edgar.reference.data.common import read_parquet_from_package
    except ImportError:
        raise TarebookError(needs_extra("Asking a model", "agents")) from None
    table = read_parquet_from_package("company_tickers.parquet")
    return dict(zip(table["ticker"].astype(str).map(sec_ticker), table["name"], strict=True))
