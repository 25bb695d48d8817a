import pickle

import numpy as np
import pandas as pd

from tarebook.display import as_cells, formatted

SUMMARY = pd.DataFrame(
    {"strategy": [0.1505455, 1234567.8], "equal_weight": [np.nan, -5.0]}, ["growth", "final_nav"]
)


def test_measures_show_with_sign_unit_and_period_and_stay_numbers():
    table = formatted(SUMMARY)
    assert str(table).split("\n") == [
        "                 strategy equal weight",
        "Growth a year     +15.05%          n/a",
        "Final NAV      $1,234,568          -$5",
    ]
    assert "<td>+15.05%</td>" in table._repr_html_()
    assert table.strategy.growth == table.loc["growth", "strategy"] == 0.1505455
    assert table.to_csv() == SUMMARY.to_csv()


def test_selecting_keeps_the_formats_and_arithmetic_drops_them():
    table = formatted(SUMMARY, {"growth": "{:.0%}"})
    selected = [table.T, table.strategy, table.head(1), table.sort_values("strategy").tail(2)]
    for same in [*selected, pickle.loads(pickle.dumps(table))]:
        assert " 15%" in repr(same)
    assert "%" not in repr(table * 100) + repr(table.cumsum()) + repr(table.strategy.rank())


def test_a_rule_or_a_fund_that_is_named_like_a_measure_does_not_take_its_format():
    compared = pd.DataFrame({"volatility": [0.1, 1.5]}, ["growth", "sharpe"])
    assert as_cells(compared).volatility.tolist() == ["+10.00%", "1.50"]
    held = pd.DataFrame({"weight": [0.5], "shares": [12.0]}, ["growth"])
    assert as_cells(held).loc["growth"].tolist() == ["50.0%", "12.00"]


def test_cells_of_every_kind_are_text_and_markup_is_not_rendered():
    row = {"day": pd.Timestamp("2021-03-01"), "met": True, "n": 2021, "x": 1234.567, "s": "<b>"}
    table = formatted(pd.DataFrame([row]))
    assert as_cells(table).iloc[0].tolist() == ["2021-03-01", "yes", "2021", "1,234.57", "<b>"]
    assert "<b>" not in table._repr_html_()
    assert as_cells(pd.Series([0.5]), "{:.0%}").iloc[0, 0] == "50%"
