import json

from typer.testing import CliRunner

from tarebook.cli.main import app
from tests.essays import run_essay
from tests.markets import random_walks, wide

SLIPPED = wide(A=[10, 1000, 10], B=[5, None, 5])


def test_a_fault_exits_1_and_its_line_makes_it_exit_0(tarebook, workspace):
    SLIPPED.to_csv("prices.csv")
    done = tarebook("data", "check", "prices.csv")
    line = "A,2021-03-02,2021-03-02,prices,x0.01,1000"
    assert done.returncode == 1 and line in done.stdout.splitlines()
    assert done.stdout.endswith(
        "cannot be traded as it is. Faults: 1; corrected: 0; warnings: 1.\n"
    )
    (workspace.research / "corrections.csv").write_text(line)
    done = CliRunner().invoke(app, ["data", "check", "prices.csv", "--symbol", "A", "--json"])
    result = json.loads(done.stdout)
    assert (done.exit_code, result["sound"]) == (0, True)
    assert result["counts"] == {"fault": 0, "corrected": 1, "note": 1, "warning": 0}
    assert result["findings"][0]["date"] == "2021-03-02"


def test_the_figure_keeps_a_faulty_symbol_however_many_there_are():
    table = random_walks(5, 45)
    table.iloc[2, -1] *= 100
    axes = run_essay("data_check", data=table).axes
    labels = [label.get_text() for label in axes.get_yticklabels()]
    assert (len(labels), labels[-1]) == (40, table.columns[-1])
    [faults] = [marks for marks in axes.collections if marks.get_label() == "fault"]
    assert faults.get_offsets()[:, 1].tolist() == [39]
