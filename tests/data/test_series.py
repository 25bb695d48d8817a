from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tarebook as tb
from tarebook.data.series import FRED_DATES
from tarebook.errors import DataError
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
    own = tb.load(PRICES, scores={"cpi": series.rename_axis("date")})
    assert kinds(own, "warning") == ["score dates"]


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
        ({"scores": {"x": [1, 2]}}, "must be a Series"),
        ({"scores": {"x": wide(C=[1], D=[2])}}, "no column for any of A, B"),
        ({"scores": {"x": wide(C=[1])}}, "no column for any of A, B"),
        ({"scores": {"x": pd.concat([dated(d1=1), dated(d1=2)])}}, "both for 2021-03-01"),
    ],
)
def test_a_wrong_series_is_named(options, message):
    with pytest.raises(DataError, match=message):
        tb.load(PRICES, **options)
