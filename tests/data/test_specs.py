from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import tarebook as tb
from tarebook.data.specs import load_market, load_plan, needs
from tarebook.data.universes import read_universe
from tarebook.errors import DataError, TarebookError
from tarebook.workspace.folders import here
from tests.data.loading import found, kinds
from tests.markets import wide

PRICES = wide(A=[10, 10, 11, 11, 11], B=[20, 20, 20, 25, 25], C=[5] * 5)
SPELLS = (
    "ticker,start_date,end_date\nA,,\nB,2021-03-04,\nGONE,2020-01-02,2021-03-02\nOLD,,1999-01-04\n"
)
SLEEVE = '\n[[sleeve]]\nrule = "equal_weight"\n'


@pytest.fixture
def write(workspace):
    def write(name, text):
        path = workspace.research / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        return path

    write("prices.csv", PRICES.to_csv())
    write("universes/spells.csv", SPELLS)
    write("universes/index.toml", 'membership = "spells.csv"')
    write("universes/funds.toml", '[sectors]\nBonds = ["B", "GONE"]\n[nav_tickers]\nB = "XBX"')
    return write


def test_a_name_is_neither_seen_nor_bought_before_it_joins(write):
    seen = []

    def rule(view):
        seen.append(view.close("B"))
        return {"A": 0.5, "B": 0.5}

    market = tb.load(PRICES, membership=write("spells.csv", SPELLS), cash_rate=0)
    run = tb.backtest(rule, market, every="day", cost_bps=0)
    np.testing.assert_equal(seen, [np.nan, np.nan, np.nan, 25])
    assert run.fills[run.fills.symbol == "B"].date.min() >= pd.Timestamp("2021-03-04")
    # The benchmark holds A alone through B's rise, and never C, which has no spell.
    assert run.benchmark.iloc[-1] == pytest.approx(110_000)
    assert "Of the 3 members from 2021-03-01 to 2021-03-05, 1 have no prices (GONE)" in " ".join(
        run.notes
    )


def test_a_name_may_have_several_spells_and_another_spelling():
    spells = pd.DataFrame(
        {"Symbol": "brk.b", "From": ["2021-03-01", "2021-03-05"], "To": ["2021-03-02", None]}
    )
    market = tb.load(wide(**{"BRK-B": [1] * 5}), membership=spells)
    assert market.members.ravel().tolist() == [True, True, False, False, True]


def test_sectors_come_from_a_mapping_or_a_file(write):
    assert tb.load(PRICES, sectors={"A": "Tech", "Z": "Oil"}).sectors == {"A": "Tech"}
    file = write("sectors.csv", "Symbol,Name,GICS Sector\nB,Bee,Oil\nC,Sea,\n")
    assert tb.load(PRICES, sectors=file).sectors == {"B": "Oil"}


@pytest.mark.parametrize(
    ("spells", "message"),
    [
        (["A"], "must be a file or a DataFrame"),
        (pd.DataFrame({"symbol": ["A"]}), "needs one start column"),
        (pd.DataFrame({"symbol": ["A"], "start": "2021-03-02", "end": "2021-03-01"}), "before it"),
        (pd.DataFrame({"symbol": ["Z"], "start": "2021-03-02", "end": None}), "No member"),
    ],
)
def test_wrong_membership_is_named(spells, message):
    with pytest.raises(DataError, match=message):
        tb.load(PRICES, membership=spells)


def test_a_universes_absent_name_is_reported_and_never_held(write):
    write("specs/mine.toml", f'universe = "funds"\ndata = "prices.csv"\ncost_bps = 0{SLEEVE}')
    plan = load_plan("mine")
    assert needs(plan) == (("B", "GONE"), {"B": "XBX"})
    market = load_market(plan)
    assert market.sectors == {"B": "Bonds", "GONE": "Bonds"}
    assert "left out: GONE" in found(market, "note")[-1].message
    assert plan.backtest(tb.load(market, cash_rate=0)).nav.iloc[-1] == pytest.approx(125_000)
    assert load_market(plan, tb.load(PRICES)).fingerprint == market.fingerprint
    assert tb.load(PRICES, universe="funds").fingerprint == market.fingerprint
    for source in (PRICES[["A"]], tb.load(PRICES[["A"]])):
        with pytest.raises(DataError, match="no prices for B, GONE"):
            load_market(plan, source)


def test_a_symbol_that_a_spec_lists_must_be_there(write):
    sleeves = f'{SLEEVE}share = 0.5\nuniverse = "funds"{SLEEVE}share = 0.5\nsymbols = ["A", "GONE"]'
    with pytest.raises(DataError, match="no prices for GONE"):
        load_market(load_plan(write("specs/mine.toml", sleeves)), PRICES)


def test_a_sleeve_with_no_prices_at_all_is_refused(write):
    sleeves = f'{SLEEVE}share = 0.5\nsymbols = ["A"]{SLEEVE}share = 0.5\nuniverse = "funds"'
    with pytest.raises(DataError, match="any name of sleeve 2"):
        load_market(load_plan(write("specs/mine.toml", sleeves)), PRICES[["A"]])


def test_membership_binds_only_the_sleeve_whose_universe_has_it(write):
    sleeves = f'universe = "index"{SLEEVE}share = 0.5{SLEEVE}share = 0.5\nsymbols = ["C"]'
    plan = load_plan(write("specs/mine.toml", sleeves))
    market = load_market(plan, PRICES)
    assert market.symbols == ("A", "B", "GONE", "OLD", "C")
    assert market.members[2].tolist() == [True, False, False, False, True]
    assert load_market(replace(plan, symbols=("C",)), PRICES).members is None
    with pytest.raises(DataError, match="B a different membership in two sleeves"):
        load_plan(write("specs/mine.toml", sleeves.replace('"C"', '"B"')))


def test_a_spec_finds_its_files_from_any_folder(write, monkeypatch, tmp_path):
    write("costs/measured.csv", "symbol,cost_bps\nA,7\ndefault,2\n")
    write("specs/bill.csv", "date,rate\n2021-01-04,4\n2021-03-05,4\n")
    write("corrections.csv", "C,2021-03-02,,close,5.5")
    spec = write(
        "specs/mine.toml",
        'data = "../prices.csv"\ncost_bps = "measured"\ncash_rate = "bill.csv"\n'
        f'prices = "total_return"\ncalendar = "data"{SLEEVE}',
    )
    monkeypatch.chdir(tmp_path)
    plan = load_plan(spec)
    market = load_market(plan)
    assert plan.settings.cost_bps == {"A": 7, "default": 2}
    assert (market.source, market.calendar.code) == ("prices.csv", "data")
    assert (market.cash_rate[0], market.close[1, 2], kinds(market, "note")) == (0.04, 5.5, [])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "no universe mine. research/universes has: funds, index"),
        ("", "names no symbols"),
        ('symbol = ["A"]', "unknown key"),
        ('[sectors]\nX = ["A"]\nY = ["A"]', "A is in two sectors"),
    ],
)
def test_a_wrong_universe_is_named(write, text, message):
    if text is not None:
        write("universes/mine.toml", text)
    with pytest.raises(TarebookError, match=message):
        read_universe("mine", here())


def test_every_shipped_name_has_a_sector_and_every_fund_a_nav_ticker(repository):
    shipped = {
        path.stem: read_universe(path, here()) for path in repository.glob("research/universes/*")
    }
    assert shipped.keys() >= {"asset_classes", "closed_end_funds", "large_caps", "small_caps"}
    assert all(set(one.symbols) == one.sectors.keys() for one in shipped.values())
    assert shipped["closed_end_funds"].nav_tickers.keys() == set(
        shipped["closed_end_funds"].symbols
    )
