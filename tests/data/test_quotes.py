import sys
from datetime import timedelta
from math import inf, nan

import pandas as pd
import pytest

from tarebook.calendar import Calendar, get_calendar
from tarebook.data.costs import alpaca, quotes
from tarebook.data.costs.quotes import (
    MAX_LIVE_SPREAD,
    MAX_QUOTE_AGE,
    MAX_TRADE_AGE,
    NO_QUOTE,
    UNCONFIRMED,
    Quote,
    alpaca_quotes,
    choose,
    live_quotes,
)
from tarebook.errors import DataError
from tests.markets import long
from tests.stand_ins.yahoo import ZONE

SECOND = timedelta(seconds=1)
NOW = pd.Timestamp("2025-03-10 15:30", tz=ZONE)


def judged(time=NOW, now=NOW, last=None, bid=None, ask=None):
    quote = Quote(last or (bid and (bid + ask) / 2), bid, ask, time.isoformat())
    return quote.judged(now, get_calendar()).problem or None


def offers(*tickers):
    return live_quotes(tickers, get_calendar())


@pytest.mark.parametrize(
    ("prices", "reason"),
    [
        ({"bid": 10, "ask": 10.01}, None),
        ({"bid": 10, "ask": 10}, None),
        ({"bid": 10.01, "ask": 10}, "crossed"),
        ({"bid": 0, "ask": 10}, "zero"),
        ({"bid": 10, "ask": 0}, "zero"),
        ({"bid": nan, "ask": 10}, "zero"),
        ({"bid": 10, "ask": inf}, "zero"),
        ({"bid": 100 - 49.9 * MAX_LIVE_SPREAD, "ask": 100 + 49.9 * MAX_LIVE_SPREAD}, None),
        ({"bid": 100 - 50.1 * MAX_LIVE_SPREAD, "ask": 100 + 50.1 * MAX_LIVE_SPREAD}, "too wide"),
        ({"last": 0.01}, None),
        ({"last": 0.0}, "zero"),
    ],
)
def test_prices_that_cannot_be_used(prices, reason):
    assert judged(**prices) == reason


@pytest.mark.parametrize(
    ("prices", "limit"), [({"bid": 10, "ask": 10}, MAX_QUOTE_AGE), ({"last": 10}, MAX_TRADE_AGE)]
)
def test_a_quote_goes_stale(prices, limit):
    assert judged(NOW - limit, **prices) is None
    assert judged(NOW - limit - SECOND, **prices) == "stale"
    assert judged(now=NOW - limit - SECOND, **prices) == "stale"


@pytest.mark.parametrize(
    ("time", "reason"),
    [
        ("2025-03-10 09:29:59", "after hours"),
        ("2025-03-10 09:30", None),
        ("2025-03-10 16:00", None),
        ("2025-03-10 16:00:00.000000001", "after hours"),
        ("2025-03-08 12:00", "after hours"),
        ("2025-01-09 12:00", "after hours"),
        ("2025-11-28 13:01", "after hours"),
    ],
)
def test_hours_come_from_the_calendar(time, reason):
    moment = pd.Timestamp(time, tz=ZONE)
    assert judged(moment, moment, bid=10, ask=10) == reason


def test_a_calendar_without_hours_is_refused():
    with pytest.raises(DataError, match="Name an exchange"):
        Quote(1, time=str(NOW)).judged(NOW, Calendar.from_dates(get_calendar().days[:5]))


def test_with_keys_a_bid_and_ask_come_first_and_a_last_trade_comes_last(
    alpaca_data, yahoo, set_clock, monkeypatch
):
    set_clock("2021-03-02 15:30")
    monkeypatch.setattr(quotes, "SYMBOLS_PER_REQUEST", 2)
    yahoo.serve(long(**{"BRK-B": {"close": [10, 10.02]}}))
    alpaca_data.quote("BRK.B", 10, 10.05)
    alpaca_data.quote("OLD", 0, 7)
    alpaca_data.trades = {"OLD": 6.9, "BRK.B": 1}
    found, failures = offers("BRK-B", "NONE", "^VIX", "OLD")
    assert {x: [(q.source, q.price, q.problem) for q in each] for x, each in found.items()} == {
        "BRK-B": [("alpaca", 10.025, ""), ("yahoo", 10.02, "")],
        "OLD": [("alpaca", 3.5, "zero"), ("alpaca", 6.9, "")],
        "NONE": [],
        "^VIX": [],
    }
    assert failures == []


def test_without_keys_quotes_are_yahoos_last_prices(yahoo, set_clock, monkeypatch):
    now = set_clock("2021-03-02 15:30")
    monkeypatch.setattr("time.sleep", lambda _: None)
    yahoo.serve(long(A={"close": [10, 11]}, HALTED={"close": [5]}, B={"close": [1, 1]}))
    yahoo.fail("B")
    found, _ = offers("A", "HALTED", "B")
    assert found["A"] == [Quote(11, time=now.isoformat(), source="yahoo", opened=11)]
    assert (found["HALTED"][0].problem, found["B"]) == ("stale", [])
    yahoo.down = True
    assert "could not be reached" in offers("A")[1][0]


@pytest.mark.parametrize(
    ("iex", "last", "opened", "chosen"),
    [
        (70, 70.5, None, (70, "")),  # Two sources agree on a crash.
        (58, 100.2, None, (100.2, "")),
        (100.2, 130, None, (100.2, "")),
        (103, 101, None, (101, "")),
        (None, 104.9, None, (104.9, "")),
        (None, 105.1, None, (105.1, UNCONFIRMED)),
        (None, 70, 71, (70, "")),  # It opened there too.
        (58, 130, None, (130, UNCONFIRMED)),
        (None, None, None, (None, NO_QUOTE)),
    ],
)
def test_which_price_is_believed_after_a_close_of_100(iex, last, opened, chosen):
    given = [Quote(iex, source="alpaca"), Quote(last, source="yahoo", opened=opened)]
    quote = choose([x for x in given if x.price], 100, usual_move=1.05)
    assert (quote.price, quote.problem) == chosen


@pytest.mark.parametrize(
    ("trouble", "message"),
    [
        ({"status": 403}, "HTTP 403. Check APCA_API_KEY_ID"),
        ({"status": 500}, "HTTP 500. Try again"),
        ({"down": True}, "ConnectionError"),
    ],
)
def test_alpacas_failures_are_plain_and_hold_no_key(alpaca_data, trouble, message):
    vars(alpaca_data).update(trouble)
    with pytest.raises(DataError, match=message) as caught:
        alpaca_quotes(["A"])
    assert not any(key in str(caught.value) for key in alpaca.keys())  # noqa: SIM118


def test_a_silent_alpaca_is_not_waited_for(alpaca_data, monkeypatch):
    import socket

    monkeypatch.setattr(alpaca, "TIMEOUT_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv(alpaca.DATA_URL_VARIABLE, f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(DataError, match="ReadTimeout"):
            alpaca_quotes(["A"])


def test_half_a_key_is_a_mistake(monkeypatch):
    monkeypatch.setenv(alpaca.KEY_VARIABLES[0], "id")
    with pytest.raises(DataError, match="Only one is set"):
        alpaca.keys()


def test_a_missing_extra_is_named(alpaca_data, monkeypatch):
    monkeypatch.setitem(sys.modules, "alpaca.data.historical", None)
    with pytest.raises(DataError, match=r"\.\[paper\]"):
        alpaca_quotes(["A"])
