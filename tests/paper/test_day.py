from decimal import Decimal
from types import SimpleNamespace

import pytest
from filelock import FileLock

from tarebook.errors import TarebookError
from tarebook.paper import follow
from tarebook.paper.broker import BrokerError
from tarebook.paper.day import run_paper
from tarebook.paper.journal import OrderJournal, journal_path
from tarebook.paper.order_states import BrokerOrder, State
from tarebook.paper.rebalance import COLLAR
from tarebook.shadow import alerts, store
from tarebook.shadow.replay import replay
from tarebook.shadow.runner import Runner
from tarebook.shadow.status import read_status
from tarebook.workspace import modes
from tarebook.workspace.store import start_again
from tests.paper.world import DAYS, either, on_ibkr, write_spec

MONTH_END = 2


class Killed(BaseException):
    pass


def kill(*_):
    raise Killed


def posts(world):
    return [body for method, _, body in world.account.writes if method == "POST"]


def test_a_day_sells_then_buys_and_books_the_brokers_fills(world):
    world.use_stand_ins()
    world.promote({"A": 0.5}, {"B": 0.5})
    world.account.plan = lambda order: [(1, {"A": 20.02, "B": 50.1}[order["symbol"]])]
    assert world.run(0).day == DAYS[0]
    assert (world.book.positions, world.book.cash) == ({"A": 2500}, pytest.approx(49_950))
    assert world.run(1).orders == []
    world.run(MONTH_END)
    # Sized on a NAV of 49,950 + 2,500 x 20.
    assert [(x["side"], x["symbol"], x["qty"], x["type"]) for x in posts(world)] == [
        ("buy", "A", 2500, "limit"),
        ("sell", "A", 2500, "market"),
        ("buy", "B", 999.5, "limit"),
    ]
    assert {order["time_in_force"] for order in posts(world)} == {"day"}
    assert posts(world)[2]["limit_price"] == pytest.approx(50 * (1 + COLLAR))
    assert world.book.positions == world.account.held == {"B": 999.5}
    assert world.book.cash == pytest.approx(100_000 - 999.5 * 50.1)
    again = replay(world.path, decide=True)
    assert (again.days, again.differences) == (3, [])


def test_a_lost_reply_and_a_second_run_make_one_order(world, short_timeout):
    world.promote({"A": 0.003})
    world.account.fault = lambda method, _: "timeout after" if method == "POST" else None
    world.run()
    assert world.run().notes == [f"{DAYS[0]} is booked, and a day trades once."]
    assert [order["client_order_id"] for order in posts(world)] == [f"tarebook-{DAYS[0]}-A"]
    assert world.book.positions == world.account.held == {"A": 15}


@pytest.fixture
def crashed(world, monkeypatch):
    """The target is 50. The journal has 0; the broker holds 30, with 20 still open."""
    world.promote({"A": 0.01})
    world.account.plan = lambda order: [0.6, 0.6, 1]
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(follow, "apply_update", kill)
        world.run()
    world.account.tick()
    assert (world.account.held, world.orders(0)["A"].filled) == ({"A": 30}, 0)
    return world


def test_a_restart_reports_the_mismatch_and_sends_nothing_new(crashed):
    notes = crashed.run().notes
    assert "On restart: The broker holds 30 A, not 0." in notes
    assert crashed.book.positions == crashed.account.held == {"A": 50}
    assert (len(posts(crashed)), crashed.mode.mode) == (1, modes.ACTIVE)


def test_a_restart_with_no_record_at_all_halts_and_sends_nothing(crashed):
    start_again(crashed.workspace, journal_path(crashed.path))
    with pytest.raises(TarebookError, match=f"no record of: tarebook-{DAYS[0]}-A"):
        crashed.run()
    assert (len(crashed.account.writes), crashed.mode.mode) == (1, modes.HALTED)


def test_a_day_cut_short_is_booked_on_its_own_date_before_a_later_split(crashed):
    crashed.serve(A={"close": [20, 10, 10, 10, 10, 10], "split": [1, 2, 1, 1, 1, 1]})
    crashed.account.close_day()
    crashed.account.positions["A"] *= 2
    crashed.run(1)
    fills = read_status(crashed.path).fills
    # 30 before the split, and a catch-up to 1% of NAV after it.
    assert fills[["date", "quantity"]].to_numpy().tolist() == [[DAYS[0], 30], [DAYS[1], 40]]
    assert crashed.book.positions == crashed.account.held == {"A": 100}


def test_a_day_cut_short_is_not_finished_on_another_account(crashed):
    crashed.account.number = "PAOTHER"
    with pytest.raises(TarebookError, match="is account PAOTHER"):
        crashed.run()


def test_a_kill_after_the_commit_books_nothing_twice(world, monkeypatch):
    world.promote({"A": 0.5})
    commit = Runner.commit
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Runner, "commit", lambda *arguments: kill(commit(*arguments)))
        world.run()
    world.run()
    assert read_status(world.path).fills.quantity.tolist() == [2500]


def test_buys_are_cut_to_what_the_sells_raised_and_the_rest_is_caught_up(world):
    world.promote({"A": 0.9}, {"B": 0.9}, limits={"min_cash": 0.1})
    world.run(0)
    held, cash = world.book.positions["A"], world.book.cash
    world.account.plan = lambda order: [0.5, "expired"] if order["side"] == "sell" else [1]
    world.run(MONTH_END)
    # The cash floor holds even at the buy's limit.
    spare = cash + held / 2 * 20 - 10_000
    assert world.orders(MONTH_END)["B"].quantity == pytest.approx(spare / 50.25, abs=1e-3)
    assert (world.orders(MONTH_END)["B"].reason, world.book.owed) == ("cut", ["A", "B"])
    world.account.plan = lambda order: [1]
    world.run(3)
    assert world.book.positions == pytest.approx({"B": 1800}, rel=COLLAR)
    assert world.book.owed == [] and world.account.lowest_cash >= 10_000


def test_a_price_that_runs_away_never_overdraws_the_account(world):
    world.promote({"A": 0.5, "B": 0.5})
    world.account.prices |= {"A": 20.10, "B": 50.26}
    world.run()
    assert [order.state for order in world.orders(0).values()] == ["filled", "cancelled"]
    at_limits = sum(order["qty"] * order["limit_price"] for order in posts(world))
    assert 99_999.98 < at_limits < 100_000


def test_orders_take_a_form_that_the_broker_accepts(world):
    world.serve(**{name: {"close": [0.3333] * 6} for name in ("C", "D", "BRK-B")})
    world.open(0)
    world.account.prices["BRK.B"] = 0.3333
    world.account.whole_only, world.account.unknown = {"A"}, {"D"}
    weights = {"A": 0.0107, "B": 0.0000099, "C": 0.00001, "D": 0.1, "BRK-B": 0.1}
    world.promote(weights, symbols=list(weights))
    world.run()
    assert {name: (x.state, x.reason) for name, x in world.orders(0).items() if not x.filled} == {
        "B": (State.DROPPED, "too_small"),
        "D": (State.DROPPED, "not_listed"),
    }
    assert world.book.positions == {"A": 53, "C": 3.00030003, "BRK-B": 30003.000300030}
    assert (world.book.owed, world.mode.mode) == (["D"], modes.ACTIVE)


def test_a_rules_limits_are_kept_and_the_gates_refusals_are_shown(world):
    first, then = [["A", 100, 20.019], ["B", 1000, 60]], [["A", -100, 19.991]]
    world.promote(first, then, limits={"max_position": 0.2})
    assert "B: +600.0000 shares cut, position limit." in world.run(0).notes
    world.run(MONTH_END)
    assert [order["limit_price"] for order in posts(world)] == [20.01, 50.25, 20.00]
    assert world.account.held == pytest.approx({"B": 400})


def test_an_opening_with_no_fill_is_a_failure_and_the_next_day_tries_again(world):
    world.promote({"A": 0.5})
    world.account.refuse, world.account.positions["A"] = {"A"}, 7
    for _ in range(2):
        with pytest.raises(TarebookError, match=r"No order filled.*insufficient buying power"):
            world.run()
    assert (len(posts(world)), world.book) == (1, None)
    world.account.refuse = set()
    world.run(1)
    assert world.book.positions == {"A": 2500}


def test_an_opening_that_was_cut_short_before_any_order_does_not_cost_the_next_day(
    world, monkeypatch
):
    world.promote({"A": 0.5})
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(OrderJournal, "intend", lambda _, day, orders: orders and kill())
        world.run()
    assert f"No order filled on {DAYS[0]}" in world.run(1).notes[1]
    assert world.book.positions == {"A": 2500}


def test_a_halt_during_a_run_cancels_what_is_open_and_books_what_filled(world):
    world.promote({"A": 0.5, "B": 0.4})
    world.account.plan = lambda order: [0.2]
    world.account.on_request = lambda method, _: (
        method == "POST" and modes.halt(world.workspace, "Stop")
    )
    with pytest.raises(TarebookError, match="Mode HALTED: Stop"):
        world.run()
    assert [order.state for order in world.orders(0).values()] == ["cancelled", "dropped"]
    assert world.book.positions == world.account.held == {"A": 500}
    with pytest.raises(TarebookError, match="HALTED"):
        world.run(1)
    assert len(posts(world)) == 1


@pytest.mark.parametrize(("time", "sent"), [("15:29", 0), ("15:58:59", 1), ("16:00", 0)])
def test_orders_go_only_in_the_last_half_hour(world, time, sent):
    world.promote({"A": 0.5})
    world.open(0, time)
    notes = world.run().notes
    assert len(posts(world)) == sent and (sent or "The next run is due" in notes[0])


def test_nothing_is_sent_in_the_last_minute(world):
    world.promote({"A": 0.5})
    world.open(0, "15:59")
    with pytest.raises(TarebookError, match="too late in the day"):
        world.run()
    assert posts(world) == []


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"market_open": False}, "closed"),
        ({"status": "INACTIVE"}, "blocked"),
        ({"cash": 0}, "no cash"),
    ],
)
def test_an_account_that_cannot_trade_gets_no_order(world, change, said):
    world.promote({"A": 0.5})
    vars(world.account).update(change)
    with pytest.raises(TarebookError, match=said):
        world.run()
    assert posts(world) == []


def test_an_indexed_workspace_keeps_what_it_holds(world):
    assert world.run().orders == []
    world.promote({"A": 0.5}, {"B": 0.5})
    world.run()
    modes.halt(world.workspace, "Retiring it")
    modes.rearm(world.workspace, "Retired", indexed=True)
    world.run(MONTH_END)
    assert (len(posts(world)), world.account.held) == (1, {"A": 2500})
    assert world.book.day == DAYS[MONTH_END]
    (world.workspace.research / "specs" / "plan.toml").unlink()
    assert "was not marked" in world.run(3).notes[0]


def test_a_spec_frozen_anew_must_be_promoted_anew(world):
    world.promote({"A": 0.5})
    write_spec(world.workspace, {"default": {"B": 1.0}})
    with pytest.raises(TarebookError, match="frozen anew"):
        world.run()


def test_a_breaker_halts_until_rearm_and_then_has_a_new_peak(world):
    world.serve(A={"close": [20, 17, 17, 17, 17, 17]})
    world.promote({"A": 0.9}, {"B": 0.9}, limits={"max_drawdown": 0.1})
    world.run(0)
    for day in (1, MONTH_END):
        with pytest.raises(TarebookError, match=f"drawdown breaker tripped on {DAYS[1]}"):
            world.run(day)
    assert len(posts(world)) == 1
    world.rearm()
    world.run(3)
    assert (world.book.book.balance.peak, world.book.tripped) == (pytest.approx(86_500), False)
    assert (list(world.account.held), replay(world.path).exit_code) == (["B"], 0)


@pytest.fixture
def posted(monkeypatch):
    texts = []
    monkeypatch.setattr(alerts, "notify", lambda text: texts.append(text) or True)
    return texts


def test_an_outage_at_the_first_try_leaves_the_second_free_to_trade(world, posted):
    world.use_stand_ins()
    world.promote({"A": 0.5}, {"B": 0.5})
    world.run(0)
    world.open(MONTH_END)
    world.yahoo.fail("A", 429)
    with pytest.raises(TarebookError, match="othing was traded"):
        world.run()
    assert (world.mode.mode, len(posts(world)), "failed on" in posted[-1]) == ("ACTIVE", 1, True)
    world.yahoo.fail("A", times=0)
    world.open(MONTH_END, "15:45")
    world.run()
    assert world.account.held == {"B": 1000}


def test_each_halted_day_is_marked_and_posted_once_and_a_rearm_may_trade_that_day(world, posted):
    world.serve(A={"close": [20, 22, 24, 24, 24, 24]})
    world.promote({"A": 0.5}, {"B": 0.5})
    world.run(0)
    modes.halt(world.workspace, "Away")
    asked = len(world.account.requests)
    for day in (1, 1, MONTH_END):
        with pytest.raises(TarebookError, match="HALTED: Away"):
            world.run(day)
    assert [DAYS[1] in text for text in posted if "HALTED: Away" in text] == [True, False]
    assert (world.book.day, world.book.nav) == (DAYS[MONTH_END], 110_000)
    assert {path for _, path, _ in world.account.requests[asked:]} == {"/v2/account"}
    world.rearm()
    world.run()
    assert world.account.held == {"B": 1100}
    assert (read_status(world.path).missed_days, replay(world.path).exit_code) == (0, 0)


def test_a_halt_before_the_first_day_is_posted_and_seeds_nothing(world, posted):
    world.promote({"A": 0.5})
    modes.halt(world.workspace, "Not yet")
    with pytest.raises(TarebookError, match="HALTED: Not yet"):
        world.run()
    assert (len(posted), world.book) == (1, None)


@either
@pytest.mark.parametrize("restored_on", [1, 2])
def test_after_a_restore_our_own_orders_are_known_by_their_ids(world, restored_on):
    world.serve(B={"close": [50, 50, 52, 52, 52, 52]})
    weights = {"default": {"A": 0.2, "B": 0.6}, "2025-03-26": {"A": 0.5}}
    modes.activate(
        world.workspace, "plan", write_spec(world.workspace, weights, every="day").digest
    )
    world.run(0)
    backup = {path: path.read_bytes() for path in world.path.parent.iterdir()}
    world.run(1)
    first = read_status(world.path).fills
    for path, content in backup.items():
        path.write_bytes(content)
    world.account.keeps_completed = True
    notes = world.run(2 if restored_on == 2 else None).notes
    fills = read_status(world.path).fills
    assert fills[:3][["date", "symbol", "quantity"]].equals(first[["date", "symbol", "quantity"]])
    assert world.book.positions == world.account.held and world.mode.mode == modes.ACTIVE
    assert world.book.cash == pytest.approx(float(world.account.cash))
    assert any(f"tarebook-{DAYS[1]}-B: " in note for note in notes)
    assert sum(DAYS[1] in name for name in world.account.orders) == 2


def run_and_lose_the_day(world, day):
    world.account.keeps_completed = True
    world.run(0)
    backup = {path: path.read_bytes() for path in world.path.parent.iterdir()}
    world.run(day)
    for path, content in backup.items():
        path.write_bytes(content)


def test_after_a_restore_an_order_that_was_rejected_and_sent_in_parts_counts_once(world):
    world.promote({"A": 0.5}, {"B": 0.50012})
    world.account.plan = lambda x: ["rejected"] if x["client_order_id"].endswith("-B") else [1]
    run_and_lose_the_day(world, MONTH_END)
    world.run(MONTH_END + 1)
    assert world.book.positions == world.account.held == {"B": 1000.24}


def test_after_a_restore_orders_are_booked_though_a_breaker_tripped_by_the_close(world):
    world.serve(A={"close": [20, 19, 19, 19, 19, 19]})
    world.promote({"A": 0.5}, {"A": 0.5, "B": 0.4}, every="day", limits={"max_drawdown": 0.03})
    run_and_lose_the_day(world, 1)
    world.serve(A={"close": [20, 18.7, 19, 19, 19, 19]})
    with pytest.raises(TarebookError, match="drawdown breaker tripped"):
        world.run(2)
    assert world.book.positions == world.account.held and world.account.held["B"] == 780


@pytest.mark.parametrize(("day", "symbol"), [(1, "A"), (MONTH_END, "A"), (MONTH_END, "B")])
def test_another_workspaces_orders_are_not_taken_for_our_own(world, day, symbol):
    world.account.cash = Decimal(1_000_000)
    world.promote({"A": 0.5}, {"A": 0.4, "B": 0.1})
    world.run(0)
    world.open(day)
    # Its first day. We want no trade, or at the month's end to sell 500 A and buy 200 B.
    with world.account.connect() as broker:
        broker.submit(BrokerOrder(f"tarebook-{DAYS[day]}-{symbol}", symbol, 450, 20))
    world.account.tick()
    with pytest.raises(TarebookError, match=f"no record of: tarebook-{DAYS[day]}-{symbol}"):
        world.run()
    assert (world.book.positions, world.mode.mode) == ({"A": 2_500}, modes.HALTED)
    with pytest.raises(TarebookError, match="Booked"):
        world.run()
    world.rearm()
    with pytest.raises(TarebookError, match="Book and broker differ"):
        world.run(day + 1)
    world.rearm()
    world.run()
    assert world.book.nav == pytest.approx(100_000)


@either
def test_a_backup_made_during_a_run_is_finished_from_the_brokers_orders(world, monkeypatch):
    def back_up_once(*arguments):
        intend(*arguments)
        backup.update({} if backup else {x: x.read_bytes() for x in world.path.parent.iterdir()})

    world.promote({"A": 0.5}, {"B": 0.5})
    world.run(0)
    backup, intend = {}, OrderJournal.intend
    monkeypatch.setattr(OrderJournal, "intend", lambda *x: back_up_once(*x) if x[2] else None)
    world.run(MONTH_END)
    for path, content in backup.items():
        path.write_bytes(content)
    world.set_clock(f"{DAYS[MONTH_END]} 18:00")
    world.run()
    assert world.book.positions == world.account.held and list(world.account.held) == ["B"]
    assert (len(world.account.orders), world.mode.mode) == (3, modes.ACTIVE)


def test_a_lost_book_or_journal_is_not_started_afresh(world):
    world.promote({"A": 0.5})
    world.run(0)
    for path in (journal_path(world.path), world.path):
        content = path.read_bytes()
        path.unlink()
        with pytest.raises(TarebookError, match="is missing"):
            world.run(1)
        path.write_bytes(content)
    start_again(world.workspace, world.path)
    with pytest.raises(TarebookError, match=f"The journal has fills up to {DAYS[0]}"):
        world.run(1)
    assert len(posts(world)) == 1


@on_ibkr
def test_commissions_are_booked_and_left_room_for(world):
    world.promote({"A": 0.5, "B": 0.5}, {"B": 1.0})
    world.account.commission_lag = 2
    world.run(0)
    # By hand: half a cent a share. The collar and the fees leave 99.4% of each half to spend.
    assert world.book.positions == {"A": 2486, "B": 994}
    assert read_status(world.path).fills.cost.tolist() == pytest.approx([12.43, 4.97])
    world.run(MONTH_END)
    assert world.book.cash == pytest.approx(float(world.account.cash))
    assert world.account.lowest_cash > 0 and world.book.owed == []


@on_ibkr
def test_an_execution_corrected_during_the_run_is_booked_at_its_new_price(world):
    def correct_the_sale(order):
        world.account.correct(19.9) if order["symbol"] == "B" else None
        return [1]

    world.promote({"A": 0.5}, {"B": 0.2})
    world.run(0)
    world.account.plan = correct_the_sale
    world.run(MONTH_END)
    assert read_status(world.path).fills.price.tolist() == [20, 19.9, 50]


@on_ibkr
@pytest.mark.parametrize(("split", "applied"), [(1, 1), (2, 2), (2, 1)])
@pytest.mark.parametrize("part", [1, 0.5])
def test_a_day_cut_short_is_finished_after_the_gateway_has_forgotten_it(
    world, monkeypatch, split, applied, part
):
    """Half an order, split in two, leaves the shares that all of it would if it were not split."""
    world.serve(A={"close": [20, *[20 / split] * 5], "split": [1, split, 1, 1, 1, 1]})
    world.promote({"A": 0.5})
    world.account.plan = lambda order: [(part, 20.04), *["expired"] * (part < 1)]
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(follow, "apply_update", kill)
        world.run()
    world.account.tick(), world.account.tick()
    world.account.positions["A"] *= applied
    # The catch-up for the other half fills nothing.
    world.account.plan = lambda order: ["expired"]
    world.run(1)
    # The price takes in the commission, as the account shows only their sum.
    fills = read_status(world.path).fills[["date", "quantity", "price"]].to_numpy().tolist()
    assert fills == [[DAYS[0], 2500 * part, pytest.approx(20.045)]]
    assert (world.book.positions, len(world.account.orders)) == (
        {"A": 2500 * part * split},
        1 / part,
    )
    assert world.book.cash == pytest.approx(float(world.account.cash))


@pytest.fixture
def forgotten(world, monkeypatch):
    """Sells 500 A, quoted at 20, for 20.08 in a run that is killed. The book keeps 1,000 B."""

    def sell(day, dividend_on=None):
        paid = [0.5 * (each == dividend_on) for each in range(len(DAYS))]
        closes = [50 - sum(paid[: each + 1]) for each in range(len(DAYS))]
        world.account.cash = Decimal(1_000_000)
        world.serve(B={"close": closes, "dividend": paid})
        world.promote([["A", 500], ["B", 1000]], [["A", -500]], every=[DAYS[day]])
        world.run(0)
        world.account.plan = lambda order: [(1, 20.08)]
        with monkeypatch.context() as patch, pytest.raises(Killed):
            patch.setattr(follow, "apply_update", kill)
            world.run(day)
        world.account.tick()

    return sell


def booked(world):
    """The price of the last fill, and the cash that was booked with no trade."""
    tables = store.read_book(world.path).tables
    cash = {row["reason"]: row["cash"] for row in tables["actions"] if row["cash"]}
    return cash | {"price": tables["fills"][-1]["price"]}


@on_ibkr
@pytest.mark.parametrize("dividend_on", [1, 3])
@pytest.mark.parametrize("paid", [500, 0])
def test_a_dividend_is_told_from_the_price_of_a_forgotten_fill(world, forgotten, dividend_on, paid):
    forgotten(MONTH_END, dividend_on)
    world.account.post("DIV", paid, "B")
    world.run(3)
    # By hand: 20.08, less a commission of half a cent a share.
    assert booked(world) == pytest.approx({"price": 20.075} | ({"dividend": paid} if paid else {}))
    assert world.book.cash == pytest.approx(float(world.account.cash) - 900_000)


@on_ibkr
@pytest.mark.parametrize(("kind", "cash", "day"), [("CSD", 250, 3), ("INT", 150, 5)])
def test_cash_that_cannot_be_told_from_a_forgotten_fill_halts(world, forgotten, kind, cash, day):
    forgotten(MONTH_END)
    world.account.post(kind, cash)
    with pytest.raises(TarebookError, match=r"HALTED.*in cash, not"):
        world.run(day)
    world.rearm()
    world.run()
    assert booked(world) == {"price": 20}


def test_a_book_that_began_in_cash_outlives_a_day_on_which_nothing_filled(world):
    world.promote({}, {"A": 0.5})
    world.run(0)
    world.account.refuse = {"A"}
    with pytest.raises(TarebookError, match="No order filled"):
        world.run(MONTH_END)
    world.account.refuse = set()
    world.run(3)
    assert world.book.positions == world.account.held == {"A": 2500}


def test_a_broker_with_only_the_seven_required_methods_trades(world):
    required = ("account", "is_open", "share_step", "orders", "find", "submit", "cancel")
    world.promote({"A": 0.5})
    with world.account.connect() as full:
        plain = SimpleNamespace(**{name: getattr(full, name) for name in required})
        run_paper(world.workspace, plain)
        assert world.book.positions == {"A": 2500}
        world.open(1)
        plain.account = lambda symbols: full.account()._replace(number="U123")
        with pytest.raises(TarebookError, match="U123 is not a paper account"):
            run_paper(world.workspace, plain)


def test_an_impossible_update_halts(world):
    world.promote({"A": 0.5})
    world.account.plan = lambda order: [1.5]
    with pytest.raises(TarebookError, match=r"HALTED.*cannot now be open with 3750"):
        world.run()


def test_an_outage_in_mid_run_says_how_to_go_on(world):
    world.promote({"A": 0.5})
    world.account.fault = lambda *_: "503" if world.account.orders else None
    with pytest.raises(BrokerError, match="Run `tarebook paper` again"):
        world.run()
    world.account.fault = lambda *_: None
    world.run()
    assert (len(posts(world)), world.book.positions) == (1, {"A": 2500})


def test_two_runs_never_overlap(world):
    world.promote({"A": 0.5})
    with (
        FileLock(world.workspace.home / "paper.lock"),
        pytest.raises(TarebookError, match="Another"),
    ):
        world.run()
    assert posts(world) == []
