"""Files from other vendors and markets load right, or are refused by name."""

import ast
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tarebook as tb
from tarebook.data.files import reader
from tarebook.errors import DataError
from tests.data.loading import add_lines, earned, found, held, kinds, sessions
from tests.markets import eventful, long, random_walks, wide

BARS = eventful(150, 1, gaps=False, splits=0).set_index("date")
GERMAN = {"open": "Erster", "high": "Hoch", "low": "Tief", "close": "Schlusskurs"}


@pytest.mark.parametrize(
    ("headings", "why"),
    [
        (GERMAN | {"volume": "Stuecke"}, "Stuecke looks like a volume"),
        (GERMAN, "move as one price"),
        ({name: heading.upper() for name, heading in GERMAN.items()}, "move as one price"),
        ({"close": "Schlusskurs", "open": "Erster"}, "move as one price"),
        ({"close": "FECHO", "volume": "QTD"}, "QTD looks like a volume"),
        ({"close": "Último", "change": "Var%"}, "Var% is often negative"),
        ({"id": "股票代码", "close": "收盘"}, "股票代码 looks like a volume or an id"),
        ({"code": "Papel", "close": "Fechamento"}, "is not a number"),
    ],
)
def test_one_securitys_columns_are_refused_with_the_line_that_loads_them(headings, why):
    table = BARS.assign(change=BARS.close.pct_change(), id=600519, code="PETR4")[list(headings)]
    table.rename(columns=headings).rename_axis("Datum").to_csv("ABC.csv", sep=";", decimal=",")
    with pytest.raises(DataError, match=why) as refusal:
        tb.load("ABC.csv")
    line = ast.literal_eval(re.search(r"columns=(\{.*?\})", str(refusal.value))[1])
    market = tb.load("ABC.csv", columns=line | {headings["close"]: "close", "Datum": "date"})
    assert market.table().to_dict("list") == {"ABC": BARS.close.tolist()}


def test_a_long_table_under_unknown_headings_asks_which_column_names_the_symbols():
    table = (
        wide(AA=[1, 2, 3], BB=[4, 5, 6])
        .rename_axis(columns="Titel")
        .stack()
        .reset_index(name="Kurs")
    )
    with pytest.raises(DataError, match="If a column names the symbols, say so with columns="):
        tb.load(table)
    market = tb.load(table.assign(close=7), columns={"titel": "ticker", "KURS": "Close"})
    assert market.close.tolist() == [[1, 4], [2, 5], [3, 6]]
    for columns, message in (
        ({"Kurs": "price level"}, "Choose from"),
        ({"Preis": "close"}, "no heading Preis"),
    ):
        with pytest.raises(DataError, match=message):
            tb.load(table, columns=columns)


def test_even_a_few_bars_under_unknown_headings_are_no_symbols():
    with pytest.raises(DataError, match="move as one price"):
        tb.load(BARS[list(GERMAN)][:4].rename(columns=GERMAN))
    with pytest.raises(DataError, match="GVKEY looks like a volume or an id"):
        tb.load(pd.DataFrame({"GVKEY": 12345, "PRCCD": BARS.close}))


def test_securities_that_move_together_are_still_securities():
    twins = pd.DataFrame({"GOOG": BARS.close, "GOOGL": BARS.open})
    assert tb.load(twins).symbols == ("GOOG", "GOOGL")
    assert tb.load(twins.add_prefix("Fund "), symbols=["Fund GOOG"]).symbols == ("Fund GOOG",)
    for seed in range(20):
        assert len(tb.load(random_walks(40, 2 + seed % 4, seed).add_prefix("Fund ")).symbols) > 1


CRSP = """PERMNO,date,TICKER,PRC,VOL,RET,DLRET
11111,2024-04-15,AAA,50,9000,C,
11111,2024-04-16,AAA,50,9000,0,
11111,2024-04-17,AAA,49,9000,0,
11111,2024-04-18,BBB,-49,0,0,
11111,2024-04-19,BBB,26.95,9000,0.1,
22222,2024-04-15,BBB,10,9000,-66,
22222,2024-04-16,BBB,10,9000,0,
22222,2024-04-17,BBB,9,9000,-0.1,
22222,2024-04-18,BBB,,-99,,-0.3
"""


def test_a_crsp_extract_earns_its_returns_by_permno_and_keeps_prices_as_traded():
    Path("crsp.csv").write_text(CRSP)
    market = tb.load("crsp.csv")
    assert market.table()["11111"].tolist() == [50, 50, 49, 49, 26.95]
    # A dividend of 1, a midpoint under a new ticker, and then a gain on the day of a split.
    assert held(market, "11111")["total_return"] == pytest.approx(0.1)
    assert held(market, "22222")["total_return"] == pytest.approx(0.9 * 0.7 - 1)
    table = pd.read_csv("crsp.csv").astype({"PERMNO": float})
    newer = table.rename(columns={"date": "DlyCalDt", "PRC": "DlyPrc", "RET": "DlyRet"})
    for source in (table.set_index(["PERMNO", "date"]), newer):
        assert tb.load(source).fingerprint == market.fingerprint
    returns = tb.load(table.drop(columns="PRC")).total_return()
    assert (returns.ffill().iloc[-1] / returns.iloc[0]).tolist() == pytest.approx([1.1, 0.63])


def test_a_crsp_delisting_return_compounds_with_that_rows_return_even_to_nothing():
    Path("crsp.csv").write_text(CRSP.replace("-0.1,", "-0.1,-1").replace(",-0.3", ",S"))
    assert held(tb.load("crsp.csv"), "22222")["total_return"] == pytest.approx(-1)


@pytest.mark.parametrize("column", [[np.nan, np.nan, -0.9], [-0.9] * 3, [0, 0, -0.9]])
def test_a_delisting_return_is_paid_once_however_its_column_is_filled(column):
    table = long(A={"close": [50, 50, 40], "delisting_return": column})
    assert tb.load(table).close.ravel().tolist() == pytest.approx([50, 50, 4])


def test_zeros_for_delisting_returns_excuse_no_bad_price():
    table = long(A={"close": [50, 51, 5_000, 50, 51], "delisting_return": 0})
    with pytest.raises(DataError, match="times those around them"):
        tb.load(table).require_sound()


def test_percentages_are_not_taken_for_fractions_beside_a_close():
    table = long(A={"close": [50, 51, 49.98], "ret": [np.nan, 2, -2]})
    with pytest.raises(DataError, match="percent_returns"):
        tb.load(table, prices="returns")


@pytest.mark.parametrize(
    ("step", "heading", "shares"), [("BME", "VOL", 9000), ("BME", "MthVol", 90), ("B", "VOL", 90)]
)
def test_only_crsps_old_monthly_files_count_volume_in_hundreds(step, heading, shares):
    dates = pd.date_range("2020-01-01", periods=4, freq=step)
    table = pd.DataFrame({"PERMNO": 1, "date": dates, "PRC": 50, "RET": 0, heading: 90})
    both = pd.concat([table, table.assign(PERMNO=2)])
    assert (tb.load(both, calendar="data").fields["volume"] == shares).all()


def test_crsps_price_factor_gives_the_splits_when_there_are_no_returns():
    market = tb.load(wide(permno=1, prc=[60, 60, -30], cfacpr=[2, 2, 1]))
    assert (market.close.ravel().tolist(), earned(market).tolist()) == ([60, 60, 30], [1])


@pytest.mark.parametrize("more", [{"dividends": [0, 0, 1, 0]}, {"closeadj": 24}])
def test_sharadars_dividends_and_splits_are_earned_once(more):
    table = wide(close=[25, 25, 24, 24], closeunadj=[50, 50, 48, 24], **more)
    market = tb.load(table.assign(ticker="AAA", lastupdated="2024-05-01"))
    assert held(market, "AAA")["total_return"] == pytest.approx(0, abs=1e-9)
    assert market.actions.ratio[-1] == 2


def stooq(folder, name):
    folder.mkdir(parents=True, exist_ok=True)
    rows = [
        f"{name}.US,D,202404{day},000000,{day},{day + 1},{day - 1},{day},900,0" for day in (15, 16)
    ]
    header = "<TICKER>,<PER>,<DATE>,<TIME>,<OPEN>,<HIGH>,<LOW>,<CLOSE>,<VOL>,<OPENINT>"
    (folder / f"{name.lower()}.us.txt").write_text("\n".join([header, *rows]))


def test_a_folder_of_stooqs_text_files_loads_as_it_comes():
    stooq(Path("bulk/stocks/1"), "AAA")
    stooq(Path("bulk/stocks/2"), "BBB")
    Path("bulk/stocks/2/dead.us.txt").touch()
    market = tb.load("bulk")
    assert market.symbols == ("AAA.US", "BBB.US")
    assert "dead.us.txt" in found(market, "warning")[0].message


def test_a_stray_file_is_named_with_how_to_leave_it_out():
    stooq(Path("bulk"), "AAA")
    Path("bulk/README.txt").write_text("Where these came from")
    Path("bulk/sectors.csv").write_text("symbol,sector\nAAA,Energy\n")
    with pytest.raises(DataError, match=r"If sectors\.csv holds no prices.*underscore"):
        tb.load("bulk")
    Path("bulk/sectors.csv").rename("bulk/_sectors.csv")
    wide("2024-04-15", close=[1, 1]).to_csv("bulk/B.csv")
    assert tb.load("bulk").symbols == ("B", "AAA.US")


def test_a_table_of_returns_is_compounded_whatever_its_shape():
    prices = random_walks(30, 2)
    returns = prices.pct_change()
    tall = returns.rename_axis(columns="ticker").stack().reset_index(name="ret")
    for source, unit in (
        (returns, "returns"),
        (returns * 100, "percent_returns"),
        (tall, "returns"),
    ):
        market = tb.load(source, prices=unit)
        np.testing.assert_allclose(market.total_return(), 100 * prices / prices.iloc[0])
        assert market.findings == ()
    for undeclared in (returns, 1 + random_walks(60, 2).pct_change()):
        with pytest.raises(DataError, match='declare prices="returns"'):
            tb.load(undeclared)
    for wrong in (prices, returns * 100):
        with pytest.raises(DataError, match="looks like prices, running totals or percent"):
            tb.load(wrong, prices="returns")


def test_only_the_first_of_ken_frenchs_tables_is_read_and_his_missing_marks_are_no_loss():
    Path("french.csv").write_text(
        "  Average Value Weighted Returns -- Monthly\n,Food,Soda\n202001,1.00,-99.99\n"
        "202002,-2.00,-99.99\n202003,5.00,3.00\n\n  Average Equal Weighted Returns -- Monthly\n"
        ",Food,Soda\n202001,7.00,7.00\n"
    )
    market = tb.load("french.csv", prices="percent_returns", calendar="data")
    np.testing.assert_allclose(market.close.T, [[101, 98.98, 103.929], [np.nan, 100, 103]])


def test_two_rows_for_one_day_are_shown_in_full():
    table = pd.DataFrame({"date": ["2024-04-16"] * 2, "close": [31250.01, 31250.03]})
    with pytest.raises(DataError, match=r"31250\.01 and 31250\.03"):
        tb.load(table)


@pytest.mark.parametrize("code", ["XETR", "XTKS", "XLON"])
def test_stamps_in_utc_land_on_the_exchanges_own_day(code):
    days = sessions("2024-03-11", "2024-04-19", code)
    table = pd.DataFrame({"A": 100.0 + np.arange(len(days))}, days)
    stamped = table.tz_localize(tb.load(table, calendar=code).calendar.zone).tz_convert("UTC")
    stamped.to_csv("utc.csv")
    seconds = stamped.set_axis(stamped.index.as_unit("s").asi8).rename_axis("timestamp")
    for source in (stamped, "utc.csv", seconds, table.tz_localize("UTC")):
        assert tb.load(source, calendar=code).table().A.to_dict() == table.A.to_dict()
    assert (
        tb.load(table, calendar=code, scores={"x": stamped})
        .table("x")
        .equals(tb.load(table, calendar=code).table())
    )


@pytest.mark.parametrize("code", ["XNYS", "data"])
def test_stamps_that_are_a_day_early_on_the_given_calendar_are_refused(code):
    days = sessions("2024-02-05", "2024-02-16", "XETR").tz_localize("Europe/Berlin")
    with pytest.raises(DataError, match="a day early"):
        tb.load(pd.Series(1.0, days.tz_convert("UTC")), calendar=code)


@pytest.mark.parametrize("factor", [100, 0.01])
@pytest.mark.parametrize("wrong", [slice(0, 3), slice(3, 6), slice(4, 5)])
def test_dividends_that_change_their_unit_stop_the_run_until_they_are_corrected(
    workspace, factor, wrong
):
    paid = np.arange(80) % 12 == 11
    close = 100 * 0.998 ** paid.cumsum()
    dividend = paid * close * 0.002 / 0.998
    dividend[np.flatnonzero(paid)[wrong]] *= factor
    table = wide(close=close, dividend=dividend)
    assert kinds(tb.load(table), "fault") == ["false dividend"]
    add_lines(workspace, tb.load(table), 0)
    assert earned(tb.load(table)) == pytest.approx(1)


def test_a_small_split_that_is_already_in_the_closes_is_not_earned(workspace):
    table = wide(close=100 + np.arange(40) % 2 / 10, split=np.where(np.arange(40) == 20, 1.1, 1))
    assert kinds(tb.load(table), "fault") == ["split"]
    add_lines(workspace, tb.load(table), 0)
    assert earned(tb.load(table)) == pytest.approx(1, abs=0.002)


def test_a_halving_is_a_crash_if_the_volume_does_not_follow_it():
    halved = np.where(np.arange(80) < 40, 1, 0.5)
    close = (100 + np.arange(80) % 2 / 10) * halved
    assert kinds(tb.load(wide(close=close, volume=1000 / halved)), "fault") == ["split"]
    assert not found(tb.load(wide(close=close, volume=1000)), "fault")
    assert not found(tb.load(wide(close=close), prices="total_return"), "fault")


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text,
        lambda text: text + "Copyright 2021 A Vendor,,,,,,,,,\n,,,,,,,,,\n",
        lambda text: text + text,
        lambda text: text.replace("\n", "\r\n") + "\r\n",
        lambda text: "A title,of,ten,cells,,,,,,\n" + text,
    ],
)
def test_a_long_tidy_file_reads_as_a_short_one_would(change):
    table = eventful(reader.HEAD_ROWS, 3, gaps=False)
    Path("prices.csv").write_text(change(table.to_csv(index=False)))
    assert tb.load("prices.csv").fingerprint == tb.load(table).fingerprint


def test_a_bad_cell_far_down_a_tidy_file_is_named_by_its_row():
    table = random_walks(2 * reader.HEAD_ROWS, 2).astype(object)
    table.iloc[-1, 1] = "about 2"
    table.to_csv("prices.csv")
    with pytest.raises(DataError, match=f"row {len(table) + 1}, column S001: 'about 2'"):
        tb.load("prices.csv")


def test_running_out_of_memory_is_a_message(monkeypatch):
    monkeypatch.setattr(pd, "read_csv", lambda *_, **__: np.empty(1 << 58))
    with pytest.raises(DataError, match="not enough memory"):
        tb.load("sample")
