from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tarebook as tb
from tarebook.data.files import layouts
from tarebook.errors import DataError
from tests.data.loading import earned, found, kinds
from tests.markets import eventful, long, random_walks, wide

BAR = {"Close": 11.0, "Low": 9.0, "Open": 10.0, "High": 12.0}
DAY = pd.DatetimeIndex(["2021-03-01"])


def test_the_sample_says_what_it_is():
    market = tb.load("sample")
    assert market.close.shape == (8313, 20)
    [note] = found(market, "note")
    assert all(words in note.message for words in ("stale", "for examples only", "survivors"))
    assert not found(market, "fault") and not found(market, "corrected")
    early = [one.kind for one in market.findings if one.symbol == "RRC" and str(one.date) < "1991"]
    assert sorted(early) == ["jump", "stale price"]
    assert "price index" in tb.load("sample_index").findings[0].message
    assert tb.load("sample_factors").close.shape == (2264, 5)


@pytest.mark.parametrize(
    "columns",
    [
        pd.Index(BAR),
        pd.MultiIndex.from_product([BAR, ["A"]]),
        pd.MultiIndex.from_product([["A"], BAR]),
    ],
)
def test_one_bar_in_three_shapes(columns):
    market = tb.load(pd.DataFrame([list(BAR.values())], DAY, columns), symbols="A")
    assert market.symbols == ("A",)
    assert {name: cells.tolist() for name, cells in market.fields.items()} == {
        name.lower(): [[value]] for name, value in BAR.items()
    }


def test_every_shape_gives_the_same_market_in_the_users_order():
    table = wide(Z=[1, 1.1, 1.2], A=[5, 5.1, 5.2])
    stacked = table.stack()
    shapes = [
        table.reset_index(),
        table.iloc[::-1],
        table.set_axis(table.index.astype(str)),
        table.set_axis(table.index.date),
        table.tz_localize("Asia/Tokyo"),
        stacked,
        stacked.swaplevel(),
        stacked.rename_axis([None, None]).swaplevel().to_frame("Close"),
        stacked.rename_axis(["date", "Ticker"]).reset_index(name="close").set_index("Ticker"),
    ]
    market = tb.load(table)
    assert market.symbols == ("Z", "A")
    assert {tb.load(shape).fingerprint for shape in shapes} == {market.fingerprint}
    assert tb.load(table["A"]).symbols == ("A",)
    assert tb.load(table, symbols=["A", "Z"]).close[0].tolist() == [5, 1]


def test_tickers_that_look_like_fields_stay_tickers():
    assert tb.load(wide(OPEN=[1, 1], LOW=[2, 2], DAY=[3, 3])).symbols == ("OPEN", "LOW", "DAY")


def test_a_symbol_is_found_in_another_spelling():
    table = wide(**{"aapl": [1, 1], "BRK.B": [2, 2]})
    assert tb.load(table, symbols=["BRK-B", "AAPL"]).table().iloc[0].to_dict() == {
        "BRK-B": 2,
        "AAPL": 1,
    }


def test_a_symbol_is_found_in_a_market_too_in_another_spelling():
    assert tb.load(tb.load(wide(A=[1, 1], B=[2, 2])), symbols="b").symbols == ("B",)


def test_the_users_table_is_neither_changed_nor_shared():
    table = wide(A=[10, 0, 10, 11])
    market = tb.load(table)
    assert table.A.tolist() == [10, 0, 10, 11]
    table.iloc[0, 0] = 99
    assert market.close[0, 0] == 10 and not market.close.flags.writeable


def test_a_folder_is_a_file_a_symbol_and_each_has_its_own_basis(tmp_path):
    folder = tmp_path / "prices"
    folder.mkdir()
    wide(close=[90, 30], split=[0, 3]).to_csv(folder / "aaa.csv")
    wide(close=[20, 20, 21], split=[0, 2, 0]).to_parquet(folder / "BRK_B.parquet")
    (folder / "README.md").write_text("Not a table")
    market = tb.load(folder)
    assert market.source == "prices/"
    np.testing.assert_equal(
        market.table().to_dict("list"), {"BRK_B": [40, 20, 21], "aaa": [90, 30, np.nan]}
    )
    (folder / "broken.csv").write_text("")
    assert tb.load(folder, symbols=["AAA"]).symbols == ("AAA",)
    wide(aaa=[1, 1]).to_csv(folder / "broken.csv")
    with pytest.raises(DataError, match=r"aaa is in both .*aaa.csv and .*broken.csv"):
        tb.load(folder)


@pytest.mark.parametrize(
    ("name", "wanted", "symbol"),
    [
        ("HistoricalData_AAPL.csv", None, "AAPL"),
        ("aapl_us_d.csv", ["AAPL"], "AAPL"),
        ("SPY ETF Price History.csv", ["SPY"], "SPY"),
        ("my_AAPL.csv", None, "AAPL"),
        ("aapl_daily.csv", None, "aapl"),
        ("fund_a.csv", None, "fund_a"),
    ],
)
def test_a_file_names_its_one_symbol(tmp_path, name, wanted, symbol):
    wide(close=[1, 1]).to_csv(tmp_path / name)
    market = tb.load(tmp_path / name, symbols=wanted)
    assert (market.symbols, market.source) == ((symbol,), name)


def test_a_file_never_stands_in_for_another_symbol():
    wide(close=[1, 1]).to_csv("BRK_B.csv")
    for other in ("BRK", "B", "SPY"):
        with pytest.raises(DataError, match=f"no prices for {other}. It has BRK_B"):
            tb.load("BRK_B.csv", symbols=other)


def test_symbols_start_and_end_select_from_a_table_or_a_market():
    table = wide(A=[1, 1.1, 1.2, 1.3], B=[np.nan, 2, 2.1, 2.2])
    for source in (table, tb.load(table)):
        assert tb.load(source, symbols="B", end="2021-03-03").close.ravel().tolist() == [2, 2.1]
        assert tb.load(source, start="2021-03-04").close.tolist() == [[1.3, 2.2]]
    assert tb.load(tb.load(table, simulated=True)).simulated


def test_a_missing_day_is_named_and_is_no_holiday():
    market = tb.load(wide("2025-02-03", A=[10, 11, 12, 13, 14]).drop("2025-02-05"))
    assert len(market.dates) == 5 and np.isnan(market.close[2, 0])
    assert found(market, "warning")[0].message == (
        "A: 5 trading days were expected and 4 found. There is no price on 2025-02-05."
    )


def test_a_closed_day_is_set_aside_and_its_action_is_kept():
    dates = pd.to_datetime(["2021-03-04", "2021-03-05", "2021-03-06", "2021-03-08"])
    table = pd.DataFrame(
        {"close": [100, 100, 77, 49], "dividend": [0, 0, 2, 0], "split": [0, 0, 2, 0]}, dates
    )
    market = tb.load(table)
    assert market.close.ravel().tolist() == [100, 100, 49]
    assert "2021-03-06" in found(market, "warning")[0].message
    assert earned(market) == pytest.approx([1])


def test_a_mistyped_year_does_not_stretch_the_market():
    market = tb.load(
        pd.Series(
            {
                "1021-03-01": 1,
                "2021-03-02": 1,
                "2021-03-03": 1,
                "2201-03-04": 1,
                "2021-03-05": 1,
                "2021-03-08": 1,
            }
        )
    )
    assert market.dates[[0, -1]].astype(str).tolist() == ["2021-03-02", "2021-03-08"]
    assert "1021-03-01, 2201-03-04" in found(market, "warning")[0].message


def test_an_action_on_a_day_with_no_price_keeps_its_date():
    market = tb.load(long(A={"close": [100, 100, np.nan, 48], "dividend": [0, 0, 4, 0]}))
    assert (market.actions.row.tolist(), market.actions.cash.tolist()) == ([2], [4])


def test_a_finding_that_every_symbol_shares_is_said_once():
    [finding] = found(tb.load(wide(A=[1, np.nan, 1], B=[2, np.nan, 2])), "warning")
    assert finding.symbol is None and "2021-03-02" in finding.message


@pytest.mark.parametrize(("step", "per_year"), [("W-FRI", 52), ("ME", 12)])
def test_weekly_and_monthly_rows_need_their_own_calendar(step, per_year):
    table = pd.DataFrame({"A": np.linspace(10, 12, 30)}, pd.date_range("2020-01", None, 30, step))
    with pytest.raises(DataError, match='calendar="data"'):
        tb.load(table)
    market = tb.load(table, calendar="data")
    assert (len(market.dates), market.calendar.days_per_year) == (30, per_year)


def test_another_exchange_keeps_its_own_days():
    # Memorial Day in New York, and a working day in London.
    table = pd.DataFrame({"A": [1.0, 1.0]}, pd.to_datetime(["2022-05-27", "2022-05-30"]))
    assert len(tb.load(table, calendar="XLON").dates) == 2
    assert len(tb.load(table).dates) == 1


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (42, {}, "from a int"),
        ("nowhere.csv", {}, "no file or folder nowhere.csv"),
        (Path(), {}, "no CSV, Parquet or Excel"),
        (pd.DataFrame({"A": [1.0, 2.0]}), {}, "has no dates"),
        (pd.DataFrame({"A": [1.0]}, pd.to_datetime(["2021-03-06"])), {}, "on a trading day"),
        (pd.DataFrame([[1]], DAY, [["A"], ["Open"]]), {}, "one with a close"),
        (wide(A=[0.01, -0.02, -0.01]), {}, "not a price"),
        (wide(A=[1]), {"prices": "raw"}, "not one of as_traded"),
        (wide(A=[1]), {"columns": ["A"]}, "what each heading means"),
        (wide(A=[1]), {"symbols": []}, "empty list"),
        (wide(A=[1]), {"symbols": ["A", "B"]}, "no prices for B"),
        (wide(A=[1], B=[np.nan]), {"symbols": ["A", "B"]}, "no prices for B"),
    ],
)
def test_a_mistake_is_named(source, options, message):
    with pytest.raises(DataError, match=message):
        tb.load(source, **options)


@pytest.mark.parametrize(("limit", "size"), [("MAX_SYMBOLS", 5), ("MAX_VALUES", 50)])
def test_tables_are_refused_only_past_the_limits(monkeypatch, limit, size):
    monkeypatch.setattr(layouts, limit, size)
    assert tb.load(random_walks(10, 5)).close.size == 50
    monkeypatch.setattr(layouts, limit, size - 1)
    with pytest.raises(DataError, match="over the limit"):
        tb.load(random_walks(10, 5))


def test_more_symbols_than_one_block_keep_their_columns():
    table = random_walks(5, 130)
    assert np.array_equal(tb.load(table).close, table)


@pytest.mark.parametrize("seed", range(10))
def test_sound_data_is_left_exactly_as_it_is(seed):
    table = eventful(seed=seed)
    market = tb.load(table)
    assert kinds(market, "fault") == kinds(market, "corrected") == []
    for name in market.fields:
        given = table.pivot(index="date", columns="symbol", values=name).reindex(market.index)
        np.testing.assert_array_equal(market.fields[name], given)
