import contextlib
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from tarebook.harness import machine_code
from tarebook.workspace.folders import FOLDERS, Workspace

pytest_plugins = ["tests.stand_ins.fixtures"]

# Seeded, so that a failure in CI is the same failure anywhere.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

PROVIDER_PREFIXES = (
    *("TAREBOOK_", "APCA_", "ALPACA_", "FRED_", "EDGAR_"),
    *("ANTHROPIC_", "OPENAI_", "OPENROUTER_", "GOOGLE_", "GEMINI_"),
)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_if_skipped((yield))


def _fail_if_skipped(report):
    if report.skipped:
        report.outcome = "failed"
        report.longrepr = f"A skipped test fails the build: {report.longrepr}"
        vars(report).pop("wasxfail", None)
    return report


@pytest.fixture(autouse=True, scope="session")
def outside_the_repository(tmp_path_factory):
    """A module's fixtures run before `isolated`, and must not record trials in research/."""
    with contextlib.chdir(tmp_path_factory.mktemp("outside")):
        yield


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Every test starts in an empty folder, outside any workspace and with no keys."""
    for name in list(os.environ):
        if name.startswith(PROVIDER_PREFIXES):
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    # As in a new process: small runs are plain Python, which coverage and mutants can see into.
    monkeypatch.setattr(machine_code, "_cells_run", 0)


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """An empty workspace, as the current folder."""
    root = tmp_path / "workspace"
    for name in (*FOLDERS, "research/specs"):
        (root / name).mkdir(parents=True)
    monkeypatch.chdir(root)
    return Workspace(root)


@pytest.fixture(scope="session")
def repository():
    return Path(__file__).resolve().parent.parent


@pytest.fixture(scope="session")
def shared_data(repository):
    """The real data beside the repository. Mark a test that uses it `shared_data`."""
    return repository.parent / "shared" / "data"


@pytest.fixture
def tarebook():
    """Run the real command in a new process."""

    def run(*arguments, **options):
        command = [sys.executable, "-m", "tarebook", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)

    return run
