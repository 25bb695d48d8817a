import pytest

from tarebook.data.specs import load_plan
from tarebook.paper.broker import BrokerError, BrokerView
from tarebook.paper.follow import FILL_POLLS, IN_FLIGHT_SECONDS, POLL_SECONDS, Follower
from tarebook.paper.journal import OrderJournal, migrations
from tarebook.paper.order_states import BrokerOrder, State
from tarebook.paper.proposal import Proposal
from tarebook.paper.reconcile import Check
from tarebook.shadow import live, store
from tarebook.shadow.runner import Runner
from tarebook.workspace.events import Events
from tarebook.workspace.store import open_store
from tests.paper.world import DAYS, either, on_ibkr
from tests.stand_ins import ibkr_gateway
from tests.stand_ins.alpaca_broker import FAULTS

DAY = DAYS[0]


@pytest.fixture
def journal(tmp_path):
    with open_store(tmp_path / "orders.db", migrations) as db:
        yield OrderJournal(db)


@pytest.fixture
def work(world, journal):
    """Follows one order of a new book, from an account that has nothing but cash."""
    world.promote({"A": 0.5})
    runner = Runner(world.path, load_plan("plan"), store.PAPER, world.workspace)
    proposal = Proposal.for_day(runner, live.open_live(runner, DAY), DAY)
    check = Check(account=world.account.number, outside_cash=0, activities_from=DAY)

    def run(quantity=100, is_active=lambda: True):
        with world.account.connect() as broker:
            view = BrokerView(broker, Events(), ["A"])
            follower = Follower(proposal, check, view, journal, is_active, open_history=None)
            (order,) = follower.send([BrokerOrder("id", "A", quantity, 20)])
        assert journal.orders(DAY) == [order]
        return order

    return run


def on_posts(*faults):
    queue = list(faults)
    return lambda request, *_: queue.pop(0) if queue and request in ("POST", "place") else None


@pytest.mark.parametrize("fault", FAULTS)
def test_a_doubtful_submit_ends_as_one_order_under_one_id(account, work, short_timeout, fault):
    account.fault = on_posts(fault)
    assert work(15) == work(15) == BrokerOrder("id", "A", 15, 20, None, State.FILLED, 15, 300)
    assert (list(account.orders), account.held) == (["id"], {"A": 15})
    # One that the broker took is found by a look-up, and not sent again.
    assert len(account.writes) == (1 if fault.endswith("after") else 2)


@on_ibkr
@pytest.mark.parametrize("fault", ibkr_gateway.FAULTS)
def test_a_broker_that_takes_duplicates_is_sent_none(account, work, short_timeout, fault):
    account.fault = on_posts(fault)
    assert work(15) == BrokerOrder("id", "A", 15, 20, None, State.FILLED, 15, 300, commission=1)
    assert (list(account.orders), account.held) == (["id"], {"A": 15})


@on_ibkr
@pytest.mark.parametrize("completed_is_kept", [False, True])
@pytest.mark.parametrize("state", [State.SENT, State.OPEN])
@pytest.mark.parametrize(("share", "ending"), [(1, "filled"), (0.4, "expired")])
def test_a_forgotten_order_is_read_from_the_account_and_not_sent_again(
    account, journal, work, completed_is_kept, state, share, ending
):
    journal.intend(DAY, [BrokerOrder("id", "A", 100, 20, state=state)])
    account.plan, account.keeps_completed = lambda order: [share], completed_is_kept
    account.place({"client_order_id": "id", "symbol": "A", "qty": 100, "side": "buy"})
    account.tick()
    account.close_day()
    order = work()
    assert (order.state, order.filled, order.reason) == (ending, 100 * share, "estimated")
    assert account.writes == []


def test_the_intent_is_on_disk_before_the_order_leaves(account, work, tmp_path):
    seen = []

    def look(method, path):
        with open_store(tmp_path / "orders.db", migrations, read_only=True) as db:
            seen.extend(OrderJournal(db).orders(DAY) * (method == "POST"))

    account.on_request = look
    work()
    assert [order.state for order in seen] == [State.SENT]


def test_running_totals_are_booked_as_differences(account, journal, work):
    account.plan = lambda order: [(0.3, 20.00), (0.7, 20.10), 0.7, (1, 20.20)]
    order = work()
    assert (order.filled, order.value) == (100, pytest.approx(2010))
    booked = journal.db.execute("select quantity, value from order_events where quantity")
    assert list(booked) == [pytest.approx(lot) for lot in [(30, 600), (40, 804), (30, 606)]]


@either
def test_a_refusal_is_final_and_keeps_the_brokers_reason(account, work):
    account.refuse = {"A"}
    order = work()
    assert order.state == State.REJECTED and "insufficient buying power" in order.note
    assert len(account.writes) == 1


@pytest.mark.parametrize(
    ("steps", "state", "filled"),
    [
        (["new", "rejected"], State.REJECTED, 0),
        ([0.4, "done_for_day", "expired"], State.EXPIRED, -40),
        ([0.4, "replaced"], State.CANCELLED, -40),
    ],
)
def test_an_order_that_ends_early_keeps_what_it_filled(account, work, steps, state, filled):
    account.plan = lambda order: steps
    assert work(-100)[5:8] == (state, filled, filled * 20)


def test_a_slow_order_is_cancelled_after_its_time(account, work, waits):
    account.plan = lambda order: [0.25]
    assert work()[5:7] == (State.CANCELLED, 25)
    assert sum(waits) == (FILL_POLLS + 1) * POLL_SECONDS


@pytest.mark.parametrize(
    ("race", "ending"), [([1], (State.FILLED, 100)), ([0.6, "canceled"], (State.CANCELLED, 60))]
)
def test_a_fill_that_beats_the_cancel_is_booked(account, work, race, ending):
    account.plan, account.on_cancel = lambda order: [0.25], lambda order: race
    assert work(is_active=lambda: not account.orders)[5:7] == ending
    assert [method for method, *_ in account.writes] == ["POST", "DELETE"]


@either
def test_an_order_that_will_not_end_is_an_error_and_stays_open(account, journal, work):
    account.plan = account.on_cancel = lambda order: []
    with pytest.raises(BrokerError, match="has not ended id"):
        work()
    assert journal.orders(DAY)[0].state == State.OPEN


@either
def test_a_stopped_order_is_not_sent(account, work, waits):
    order = work(is_active=lambda: False)
    assert (order.state, order.reason, account.writes, sum(waits)) == ("dropped", "halted", [], 0)


@pytest.mark.parametrize(("fault", "state"), [("late", "filled"), ("timeout", "dropped")])
def test_an_order_still_on_its_way_is_waited_for(account, work, waits, short_timeout, fault, state):
    account.fault = on_posts(fault)
    assert work(is_active=lambda: not account.writes).state == state
    assert IN_FLIGHT_SECONDS in waits and len(account.writes) == 1


def test_a_broker_that_never_answers_leaves_the_order_in_doubt(account, journal, work):
    account.fault = lambda method, path: "500" if method == "POST" else None
    with pytest.raises(BrokerError, match="never answered"):
        work()
    assert journal.orders(DAY)[0].state == State.SENT
