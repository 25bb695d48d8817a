import itertools

import numpy as np
import pandas as pd
import pytest

import tarebook as tb
from tarebook.errors import RuleError
from tarebook.sleeves.strategy import CHECK_GROWTH
from tarebook.sleeves.table import WeightsTable
from tests.markets import random_walks, wide, without_interest
from tests.rules import script, scripted, trades

FLAT = wide(A=[10] * 5, B=[10] * 5, C=[10] * 5)
DAILY = {"every": "day", "cost_bps": 0, "seed": 1_000}


@pytest.mark.parametrize(
    "weights",
    [
        np.array([0, 0.25, 0.5]),
        np.array([0, 0.25, 0.5], np.float32),
        [0, 0.25, 0.5],
        {"C": 0.5, "B": 0.25},
        pd.Series({"C": 0.5, "B": 0.25}),
    ],
)
def test_weights_come_in_any_usual_form(weights):
    assert trades(scripted(FLAT, weights).fills) == [("B", 25), ("C", 50)]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ({"B": np.nan}, "NaN weight.* for B"),
        ({"B": None}, "NaN weight.* for B"),
        (np.array([0.5, 0, -0.1]), r"negative weight \(-0.1\) for C"),
        ({"A": 0.6, "B": 0.41}, "total 1.01, above 1"),
        ({"A": np.inf}, "an infinite weight for A"),
        ({"Z": 0.5}, "unknown symbol 'Z'"),
        ([tb.Order("Z", 1)], "unknown symbol 'Z'"),
        (pd.Series([0.1, 0.1], ["A", "A"]), "named A twice"),
        (np.array([0.5, 0.5]), r"shape \(2,\) for 3 symbols"),
        ("buy", "str that is not numeric weights"),
        ([tb.Order("A", np.nan)], "NaN or infinite quantity of A"),
        ([tb.Order("A", 1, limit=0)], "not a price"),
        ([tb.Order("A", 1, limit=9), tb.Order("A", 1)], "two different limits"),
    ],
)
def test_a_bad_decision_names_its_date_and_cause(answer, cause):
    with pytest.raises(RuleError, match=f"On 2021-03-02 the rule .*{cause}"):
        scripted(FLAT, None, answer)


@pytest.mark.parametrize("bad_day", [1, 8, 9, 10, 64, 65, 66, 198])
def test_a_bad_answer_on_any_day_is_named_and_stops_the_rule_soon_after(bad_day):
    market, calls = tb.load(random_walks(200, 2)), itertools.count()

    def rule(view, memory):
        memory["day"] = next(calls)
        return np.array([0.5, 0.7 if memory["day"] == bad_day else 0.5])

    with pytest.raises(RuleError, match=f"On {market.dates[bad_day]} .* total 1.2"):
        tb.backtest(rule, market, every="day")
    assert next(calls) <= CHECK_GROWTH * bad_day + 1


def test_a_bad_answer_is_named_and_not_the_failure_that_it_leads_to():
    def rule(view, memory):
        round(memory.get("weight", 0))
        memory["weight"] = np.nan if view.today == FLAT.index[2] else 0.5
        return np.array([memory["weight"], 0, 0])

    with pytest.raises(RuleError, match=f"On {FLAT.index[2]:%F} .* NaN weight for A"):
        tb.backtest(rule, tb.load(FLAT), every="day")


def test_a_rule_may_fill_the_same_array_for_every_answer():
    def alternating(view, memory):
        weights = memory.setdefault("weights", np.array([0.0, 1.0, 0.0]))
        weights[:2] = weights[1], weights[0]
        return weights

    held = tb.backtest(alternating, tb.load(FLAT, cash_rate=0), **DAILY).positions.iloc[1:]
    assert (held.A.tolist(), held.B.tolist()) == ([100, 0, 100, 0], [0, 100, 0, 100])


def test_a_sleeve_reads_what_another_worked_out_on_the_same_day_and_never_on_a_later_one():
    market, shared = tb.load(random_walks(60, 3)), {}

    def leader(view):
        shared["picks"] = tb.top(view.ret(1), 1)
        return shared["picks"]

    sleeves = [tb.Sleeve(leader, 0.5), tb.Sleeve(lambda view: shared["picks"], 0.5)]
    together = tb.backtest(sleeves, market, every="day")
    alone = tb.backtest(lambda view: tb.top(view.ret(1), 1), market, every="day")
    assert together.nav.tolist() == pytest.approx(alone.nav.tolist())


def test_a_rule_that_raises_names_its_date_and_cause():
    def broken(view):
        return 1 / 0

    with pytest.raises(RuleError, match="On 2021-03-01 the rule broken failed: ZeroDivisionError"):
        tb.backtest(broken, without_interest(FLAT))


@pytest.mark.parametrize(
    ("rule", "options", "message"),
    [
        ("trend", {"params": {"windw": 3}}, "windw"),
        ("trnd", {}, "no built-in rule 'trnd'"),
        (lambda view: None, {}, "no decision.* returned None"),
        ("trend", {}, "no decision.* more history than there is"),
        ([tb.Sleeve(print, 0.6), tb.Sleeve(print, 0.6)], {}, "total at most 1"),
        ([tb.Sleeve(lambda view: [tb.Order("A", 1)], 0.5)] * 2, {}, "need a single sleeve"),
    ],
)
def test_a_rule_that_cannot_run_says_why(rule, options, message):
    with pytest.raises(RuleError, match=message):
        tb.backtest(rule, without_interest(FLAT), **options)


def test_sleeves_sum_by_share_and_one_with_no_decision_keeps_its_last():
    market = without_interest(FLAT)
    sleeves = [
        tb.Sleeve(script(market, {"A": 1}, None, {"B": 1}), 0.6),
        tb.Sleeve(script(market, [1, 0], [0, 0.5]), 0.4, symbols=["C", "B"]),
    ]
    run = tb.backtest(sleeves, market, **DAILY)
    assert run.positions[1:].to_numpy().tolist() == [
        [60, 0, 40],
        [60, 20, 0],
        [0, 80, 0],
        [0, 80, 0],
    ]
    assert run.equal_weight.positions.iloc[-1].tolist() == pytest.approx([20, 40, 40])


def test_when_no_sleeve_decides_nothing_trades():
    market = without_interest(wide(A=[10, 10, 12, 9], B=[10] * 4))
    sleeves = [tb.Sleeve(script(market, {name: 1}), 0.5) for name in "AB"]
    assert len(tb.backtest(sleeves, market, **DAILY).fills) == 2


def test_a_single_sleeves_orders_name_its_own_symbols():
    market = without_interest(FLAT)
    sleeve = tb.Sleeve(script(market, [tb.Order("B", 1)]), symbols=["C", "B"])
    assert trades(tb.backtest(sleeve, market, **DAILY).fills) == [("B", 1)]


def test_a_run_starts_when_every_sleeve_has_enough_history():
    def best(view, days):
        return tb.top(view.ret(days), 1)

    market = without_interest(random_walks(30, 3))
    sleeves = [tb.Sleeve(best, 0.5, {"days": days}) for days in (3, 10)]
    assert tb.backtest(sleeves, market).nav.index[0] == market.index[10]
    assert tb.backtest(sleeves, market, start=market.dates[2]).nav.index[0] == market.index[1]


def test_choosing_cash_is_a_decision():
    market = without_interest(FLAT)
    assert (
        tb.backtest(script(market, {}, {"A": 1}), market, **DAILY).nav.index[0] == market.index[0]
    )


def test_a_rule_that_declares_held_gets_the_weights_at_its_close():
    seen = {}

    def rule(view, held):
        seen[f"{view.today:%m-%d}"] = held.tolist()
        return None if held.any() else {"A": 0.5}

    table = wide(A=[10, 10, 12, 15, 20, 20], B=[1] * 6)
    tb.backtest(rule, without_interest(table), every="week", cost_bps=0)
    assert seen == {"03-01": [0, 0], "03-04": [0.6, 0]}


def test_each_sleeve_is_told_its_own_part_of_a_holding():
    seen = []

    def rule(view, held, weight):
        seen.append(held[0])
        return {"A": weight}

    sleeves = [tb.Sleeve(rule, 0.25, {"weight": 0.8}), tb.Sleeve(rule, 0.75, {"weight": 0.4})]
    tb.backtest(sleeves, without_interest(FLAT[:3]), **DAILY)
    assert seen == pytest.approx([0, 0, 0.8, 0.4])


def test_a_table_trades_each_row_once_on_the_next_trading_day():
    market = without_interest(wide(A=np.linspace(10, 12, 9), B=[10] * 9))
    table = pd.DataFrame({"B": [0.5, np.nan, 0.2]}, ["2021-03-02", "2021-03-03", "2021-03-06"])
    for options in ({}, {"every": "day"}):
        run = tb.backtest(table, market, cost_bps=0, seed=1_000, **options)
        assert run.fills.date.dt.day.tolist() == [3, 8]
        assert run.fills.quantity.tolist() == [50, -30]
    assert set(tb.backtest(table, market).equal_weight.fills.date.dt.day) == {3, 8}


def test_a_scheduled_table_gives_its_newest_row():
    table = pd.DataFrame({"A": [0.1, 0.2, 0.3, 0.9]}, FLAT.index[[0, 1, 2, 4]])
    run = tb.backtest(table, without_interest(FLAT), every="week", cost_bps=0, seed=1_000)
    assert run.positions.A.tolist() == [0, 10, 10, 10, 30]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pd.DataFrame({"Z": [1]}, ["2021-03-01"]), "unknown symbol Z"),
        (pd.DataFrame({"A": [1]}), "is not a date"),
        (pd.DataFrame({"A": ["all"]}, ["2021-03-01"]), "no column of numbers"),
        (pd.DataFrame({"A": [1, 0]}, ["2021-03-01"] * 2), "both for 2021-03-01"),
        (pd.DataFrame({"A": [1], "B": [np.nan]}, ["2021-03-01"]), "NaN weight.* for B"),
    ],
)
def test_a_bad_table_is_named(table, message):
    with pytest.raises(tb.TarebookError, match=message):
        tb.backtest(table, without_interest(FLAT))


@pytest.mark.parametrize("calendar", ["XNYS", "data"])
def test_of_the_rows_seen_with_one_close_the_newest_counts_and_no_later_one(calendar):
    # The prices end on Friday the 5th.
    market = without_interest(wide(A=[10] * 5), calendar=calendar)
    dated = pd.DataFrame({"A": [0.1, 0.2, 0.3, 0.4]}, [f"2021-03-0{day}" for day in "4568"])
    table = WeightsTable(dated, market)
    assert table.rows.tolist() == [3, 4]
    assert table.weights[:, 0].tolist() == [0.1, 0.3 if calendar == "XNYS" else 0.2]
    assert table.on_closed_days.tolist() == [4] * (calendar == "XNYS")
