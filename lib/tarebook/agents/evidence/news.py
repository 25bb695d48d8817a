"""Headlines from Yahoo, RSS or a user's file. One with no date is dropped."""

from datetime import UTC, datetime, time
from html import unescape
from io import BytesIO
from pathlib import Path
from urllib.parse import quote

import pandas as pd

from tarebook.agents.evidence.archive import Record, end_of, moment
from tarebook.agents.evidence.download import download
from tarebook.clock import NEW_YORK
from tarebook.data.files.reader import read_table
from tarebook.data.yahoo import client as yahoo
from tarebook.errors import DataError
from tarebook.tables import cells, dated

YAHOO_HEADLINES = 100
MAX_HEADLINE_CHARACTERS = 300
COLUMNS = {
    **dict.fromkeys(("ticker", "tickers", "symbols"), "symbol"),
    "headline": "title",
    **dict.fromkeys(("published", "published_at", "datetime", "timestamp"), "date"),
}


def yahoo_news(symbol: str) -> list[Record]:
    import yfinance

    with yahoo.raising():
        stories = yfinance.Ticker(symbol).get_news(YAHOO_HEADLINES)
    records = []
    for story in stories:
        content = story["content"]
        # A running story keeps its first date while its title changes, so the later time counts.
        times = [content[key] for key in ("pubDate", "displayTime") if content.get(key)]
        if times and content.get("title"):
            public_at = max(moment(datetime.fromisoformat(text)) for text in times)
            records.append(_headline(symbol, public_at, content["title"], "Yahoo"))
    return records


def feed_news(address: str, symbol: str) -> list[Record]:
    """An RSS or Atom feed. With no `symbol` it is about the market as a whole."""
    import feedparser

    feed = feedparser.parse(BytesIO(download(address.replace("{symbol}", quote(symbol, safe="")))))
    if not feed.get("version"):
        raise DataError("its reply is not an RSS or Atom feed")
    records = []
    for entry in map(dict, feed.entries):
        times = [entry[key][:6] for key in ("published_parsed", "updated_parsed") if entry.get(key)]
        if times and entry.get("title"):
            when = datetime(*max(times)).replace(tzinfo=UTC)
            records.append(_headline(symbol, _public_at(when), entry["title"], "RSS"))
    return records


def file_news(path: Path) -> tuple[list[Record], int]:
    """A table of date, title and optionally symbol; and how many rows lacked a date or title.

    No other column is read, so a price or label beside a headline cannot reach an analyst.
    """
    table = dated.keyed(read_table(path, header=("title", "headline")), COLUMNS)
    dated.require(table, ("date", "title"), str(path))
    usable = table.dropna(subset=["date", "title"])
    symbols = usable.get("symbol", pd.Series("", usable.index)).fillna("").astype(str)
    lists = symbols.str.normalize("NFKC").str.upper().str.findall(r"[\w.^=-]+")
    times = cells.times(usable["date"], str(path))
    records = [
        _headline(symbol, _public_at(when.to_pydatetime()), str(title), "file")
        for when, title, named in zip(times, usable["title"], lists, strict=True)
        if not pd.isna(when)
        for symbol in named or [""]
    ]
    return records, len(table) - int(times.notna().sum())


def _public_at(when: datetime) -> str:
    """Midnight exactly is how a date with no time is written."""
    for clock in (when, when.astimezone(NEW_YORK) if when.tzinfo else when):
        if clock.time() == time.min:
            return end_of(clock.date())
    return moment(when)


def _headline(symbol: str, public_at: str, title: str, source: str) -> Record:
    title = " ".join(unescape(title).split())[:MAX_HEADLINE_CHARACTERS]
    return Record("news", symbol, public_at, title, source)
