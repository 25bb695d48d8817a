"""Halts, delistings, reused tickers and renames, and whether a list is one of survivors."""

import numpy as np
import pandas as pd
import pytest

import tarebook as tb
from tarebook.data.history import CORRECTIONS_FILE
from tarebook.errors import DataError
from tarebook.market.actions import DELISTED_AFTER_DAYS
from tests.data.loading import found, held, kinds
from tests.markets import long, random_walks, trading_days, wide

NAN = np.nan


def paused(before, gap, after):
    return wide(R=[before] * 5 + [NAN] * gap + [after] * 30, B=50)


@pytest.mark.parametrize("gap", [3, 15, 300])
def test_a_halted_holding_takes_the_price_at_which_it_trades_again(gap):
    market = tb.load(paused(20, gap, 8))
    assert held(market, "R")["total_return"] == pytest.approx(-0.6)
    assert not len(market.until(market.dates[4 + gap]).carried[1].row)


@pytest.mark.parametrize(
    ("declared", "expected"), [(None, 0), (-0.3, -0.3), ({"r": -1}, -1), ({"B": -0.5}, 0)]
)
def test_a_holding_that_never_trades_again_takes_the_declared_return_once(declared, expected):
    market = tb.load(paused(20, 15, NAN), delisting_return=declared)
    for each in (market, tb.load(market, delisting_return=declared)):
        assert held(each, "R")["total_return"] == pytest.approx(expected)


def test_a_declared_return_spares_a_halt_and_a_name_that_only_lacks_the_last_days():
    for table, end in ((paused(20, 15, 20), "2021-03-26"), (wide(R=[20, 20, NAN], B=5), None)):
        assert held(tb.load(table, end=end, delisting_return=-1), "R")["total_return"] == 0


@pytest.mark.parametrize("wrong", [-30, "-0.3", {"R": None}])
def test_a_delisting_return_in_percent_or_words_is_refused(wrong):
    with pytest.raises(DataError, match="must be a fraction"):
        tb.load(paused(20, 15, NAN), delisting_return=wrong)


@pytest.mark.parametrize(("step", "rows"), [("D", 14), ("W", 2), ("ME", 1)])
def test_the_wait_before_a_delisting_is_two_weeks_on_any_calendar(step, rows):
    table = pd.DataFrame(
        {"A": [5, 5] + [NAN] * 398, "B": 5.0}, pd.date_range("1990", None, 400, step)
    )
    assert tb.load(table, calendar="data").carried[1].row.tolist() == [1 + rows]


def last_return(market, days):
    seen = []
    tb.backtest(lambda view: seen.append(view.ret(days)[0]) or {"B": 1.0}, market, every="day")
    return seen[-1]


def test_membership_shows_a_reused_ticker_and_no_return_spans_its_companies():
    table = paused(5, 20, 4)
    spells = pd.DataFrame(
        {
            "symbol": ["R", "R", "B"],
            "start": [None, table.index[25], None],
            "end": [table.index[4], None, None],
        }
    )
    assert last_return(tb.load(table), 50) == pytest.approx(-0.2)
    market = tb.load(table, membership=spells, sectors={"R": "Oil"})
    assert market.symbols == ("R", "B", "R~2021-03-05") and np.isnan(last_return(market, 50))
    assert market.table("member").sum().tolist() == [30, 55, 5]
    assert market.sectors == {"R": "Oil", "R~2021-03-05": "Oil"}
    assert tb.load(market, membership=spells).table().equals(market.table())


def test_a_leap_after_a_long_gap_is_a_new_security_unless_it_is_accepted(workspace):
    table = paused(5, 70, 40)
    market = tb.load(table, symbols=["R"], scores={"x": table[["R"]]})
    assert market.table().max().to_dict() == {"R": 40, "R~2021-03-05": 5}
    assert market.table("x:new").equals(market.table())
    assert tb.backtest("equal_weight", market, cost_bps={"r": 0}).fills.price.tolist() == [5, 40]
    line = found(market, "corrected")[0].message.splitlines()[-1]
    (workspace.root / CORRECTIONS_FILE).write_text(line)
    assert held(tb.load(table), "R")["total_return"] == pytest.approx(7)


def test_a_reused_ticker_can_be_declared_and_its_dividends_stay_with_their_company(workspace):
    (workspace.root / CORRECTIONS_FILE).write_text("R,2021-03-04,,relisted,")
    market = tb.load(long(R={"close": [50, 49, NAN, 9], "dividend": [0, 1, 0, 0]}))
    np.testing.assert_equal(
        market.total_return().T.to_numpy(), [[NAN, NAN, NAN, 9], [50, 50, NAN, NAN]]
    )


RENAMED = long(
    FB={"close": [10, 11, NAN, NAN]}, META={"close": [99, NAN, 12, 11], "dividend": [1, 0, 0, 1]}
)


@pytest.mark.parametrize(("symbols", "name"), [(None, "META"), (["FB"], "FB"), (["META"], "META")])
def test_a_declared_rename_is_one_security(symbols, name):
    spells = pd.DataFrame(
        {"symbol": ["FB", "META"], "start": [None, "2021-03-03"], "end": ["2021-03-02", None]}
    )
    market = tb.load(RENAMED, symbols=symbols, renamed={"FB": "META"}, membership=spells)
    assert market.total_return().to_dict("list") == {name: pytest.approx([10, 11, 12, 12])}
    assert market.members.all()


def test_a_rename_finds_data_under_either_ticker_and_refuses_the_wrong_order():
    assert tb.load(wide(BK=[1, 2]), symbols="BNY", renamed={"BK": "BNY"}).symbols == ("BNY",)
    with pytest.raises(DataError, match="has prices after FB's last"):
        tb.load(RENAMED, renamed={"META": "FB"})


def test_an_old_ticker_that_goes_on_at_other_prices_does_not_replace_the_new_one():
    rename = {"FB": "META"}
    with pytest.raises(DataError, match="FB is now another security"):
        tb.load(wide(FB=[40, 39], META=[300, 303]), renamed=rename)
    twice = tb.load(wide(FB=[300, 303], META=[300, 303]), renamed=rename)
    assert twice.table().to_dict("list") == {"META": [300, 303]}


def end_a_month_apart(table, count):
    for column in range(count):
        table.iloc[110 + 25 * column :, column] = NAN


def test_a_list_is_of_survivors_unless_it_was_drawn_by_the_start_or_its_names_leave():
    table, start = random_walks(252, 20), "2001-01-02"
    assert tb.load(table).may_be_survivors(start)
    assert tb.load(table, as_of="2001-01-03").may_be_survivors(start)
    assert not tb.load(table, as_of=start).select(["S001"]).may_be_survivors(start)
    table.iloc[-DELISTED_AFTER_DAYS:, :2] = NAN
    assert tb.load(table).may_be_survivors(start)
    end_a_month_apart(table, 4)
    assert not tb.load(table).may_be_survivors(start)
    assert tb.load(table, symbols=table.columns[4:]).may_be_survivors(start)


@pytest.mark.parametrize("stale", [20, 99])
def test_names_that_end_together_are_a_stale_file_and_still_survivors(stale):
    table = random_walks(1_260, 100)
    table.iloc[-60:, :stale] = NAN
    assert tb.load(table).may_be_survivors("2001-01-02")


def test_blank_last_rows_change_nothing_and_delist_nobody():
    table = random_walks(300, 3)
    blank = table.copy()
    blank.iloc[250:] = NAN
    clean, loaded = (tb.load(x, delisting_return=-0.3) for x in (table[:250], blank))
    assert loaded.fingerprint == clean.fingerprint and loaded.findings == clean.findings


def test_a_run_ends_with_the_names_that_it_may_hold_and_not_with_those_it_watches():
    table = random_walks(300, 3)
    table.iloc[250:, :2] = NAN
    run = tb.backtest("equal_weight", tb.load(table), watch=["S002"])
    assert run.nav.index[-1] == table.index[249] and run.actions.empty


@pytest.mark.parametrize(("unpriced", "survivors"), [(3, False), (5, True)])
def test_a_list_whose_past_members_mostly_lack_prices_is_of_survivors(unpriced, survivors):
    table = random_walks(252, 20)
    names = [*(f"GONE{number}" for number in range(unpriced)), *table.columns]
    ends = ["2001-06-01"] * (unpriced + 4) + [None] * 16
    members = pd.DataFrame({"symbol": names, "start": None, "end": ends})
    # Names that only drop out of a screen have still survived.
    assert tb.load(table, membership=members).may_be_survivors("2001-01-02")
    end_a_month_apart(table, 4)
    market = tb.load(table, membership=members)
    assert market.may_be_survivors("2001-01-02") is survivors


def test_a_day_that_most_symbols_lack_is_one_finding_and_each_kind_is_one_note():
    table = random_walks(30, 40)
    table.iloc[10, 1:] = NAN
    table.iloc[20, :8] = NAN
    market = tb.load(table, prices="total_return")
    assert kinds(market, "warning") == ["missing days"] * 9
    _, own, common = market.notes
    assert "(7 more of this kind, for S001, S002" in own and "market.findings" in own
    assert common == f"Most symbols have no price on {trading_days(11, '2001-01-02')[-1]:%Y-%m-%d}."
