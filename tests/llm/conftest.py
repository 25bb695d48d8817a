import sqlite3
from contextlib import closing

import pytest

from tarebook.llm import usage
from tests.stand_ins.llm import Clock, Provider


@pytest.fixture
def provider(workspace, monkeypatch):
    with Provider() as server:
        server.point(monkeypatch)
        yield server


@pytest.fixture
def rows(workspace):
    """The usage table, read as a user would."""

    def read():
        with closing(sqlite3.connect(workspace.home / usage.FILE)) as db:
            db.row_factory = sqlite3.Row
            return [dict(row) for row in db.execute("SELECT * FROM usage ORDER BY id")]

    return read


@pytest.fixture
def clock(provider, monkeypatch):
    return Clock(monkeypatch)
