"""Live quotes, and the test of whether a quote can be used."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from math import isnan, nan

import numpy as np
import pandas as pd

from tarebook.calendar import Calendar
from tarebook.data.costs import alpaca
from tarebook.data.yahoo import client as yahoo
from tarebook.errors import DataError

MAX_QUOTE_AGE = timedelta(minutes=5)
# A thin fund is quoted all day, but can go a long while between trades.
MAX_TRADE_AGE = timedelta(minutes=30)
# One venue's quote is at times a placeholder, far from where anything trades.
MAX_LIVE_SPREAD = 0.05
SYMBOLS_PER_REQUEST = 200


@dataclass(frozen=True)
class Quote:
    """Alpaca gives a bid and an ask, and Yahoo a last price. The rest are NaN."""

    symbol: str
    time: pd.Timestamp
    source: str
    bid: float = nan
    ask: float = nan
    last: float = nan

    @property
    def price(self) -> float:
        return (self.bid + self.ask) / 2 if isnan(self.last) else self.last

    def why_unusable(self, now: datetime, calendar: Calendar) -> str | None:
        """Why nothing may be traded or marked at this quote, if there is a reason."""
        traded = not isnan(self.last)
        bid, ask = (self.last, self.last) if traded else (self.bid, self.ask)
        reason = why_unusable(
            np.array([bid]),
            np.array([ask]),
            pd.DatetimeIndex([self.time]),
            now,
            calendar,
            MAX_TRADE_AGE if traded else MAX_QUOTE_AGE,
        )[0]
        return str(reason) or ("too wide" if ask - bid > MAX_LIVE_SPREAD * self.price else None)


def why_unusable(
    bid: np.ndarray,
    ask: np.ndarray,
    quoted: pd.DatetimeIndex,
    seen: pd.DatetimeIndex | datetime,
    calendar: Calendar,
    max_age: timedelta = MAX_QUOTE_AGE,
) -> np.ndarray:
    """For each quote "zero", "crossed", "after hours" or "stale", or "" if it can be used."""
    if calendar.opens is None or calendar.closes is None:
        raise DataError("Quotes need trading hours. Name an exchange as the calendar.")
    # In hours, one more day has opened than has closed.
    moments = quoted.as_unit("ns")
    in_hours = calendar.opens.searchsorted(moments, "right") > calendar.closes.searchsorted(moments)
    reasons = {
        "zero": ~((bid > 0) & (ask > 0) & np.isfinite(bid + ask)),
        "crossed": bid > ask,
        "after hours": ~in_hours,
        "stale": abs(seen - quoted) > max_age,
    }
    return np.select(list(reasons.values()), list(reasons), "")


def live_quotes(symbols: Iterable[str]) -> dict[str, Quote]:
    """Alpaca's with keys, otherwise Yahoo's. A symbol with none is absent; none is judged here."""
    wanted = list(dict.fromkeys(symbols))
    return _from_alpaca(wanted) if alpaca.keys() else _from_yahoo(wanted)


def _from_alpaca(symbols: list[str]) -> dict[str, Quote]:
    spelled = {symbol: alpaca.to_alpaca(symbol) for symbol in symbols if alpaca.could_list(symbol)}
    asked = list(spelled.values())
    found: dict[str, dict] = {}
    with alpaca.market_data() as client:
        from alpaca.data.requests import StockLatestQuoteRequest

        for first in range(0, len(asked), SYMBOLS_PER_REQUEST):
            batch = asked[first : first + SYMBOLS_PER_REQUEST]
            found |= client.get_stock_latest_quote(StockLatestQuoteRequest(symbol_or_symbols=batch))
        return {
            symbol: Quote(symbol, _utc(raw["t"]), "alpaca", float(raw["bp"]), float(raw["ap"]))
            for symbol, name in spelled.items()
            if (raw := found.get(name))
        }


def _from_yahoo(symbols: list[str]) -> dict[str, Quote]:
    replies, failures = yahoo.fetch(symbols, period="5d")
    outages = [reason for reason in failures.values() if reason != yahoo.NOT_FOUND]
    if outages and not replies:
        raise DataError(f"There are no quotes: {outages[0]}. Check the network and try again.")
    return {
        symbol: Quote(symbol, _utc(reply.last_time), "yahoo", last=float(reply.last_price))
        for symbol, reply in replies.items()
        if reply.last_price is not None and reply.last_time
    }


def _utc(time: str | pd.Timestamp) -> pd.Timestamp:
    return pd.Timestamp(time).tz_convert("UTC").floor("us")
