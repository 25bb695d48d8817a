import json
import sqlite3
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import tarebook as tb
from tarebook.cli.main import app
from tarebook.data.specs import load_plan
from tarebook.errors import TarebookError
from tarebook.paper.compare import compare, realised_costs, slippage
from tarebook.paper.ibkr import CLIENT_ID
from tarebook.paper.journal import OrderJournal, journal_path, migrations
from tarebook.paper.proposal import Proposal
from tarebook.shadow import store
from tarebook.shadow.forward import run_today
from tarebook.shadow.status import read_status
from tarebook.workspace import modes
from tarebook.workspace.frozen import write_frozen
from tarebook.workspace.store import open_store
from tests.essays import run_essay
from tests.paper.world import DAYS, on_ibkr, write_spec
from tests.stand_ins.alpaca_broker import KEY, SECRET

ORDER = {"symbol": "A", "qty": 1, "side": "buy", "type": "market", "time_in_force": "day"}
LLM_MODULES = ("tarebook.llm", "tarebook.agents", "anthropic", "openai", "google.genai", "genai_")


def command(*words):
    return CliRunner().invoke(app, words, catch_exceptions=False).stdout


def shadow_days(world, days):
    path = store.book_path(world.workspace, "plan")
    for day in days:
        world.open(day)
        run_today(load_plan("plan"), path)
    return path


def test_with_no_keys_one_message_says_how_to_get_and_set_them(tarebook):
    done = tarebook("paper")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert all(x in done.stderr for x in ("Sign up", "APCA_API_KEY_ID", "APCA_API_SECRET_KEY"))


def test_the_check_only_reads_and_needs_no_workspace(account, tmp_path):
    account.positions["TSLA"] = 5
    account.plan = lambda order: []
    account.place(ORDER)
    assert "$100,000.00 in cash, 5 TSLA; open orders: 1." in command("paper", "--check")
    assert account.writes == list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("words", "said"),
    [("--offline", "cannot run"), ("--dry-run", "Name one"), ("plan", "not promoted")],
)
def test_a_mistaken_command_says_what_to_do(workspace, account, words, said):
    with pytest.raises(TarebookError, match=said):
        command("paper", words)


def test_a_spec_with_a_dot_in_its_name_is_not_taken_for_the_promoted_one(world):
    world.promote({"A": 0.5})
    with pytest.raises(TarebookError, match=r"plan\.v2 is not promoted"):
        command("paper", "plan.v2")


def test_a_dry_run_shows_the_orders_that_the_real_run_then_sends(world):
    world.use_stand_ins()
    write_spec(world.workspace, {"default": {"B": 1.0}, "2025-03-26": {"A": 0.5}})
    world.open(0, "08:00")
    world.account.market_open = False
    shown = command("paper", "plan", "--dry-run")
    assert "at the closes of 2025-03-26: opening rebalance" in shown
    assert "buy    2,500.0000 A      limit 20.1: intended" in shown
    assert not world.path.parent.exists()
    world.account.market_open = True
    command("promote", "plan", "--override", "To try it")
    world.run(0)
    world.open(2)
    files = {path: path.read_bytes() for path in world.path.parent.iterdir()}
    planned = json.loads(command("paper", "--dry-run", "--json"))["orders"]
    assert len(world.account.writes) == 1 and all(x.read_bytes() == files[x] for x in files)
    sent = json.loads(command("paper", "--json", "--no-report"))["orders"]
    assert [x["quantity"] for x in planned] == [x["quantity"] for x in sent]
    assert [(x["symbol"], x["state"]) for x in sent] == [("A", "filled"), ("B", "filled")]


def test_promotion_needs_the_verdict_and_every_exit_criterion(world):
    def freeze(verdict, **weights):
        write_spec(world.workspace, {"default": weights}, verdict=verdict, exit={"min_days": 4})

    freeze("beats", A=0.5)
    with pytest.raises(TarebookError, match="no forward shadow book"):
        command("promote", "plan")
    shadow_days(world, range(3))
    with pytest.raises(TarebookError, match=r"trading days \(>= 4\): too early"):
        command("promote", "plan", "--book", "plan-forward")
    shadow_days(world, [3])
    freeze("no evidence", A=0.5)
    with pytest.raises(TarebookError, match=r'earned the paper account:\n.*"no evidence"'):
        command("promote", "plan")
    with pytest.raises(TarebookError, match="Write down why, as --override"):
        command("promote", "plan", "--override", " ")
    freeze("beats", B=0.5)
    with pytest.raises(TarebookError, match="as it is frozen now"):
        command("promote", "plan")
    assert modes.mode_log(world.workspace) == []
    freeze("beats", A=0.5)
    promoted = json.loads(command("promote", "plan", "--override", "Not needed", "--json"))
    assert (promoted["mode"], promoted["override"]) == ("ACTIVE", "")


def test_a_verdict_on_simulated_data_or_a_spec_kept_elsewhere_is_not_promoted(workspace):
    record = write_spec(workspace, {"default": {"A": 1.0}})
    simulated = record.model_copy(update={"study": {"simulated": True}})
    write_frozen(simulated, workspace.research / "frozen" / "plan.json")
    with pytest.raises(TarebookError, match="reached on simulated data"):
        command("promote", "plan")
    (workspace.research / "specs" / "plan.toml").rename("plan.toml")
    with pytest.raises(TarebookError, match="into research/specs"):
        command("promote", "plan.toml", "--override", "Anyway")


@on_ibkr
def test_the_broker_is_chosen_by_a_flag_or_by_the_workspace(world):
    world.use_stand_ins()
    world.account.data_type, world.account.quotes = 1, {"A": (19.99, 20.01), "B": (50, 50)}
    world.promote({"A": 0.5})
    assert "Paper account DU7654321: $100,000.00" in command("paper", "--check", "--broker", "ibkr")
    settings = world.workspace.research / "paper.toml"
    settings.write_text('broker = "ib"')
    with pytest.raises(TarebookError, match="should be 'alpaca' or 'ibkr'"):
        command("paper", "--check")
    settings.write_text('broker = "ibkr"')
    shown = command("paper", "--no-report")
    assert "2,500.0000 A      limit 20.11: filled 2,500.0000 at 20.0000, commission $12.50" in shown
    world.account.plan = lambda order: []
    ours = {"client_order_id": "tarebook-1", "client": CLIENT_ID, "order_id": 99}
    world.account.place(ORDER | ours)
    assert "asked to cancel: 1." in command("halt")
    assert world.account.orders["tarebook-1"]["status"] == "pending_cancel"


@on_ibkr
def test_with_no_setting_a_halt_reaches_the_broker_that_the_book_trades_at(world, alpaca):
    world.promote({"A": 0.5})
    world.run(0)
    world.account.plan = lambda order: []
    ours = {"client_order_id": "tarebook-1", "client": CLIENT_ID, "order_id": 99}
    world.account.place(ORDER | ours)
    command("halt")
    assert (world.account.orders["tarebook-1"]["status"], alpaca.requests) == ("pending_cancel", [])


def test_halt_cancels_our_orders_and_others_only_when_asked(workspace, account):
    account.plan = lambda order: []
    for name in ("tarebook-1", "theirs"):
        account.place(ORDER | {"client_order_id": name})
    assert "asked to cancel: 1. Left open, as not tarebook's: 1." in command("halt")
    account.tick()
    assert [order["status"] for order in account.orders.values()] == ["canceled", "accepted"]
    assert json.loads(command("halt", "--all", "--json"))["cancelled"] == ["theirs"]


@pytest.mark.parametrize("trouble", ["no network", "no keys", "offline"])
def test_halt_works_without_the_broker(workspace, account, monkeypatch, trouble):
    account.fault = lambda *_: "reset"
    if trouble == "no keys":
        monkeypatch.delenv("APCA_API_KEY_ID")
    said = command("halt", "--reason", "Odd", *["--offline"] * (trouble == "offline"))
    assert "Mode HALTED: Odd." in said and "Any open order may still fill" in said
    assert bool(account.requests) == (trouble == "no network")


def test_a_halt_outlives_its_process_until_rearm_with_a_reason(workspace, tarebook):
    def mode():
        return json.loads(command("status", "--json"))["mode"]

    assert mode() == "INDEXED"
    assert (tarebook("halt").returncode, mode()) == (0, "HALTED")
    with pytest.raises(TarebookError, match="--reason"):
        command("rearm")
    command("rearm", "--reason", "All is well")
    assert mode() == "INDEXED"


def test_slippage_is_measured_by_symbol_and_recharges_a_backtest(world):
    world.promote({"A": 0.5}, {"B": 0.5})
    with pytest.raises(TarebookError, match="no paper fills"):
        realised_costs("plan")
    fills = iter([20.02, 19.94, 49.99])
    world.account.plan = lambda order: [(1, next(fills))]
    world.run(0)
    world.run(2)
    # A paid 10 bps to buy and 30 to sell. B was bought 2 bps under the midpoint.
    assert dict(slippage(world.path).slippage_bps) == pytest.approx({"A": 20, "B": -2})
    blended = (200 - 49_975 * 0.0002) / 149_975 * 10_000
    assert dict(costs := realised_costs("plan")) == pytest.approx(
        {"A": 20, "B": 0, "default": blended}
    )
    run = tb.backtest(
        lambda view: {"A": 0.5}, tb.load(world.table, cash_rate=0), cost_bps=0, every=[]
    )
    assert run.recharge(costs).total_return.item() == pytest.approx(-0.5 * 0.002)


def test_paper_is_set_beside_shadow_and_the_backtest(world):
    world.serve(A={"close": [20, 22, 24, 24, 24, 24]})
    world.promote({"A": 0.5}, cost_bps=0)
    world.account.plan = lambda order: [(1, 20.04)]
    for day in range(2):
        shadow = shadow_days(world, [day])
        world.run()
    world.account.plan = lambda order: [1]
    shadow_days(world, [2])
    world.run()
    navs = compare(world.path, shadow)
    assert navs.index.astype(str).tolist() == list(DAYS[:2])
    assert navs.round(6).to_dict("list") == {
        "paper": [99_900, 104_900],
        "shadow": [100_000, 105_000],
        "backtest": [100_000, 105_000],
    }
    page = run_essay("daily", book=world.path)
    assert page.day.paper is not None and "104,900" in page.text


def test_an_older_shadow_book_joins_paper_at_its_first_close(world):
    world.serve(A={"close": [20, 24, 26.2, 26.2, 26.2, 26.2]})
    world.promote({"A": 0.5}, cost_bps=0)
    shadow = shadow_days(world, range(2))
    world.run(1)
    shadow_days(world, [3])
    world.run()
    # Shadow had grown to 110,000, and its 2,500 A then gained 2.20 each.
    assert compare(world.path, shadow).shadow.tolist() == pytest.approx([100_000, 105_000])


def test_a_dividend_that_paper_was_not_paid_is_not_blamed_on_timing(world):
    world.serve(B={"close": [50, 49, 49, 49, 49, 49], "dividend": [0, 1, 0, 0, 0, 0]})
    world.promote({"B": 0.5}, cost_bps=0)
    for day in range(3):
        world.run(day)
    # By hand: $1 on each of 1,000 shares.
    causes = "timing +0.00, missed trades +0.00, data revisions +0.00, unpaid dividends -1,000.00"
    assert f"a gap of -1,000.00 (cost +0.00, {causes})" in command("status")


def test_a_younger_shadow_book_joins_paper_where_it_stands(world):
    world.serve(A={"close": [20, 24, 26.4, 26.4, 26.4, 26.4]})
    world.promote({"A": 0.5}, cost_bps=0)
    world.run(0)
    shadow = shadow_days(world, [1, 3])
    world.run()
    # Paper had grown to 110,000. Shadow then gained 10% on half of its book.
    assert compare(world.path, shadow).shadow[1:].tolist() == pytest.approx([110_000, 115_500])


@pytest.mark.parametrize(
    ("trouble", "said", "recorded"),
    [
        ("broker", "No usable reply", True),
        ("keys", "Only one is set", True),
        ("changed", "has changed since", True),
        ("unreadable", "TOML", False),
    ],
)
def test_a_failure_before_the_day_begins_is_made_known(world, monkeypatch, trouble, said, recorded):
    published, told = [], []
    monkeypatch.setattr(
        "tarebook.report.daily.publish_daily", lambda _, book: published.append(book)
    )
    monkeypatch.setattr("tarebook.shadow.alerts.notify", told.append)
    world.promote({"A": 0.5})
    world.run(0)
    world.open(1)
    spec = world.workspace.research / "specs" / "plan.toml"
    if trouble == "broker":
        world.account.fault = lambda *_: "reset"
    elif trouble == "keys":
        monkeypatch.delenv("APCA_API_KEY_ID")
    else:
        spec.write_text(("seed = 9\n" if trouble == "changed" else "[") + spec.read_text())
    with pytest.raises(TarebookError, match=said):
        command("paper")
    assert [said in text for text in told] == [True]
    assert any(said in note for note in read_status(world.path).attention) == recorded
    assert published == ([world.path] if recorded else [])


def test_a_run_that_halts_still_publishes_its_report(world, monkeypatch):
    published = []
    monkeypatch.setattr(
        "tarebook.report.daily.publish_daily", lambda _, book: published.append(book)
    )
    world.serve(A={"close": [20, 17, 17, 17, 17, 17]})
    world.promote({"A": 0.9}, limits={"max_daily_loss": 0.1})
    world.run(0)
    world.open(1)
    with pytest.raises(TarebookError, match="daily loss breaker"):
        command("paper")
    assert published == [world.path] and "HALTED" in read_status(world.path).attention[0]


def test_a_whole_day_loads_no_llm_code_and_leaves_no_key_behind(world):
    """Real processes: a rejected order whose reply repeats the keys, a report, and a halt."""
    world.use_stand_ins()
    write_spec(world.workspace, {"default": {"A": 0.5, "B": 0.2}}, verdict="worse")
    command("promote", "plan", "--override", "Only <b>plumbing</b>")
    place = world.account.place
    world.account.place = lambda body: (
        (403, {"message": f"refused for {KEY}:{SECRET}"}) if body["symbol"] == "B" else place(body)
    )
    script = f"""
import sys
from tarebook.cli.main import app
for words in ("shadow plan --no-report", "paper --dry-run", "paper", "replay", "status", "halt"):
    assert not app(words.split(), standalone_mode=False), words
assert "tarebook.book.gate" in sys.modules and "tarebook.paper.follow" in sys.modules
loaded = [name for name in sys.modules if name.startswith({LLM_MODULES})]
assert not loaded, loaded
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "rejected (Alpaca answered 403" in done.stdout and "[key]:[key]" in done.stdout
    files = {x.name: x.read_bytes() for x in world.workspace.root.rglob("*") if x.is_file()}
    assert {world.path.name, journal_path(world.path).name, modes.MODES_FILE} <= files.keys()
    for content in [*files.values(), done.stdout.encode(), done.stderr.encode()]:
        assert KEY.encode() not in content and SECRET.encode() not in content
    page = files["daily-plan-paper.html"].decode()
    assert "Only &lt;b&gt;plumbing&lt;/b&gt;" in page and "Realised slippage" in page


def test_the_first_journal_and_mode_log_still_open(workspace, repository):
    workspace.home.mkdir()
    for name in ("orders", "modes"):
        link = sqlite3.connect(workspace.home / f"{name}.db")
        link.executescript((repository / "tests" / "fixtures" / f"{name}_v1.sql").read_text())
        link.close()
    assert modes.current_mode(workspace)[:2] == ("ACTIVE", "plan")
    with open_store(workspace.home / "orders.db", migrations) as db:
        journal = OrderJournal(db)
        assert journal.orders(DAYS[0])[0][5:8] == ("filled", 2500, 50_000)
        unfinished = Proposal.load(journal.unfinished()).result.orders
        assert unfinished.quantity.tolist() == [-2500, 1000]
        assert journal.last_check().account == "PA3STANDIN01"


def test_a_dry_run_waits_for_a_day_that_was_cut_short(world):
    world.promote({"A": 0.5})
    world.account.fault = lambda *_: "503" if world.account.orders else None
    with pytest.raises(TarebookError):
        world.run()
    world.account.fault = lambda *_: None
    with pytest.raises(TarebookError, match="cut short"):
        command("paper", "--dry-run")


def test_halt_cancels_orders_even_when_the_mode_log_is_lost(world):
    world.promote({"A": 0.5})
    world.account.plan = lambda order: []
    world.account.place(ORDER | {"client_order_id": "tarebook-1"})
    (world.workspace.home / modes.MODES_FILE).unlink()
    with pytest.raises(TarebookError, match="is missing"):
        command("halt")
    assert world.account.orders["tarebook-1"]["status"] == "pending_cancel"


@pytest.mark.parametrize("begun", [True, False])
def test_a_job_that_runs_after_the_close_is_posted_and_fails_the_check(world, monkeypatch, begun):
    told = []
    monkeypatch.setattr("tarebook.shadow.alerts.notify", lambda text: told.append(text) or True)
    write_spec(world.workspace, {"default": {"A": 0.5}})
    command("promote", "plan", "--override", "To try it")
    if begun:
        world.run(0)
    world.open(1, "16:05")
    assert CliRunner().invoke(app, ["status", "--check"]).exit_code == 1
    assert "missed" in command("paper", "--no-report") and "missed" in told[-1]


def test_a_halted_book_needs_attention_and_a_retired_one_keeps_its_job(world):
    world.promote({"A": 0.5})
    world.run(0)
    command("halt")
    assert "One thing needs attention in the paper book" in command("status")
    command("rearm", "--reason", "Retired", "--indexed")
    assert "-m tarebook paper" in command("schedule", "cron")
