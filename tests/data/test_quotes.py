import sys
from datetime import timedelta
from math import inf, isnan, nan

import pandas as pd
import pytest

from tarebook.calendar import Calendar, get_calendar
from tarebook.data.costs import alpaca, quotes
from tarebook.data.costs.quotes import (
    MAX_LIVE_SPREAD,
    MAX_QUOTE_AGE,
    MAX_TRADE_AGE,
    Quote,
    live_quotes,
)
from tarebook.errors import DataError
from tests.markets import long
from tests.stand_ins.yahoo import ZONE

SECOND = timedelta(seconds=1)
NOW = pd.Timestamp("2025-03-10 15:30", tz=ZONE)


def judged(time=NOW, now=NOW, **prices):
    return Quote("A", time.tz_convert("UTC"), "any", **prices).why_unusable(now, get_calendar())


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
        ({"last": 0}, "zero"),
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
        Quote("A", NOW, "any").why_unusable(NOW, Calendar.from_dates(get_calendar().days[:5]))


def test_with_keys_quotes_are_alpacas(alpaca_data, set_clock, monkeypatch):
    now = set_clock("2025-03-10 15:30")
    monkeypatch.setattr(quotes, "SYMBOLS_PER_REQUEST", 2)
    alpaca_data.quote("BRK.B", 10, 10.5)
    alpaca_data.quote("OLD", 0, 7, at="2025-03-10 11:00")
    found = live_quotes(["BRK-B", "NONE", "^VIX", "OLD"])
    assert [(key, q.source, q.bid, q.ask, q.price, q.time) for key, q in found.items()] == [
        ("BRK-B", "alpaca", 10, 10.5, 10.25, now),
        ("OLD", "alpaca", 0, 7, 3.5, now - timedelta(hours=4.5)),
    ]


def test_without_keys_quotes_are_yahoos_last_prices(yahoo, set_clock):
    now = set_clock("2021-03-02 15:30")
    yahoo.serve(long(A={"close": [10, 11]}, HALTED={"close": [5]}, B={"close": [1, 1]}))
    yahoo.fail("B")
    found = live_quotes(["A", "HALTED", "B", "NONE"])
    assert list(found) == ["A", "HALTED"]
    assert (found["A"].source, found["A"].price, found["A"].time) == ("yahoo", 11, now)
    assert isnan(found["A"].bid)
    assert [quote.why_unusable(now, get_calendar()) for quote in found.values()] == [None, "stale"]
    assert live_quotes(["NONE"]) == {}


def test_no_network_is_an_error_and_not_an_empty_answer(yahoo):
    yahoo.down = True
    with pytest.raises(DataError, match="could not be reached"):
        live_quotes(["A"])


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
        live_quotes(["A"])
    assert not any(key in str(caught.value) for key in alpaca.keys())  # noqa: SIM118


def test_a_silent_alpaca_is_not_waited_for(alpaca_data, monkeypatch):
    import socket

    monkeypatch.setattr(alpaca, "TIMEOUT_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv(alpaca.DATA_URL_VARIABLE, f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(DataError, match="ReadTimeout"):
            live_quotes(["A"])


def test_half_a_key_is_a_mistake(monkeypatch):
    monkeypatch.setenv(alpaca.KEY_VARIABLES[0], "id")
    with pytest.raises(DataError, match="Only one is set"):
        alpaca.keys()


def test_a_missing_extra_is_named(alpaca_data, monkeypatch):
    monkeypatch.setitem(sys.modules, "alpaca.data.historical", None)
    with pytest.raises(DataError, match=r"\.\[paper\]"):
        live_quotes(["A"])
