from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tarebook as tb
from tarebook.data.series import FRED_DATES, bill_rates
from tarebook.data.specs import load_market, load_plan
from tarebook.errors import DataError
from tarebook.market.market import RATE_LASTS
from tarebook.shadow.rehearsal import rehearse
from tarebook.shadow.status import read_status
from tests.data.loading import kinds
from tests.markets import wide

PRICES = wide(A=[10] * 5, B=[20] * 5)
FRENCH = """Made up for a test, in the layout of a factor file
Missing data are -99.99, or -999

,Mkt-RF,RF
202001,   1.50,   0.50
202002, -99.99,   0.50
202003,  -2.00,   0.25

 Annual Factors: January-December
,Mkt-RF,RF
2020,  10.00,   3.00

Copyright 2021 Nobody
"""


def dated(**values):
    return pd.Series({f"2021-03-{day[1:]:0>2}": value for day, value in values.items()})


def test_a_fred_file_is_annual_fractions():
    Path("bill.csv").write_text("DATE,DTB3\n2021-03-01,5.25\n2021-03-02,.\n2021-03-03,-0.01\n")
    rates = tb.load_rates("bill.csv")
    assert (rates.index.day.tolist(), rates.tolist()) == ([1, 3], [0.0525, -0.0001])
    assert tb.load_rates("bill.csv", percent=False).iloc[0] == 5.25
    assert tb.load(PRICES, cash_rate="bill.csv").cash_rate.tolist() == [
        *(0, 0.0525, 0.0525, -0.0001, -0.0001)
    ]


def test_a_monthly_average_is_not_known_on_the_first_of_its_month():
    Path("bill.csv").write_text("DATE,TB3MS\n2021-01-01,1\n2021-02-01,2\n2021-03-01,3\n")
    assert tb.load_rates("bill.csv").index.day.tolist() == [31, 28, 31]


@pytest.mark.parametrize("heading", sorted(FRED_DATES))
def test_a_rule_never_sees_freds_monthly_figure_as_its_month_begins(heading):
    Path("cpi.csv").write_text(f"{heading},CPI\n2021-01-01,1\n2021-02-01,2\n2021-03-01,3\n")
    series = pd.read_csv("cpi.csv", index_col=0, parse_dates=True).CPI
    for source in ("cpi.csv", series):
        with pytest.raises(DataError, match="before it was known"):
            tb.load(PRICES, scores={"cpi": source})
    # In early March, January's figure is out and February's is not.
    assert tb.load(PRICES, scores={"cpi": series.shift(45, freq="D")}).scores["cpi"].max() == 1


@pytest.mark.parametrize("step", ["MS", "QS", "YS"])
def test_a_score_dated_on_the_first_of_its_period_is_seen_once_that_is_over(step):
    # The prices' days, in March 2021, lie in the third period.
    firsts = pd.date_range(end="2021-03-01", periods=3, freq=step)
    score = pd.Series([1, 2, 3], firsts)
    market = tb.load(PRICES, scores={"x": score})
    assert (market.scores["x"] == 2).all() and kinds(market, "corrected") == ["score dates"]
    known = tb.load(PRICES, scores={"x": score.shift(-1, freq="D")})
    assert (known.scores["x"] == 3).all() and not kinds(known, "corrected")


def test_a_french_file_is_fractions_without_its_annual_table():
    Path("french.csv").write_text(FRENCH)
    factors = tb.load_factors("french.csv")
    assert factors.index.astype(str).tolist() == ["2020-01-31", "2020-02-29", "2020-03-31"]
    np.testing.assert_equal(factors["Mkt-RF"].to_numpy(), [0.015, np.nan, -0.02])
    assert tb.load_rates("french.csv").iloc[0] == pytest.approx(1.005**12 - 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [("date,A,B\n2021-03-01,1,2\n", "several series"), ("date,A\n2021-03-01,\n", "no rates")],
)
def test_a_file_that_is_not_one_rate_is_refused(text, message):
    Path("rates.csv").write_text(text)
    with pytest.raises(DataError, match=message):
        tb.load_rates("rates.csv")


def test_a_score_is_carried_forward_and_never_back():
    market = tb.load(PRICES, scores={"vix": dated(d4=30, d2=20, d3=np.nan, d6=40).rename("A")})
    np.testing.assert_equal(market.scores["vix"], [[np.nan], [20], [20], [30], [30]])


def test_a_table_of_scores_follows_the_symbols_whether_wide_or_long():
    table = pd.DataFrame({"OTHER": dated(d1=9), "B": dated(d2=1, d4=2)})
    stacked = table.stack().dropna()
    for source in (table, stacked, stacked.rename_axis(["date", "ticker"]).reset_index(name="x")):
        scores = tb.load(PRICES, scores={"mine": source}).scores["mine"]
        np.testing.assert_equal(scores.T, [[np.nan] * 5, [np.nan, 1, 1, 2, 2]])


def test_cash_earns_the_rate_known_the_day_before():
    market = tb.load(PRICES, cash_rate=dated(d1=0.01, d3=0.02))
    assert market.cash_rate.tolist() == [0, 0.01, 0.01, 0.02, 0.02]
    assert "cash rate" not in kinds(market, "note")
    assert "cash rate" in kinds(tb.load(PRICES, cash_rate=dated(d3=0.02)), "note")
    assert tb.load(PRICES, cash_rate=0.05).cash_rate.tolist() == [0.05] * 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cash_rate": 5}, "as fractions"),
        ({"scores": {"close": dated(d1=1)}}, "cannot be called 'close'"),
        ({"scores": {"x": pd.DataFrame(columns=["date", "A"])}}, "with dated rows"),
        ({"scores": {"x": [1, 2]}}, "must be a Series"),
        ({"scores": {"x": wide(C=[1], D=[2])}}, "no column for any of A, B"),
        ({"scores": {"x": wide(C=[1])}}, "no column for any of A, B"),
        ({"scores": {"x": pd.concat([dated(d1=1), dated(d1=2)])}}, "both for 2021-03-01"),
    ],
)
def test_a_wrong_series_is_named(options, message):
    with pytest.raises(DataError, match=message):
        tb.load(PRICES, **options)


def test_cash_earns_last_months_bill_rate_unless_that_is_turned_off():
    # The Federal Reserve's averages for December 1980 and January 1981.
    table = wide("1981-01-29", A=[10] * 4)
    market = tb.load(table)
    assert market.cash_rate == pytest.approx([0.1549, 0.1549, 0.1502, 0.1502])
    assert market.rate_known.all() and tb.load(market).fingerprint == market.fingerprint
    run = tb.backtest(lambda view: {}, market, cost_bps=0)
    assert "Cash earns the US bill rate." in run.notes
    assert run.nav.iloc[-1] / run.nav.iloc[0] == pytest.approx((1.1549 * 1.1502**2) ** (1 / 252))
    for off in (tb.load(market, cash_rate=0), tb.load(table, calendar="data")):
        assert not off.rate_known.any() and not off.cash_returns.any() and off.rates == 0
        assert tb.load(off).cash_rate is None
    assert tb.load(table, calendar="data", cash_rate="bills").rate_known.all()


def test_a_rate_is_known_for_three_months_and_a_markets_rates_can_be_given_back(workspace):
    last = bill_rates(workspace).index[-1]
    table = wide(last - pd.Timedelta(days=70), A=[10] * 150)
    market = tb.load(table)
    assert (market.rate_known == (market.dates <= last.to_datetime64() + RATE_LASTS)).all()
    assert "cash rate" in kinds(market, "note") and market.cash_rate[-1] > 0
    for each in (market, market.until(last)):
        again = tb.load(tb.load(each, cash_rate=0), cash_rate=each.rates)
        assert again.fingerprint == each.fingerprint
        assert (again.rate_known == each.rate_known).all()


@pytest.mark.parametrize(("day", "last_fill"), [("2005-01-03", None), ("2021-02-27", "2021-03-03")])
def test_max_age_counts_from_the_day_on_which_a_score_is_dated(day, last_fill):
    prices = wide(A=np.arange(10.0, 20), B=np.arange(20.0, 30))
    market = tb.load(prices, scores={"mine": pd.DataFrame({"a": [1], "b": [2]}, [day])})
    assert market.own_scores == ("mine",) and market.scores["mine"][-1].tolist() == [1, 2]
    params = {"scores": "mine", "top": 2, "max_age": 1}
    run = tb.backtest(
        "score_pick", market, params=params, every="day", start="2021-03-02", cost_bps=0
    )
    assert (str(run.fills.date.max().date()) if len(run.fills) else None) == last_fill


def test_a_spec_names_its_headings_scores_cash_rate_and_as_of(workspace):
    PRICES.stack().rename_axis(["Tag", "Titel"]).to_frame("Kurs").to_csv("prices.csv")
    (workspace.research / "VIXCLS.csv").write_text("observation_date,VIXCLS\n2021-03-02,24.1\n")
    (workspace.research / "two.toml").write_text('symbols = ["A", "B"]\nas_of = 2020-12-31')

    def market(*keys):
        head = ['data = "prices.csv"', 'columns = { Titel = "symbol", Kurs = "close" }', *keys]
        text = "\n".join([*head, "[[sleeve]]", 'rule = "equal_weight"'])
        (workspace.research / "specs" / "mine.toml").write_text(text)
        return load_market(load_plan("mine"))

    own = market('scores = { vix = "VIXCLS.csv" }', "cash_rate = 0.03", "as_of = 2019-01-01")
    assert (own.scores["vix"][-1, 0], own.cash_rate[0], str(own.as_of)) == (
        24.1,
        0.03,
        "2019-01-01",
    )
    plain = market('universe = "../two.toml"', "cash_rate = 0")
    assert (plain.cash_rate, str(plain.as_of)) == (None, "2020-12-31")
    assert market().fingerprint == market('cash_rate = "bills"').fingerprint != plain.fingerprint


def test_a_specs_own_scores_steer_a_rehearsal_as_they_steer_the_backtest(workspace):
    prices = wide(A=np.arange(10.0, 20), B=np.arange(30.0, 20, -1))
    (workspace.research / "mine.csv").write_text("date,A,B\n2021-03-01,1,2\n2021-03-05,2,1\n")
    (workspace.research / "specs" / "mine.toml").write_text(
        'every = "day"\nscores = { mine = "mine.csv" }\n'
        '[[sleeve]]\nrule = "score_pick"\nparams = { scores = "mine", top = 1, max_age = 1 }'
    )
    plan = load_plan("mine")
    run = plan.backtest(load_market(plan, prices))
    rehearse(plan, prices, workspace.root / "book.sqlite", "2021-03-02", "2021-03-12")
    assert run.fills.symbol[run.fills.quantity > 0].unique().tolist() == ["B", "A"]
    assert read_status(workspace.root / "book.sqlite").nav == pytest.approx(run.nav.iloc[-1])
