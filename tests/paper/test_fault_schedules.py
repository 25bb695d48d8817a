"""Seeded schedules of broker faults, halts and real SIGKILLs. Set PAPER_SCHEDULES for more."""

import multiprocessing
import os
import random
import signal
import sys
from collections import Counter
from decimal import Decimal

import pandas as pd
import pytest
from tarebook.shadow.records import Served

import tarebook as tb
from tarebook.data.costs import alpaca as shared
from tarebook.errors import TarebookError
from tarebook.paper import alpaca, day
from tarebook.paper.broker import ID_PREFIX, BrokerError
from tarebook.paper.journal import read_journal
from tarebook.shadow import store
from tarebook.shadow.live import Live
from tarebook.shadow.replay import replay
from tarebook.workspace import modes
from tests.paper.world import DAYS, table, write_spec
from tests.stand_ins.alpaca_broker import ENDED, FAULTS

FIRST = int(os.environ.get("PAPER_FIRST_SCHEDULE", 0))
SCHEDULES = range(FIRST, FIRST + int(os.environ.get("PAPER_SCHEDULES", 10)))
SYMBOLS = "ABCDEF"
STEPS = ("paper/day.py", "paper/follow.py", "paper/journal.py", "shadow/runner.py", "modes.py")
LINES_IN_A_RUN = 1400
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


def run_and_die(workspace, lines):
    """Run a day, and be killed on reaching that many lines of the code that keeps state."""

    def count(frame, event, _):
        nonlocal lines
        lines -= event == "line"
        if lines == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        return count

    if lines:
        sys.settrace(lambda frame, *_: count if frame.f_code.co_filename.endswith(STEPS) else None)
    try:
        day.run_paper(workspace, alpaca.Alpaca())
    except BrokerError:
        sys.exit(2)
    except TarebookError as error:
        if not any(text in str(error) for text in FORESEEN):
            raise
        sys.exit(3)


def attempt(workspace, lines=0):
    process = multiprocessing.get_context("fork").Process(
        target=run_and_die, args=(workspace, lines)
    )
    process.start()
    process.join()
    assert process.exitcode in (0, 2, 3, -signal.SIGKILL)
    if (mode := modes.current_mode(workspace)).mode == modes.HALTED:
        # No fault may end in a mismatch: only the schedule's own halts are rearmed.
        assert mode.reason == "scheduled"
        modes.rearm(workspace, "scheduled")
    return process.exitcode


@pytest.mark.parametrize("seed", SCHEDULES)
def test_no_schedule_duplicates_loses_or_overdraws(
    seed, workspace, account, set_clock, monkeypatch, request
):
    rng, seen = random.Random(seed), Counter()
    closes = {x: [round(rng.uniform(48, 52), 2) for _ in DAYS] for x in SYMBOLS}
    market = tb.load(table(**{x: {"close": closes[x]} for x in SYMBOLS}), prices="as_traded")

    def weights():
        shares = {x: rng.uniform(0.1, 1) for x in rng.sample(SYMBOLS, rng.randint(2, 5))}
        return {x: share / sum(shares.values()) for x, share in shares.items()}

    def live(plan, today):
        served = {x: Served(closes[x][DAYS.index(today)]) for x in SYMBOLS}
        return Live(plan, market.until(market.calendar.previous_day(today)), today, {}, served)

    def future(order):
        # Each lot trades up to 0.6% from the quote, which is sometimes past a buy's limit.
        quote, steps = account.prices[order["symbol"]], rng.choice(FUTURES)
        moved = (round(quote * rng.uniform(0.994, 1.006), 2) for _ in steps)
        return [x if isinstance(x, str) else (x, at) for x, at in zip(steps, moved, strict=True)]

    def fault(method, path):
        if rng.random() < 0.004:
            seen["halts"] += 1
            modes.halt(workspace, "scheduled")
        kind = rng.choice(FAULTS) if rng.random() < (0.3 if method != "GET" else 0.04) else None
        seen["faults"] += bool(kind)
        return kind

    planned = {date: weights() for date in ("default", *DAYS)}
    record = write_spec(workspace, planned, SYMBOLS, every="day", seed=90_000)
    modes.activate(workspace, "plan", record.digest)
    # Prices come from memory, to spend the time on the broker. Short pages make most runs page.
    monkeypatch.setattr(day, "open_live", live)
    monkeypatch.setattr(day, "load_market", lambda *_, **__: market)
    monkeypatch.setattr(alpaca, "PAGE_SIZE", 5)
    monkeypatch.setattr(day.follow, "FILL_POLLS", 6)
    monkeypatch.setattr(shared, "TIMEOUT_SECONDS", 0.1)
    alpaca.Alpaca()  # Loaded once, before forking.
    account.positions["A"], account.whole_only = Decimal(7), {"F"}
    account.plan, account.on_cancel = future, lambda order: rng.choice(CANCELS)
    account.fault, account.stale, account.random = fault, 0.2, rng

    for at, today in enumerate(DAYS[:3]):
        now = set_clock(f"{today} 15:30")
        account.now, account.prices = lambda now=now: now, {x: closes[x][at] for x in SYMBOLS}
        if at == 2:
            account.fault, account.stale, account.plan = lambda *_: None, 0, lambda order: [1]
            monkeypatch.setattr(shared, "TIMEOUT_SECONDS", 20)
            # A halt that outran its killed process is seen, and lifted, by the first of these.
            assert 0 in (attempt(workspace) for _ in range(2))
            break
        # With no last rerun, the next day's run has to finish this one.
        for lines in [rng.randint(1, LINES_IN_A_RUN) for _ in range(rng.randint(1, 3))] + [0] * (
            rng.random() < 0.7
        ):
            seen["kills"] += attempt(workspace, lines) == -signal.SIGKILL
            with account._lock:
                account.tick()
        account.close_day()

    path = store.book_path(workspace, "plan", store.PAPER)
    with store.read_book(path) as db, read_journal(path) as journal:
        book, fills = store.last_state(db), pd.DataFrame(db.query("select * from fills"))
        events = "select client_id, sum(abs(quantity)) from order_events group by 1"
        booked = dict(journal.db.execute(events).fetchall())
        assert journal.unfinished() is None and book.day == DAYS[2]
    orders = account.orders.values()
    assert all(x["status"] in ENDED and x["client_order_id"].startswith(ID_PREFIX) for x in orders)
    assert len({(x["submitted_at"][:10], x["symbol"]) for x in orders}) == len(orders)
    done = {name: float(x["filled_qty"]) for name, x in account.orders.items()}
    assert {name: booked[name] for name in done} == pytest.approx(done, abs=1e-8)
    in_book = {f"{ID_PREFIX}{x.date}-{x.symbol}": abs(x.quantity) for x in fills.itertuples()}
    assert in_book == pytest.approx({name: x for name, x in done.items() if x}, abs=1e-8)
    assert account.lowest_cash >= 10_000 and book.cash >= 0
    assert book.cash == pytest.approx(float(account.cash) - 10_000, abs=1e-4)
    assert book.positions | {"A": book.positions.get("A", 0) + 7} == pytest.approx(account.held)
    assert min(book.positions.values()) > 0 and replay(path).exit_code == 0
    request.node.user_properties += [*seen.items(), ("orders", len(orders))]
