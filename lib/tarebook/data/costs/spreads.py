"""Half-spreads from Alpaca's quotes, a quote file or daily bars, as a cost table."""

import time
from collections.abc import Iterable
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tarebook import clock
from tarebook.book.costs import BPS_PER_UNIT, SLIPPAGE_BPS
from tarebook.calendar import Calendar, get_calendar
from tarebook.data.costs import alpaca
from tarebook.data.costs.quotes import MAX_QUOTE_AGE, why_unusable
from tarebook.data.files.reader import read_table
from tarebook.errors import DataError
from tarebook.market.market import Market
from tarebook.progress import progress
from tarebook.tables import cells, dated

SAMPLED_DAYS = 5
# The time of day at which a forward book trades.
SAMPLED_BEFORE_CLOSE = timedelta(minutes=30)
QUOTES_PER_SAMPLE = 100
RATE_LIMIT_WAIT_SECONDS = 60
ESTIMATE_DAYS = 756
MIN_ESTIMATE_DAYS = 21
_BIDS = ("bid", "bid_price", "bidprice", "bp", "best_bid")
_ALIASES = dated.aliases_of(
    bid=_BIDS,
    ask=["ask_price", "askprice", "ap", "best_ask", "ofr", "offer"],
    time=["timestamp", "datetime", "date_time", "dt", "t", "time_m", "date"],
    symbol=["ticker", "sym_root"],
    venue=["ex", "exchange"],
)


def read_quotes(path: str | Path, calendar: Calendar, venue: str | None = None) -> pd.DataFrame:
    """Symbol, bid, ask, when each row was `seen`, and since when it had been `quoted`.

    One venue's quote is not the market's best, so only each symbol's busiest venue is kept.
    """
    where = str(path)
    table = dated.keyed(read_table(path, header=_BIDS), _ALIASES)
    dated.require(table, ("time", "bid", "ask"), where)
    if table.empty:
        raise DataError(f"{where} has no quotes.")
    if "date" in table and table["time"].astype(str).str.match(r"\s*\d\d?:").all():
        table["time"] = table["date"].astype(str) + " " + table["time"].astype(str).str.strip()
    seen = cells.times(table["time"], where)
    if seen.tz is None:
        seen = seen.tz_localize(calendar.zone, ambiguous=True, nonexistent="shift_forward")
    labels = {"symbol": Path(path).name.partition(".")[0], "venue": ""}
    quotes = pd.DataFrame(
        {key: table[key].astype(str).str.strip() if key in table else labels[key] for key in labels}
        | {side: cells.numbers(table[side], where) for side in ("bid", "ask")}
        | {"seen": seen.tz_convert("UTC")},
        table.index,
    ).fillna({"venue": ""})
    dated.refuse_rows(quotes["symbol"].isna(), where, "it has no symbol")
    if venue is not None and venue not in set(quotes["venue"]):
        known = ", ".join(sorted(set(quotes["venue"]))) or "none"
        raise DataError(f"{where} has no quotes from the venue {venue}. Its venues: {known}.")
    counts = quotes.groupby(["symbol", "venue"]).size()
    busiest = dict(counts.groupby("symbol").idxmax().tolist())
    quotes = quotes[quotes["venue"] == (venue or quotes["symbol"].map(busiest))]
    quotes = quotes.sort_values(["symbol", "seen"])
    # A feed that has stopped goes on repeating its last quote.
    state = quotes[["symbol", "bid", "ask"]].assign(day=quotes["seen"].dt.normalize())
    return quotes.assign(quoted=quotes["seen"].where((state != state.shift()).any(axis=1)).ffill())


def sample_alpaca(symbols: Iterable[str], days: int = SAMPLED_DAYS) -> pd.DataFrame:
    """The national best quotes shortly before each of the last closes.

    Free live quotes are one small venue's and far wider, but past consolidated ones are free too.
    """
    calendar = get_calendar()
    closed = calendar.days[calendar.days <= calendar.last_closed_day(clock.now())]
    moments = [calendar.close_time(day) - SAMPLED_BEFORE_CLOSE for day in closed[-days:]]
    listed = list(filter(alpaca.could_list, symbols))
    with alpaca.market_data() as client:
        rows = [
            (symbol, raw["bp"], raw["ap"], moment, pd.Timestamp(raw["t"]))
            for symbol in progress(listed, len(listed), "Alpaca")
            for moment in moments
            for raw in quotes_before(client, alpaca.to_alpaca(symbol), moment)
        ]
    types = {"bid": float, "ask": float} | dict.fromkeys(["seen", "quoted"], "datetime64[ns, UTC]")
    return pd.DataFrame(rows, columns=["symbol", *types]).astype(types)


def from_quotes(quotes: pd.DataFrame, calendar: Calendar) -> tuple[pd.DataFrame, dict[str, int]]:
    """A cost table from each symbol's median usable quote, and how many were ignored and why."""
    bid, ask = quotes["bid"].to_numpy(), quotes["ask"].to_numpy()
    quoted, seen = pd.DatetimeIndex(quotes["quoted"]), pd.DatetimeIndex(quotes["seen"])
    reasons = pd.Series(why_unusable(bid, ask, quoted, seen, calendar), quotes.index)
    usable = quotes[reasons == ""]
    halves = (usable["ask"] - usable["bid"]) / (usable["ask"] + usable["bid"])
    by_symbol = halves.groupby(usable["symbol"])
    ignored = reasons[reasons != ""].value_counts().to_dict()
    return _cost_table(by_symbol.median(), by_symbol.size(), "quoted"), ignored


def from_bars(market: Market) -> pd.DataFrame:
    """A cost table by the EDGE estimator of Ardia, Guidotti and Kroencke (2024)."""
    from bidask import edge

    names = ("open", "high", "low", "close")
    if not set(names) <= set(market.fields):
        raise DataError(
            f"{market.source} lacks open, high or low, so no spread can be estimated from it. "
            "Give a quote file with --quotes, or data that has them."
        )
    market.require_sound()
    bars = np.stack([market.total_return(name) for name in names])
    halves, counts = {}, {}
    for symbol, own in zip(market.symbols, bars.transpose(2, 0, 1), strict=True):
        rows = np.flatnonzero(np.isfinite(own).all(axis=0))[-ESTIMATE_DAYS:]
        if len(rows) >= MIN_ESTIMATE_DAYS:
            halves[symbol], counts[symbol] = edge(*own[:, rows[0] : rows[-1] + 1]) / 2, len(rows)
    return _cost_table(pd.Series(halves, dtype=float), pd.Series(counts, dtype=int), "estimated")


def _cost_table(halves: pd.Series, counts: pd.Series, method: str) -> pd.DataFrame:
    half_bps = halves * BPS_PER_UNIT
    table = pd.DataFrame({"cost_bps": half_bps + SLIPPAGE_BPS, "half_spread_bps": half_bps})
    return table.assign(method=method, observations=counts).dropna().round(4).rename_axis("symbol")


def quotes_before(client: Any, symbol: str, moment: datetime) -> list[dict]:
    """The last consolidated quotes in the minutes before `moment`, newest first."""
    from alpaca.common.exceptions import APIError
    from alpaca.data.requests import StockQuotesRequest

    window = {"start": moment - MAX_QUOTE_AGE, "end": moment, "limit": QUOTES_PER_SAMPLE}
    options: dict[str, Any] = {"feed": "sip", "sort": "desc", **window}
    request = StockQuotesRequest(symbol_or_symbols=symbol, **options)
    try:
        return client.get_stock_quotes(request).get(symbol, [])
    except APIError as error:
        if error.status_code != 429:
            raise
    # The allowance is by the minute, and the SDK gives up after nine seconds.
    time.sleep(RATE_LIMIT_WAIT_SECONDS)
    return client.get_stock_quotes(request).get(symbol, [])
