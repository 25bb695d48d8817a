import shutil

import pytest

from tests.stand_ins.evidence import Sources
from tests.stand_ins.llm import Provider


@pytest.fixture(scope="session")
def edgar_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("edgar")


@pytest.fixture
def settings(workspace):
    """Write research/agents.toml. Yahoo is off unless a test has its stand-in."""

    def write(text="", yahoo=False):
        (workspace.research / "agents.toml").write_text(
            f"yahoo_news = {str(yahoo).lower()}\n{text}"
        )

    write()
    return write


@pytest.fixture
def sources(isolated, settings, monkeypatch, edgar_folder):
    with Sources() as server:
        server.point(monkeypatch, edgar_folder)
        yield server


@pytest.fixture
def provider(isolated, workspace, settings, repository, monkeypatch):
    shutil.copytree(repository / "research" / "prompts", workspace.research / "prompts")
    with Provider() as server:
        server.point(monkeypatch)
        yield server
