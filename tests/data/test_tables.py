import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tarebook as tb
from tarebook.data.files import reader
from tarebook.data.files.reader import read_table
from tarebook.errors import DataError
from tarebook.tables.cells import days, numbers, times
from tests.markets import eventful

CLEAN = "date,symbol,close\n2021-03-12,NA,1200.5\n2021-03-15,NA,1201.25\n2021-03-15,TRUE,3.125\n"
EXPECTED = {"NA": [1200.5, 1201.25], "TRUE": [np.nan, 3.125]}
HEADER, *ROWS = CLEAN.splitlines(keepends=True)


def saved(text, name="prices.csv"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


def assert_clean(market):
    assert market.dates.astype(str).tolist() == ["2021-03-12", "2021-03-15"]
    np.testing.assert_equal(market.table().to_dict("list"), EXPECTED)


SPELLINGS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";").replace(".", ","),
    "grouped by points": CLEAN.replace(",", ";").replace(".", ",").replace("120", "1.20"),
    "tabs": CLEAN.replace(",", "\t"),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "capitals": CLEAN.upper(),
    "other names": " Timestamp , Ticker , Close/Last\n" + "".join(ROWS),
    "blank rows": "\n" + CLEAN.replace("\n", "\n,,\n\n"),
    "title": "My prices, saved 2021\nSource:,a vendor\n\n" + CLEAN,
    "footer": CLEAN + "\nCopyright 2021 A Vendor\n",
    "newest first": HEADER + ROWS[1] + ROWS[2] + ROWS[0],
    "repeated row and header": CLEAN + HEADER + ROWS[0],
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "dollars": CLEAN.replace("1200.5", '"$1,200.50"').replace("1201.25", "1.20125K"),
    "month first": CLEAN.replace("2021-03-12", "3/12/2021").replace("2021-03-15", "03/15/21"),
    "day first": CLEAN.replace("2021-03-12", "12.03.2021").replace("2021-03-15", "15.03.2021"),
    "month names": CLEAN.replace("2021-03-12", "12-Mar-21").replace("2021-03-15", '"Mar 15, 2021"'),
    "offsets": CLEAN.replace("-12,", "-12 00:00:00+09:00,").replace("-15,", "-15T23:00-05:00,"),
    "compact": CLEAN.replace("-", ""),
    "excel serials": CLEAN.replace("2021-03-12", "44267").replace("2021-03-15", "44270.0"),
    "unix": CLEAN.replace("2021-03-12", "1615559400").replace("2021-03-15", "1615815000000"),
    "wide": "Prices\nDay,NA,TRUE,Remarks\n2021-03-12,1200.5,n/a,fine\n2021-03-15,1201.25,3.125,\n",
    "wide, counted": ",date,NA,TRUE\n0,2021-03-12,1200.5,\n1,2021-03-15,1201.25,3.125\n",
    "wide, counted, any heading": ",index,NA,TRUE\n0,2021-03-12,1200.5,\n"
    "1,2021-03-15,1201.25,3.125\n",
    "counted from far on": ",symbol,time,close\n44000,NA,2021-03-12,1200.5\n"
    "44001,NA,2021-03-15,1201.25\n44002,TRUE,2021-03-15,3.125\n",
    "wide, set in": ",,,NA,TRUE\n,,2021-03-12,1200.5,#N/A N/A\n,,2021-03-15,1201.25,3.125\n",
    "full width": CLEAN.replace("12", "\uff11\uff12"),
    "run together": CLEAN.replace("2021-03-12", "12mar2021").replace("2021-03-15", "15MAR2021"),
    "serials with times": CLEAN.replace("2021-03-12", "44267.6667").replace(
        "2021-03-15", "44270.9"
    ),
    "yfinance": "Price,Close,Close\nTicker,NA,TRUE\nDate,,\n2021-03-12,1200.5,\n"
    "2021-03-15,1201.25,3.125\n",
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_file_as_people_save_it_reads_as_the_clean_one(spelling):
    assert_clean(tb.load(saved(SPELLINGS[spelling])))


def test_excel_parquet_and_gzip_read_as_the_clean_file():
    frame = pd.read_csv(saved(CLEAN), parse_dates=["date"], keep_default_na=False)
    with pd.ExcelWriter("prices.xlsx") as book:
        pd.DataFrame(["A title"]).to_excel(book, sheet_name="About", header=False, index=False)
        frame.to_excel(book, sheet_name="Prices", startrow=2, startcol=1, index=False)
    frame.to_parquet("prices.parquet")
    frame.set_index(["symbol", "date"]).to_parquet("indexed.parquet")
    saved(gzip.compress(CLEAN.encode()), "prices.csv.gz")
    for name in ("prices.xlsx", "prices.parquet", "indexed.parquet", "prices.csv.gz"):
        assert_clean(tb.load(name))


@pytest.mark.parametrize("two_levels", [False, True])
def test_a_wide_table_is_found_anywhere_on_its_sheet(two_levels):
    frame = tb.load(saved(CLEAN)).table().rename_axis(None)
    if two_levels:
        frame = pd.concat({"Close": frame, "Open": frame}, axis=1).rename_axis("Date")
    frame.to_excel("prices.xlsx", startrow=3, startcol=2)
    assert_clean(tb.load("prices.xlsx"))


def test_numbers_saved_by_pandas_come_back_bit_for_bit():
    frame = eventful(60, 3)
    for options in ({}, {"sep": ";", "decimal": ","}):
        frame.to_csv("prices.csv", **options)
        assert tb.load("prices.csv").fingerprint == tb.load(frame).fingerprint


@pytest.mark.parametrize("ticker", ["TIME", "TIC", "VOL", "NAME"])
def test_a_ticker_that_could_name_a_field_stays_a_ticker(ticker):
    frame = pd.DataFrame({"A": [1.5], ticker: [2.5]}, pd.to_datetime(["2021-03-01"]))
    assert tb.load(saved(frame.to_csv())).symbols == tb.load(frame).symbols == ("A", ticker)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\ndate,A\n01/01/2021,1\n03/01/2021,2\n", "row 5.*'03/01/2021' could be day-first"),
        ("date,A\n21-03-01,1\n21-03-02,2\n", "could be day-first"),
        ("date,A\n13/01/2021,1\n14/01/2021,1\n01/15/2021,2\n", "row 4.*is not a date"),
        ("date,A\n2021-02-30,1\n", "row 2.*is not a date"),
        ("date,A\n2021-03-01,1\n,2\n", "row 3.*has no date"),
        ("date;A\n2021-03-01;1,234\n", "row 2.*decimal or a thousands comma"),
        ("date,A\n2021-03-01,1.5\n2021-03-02,about 2\n", "row 3, column A: 'about 2' is not"),
        ("date,A\n2021-03-01,1.5\n2021-03-02,\u0662\n", "row 3.*is not a number"),
        ("date,A,B\n2021-03-01,1.5,#REF!\n", "row 2, column B: '#REF!' is not"),
        ("date;A\n2021-03-01;995\n2021-03-02;1.010\n", "row 3.*decimal or a thousands point"),
        ("\n2021-03-01,1.5,7\n2021-03-02,1.6,8\n", "row 2 has values, and no headings"),
        ("date,A\n2021-03-01,999.5\n2021-03-02,1,000.5\n", "row 3 has a value under no heading"),
        (CLEAN + "2021-03-12,NA,1200.6\n", "NA: rows 2 and 5 .* 2021-03-12.*Delete"),
        (CLEAN + "2021-03-16,,1\n", "row 5, has no symbol"),
        ("date,A,A\n2021-03-01,1,2\n", "two columns called A"),
        ("date,close,Close\n2021-03-01,1,2\n", "needs one close column and has 2"),
        ("date,open,high,low\n2021-03-01,1,2,1\n", "needs one close column and has 0"),
        ("date,remark\n2021-03-01,hello\n", "no column of numbers"),
        ("Price,Close,Open\nTicker,A,B\nDate,,\n2021-03-01,1,2\n", "needs one close column"),
        (HEADER, "no rows"),
        ("", "empty"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.encode("utf-16-le"), "not UTF-8"),
    ],
)
def test_what_cannot_be_read_names_the_file_and_the_cause(text, message):
    with pytest.raises(DataError, match=f"prices.csv.*{message}"):
        tb.load(saved(text))


@pytest.mark.parametrize("name", ["a.parquet", "a.xlsx", "a.xls", "a.csv.gz"])
def test_a_file_that_is_not_what_its_name_says_is_refused(name):
    with pytest.raises(DataError, match=f"Cannot read {name}"):
        read_table(saved(CLEAN, name))


def test_files_are_refused_only_past_the_limits(monkeypatch):
    pd.read_csv(saved(CLEAN)).to_parquet("prices.parquet")
    for limit, size, name in (
        ("MAX_CELLS", 9, "prices.parquet"),
        ("MAX_FILE_BYTES", len(CLEAN), "prices.csv"),
    ):
        monkeypatch.setattr(reader, limit, size)
        assert len(read_table(name)) == 3
        monkeypatch.setattr(reader, limit, size - 1)
        with pytest.raises(DataError, match="over the limit"):
            read_table(name)
        monkeypatch.setattr(reader, limit, 10 * size)


def test_a_point_groups_thousands_where_another_column_has_decimal_commas():
    table = read_table(saved("date;close;volume\n2021-03-01;10,5;1.234\n"))
    assert numbers(table["volume"], "here").tolist() == [1234]


def test_numbers_as_vendors_write_them():
    written = pd.Series(["(1.5)", "\u22122", "5%", "1.5M", "2b", "1e-3", ".", "1 000.5"])
    np.testing.assert_equal(
        numbers(written, "here"), [-1.5, -2, 5, 1.5e6, 2e9, 1e-3, np.nan, 1000.5]
    )


def test_a_month_is_its_last_day_and_a_short_year_is_not_far_ahead():
    assert days(pd.Series(["202002", "2021-02"]), "here").astype(str).tolist() == [
        "2020-02-29",
        "2021-02-28",
    ]
    assert str(days(pd.Series(["1/31/62"]), "here")[0]) == "1962-01-31"
    assert (
        str(days(pd.Series(pd.period_range("2020-02", periods=1, freq="M")), "")[0]) == "2020-02-29"
    )


def test_times_keep_their_zone_or_their_lack_of_one():
    zoned = times(pd.Series(["2024-01-02 10:00-05:00", "2024-01-02T16:00:00Z"]), "here")
    assert zoned.tolist() == [pd.Timestamp(f"2024-01-02 {hour}:00Z") for hour in (15, 16)]
    assert times(pd.Series(["1704207600"]), "here")[0] == zoned[0]
    assert times(pd.Series([45293.375]), "here")[0] == pd.Timestamp("2024-01-02 09:00")
    assert times(pd.Series(zoned), "here").equals(zoned)
    assert times(pd.Series(["13/01/2024 4:30 PM"]), "here")[0] == pd.Timestamp("2024-01-13 16:30")
    with pytest.raises(DataError, match=r"row 1.*no time zone"):
        times(pd.Series(["2024-01-02 10:00Z", "2024-01-02 11:00"]), "here")
    with pytest.raises(DataError, match="is not a time"):
        times(pd.Series(["2024-01-02 25:00"]), "here")


def test_times_in_utc_may_fall_on_a_sunday_and_on_no_friday():
    written = ["2024-01-07T12:00Z", "2024-01-08T12:00Z"]
    assert times(pd.Series(written), "here").tolist() == list(map(pd.Timestamp, written))


@given(st.lists(st.floats(1e-3, 1e7), min_size=1, max_size=5), st.booleans(), st.booleans())
def test_grouped_numbers_survive_either_convention(values, european, titled):
    cells = [f"{value:,.4f}" for value in values]
    cells = [cell.translate(str.maketrans(",.", ".,")) if european else cell for cell in cells]
    mark = ";" if european else ","
    rows = "".join(f'x{mark}"{cell}"\n' for cell in cells)
    table = read_table(saved("A title\n" * titled + f"name{mark}value\n{rows}"))
    assert numbers(table["value"], "here").tolist() == [round(value, 4) for value in values]


def test_a_ticker_that_spells_a_field_is_a_ticker_among_tickers():
    tickers = ["LAST", "LOW", "KO", "PEP", "BRK-B"]
    assert tb.load(saved(f"DATE,{','.join(tickers)}\n2021-03-12,1,2,3,4,5\n")).symbols == (
        *tickers,
    )
    bar = tb.load(saved("DATE,LAST,LOW,CHG\n2021-03-12,3,2,1\n", "KO.csv"))
    assert bar.table().to_dict("list") == {"KO": [3]}


def workbook(**sheets):
    with pd.ExcelWriter("prices.xlsx") as book:
        for name, closes in sheets.items():
            pd.DataFrame({"Date": ["2021-03-12", "2021-03-15"], "Close": closes}).to_excel(
                book, sheet_name=name, index=False
            )
    return "prices.xlsx"


def test_a_workbook_may_have_a_sheet_for_each_symbol():
    assert_clean(tb.load(workbook(**EXPECTED)))
    assert tb.load(workbook(ko=[1, 2], pep=[3, 4]), symbols=["PEP", "KO"]).close[0].tolist() == [
        3,
        1,
    ]
    with pytest.raises(DataError, match="sheets ko, pep"):
        read_table("prices.xlsx")


@pytest.mark.parametrize("names", [("Sheet1", "Sheet2"), ("2020", "2021")])
def test_sheets_that_may_be_parts_of_one_history_are_not_taken_for_symbols(names):
    with pytest.raises(DataError, match="Name each sheet by its symbol"):
        tb.load(workbook(**dict.fromkeys(names, (1, 2))))


def test_a_workbooks_broken_formula_is_not_a_missing_price():
    with pytest.raises(DataError, match="sheet B, row 3, column close: '#REF!'"):
        tb.load(workbook(A=[1, 2], B=[1, "#REF!"]))


@pytest.mark.parametrize("absurd", ["1e-320", "1e300"])
def test_a_price_that_would_overflow_is_set_aside(absurd):
    market = tb.load(saved(f"date,A\n2021-03-01,2\n2021-03-02,{absurd}\n2021-03-03,2\n"))
    np.testing.assert_equal(market.close[:, 0], [2, np.nan, 2])
