"""Seeded schedules of faults, halts, kills and corporate actions. Set PAPER_SCHEDULES for more."""

import asyncio
import multiprocessing
import os
import random
import signal
import sys
from collections import Counter
from decimal import Decimal

import pytest

from tarebook.data.specs import load_plan
from tarebook.errors import TarebookError
from tarebook.paper import alpaca, follow
from tarebook.paper.broker import ID_PREFIX, BrokerError
from tarebook.paper.journal import OrderJournal, read_journal
from tarebook.shadow import store
from tarebook.shadow.day import DIVIDEND, FEE, INTEREST
from tarebook.shadow.live import LEAST_USUAL_MOVE
from tarebook.shadow.replay import replay
from tarebook.shadow.runner import Runner
from tarebook.workspace import modes
from tests.paper.world import DAYS, HISTORY, either, write_spec
from tests.stand_ins import alpaca_broker, ibkr_gateway
from tests.stand_ins.brokerage import ENDED, exact

FIRST = int(os.environ.get("PAPER_FIRST_SCHEDULE", 0))
SCHEDULES = range(FIRST, FIRST + int(os.environ.get("PAPER_SCHEDULES", 4)))
SYMBOLS, OUTSIDE_CASH, FOREIGN_A = "ABCDE", 10_000, 7
# A run is killed just before or after one of these, which are all that write to disk.
STEPS = [(Runner, "commit"), *((OrderJournal, x) for x in ("begin", "intend", "record", "finish"))]
STEPS_IN_A_RUN = 50
FUTURES = (
    *([[1]] * 4),
    [0.3, 0.7, 0.7, 1],
    ["new", "new", "new", "new", 1],
    [0.5, "expired"],
    ["rejected"],
    [0.25],
)
CANCELS = (["canceled"], [1], [0.9, "canceled"], ["pending_cancel", "canceled"])
FORESEEN = ("HALTED", "No order filled")
KILLED = -signal.SIGKILL


class Killed(BaseException):
    pass


def random_prices(rng, dividend_on=None, split_on=None, ratio=1):
    """A random walk that starts between $20 and $400, and moves 1% to 2% on a usual day."""
    price, deviation = rng.uniform(20, 400), rng.uniform(0.01, 0.02)
    # A larger move that is then undone would be set aside as a wrong close.
    largest = 0.9 * (LEAST_USUAL_MOVE - 1)
    closes, dividends, splits = [], [], []
    for day in range(-HISTORY, len(DAYS)):
        dividends.append(round(0.005 * price, 2) if day == dividend_on else 0)
        splits.append(ratio if day == split_on else 1)
        move = min(max(rng.gauss(0, deviation), -largest), largest)
        closes.append(price := round((price - dividends[-1]) / splits[-1] * (1 + move), 2))
    actions = {"dividend": dividends[HISTORY:], "split": splits[HISTORY:]}
    return {"history": closes[:HISTORY], "close": closes[HISTORY:], **actions}


def run_until(world, steps, die):
    """Run a day, and die at that many steps. Gives how it ended, as an exit code."""

    def counted(method):
        def step(*arguments):
            nonlocal steps
            if (steps := steps - 1) == 0:
                die()
            result = method(*arguments)
            if (steps := steps - 1) == 0:
                die()
            return result

        return step

    with pytest.MonkeyPatch.context() as patch:
        for owner, name in STEPS:
            patch.setattr(owner, name, counted(getattr(owner, name)))
        try:
            world.run()
        except Killed:
            return KILLED
        except BrokerError:
            return 2
        except TarebookError as error:
            if not any(text in str(error) for text in FORESEEN):
                raise
            return 3
    return 0


def raise_killed():
    raise Killed


def in_a_child(world, steps):
    asyncio.set_event_loop(asyncio.new_event_loop())
    sys.exit(run_until(world, steps, lambda: os.kill(os.getpid(), signal.SIGKILL)))


def attempt(world, steps=0, with_sigkill=False):
    if with_sigkill:
        process = multiprocessing.get_context("fork").Process(
            target=in_a_child, args=(world, steps)
        )
        process.start()
        process.join()
    ending = process.exitcode if with_sigkill else run_until(world, steps, raise_killed)
    assert ending in (0, 2, 3, KILLED)
    with world.account.lock:
        if world.mode.mode == modes.HALTED:
            # No fault may end in a mismatch: only the schedule's own halts are rearmed.
            assert world.mode.reason == "scheduled"
            world.rearm()
        world.account.tick()
    return ending


@either
@pytest.mark.parametrize("seed", SCHEDULES)
def test_no_schedule_duplicates_an_order_loses_a_fill_or_parts_book_and_account(
    seed, world, instant_timeouts, monkeypatch, request
):
    rng, seen, account = random.Random(seed), Counter(), world.account
    at_ibkr = isinstance(account, ibkr_gateway.Gateway)
    # B pays a dividend and C splits, on the second day or the third. The broker may ignore either.
    ex_day, split_day, ratio = rng.randint(1, 2), rng.randint(1, 2), rng.choice([1, 2, 4])
    pays, splits, shorts = (rng.random() < 0.6 for _ in range(3))
    actions = {"B": {"dividend_on": ex_day}, "C": {"split_on": split_day, "ratio": ratio}}
    columns = {x: random_prices(rng, **actions.get(x, {})) for x in SYMBOLS}

    def weights():
        sizes = {x: rng.uniform(0.1, 1) for x in rng.sample(SYMBOLS, rng.randint(2, 4))}
        sides = {x: -1 if shorts and rng.random() < 0.4 else 1 for x in sizes}
        return {x: sides[x] * size / sum(sizes.values()) for x, size in sizes.items()}

    def future(order):
        # Each lot trades up to 0.6% from the quote, which is sometimes past a buy's limit.
        quote, steps = account.prices[order["symbol"]], rng.choice(FUTURES)
        moved = (round(quote * rng.uniform(0.994, 1.006), 2) for _ in steps)
        return [x if isinstance(x, str) else (x, at) for x, at in zip(steps, moved, strict=True)]

    def fault(asked, *_):
        if rng.random() < 0.003:
            seen["halts"] += 1
            modes.halt(world.workspace, "scheduled")
        writes = asked in ("POST", "DELETE", "place", "cancel")
        kinds = (ibkr_gateway if at_ibkr else alpaca_broker).FAULTS
        kind = rng.choice(kinds) if rng.random() < (0.3 if writes else 0.02) else None
        seen["faults"] += bool(kind)
        return kind

    world.serve(**columns)
    planned = {date: weights() for date in ("default", *DAYS)}
    terms = {"every": "day", "seed": 90_000, "limits": {"max_short": 1.0} if shorts else {}}
    record = write_spec(world.workspace, planned, SYMBOLS, **terms)
    modes.activate(world.workspace, "plan", record.digest)
    # The time goes to the broker, and not to checks of the spec, the expected NAV or alerts.
    plan = load_plan("plan")
    monkeypatch.setattr("tarebook.paper.day.load_plan", lambda _: plan)
    monkeypatch.setattr("tarebook.paper.day.require_frozen", lambda _: record)
    monkeypatch.setattr("tarebook.shadow.runner.resume", lambda *_: plan)
    monkeypatch.setattr("tarebook.shadow.alerts.post_attention", lambda _: None)
    commit = Runner.commit
    monkeypatch.setattr(Runner, "commit", lambda runner, _: commit(runner, None))
    # Short pages make most runs page.
    monkeypatch.setattr(alpaca, "ORDERS_PER_PAGE", 5)
    monkeypatch.setattr(follow, "FILL_POLLS", 6)
    account.positions["A"], account.whole_only = Decimal(FOREIGN_A), {"E"}
    account.plan, account.on_cancel = future, lambda order: rng.choice(CANCELS)
    account.stale, account.random, account.fractional_limits = 0.2, rng, rng.random() < 0.8
    account.commission_lag, account.keeps_completed = rng.choice([0, 2]), rng.random() < 0.5
    account.on_place = lambda order: [(10349, "Order TIF was set to DAY.")] * (rng.random() < 0.2)

    for day in range(3):
        world.open(day)
        if day == ex_day and pays and account.positions["B"]:
            each = exact(columns["B"]["dividend"][day])
            account.post("DIV", round(account.positions["B"] * each, 2), "B")
        if day == split_day and splits:
            account.positions["C"] *= ratio
        if day == 2:
            account.fault, account.stale, account.plan = lambda *_: None, 0, lambda order: [1]
            assert attempt(world) == 0
            break
        account.fault = fault
        for _ in range(rng.randint(1, 2)):
            steps = rng.randint(1, STEPS_IN_A_RUN)
            seen["kills"] += attempt(world, steps, with_sigkill=seed % 4 == 0) == KILLED
        # With no last rerun, the next day's run has to finish this one.
        if rng.random() < 0.6:
            attempt(world)
        if any(float(order["filled_qty"]) for order in account.orders.values()):
            account.post("FEE", -round(rng.uniform(1.1, 3), 2))

    stored = store.read_book(world.path)
    with read_journal(world.path) as journal:
        check, orders = journal.last_check(), list(journal.db.query("select * from orders"))
        assert journal.unfinished() is None and stored.state.day == DAYS[2]
    # A second copy of an order would be under a name that the journal does not have.
    filled = {x["client_id"]: abs(x["filled"]) for x in orders}
    done = {name: float(x["filled_qty"]) for name, x in account.orders.items()}
    assert {name: filled.get(name) for name in done} == pytest.approx(done, abs=1e-8)
    assert all(x["status"] in ENDED for x in account.orders.values())
    traded = Counter()
    for name, x in account.orders.items():
        day = name.removeprefix(ID_PREFIX)[:10]
        traded[day, x["symbol"]] += done[name] * (1 if x["side"] == "buy" else -1)
    for x in orders:
        traded[x["date"], x["symbol"]] += x["filled"] * (x["reason"] == "simulated")
    in_book = {(x["date"], x["symbol"]): x["quantity"] for x in stored.tables["fills"]}
    assert in_book == pytest.approx({key: x for key, x in traded.items() if x}, abs=1e-8)
    expected = Counter(stored.state.positions)
    expected.update({"A": FOREIGN_A})
    if splits or ratio == 1:
        assert (check.unapplied, check.unapplied_cash) == ({}, 0)
        assert shorts or account.lowest_cash >= OUTSIDE_CASH - 10
    expected["C"] -= check.unapplied.get("C", 0)
    assert {x: n for x, n in expected.items() if abs(n) > 1e-7} == pytest.approx(account.held)
    cash = float(account.cash) - OUTSIDE_CASH + check.unapplied_cash
    assert stored.state.cash == pytest.approx(cash, abs=0.03)
    booked = Counter()
    for x in stored.tables["actions"]:
        booked[x["reason"]] += x["cash"]
    posted = sum(float(x.get("net_amount", 0)) for x in account.activities)
    assert booked[INTEREST] == 0
    # At IB, a night's dividend and fee show only as their sum, and a forgotten fill joins that sum.
    if not any(x["reason"] == "estimated" for x in orders):
        unreported = sum(float(x.get("commission", 0)) for x in account.orders.values())
        unreported -= sum(x["commission"] for x in orders)
        assert booked[DIVIDEND] + booked[FEE] == pytest.approx(posted - unreported, abs=0.03)
    assert replay(world.path).exit_code == 0
    flips = sum(name.endswith("-2") for name in account.orders)
    request.node.user_properties += [*seen.items(), ("orders", len(done)), ("flips", flips)]
