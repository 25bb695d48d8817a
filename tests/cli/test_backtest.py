import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.markets import wide

SPEC = 'symbols = ["A", "B"]\ncost_bps = 0\ncash_rate = 0\n[[sleeve]]\nrule = "equal_weight"\n'


@pytest.fixture
def files():
    wide(A=[10, 10, 11, 12], B=[10] * 4, C=[1, 1, 1, 1.1]).to_csv("prices.csv")
    wide(INDEX=[50, 50, 50, 51]).to_csv("index.csv")
    Path("spec.toml").write_text(SPEC + "[limits]\nmax_position = 0.4\n")


def test_a_backtest_as_json(files, tarebook):
    arguments = ("backtest", "spec.toml", "--data", "prices.csv", "--json")
    result = json.loads(tarebook(*arguments, "--index", "index.csv").stdout)
    # By hand: A gains 20%, on 40% of the book under the limit and on 50% without it.
    assert (result["final_nav"], result["benchmark_final_nav"]) == (108_000, 110_000)
    assert result["refused"] == {"position limit": 20_000}
    assert result["index"]["total_return"] == pytest.approx(0.02)
    later = json.loads(tarebook(*arguments, "--start", "2021-03-03").stdout)
    assert later["final_nav"] == pytest.approx(100_000 + 40_000 / 11)


def test_a_backtest_as_text(files, tarebook):
    text = tarebook("backtest", "spec.toml", "--data", "prices.csv").stdout
    assert all(
        part in text for part in ("$108,000", "equal weight", "position limit", "dividends may")
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nothing.toml"], "nothing.toml"),
        (["spec.toml", "--data", "nothing.csv"], "nothing.csv"),
        (["spec.toml", "--data", "sample"], "A, B"),
        (["spec.toml", "--data", "prices.csv", "--start", "3/2/21"], "YYYY-MM-DD"),
    ],
)
def test_a_mistake_gets_one_message_and_no_traceback(files, tarebook, arguments, message):
    result = tarebook("backtest", "--offline", *arguments)
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_init_makes_a_working_workspace_and_overwrites_nothing(tarebook, tmp_path):
    assert tarebook("init", "desk").returncode == 0
    (tmp_path / "desk/research/rules.py").write_text("# mine")
    assert tarebook("init", "desk").returncode == 0
    assert (tmp_path / "desk/research/rules.py").read_text() == "# mine"
    assert "equal weight" in tarebook("backtest", "momentum", cwd="desk").stdout


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import tarebook.cli.main", {"numpy", "pandas", "pydantic", "sqlite_utils"}),
        (
            "import tarebook as tb; tb.backtest('momentum', tb.load('sample')).nav",
            {"scipy", "matplotlib", "pydantic", "sqlite_utils", "skfolio", "tarebook.llm"},
        ),
    ],
)
def test_heavy_libraries_load_only_when_needed(code, absent):
    command = [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert absent & set(loaded) == set()
