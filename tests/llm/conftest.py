import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from tarebook.llm import guard, usage
from tests.stand_ins.llm import Provider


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


class Clock:
    def __init__(self):
        self.time = datetime(2027, 4, 30, 12, tzinfo=UTC)
        self.slept = []

    def set(self, text):
        self.time = datetime.fromisoformat(text).replace(tzinfo=UTC)

    def sleep(self, seconds):
        self.slept.append(seconds)
        self.time += timedelta(seconds=seconds)


@pytest.fixture
def clock(monkeypatch):
    """A clock that stands still, late in a month, where the projection is close to the spend."""
    stopped = Clock()
    monkeypatch.setattr("tarebook.clock.now", lambda: stopped.time)
    monkeypatch.setattr(guard, "sleep", stopped.sleep)
    return stopped
