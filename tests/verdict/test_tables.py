"""Tables of returns from other tools, as `tb.judge` reads them."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tarebook as tb
from tarebook.errors import DataError, TarebookError
from tarebook.harness.judge import MAX_DRAWS, MIN_DRAWS, _tilts
from tarebook.tables.dated import MAX_ANNUAL_MOVE
from tarebook.verdict import hindsight
from tarebook.verdict.bootstrap import Draws, Luck, rivals_of
from tarebook.verdict.verdict import MIN_PERIODS
from tests.markets import random_walks
from tests.verdict.worlds import judge, world

SAME_TABLE = {
    "newest first": lambda r, b: (r[::-1], b),
    "shuffled benchmark": lambda r, b: (r, b.sample(frac=1, random_state=0)),
    "time zone": lambda r, b: (r.tz_localize("Asia/Tokyo"), b),
    "time of day": lambda r, b: (r, b.shift(16, freq="h")),
    "text dates": lambda r, b: (r.set_axis(r.index.strftime("%Y-%m-%d")), b),
    "day first": lambda r, b: (r.set_axis(r.index.strftime("%d/%m/%Y")), b),
    "date column": lambda r, b: (r.rename_axis("Date").reset_index(), b.to_frame()),
    "periods": lambda r, b: (r.to_period("D"), b),
    "empty first row": lambda r, b: (r.reindex([pd.Timestamp("2020-01-02"), *r.index]), b),
    "empty undated row": lambda r, b: (r.reindex([*r.index[:9], pd.NaT, *r.index[9:]]), b),
    "nullable": lambda r, b: (r.convert_dtypes(), b),
    "longer benchmark": lambda r, b: (r, pd.concat([b, b.shift(5_000, freq="D")])),
}


@pytest.mark.parametrize("change", SAME_TABLE.values(), ids=SAME_TABLE)
def test_another_layout_gives_the_same_verdict(change):
    returns, benchmark = world([1.5, 0], 300)
    assert judge(*change(returns, benchmark)).to_dict() == judge(returns, benchmark).to_dict()


def at(table, row, value):
    return table.mask(pd.Series(table.index == table.index[row], table.index), value, axis=0)


BAD_TABLE = {
    "benchmark has no value on 1 .*2021-03-08": lambda r, b: (r, b.drop(b.index[5])),
    "returns have no value on 1 .*2021-03-08": lambda r, b: (r.drop(r.index[5]), b),
    "benchmark has no value on 10 ": lambda r, b: (r, b[10:]),
    "do not line up": lambda r, b: (r.shift(1, freq="D"), b),
    "returns have no value .*row 299": lambda r, b: (r.to_numpy()[1:], b.to_numpy()),
    "Only one of": lambda r, b: (r, b.to_numpy()),
    "'v1' of the returns is NaN .*2021-03-01": lambda r, b: (r.assign(v1=r.v1.shift()), b),
    "benchmark is NaN or infinite on 1 days": lambda r, b: (r, at(b, 5, np.inf)),
    "'v0' .* like prices": lambda r, b: (100 * (1 + r).cumprod(), b),
    "benchmark runs .* like prices": lambda r, b: (r, 1 + b),
    "running totals": lambda r, b: (r.cumsum() / 10, b),
    "from 0.002 to 0.003 ": lambda r, b: (r.assign(v0=np.linspace(0.002, 0.003, 300)), b),
    "or percent": lambda r, b: (r * 100, b),
    "from -1.01 ": lambda r, b: (at(r, 5, -1.01), b),
    "duplicate columns named 'v0'": lambda r, b: (r[["v0", "v0"]], b),
    "both for 2021-03-01": lambda r, b: (pd.concat([r, -r[:1]]), b),
    "not a number": lambda r, b: (r.assign(v1="1 or 2"), b),
    "date": lambda r, b: (r.set_axis([pd.NaT, *r.index[1:]]), b),
    "is empty": lambda r, b: (r[[]], b),
    "has 2 columns": lambda r, b: (r, r),
    "is a list": lambda r, b: ([0.01], b),
    "by a constant 0.0001 a day": lambda r, b: (r.assign(v1=b + 1e-4), b),
}


@pytest.mark.parametrize(("message", "change"), BAD_TABLE.items(), ids=BAD_TABLE)
def test_a_bad_table_gets_a_clear_error(message, change):
    with pytest.raises(DataError, match=message):
        tb.judge(*change(*world([1.5, 0], 300)))


def test_a_bad_call_gets_a_clear_error():
    returns, benchmark = world([0], 300)
    with pytest.raises(TarebookError, match="a DataFrame alone"):
        tb.judge(returns)
    with pytest.raises(TarebookError, match="vouch takes your reason"):
        tb.judge(returns, benchmark, vouch=True)
    for draws in (MIN_DRAWS - 1, MAX_DRAWS + 1, 500.0):
        with pytest.raises(TarebookError, match="draws is"):
            tb.judge(returns, benchmark, draws=draws)


def test_rows_with_no_dates_are_taken_as_days():
    returns, benchmark = world([1.5, 0], 300)
    dated = tb.judge(returns, benchmark)
    bare = tb.judge(returns.reset_index(drop=True), benchmark.to_numpy())
    assert (bare.name, bare.alpha, bare.days_per_year) == ("v0", pytest.approx(dated.alpha), 252)
    assert bare.p_value == pytest.approx(dated.p_value, abs=0.03)


def test_monthly_returns_are_annualised_by_twelve_and_judged_by_their_years():
    returns, benchmark = world([4.0], 180)
    months = pd.period_range("1990-01", periods=180, freq="M")
    returns, benchmark = returns.set_axis(months), benchmark.set_axis(months)
    verdict = judge(returns, benchmark)
    assert verdict.label == "beats" and "Over 180 periods" in verdict.paragraph
    assert verdict.alpha == pytest.approx(12 * (returns.v0 - benchmark).mean())
    assert judge(returns[:MIN_PERIODS], benchmark).label != "too little data"
    assert judge(returns[: MIN_PERIODS - 1], benchmark).label == "too little data"


def test_monthly_returns_earn_a_months_interest_from_a_daily_market():
    returns, benchmark = world([0], 2_000)
    market = tb.load((1 + returns).cumprod(), cash_rate=0.06)
    months = ((1 + benchmark).resample("ME").prod() - 1)[:-1]
    noise = np.random.default_rng(0).normal(0, 1e-6, len(months))
    verdict = judge(months / 2 + (1.06 ** (1 / 12) - 1) / 2 + noise, months, market=market)
    assert (verdict.alpha, verdict.beta) == pytest.approx((0, 0.5), abs=1e-4)


@pytest.mark.filterwarnings("error")
@given(st.integers(1, 60), st.lists(st.tuples(st.integers(0, 59), st.floats()), max_size=4))
def test_any_table_gets_a_verdict_or_a_clear_error(days, edits):
    returns, benchmark = (part[:days].copy() for part in world([0, 0], 60))
    for row, value in edits:
        returns.iloc[row % days, row % 2] = value
    try:
        verdict = tb.judge(returns, benchmark, draws=MIN_DRAWS)
    except DataError:
        return
    assert verdict.label == "too little data" and 0 < verdict.p_value <= 1
    json.dumps(verdict.to_dict(), allow_nan=False)


def test_wild_but_real_returns_are_not_taken_for_prices():
    returns, benchmark = world([0], 300)
    wild = returns * 0.9 * MAX_ANNUAL_MOVE / 252**0.5 / returns.abs().mean()
    assert tb.judge(at(wild, 299, -1.0), benchmark).days == 300
    with pytest.raises(DataError, match="like prices"):
        tb.judge(wild.clip(-0.7) * 1.2, benchmark)


@pytest.mark.parametrize("apart", [1, 5])
def test_each_period_has_the_tilts_of_its_own_days(monkeypatch, apart):
    prices = random_walks(300, 3)
    by_day = np.arange(300.0)[:, None]
    monkeypatch.setattr(hindsight, "tilts", lambda *_: by_day)
    rows = np.arange(20, 300, apart)
    found = _tilts(tb.load(prices), prices.index[rows].to_numpy("datetime64[D]"))
    assert found.ravel().tolist() == [sum(range(row - apart + 1, row + 1)) for row in rows]


def test_rivals_on_other_days_keep_their_own_days_though_their_benchmark_is_the_same():
    days = random_walks(600, 1).index.to_numpy("datetime64[D]")
    returns, cash = np.random.default_rng(0).normal(0, 0.01, (300, 1)), np.zeros(300)
    groups, draws = [(days[:300], returns, cash), (days[300:], returns, cash)], Draws(1, 5, 200, 0)
    first, second, both = (
        Luck(rivals_of(x, 0, draws), np.ones(200)).maxima for x in (groups[:1], groups[1:], groups)
    )
    assert (both == np.maximum(first, second)).all() and (first != second).any()
    assert [np.sqrt(np.mean(x**2)) for x in (first, second)] == pytest.approx([1, 1], abs=1e-3)
    assert rivals_of([], 3, draws) == {"count": 3, "missing": 3, "maxima": ""}
