import json
import sys
from collections import Counter
from datetime import UTC, date, datetime

import pytest

from tarebook.errors import TarebookError
from tarebook.paper.alpaca import (
    ACTIVITIES_PER_PAGE,
    MIN_EQUITY_TO_SHORT,
    ORDERS_PER_PAGE,
    PAPER_URL,
    SHARE_STEP,
    Alpaca,
    paper_url,
)
from tarebook.paper.broker import RETRY_SECONDS, BrokerError, Refused
from tarebook.paper.order_states import BrokerOrder, State
from tests.stand_ins.alpaca_broker import FAULTS, KEY, SECRET

LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)
ORDER = {"symbol": "A", "qty": 1, "side": "buy", "type": "market", "time_in_force": "day"}


@pytest.mark.parametrize(
    "url",
    [
        "https://api.alpaca.markets",
        "https://broker-api.alpaca.markets/v2",
        "http://paper-api.alpaca.markets",
        "https://paper-api.alpaca.markets.example.invalid",
        "https://paper-api.alpaca.markets@example.invalid",
        "https://example.invalid/https://paper-api.alpaca.markets",
        "http://127.0.0.1:80@example.invalid",
        "http://127.0.0.1.example.invalid:80",
    ],
)
def test_only_the_paper_address_is_allowed(url):
    # The check alone, on text: no client is made, so nothing can connect.
    with pytest.raises(TarebookError, match="never trades real money") as error:
        paper_url(url)
    assert "example" not in str(error.value)


@pytest.mark.parametrize("url", ["", PAPER_URL, f"{PAPER_URL}/", f" {PAPER_URL}/v2 "])
def test_the_paper_address_may_be_written_as_the_dashboard_shows_it(url):
    assert paper_url(url) == PAPER_URL


def test_the_address_is_checked_before_any_request(account, monkeypatch):
    monkeypatch.setenv("APCA_API_BASE_URL", f"{account.url}/live")
    with pytest.raises(TarebookError, match="not Alpaca's paper address"):
        Alpaca()
    assert account.requests == []


def test_an_account_that_is_not_paper_is_refused_after_one_read(account):
    account.number = "920123456"
    with pytest.raises(TarebookError, match="not a paper account's"):
        Alpaca()
    assert account.requests == [("GET", "/v2/account", None)]


def test_a_missing_extra_is_named(account, monkeypatch):
    monkeypatch.setitem(sys.modules, "alpaca.common.rest", None)
    with pytest.raises(TarebookError, match=r"\.\[paper\]"):
        Alpaca()


@pytest.mark.parametrize("secret", ["wrongSecret", "wrong\nSecret", "wrongSecret\N{EM DASH}"])
def test_wrong_keys_are_not_repeated(account, monkeypatch, secret):
    monkeypatch.setenv("APCA_API_SECRET_KEY", secret)
    with pytest.raises(TarebookError) as error:
        Alpaca()
    assert KEY not in str(error.value) and "Secret" not in str(error.value)


@pytest.mark.parametrize(
    ("status", "blocked"), [("ACTIVE", False), ("PAPER_ONLY", False), ("ACCOUNT_CLOSED", True)]
)
def test_a_paper_only_account_may_trade(account, status, blocked):
    account.status = status
    assert Alpaca().account().blocked == blocked


def test_the_finest_quantity_is_the_assets_unless_fractional_trading_is_off(account):
    account.whole_only, account.unknown = {"BRK.A"}, {"GONE"}
    assert [Alpaca().share_step(name) for name in ("A", "BRK-A", "GONE")] == [SHARE_STEP, 1, 0]
    account.fractional_trading = False
    assert Alpaca().share_step("A") == 1


@pytest.mark.parametrize(
    ("change", "allowed"),
    [
        ({"cash": MIN_EQUITY_TO_SHORT}, True),
        ({"cash": MIN_EQUITY_TO_SHORT - 1}, False),
        ({"shorting_enabled": False}, False),
    ],
)
def test_a_short_needs_equity_and_permission(account, change, allowed):
    vars(account).update(change)
    assert Alpaca().can_short("A") == allowed


@pytest.mark.parametrize(
    ("asset", "allowed"),
    [
        ({"shortable": True, "easy_to_borrow": True}, True),
        ({"shortable": True, "easy_to_borrow": False}, False),
        ({"shortable": True, "easy_to_borrow": True, "borrow_status": "hard_to_borrow"}, False),
        ({"shortable": False, "borrow_status": "easy_to_borrow"}, False),
    ],
)
def test_a_short_needs_an_asset_that_is_easy_to_borrow_by_either_field(account, asset, allowed):
    broker = Alpaca()
    account.answer = lambda *_: (200, asset | {"tradable": True})
    assert broker.can_short("A") == allowed


def test_every_page_of_activities_is_read_and_sorted_into_kinds(account):
    for _ in range(ACTIVITIES_PER_PAGE + 5):
        account.post("FEE", -0.01)
    account.place(ORDER)
    account.tick()
    account.post("FEE", -9, status="canceled")
    account.post("FEE", -9, date="2001-01-01")
    for kind, cash in {"DIVCGL": 4, "DIVNRA": -1, "INT": 2, "JNLC": 500, "MA": 7}.items():
        account.post(kind, cash, "A")
    totals = Counter()
    for activity in Alpaca().activities(date(2001, 1, 2)):
        totals[activity.kind] += activity.cash
    assert totals == pytest.approx({"fee": -1.05, "dividend": 3, "interest": 2, "transfer": 500})


@pytest.mark.parametrize("fault", FAULTS)
def test_an_order_is_never_resent_blindly(account, short_timeout, fault):
    broker = Alpaca()
    account.fault = lambda method, path: fault
    with pytest.raises(BrokerError) as error:
        broker.submit(BrokerOrder("id", "A", 1, 20))
    assert not isinstance(error.value, Refused) and SECRET not in str(error.value)
    assert len(account.writes) == 1


@pytest.mark.parametrize("fault", ["429", "500", "html", "wrong shape after", "reset"])
def test_a_read_is_retried_for_over_a_minute_and_never_taken_for_empty(account, waits, fault):
    broker = Alpaca()
    account.fault = lambda method, path: fault if path == "/v2/positions" else None
    with pytest.raises(BrokerError):
        broker.account()
    assert waits == list(RETRY_SECONDS) and sum(waits) > 60


def test_every_page_of_orders_is_read(account, monkeypatch):
    account.plan, account.now = lambda order: [], lambda: datetime(2025, 3, 3, tzinfo=UTC)
    for _ in range(2 * ORDERS_PER_PAGE + 50):
        account.place(ORDER)
    for since in (None, LONG_AGO):
        assert [order.client_id for order in Alpaca().orders(since)] == list(account.orders)
    monkeypatch.setattr("tarebook.paper.alpaca.ORDERS_PER_PAGE", 2)
    with pytest.raises(BrokerError, match="at one instant"):
        Alpaca().orders()


@pytest.mark.shared_data
def test_recorded_replies_are_read_and_the_stand_in_has_their_shapes(account, shared_data):
    def recorded(name):
        (path,) = (shared_data / "responses" / "alpaca").glob(f"{name}.*.json")
        return int(path.suffixes[0][1:]), json.loads(path.read_text())

    assert account.place(ORDER)[1].keys() == recorded("order_create_success")[1].keys()
    owner = recorded("account_get_success")[1] | {"ACCOUNT_NUMBER": "PA1"}
    assert account._account().keys() <= {name.lower() for name in owner}
    replies = {
        "GET /v2/account": (200, owner),
        "GET /v2/positions": recorded("position_list_success"),
        "GET /v2/clock": recorded("clock_get_success"),
        "GET /v2/assets/AAPL": recorded("asset_get_success_by_symbol"),
        "GET /v2/orders": recorded("order_list_success"),
        "GET /v2/orders:by_client_order_id": recorded("order_get_by_client_order_id_failure"),
    }
    account.answer = lambda method, path, *_: replies.get(f"{method} {path}", (404, {}))
    broker, order = Alpaca(), BrokerOrder("id", "TSLA", 1, 20)
    assert broker.account()[:3] == ("PA1", 100_000, {"TSLA": 5, "GOOG": 5, "AAPL": 2})
    assert (broker.is_open(), broker.share_step("AAPL"), broker.find("id")) == (False, 1, None)
    assert [order[1:5] for order in broker.orders()] == [("AAPL", State.OPEN, 0, 0)]
    replies["POST /v2/orders"] = recorded("order_create_success")
    assert broker.submit(order)[1:3] == ("TSLA", State.OPEN)
    for name, said in [("403", "insufficient buying power"), ("422", "could not find asset")]:
        replies["POST /v2/orders"] = recorded(f"order_create_{name}")
        with pytest.raises(Refused, match=said):
            broker.submit(order)
    replies["GET /v2/account"] = recorded("account_get_failure")
    with pytest.raises(TarebookError, match="Check the keys"):
        Alpaca()
