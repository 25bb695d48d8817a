"""Daily bars and last prices from Yahoo, through yfinance. Nothing here is stored."""

import logging
import re
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np
import pandas as pd

from tarebook.calendar import get_calendar
from tarebook.data.checks.basis import VISIBLE_YIELD
from tarebook.errors import DataError
from tarebook.market.actions import TELLING_SPLIT, size
from tarebook.market.symbols import with_class_mark
from tarebook.progress import progress

RETRY_WAITS_SECONDS = (1.0, 4.0)
TIMEOUT_SECONDS = 20
THREADS = 4
# This many failures in a row mean that Yahoo is away, and asking on would take hours.
GIVE_UP_AFTER = 8
MAX_TICKERS = 5_000
# For this long, the last price that came with a symbol's history still serves as its quote.
FRESH_SECONDS = 30
# The closing auction's price reaches the day's bar some minutes after the bell.
SETTLING = timedelta(minutes=15)
# A step in the adjusted close may belong to a payment that is listed up to this many days away.
MISDATED_DAYS = 5
# An ordinary day's move can hide a payment of up to this share of the price.
HIDDEN_YIELD = 0.02

NOT_FOUND = "Yahoo has no such symbol"
RATE_LIMITED = "Yahoo refused with HTTP 429, too many requests"
NO_ANSWER = "Yahoo could not be reached"
UNREADABLE = "Yahoo's reply had no daily prices"
NO_BARS = "Yahoo lists the symbol but has no prices for it"
# What Yahoo says of a name that no longer trades.
GONE = (NOT_FOUND, NO_BARS)
NOT_ASKED = "Yahoo was not asked, as the symbols before it had all failed"

_COLUMNS = {
    "Open": "open",
    "High": "high",
    "Low": "low",
    "Close": "close",
    "Volume": "volume",
    "Dividends": "dividend",
    "Capital Gains": "capital_gain",
    "Stock Splits": "split",
}


class Chart(NamedTuple):
    """`bars` are split-adjusted as of the reply, and may end with an unfinished one.

    `bell` is when the current trading day closes, in the exchange's zone.
    """

    bars: pd.DataFrame
    bell: pd.Timestamp
    last_price: float | None
    last_time: pd.Timestamp | None


class Action(NamedTuple):
    """Each share held the day before becomes `ratio` shares and `cash` dollars."""

    ratio: float = 1.0
    cash: float = 0.0


NO_ACTION = Action()
# Within `asking_once`, each ticker's whole history and the moment at which it came.
_answered: ContextVar[dict[str, tuple[Chart, float]]] = ContextVar("answered")


def fetch(tickers: Iterable[str], period: str = "max") -> tuple[dict[str, Chart], dict[str, str]]:
    """Each ticker's reply, or why there is none after a bounded number of tries."""
    wanted = list(dict.fromkeys(tickers))
    require_tickers(wanted)
    if not wanted:
        return {}, {}
    failed_in_a_row, answers = 0, _answered.get({})

    def attempt(ticker: str) -> Chart | str:
        nonlocal failed_in_a_row
        if ticker in answers and time.monotonic() - answers[ticker][1] < FRESH_SECONDS:
            return answers[ticker][0]
        if failed_in_a_row >= GIVE_UP_AFTER:
            return NOT_ASKED
        outcome = _ask(ticker, period)
        for wait in RETRY_WAITS_SECONDS:
            if isinstance(outcome, Chart) or outcome == NOT_FOUND:
                break
            time.sleep(wait)
            outcome = _ask(ticker, period)
        if isinstance(outcome, Chart) and period == "max":
            answers[ticker] = outcome, time.monotonic()
        answered = isinstance(outcome, Chart) or outcome in GONE
        failed_in_a_row = 0 if answered else failed_in_a_row + 1
        return outcome

    with raising(), ThreadPoolExecutor(THREADS) as pool:
        arriving = progress(pool.map(attempt, wanted), len(wanted), "Yahoo")
        outcomes = dict(zip(wanted, arriving, strict=True))
    return (
        {ticker: reply for ticker, reply in outcomes.items() if isinstance(reply, Chart)},
        {ticker: reason for ticker, reason in outcomes.items() if isinstance(reason, str)},
    )


@contextmanager
def asking_once() -> Iterator[None]:
    """Let a fresh reply answer a second fetch, which halves what a cycle asks of Yahoo."""
    token = _answered.set({})
    try:
        yield
    finally:
        _answered.reset(token)


def require_tickers(tickers: list[str]) -> None:
    if len(tickers) > MAX_TICKERS:
        raise DataError(f"{len(tickers):,} symbols are over the limit of {MAX_TICKERS:,} a pull.")
    for ticker in tickers:
        # A ticker becomes part of a URL.
        if not re.fullmatch(r"[\^A-Za-z0-9][A-Za-z0-9.=&_-]{0,23}", str(ticker)):
            raise DataError(
                f"{ticker!r} is not a ticker. Write it as Yahoo does: SPY, BRK-B, ^VIX."
            )


def finished(reply: Chart, now: datetime) -> tuple[pd.DataFrame, Action]:
    """The bars that are complete at `now`, as they stood at the last close, and today's action."""
    bars, bell = reply.bars, reply.bell
    local = pd.Timestamp(now).tz_convert(bell.tz).tz_localize(None)
    today = local.normalize()
    # In the evening, the hours given may already be the next day's.
    closed = bell.date() >= today.date() and local >= local.combine(today, bell.time()) + SETTLING
    complete = bars.index <= today if closed else bars.index < today
    done = bars[complete]
    close, split, dividend, gain = (
        bars[name].to_numpy() for name in ("close", "split", "dividend", "capital_gain")
    )
    # A split in a dropped bar has restated the others, and would then be applied twice.
    pending = split[~complete & (split > 0)].prod()
    if pending != 1:
        unsplit = close[~complete & (close > 0)][:1] * pending
        done = restated(done, 1 / restatement(close[complete], unsplit, pending))
    live = ~complete & (bars.index == today)
    ratio, dividend, gain = (np.nansum(values[live]) for values in (split, dividend, gain))
    # Dividends often include the capital gain. Whether these do shows only after the close.
    cash = dividend + (gain if gain > dividend else 0)
    return done, Action(float(ratio or 1), float(cash * pending))


def restated(bars: pd.DataFrame, ratio: float) -> pd.DataFrame:
    """The bars as Yahoo gives them after a later split of `ratio` for 1."""
    per_share = bars.drop(columns=["volume", "split"])
    return bars.assign(volume=bars["volume"] * ratio, **per_share / ratio)


def restatement(earlier: np.ndarray, unsplit: np.ndarray, ratio: float) -> float:
    """What Yahoo has divided `earlier` by: a split's ratio, or 1 if it has yet to get to it.

    `unsplit` ends with a price that is known to be in shares from before the split.
    """
    earlier, unsplit = earlier[earlier > 0], unsplit[unsplit > 0]
    if not (len(earlier) and len(unsplit)) or size(ratio) <= TELLING_SPLIT:
        return ratio
    gap = np.log(unsplit[-1] / earlier[-1])
    return ratio if abs(gap - np.log(ratio)) < abs(gap) else 1.0


def _bars(table: pd.DataFrame) -> pd.DataFrame:
    """yfinance's table under our names, with one row a day."""
    columns = {
        ours: table[theirs].to_numpy(float) if theirs in table else np.zeros(len(table))
        for theirs, ours in _COLUMNS.items()
    }
    days = table.index.tz_localize(None).normalize()
    unlisted = _unlisted_dividends(days, columns, table["Adj Close"].to_numpy(float))
    bars = pd.DataFrame(columns | {"dividend": columns["dividend"] + unlisted}, days)
    return bars if days.is_unique and days.is_monotonic_increasing else bars.groupby(days).max()


def _unlisted_dividends(
    days: pd.DatetimeIndex, bars: dict[str, np.ndarray], adjusted: np.ndarray
) -> np.ndarray:
    """The cash, by day, that the adjusted close shows was paid and that the reply does not list."""
    close, before = (np.where(x > 0, x, np.nan) for x in (bars["close"], np.roll(bars["close"], 1)))
    factor = np.where(adjusted > 0, adjusted / close, np.nan)
    shown = np.append(0, 1 - factor[:-1] / factor[1:])
    listed = np.maximum(bars["dividend"], bars["capital_gain"]) / before
    # A bad price makes a step that is undone, and a misdated payment has no step of its own.
    odd = np.flatnonzero(shown < listed / 2 - VISIBLE_YIELD / 2)
    found = (shown > VISIBLE_YIELD) & (listed == 0) & (bars["split"] == 0)
    for row in odd:
        found[max(row - MISDATED_DAYS, 0) : row + MISDATED_DAYS + 1] = False
    # After a hole, the step may be that of a day which is missing.
    found[1:] &= np.diff(get_calendar().days.searchsorted(days.to_numpy("datetime64[D]"))) == 1
    found &= (shown < HIDDEN_YIELD) | (1 - close / before > shown / 2)
    return np.where(found, shown * before, 0.0)


def _ask(ticker: str, period: str) -> Chart | str:
    import yfinance
    from yfinance import exceptions

    # Index lists write a share class as BRK.B, which Yahoo would take for an exchange.
    asked = yfinance.Ticker(with_class_mark(ticker, "-"))
    options = {"interval": "1d", "auto_adjust": False, "repair": False, "timeout": TIMEOUT_SECONDS}
    try:
        try:
            table = asked.history(period=period, **options)
        except exceptions.YFTzMissingError:
            # This error hides the real cause. A short period skips the look-up, and so raises it.
            asked.history(period="5d", **options)
            return UNREADABLE
        meta = asked.history_metadata
        if meta["dataGranularity"] != "1d" or not table["Close"].notna().any():
            return UNREADABLE
        bell = meta["currentTradingPeriod"]["regular"]["end"]
        price, traded_at = meta.get("regularMarketPrice"), meta.get("regularMarketTime")
        return Chart(_bars(table), bell, price, traded_at)
    except exceptions.YFRateLimitError:
        return RATE_LIMITED
    except exceptions.YFPricesMissingError as error:
        if re.search("No data found|Data doesn't exist", str(error.yahoo_reason)):
            return NOT_FOUND
        # Of some delisted names, Yahoo keeps the description and drops the bars.
        with suppress(Exception):
            if asked.history_metadata["symbol"]:
                return NO_BARS
        return UNREADABLE
    except Exception as error:
        # A reply of an unforeseen shape fails anywhere inside yfinance, with any error.
        unreachable = isinstance(error, OSError) and not isinstance(error, ValueError)
        return NO_ANSWER if unreachable else UNREADABLE


@contextmanager
def raising() -> Iterator[None]:
    """Make yfinance raise what it would log and hide. Its settings are the whole process's."""
    import yfinance

    logger = logging.getLogger("yfinance")
    before = yfinance.config.debug.hide_exceptions, logger.disabled
    yfinance.config.debug.hide_exceptions, logger.disabled = False, True
    try:
        yield
    finally:
        yfinance.config.debug.hide_exceptions, logger.disabled = before
