import json
import os
from datetime import timedelta
from pathlib import Path

import pytest
from typer.testing import CliRunner

from tarebook import clock
from tarebook.cli.main import app
from tarebook.paper.doctor import JOB_VARIABLES
from tarebook.shadow import alerts
from tarebook.workspace import modes
from tests.paper.world import DAYS, on_ibkr
from tests.stand_ins.alpaca_broker import SECRET
from tests.stand_ins.server import Server


def tarebook(*words):
    with pytest.MonkeyPatch.context() as patch:
        # The doctor reads the keys file into the environment.
        patch.setattr(os, "environ", dict(os.environ))
        return CliRunner().invoke(app, words, catch_exceptions=False)


def found(*words, state="problem"):
    """The text and fix of each check in that state."""
    checks, said = json.loads(tarebook("doctor", "--json", *words).stdout)["checks"], {}
    for x in (x for x in checks if x["state"] == state):
        said[x["check"]] = f"{said.get(x['check'], '')}{x['text']} {x['fix']}"
    return said


def save_keys():
    path = Path("~/.config/tarebook/env").expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{x}={os.environ[x]}\n" for x in JOB_VARIABLES if x in os.environ))
    path.chmod(0o600)
    return path


@pytest.fixture
def monitor():
    with Server() as server:
        yield server


@pytest.fixture
def ready(world, monitor, monkeypatch, tmp_path):
    """A workspace in which all is well."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    for name in (alerts.WEBHOOK, alerts.HEARTBEAT):
        monkeypatch.setenv(name, f"{monitor.url}/secret?a=1&b=2")
    world.use_stand_ins()
    world.promote({"A": 0.5}, shadow=True)
    save_keys()
    for name, text in json.loads(tarebook("schedule", "launchd", "--json").stdout)["files"].items():
        Path(name).expanduser().parent.mkdir(parents=True, exist_ok=True)
        Path(name).expanduser().write_text(text)
    return world


def test_when_all_is_well_it_says_so_and_changes_nothing(ready, monitor):
    def files():
        """All but the cache of the specs whose behaviour has been checked."""
        paths = ready.workspace.root.rglob("*")
        return {x: x.read_bytes() for x in paths if x.is_file() and x.parent.name != "checked"}

    before, done = files(), tarebook("doctor")
    states = [line.split()[0] for line in done.stdout.splitlines()]
    assert (done.exit_code, states) == (0, ["ok"] * 9 + ["Ready"]), done.stdout
    assert (files(), ready.account.writes, monitor.requests) == (before, [], [])
    assert SECRET not in done.stdout and "secret?" not in done.stdout


def test_each_mistake_is_named_with_its_fix_and_stops_no_other_check(ready, monkeypatch):
    save_keys().write_text(f"{alerts.WEBHOOK}=hooks.example.invalid/secret\n")
    ready.promote({"A": 0.5}, symbols=["A", "B", "TYPO"], limits={"max_short": 1}, shadow=True)
    (ready.workspace.research / "specs" / "new.toml").write_text(
        'shadow = true\nsymbols = ["A"]\n[[sleeve]]\nrule = "equal_weight"'
    )
    ready.yahoo.fail("B", 429)
    ready.account.now = lambda: clock.now() - timedelta(minutes=3)
    ready.account.shorting_enabled, ready.account.unknown = False, {"TYPO"}
    next(Path("~/Library/LaunchAgents").expanduser().glob("*paper*")).unlink()
    problems = found()
    expected = {
        "keys": "will not see APCA_API_KEY_ID",
        "specs": "tarebook freeze",
        "Yahoo": "no recent prices for TYPO. Check the spelling. If it was delisted",
        "broker": "can borrow none",
        "schedule": "installed for `tarebook paper`. Run `tarebook schedule`",
        "alerts": "TAREBOOK_WEBHOOK_URL did not answer",
        "clock": "+180 seconds",
    }
    assert {check: text for check, text in expected.items() if text in problems[check]} == expected
    assert "B: Yahoo refused" in problems["Yahoo"] and "secret" not in problems["alerts"]
    assert tarebook("doctor").exit_code == 1


def test_a_nav_ticker_that_yahoo_lacks_or_has_stopped_is_named(ready):
    (ready.workspace.research / "universes").mkdir()
    (ready.workspace.research / "universes" / "funds.toml").write_text(
        'symbols = ["A", "B"]\n[nav_tickers]\nA = "XAX"\nB = "XBX"'
    )
    (ready.workspace.research / "specs" / "funds.toml").write_text(
        'shadow = true\nuniverse = "funds"\n[[sleeve]]\nrule = "equal_weight"'
    )
    ready.yahoo.tables["XBX"] = ready.yahoo.tables["B"][:"2025-03-14"]
    assert "no recent NAV under XAX, XBX" in found()["Yahoo"]


def test_what_is_only_missed_is_a_warning(ready, monkeypatch):
    monkeypatch.delenv(alerts.HEARTBEAT)
    save_keys().chmod(0o644)
    ready.quotes.quote("B", 47, 53)
    modes.halt(ready.workspace, "Away")
    warnings = found(state="warning")
    assert warnings.keys() == {"keys", "specs", "quotes", "alerts"} and "B" in warnings["quotes"]


@pytest.mark.parametrize(
    ("change", "said"), [({"number": "PAOTHER"}, "the book trades"), ({"status": "X"}, "blocked")]
)
def test_an_account_that_the_book_cannot_trade_is_named(ready, change, said):
    ready.run()
    vars(ready.account).update(change)
    assert said in found()["broker"]


def test_with_no_gateway_it_says_how_to_start_one(ready):
    assert "Start IB Gateway" in found("--broker", "ibkr")["broker"]


@on_ibkr
def test_a_gateway_is_checked_and_sent_no_order(ready):
    assert "DU7654321" in found("--broker", "ibkr", state="ok")["broker"]
    assert ready.account.writes == []


@pytest.mark.parametrize(("traded", "wrong"), [("15:30", False), ("15:40", True), ("15:10", True)])
def test_with_no_keys_the_clock_is_checked_by_yahoo(ready, monkeypatch, traded, wrong):
    for name in ready.account.environment:
        monkeypatch.delenv(name)
    save_keys()
    modes.halt(ready.workspace, "Retiring")
    modes.rearm(ready.workspace, "Retired", indexed=True)
    ready.yahoo.last = dict.fromkeys("AB", (20, f"{DAYS[0]} {traded}"))
    assert list(found()) == ["clock"] * wrong


def test_an_empty_workspace_is_told_to_enrol_a_spec(workspace, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "`shadow = true`" in found()["specs"]
