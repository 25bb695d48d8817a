"""The expected values are from the data's own notes, or are worked from its raw columns."""

import runpy

import numpy as np
import pandas as pd
import pytest

import tarebook as tb
from tarebook.data.series import bill_rates
from tarebook.data.universes import read_universe
from tarebook.errors import DataError
from tarebook.workspace.folders import here
from tests.data.loading import add_lines, earned, found, kinds

pytestmark = pytest.mark.shared_data


def earned_on(market, symbol, day):
    row = market.index.get_loc(day)
    return earned(market.between(market.dates[row - 2], day), symbol)[0] - 1


@pytest.mark.parametrize(
    ("name", "day", "close"),
    [
        ("alpha_vantage_adjusted_AAPL", "2020-12-11", 122.41),
        ("alpha_vantage_nav_ADX", "2019-05-13", 16.94),
        ("investing_com_SPY", "2023-12-29", 475.31),
        ("investing_com_gold", "2023-12-29", 2071.8),
        ("nasdaq_com_AAPL", "2023-04-04", 165.63),
        ("stooq_aapl_us_d", "1984-09-10", 0.100165),
        ("tiingo_GOOGL", "2018-01-05", 1110.29),
        ("tradingview_BIL", "2007-05-30", 91.6),
        ("yahoo_classic_AAPL", "2012-09-04", 87.12114),
        ("yfinance_history_DODFX", "2024-01-10", 12.1475),
        ("yfinance_multiheader_AAPL", "2020-01-02", 72.400536),
    ],
)
def test_each_vendors_file_runs_with_no_options(shared_data, name, day, close):
    market = tb.load(shared_data / "csv_formats" / f"{name}.csv")
    assert market.table().loc[day].item() == pytest.approx(close)
    assert kinds(market, "corrected") == []
    assert np.abs(earned(market) - 1).max() < 0.2


def test_aet_cannot_trade_until_it_is_corrected(shared_data, workspace):
    file = shared_data / "csv_formats" / "yfinance_100x_error_AET-L.csv"
    with pytest.raises(DataError, match=r"AET-L,2022-05-09,2022-05-19,prices,x0\.01"):
        earned(market := tb.load(file))
    add_lines(workspace, market, 0)
    assert earned(tb.load(file)) == pytest.approx(1)


def test_rates_and_factors(shared_data):
    assert tb.load_rates(shared_data / "csv_formats/fred_DTB3.csv").iloc[0] == pytest.approx(0.0527)
    short = tb.load_factors(shared_data / "csv_formats/ken_french_5_factors_daily.csv")
    assert short.loc["1963-07-01", "Mkt-RF"] == pytest.approx(-0.0067)
    assert sorted(len(tb.load_factors(file)) for file in shared_data.glob("factors/*")) == [
        15_813,
        26_132,
    ]


@pytest.mark.parametrize("name", ["stocks/as_traded", "etf/etf", "stocks/small_cap"])
def test_sound_files_need_nothing_corrected(shared_data, name):
    market = tb.load(shared_data / f"{name}.parquet")
    assert kinds(market, "fault") == kinds(market, "corrected") == []


def test_dhr_earns_a_few_percent_and_real_crashes_are_traded(shared_data):
    market = tb.load(shared_data / "stocks/large_cap.parquet")
    assert [finding.symbol for finding in found(market, "corrected")] == ["DHR"]
    assert earned_on(market, "DHR", "2016-07-05") == pytest.approx(0.0364, abs=1e-4)
    assert earned_on(market, "OXY", "2020-03-09") == pytest.approx((12.51 + 0.79) / 26.86 - 1)
    assert not found(market, "fault")
    aig = tb.load(shared_data / "stocks/as_traded.parquet", symbols="AIG")
    assert earned_on(aig, "AIG", "2008-09-15") == pytest.approx(-0.608, abs=1e-3)


def test_dhrs_false_gain_stops_a_run_on_adj_close(shared_data, workspace):
    table = pd.read_parquet(shared_data / "stocks/large_cap.parquet").drop(columns="dividend")
    market = tb.load(table)
    assert [finding.symbol for finding in found(market, "fault")] == ["DHR"]
    add_lines(workspace, market, 0)
    assert earned_on(tb.load(table), "DHR", "2016-07-05") == pytest.approx(0.0364, abs=1e-4)


def test_adx_has_no_false_premium_tick_or_loss(shared_data):
    market = tb.load(shared_data / "cef/cef_price_nav.parquet", symbols="ADX")
    premium = (market.table() / market.table("nav")).ADX - 1
    assert premium[:"2000-10-20"].count() > 360 and premium[:"2000-10-20"].max() < 0
    assert np.isnan(premium["1999-05-28"])
    assert earned_on(market, "ADX", "2000-10-20") == pytest.approx(25.13 * 1.5 / 36.94 - 1)
    assert np.abs(earned(market) - 1).max() < 0.15


@pytest.mark.parametrize(
    ("name", "file", "priced"),
    [
        ("asset_classes", "etf/etf", 12),
        ("closed_end_funds", "cef/cef_price_nav", 6),
        ("large_caps", "stocks/large_cap", 124),
        ("small_caps", "stocks/small_cap", 94),
    ],
)
def test_the_shipped_universes_fit_the_real_files(shared_data, repository, name, file, priced):
    path = repository / "research" / "universes" / f"{name}.toml"
    market = tb.load(shared_data / f"{file}.parquet", universe=path)
    assert market.table().count().gt(0).sum() == priced
    known = pd.read_csv(shared_data / "cef/nav_tickers.csv", index_col="Fund").NAV
    assert all(
        known.get(fund, nav) == nav for fund, nav in read_universe(path, here()).nav_tickers.items()
    )


def test_real_membership_hides_a_name_until_it_joins(shared_data):
    spells = shared_data / "membership/sp500_ticker_start_end.csv"
    market = tb.load(shared_data / "stocks/large_cap.parquet", membership=spells)
    member = pd.DataFrame(market.members, market.index, market.symbols)
    joined = pd.read_csv(spells, index_col="ticker").start_date.UBER
    assert str(member.UBER.idxmax().date()) == joined and not member.SPY.any()
    assert "have no prices" in found(market, "note")[-1].message
    assert market.may_be_survivors(market.dates[0])


def test_the_list_with_leavers_runs_and_says_each_kind_of_finding_once(shared_data):
    market = tb.load(shared_data / "stocks/sp500_with_leavers.parquet", cash_rate=0)
    run = tb.backtest("equal_weight", market, cost_bps=0)
    assert run.summary["strategy"]["growth"] == pytest.approx(0.137, abs=0.002)
    assert len(run.notes) < 20 and sum("2017-11-08" in x.message for x in market.findings) == 1
    assert not market.may_be_survivors(market.dates[0])


def test_ken_frenchs_portfolios_earn_their_returns_saturdays_included(shared_data):
    path = shared_data / "portfolios/10_Industry_Portfolios_Daily.csv"
    market = tb.load(path, prices="percent_returns")
    market.require_sound()
    growth = (1 + pd.read_csv(path, index_col=0)[1:] / 100).prod()
    assert market.close[-1] / market.close[0] == pytest.approx(growth.to_numpy())


def test_the_shipped_bill_rates_are_the_feds_monthly_averages(shared_data, repository, workspace):
    make = runpy.run_path(repository / "tools" / "make_bills.py")["monthly_averages"]
    made = make(shared_data / "macro/TB3MS.csv", shared_data / "macro/DTB3.csv")
    assert (bill_rates(workspace) * 100).to_dict() == pytest.approx(made.to_dict())
    # Where both files have a month, the daily rates average to the published figure.
    daily = tb.load_rates(shared_data / "macro/DTB3.csv", percent=False)
    assert (daily.resample("ME").mean() - made).abs().max() < 0.011
