"""The driver's policies, its broker, and its two forms."""

import subprocess
import sys

import numpy as np
import pytest

import tarebook as tb
from tarebook.book.driver import advance
from tarebook.book.ledger import Book
from tarebook.book.orders import Fills, Reason, Requests
from tarebook.book.settings import Settings
from tarebook.harness import engine, machine_code
from tarebook.harness.tape import Tape
from tests.markets import eventful, wide
from tests.rules import scripted, trades


def test_an_order_with_no_price_expires_unless_the_policy_is_to_retry():
    prices = wide(A=[10] * 5, B=[10, None, None, 20, 20])
    assert trades(scripted(prices, {"A": 0.5, "B": 0.5}).fills) == [("A", 50)]
    run = scripted(prices, {"A": 0.5, "B": 0.5}, no_price="retry")
    assert trades(run.fills, "date", "symbol", "quantity")[1:] == [(prices.index[3], "B", 25)]
    assert trades(run.unfilled, "symbol", "reason") == [("B", "no price")]


def test_a_retry_takes_the_buys_that_an_unsold_holding_left_short_and_no_others():
    prices = wide(A=[10, 10, None, 10, 10], B=[10] * 5, C=[10, 10, 10, 10.5, 10])
    run = scripted(prices, {"A": 0.5, "C": 0.5}, {"B": 0.5, "C": 0.5}, no_price="retry")
    assert trades(run.fills)[2:] == [("A", -50), ("B", 50)]


def test_there_is_one_retry_and_none_for_orders_or_after_a_new_decision():
    prices = wide(A=[10] * 5, B=[10, None, 10, 10, 10], C=[10, None, None, 10, 10])
    run = scripted(prices, {"A": 0.2, "B": 0.2, "C": 0.2}, no_price="retry")
    assert [name for name, _ in trades(run.fills)] == ["A", "B"]
    run = scripted(prices, [tb.Order("A", 1), tb.Order("B", 1)], no_price="retry")
    assert trades(run.fills) == [("A", 1)]
    run = scripted(prices, {"A": 0.2, "C": 0.2}, {"A": 0.2}, no_price="retry")
    assert trades(run.fills) == [("A", 20)]


def test_a_retry_does_not_top_up_a_buy_that_lacked_cash_unless_a_sale_failed():
    prices = wide(A=[10] * 4, B=[10] * 4, C=[0.5, 0.5, None, 0.5])
    decisions = {"A": 0.5}, {"A": tb.KEEP, "B": 0.9, "C": 0.0001}
    run = scripted(prices, *decisions, no_price="retry")
    assert trades(run.fills) == [("A", 50), ("B", 50)]
    assert trades(run.unfilled, "symbol", "reason")[2:] == [("C", "cash short")]


def test_a_retry_that_fills_nothing_is_not_the_last():
    prices = wide(A=[10] * 5, B=[190, None, 210, 210, 210], C=[10, None, None, 10, 10])
    weights = {"A": 0.2, "B": 0.2, "C": 0.2}
    run = scripted(prices, weights, no_price="retry", whole_shares=True)
    assert trades(run.fills) == [("A", 20), ("C", 20)]


def test_a_log_that_fills_up_loses_no_entry():
    days, symbols = 200, 3
    market = tb.load(wide(**{name: [10] * days for name in "ABC"}), cash_rate=0)
    buy, sell = [tb.Order(name, 1) for name in "ABC"], [tb.Order(name, -2) for name in "ABC"]
    run = scripted(market, *[buy, sell] * (days // 2 - 1))
    # Each sale is cut from two shares to the one that is held, so it writes two entries.
    assert (len(run.fills), len(run.refusals)) == ((days - 2) * symbols, (days // 2 - 1) * symbols)


def test_a_broker_trades_between_propose_and_settle_and_what_it_fails_is_retried():
    market = tb.load(wide(A=[10] * 2, B=[10] * 2, C=[10] * 2), cash_rate=0)
    tape, asked = Tape(market, Settings(cost_bps=0, no_price="retry")), []

    def broker(book, orders):
        asked.append((book.balance.cash, orders.column.tolist(), orders.quantity.tolist()))
        return Fills(np.array([0, 2]), *np.array([[50, 10], [10.1, 10], [1, 0]])), [2]

    weights = np.array([0.5, 0, 0.3])
    done = advance(Book.seeded(1_000, 3), tape.days(0, 1), {0: weights}, tape.terms, broker)
    assert asked == [(1_000, [0, 2], [50, 30])]
    assert (done.book.balance.cash, done.book.balance.nav) == pytest.approx((394, 994))
    assert (done.log.unfilled.reason.tolist(), *done.log.unfilled.quantity) == (
        [Reason.NOT_FILLED],
        20,
    )
    later = advance(done.book, tape.days(1, 2), {}, tape.terms)
    assert later.book.shares.tolist() == pytest.approx([50, 0, 29.82])


def restless(view, held):
    day = view.today.day
    if day % 3:
        return np.nan_to_num(np.sign(view.ret(5))) * 0.3
    limits = np.nan_to_num(view.close(), nan=1)
    return [tb.Order(name, 40 - 5 * day, at) for name, at in zip(view.symbols, limits, strict=True)]


EVERY_LIMIT = {
    **{"max_position": 0.35, "max_sector": 0.8, "max_order": 0.4, "max_turnover": 0.6},
    **{"min_cash": 0.05, "max_daily_loss": 0.02, "max_drawdown": 0.1},
    **{"max_short": 0.7, "max_gross": 1.4},
}


@pytest.mark.parametrize(
    ("rule", "settings"),
    [
        (restless, {"limits": EVERY_LIMIT, "every": "day", "whole_shares": True, "fill": "open"}),
        (restless, {"limits": {"max_short": 2, "max_gross": 2}, "maintenance_margin": 0.5}),
        ("equal_weight", {"every": "week", "no_price": "retry", "seed": 1e8, "min_trade": 1e5}),
    ],
)
def test_compiled_or_not_and_in_any_batches_the_driver_gives_the_same_bits(
    rule, settings, monkeypatch
):
    sectors = {f"S00{number}": "ab"[number % 2] for number in range(6)}
    market = tb.load(eventful(250, 6), cash_rate=0.03, sectors=sectors)
    plain = tb.backtest(rule, market, **settings)
    machine_code.compile_now()
    monkeypatch.setattr(machine_code, "CELLS_BEFORE_LOADING", 0)
    monkeypatch.setattr(engine, "CELLS_AT_ONCE", 10)
    assert machine_code.compiled_driver(1) is not None
    compiled = tb.backtest(rule, market, **settings)
    assert len(set(plain.record.log.reason)) > 2
    assert plain.nav.equals(compiled.nav)
    assert all(map(np.array_equal, plain.record.log, compiled.record.log))


def test_a_first_large_run_starts_the_compiler_and_does_not_wait_for_it(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    script = (
        "from tarebook.harness import machine_code as m;"
        "started = lambda: m._compile_elsewhere.cache_info().misses;"
        "print(m.compiled_driver(1), started());"
        "print(m.compiled_driver(m.CELLS_BEFORE_LOADING), started());"
        "print(m._compile_elsewhere().poll()); m._compile_elsewhere().kill()"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed == "None 0\nNone 1\nNone\n"


def test_each_version_of_the_driver_has_a_cache_of_its_own():
    """numba fails on a cache that names a class which an upgrade has renamed."""
    machine_code.compile_now()
    _, ready = machine_code._loop()
    version = ready.stem.removeprefix("driver-")
    assert any(ready.parent.glob(f"*{version}*.nbi"))


def test_orders_in_shares_are_not_retried_on_a_market_of_one_symbol():
    order = [tb.Order("A", 1)]
    run = scripted(wide(A=[10, 10, None, 10, 10]), order, order, no_price="retry")
    assert trades(run.fills) == [("A", 1)]


def test_a_log_that_fills_up_on_a_wide_market_loses_no_entry():
    market = tb.load(wide(**{f"S{number}": [10] * 100 for number in range(40)}), cash_rate=0)
    # Each buy is cut by the position limit or each sale as a short, and then fills.
    buy, sell = ([tb.Order(name, shares) for name in market.symbols] for shares in (2, -2))
    run = scripted(market, *[buy, sell] * 49, limits={"max_position": 0.01})
    assert len(run.fills) == len(run.refusals) == 98 * 40


def test_a_broker_gets_an_order_of_one_share_and_none_that_was_refused_in_full():
    market = tb.load(wide(A=[10] * 2, B=[10] * 2), cash_rate=0)
    tape, asked = Tape(market, Settings(cost_bps=0)), []

    def broker(book, orders):
        asked.append((orders.column.tolist(), orders.quantity.tolist()))
        return Fills(np.zeros(0, int), *np.zeros((3, 0))), [0]

    orders = Requests(np.arange(2), np.array([1.0, -5.0]), np.full(2, np.nan))
    done = advance(Book.seeded(1_000, 2), tape.days(0, 1), {0: orders}, tape.terms, broker)
    assert asked == [([0], [1])]
    assert not done.log.cost.any()


def test_machine_code_is_always_given_one_kind_of_array_so_that_it_compiles_once():
    tape, given = Tape(tb.load(eventful(30, 3)), Settings()), []

    def arrays(value):
        inner = value if isinstance(value, tuple) else ()
        return [value] if isinstance(value, np.ndarray) else [x for y in inner for x in arrays(y)]

    def compiled(book, days, decisions, terms, *_):
        given.extend(arrays((days, decisions, terms)))
        return len(days.dates)

    advance(Book.seeded(1, 3), tape.days(0, 30), {}, tape.terms, compiled=compiled)
    assert {(x.flags.writeable, x.flags.c_contiguous) for x in given} == {(False, True)}
