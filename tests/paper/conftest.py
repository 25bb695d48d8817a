import pytest

from tarebook.data.costs import alpaca as shared
from tarebook.paper import alpaca, follow
from tests.paper.world import World
from tests.stand_ins.alpaca_broker import PaperAccount


@pytest.fixture
def waits(monkeypatch):
    """The seconds that would have been slept."""
    slept = []
    for module in (alpaca, follow):
        monkeypatch.setattr(module, "sleep", slept.append)
    return slept


@pytest.fixture
def short_timeout(monkeypatch):
    monkeypatch.setattr(shared, "TIMEOUT_SECONDS", 0.4)


@pytest.fixture
def account(isolated, monkeypatch, waits):
    with PaperAccount(prices={"A": 20, "B": 50}) as account:
        for name, value in account.environment.items():
            monkeypatch.setenv(name, value)
        yield account


@pytest.fixture
def world(workspace, account, yahoo, alpaca_data, set_clock):
    return World(workspace, account, yahoo, alpaca_data, set_clock)
