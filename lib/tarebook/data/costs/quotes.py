"""Live quotes from each source, and the choice of one that can be trusted."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np
import pandas as pd

from tarebook import clock
from tarebook.calendar import Calendar
from tarebook.data.costs import alpaca
from tarebook.data.yahoo import client as yahoo
from tarebook.errors import DataError
from tarebook.market.actions import size

MAX_QUOTE_AGE = timedelta(minutes=5)
# A thin fund is quoted all day, but can go a long while between trades.
MAX_TRADE_AGE = timedelta(minutes=30)
# Free live quotes come from one small exchange, whose spread is often far wider than the market's.
MAX_LIVE_SPREAD = 0.01
# Two prices within this factor of each other agree.
AGREEMENT = 1.01
SYMBOLS_PER_REQUEST = 200
ALPACA, YAHOO = "alpaca", "yahoo"
# Books store these, beside the codes that `why_unusable` gives.
NO_QUOTE, TOO_WIDE, UNCONFIRMED = "no quote", "too wide", "unconfirmed"


class Quote(NamedTuple):
    """A live price: the midpoint of a `bid` and an `ask`, or else that of the last trade.

    One with a `problem` is neither traded nor marked. `opened` is today's first price, if known.
    """

    price: float | None
    bid: float | None = None
    ask: float | None = None
    time: str | None = None
    problem: str = ""
    source: str = ""
    opened: float | None = None

    def judged(self, now: datetime, calendar: Calendar) -> "Quote":
        """The quote with its problem, if it has one that shows without a second source."""
        traded = self.bid is None
        sides = [self.price, self.price] if traded else [self.bid, self.ask]
        bid, ask = np.array(sides, float)[:, None]
        age, time = MAX_TRADE_AGE if traded else MAX_QUOTE_AGE, pd.DatetimeIndex([self.time])
        problem = str(why_unusable(bid, ask, time, now, calendar, age)[0])
        if not problem and ask - bid > MAX_LIVE_SPREAD * (ask + bid) / 2:
            problem = TOO_WIDE
        return self._replace(problem=problem)


QuoteSource = Callable[[list[str]], Mapping[str, Quote]]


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


def choose(offers: Sequence[Quote], last_close: float, usual_move: float) -> Quote:
    """The first of a symbol's judged quotes that another source confirms.

    Failing that, it is the one nearest to yesterday's close, if within a factor of `usual_move`.
    A lone source may be that near today's open instead. Otherwise the quote has a problem.
    """
    usable = [(quote, quote.price) for quote in offers if quote.price and not quote.problem]
    if not usable:
        return offers[0] if offers else Quote(None, problem=NO_QUOTE)
    for quote, price in usable:
        if any(size(price / other) <= AGREEMENT for x, other in usable if x.source != quote.source):
            return quote
    # Today's open counts only for a lone source, or a source could confirm itself against another.
    alone = len({quote.source for quote, _ in usable}) == 1
    known = np.array([last_close, *(quote.opened for quote in offers if alone)], float)
    moves = [min(size(price / known[known > 0]), default=np.inf) for _, price in usable]
    # The order of the offers decides between those that agree, so a quote goes before a trade.
    best = next(n for n, move in enumerate(moves) if move <= min(moves) * AGREEMENT)
    quote = usable[best][0]
    return quote if moves[best] <= usual_move else quote._replace(problem=UNCONFIRMED)


def alpaca_quotes(tickers: Iterable[str]) -> dict[str, Quote]:
    """The latest bids and asks on IEX. A ticker with none is absent."""
    return {
        name: Quote((x["bp"] + x["ap"]) / 2, x["bp"], x["ap"], _utc(x["t"]), source=ALPACA)
        for name, x in _latest(tickers, trades=False).items()
    }


def alpaca_trades(tickers: Iterable[str]) -> dict[str, Quote]:
    found = _latest(tickers, trades=True)
    return {name: Quote(x["p"], time=_utc(x["t"]), source=ALPACA) for name, x in found.items()}


def yahoo_trades(tickers: Iterable[str]) -> dict[str, Quote]:
    """The last trades on any exchange."""
    replies, failures = yahoo.fetch(tickers, period="5d")
    outages = [reason for reason in failures.values() if reason != yahoo.NOT_FOUND]
    if outages and not replies:
        raise DataError(f"There are no quotes: {outages[0]}. Check the network and try again.")
    found = {}
    for name, reply in replies.items():
        if reply.last_price is not None and reply.last_time:
            opened = reply.bars["open"].get(pd.Timestamp(reply.bell.date()))
            time = _utc(reply.last_time)
            found[name] = Quote(reply.last_price, time=time, source=YAHOO, opened=opened)
    return found


def live_quotes(
    tickers: Sequence[str], calendar: Calendar, own: QuoteSource | None = None
) -> tuple[dict[str, list[Quote]], list[str]]:
    """Each ticker's judged quotes from every source, best first, and why a source gave none.

    A broker's `own` quotes take the place of Alpaca's.
    """
    offers: dict[str, list[Quote]] = {name: [] for name in tickers}
    failures: dict[str, None] = {}

    def ask(source: QuoteSource, names: list[str]) -> None:
        try:
            for name, quote in source(names).items():
                offers[name].append(quote.judged(clock.now(), calendar))
        except DataError as error:
            failures[str(error)] = None

    with_alpaca = own is None and alpaca.keys()
    # Yahoo takes a request a ticker, so it goes first, and the bids and asks are the fresher.
    ask(yahoo_trades, list(offers))
    if own or with_alpaca:
        ask(own or alpaca_quotes, list(offers))
    lacking = [name for name, found in offers.items() if all(quote.problem for quote in found)]
    if with_alpaca and lacking:
        ask(alpaca_trades, lacking)
    return {name: sorted(x, key=lambda q: q.bid is None) for name, x in offers.items()}, [*failures]


def _latest(tickers: Iterable[str], *, trades: bool) -> dict[str, dict]:
    spelled = {name: alpaca.to_alpaca(name) for name in tickers if alpaca.could_list(name)}
    asked, found = list(spelled.values()), dict[str, dict]()
    with alpaca.market_data() as client:
        from alpaca.data.requests import StockLatestQuoteRequest, StockLatestTradeRequest

        request = StockLatestTradeRequest if trades else StockLatestQuoteRequest
        get = client.get_stock_latest_trade if trades else client.get_stock_latest_quote
        for first in range(0, len(asked), SYMBOLS_PER_REQUEST):
            found |= get(request(symbol_or_symbols=asked[first : first + SYMBOLS_PER_REQUEST]))
    return {name: found[theirs] for name, theirs in spelled.items() if found.get(theirs)}


def _utc(time: str | pd.Timestamp) -> str:
    return pd.Timestamp(time).tz_convert("UTC").floor("us").isoformat()
