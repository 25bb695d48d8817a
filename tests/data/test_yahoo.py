"""The real yfinance, against a stand-in."""

import json
import logging

import pandas as pd
import pytest
import requests
import yfinance

from tarebook import progress
from tarebook.data.yahoo import client as feed
from tarebook.errors import DataError
from tarebook.market.actions import TELLING_SPLIT
from tests.markets import long

TRIES = len(feed.RETRY_WAITS_SECONDS) + 1


def finished(ticker, now):
    return feed.finished(feed.fetch([ticker])[0][ticker], now)


@pytest.fixture
def recorded(yahoo, shared_data):
    def serve(ticker, name):
        path = shared_data / "responses" / "yahoo" / f"chart_{name}.json"
        yahoo.replies[ticker] = json.loads(path.read_text())

    return serve


def test_tests_can_reach_nothing_but_what_is_exempt_from_the_proxy(yahoo, monkeypatch):
    from curl_cffi import requests as curl

    assert requests.get(yahoo.url).ok
    monkeypatch.delenv("no_proxy")
    monkeypatch.delenv("NO_PROXY")
    for client in (requests, curl):
        with pytest.raises(OSError):
            client.get(yahoo.url)
    assert len(yahoo.requests) == 1


def test_a_bar_keeps_its_fields_whatever_the_host_zone(yahoo, set_clock):
    yahoo.serve(long(A={"open": [10], "high": [12], "low": [9], "close": [11], "volume": [7]}))
    bars, _ = finished("A", set_clock("2021-03-02 08:00"))
    row = {"open": 10, "high": 12, "low": 9, "close": 11, "volume": 7}
    nothing = {"dividend": 0, "capital_gain": 0, "split": 0}
    assert bars.to_dict("index") == {pd.Timestamp("2021-03-01"): row | nothing}


@pytest.mark.parametrize(
    ("now", "last"),
    [
        ("2025-03-07 15:30", "2025-03-06"),
        ("2025-03-07 16:14:59", "2025-03-06"),
        ("2025-03-07 16:15", "2025-03-07"),
        ("2025-03-07 23:30", "2025-03-07"),
        ("2025-03-08 12:00", "2025-03-07"),
        ("2025-03-10 16:30", "2025-03-10"),
        ("2025-11-28 12:30", "2025-11-26"),
        ("2025-11-28 13:30", "2025-11-28"),
    ],
)
def test_an_unfinished_bar_is_dropped(yahoo, set_clock, now, last):
    yahoo.serve(long("2025-03-03", A={"close": [10] * 200}))
    assert finished("A", set_clock(now))[0].index[-1] == pd.Timestamp(last)


@pytest.mark.parametrize("restated", [True, False])
@pytest.mark.parametrize(("ratio", "price"), [(2, 61), (0.1, 1190)])
def test_a_split_today_leaves_yesterday_as_traded(yahoo, set_clock, restated, ratio, price):
    columns = {"close": [118, 120, price], "volume": [1000] * 3, "dividend": [0, 1, 3]}
    yahoo.serve(long(A=columns | {"split": [1, 1, ratio]}))
    yahoo.restates_today = restated
    bars, today = finished("A", set_clock("2021-03-03 15:30"))
    assert bars["close"].tolist() == pytest.approx([118, 120])
    assert bars["dividend"].tolist() == pytest.approx([0, 1])
    assert bars["volume"].tolist() == pytest.approx([1000, 1000])
    assert today == pytest.approx((ratio, 3))


def test_a_small_split_is_taken_as_restated_though_the_price_fell_as_far(yahoo, set_clock):
    yahoo.serve(long(A={"close": [100, 64], "split": [1, TELLING_SPLIT]}))
    assert finished("A", set_clock("2021-03-02 15:30"))[0]["close"].tolist() == [100]


@pytest.mark.parametrize(("dividend", "gain", "cash"), [(3, 2, 3), (2, 2, 2), (1, 2, 3), (0, 2, 2)])
def test_a_capital_gain_today_is_paid_once(yahoo, set_clock, dividend, gain, cash):
    yahoo.serve(long(A={"close": [50, 47], "dividend": [0, dividend], "capital_gain": [0, gain]}))
    assert finished("A", set_clock("2021-03-02 15:30"))[1] == (1, cash)


def test_after_the_close_an_action_is_history(yahoo, set_clock):
    yahoo.serve(long(A={"close": [120, 61], "split": [1, 2]}))
    bars, today = finished("A", set_clock("2021-03-02 17:00"))
    assert (bars["close"].tolist(), bars["split"].tolist(), today) == ([60, 61], [0, 2], (1, 0))


@pytest.mark.parametrize(
    ("close", "adjusted", "listed", "paid"),
    [
        ([100, 99, 99], [99, 99, 99], [0, 0, 0], [0, 1, 0]),
        ([100, 90, 90], [90, 90, 90], [0, 0, 0], [0, 10, 0]),
        ([100, 99, 99], [99, 99, 99], [0, 1, 0], [0, 1, 0]),
        ([100, 99, 99], [99, 99, 99], [0, 0, 1], [0, 0, 1]),
        ([100, 100, 100], [90, 100, 100], [0, 0, 0], [0, 0, 0]),
        ([100, 101, 100], [100, 100, 100], [0, 0, 0], [0, 0, 0]),
        ([100, None, 99], [99, None, 99], [0, 0, 0], [0, 0]),
    ],
    ids=["small", "large", "listed", "misdated", "price did not fall", "bad close", "in a hole"],
)
def test_a_dividend_that_only_the_adjusted_close_shows(
    yahoo, set_clock, close, adjusted, listed, paid
):
    now = set_clock("2021-03-03 17:00")
    yahoo.serve(long(A={"close": close, "dividend": listed}).assign(volume=0))
    yahoo.replies["A"] = yahoo.answer("GET", "/v8/finance/chart/A", {}, {}, b"")[1]
    yahoo.replies["A"]["chart"]["result"][0]["indicators"]["adjclose"] = [{"adjclose": adjusted}]
    assert finished("A", now)[0]["dividend"].tolist() == pytest.approx(paid)


@pytest.mark.parametrize(("fresh_for", "price"), [(feed.FRESH_SECONDS, 1), (0, 2)])
def test_a_reply_answers_again_only_while_it_is_fresh(
    yahoo, set_clock, monkeypatch, fresh_for, price
):
    def last_price(period):
        return feed.fetch(["A"], period)[0]["A"].last_price

    monkeypatch.setattr(feed, "FRESH_SECONDS", fresh_for)
    set_clock("2021-03-01 15:30")
    yahoo.serve(long(A={"close": [1]}))
    with feed.asking_once():
        last_price("max")
        yahoo.serve(long(A={"close": [2]}))
        assert last_price("5d") == price
    assert last_price("5d") == 2


def test_retries_are_bounded_and_wait(yahoo, set_clock, monkeypatch):
    set_clock("2021-03-02 08:00")
    yahoo.serve(long(A={"close": [1]}))
    yahoo.fail("A", 429)
    waits = []
    monkeypatch.setattr(feed, "RETRY_WAITS_SECONDS", (1, 4))
    monkeypatch.setattr(feed.time, "sleep", waits.append)
    assert feed.fetch(["A"]) == ({}, {"A": feed.RATE_LIMITED})
    # yfinance sends each refused request again, with another cookie.
    assert (waits, len(yahoo.asked_for("A"))) == ([1, 4], 6)


def test_the_last_try_can_succeed(yahoo, set_clock):
    set_clock("2021-03-02 08:00")
    yahoo.serve(long(A={"close": [1]}))
    yahoo.fail("A", 429, times=2 * (TRIES - 1))
    assert list(feed.fetch(["A"])[0]) == ["A"]


def test_each_failure_has_its_own_reason(yahoo, set_clock):
    set_clock("2021-03-02 08:00")
    yahoo.fail("BROKEN", 500)
    yahoo.replies["PAGE"] = "<html>Will be right back</html>"
    yahoo.replies["JUNK"] = {"chart": {"result": [{}], "error": None}}
    unreadable = dict.fromkeys(["BROKEN", "PAGE", "JUNK"], feed.UNREADABLE)
    assert feed.fetch(["NOPE", *unreadable]) == ({}, {"NOPE": feed.NOT_FOUND} | unreadable)
    assert yfinance.config.debug.hide_exceptions
    assert not logging.getLogger("yfinance").disabled


def test_a_reply_without_closes_is_a_failure(yahoo, set_clock):
    set_clock("2021-03-02 08:00")
    yahoo.serve(long(A={"close": [1]}))
    yahoo.replies["A"] = yahoo.answer("GET", "/v8/finance/chart/A", {}, {}, b"")[1]
    quote = yahoo.replies["A"]["chart"]["result"][0]["indicators"]["quote"][0]
    quote["close"] = [None]
    assert feed.fetch(["A"])[1] == {"A": feed.UNREADABLE}
    del quote["close"]
    assert feed.fetch(["A"])[1] == {"A": feed.UNREADABLE}


def test_with_yahoo_away_a_long_list_is_given_up(yahoo, monkeypatch):
    yahoo.down = True
    monkeypatch.setattr(feed, "THREADS", 1)
    reasons = list(feed.fetch([f"T{number}" for number in range(30)])[1].values())
    asked = feed.GIVE_UP_AFTER
    assert reasons == [feed.NO_ANSWER] * asked + [feed.NOT_ASKED] * (30 - asked)


def test_unknown_symbols_are_no_reason_to_give_up(yahoo):
    reasons = feed.fetch([f"U{number}" for number in range(2 * feed.GIVE_UP_AFTER)])[1]
    assert set(reasons.values()) == {feed.NOT_FOUND}


def test_a_share_class_is_asked_for_as_yahoo_spells_it(yahoo, set_clock):
    set_clock("2021-03-02 08:00")
    yahoo.serve(long(**{"BRK-B": {"close": [1]}, "AET.L": {"close": [2]}}))
    assert list(feed.fetch(["BRK.B", "AET.L"])[0]) == ["BRK.B", "AET.L"]


@pytest.mark.parametrize("tickers", [["../x"], ["A?b=1"], [""], ["A B"]])
def test_what_is_not_a_ticker_is_never_sent(yahoo, tickers):
    with pytest.raises(DataError, match="is not a ticker"):
        feed.fetch(tickers)
    assert yahoo.requests == []


def test_the_size_limit():
    tickers = [f"T{number}" for number in range(feed.MAX_TICKERS)]
    feed.require_tickers(tickers)
    with pytest.raises(DataError, match="over the limit"):
        feed.require_tickers([*tickers, "A"])


def test_a_slow_fetch_shows_progress(yahoo, capsys, monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    feed.fetch(["X", "Y"])
    assert "Yahoo: 1 of 2" in capsys.readouterr().err


@pytest.mark.shared_data
def test_a_recorded_dividend_day_seen_before_its_close(recorded, set_clock):
    recorded("AAPL", "AAPL_split_and_dividend")
    bars, _ = finished("AAPL", set_clock("2020-11-09 08:00"))
    assert bars.loc["2020-08-31", "split"] == 4
    assert bars.loc["2020-11-06", "dividend"] == 0.205
    before, today = finished("AAPL", set_clock("2020-11-06 15:30"))
    assert (before.index[-1], today) == (pd.Timestamp("2020-11-05"), (1, 0.205))


@pytest.mark.shared_data
def test_a_recorded_last_bar_stamped_at_the_close(recorded, set_clock):
    recorded("AAPL", "AAPL_daily")
    assert finished("AAPL", set_clock("2025-10-29 15:30"))[0].index[-1].day == 28
    bars, _ = finished("AAPL", set_clock("2025-10-29 18:00"))
    assert bars.loc["2025-10-29", "close"] == pytest.approx(269.7)


@pytest.mark.shared_data
def test_a_reply_whose_hours_have_moved_on_to_the_next_day(recorded, set_clock, yahoo):
    recorded("AAPL", "AAPL_daily")
    hours = yahoo.replies["AAPL"]["chart"]["result"][0]["meta"]["currentTradingPeriod"]["regular"]
    hours.update(start=hours["start"] + 86_400, end=hours["end"] + 86_400)
    assert finished("AAPL", set_clock("2025-10-29 23:00"))[0].index[-1].day == 29


@pytest.mark.shared_data
def test_recorded_quarterly_bars_are_not_taken_for_days(recorded):
    recorded("VFINX", "VFINX_dividends_capital_gains")
    assert feed.fetch(["VFINX"])[1] == {"VFINX": feed.UNREADABLE}
