"""The forward cycle, through the real yfinance and alpaca-py against loopback stand-ins."""

import os
import random
import select
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from pytest import approx

from tarebook.data.costs import quotes
from tarebook.data.scores import ScoreSeries, save_opinions
from tarebook.data.specs import load_plan, needs
from tarebook.shadow import live
from tarebook.shadow.criteria import CAUSES
from tarebook.shadow.forward import run_today
from tarebook.shadow.status import read_status
from tarebook.shadow.store import read_book
from tarebook.sleeves.strategy import WARMING_UP
from tarebook.workspace.starter import init_workspace
from tests.shadow.books import (
    FLAT,
    HALVES,
    RISEN,
    SPEC,
    dump,
    flat,
    move,
    query,
    states,
    without,
    write,
)
from tests.shadow.children import start, wait

FORWARD_KILLS = int(os.environ.get("SHADOW_KILLS", 6)) // 2


def test_a_normal_day_at_yahoos_last_price(cycle, freeze, yahoo, book, replays):
    freeze(SPEC.replace("cost_bps = 0", "cost_bps = { A = 20, B = 0 }"))
    yahoo.serve(move(FLAT, "A", "2025-01-28", open=80).fillna({"open": FLAT.close}))
    yahoo.last["A"] = (80, "2025-01-28 15:29")
    first = cycle("01-28")
    # By hand: $50,100 and $50,000 are wanted, so both shrink by 1.001.
    assert first["positions"] == approx({"A": 625 / 1.001, "B": 1000 / 1.001})
    assert (first["expected_nav"], first["last_close"]) == (100_000, None)
    assert read_book(book).inputs[0].quotes["A"][:4] == (
        80,
        None,
        None,
        "2025-01-28T20:29:00+00:00",
    )
    before = dump(book)
    assert cycle("01-28", "15:45")["outcome"] == "already run"
    assert dump(book) == before
    yahoo.last.clear()
    close = cycle("01-29")["last_close"]
    assert (close["date"], close["expected_nav"]) == ("2025-01-28", approx(100_000 / 1.001))
    assert [close[cause] for cause in CAUSES] == approx([0, 625 * 20 / 1.001, 0, 0, 0], abs=1e-6)


def test_bids_and_asks_are_paid_and_measured(cycle, alpaca_data, yahoo, book, replays):
    yahoo.serve(RISEN)
    alpaca_data.quote("A", 99.9, 100.1)
    alpaca_data.quote("B", 49.95, 50.05)
    cycle("01-28")
    assert cycle("01-29")["last_close"]["cost"] == approx(100_000 / 1.001 - 100_000)
    alpaca_data.quote("A", 119.88, 120.12)
    cycle("01-30")
    assert states(read_status(book))["trading_days"] == "too early"
    last = cycle("01-31")
    assert {x["name"]: x["value"] for x in last["criteria"]}["execution_cost_bps"] == approx(10)
    assert [x["state"] for x in last["criteria"]] == ["met"] * 5
    assert last["criteria_met"]
    # One day in three lost 10 bps: a deviation of 9.99 / sqrt(3), times sqrt(252).
    assert last["criteria"][1]["value"] == approx(9.99 * 84**0.5, rel=1e-3)


@pytest.mark.parametrize(
    ("day", "time", "due"),
    [
        ("01-28", "15:29:59", "2025-01-28T15:30:00-05:00"),
        ("01-28", "16:00", "2025-01-29T15:30:00-05:00"),
        ("01-20", "15:30", "2025-01-21T15:30:00-05:00"),
        ("03-08", "15:30", "2025-03-10T15:30:00-04:00"),
        ("07-02", "17:00", "2025-07-03T12:30:00-04:00"),
        ("07-03", "15:30", "2025-07-07T15:30:00-04:00"),
    ],
)
def test_outside_its_half_hour_it_only_says_when(cycle, command, yahoo, book, day, time, due):
    assert cycle(day, time) == {"name": "halves", "outcome": "not due", "next_due": due}
    assert "To rehearse on past days: tarebook shadow halves --on" in command("shadow").out
    assert (yahoo.requests, book.exists()) == ([], False)


def test_a_half_day_trades_at_half_past_twelve_and_is_no_month_end(cycle, book, replays):
    cycle("11-25")
    cycle("11-26", "15:59:59")
    assert cycle("11-28", "12:30")["days"] == 3
    assert read_status(book).runs.rebalance.tolist() == ["opening", "scheduled", ""]


def test_a_missed_month_end(cycle, yahoo, set_clock, book, replays):
    yahoo.serve(RISEN)
    cycle("01-29")
    set_clock("2025-02-03 09:00")
    idle = read_status(book)
    assert idle.rebalances["2025-01-31"] == "owed"
    assert idle.concerns[0].text == "Days missed since the run of 2025-01-29: 2."
    set_clock("2025-03-03 09:00")
    assert states(read_status(book))["rebalances_not_fired"] == "not met"
    late = cycle("02-03")
    assert late["positions"] == approx({"A": 55_000 / 120, "B": 1100})
    assert (late["days"], late["missed_days"]) == (2, 2)
    assert late["rebalances"]["2025-01-31"] == "fired late"
    assert late["criteria"][-1]["value"] == 0


@pytest.mark.parametrize("days", [["01-31", "02-03"], ["02-03"]], ids=["today", "on a missed day"])
def test_a_split_and_a_dividend_are_booked_before_sizing(cycle, yahoo, book, days, replays):
    yahoo.serve(move(move(FLAT, "A", "2025-01-31", 25, split=4), "B", "2025-01-31", 48, dividend=2))
    cycle("01-30")
    for day in days:
        last = cycle(day)
        assert last["nav"] == approx(100_000)
        assert last["positions"] == approx({"A": 2000, "B": 50_000 / 48})
    assert read_status(book).actions.reason.tolist() == ["split", "distribution"]
    assert last["last_close"]["gap"] == approx(0, abs=1e-6)


def test_a_late_dividend_is_corrected_once(cycle, yahoo, book, replays):
    cycle("02-03")
    cycle("02-05")
    yahoo.serve(move(FLAT, "B", "2025-02-04", dividend=0.25))
    assert "correction: $0.25 a share on 2025-02-04" in cycle("02-06")["attention"][0]
    last = cycle("02-07")
    assert (last["cash"], last["expected_nav"], last["attention"]) == (250, 100_250, [])


def test_an_unannounced_split_is_neither_traded_nor_marked(cycle, yahoo, book, replays):
    halved = move(move(FLAT, "A", "2025-01-31", 50.5), "A", "2025-02-03", 55)
    yahoo.serve(halved)
    cycle("01-30")
    for day in ("01-31", "02-03"):
        last = cycle(day)
        assert (last["nav"], last["positions"]["A"]) == (100_000, 500)
        assert any("unannounced split" in note for note in last["attention"])
    yahoo.serve(move(halved, "A", "2025-01-31", split=2))
    last = cycle("02-04")
    assert (last["nav"], last["positions"]["A"]) == (approx(105_000), 1000)
    assert read_status(book).closes.expected_nav.tolist() == approx(
        [100_000, 100_500, 50_250 * (1 + 55 / 50.5)]
    )


@pytest.mark.parametrize(
    ("price", "suspect"),
    [(10, True), (66, True), (300, True), (47, False), (58, False), (75, False)],
)
def test_which_moves_look_like_a_split(cycle, yahoo, price, suspect):
    cycle("02-03")
    yahoo.serve(move(FLAT, "A", "2025-02-04", price))
    assert cycle("02-04")["nav"] == 50_000 + 500 * (100 if suspect else price)


def test_a_real_crash_is_marked_once_the_user_says_so(cycle, yahoo, replays):
    yahoo.serve(move(FLAT, "A", "2025-01-30", 50))
    cycle("01-29")
    assert 'real_moves."A" = 2025-01-30' in cycle("01-30")["attention"][0]
    assert "history of A is not sound" in cycle("01-31", code=1)["error"]
    write("research/events.toml", 'real_moves."A" = 2025-01-30')
    assert cycle("01-31", "15:45")["positions"] == approx({"A": 750, "B": 750})


@pytest.mark.parametrize(
    ("quote", "problem"),
    [
        (None, "stale"),
        ((0, 50), "zero"),
        ((50.1, 49.9), "crossed"),
        ((50, 50, "2025-01-31 11:00"), "stale"),
        ((50, 50, "2025-01-30 18:00"), "after hours"),
    ],
)
def test_one_symbol_with_no_usable_quote(cycle, alpaca_data, yahoo, quote, problem, replays):
    yahoo.serve(RISEN)
    alpaca_data.quote("A", 100, 100)
    alpaca_data.quote("B", 50, 50)
    cycle("01-29")
    alpaca_data.quote("A", 120, 120)
    alpaca_data.quote("B", *quote) if quote else alpaca_data.quotes.pop("B")
    yahoo.last["B"] = (50, "2025-01-31 11:00")
    partial = cycle("01-31")
    assert partial["positions"] == approx({"A": 55_000 / 120, "B": 1000})
    assert f"B is carried at its last price: {problem}." in partial["attention"][0]
    alpaca_data.quote("B", 50, 50)
    assert cycle("02-03")["positions"]["B"] == approx(1100)


def test_no_network_is_a_recorded_failure_until_a_run_succeeds(cycle, yahoo, book, webhook):
    yahoo.down = True
    assert "No prices came from Yahoo" in cycle("01-27", code=1)["error"]
    yahoo.down = False
    cycle("01-28")
    yahoo.down = True
    assert "ends on 2025-01-27, before 2025-01-28" in cycle("01-29", code=1)["error"]
    assert [text[:37] for text in webhook.texts if "failed on" in text] == [
        f"tarebook: halves failed on 2025-01-2{day}" for day in (7, 9)
    ]
    assert states(read_status(book))["unhandled_failures"] == "not met"
    yahoo.down = False
    assert cycle("01-29", "15:45")["attention"] == []
    assert read_status(book).runs.outcome.tolist() == ["failed", "ok", "failed", "ok"]


def test_a_crash_stays_unhandled_and_the_webhooks_address_is_not_shown(
    cycle, book, webhook, monkeypatch, capsys
):
    webhook.code = 500
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(quotes, "live_quotes", lambda *_: 1 / 0)
        cycle("01-28")
    errors = capsys.readouterr().err
    assert ("webhook was not notified" in errors, "secret" in errors) == (True, False)
    assert cycle("01-29")["criteria"][3]["state"] == "not met"


def test_quotes_that_are_all_stale_or_come_after_the_close(cycle, yahoo, set_clock, monkeypatch):
    yahoo.last = {"A": (100, "2025-01-28 09:45"), "B": (50, "2025-01-28 09:45")}
    assert "No quote can be used (stale)" in cycle("01-28", code=1)["error"]
    yahoo.last, real = {}, quotes.live_quotes
    monkeypatch.setattr(
        quotes, "live_quotes", lambda *x: (real(*x), set_clock("2025-01-28 16:00"))[0]
    )
    assert "closed on 2025-01-28 before" in cycle("01-28", "15:59", code=1)["error"]


def test_a_gap_is_an_outage_until_the_user_records_a_delisting(cycle, yahoo, book, replays):
    yahoo.serve(without(FLAT, "B", "2025-02-05", "2026"))
    cycle("02-03")
    long_after = cycle("02-27")
    assert long_after["positions"]["B"] == 1000
    assert any('delisted."B" = ' in note for note in long_after["attention"])
    assert "history of B is not sound" in cycle("02-28", code=1)["error"]
    write("research/events.toml", "delisted.B = 40")
    last = cycle("02-28", "15:45")
    assert (last["positions"], last["attention"]) == (approx({"A": 900}), [])


def test_a_failed_fetch_sells_nothing_and_takes_back_no_dividend(cycle, yahoo, replays):
    yahoo.serve(move(FLAT, "B", "2025-02-04", dividend=0.25))
    cycle("02-03")
    cycle("02-04")
    yahoo.fail("B", 429)
    during = cycle("02-05")
    assert (during["cash"], during["positions"]["B"]) == (250, 1000)
    yahoo.fail("B", times=0)
    after = cycle("02-06")
    assert (after["cash"], after["expected_nav"], after["attention"]) == (250, 100_250, [])


def test_targets_that_differ_on_restated_data_are_a_data_revision(cycle, freeze, yahoo):
    write("research/rules.py", 'def rule(view):\n    return {"A": float(view.close("B") > 50)}')
    freeze(SPEC.replace("equal_weight", "rules.py:rule"))
    cycle("02-04")
    revised = move(move(FLAT, "B", "2025-02-03", 51), "A", "2025-02-05", 101)
    yahoo.serve(revised)
    close = cycle("02-06")["last_close"]
    assert [close[cause] for cause in CAUSES] == approx([0, 0, 0, -1000, 0])


def test_a_changed_spec_refuses_and_the_other_specs_still_trade(cycle, freeze, book, webhook):
    freeze(SPEC, "other")
    cycle("01-28")
    write("research/specs/halves.toml", SPEC.replace("cost_bps = 0", "cost_bps = 1"))
    changed, other = cycle("01-29", code=1)["books"]
    assert ("has changed since it was frozen" in changed["error"], other["days"]) == (True, 2)
    freeze(SPEC.replace("cost_bps = 0", "cost_bps = 1"))
    assert "start a new book" in cycle("01-29", "15:40", code=1)["books"][0]["error"]
    write("research/specs/halves.toml", "shadow = tru")
    assert "as UTF-8 TOML" in cycle("01-30", code=1)["books"][0]["error"]
    assert sum("needs attention" not in text for text in webhook.texts) == 3
    assert query(book, "SELECT count(*) FROM snapshots") == [(1,)]


def test_no_book_starts_unfrozen_offline_or_without_history(cycle, command, freeze, book):
    write("research/specs/loose.toml", SPEC.replace("shadow = true", ""))
    cycle("01-28", "10:00")
    assert "loose is not frozen" in command("shadow", "loose").err
    freeze(SPEC.replace("equal_weight", "trend"))
    assert WARMING_UP in cycle("01-28", code=1)["error"]
    write("research/rules.py", "def never(view):\n    return None")
    freeze(SPEC.replace("equal_weight", "rules.py:never"))
    assert "made no decision" in cycle("01-28", code=1)["error"]
    assert "needs live quotes" in command("shadow", "--offline").err
    assert read_status(book).runs.outcome.tolist() == ["failed", "failed"]


def test_rehearsed_and_forward_days_never_mix(cycle, command, book):
    cycle("01-28")
    rehearse = ("shadow", "halves", "--data", "prices.parquet", "--on", "2025-01-27", "--book")
    assert command(*rehearse, "rehearsal").code == 0
    before = dump(book), dump("rehearsal")
    assert "never mix" in command(*rehearse, book).err
    assert "never mix" in command("shadow", "halves", "--book", "rehearsal").err
    assert (dump(book), dump("rehearsal")) == before


def test_a_forward_day_loads_no_llm_code_and_publishes_its_report(cycle, set_clock, workspace):
    cycle("01-27")
    set_clock("2025-01-28 15:30")
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "tarebook", "shadow"],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "tarebook.shadow.live" in loaded
    assert not loaded & {"tarebook.llm", "tarebook.agents", "anthropic", "openai", "google.genai"}
    page = (workspace.reports / "daily-halves.html").read_text()
    assert "Nothing needs attention in the forward book halves, as of 2025-01-28." in page


def test_a_book_that_can_no_longer_pass_says_so_and_can_be_restarted(cycle, command, book, request):
    assert cycle("01-28")["beyond_repair"] == []
    assert cycle("03-03")["beyond_repair"] == ["the rebalance due on 2025-01-31 did not fire"]
    assert "`tarebook shadow halves --restart`" in command("status").out
    assert "Name its spec" in command("shadow", "--restart").err
    alpaca_data, old = request.getfixturevalue("alpaca_data"), dump(book)
    alpaca_data.quote("A", 99.9, 100.1)
    alpaca_data.quote("B", 49.95, 50.05)
    for _ in range(2):
        new = command("shadow", "halves", "--restart", "--no-report", "--json").json
        assert (new["days"], new["first_day"], new["beyond_repair"]) == (1, "2025-03-03", [])
    assert dump(book.parent / "earlier/halves-1.sqlite") == old
    assert len(command("status", "--json").json["books"]) == 1
    assert "no book at" in command("shadow", "halves", "--restart", "--book", "absent").err
    command("shadow", "halves", "--data", "prices.parquet", "--on", "2025-01-27", "--book", "past")
    assert "not a forward book" in command("shadow", "halves", "--restart", "--book", "past").err


def test_a_forward_cycle_killed_at_random_moments(cycle, yahoo, set_clock, workspace, book):
    """Each trial starts from one saved day, and is killed while it pulls, trades or commits."""
    yahoo.serve(move(RISEN, "B", "2025-01-31", 24, split=2, dividend=2))
    cycle("01-29")
    shutil.copytree(workspace.home, "saved")
    set_clock("2025-01-31 15:30")
    arguments, rng = "shadow --no-report", random.Random(3)
    began = time.monotonic()
    assert wait(start(arguments)) == 0
    longest, undisturbed = time.monotonic() - began, dump(book)
    for _ in range(FORWARD_KILLS):
        shutil.rmtree(workspace.home)
        shutil.copytree("saved", workspace.home)
        child = start(arguments)
        select.select([], [], [], rng.uniform(0, longest))
        os.kill(child, signal.SIGKILL)
        wait(child)
        assert wait(start(arguments)) == 0
        assert dump(book) == undisturbed


def test_the_shipped_spec_runs_forward_without_one_fund_and_one_nav(
    command, yahoo, set_clock, tmp_path, monkeypatch
):
    monkeypatch.chdir(init_workspace(tmp_path / "new").root)
    monkeypatch.setattr("tarebook.harness.freezing.freeze.require_repeatable", lambda *_: None)
    symbols, nav_tickers = needs(load_plan("shadow"))
    table = flat(290, "2024-01-02", **{name: 20 for name in symbols if name != "PZC"})
    rng, day = np.random.default_rng(0), table.groupby("symbol").cumcount()
    table = table.assign(close=20 + day / 100, nav=rng.uniform(24, 25, len(table)))
    yahoo.serve(table, {name: it for name, it in nav_tickers.items() if name != "TY"})
    set_clock("2025-01-30 15:30")
    assert command("freeze", "shadow").code == 0
    first = command("shadow", "--no-report", "--json").json
    # Every price rises, so trend holds all twelve assets, beside five funds.
    assert (len(first["positions"]), first["cash"]) == (17, approx(0, abs=1e-6))
    assert (first["attention"][1:], "PZC" in first["data"]) == (
        ["TY had a stale NAV and was not bought."],
        True,
    )
    assert command("replay", "--decide").code == 0


def test_a_spin_off_posted_twice_today_books_no_gain(cycle, yahoo):
    yahoo.serve(move(FLAT, "A", "2025-01-31", 75, split=4 / 3, dividend=30))
    cycle("01-30")
    today = cycle("01-31")
    assert (today["nav"], today["positions"]["A"]) == approx((100_000, 500 * 4 / 3))


def test_a_spec_with_no_symbols_cannot_run_forward(cycle, command):
    write("research/specs/any.toml", HALVES)
    assert "must name its symbols" in command("shadow", "any").err


def test_a_recorded_failure_is_reported_too(cycle, command, yahoo, book, monkeypatch):
    published = []
    monkeypatch.setattr(
        "tarebook.report.daily.publish_daily", lambda _, path: published.append(path)
    )
    cycle("01-28")
    assert command("shadow", "--offline").code == 1
    assert published == []
    yahoo.down = True
    cycle("01-29", code=1)
    assert command("shadow").code == 1
    assert published == [book]


def test_a_score_stored_later_about_an_earlier_day_changes_no_decision(
    cycle, freeze, set_clock, workspace, book, replays
):
    def store(day, **scores):
        blank = dict.fromkeys(["confidence", "action", "reason", "cost_usd", "detail"])
        common = {"series": "fusion", "day": day, "status": "scored", **blank}
        rows = [{"symbol": name, "score": score, **common} for name, score in scores.items()]
        save_opinions(workspace, [ScoreSeries("fusion")], rows)

    set_clock("2025-01-27 14:30")
    store("2025-01-24", A=0.5, B=0.1)
    rule = '"score_pick"\nparams = { scores = "fusion", top = 1 }'
    freeze(SPEC.replace('"equal_weight"', rule))
    assert cycle("01-28")["positions"] == {"A": 1000}
    set_clock("2025-01-28 18:00")
    store("2025-01-27", A=0.1, B=0.9)
    cycle("01-29")
    assert query(book, "SELECT symbol FROM expected_fills") == [("A",)]


@pytest.mark.parametrize("first", [True, False], ids=["before it reads", "before it commits"])
def test_a_cycle_that_another_overtakes_trades_nothing(cycle, book, monkeypatch, first):
    def raced(*arguments):
        monkeypatch.setattr(live, "open_live", open_live)
        source = None if first else open_live(*arguments)
        assert run_today(load_plan("halves"), book) == "ran"
        return source or open_live(*arguments)

    open_live = live.open_live
    monkeypatch.setattr(live, "open_live", raced)
    assert cycle("01-28")["outcome"] == "already run"
    assert query(book, "SELECT outcome FROM cycle_inputs") == [("ok",)]
