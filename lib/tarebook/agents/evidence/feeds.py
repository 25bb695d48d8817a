"""Headlines and economic series, from services or a user's files, dated by when they came out."""

import json
import os
from datetime import UTC, datetime, time
from html import unescape
from io import BytesIO
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from urllib.parse import quote, urlencode
from urllib.request import Request, urlopen

import numpy as np
import pandas as pd

from tarebook.agents.evidence.archive import Record, end_of, moment
from tarebook.clock import NEW_YORK
from tarebook.data.files.reader import read_table
from tarebook.data.series import read_series
from tarebook.data.yahoo import client as yahoo
from tarebook.errors import DataError
from tarebook.tables import cells, dated
from tarebook.text import listed

TIMEOUT_SECONDS = 30
MAX_REPLY_BYTES = 50_000_000
YAHOO_HEADLINES = 100
MAX_HEADLINE_CHARACTERS = 300
COLUMNS = {
    **dict.fromkeys(("ticker", "tickers", "symbols", "stock", "stocks"), "symbol"),
    **dict.fromkeys(("stock_symbol", "stock_ticker", "ticker_symbol", "ric"), "symbol"),
    "headline": "title",
    **dict.fromkeys(("published", "published_at", "datetime", "timestamp"), "date"),
}
FRED_URL = "https://api.stlouisfed.org/fred"
PAGE_ROWS = 100_000
MISSING = "."
VINTAGE, LAGGED = "FRED vintage", "release lag"
# Days from the start of a period to a day by which its first release is normally out.
RELEASE_LAG_DAYS = {"GDP": 125, "UNRATE": 42, "CPIAUCSL": 50, "T10Y2Y": 1, "VIXCLS": 1}
# Market prices are not revised, and have more vintage dates than FRED will send at once.
REVISED = ("GDP", "UNRATE", "CPIAUCSL")


def download(url: str) -> bytes:
    """A reply's body. An address can hold a key, so no error repeats it."""
    if not url.startswith(("http://", "https://")):
        raise DataError("its address must start with http:// or https://")
    try:
        request = Request(url, headers={"User-Agent": "tarebook"})
        with urlopen(request, timeout=TIMEOUT_SECONDS) as reply:
            body = reply.read(MAX_REPLY_BYTES + 1)
    except Exception as cause:
        raise DataError(f"the request failed: {getattr(cause, 'reason', type(cause))}") from None
    if len(body) > MAX_REPLY_BYTES:
        raise DataError(f"its reply is over the limit of {MAX_REPLY_BYTES:,} bytes")
    return body


def yahoo_news(symbol: str) -> list[Record]:
    import yfinance

    ticker = yfinance.Ticker(symbol)
    post = ticker._data.post

    def checked(*arguments: Any, **options: Any) -> Any:
        reply = post(*arguments, **options)
        body = reply.json() if reply.status_code == 200 else {}
        # An error beside a list of stories is about one of them.
        if not body.get("data") or ("errors" in body and not body["data"].get("lightyearList")):
            raise DataError(f"Yahoo answered with an error (HTTP {reply.status_code})")
        return reply

    # yfinance would read an error in JSON as no news, and has no public way to see the reply.
    ticker._data = SimpleNamespace(post=checked)
    with yahoo.raising():
        stories = ticker.get_news(YAHOO_HEADLINES)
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


def file_news(path: Path) -> tuple[list[Record], list[str]]:
    """A table of date, title and optionally symbol; and notes on what was passed over.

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
        for symbol in named or [""]
    ]
    notes = []
    if dropped := len(table) - len(usable):
        notes.append(f"left out {dropped:,} rows with no date or title.")
    others = usable.drop(columns=["date", "title"]).head(100).astype(str)
    unread = [name for name, column in others.items() if column.str.match("[A-Za-z]").any()]
    if unread and "symbol" not in table:
        notes.append(
            "no column is called symbol, so every headline is about the market. "
            f"If one of these holds symbols, rename it: {listed(unread)}."
        )
    return records, notes


def _public_at(when: datetime) -> str:
    """Midnight exactly is how a date with no time is written."""
    for clock in (when, when.astimezone(NEW_YORK) if when.tzinfo else when):
        if clock.time() == time.min:
            return end_of(clock.date())
    return moment(when)


def _headline(symbol: str, public_at: str, title: str, source: str) -> Record:
    title = " ".join(unescape(title).split())[:MAX_HEADLINE_CHARACTERS]
    return Record("news", symbol, public_at, title, source)


def fred_series(name: str) -> list[Record]:
    """Every vintage of a series that gets revised; otherwise its values, lagged."""
    query = {"series_id": name, "api_key": os.environ["FRED_API_KEY"], "file_type": "json"}
    if name in REVISED:
        query |= {"realtime_start": "1776-07-04", "realtime_end": "9999-12-31"}
    address = f"{os.environ.get('FRED_API_URL', FRED_URL)}/series/observations"
    rows: list[dict[str, str]] = []
    while True:
        page = urlencode({**query, "limit": PAGE_ROWS, "offset": len(rows)})
        reply = json.loads(download(f"{address}?{page}"))
        rows += reply["observations"]
        if len(rows) >= reply["count"]:
            break
        if not reply["observations"]:
            raise DataError(f"it sent {len(rows):,} of {reply['count']:,} rows")
    if name not in REVISED:
        return [_lagged(name, x["date"], float(x["value"])) for x in rows if x["value"] != MISSING]
    # A vintage with no value withdraws the earlier one, so it is kept.
    values = [None if row["value"] == MISSING else float(row["value"]) for row in rows]
    return [
        Record("macro", "", end_of(row["realtime_start"]), name, VINTAGE, row["date"], value=value)
        for row, value in zip(rows, values, strict=True)
    ]


def file_series(path: Path) -> list[Record]:
    """A table as FRED exports it: dated by period, with a column a series."""
    table = read_series(path).rename(columns=str.upper)
    names = [name for name in table if name in RELEASE_LAG_DAYS]
    if not names:
        raise DataError(f"{path} needs a column named one of {', '.join(RELEASE_LAG_DAYS)}.")
    values = table[names].stack().dropna()
    return [_lagged(name, f"{day:%Y-%m-%d}", value) for (day, name), value in values.items()]


def _lagged(name: str, period: str, value: float) -> Record:
    released = np.busday_offset(np.datetime64(period) + RELEASE_LAG_DAYS[name], 0, roll="forward")
    return Record("macro", "", end_of(str(released)), name, LAGGED, period, value=value)
