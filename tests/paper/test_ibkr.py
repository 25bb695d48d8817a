"""What is particular to Interactive Brokers, staged for the real ib_async on a loopback gateway."""

import sys
from datetime import UTC, datetime

import pytest

from tarebook.errors import TarebookError
from tarebook.paper import ibkr
from tarebook.paper.broker import RETRY_SECONDS, BrokerError, Refused
from tarebook.paper.ibkr import ADDRESS_VARIABLE, COMMISSION_READS, InteractiveBrokers
from tarebook.paper.order_states import BrokerOrder, State
from tests.stand_ins.ibkr_gateway import FAULTS

LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)
BUY = BrokerOrder("tarebook-1", "A", 400, 20, limit=20.1)


@pytest.fixture
def broker(gateway):
    with gateway.connect() as broker:
        yield broker


def test_with_no_gateway_the_message_says_how_to_start_one():
    with pytest.raises(BrokerError, match=r"No IB gateway answered at 127.0.0.1.*Paper Trading"):
        InteractiveBrokers(waits=()).account()


@pytest.mark.parametrize("address", ["4002", "localhost", "localhost:paper", "localhost:99999"])
def test_an_address_needs_a_host_and_a_port(monkeypatch, address):
    monkeypatch.setenv(ADDRESS_VARIABLE, address)
    with pytest.raises(TarebookError, match="as HOST:PORT"):
        InteractiveBrokers()


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ib_async", None)
    with pytest.raises(TarebookError, match=r"\.\[paper\]"):
        InteractiveBrokers()


def test_the_accounts_are_checked_again_after_a_reconnection(gateway, broker):
    broker.submit(BUY)
    faults, gateway.accounts = ["drop"], ["U1234567"]
    gateway.fault = lambda request: faults.pop() if faults else None
    for attempt in (broker.account, lambda: broker.submit(BUY._replace(client_id="tarebook-2"))):
        with pytest.raises(TarebookError, match="never trades real money"):
            attempt()
    assert [order["account"] for order in gateway.orders.values()] == ["DU7654321"]


@pytest.mark.parametrize("request_name", ["positions", "open_orders", "executions", "account"])
def test_an_unanswered_request_is_a_failure_and_never_an_empty_account(
    gateway, short_timeout, request_name
):
    gateway.fault = lambda request: "timeout" if request == request_name else None
    with pytest.raises(BrokerError):
        InteractiveBrokers(waits=()).account()


def test_a_gateway_that_has_lost_ib_is_not_believed_until_it_is_back(gateway, broker, waits):
    gateway.positions["A"] = 5
    broker.account()
    gateway.fault = lambda request: "1100 after" if request == "positions" else None
    with pytest.raises(BrokerError, match="lost its link"):
        broker.account()
    assert waits == list(RETRY_SECONDS)
    gateway.fault = lambda request: None
    gateway.noise = [(4, 2, -1, 2110, "Broken.", ""), (4, 2, -1, 1101, "Restored.", "")]
    assert broker.account().positions == {"A": 5}


def test_figures_that_are_not_ready_are_not_used(gateway, broker):
    gateway.ready = False
    with pytest.raises(BrokerError, match="not ready"):
        broker.account()


def test_a_client_id_in_use_is_explained(gateway, broker, short_timeout):
    broker.account()
    with pytest.raises(BrokerError, match=r"is in use\. If `tarebook paper` is running"):
        InteractiveBrokers(waits=()).orders()


def test_a_message_that_cannot_be_read_is_a_failure(gateway, broker, decoder_errors):
    gateway.other_positions = [(61, 3, gateway.number, "too short")]
    with pytest.raises(BrokerError, match="cannot read"):
        broker.account()
    assert "too short" in decoder_errors[0]
    decoder_errors.clear()


def test_an_option_or_another_accounts_shares_are_not_the_stock(gateway, broker):
    option = (7, "A", "OPT", "20250620", 20, "C", 100, "CBOE", "USD", "A 250620C20", "A")
    stock = (8, "A", "STK", "", 0, "", "", "NYSE", "USD", "A", "A")
    gateway.other_positions = [(61, 3, gateway.number, *option, 3, 1), (61, 3, "DU9", *stock, 9, 1)]
    assert broker.account(["A"]).positions == {"A 250620C20 (OPT, USD)": 3}


def test_only_whole_shares_trade_whatever_the_contract_says(gateway, broker):
    assert broker.share_step("BRK-B") == 1
    with pytest.raises(Refused, match="10243"):
        broker.submit(BUY._replace(quantity=1.5))


def test_a_read_only_gateway_refuses_in_its_own_words(gateway, broker):
    gateway.read_only = True
    with pytest.raises(Refused, match="Read-Only"):
        broker.submit(BUY)


@pytest.mark.parametrize("code", [10349, 399, 404, 12345])
def test_a_message_about_an_order_does_not_end_it(gateway, broker, code):
    gateway.on_place = lambda order: [(code, "Order TIF was set to DAY based on order preset.")]
    gateway.plan = lambda order: ["new", 1]
    assert broker.submit(BUY).state == broker.find(BUY.client_id).state == State.OPEN
    assert broker.find(BUY.client_id)[2:4] == (State.FILLED, 400)
    assert len(gateway.writes) == 1


def test_a_fill_with_no_status_is_seen(gateway, broker):
    gateway.unlisted = {BUY.client_id}
    broker.submit(BUY)
    update = broker.find(BUY.client_id)
    assert update.state != State.OPEN and update[3:5] == (400, 20)


@pytest.mark.parametrize(("lag", "reads", "paid"), [(3, 3, 2), (99, COMMISSION_READS, 0)])
def test_an_order_waits_a_while_for_a_late_commission(gateway, broker, lag, reads, paid):
    gateway.commission_lag = lag
    broker.submit(BUY)
    updates = [broker.find(BUY.client_id) for _ in range(reads + 1)]
    assert [update.state for update in updates] == [State.OPEN] * reads + [State.FILLED]
    # By hand: half a cent on each of 400 shares.
    assert updates[-1].commission == paid


def test_a_corrected_execution_replaces_the_first(gateway, broker):
    broker.submit(BUY)
    broker.find(BUY.client_id)
    gateway.correct(20.05)
    for _ in range(2):
        update = broker.find(BUY.client_id)
        assert (update.filled, update.average_price, update.commission) == (400, 20.05, 2)
        broker.close()


@pytest.mark.parametrize(("kept", "known"), [(False, None), (True, (State.FILLED, 400, 0))])
def test_after_midnight_an_order_is_gone_or_has_no_price(gateway, broker, kept, known):
    broker.submit(BUY)
    broker.find(BUY.client_id)
    broker.close()
    gateway.keeps_completed = kept
    gateway.midnight()
    update = broker.find(BUY.client_id)
    assert (update and update[2:5]) == known and broker.forgets_orders()


@pytest.mark.parametrize("fault", FAULTS)
def test_an_order_is_never_resent_blindly(gateway, broker, short_timeout, fault):
    gateway.fault = lambda request: fault if request == "place" else None
    with pytest.raises(BrokerError) as error:
        broker.submit(BUY)
    assert not isinstance(error.value, Refused) and len(gateway.writes) == 1


def test_another_clients_order_is_listed_and_left_to_its_sender(gateway, broker):
    gateway.plan = lambda order: []
    gateway.place({"symbol": "A", "qty": 1, "side": "buy", "client": 5, "order_id": 1})
    (theirs,) = broker.orders()
    with pytest.raises(TarebookError, match="only its sender"):
        broker.cancel(theirs)
    assert gateway.writes == []


@pytest.mark.parametrize(("data_type", "found"), [(1, {"A": 20.01}), (3, {}), (None, {})])
def test_only_live_two_sided_quotes_are_used(gateway, broker, monkeypatch, data_type, found):
    monkeypatch.setattr(ibkr, "QUOTES_AT_ONCE", 2)
    monkeypatch.setattr(ibkr, "QUOTE_WAIT_SECONDS", 0.2)
    gateway.data_type, gateway.quotes = data_type, {"A": (20, 20.02), "B": (-1, 50)}
    quotes = broker.quote_source()(["B", "C", "A", "^VIX"])
    assert {name: quote.price for name, quote in quotes.items()} == pytest.approx(found)


def test_a_contract_that_cannot_be_looked_up_is_not_taken_for_unlisted(gateway, broker):
    gateway._contract = lambda link, fields: [(4, 2, fields[2], 322, "Busy.", "")]
    with pytest.raises(BrokerError, match="Busy"):
        broker.share_step("A")
