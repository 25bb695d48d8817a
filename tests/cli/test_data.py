import json

import pytest
from typer.testing import CliRunner

from tarebook.cli.main import app, main
from tarebook.data.costs.cost_tables import read_costs
from tarebook.data.yahoo.snapshots import Snapshots
from tests.data.test_spreads import QUOTES, bounce
from tests.markets import long

SPEC = """{head}
[[sleeve]]
rule = "trend"
params = {{ window = 2 }}
"""


def data(*arguments):
    return CliRunner().invoke(app, ["data", *map(str, arguments)])


def result(*arguments):
    ran = data(*arguments, "--json")
    assert ran.exit_code == 0, ran.exception
    return json.loads(ran.stdout)


@pytest.fixture
def served(yahoo, workspace, set_clock):
    fund = bounce(30, 0.002, seed=1)
    yahoo.serve(
        long(A=bounce(30, 0.002), ADX=fund | {"nav": fund["close"] * 1.1}), {"ADX": "XADEX"}
    )
    set_clock("2021-04-12 20:00")
    (workspace.research / "universes").mkdir()
    (workspace.research / "universes" / "funds.toml").write_text(
        'symbols = ["ADX"]\n[nav_tickers]\nADX = "XADEX"\n'
    )
    heads = {
        "stocks": 'symbols = ["A"]',
        "funds": 'universe = "funds"',
        "own": 'symbols = ["AAPL"]\ndata = "sample"',
    }
    for name, head in heads.items():
        (workspace.research / "specs" / f"{name}.toml").write_text(SPEC.format(head=head))
    return yahoo


def test_pull_fetches_what_the_specs_need(served):
    pulled = result("pull")
    assert pulled["last_day"] == {"A": "2021-04-12", "ADX": "2021-04-12"}
    assert served.asked_for("XADEX")
    assert not served.asked_for("AAPL")
    said = f"Snapshot {pulled['snapshot']}: 2 symbols through 2021-04-12.\nNothing was revised.\n"
    assert data("pull").stdout == said
    assert list(result("pull", "--spec", "funds")["last_day"]) == ["ADX"]


def test_a_failed_symbol_is_named_and_the_command_fails(served, tarebook):
    served.fail("B")
    ran = tarebook("data", "pull", "a", "b")
    assert ran.returncode == 1
    assert "through 2021-04-12" in ran.stdout
    assert "B: Yahoo refused with HTTP 429" in ran.stderr
    assert "Traceback" not in ran.stderr


def test_only_a_universe_may_have_names_that_yahoo_lacks(served, workspace):
    universe = workspace.research / "universes" / "funds.toml"
    universe.write_text('symbols = ["ADX", "GONE"]')
    ran = data("pull")
    assert (ran.exit_code, ran.stdout.splitlines()[-1][-6:]) == (0, " GONE.")
    (workspace.research / "specs" / "typo.toml").write_text(SPEC.format(head='symbols = ["GONE"]'))
    assert "GONE: Yahoo has no such symbol" in str(data("pull").exception)
    del served.tables["ADX"]
    assert "ADX: Yahoo has no such" in str(data("pull", "--spec", "funds").exception)


def test_funds_that_yahoo_has_dropped_stop_neither_a_pull_nor_a_run(served, workspace):
    (workspace.research / "universes" / "funds.toml").write_text(
        '[nav_tickers]\nADX = "XADEX"\nA = "XAX"\nGONE = "XGONEX"\nSTUB = "XSTUBX"\n'
    )
    stub = served.answer("GET", "/v8/finance/chart/A", {}, {}, b"")[1]
    stub["chart"]["result"][0] = {
        "meta": stub["chart"]["result"][0]["meta"],
        "indicators": {"quote": [{}], "adjclose": [{}]},
    }
    served.replies["STUB"] = stub
    ran = data("pull")
    assert ran.exit_code == 0, ran.exception
    assert ran.stdout.endswith("Yahoo does not have them: GONE, STUB, XAX.\n")
    ran = CliRunner().invoke(app, ["backtest", "funds"])
    assert ran.exit_code == 0, ran.exception
    assert "more of this kind, for STUB" in ran.stdout


def test_offline_pull_asks_nothing(served):
    assert "nothing is stored" in str(data("pull", "A", "--offline").exception)
    assert served.requests == []
    name = result("pull", "A")["snapshot"]
    served.requests.clear()
    assert result("pull", "A", "--offline")["snapshot"] == name
    assert "B: " in str(data("pull", "A", "B", "--offline").exception)
    assert served.requests == []


def test_a_delisting_is_recorded(served, workspace):
    result("pull")
    del served.tables["A"]
    assert 'add delisted."A"' in str(data("pull").exception)
    (workspace.research / "events.toml").write_text("delisted.A = 10")
    assert result("pull")["failures"] == {}


def test_pull_needs_something_to_pull(workspace):
    assert "Name some" in str(data("pull").exception)


def test_snapshots_are_listed_and_pruned(served):
    assert "no snapshots" in data("snapshots").stdout
    old = result("pull", "A")["snapshot"]
    served.tables["A"][["open", "high", "low", "close"]] *= 1.5
    new = result("pull", "A")
    assert any("close changed on 30 days" in line for line in new["revisions"])
    listed = {row["name"]: row["cited_by"] for row in result("snapshots")}
    assert listed == {new["snapshot"]: "the newest", old: ""}
    assert result("prune", "--keep", 2)["pruned"] == []
    assert result("prune") == {"pruned": [old], "kept": [new["snapshot"]]}


def test_a_quote_file_becomes_a_table_that_a_spec_names(served, workspace):
    from tarebook.data.specs import load_plan

    (workspace.root / "quotes.csv").write_text(QUOTES)
    ran = data("spreads", "A", "B", "--quotes", "quotes.csv")
    assert "Ignored quotes: 2 after hours, 2 stale" in ran.stdout
    assert "Not measured, for want of usable data: B." in ran.stdout
    spec = workspace.research / "specs" / "stocks.toml"
    spec.write_text(SPEC.format(head='symbols = ["A"]\ncost_bps = "measured"'))
    assert dict(load_plan("stocks").settings.cost_bps) == {"A": 4}
    assert "--replace" in str(data("spreads", "--quotes", "quotes.csv").exception)
    assert list(result("spreads", "--quotes", "quotes.csv", "--replace")["costs"]) == ["A", "NA"]
    failed = data("spreads", "B", "--quotes", "quotes.csv", "--replace")
    assert "No spread could be measured" in str(failed.exception)
    assert list(read_costs("measured").index) == ["A", "NA"]


def test_spreads_come_from_alpaca_with_keys_and_from_bars_offline(served, alpaca_data):
    alpaca_data.quote("A", 99.99, 100.01)
    quoted = result("spreads")
    assert (quoted["costs"]["A"]["half_spread_bps"], quoted["lacking"]) == (1, ["ADX"])
    result("pull")
    alpaca_data.requests.clear()
    ran = data("spreads", "--offline", "--name", "bars")
    assert "overstate" in ran.stdout
    assert (sorted(read_costs("bars").index), alpaca_data.requests) == (["A", "ADX"], [])


def test_check_takes_headings_and_lists_each_finding_only_if_asked():
    table = long(**{name: {"Kurs": [1, price]} for price, name in enumerate("ABC", 2)})
    table.to_csv("prices.csv")
    assert "--column HEADING=close" in str(data("check", "prices.csv").exception)
    assert "HEADING=FIELD" in str(data("check", "prices.csv", "--column", "Kurs").exception)
    command = ("check", "prices.csv", "--column", "Kurs=close")
    assert "(2 more of this kind, for B, C: --all lists them.)" in data(*command).stdout
    assert data(*command, "--all").stdout.count("the price jumps") == 3


def test_pruning_spares_a_snapshot_that_a_spec_names(served, workspace):
    old = result("pull", "A")["snapshot"]
    (workspace.research / "specs" / "own.toml").write_text(SPEC.format(head=f'data = "{old}"'))
    served.tables["A"][["open", "high", "low", "close"]] *= 1.5
    result("pull", "A")
    assert result("prune", old)["pruned"] == []


def test_running_out_of_memory_is_a_message_from_any_command(monkeypatch):
    monkeypatch.setattr(Snapshots, "listing", lambda *_: bytes(1 << 60))
    monkeypatch.setattr("sys.argv", ["tarebook", "data", "snapshots"])
    with pytest.raises(SystemExit, match="not enough memory"):
        main()
