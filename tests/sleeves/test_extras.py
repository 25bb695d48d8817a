"""What a rule gets by naming it, and what it may say beyond plain weights."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import tarebook as tb
from tarebook.errors import DataError, RuleError
from tests.markets import long, random_walks, wide
from tests.rules import scripted, trades

DAILY = {"every": "day", "cost_bps": 0, "seed": 1_000}
LONG_SHORT = {"max_short": 1, "max_gross": 2}


def load(table, **more):
    return tb.load(table, prices="as_traded", cash_rate=0, **more)


FLAT = load(wide(A=[10] * 5, B=[10] * 5))


def test_memory_is_kept_between_calls_and_empty_for_each_run_variant_and_sleeve():
    def climbing(view, memory, step=0.1):
        memory["calls"] = memory.get("calls", 0) + 1
        return {"A": step * memory["calls"]}

    for _ in range(2):
        assert tb.backtest(climbing, FLAT, **DAILY).positions.A.tolist() == pytest.approx(
            [0, 10, 20, 30, 40]
        )
    runs = tb.sweep(climbing, FLAT, {"step": [0.1, 0.2]}, **DAILY)
    assert runs.table.turnover.iloc[1] == pytest.approx(2 * runs.table.turnover.iloc[0])
    halves = [tb.Sleeve(climbing, 0.5), tb.Sleeve(climbing, 0.5)]
    assert tb.backtest(halves, FLAT, **DAILY).positions.A.iloc[-1] == pytest.approx(40)


def test_a_parameter_of_the_rules_own_may_be_called_positions():
    def rule(view, positions=1, sectors=None):
        return {sectors or "A": 1 / positions}

    assert trades(tb.backtest(rule, FLAT, **DAILY).fills) == [("A", 100)]
    assert trades(tb.backtest(rule, FLAT, params={"positions": 4}, **DAILY).fills) == [("A", 25)]


def watching(decisions, market, share=1.0, **settings):
    """The `positions` that a rule is given on each day, as it makes these decisions."""

    def rule(view, positions, memory):
        memory.setdefault("seen", []).append(positions)
        if view.today == market.index[-2]:
            raise LookupError(memory["seen"])
        return decisions.get(len(memory["seen"]) - 1)

    sleeves = [tb.Sleeve(rule, share), *[tb.Sleeve("equal_weight", 1 - share)] * (share < 1)]
    with pytest.raises(RuleError) as stopped:
        tb.backtest(sleeves, market, **DAILY | settings)
    return stopped.value.__cause__.args[0]


def test_positions_follow_total_return_since_entry_through_a_split_and_a_top_up():
    table = long(
        A={"close": [10, 10, 12, 5.5, 5.5], "split": [1, 1, 1, 2, 1]},
        B={"close": [10, 10, 9, 9.5, 9.5], "dividend": [0, 0, 0, 0, 0]},
    )
    market, top_up = load(table), [tb.Order("A", 10)]
    seen = watching({0: {"A": 0.5, "B": -0.2}, 1: top_up}, market, limits=LONG_SHORT, borrow_rate=0)
    columns = ["shares", "weight", "entry_date", "days_held", "gain", "drawdown"]
    assert (list(seen[0].columns), len(seen[0])) == (columns, 0)
    held = seen[3]
    assert held.entry_date.tolist() == [market.index[1]] * 2
    assert (held.shares.tolist(), held.days_held.tolist()) == ([120, -20], [2, 2])
    # Cash is 1000 - 500 + 200 - 120, so NAV is 580 + 660 - 190.
    assert held.weight.tolist() == pytest.approx([660 / 1050, -190 / 1050])
    assert held.gain.tolist() == pytest.approx([0.1, 0.05])
    assert held.drawdown.tolist() == pytest.approx([11 / 12 - 1, 1.05 / 1.1 - 1])


def test_a_holding_that_is_closed_or_turned_round_is_entered_anew():
    market = load(wide(A=[10] * 6, B=[10] * 6))
    decisions = {0: {"A": 0.5, "B": 0.5}, 1: {"B": 0.5}, 2: {"A": 0.5, "B": -0.5}}
    assert watching(decisions, market, limits=LONG_SHORT)[4].days_held.tolist() == [1, 1]


def test_a_sleeve_sees_its_own_part_of_each_position():
    held = watching({0: {"A": 1}}, FLAT, share=0.4)[2]
    assert (held.index.tolist(), held.shares.A, held.weight.A) == (["A"], pytest.approx(40), 1)


def test_keep_leaves_a_holding_alone_while_the_rest_trade():
    prices = wide(A=[10, 10, 20, 20], B=[10] * 4, C=[10] * 4)
    for kind in (dict, pd.Series):
        run = scripted(prices, {"A": 0.5, "B": 0.5}, kind({"A": tb.KEEP, "C": 0.2}))
        assert trades(run.fills)[2:] == [("B", -50), ("C", 30)]
    assert repr(tb.KEEP) == "tb.KEEP"


def test_keep_in_a_sleeve_stands_unless_another_sleeve_wants_that_symbol():
    market = load(wide(A=[10, 10, 20], B=[10, 10, 20]))

    def keeper(view, held):
        return {"A": tb.KEEP, "B": tb.KEEP} if held.any() else {"A": 0.5, "B": 0.5}

    sleeves = [tb.Sleeve(keeper, 0.4), tb.Sleeve(lambda view: {"B": 0.5}, 0.4)]
    # NAV rises to 1,600, of which B goes back to 40%: 32 shares from 40.
    assert trades(tb.backtest(sleeves, market, **DAILY).fills)[2:] == [("B", -8)]


def test_sectors_come_by_symbol_or_their_absence_is_named():
    def banks(view, sectors):
        return (sectors == "bank") * 1.0

    market = replace(FLAT, sectors={"B": "bank"})
    assert trades(tb.backtest(banks, market, **DAILY).fills) == [("B", 100)]
    with pytest.raises(RuleError, match="asks for sectors"):
        tb.backtest(banks, FLAT)


def test_history_as_a_frame_has_the_same_rows_with_their_dates():
    prices = random_walks(30, 3)

    def rule(view):
        frame = view.history(4, frame=True)
        expected = prices[: view.today].tail(4)
        assert (frame.index.tolist(), frame.columns.tolist()) == (
            expected.index.tolist(),
            list(prices),
        )
        assert np.array_equal(frame, view.history(4))
        frame.iloc[:] = 0
        assert np.array_equal(view.history(4), expected)
        return {"S000": 1}

    assert len(tb.backtest(rule, load(prices), **DAILY).fills)


@pytest.mark.parametrize(
    ("rule", "advice"),
    [
        (lambda view: {"APPL": 1}, r"unknown symbol 'APPL' \(did you mean 'AAPL'\?\)"),
        (lambda view: view.close("msft"), r"did you mean 'MSFT'"),
        (lambda view: {"Q": 1}, r"unknown symbol 'Q'\.$"),
        (lambda view: view.history("close", 20), r"number of rows first: history\(20, 'close'\)"),
        (lambda view: view.history("AAPL", 20), r"history\(20, frame=True\)\['AAPL'\]"),
        (lambda view: view.history(20, "AAPL"), r"history\(20, frame=True\)\['AAPL'\]"),
    ],
)
def test_a_slip_in_a_rule_gets_advice(rule, advice):
    with pytest.raises(RuleError, match=advice):
        tb.backtest(rule, load(wide(AAPL=[10] * 3, MSFT=[10] * 3)))


def test_an_optimisers_rounding_is_put_right_and_anything_more_is_not():
    run = scripted(FLAT, {"A": 1.00001, "B": -1e-10})
    assert (trades(run.fills), len(run.unfilled), len(run.refusals)) == ([("A", 100)], 0, 0)
    run = scripted(FLAT, {"A": 1.00001, "B": -1.00001}, limits=LONG_SHORT, borrow_rate=0)
    assert (trades(run.fills), len(run.refusals)) == ([("B", -100), ("A", 100)], 0)
    with pytest.raises(RuleError, match=r"total 1\.001, above 1.*max_gross"):
        scripted(FLAT, {"A": 1.001})
    with pytest.raises(RuleError, match=r"negative weight \(-0.001\) for B.*max_short"):
        scripted(FLAT, {"A": 1, "B": -0.001})
    with pytest.raises(RuleError, match=r"total 2, long and short, above 1.*max_gross"):
        scripted(FLAT, {"A": 1, "B": -1}, limits={"max_short": 1})


def test_trades_under_the_minimum_are_left_out_but_a_holding_can_always_be_closed():
    decisions = {"A": 0.5, "B": 0.1}, {"A": 0.54, "B": 0.1}, {"A": 0.5}
    run = scripted(wide(A=[10] * 4, B=[10, 10, 10, 4]), *decisions, min_trade=50)
    assert trades(run.fills) == [("A", 50), ("B", 10), ("B", -10)]
    assert set(run.unfilled.reason) == {"under the minimum trade"}
    assert len(scripted(FLAT, {"A": 1}, min_trade=600).equal_weight.fills) == 2


def test_a_watched_symbol_is_read_but_held_by_neither_book():
    market = load(wide(A=[10] * 4, B=[10] * 4, SPY=[100, 100, 90, 90]))

    def timed(view):
        return {"A": float(view.close("SPY") >= 100)}

    for rule in (timed, [tb.Sleeve(timed, symbols=["A", "B"])]):
        run = tb.backtest(rule, market, watch=["SPY"], **DAILY)
        assert trades(run.fills) == [("A", 100), ("A", -100)]
        assert trades(run.equal_weight.fills) == [("A", 50), ("B", 50)]
    assert set(tb.backtest("equal_weight", market, watch="SPY").fills.symbol) == {"A", "B"}
    everything = tb.vectorized(lambda market: market.table() * 0 + 0.3)
    for rule in (lambda view: np.ones(3) / 3, lambda view: tb.Order("SPY", 1), everything):
        with pytest.raises(RuleError, match="would hold SPY, which it only watches"):
            tb.backtest(rule, market, watch=["SPY"])
    with pytest.raises(DataError, match=r"no prices for SPI \(did you mean 'SPY'"):
        tb.backtest(timed, market, watch=["SPI"])


def test_a_watched_symbol_and_a_benchmark_need_not_be_members():
    members = pd.DataFrame({"symbol": ["A"], "start": ["2000-01-03"], "end": [None]})
    market = load(wide(A=[10] * 3, SPY=[100, 100, 110]), membership=members)
    run = tb.backtest(
        lambda view: {"A": view.close("SPY") / 200}, market, watch=["SPY"], benchmark="SPY", **DAILY
    )
    assert trades(run.fills) == [("A", 50)]
    assert run.benchmark.tolist() == [1_000, 1_000, 1_100]
