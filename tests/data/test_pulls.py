"""From Yahoo's replies, through the real yfinance and a snapshot, to a backtest."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import yfinance

import tarebook as tb
from tarebook.data.series import bill_rates
from tarebook.data.yahoo import client as feed
from tarebook.data.yahoo import pulls
from tarebook.data.yahoo.snapshots import Snapshots
from tarebook.errors import DataError
from tarebook.market.actions import DELISTED_AFTER_DAYS
from tarebook.workspace.folders import Workspace, here
from tests.markets import eventful, long, trading_days

pytestmark = pytest.mark.usefixtures("workspace")


def pull(*arguments, **options):
    return pulls.pull(here(), *arguments, **options)


def open_prices(*arguments):
    return pulls.open_prices(here(), *arguments)


@pytest.fixture
def evening(set_clock):
    """Set the clock to the evening of the nth trading day of `long`'s tables."""
    return lambda day: set_clock(f"{trading_days(day)[-1]:%Y-%m-%d} 20:00")


def total_returns(market, symbol="A"):
    market = market.select([symbol])
    factor = 1 if market.return_factor is None else market.return_factor
    growth = (market.close * factor)[:, 0]
    return (growth[1:] / growth[:-1] - 1).tolist()


def findings(market, kind=pulls.NOT_FETCHED):
    return [(found.severity, found.symbol) for found in market.findings if found.kind == kind]


def hold_b(view):
    return {"B": 1.0}


def test_every_shape_of_download_is_the_same_table(yahoo, evening):
    evening(1)
    yahoo.serve(long(A={"open": [10], "high": [12], "low": [9], "close": [11]}))
    shapes = [{"multi_level_index": False}, {"group_by": "column"}, {"group_by": "ticker"}]
    tables = [yfinance.download("A", auto_adjust=False, progress=False, **how) for how in shapes]
    sources = [*tables, *(table.iloc[:, ::-1] for table in tables)]
    for market in (*map(tb.load, sources), tb.load("yahoo", symbols=["A"])):
        bar = [market.fields[name].tolist() for name in ("open", "high", "low", "close")]
        assert bar == [[[10]], [[12]], [[9]], [[11]]]


def test_a_dividend_is_earned_once_in_either_mode(yahoo, evening):
    evening(2)
    yahoo.serve(long(A={"close": [100, 99], "dividend": [0, 1]}))
    yahoo.replies["A"] = yahoo.answer("GET", "/v8/finance/chart/A", {}, {}, b"")[1]
    yahoo.replies["A"]["chart"]["result"][0]["indicators"]["adjclose"] = [{"adjclose": [99, 99]}]
    market = tb.load("yahoo", symbols=["A"])
    assert market.close.tolist() == [[100], [99]]
    assert total_returns(market) == pytest.approx([0], abs=1e-12)
    adjusted = yfinance.Ticker("A").history(period="max", auto_adjust=True)
    assert total_returns(tb.load(adjusted, symbols=["A"])) == pytest.approx([0])


def test_a_missing_day_is_named(yahoo, set_clock):
    set_clock("2025-02-08 12:00")
    yahoo.serve(long("2025-02-03", A={"close": [10, 11, 12, 13, 14]}).drop(index=2))
    market = tb.load("yahoo", symbols=["A"])
    assert (len(market.dates), np.isfinite(market.close).sum()) == (5, 4)
    assert any("2025-02-05" in finding.message for finding in market.findings)


def test_a_split_is_a_reported_revision_and_no_loss(yahoo, evening):
    yahoo.serve(long(A={"close": [118, 120, 61], "split": [1, 1, 2], "volume": [900.4] * 3}))
    evening(2)
    before = pull(["A"])
    evening(3)
    after = pull(["A"])
    assert after.revisions == ["A: history restated for a split of 2 for 1."]
    assert total_returns(tb.load(after.snapshot))[-1] == pytest.approx(0.016667, abs=5e-7)
    assert tb.load(after.snapshot).close.tolist() == [[118], [120], [61]]
    assert tb.load(before.snapshot).close.tolist() == [[118], [120]]


def test_a_capital_gain_is_paid_once(yahoo, evening):
    evening(2)
    yahoo.serve(long(A={"close": [50, 47], "dividend": [0, 3], "capital_gain": [0, 2]}))
    assert total_returns(tb.load("yahoo", symbols=["A"])) == pytest.approx([0], abs=1e-12)


def test_a_refused_symbol_is_named_kept_and_never_sold(yahoo, evening):
    prices = 10 + np.arange(20) / 100
    yahoo.serve(long(A={"close": prices}, B={"close": prices}))
    evening(3)
    pull(["A", "B"])
    yahoo.fail("B", 429)

    evening(3 + DELISTED_AFTER_DAYS - 1)
    pulled = pull(["A", "B"])
    assert pulled.failures == {"B": feed.RATE_LIMITED}
    assert pulled.last_day["B"] == np.datetime64("2021-03-03")
    market = tb.load(pulled.snapshot)
    assert market.table()["B"].dropna().tolist() == prices[:3].tolist()
    assert findings(market) == [("warning", "B")]
    assert (tb.backtest(hold_b, market).fills.quantity > 0).all()

    evening(3 + DELISTED_AFTER_DAYS)
    market = tb.load("yahoo", symbols=["A", "B"])
    with pytest.raises(DataError, match="B has not been fetched since 2021-03-03"):
        tb.backtest(hold_b, market)
    market.until(market.dates[-2]).require_sound()

    yahoo.fail("B", times=0)
    assert findings(tb.load("yahoo", symbols=["A", "B"])) == []


def test_todays_action_is_what_tomorrows_history_will_say(yahoo, set_clock):
    yahoo.serve(long(A={"close": [100, 49], "dividend": [0, 2], "split": [1, 2]}))
    set_clock("2021-03-02 15:30")
    pulled = pull(["A"])
    assert (pulled.today, tb.load(pulled.snapshot).close.tolist()) == ({"A": (2, 2)}, [[100]])
    set_clock("2021-03-03 15:30")
    pulled = pull(["A"])
    actions = tb.load(pulled.snapshot).actions
    assert (pulled.today, actions.ratio.tolist(), actions.cash.tolist()) == ({}, [2], [2])


def test_a_delisting_takes_the_users_word_or_yahoos_own_history(yahoo, evening, workspace):
    prices = 10 + np.arange(20) / 100
    yahoo.serve(long(A={"close": prices}, B={"close": prices[:3]}, ENDED={"close": prices[:3]}))
    evening(3 + DELISTED_AFTER_DAYS - 1)
    pull(["B"])
    evening(3 + DELISTED_AFTER_DAYS)
    pull(["ENDED"])
    del yahoo.tables["B"], yahoo.tables["ENDED"]
    evening(20)
    symbols = ["A", "B", "ENDED"]
    assert pull(symbols).failures == {"B": feed.NOT_FOUND}
    assert findings(tb.load("yahoo", symbols=symbols)) == [("warning", "B"), ("fault", "B")]
    (workspace.research / "events.toml").write_text("delisted.B = 10")
    market = tb.load("yahoo", symbols=symbols)
    assert (findings(market), market.table().B.dropna().tolist()) == ([], [*prices[:3], 10])
    assert pull(symbols).failures == {}
    (workspace.research / "events.toml").unlink()
    assert 'add delisted."B"' in tb.load("yahoo", symbols=symbols).findings[1].message


def test_workspaces_that_share_a_home_keep_each_others_snapshots(
    yahoo, evening, tmp_path, monkeypatch
):
    monkeypatch.setenv("TAREBOOK_HOME", str(tmp_path / "shared" / "home"))
    for root in ("one", "two", "three"):
        (tmp_path / root / "reports").mkdir(parents=True)
    evening(1)
    names = []
    for price, root in enumerate(["one", "one", "two", "three"], 1):
        monkeypatch.chdir(tmp_path / root)
        yahoo.serve(long(A={"close": [price]}))
        names.append(pull(["A"]).snapshot)
    cited, loose, moved, _ = names
    for root, name in (("one", cited), ("two", moved)):
        tb.load(name, workspace=Workspace(tmp_path / root))
    (tmp_path / "two").rename(tmp_path / "elsewhere")
    assert Snapshots(here()).prune({}) == [loose]
    assert [tb.load(name).close.item() for name in (cited, moved)] == [1, 3]


def test_yahoo_is_asked_once_a_close_and_only_for_what_is_due(yahoo, set_clock):
    yahoo.serve(long(A={"close": [1, 2, 3]}, B={"close": [4, 5, 6]}))

    def asked(*symbols):
        yahoo.requests.clear()
        tb.load("yahoo", symbols=symbols)
        return [symbol for symbol in "AB" if yahoo.asked_for(symbol)]

    set_clock("2021-03-02 10:00")
    assert asked("A") == ["A"]
    assert asked("A", "B") == ["B"]
    set_clock("2021-03-02 16:14")
    assert asked("A", "B") == asked("B") == []
    set_clock("2021-03-02 16:15")
    assert asked("A", "B") == ["A", "B"]


def test_a_run_is_repeated_offline_from_its_snapshot_bit_for_bit(yahoo, set_clock):
    table = eventful(120, 3, gaps=False).drop(columns="nav")
    yahoo.serve(table)
    set_clock("2019-05-01 20:00")

    def run(market):
        return tb.backtest(lambda view: tb.top(view.ret(10), 2), market, every="week")

    first = run(tb.load("yahoo", symbols=["S002", "S000", "S001"]))
    served = table.pivot(index="date", columns="symbol", values="close")
    assert first.market.table().sub(served).abs().max().max() < 1e-9
    yahoo.serve(table.assign(dividend=table["dividend"] * 1.5))
    set_clock("2019-06-20 20:00")
    assert pull(first.market.symbols).revisions
    yahoo.requests.clear()
    again = run(tb.load(first.market.snapshot, symbols=first.market.symbols))
    assert again.market.fingerprint == first.market.fingerprint
    assert again.nav.to_numpy().tobytes() == first.nav.to_numpy().tobytes()
    assert yahoo.requests == []


def test_offline_uses_what_is_stored_and_names_what_is_not(yahoo, evening):
    yahoo.serve(long(A={"close": 10 + np.arange(20) / 9}, B={"close": 10 + np.arange(20) / 9}))
    evening(2)
    pull(["B"])
    evening(15)
    pull(["A"])
    evening(20)
    yahoo.requests.clear()
    assert len(tb.load("yahoo", symbols=["A"], offline=True).dates) == 15
    both = tb.load("yahoo", symbols=["A", "B"], offline=True)
    assert findings(both) == [("warning", "B"), ("fault", "B")]
    with pytest.raises(DataError, match="C, D: it has not been pulled"):
        tb.load("yahoo", symbols=["A", "C", "D"], offline=True)
    assert yahoo.requests == []


def test_with_no_network_stored_history_is_used_and_said_to_be_old(yahoo, evening):
    yahoo.serve(long(A={"close": [1, 1.1, 1.2]}))
    evening(2)
    pull(["A"])
    evening(3)
    yahoo.down = True
    market = tb.load("yahoo", symbols=["A"])
    assert (market.close.tolist(), findings(market)) == ([[1], [1.1]], [("warning", "A")])
    assert pull(["NEW"]).snapshot is None
    for symbols in (["NEW"], ["A", "NEW"]):
        with pytest.raises(DataError, match="NEW: Yahoo could not be reached"):
            tb.load("yahoo", symbols=symbols)


def test_a_symbol_that_yahoo_does_not_know_is_left_out_and_not_asked_again(yahoo, evening):
    yahoo.serve(long(A={"close": [1]}))
    evening(1)
    table, name, found = open_prices("yahoo", ["A", "GONE"])
    assert list(table["symbol"].cat.categories) == ["A"]
    assert [finding.message for finding in found] == [f"GONE has no prices: {feed.NOT_FOUND}."]
    yahoo.requests.clear()
    assert open_prices("yahoo", ["A", "GONE"])[1] == name
    assert yahoo.requests == []
    yahoo.fail("GONE", 429)
    pulled = pull(["A", "GONE"], {"GONE": "XGONEX"})
    assert pulled.failures == {"GONE": feed.NOT_FOUND}
    assert tb.load(pulled.snapshot).symbols == ("A",)
    with pytest.raises(DataError, match=f"B: it is not in {name}"):
        open_prices(name, ["B"])
    with pytest.raises(DataError, match="needs symbols"):
        tb.load("yahoo")


@pytest.mark.parametrize(
    ("rows", "fails"), [(slice(3, 6), False), (slice(4, 6), True), (slice(0, 5), True)]
)
def test_a_reply_cut_short_does_not_replace_stored_history(yahoo, evening, rows, fails):
    table = long(A={"close": [1, 2, 3, 4, 5, 6]})
    yahoo.serve(table)
    evening(6)
    pull(["A"])
    yahoo.serve(table[rows])
    pulled = pull(["A"])
    assert pulled.failures == ({"A": pulls.CUT_SHORT} if fails else {})
    assert len(Snapshots(here()).read(pulled.snapshot)[0]) == 6
    assert len(Snapshots(here()).read(pull(["A"], afresh=True).snapshot)[0]) == len(table[rows])


def test_starting_afresh_mends_damage_and_forgets_nothing_it_cannot_fetch(yahoo, evening):
    yahoo.serve(long(A={"close": [1]}, B={"close": [2]}))
    evening(1)
    only_b, only_a = pull(["B"]).snapshot, pull(["A"]).snapshot
    Snapshots(here()).path(only_a).write_bytes(b"")
    with pytest.raises(DataError, match="--afresh"):
        pull(["A"])
    assert tb.load(pull(["A"], afresh=True).snapshot).close.tolist() == [[1]]
    yahoo.fail("B")
    pull(["A", "B"], afresh=True)
    assert Snapshots(here()).newest()["B"].snapshot == only_b


def test_each_kind_of_revision_is_reported(yahoo, evening):
    table = long(A={"close": [10, 11, 12, 13, 14, 15], "dividend": [0] * 6})
    yahoo.serve(table.drop(index=1))
    evening(5)
    first = pull(["A"])
    assert (first.revisions, pull(["A"]).snapshot) == ([], first.snapshot)
    table.loc[3, "dividend"] = 0.25
    yahoo.serve(table.drop(index=[0, 2]).assign(volume=1_000_001))
    evening(6)
    assert pull(["A"]).revisions == [
        "A: 2021-03-02 added.",
        "A: dividend changed on 2021-03-04, from 0 to 0.25.",
    ]


FUND = {"close": [20, 21, 22, 11], "nav": [24, 25, 26, 13], "split": [1, 1, 1, 2]}


def navs(pulled):
    return Snapshots(here()).read(pulled.snapshot)[0]["nav"].fillna(0).tolist()


def test_navs_come_by_their_own_ticker_and_late(yahoo, set_clock):
    yahoo.serve(long(ADX=FUND), {"ADX": "XADEX"})
    set_clock("2021-03-02 16:30")
    assert "nav" not in tb.load("yahoo", symbols=["ADX"]).fields
    assert open_prices("yahoo", ["ADX"], {"ADX": "XADEX"})[0]["nav"].count() == 1
    set_clock("2021-03-03 15:30")
    pulled = pull(["ADX"])
    assert (navs(pulled), pulled.revisions) == ([24, 25], [])


@pytest.mark.parametrize("ratio", [2, 1.1])
@pytest.mark.parametrize("listed", [True, False])
def test_a_funds_split_today_leaves_its_discount_alone(yahoo, set_clock, ratio, listed):
    fund = {"close": [20, 20 / ratio], "nav": [25, 25 / ratio], "split": [1, ratio]}
    yahoo.serve(long(ADX=fund), {"ADX": "XADEX"})
    if not listed:
        yahoo.serve(long(XADEX={"close": [25 if ratio == 2 else 25 / ratio]}))
    set_clock("2021-03-02 15:30")
    pulled = pull(["ADX"], {"ADX": "XADEX"})
    assert (navs(pulled), pulled.today) == (pytest.approx([25]), {"ADX": (ratio, 0)})


@pytest.mark.parametrize("reason", [feed.RATE_LIMITED, pulls.CUT_SHORT])
def test_failed_navs_keep_their_history_and_let_prices_through(yahoo, evening, reason):
    yahoo.serve(long(ADX=FUND), {"ADX": "XADEX"})
    evening(3)
    pull(["ADX"], {"ADX": "XADEX"})
    yahoo.tables["XADEX"] = yahoo.tables["XADEX"][-1:]
    yahoo.fail("XADEX", times=None if reason == feed.RATE_LIMITED else 0)
    evening(4)
    pulled = pull(["ADX"])
    assert (pulled.failures, navs(pulled)) == ({"XADEX": reason}, [12, 12.5, 13, 0])
    assert findings(tb.load(pulled.snapshot), "NAV not fetched") == [("warning", "ADX")]


def test_racing_pulls_lose_nothing(yahoo, evening):
    yahoo.serve(long(**{symbol: {"close": [1]} for symbol in "ABCD"}))
    evening(1)
    with ThreadPoolExecutor(4) as pool:
        names = [pulled.snapshot for pulled in pool.map(pull, "ABCD")]
    assert [Snapshots(here()).newest()[symbol].snapshot for symbol in "ABCD"] == names


INTERRUPTED = """
import os, resource, signal, sys
from pathlib import Path
from tarebook.data.yahoo.pulls import pull
from tarebook.workspace.folders import here

how, replace = sys.argv[1], Path.replace
if how == "full":
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
Path.replace = lambda old, new: os.kill(os.getpid(), 9) if new.suffix == how else replace(old, new)
pull(here(), ["A"])
"""


@pytest.mark.parametrize("how", [".parquet", ".json", "full"])
def test_a_kill_or_a_full_disk_leaves_the_last_good_snapshot_in_use(yahoo, evening, how):
    yahoo.serve(long(A={"close": [1, 1.1, 1.2]}))
    evening(2)
    good = pull(["A"]).snapshot
    evening(3)
    ended = subprocess.run(
        [sys.executable, "-Bc", INTERRUPTED, how], capture_output=True, text=True
    )
    assert (
        "last good one is still in use" in ended.stderr if how == "full" else ended.returncode == -9
    )
    assert tb.load("yahoo", symbols=["A"], offline=True).snapshot == good
    assert tb.load("yahoo", symbols=["A"]).close.tolist() == [[1], [1.1], [1.2]]
    assert not list(Snapshots(here()).folder.glob(".*"))


@pytest.mark.shared_data
def test_a_recorded_split_earns_what_the_adjusted_close_says(yahoo, shared_data, set_clock):
    set_clock("2022-01-31 08:00")
    reply = json.loads((shared_data / "responses/yahoo/chart_NVDA_split.json").read_text())
    yahoo.replies["NVDA"] = reply
    market = tb.load("yahoo", symbols=["NVDA"])
    market.require_sound()
    closes = market.table()["NVDA"]
    assert closes["2021-07-19"] / closes["2021-07-20"] == pytest.approx(4, rel=0.02)
    adjusted = pd.Series(reply["chart"]["result"][0]["indicators"]["adjclose"][0]["adjclose"])
    # The recording asked for no dividends, each of which was under 0.04%.
    assert total_returns(market, "NVDA") == pytest.approx(adjusted.pct_change()[1:], abs=4e-4)


def test_a_hole_in_a_reply_erases_no_stored_bar_or_dividend(yahoo, evening):
    table = long(A={"close": [100, 98, 98, 49], "dividend": [0, 2, 0, 0], "split": [1, 1, 1, 2]})
    yahoo.serve(table)
    evening(3)
    pull(["A"])
    yahoo.serve(table.drop(index=1))
    evening(4)
    market = tb.load("yahoo", symbols=["A"])
    assert market.close.ravel().tolist() == [100, 98, 98, 49]
    assert total_returns(market) == pytest.approx([0, 0, 0], abs=1e-12)


def test_a_renamed_symbol_is_fetched_by_its_new_ticker_and_keeps_its_name(
    yahoo, evening, workspace
):
    yahoo.serve(long(NEW={"close": [1, 1.1]}))
    (workspace.research / "events.toml").write_text('renamed.OLD = "NEW"')
    evening(2)
    assert tb.load("yahoo", symbols=["OLD"]).table().to_dict("list") == {"OLD": [1, 1.1]}


def test_a_pull_adds_each_month_of_bill_rates_once_it_is_over(yahoo, set_clock, workspace):
    known = bill_rates(workspace)
    first, second = (
        known.index[-1] + pd.offsets.MonthEnd(1),
        known.index[-1] + pd.offsets.MonthEnd(2),
    )
    days = trading_days(60, known.index[-1] + pd.Timedelta(days=1))
    rates = np.where(days <= first, 2.0, 3.0)

    def added(day, rates):
        yahoo.serve(long(days[0], A={"close": [1] * 60}, **{pulls.BILL_TICKER: {"close": rates}}))
        set_clock(f"{day:%Y-%m-%d} 20:00")
        pull(["A"])
        return bill_rates(workspace)[len(known) :].to_dict()

    assert added(days[15], rates) == {}
    assert added(days[30], rates) == {first: 0.02}
    assert added(days[50], rates + 1) == {first: 0.02, second: 0.04}
    market = tb.load("yahoo", symbols=["A"], cash_rate="bills")
    assert (market.cash_rate[[0, 30, 50]] == [known.iloc[-1], 0.02, 0.04]).all()


def test_yahoo_is_not_asked_for_a_former_ticker_that_another_security_has_now(yahoo, evening):
    yahoo.serve(long(META={"close": [300, 303]}, FB={"close": [40, 39]}))
    evening(2)
    market = tb.load("yahoo", symbols=["META"], renamed={"FB": "META"})
    assert market.table().to_dict("list") == {"META": [300, 303]}
