import numpy as np
import pandas as pd
import pytest

import tarebook as tb
from tarebook.errors import DataError
from tarebook.market import saved
from tests.data.loading import found
from tests.markets import eventful, wide

TABLE = eventful(120, 4, splits=0.02)


def full_market(calendar="XNYS"):
    closes = TABLE.pivot(index="date", columns="symbol", values="close")
    spells = pd.DataFrame({"symbol": [*closes, "GONE"], "start": "2019-02-01", "end": None})
    scores = {"each": closes, "all": closes.S000}
    options = {
        "sectors": {"S000": "Oil"},
        "as_of": "2018-12-31",
        "cash_rate": 0.02,
        "simulated": True,
    }
    return tb.load(TABLE, calendar=calendar, membership=spells, scores=scores, **options)


@pytest.mark.parametrize("calendar", ["XNYS", "data"])
def test_a_saved_market_loads_as_the_same_market(calendar):
    market = full_market(calendar).select(["S002", "S000", "S001"])
    market.save("market.parquet")
    again = tb.load("market.parquet")
    for name in ("fingerprint", "findings", "notes", "as_of", "rated", "unpriced_members"):
        assert getattr(again, name) == getattr(market, name)
    assert tb.backtest("equal_weight", again).nav.equals(tb.backtest("equal_weight", market).nav)


def test_the_first_format_still_opens_and_a_newer_one_is_refused(repository, monkeypatch):
    market = tb.load(repository / "tests" / "fixtures" / "market_v1.parquet")
    assert (market.total_return().A.tolist(), market.cash_rate[-1]) == ([10, 10, 11], 0.02)
    monkeypatch.setattr(saved, "FORMAT", 0)
    with pytest.raises(DataError, match="newer tarebook"):
        tb.load(repository / "tests" / "fixtures" / "market_v1.parquet")


def test_a_saved_market_that_was_edited_is_checked_again():
    tb.load(wide(A=[10, 10, 10, 10])).save("market.parquet")
    table = pd.read_parquet("market.parquet")
    table.iloc[1, 0] = 1000
    for edited in (table, table[:3]):
        edited.to_parquet("edited.parquet")
        assert found(tb.load("edited.parquet"), "fault")


def test_prices_as_traded_cannot_be_reloaded_as_if_they_were_returns():
    market = tb.load(eventful(400, 2, gaps=False, splits=0.02))
    with pytest.raises(DataError, match=r"Use market\.total_return\(\)"):
        tb.load(market.table(), prices="total_return")
    market.table().to_csv("closes.csv")
    with pytest.raises(DataError, match="split that the data does not list"):
        tb.load("closes.csv", prices="total_return").require_sound()
    np.testing.assert_allclose(tb.load(market.total_return()).close, market.total_return())
    with pytest.raises(DataError, match=r"must end in \.parquet"):
        market.save("market.csv")
    with pytest.raises(DataError, match="no 'vix'"):
        market.table("vix")
