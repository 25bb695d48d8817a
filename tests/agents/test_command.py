import json
import os

import pytest
from typer.testing import CliRunner

import tarebook as tb
from tarebook.agents.analysts import ANALYSTS
from tarebook.cli.main import app
from tarebook.data.specs import load_plan
from tarebook.errors import TarebookError
from tarebook.workspace.frozen import pins
from tests.agents.worlds import citing_the_first, prices, reply
from tests.stand_ins.llm import PAID, configure

DATA = ("--data", "prices.csv")
RANGE = ("--on", "2021-05-03", "--through", "2021-06-01")


@pytest.fixture
def command(workspace, settings):
    prices("ABC", "2021-06-04").rename_axis("date").to_csv(workspace.root / "prices.csv")

    def run(*arguments, code=0):
        result = CliRunner().invoke(app, list(arguments), catch_exceptions=False)
        assert result.exit_code == code
        return json.loads(result.stdout) if "--json" in arguments else result

    return run


def write_spec(workspace, series):
    (workspace.research / "specs" / "picks.toml").write_text(
        'symbols = ["A", "B", "C"]\ndata = "prices.csv"\nevery = "week"\n'
        f'[[sleeve]]\nrule = "score_pick"\nparams = {{ scores = "{series}", top = 1 }}'
    )


def test_a_fresh_workspace_lists_five_analysts_with_no_key(tarebook, tmp_path):
    tarebook("init", "new")
    arguments = ["analyze", "AAPL", "--data", "sample", "--on", "2021-06-01", "--offline"]
    done = tarebook(*arguments, cwd=tmp_path / "new")
    assert (done.returncode, done.stderr) == (0, "")
    rows = {words[0]: words[1] for words in map(str.split, done.stdout.splitlines()) if words}
    assert [rows[role] for role in ANALYSTS] == ["buy"] + ["abstained"] * 4


def test_python_gets_the_scores_as_a_table_and_the_notes_beside_it(command, capsys):
    table = tb.analyze(["A", "B"], data="prices.csv", on="2021-06-01", through="2021-06-02")
    assert "FRED was not asked" in table.attrs["notes"][0] in capsys.readouterr().err
    wide = table[table.series == "fusion"].pivot(index="date", columns="symbol", values="score")
    stored = tb.with_scores(tb.load("prices.csv", symbols=["A", "B"]), "fusion").scores["fusion"]
    assert (wide.shape, wide.to_numpy().tolist()) == ((2, 2), stored[-4:-2].tolist())
    assert tb.analyze("A", data="prices.csv", on="2021-06-02").score.equals(
        tb.opinions("A", "2021-06-03").score
    )
    assert tb.opinions("A", "2021-05-31").empty
    closes = prices("XY", "2021-06-04")
    assert tb.analyze(closes).equals(tb.analyze(closes.columns, data=closes))


def test_a_scratch_workspace_leaves_the_users_state_alone(workspace, monkeypatch):
    monkeypatch.setenv("TAREBOOK_HOME", str(workspace.root / "state"))
    before = sorted(workspace.root.rglob("*"))
    with tb.scratch_workspace() as scratch:
        job = {"model": lambda prompt: reply(), "offline": True, "workspace": scratch}
        tb.analyze(prices("A", "2021-06-04"), **job)
        assert tb.opinions("A", workspace=scratch).action.iloc[-1] == "hold"
    assert (sorted(workspace.root.rglob("*")), scratch.root.exists()) == (before, False)


def test_a_symbol_that_is_not_yet_listed_is_named(command):
    table = prices("AB", "2021-06-04")
    table.loc[:"2021-06-02", "B"] = float("nan")
    notes = tb.analyze(tb.load(table), on="2021-06-01", quiet=True).attrs["notes"]
    assert notes[-1] == "Not listed on these dates, so not analysed: B."


def test_a_weekly_range_falls_on_the_closes_at_which_a_weekly_rule_decides(command):
    result = command("analyze", *DATA, *RANGE, "--every", "week", "--json")
    assert (result["first"], result["last"], result["days"]) == ("2021-05-06", "2021-05-27", 4)
    assert sum(result["series"]["fusion"].values()) == 12
    assert command("analyze", *DATA, "--on", "2021-06-06", "--json")["last"] == "2021-06-04"


def test_new_evidence_does_not_change_a_stored_score_and_a_tag_starts_afresh(
    command, workspace, settings
):
    def fusion(name, *more):
        result = command("analyze", "A", *DATA, "--json", *more)
        return result["latest"]["A"][name]["score"], " ".join(result["notes"])

    first, _ = fusion("fusion")
    (workspace.root / "news.csv").write_text("date,title,symbol\n2021-06-02,Great \x1b[2J win,A\n")
    settings('news_files = ["news.csv"]')
    again, notes = fusion("fusion")
    assert again == first
    assert "1 stored scores of fusion were kept" in notes
    assert fusion("fusion.news", "--tag", "news")[0] > first
    assert "Great [2J win" in command("analyze", "A", *DATA).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "Name the symbols"),
        ((*DATA, "--on", "2021-06-07"), "no prices for 2021-06-07"),
        ((*DATA, "--through", "2021-06-01"), "needs --on"),
        ((*DATA, "--on", "2021-05-03", "--through", "2021-05-04", "--every", "month"), "No month"),
        ((*DATA, "--tag", "a@b"), "only letters"),
        ((*DATA, "--model", "default"), "has no chain"),
        ((*DATA, "--model", PAID, "--role", "oracle"), "no role 'oracle'"),
        (("A", "--spec", "picks"), "Leave the others out"),
    ],
)
def test_mistakes_get_a_message(command, arguments, message):
    with pytest.raises(TarebookError, match=message):
        command("analyze", *arguments, "--offline")


def test_a_day_that_has_not_closed_cannot_be_scored(command, set_clock):
    set_clock("2021-06-04 15:59")
    with pytest.raises(TarebookError, match="has not closed"):
        command("analyze", *DATA, "--on", "2021-06-04")


def test_a_universe_names_the_symbols(command, workspace):
    (workspace.research / "universes").mkdir()
    (workspace.research / "universes" / "two.toml").write_text('symbols = ["A", "C"]')
    assert list(command("analyze", "--universe", "two", *DATA, "--json")["latest"]) == ["A", "C"]


def test_no_model_is_asked_for_an_estimate_over_budget_or_offline(command, provider, workspace):
    configure(workspace, [PAID], cap=5.0)
    debate = ("analyze", *DATA, "--role", "debate")
    assert command(*debate, "A", *RANGE, "--estimate", "--json")["calls"] == 21 * 7
    with pytest.raises(TarebookError, match="over --max-cost"):
        command(*debate, "--max-cost", "0.01")
    assert "not_recorded" in command(*debate, "--offline", code=1).stdout
    assert provider.requests == []
    provider.answer = lambda request: reply(text="Scripted words.")
    done = command(*debate, "A")
    assert "About 7 new model calls" in done.stderr
    for text in (
        "judge: Scripted words. [T1]",
        "are contaminated: no training cutoff",
        f"${provider.bill_usd:.4f}",
    ):
        assert text in done.stdout


def test_a_spec_that_reads_no_scores_has_none_to_collect(command, workspace):
    (workspace.research / "specs" / "plain.toml").write_text('[[sleeve]]\nrule = "momentum"')
    with pytest.raises(TarebookError, match="reads no scores"):
        command("analyze", "--spec", "plain")


def test_a_spec_collects_with_the_prompts_that_it_pinned(command, provider, workspace):
    configure(workspace, [PAID], cap=5.0)
    provider.answer = citing_the_first
    made = command("analyze", *DATA, "--on", "2021-06-01", "--model", PAID, "--json")
    write_spec(workspace, name := list(made["series"])[-1])
    (workspace.research / "prompts" / "fusion.md").write_text("Edited since.")
    provider.requests.clear()
    assert command("analyze", "--spec", "picks", "--json")["series"][name] == {"buy": 3}
    assert sum("You chair" in request.prompt for request in provider.requests) == 3


def test_a_models_scores_backtest_freeze_shadow_and_replay_with_no_llm_import(
    command, provider, workspace, tarebook
):
    configure(workspace, [PAID], cap=5.0)
    provider.answer = citing_the_first
    technical = ("analyze", *DATA, "--role", "technical", "--json")
    made = command(*technical, *RANGE, "--every", "week")
    write_spec(workspace, list(made["series"])[-1])
    assert "contaminated" in " ".join(command("backtest", "picks", "--json")["notes"])
    command("freeze", "picks")
    rehearsal = ("shadow", "picks", *DATA, "--on", "2021-05-07", "--through", "2021-05-14")
    done = tarebook(*rehearsal, "--book", "b.db", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.returncode == 0
    imported = {line.rpartition("| ")[2].strip() for line in done.stderr.splitlines()}
    assert "tarebook.data.scores" in imported
    assert not imported & {"tarebook.llm", "tarebook.agents", "anthropic", "openai"}
    # Filling in a past date afterwards must not change what was decided then.
    provider.answer = lambda request: reply("sell", -1)
    command(*technical, "A", "--on", "2021-05-12")
    command("replay", "--book", "b.db")


def test_each_prompt_is_one_trial_whether_or_not_it_is_backtested(command, provider, workspace):
    configure(workspace, [PAID], cap=5.0)
    provider.answer = citing_the_first
    weekly = ("analyze", *DATA, "--every", "week", "--json", "--role")
    command(*weekly, "technical", *RANGE, "--offline", code=1)
    assert command("trials", "--json") == []
    for wording in ("First.", "Second.", "Third."):
        (workspace.research / "prompts" / "technical.md").write_text(wording)
        name = list(command(*weekly, "technical", *RANGE)["series"])[-1]
    command(*weekly, "technical", "--on", "2021-06-02")
    assert [(x["first_day"], x["last_day"]) for x in command("trials", "--json")] == [
        *[("2021-05-06", "2021-05-27")] * 2,
        ("2021-05-06", "2021-06-02"),
    ]
    market = tb.with_scores(tb.load("prices.csv"), name)
    assert tb.judge(tb.backtest("score_pick", market, params={"scores": name})).trials == 3
    assert len(command("trials", "--json")) == 3
    assert "which count too: 2." in command("trials").stdout
    assert tb.judge(tb.backtest("equal_weight", tb.load(prices("XY", "2021-06-04")))).trials == 1


def test_an_estimate_needs_no_cap_and_never_calls_an_unknown_price_zero(
    command, provider, workspace
):
    def likely(model):
        return command("analyze", *DATA, "--model", model, "--estimate", "--json")["likely_usd"]

    configure(workspace, [PAID], cap=5.0)
    with_cap = likely(PAID)
    assert likely("anthropic:unpriced") is None
    told = command("analyze", *DATA, "--model", "anthropic:unpriced", "--estimate")
    assert "price is unknown" in told.stdout
    configure(workspace, [PAID])
    assert likely(PAID) == with_cap > 0


def test_the_default_model_is_the_first_that_can_be_asked(
    command, provider, workspace, monkeypatch
):
    monkeypatch.delenv("GEMINI_API_KEY")
    configure(workspace, ["google:keyless", "anthropic:unpriced", PAID], cap=5.0)
    provider.answer = citing_the_first
    made = command("analyze", *DATA, "--model", "default", "--json")
    assert list(made["series"])[-1].startswith(f"fusion@{PAID}#")


def test_a_veto_of_ones_own_rule_is_wrapped_and_then_frozen_with_it(command, workspace):
    command("analyze", *DATA, *RANGE)
    code = (
        "from tarebook.sleeves.scored import score_veto\n"
        "def mine(view):\n    return {'A': 0.5}\n"
        "def vetoed(view, scores):\n    return score_veto(view, scores, mine)\n"
    )
    (rules := workspace.research / "own.py").write_text(code)
    head = 'data = "prices.csv"\n[[sleeve]]\n'
    spec = workspace.research / "specs" / "veto.toml"
    spec.write_text(
        f'{head}rule = "score_veto"\nparams = {{scores = "fusion", rule = "own.py:mine"}}'
    )
    with pytest.raises(TarebookError, match="names only built-in rules"):
        command("backtest", "veto")
    spec.write_text(f'{head}rule = "own.py:vetoed"\nparams = {{scores = "fusion"}}')
    before = pins(load_plan("veto"))
    rules.write_text(code.replace("0.5", "0.25"))
    assert pins(load_plan("veto")) != before
