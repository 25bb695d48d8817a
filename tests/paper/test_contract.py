"""What a day relies on from any broker. Both adapters pass it, through their real clients."""

from datetime import UTC, date, datetime

import pytest

from tarebook.errors import TarebookError
from tarebook.paper.broker import Account, BrokerError, Refused, with_defaults
from tarebook.paper.order_states import BrokerOrder, State
from tests.paper.world import either
from tests.stand_ins.brokerage import exact
from tests.stand_ins.ibkr_gateway import Gateway

pytestmark = either
LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)
BUY = BrokerOrder("tarebook-1", "A", 100, 20, limit=20.1)


@pytest.fixture
def broker(account, set_clock):
    now = set_clock("2025-03-27 15:30")
    account.now = lambda: now
    with account.connect() as broker:
        yield broker


def ended(broker, client_id=BUY.client_id):
    for _ in range(5):
        (update,) = (x for x in broker.orders(LONG_AGO) if x.client_id == client_id)
        if update.state != State.OPEN:
            return update
    raise AssertionError(update)


def test_the_account_is_in_dollars_and_spelled_as_the_book_spells_it(account, broker):
    mark = " " if isinstance(account, Gateway) else "."
    account.positions.update({f"BRK{mark}B": 2, "B": -10, "A": 0})
    found = broker.account(["BRK-B"])
    assert found[:5] == (account.number, 100_000, {"BRK-B": 2, "B": -10}, False, 500)
    assert found.buying_power == account.buying_power and account.writes == []


def test_an_account_that_is_not_paper_gets_no_order(account):
    vars(account).update(number="920123456", accounts=["DU1", "U1234567"])
    with pytest.raises(TarebookError, match="never trades real money"), account.connect() as broker:
        broker.submit(BUY)
    assert account.writes == []


def test_it_knows_the_time_and_whether_the_market_is_open(account, broker):
    assert (broker.is_open(), broker.now()) == (True, account.now())
    account.market_open = False
    broker.close()
    with account.connect() as later:
        assert not later.is_open()


def test_it_says_what_trades_and_what_can_be_borrowed(account, broker):
    account.unknown, account.hard_to_borrow = {"GONE"}, {"B"}
    assert 0 < broker.share_step("A") <= 1 and broker.share_step("GONE") == 0
    assert [broker.can_short(name) for name in ("A", "B", "GONE")] == [True, False, False]
    assert (broker.tick(20), broker.tick(0.5)) == (0.01, 0.0001)


@pytest.mark.parametrize("side", [1, -1])
def test_an_order_is_a_day_order_whose_fills_and_commission_explain_the_cash(account, broker, side):
    account.plan = lambda order: [(0.3, 20.00), (1, 20.10)]
    order = BUY._replace(quantity=100 * side, limit=20.1 if side > 0 else None)
    assert broker.submit(order)[:4] == (BUY.client_id, "A", State.OPEN, 0)
    update = ended(broker)
    assert update[2:5] == (State.FILLED, 100 * side, pytest.approx(20.07))
    assert update.commission <= broker.max_commission(100)
    paid = side * 2007 + update.commission
    assert broker.account()[1:3] == (pytest.approx(100_000 - paid), {"A": 100 * side})
    assert account.orders[BUY.client_id]["time_in_force"].lower() == "day"


def test_an_id_is_found_again_and_never_trades_twice_even_from_a_new_process(account, broker):
    assert broker.find(BUY.client_id) is None
    broker.submit(BUY)
    for _ in range(2):
        with pytest.raises(BrokerError) as error:
            broker.submit(BUY)
        assert not isinstance(error.value, Refused)
        broker.close()
    with account.connect() as later:
        with pytest.raises(BrokerError):
            later.submit(BUY)
        assert ended(later) == later.find(BUY.client_id)
    assert (len(account.orders), account.held) == (1, {"A": 100})


def test_a_cancel_is_only_asked_for_and_keeps_what_filled(account, broker):
    account.plan, account.on_cancel = lambda order: [0.2], lambda order: [0.4, "canceled"]
    broker.submit(BUY)
    (update,) = broker.orders()
    assert (update.state, update.filled, update.quantity) == (State.OPEN, 20, 100)
    broker.cancel(update)
    assert broker.find(BUY.client_id).state == State.OPEN
    assert ended(broker)[2:4] == (State.CANCELLED, 40)
    broker.cancel(update)
    assert broker.orders() == []


@pytest.mark.parametrize(
    "order", [BUY._replace(symbol="B"), BUY._replace(symbol="GONE"), BUY._replace(limit=20.001)]
)
def test_a_refusal_is_certain(account, broker, order):
    account.refuse, account.unknown = {"B"}, {"GONE"}
    with pytest.raises(Refused):
        broker.submit(order)
    assert (account.orders, broker.find(order.client_id)) == ({}, None)


def test_an_order_rejected_after_it_was_taken_ends(account, broker):
    account.plan = lambda order: ["new", "rejected"]
    broker.submit(BUY)
    assert ended(broker)[2:4] == (State.REJECTED, 0)


def test_a_lost_reply_is_in_doubt_and_is_not_sent_again_by_the_adapter(account, broker):
    broker.share_step("A")
    fault = "drop after" if isinstance(account, Gateway) else "reset after"
    account.fault = lambda request, *_: fault if request in ("place", "POST") else None
    with pytest.raises(BrokerError) as error:
        broker.submit(BUY)
    assert not isinstance(error.value, Refused) and len(account.writes) == 1
    assert ended(broker).filled == 100


def test_cash_that_moves_with_no_trade_is_listed_or_said_to_be_unlisted(account, broker):
    account.post("FEE", exact("-1.20"))
    listed = broker.activities(date(2025, 3, 27))
    assert listed is None or [x[1:4] for x in listed] == [("2025-03-27", "fee", -1.2)]
    assert broker.account().cash == 99_998.8


def test_a_broker_with_only_the_seven_required_methods_gets_the_defaults(account, broker):
    class Plain:
        def account(self, symbols=()):
            return Account("PA1", 5, {})

    full = with_defaults(Plain())
    assert (full.account().cash, full.activities(date.min), full.quote_source()) == (5, [], None)
    assert (full.can_short("A"), full.forgets_orders(), full.now()) == (False, False, None)
    assert with_defaults(broker).max_commission(500) == broker.max_commission(500)
