import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from tarebook import llm
from tarebook.cli.main import app
from tests.agents.worlds import reply
from tests.stand_ins.llm import FREE, GOOGLE, PAID, Provider, Scripted, configure


@pytest.fixture
def provider(workspace, monkeypatch):
    with Provider() as server:
        server.point(monkeypatch)
        yield server


def spend(*options):
    return CliRunner().invoke(app, ["spend", *options])


def test_a_new_workspace_has_spent_nothing_and_gains_no_file(workspace):
    assert "$0.00 spent, $0.00 projected, no cap" in spend().stdout
    assert not workspace.home.exists()


def test_a_new_process_sees_the_spend_by_task_and_model(workspace, provider, tarebook):
    configure(workspace, [FREE, PAID], cap=5)
    provider.queue(Scripted(tokens=(7, 3)), Scripted(status=429), Scripted(tokens=(1000, 200)))
    llm.ask("One", task="news")
    llm.ask("Two " * 500, task="news")
    month = json.loads(tarebook("spend", "--json").stdout)
    assert (month["spent_usd"], month["cap_usd"], month["tier"]) == (0.002, 5, "normal")
    keys = "task", "model", "requests", "failed", "input_tokens", "output_tokens", "cost_usd"
    assert [[row[key] for key in keys] for row in month["usage"]] == [
        ["news", PAID, 1, 0, 1000, 200, 0.002],
        ["news", FREE, 2, 1, 7, 3, 0],
    ]
    assert f"news {PAID} 1 0 1,000 200 0.0020" in " ".join(spend().stdout.split())


def test_money_held_for_a_lost_request_is_shown(workspace, provider):
    configure(workspace, [PAID, FREE], cap=5)
    provider.queue(Scripted(hang_up=True))
    llm.ask("Hello", max_tokens=2000)
    assert "$0.01 of that is held" in spend().stdout


def test_check_tests_every_link_each_time_and_is_metered(workspace, provider):
    configure(workspace, [GOOGLE, PAID], cap=5, extra=f'other = ["{FREE}", "{PAID}"]')
    provider.answer = lambda request: reply()
    assert spend("--check").exit_code == 0
    provider.queue(Scripted("No such model", status=404))
    result = spend("--check", "--json")
    month = json.loads(result.stdout)
    assert (result.exit_code, [one["works"] for one in month["checks"]]) == (1, [False, True, True])
    assert "No such model" in month["checks"][0]["why"]
    assert sum(row["requests"] for row in month["usage"]) == len(provider.requests) == 6
    assert month["spent_usd"] == pytest.approx(provider.bill_usd)


@pytest.mark.parametrize("answer", [Scripted("ready"), Scripted(reply()[:9], ending="cut_off")])
def test_check_fails_a_model_that_cannot_give_an_analysts_reply(workspace, provider, answer):
    configure(workspace, [FREE])
    (workspace.research / "agents.toml").write_text("max_tokens = 300")
    provider.queue(answer)
    assert (spend("--check").exit_code, provider.requests[0].max_tokens) == (1, 300)


def test_check_is_held_by_the_cap_and_by_offline(workspace, provider):
    configure(workspace, [PAID], cap=0.0001)
    result = spend("--check")
    assert (result.exit_code, "monthly cap" in result.stdout) == (1, True)
    assert "cannot run --offline" in str(spend("--check", "--offline").exception)
    assert not provider.requests


def test_without_the_extra_spend_works_and_a_call_names_the_extra(workspace, provider):
    configure(workspace, [GOOGLE, FREE, PAID], cap=1)
    absent = ["anthropic", "openai", "google.genai", "genai_prices", "httpx2"]
    code = f"import sys; sys.modules.update(dict.fromkeys({absent}))"
    code += "; from tarebook.cli.main import main; main()"
    command = [sys.executable, "-c", code, "spend", "--check"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.count(".[llm]") == 3
    assert "Tier: normal" in done.stdout
