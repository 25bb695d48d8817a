"""A frozen spec that runs forward against the stand-ins."""

import json

import pytest

from tarebook.shadow.alerts import HEARTBEAT, WEBHOOK
from tarebook.shadow.store import book_path
from tests.shadow.books import FLAT, SPEC, write
from tests.stand_ins.server import Server


@pytest.fixture
def book(workspace):
    return book_path(workspace, "halves")


@pytest.fixture
def freeze(workspace, command, monkeypatch, set_clock):
    set_clock("2025-01-24 18:00")
    # Asking the rules in fresh processes is freezing's own matter, and takes seconds.
    monkeypatch.setattr("tarebook.harness.freezing.freeze.require_repeatable", lambda *_: None)
    FLAT.to_parquet("prices.parquet")

    def frozen(spec, name="halves"):
        write(f"research/specs/{name}.toml", spec)
        assert command("freeze", name, "--data", "prices.parquet").code == 0

    frozen(SPEC)
    return frozen


@pytest.fixture
def cycle(freeze, command, yahoo, set_clock, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)
    yahoo.serve(FLAT)

    def run(day, time="15:30", code=0):
        set_clock(f"2025-{day} {time}")
        done = command("shadow", "--no-report", "--json")
        assert done.code == code, done.err
        return done.json

    return run


@pytest.fixture
def replays(command):
    yield
    assert command("replay", "--decide").code == 0


class Hook(Server):
    def answer(self, method, path, query, headers, body):
        self.texts.append(json.loads(body)["text"] if body else path)
        return self.code, {}


@pytest.fixture
def webhook(monkeypatch):
    with Hook() as server:
        server.texts, server.code = [], 200
        monkeypatch.setenv(WEBHOOK, f"{server.url}/secret")
        yield server


@pytest.fixture
def heartbeat(monkeypatch):
    with Hook() as server:
        server.texts, server.code = [], 200
        monkeypatch.setenv(HEARTBEAT, f"{server.url}/alive")
        yield server
