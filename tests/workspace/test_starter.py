import subprocess
from pathlib import Path

from tarebook.workspace.starter import init_workspace


def test_private_state_stays_out_of_a_repository_that_has_its_own_gitignore():
    subprocess.run(["git", "init", "-q"], check=True)
    Path(".gitignore").write_text("*.log\n")
    (init_workspace(Path()).home / "llm.sqlite").touch()
    offered = subprocess.check_output(["git", "status", "--porcelain", "-uall"], text=True)
    assert "research/llm.toml" in offered and "llm.sqlite" not in offered
    assert Path(".gitignore").read_text() == "*.log\n"
