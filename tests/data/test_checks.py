import numpy as np
import pytest

import tarebook as tb
from tarebook.data.checks.bars import STALE_DAYS, ZERO_VOLUME_DAYS
from tarebook.data.checks.distributions import HUGE_YIELD, OVERSTATED_RUN
from tarebook.data.checks.moves import JUMP
from tarebook.data.history import BAR, CORRECTIONS_FILE
from tarebook.errors import DataError
from tests.data.loading import (
    DAYS,
    PAID_ROW,
    SPLIT_ROW,
    add_lines,
    earned,
    found,
    kinds,
    stock,
    true_growth,
)
from tests.markets import long, random_walks, wide

BAR = list(BAR)
ALL = [*BAR, "adj_close"]
BEFORE = slice(SPLIT_ROW - 1)


def damaged(rows, columns, factor, without=(), split_adjusted=True):
    table = stock(split_adjusted)
    table.loc[rows, columns] *= factor
    return table.drop(columns=list(without))


def fund():
    table = stock(split_adjusted=True)
    return table.assign(nav=table.close * 1.1)


def unlisted_split(without):
    table = stock().assign(nav=fund().nav)
    return table.drop(columns=["split", *without])


def misdated_split(without):
    table = stock()
    return table.assign(split=table.split.shift(-2, fill_value=0)).drop(columns=without)


def repeated_dividend(days_later):
    table = stock()
    table.loc[PAID_ROW + days_later, "dividend"] = table.dividend[PAID_ROW]
    return table


def invented_dividend():
    table = stock()
    table.loc[60, "dividend"] = table.close[60] * 0.1
    return table


PROVED = {
    "a small typo, by adj_close": damaged(50, "close", 1.08),
    "100x close, by its bar": damaged(slice(50, 52), "close", 100, ["adj_close"]),
    "100x last close, by its bar": damaged(DAYS - 1, "close", 0.01),
    "100x bars, by adj_close": damaged(slice(50, 59), BAR, 100),
    "100x adj_close, by the close": damaged(50, "adj_close", 100, ["dividend"]),
    "a typo, by adj_close": damaged(50, "close", 1.37),
    "split twice, by adj_close": damaged(BEFORE, [*BAR, "dividend"], 1 / 3),
    "unlisted split, by adj_close": unlisted_split([]),
    "one row adjusted early": damaged(10, BAR, 1 / 3, ["adj_close"], split_adjusted=False),
    "doubled dividend": damaged(PAID_ROW, "dividend", 2),
    "100x dividend": damaged(PAID_ROW, "dividend", 100),
    "dividend repeated after": repeated_dividend(1),
    "dividend repeated before": repeated_dividend(-2),
    "dividend repeated, alone": repeated_dividend(1).drop(columns="adj_close"),
    "dividend a hundredth": damaged(PAID_ROW, "dividend", 0.01),
    "100x open": damaged(50, "open", 100),
    "100x high": damaged(50, "high", 100),
}
UNPROVED = {
    "100x bars": (damaged(slice(50, 59), ALL, 100), "100x slip"),
    "100x at the start too": (damaged([0, 1, 2, 3, 60], ALL, 0.01), "100x slip"),
    "pence, then pounds": (damaged(slice(59), [*ALL, "dividend"], 100), "100x slip"),
    "a split with closes alone": (
        stock()[["date", "close"]].assign(
            close=random_walks(DAYS, 1, seed=3).S000.to_numpy()
            * np.where(np.arange(DAYS) < SPLIT_ROW, 3, 1)
        ),
        "split",
    ),
    "10x for weeks": (damaged(slice(45, 70), ALL, 10), "reversal"),
    "2x for a day": (damaged(50, ALL, 2), "reversal"),
    "3:2 for two days": (damaged(slice(50, 51), ALL, 2 / 3), "reversal"),
    "split twice": (damaged(BEFORE, [*ALL, "dividend"], 1 / 3), "split"),
    "split twice, alone": (damaged(BEFORE, [*BAR, "dividend"], 1 / 3, ["adj_close"]), "split"),
    "misdated split": (misdated_split(["adj_close"]), "split"),
    "unlisted split, by the NAV": (unlisted_split(["adj_close"]), "split"),
    "a split of the wrong size": (damaged(SPLIT_ROW, "split", 2, ["adj_close"], False), "split"),
    "a step in the close": (damaged(slice(59), [*BAR, "dividend"], 1.59), "contradiction"),
    "a dividend never paid": (invented_dividend(), "contradiction"),
    "a step in adj_close": (damaged(slice(59), "adj_close", 0.6, ["dividend"]), "contradiction"),
}


@pytest.mark.parametrize("name", PROVED)
def test_what_another_column_proves_is_corrected_and_listed(name):
    market = tb.load(PROVED[name])
    assert earned(market) == pytest.approx(true_growth())
    assert found(market, "corrected")
    assert not (abs(market.fields["open"] / market.close - 1) > 0.01).any()
    notes = tb.backtest("equal_weight", market).notes
    assert all(finding.message in notes for finding in found(market, "corrected"))


@pytest.mark.parametrize("name", UNPROVED)
def test_what_is_not_proved_stops_the_run_until_its_line_is_added(workspace, name):
    table, kind = UNPROVED[name]
    market = tb.load(table)
    assert set(kinds(market, "fault")) == {kind}
    with pytest.raises(DataError, match=CORRECTIONS_FILE):
        earned(market)
    add_lines(workspace, market, 0)
    corrected = tb.load(table)
    assert earned(corrected) == pytest.approx(true_growth())
    assert "correction" in kinds(corrected, "corrected")


@pytest.mark.parametrize("name", UNPROVED)
def test_an_accepted_fault_is_traded_as_it_stands(workspace, name):
    table, _ = UNPROVED[name]
    market = tb.load(table)
    add_lines(workspace, market, 1)
    accepted = tb.load(table)
    assert np.array_equal(accepted.close, market.close)
    assert np.abs(earned(accepted) - true_growth()).max() > 0.09
    assert "accepts the data as true" in found(accepted, "corrected")[0].message


def test_a_close_outside_its_own_bar_stops_the_run(workspace):
    table = damaged(DAYS - 1, "close", 1.5, ["adj_close"])
    market = tb.load(table)
    assert kinds(market, "fault") == ["impossible bar"]
    add_lines(workspace, market, 0)
    assert earned(tb.load(table))[-2:] == pytest.approx([true_growth()[-2], 1])


def test_a_fault_stops_only_its_symbol_and_its_days():
    table = wide(A=[10, 1000, 10, 10, 11], B=[5, 5, 5, 5, 5.5])
    assert earned(tb.load(table), "B")[-1] == pytest.approx(1.1)
    assert not found(tb.load(table, start="2021-03-04"), "fault")
    # Half of a slip is still a false gain or loss.
    assert found(tb.load(table, start="2021-03-02"), "fault")
    assert found(tb.load(table, end="2021-03-02"), "fault")


@pytest.mark.parametrize(
    "columns",
    [
        {"close": [100, 120, 120]},
        {"close": [40, np.nan, 55]},
        {"close": [100, 50, 100, 200, 100]},
        {"close": [100] * 30 + [50] + [100] * 30},
        {"close": [100, 100, 3, 3]},
        {"close": [100, 60, 60], "split": [1, 2, 1]},
        {"close": [100, np.nan, 50], "split": [1, 2, 1]},
        {"close": [1.16, 1.16, 18.08], "split": [1, 1, 0.05]},
        {"close": [10, 9, 8], "dividend": [0, 1, 1]},
        {"close": [10, 10, 6], "dividend": [0, 0, 4]},
        {"close": [10, 5, 10], "nav": [10, 10, 10]},
    ],
)
def test_what_may_be_true_is_traded_as_given(columns):
    market = tb.load(long(A=columns))
    assert kinds(market, "fault") == kinds(market, "corrected") == []
    np.testing.assert_equal(market.close.ravel(), columns["close"])


def test_a_crash_only_warns():
    market = tb.load(damaged(slice(60, None), ALL, 0.47))
    assert [(one.severity, one.kind) for one in market.findings] == [("warning", "jump")]
    assert earned(market)[58] == pytest.approx(true_growth()[58] * 0.47)


@pytest.mark.parametrize(
    ("kind", "quiet", "flagged"),
    [
        ("jump", {"close": [1, JUMP]}, {"close": [1, JUMP + 0.01]}),
        ("stale price", {"close": [2] * (STALE_DAYS - 1)}, {"close": [2] * STALE_DAYS}),
        (
            "zero volume",
            {"close": 1, "volume": [5] + [0] * (ZERO_VOLUME_DAYS - 1)},
            {"close": 1, "volume": [5] + [0] * ZERO_VOLUME_DAYS},
        ),
        (
            "impossible bar",
            {"close": [10], "high": [10], "low": [9]},
            {"close": [10], "high": [9.9], "low": [9]},
        ),
        (
            "counted twice",
            {"close": 100, "dividend": [0, 1, 1, 1]},
            {"close": [100, 99, 98, 98], "dividend": [0, 1, 1, 0]},
        ),
        (
            "false dividend",
            {"close": [100, 95], "dividend": [0, 10]},
            {"close": [100, 96], "dividend": [0, 10]},
        ),
        (
            "adj_close",
            {"close": [100, 100], "adj_close": [50, 50.5], "dividend": 0},
            {"close": [100, 100], "adj_close": [50, 52], "dividend": 0},
        ),
        ("no prices", {"close": [1]}, {"close": [np.nan]}),
    ],
)
def test_each_warning_starts_at_its_threshold(kind, quiet, flagged):
    other = {"close": [1]}
    assert kinds(tb.load(long(A=quiet, B=other)), "warning") == []
    assert kinds(tb.load(long(A=flagged, B=other)), "warning") == [kind]


def test_a_stale_run_is_measured():
    stale = tb.load(wide(A=[1] + [1.1] * 12))
    assert "12 days on end, from 2021-03-02" in found(stale, "warning")[0].message


def test_a_zero_among_prices_is_missing_but_at_the_end_it_needs_an_answer(workspace):
    market = tb.load(wide(close=[10, 10, 0, np.inf, 11], volume=[1, -1, 1, 1, 1]))
    assert earned(market) == pytest.approx([1, 1, 1.1])
    assert kinds(market, "corrected") == ["impossible value"] * 2
    ending = wide(A=[10, 10, 0, 0])
    for which, left in ((0, 0), (1, 1)):
        (workspace.root / CORRECTIONS_FILE).write_text("")
        market = tb.load(ending)
        assert kinds(market, "fault") == ["impossible value"]
        add_lines(workspace, market, which)
        assert earned(tb.load(ending)).prod() == pytest.approx(left, abs=1e-5)


def test_a_huge_dividend_that_the_price_never_paid_stops_the_run(workspace):
    assert not found(tb.load(wide(close=[100, 100], dividend=[0, 100 * HUGE_YIELD])), "fault")
    table = wide(close=[100, 100, 100], dividend=[0, 0, 100 * HUGE_YIELD + 1])
    add_lines(workspace, tb.load(table), 0)
    assert earned(tb.load(table)) == pytest.approx([1])


@pytest.mark.parametrize(
    ("dividend", "paid"),
    [([0, 1, 1, 0], [1]), ([0, 1, 0, 0, 0, 0, 1], [1, 1]), ([0, 1, 1.5], [1, 1.5])],
)
def test_only_the_same_amount_within_days_is_a_repeat(dividend, paid):
    assert tb.load(wide(close=100, dividend=dividend)).actions.cash.tolist() == paid


def test_a_repeat_that_adj_close_has_and_the_close_lacks_stops_the_run(workspace):
    table = wide(close=[100, 100, 96, 96], dividend=[0, 0, 4, 4], adj_close=[92, 92, 92, 96])
    assert kinds(tb.load(table), "fault") == ["counted twice"]
    add_lines(workspace, tb.load(table), 0)
    assert earned(tb.load(table)) == pytest.approx([1, 1])


def payer(times=1.0):
    """Six dividends of 1%, each listed `times` too large. A holder earns nothing."""
    paid = np.arange(DAYS) % 12 == 11
    close = 100 * 0.99 ** paid.cumsum()
    return wide(close=close, adj_close=50.0, dividend=paid * close / 99 * times)


@pytest.mark.parametrize("times", [1.5, 4, 30])
def test_dividends_that_adj_close_keeps_showing_smaller_stop_the_run(workspace, times):
    table = payer(np.where(np.arange(DAYS) < 12 * OVERSTATED_RUN, times, 1))
    assert kinds(tb.load(table), "fault") == ["false dividend"]
    add_lines(workspace, tb.load(table), 0)
    assert earned(tb.load(table)) == pytest.approx(1, abs=1e-5)


def test_prices_rounded_to_cents_prove_nothing_against_a_small_dividend():
    paid = np.arange(DAYS) % 12 == 11
    close = 100 * 0.99 ** paid.cumsum()
    # adj_close loses a cent, or 0.5%, on each ex-date, so it shows half of each dividend.
    adjusted = (2 - paid.cumsum() / 100).round(2)
    market = tb.load(wide(close=close, adj_close=adjusted, dividend=paid * close / 99))
    assert kinds(market, "fault") == kinds(market, "corrected") == []


def test_closes_that_never_fall_on_ex_dates_are_not_paid_their_dividends_twice():
    walk = random_walks(500, 1, seed=1).iloc[:, 0].to_numpy()
    paid = np.arange(500) % 10 == 9

    def load(close, **options):
        return tb.load(wide(close=close, dividend=paid * close * 0.03), **options)

    with pytest.raises(DataError, match=r"counted twice\. Declare prices="):
        tb.backtest("equal_weight", load(walk))
    assert earned(load(walk, prices="total_return")) == pytest.approx(walk[2:] / walk[1:-1])
    assert kinds(load(walk, prices="as_traded"), "warning") == ["counted twice"]
    for honest in (walk * 0.97 ** paid.cumsum(), np.ones(500)):
        assert "counted twice" not in [finding.kind for finding in load(honest).findings]


def test_dividends_that_only_adj_close_has_are_not_dropped():
    assert not tb.load(wide(close=100, adj_close=[50, 50.5, 50.5, 50.5], dividend=0)).findings
    table = wide(close=100, adj_close=[50, 50.5, 51, 51.5], dividend=0)
    with pytest.raises(DataError, match="gains 3% more than a holder"):
        earned(tb.load(table))
    assert earned(tb.load(table, prices="total_return")) == pytest.approx([51 / 50.5, 51.5 / 51])
    assert kinds(tb.load(table, prices="as_traded"), "warning") == ["dividends"]


def test_a_few_dividends_on_which_vendors_differ_stop_nothing():
    table = payer(np.where(np.arange(DAYS) < 12 * (OVERSTATED_RUN - 1), 1.5, 1))
    assert not found(tb.load(table), "fault")


def test_dividends_beside_a_close_that_is_adj_close_but_for_rounding_need_a_basis():
    table = payer().assign(close=50.001 + np.arange(DAYS) % 2 / 1e4)
    assert kinds(tb.load(table), "fault") == ["counted twice"]
    assert earned(tb.load(table, prices="total_return")) == pytest.approx(1)


def test_a_spin_off_entered_as_both_split_and_dividend_is_earned_once():
    table = wide(close=[100, 100, 78], dividend=[0, 0, 25], split=[1, 1, 4 / 3])
    market = tb.load(table)
    assert earned(market) == pytest.approx([1.04])
    assert kinds(market, "corrected") == ["counted twice"]


@pytest.mark.parametrize(
    ("close", "dividend", "paid", "severities"),
    [
        (47, 3, 3, ["corrected"]),
        (45, 3, 5, []),
        (46, 3, 3, ["warning"]),
        (47, 1, 3, []),
        (48, 0, 2, []),
        (47, 2, 2, ["corrected"]),
    ],
)
def test_a_capital_gain_is_paid_once(close, dividend, paid, severities):
    market = tb.load(wide(close=[50, close], dividend=[0, dividend], capital_gain=[0, 2]))
    assert market.actions.cash.tolist() == [paid]
    assert [finding.severity for finding in market.findings] == severities


def test_a_capital_gain_lost_in_the_days_noise_is_flagged():
    table = stock().assign(capital_gain=0.0)
    table.loc[PAID_ROW, "capital_gain"] = table.dividend[PAID_ROW] / 2
    market = tb.load(table)
    assert kinds(market, "warning") == ["counted twice"]
    assert earned(market) == pytest.approx(true_growth())


@pytest.mark.parametrize(("rows", "factor"), [([50], 1.18), ([50], 0.8), ([50, 51, 52], 100)])
def test_a_bad_nav_is_set_aside(rows, factor):
    table = fund()
    table.loc[rows, "nav"] *= factor
    market = tb.load(table)
    assert np.flatnonzero(np.isnan(market.fields["nav"])).tolist() == rows
    assert set(kinds(market, "corrected")) == {"NAV tick"}


def test_a_nav_that_moves_with_its_price_is_kept():
    table = fund()
    table.loc[50, [*ALL, "nav"]] *= 0.85
    assert tb.load(table).findings == ()


@pytest.mark.parametrize("table", [stock().assign(nav=fund().nav), unlisted_split([])])
def test_a_split_never_moves_the_discount(table):
    market = tb.load(table)
    assert market.fields["nav"] / market.close == pytest.approx(1.1)
    assert "false premium on 40 days" in found(market, "corrected")[-1].message
