import pytest
from filelock import FileLock

from tarebook.errors import TarebookError
from tarebook.paper import follow
from tarebook.paper.broker import BrokerError
from tarebook.paper.journal import journal_path
from tarebook.paper.order_states import State
from tarebook.paper.tickets import COLLAR, CUT, TOO_SMALL
from tarebook.shadow.replay import replay
from tarebook.shadow.runner import Runner
from tarebook.shadow.status import read_status
from tarebook.workspace import modes
from tests.paper.world import DAYS, write_spec

MONTH_END = 2


class Killed(BaseException):
    pass


def kill(*_):
    raise Killed


def posts(world):
    return [body for method, _, body in world.account.writes if method == "POST"]


def test_a_day_sells_then_buys_and_books_the_brokers_fills(world):
    world.promote({"A": 0.5}, {"B": 0.5})
    world.account.plan = lambda order: [(1, {"A": 20.02, "B": 50.1}[order["symbol"]])]
    assert world.run(0).day == DAYS[0]
    assert (world.book.positions, world.book.cash) == ({"A": 2500}, pytest.approx(49_950))
    assert world.run(1).tickets == []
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
        patch.setattr(follow, "advance", kill)
        world.run()
    world.account.tick()
    assert (world.account.held, world.tickets(0)["A"].filled) == ({"A": 30}, 0)
    return world


def test_a_restart_reports_the_mismatch_and_sends_nothing_new(crashed):
    notes = crashed.run().notes
    assert "On restart: The broker holds 30 A, not 0." in notes
    assert crashed.book.positions == crashed.account.held == {"A": 50}
    assert (len(posts(crashed)), crashed.mode.mode) == (1, modes.ACTIVE)


def test_a_restart_with_no_record_at_all_halts_and_sends_nothing(crashed):
    journal_path(crashed.path).unlink()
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
    with pytest.raises(TarebookError, match="open account PAOTHER"):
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
    assert world.tickets(MONTH_END)["B"].quantity == pytest.approx(spare / 50.25, abs=1e-3)
    assert (world.tickets(MONTH_END)["B"].note, world.book.owed.unfilled) == (CUT, ["A", "B"])
    world.account.plan = lambda order: [1]
    world.run(3)
    assert world.book.positions == pytest.approx({"B": 1800}, rel=COLLAR)
    assert world.book.owed is None and world.account.lowest_cash >= 10_000


def test_a_price_that_runs_away_never_overdraws_the_account(world):
    world.promote({"A": 0.5, "B": 0.5})
    world.account.prices |= {"A": 20.10, "B": 50.26}
    world.run()
    assert [ticket.state for ticket in world.tickets(0).values()] == ["filled", "cancelled"]
    at_limits = sum(order["qty"] * order["limit_price"] for order in posts(world))
    assert 99_999.98 < at_limits < 100_000


def test_orders_take_a_form_that_the_broker_accepts(world):
    world.serve(**{name: {"close": [0.3333] * 6} for name in ("C", "D", "BRK-B")})
    world.open(0)
    world.quotes.quote("BRK.B", 0.3333, 0.3333)
    world.account.prices["BRK.B"] = 0.3333
    world.account.whole_only, world.account.unknown = {"A"}, {"D"}
    weights = {"A": 0.0107, "B": 0.0000099, "C": 0.00001, "D": 0.1, "BRK-B": 0.1}
    world.promote(weights, symbols=list(weights))
    world.run()
    assert {name: (x.state, x.note) for name, x in world.tickets(0).items() if not x.filled} == {
        "B": (State.DROPPED, TOO_SMALL),
        "D": (State.DROPPED, "the broker does not trade it"),
    }
    assert world.book.positions == {"A": 53, "C": 3.00030003, "BRK-B": 30003.000300030}
    assert (world.book.owed.unfilled, world.mode.mode) == (["D"], modes.ACTIVE)


def test_a_rules_limits_are_kept_and_the_gates_refusals_are_shown(world):
    first, then = [["A", 100, 20.019], ["B", 1000, 60]], [["A", -100, 19.991]]
    world.promote(first, then, limits={"max_position": 0.2})
    assert "B: +600.0000 shares cut, position limit." in world.run(0).notes
    world.run(MONTH_END)
    assert [order["limit_price"] for order in posts(world)] == [20.01, 50.25, 20.00]
    assert world.account.held == pytest.approx({"B": 20_000 / 50.25})


def test_an_opening_with_no_fill_is_a_failure_and_the_next_day_tries_again(world):
    world.promote({"A": 0.5})
    world.account.refuse = {"A"}
    for _ in range(2):
        with pytest.raises(TarebookError, match=r"No order filled.*insufficient buying power"):
            world.run()
    assert (len(posts(world)), world.book) == (1, None)
    world.account.refuse = set()
    world.run(1)
    assert world.book.positions == {"A": 2500}


def test_a_halt_during_a_run_cancels_what_is_open_and_books_what_filled(world):
    world.promote({"A": 0.5, "B": 0.4})
    world.account.plan = lambda order: [0.2]
    world.account.on_request = lambda method, _: (
        method == "POST" and modes.halt(world.workspace, "Stop")
    )
    with pytest.raises(TarebookError, match="Mode HALTED: Stop"):
        world.run()
    assert [ticket.state for ticket in world.tickets(0).values()] == ["cancelled", "dropped"]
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
    assert world.run().tickets == []
    world.promote({"A": 0.5}, {"B": 0.5})
    world.run()
    modes.halt(world.workspace, "Retiring it")
    modes.rearm(world.workspace, "Retired", indexed=True)
    world.run(MONTH_END)
    assert (len(posts(world)), world.account.held) == (1, {"A": 2500})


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
    assert world.book.breaker[:2] == (pytest.approx(86_500), "")
    assert (list(world.account.held), replay(world.path).exit_code) == (["B"], 0)


@pytest.mark.parametrize("stale", ["history", "quotes"])
def test_stale_data_halts(world, stale):
    world.promote({"A": 0.5})
    world.run(0)
    world.open(MONTH_END)
    world.yahoo.down = stale == "history"
    for symbol in "AB" * (stale == "quotes"):
        world.quotes.quote(symbol, 20, 20, at=f"{DAYS[MONTH_END]} 11:00")
    with pytest.raises(TarebookError, match="HALTED"):
        world.run()
    assert (world.mode.mode, len(posts(world))) == (modes.HALTED, 1)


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
