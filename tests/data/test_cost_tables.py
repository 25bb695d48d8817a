from pathlib import Path

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import tarebook as tb
from tarebook.data.costs.cost_tables import cost_path, read_costs, write_costs
from tarebook.errors import DataError
from tests.markets import wide


def read(text):
    Path("costs.csv").write_text(text)
    return read_costs("costs.csv").to_dict()


@pytest.mark.parametrize(
    "text",
    [
        "symbol,cost_bps\nNA,2.5\nTRUE,0\ndefault,9\n",
        "My costs\n\nTicker;Cost bps;note\nNA;2,5;x\n\nTRUE ;0;y\nNA;2,5;z\nDefault;9;w\n",
    ],
)
def test_a_table_as_people_save_it(text):
    assert read(text) == {"NA": 2.5, "TRUE": 0, "default": 9}


def test_an_accent_saved_apart_is_spelled_as_in_the_prices():
    assert read("symbol,cost_bps\nNestle\u0301,2\n") == {"Nestl\u00e9": 2}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("A,1\nB,-1", "row 3: .*needs a cost_bps"),
        ("A,10000", "row 2: .*needs a cost_bps"),
        ("A,1\nB,", "row 3: .*needs a cost_bps"),
        ("A,1\n,2", "row 3: .*has no symbol"),
        ("A,1\nA,2", "row 3: .*second cost"),
        ("A,0.05%", "row 2: .*percent"),
    ],
)
def test_a_wrong_row_is_named(rows, message):
    with pytest.raises(DataError, match=message):
        read(f"symbol,cost_bps\n{rows}\n")


@given(st.text('AB,;\n.-1 e"', max_size=25))
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_any_text_gives_valid_costs_or_a_clear_error(text):
    try:
        assert all(
            symbol and cost >= 0 for symbol, cost in read(f"symbol,cost_bps\n{text}").items()
        )
    except DataError as error:
        assert "costs.csv" in str(error)


def test_a_written_table_is_charged_by_a_backtest_and_a_recharge(workspace):
    table = pd.DataFrame({"cost_bps": [10.0, 50.0]}, pd.Index(["A", "B"], name="symbol"))
    write_costs(table, cost_path("mine"))
    assert (workspace.research / "costs" / "mine.csv").is_file()
    market = tb.load(wide(A=[10, 10, 10], B=[20, 20, 20]), cash_rate=0)

    def rule(view):
        return {"A": 0.5, "B": 0.25}

    # By hand: 10 bps of $50,000 and 50 bps of $25,000.
    run = tb.backtest(rule, market, cost_bps=read_costs("mine"))
    assert run.fills.cost.tolist() == pytest.approx([50, 125])
    recharged = tb.backtest(rule, market).recharge([read_costs("mine")])
    assert recharged.total_return.tolist() == pytest.approx([-0.00175])


def test_a_missing_table_says_how_to_make_one(workspace):
    with pytest.raises(DataError, match="tarebook data spreads"):
        read_costs("none")


@pytest.mark.parametrize(("symbol", "name"), [("=CMD()", "a.csv"), ("A", "a.xlsx")])
def test_no_formula_and_no_other_format_is_written(symbol, name):
    with pytest.raises(DataError):
        write_costs(pd.DataFrame({"cost_bps": [1]}, [symbol]), Path(name))
    assert not Path(name).exists()
