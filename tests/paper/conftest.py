import logging
import socket
from contextlib import closing

import pytest

from tarebook.data.costs import alpaca as shared
from tarebook.paper import broker, follow, ibkr
from tarebook.paper.alpaca import Alpaca
from tests.paper.world import World
from tests.stand_ins.alpaca_broker import PaperAccount
from tests.stand_ins.ibkr_gateway import Gateway

PRICES = {"A": 20, "B": 50}


@pytest.fixture(autouse=True)
def no_real_gateway(isolated, monkeypatch):
    """Until a test starts its own, the gateway's address is a port of ours that refuses."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv(ibkr.ADDRESS_VARIABLE, f"127.0.0.1:{closed.getsockname()[1]}")
        yield


@pytest.fixture
def waits(monkeypatch):
    """The seconds that would have been slept."""
    slept = []
    for module in (broker, follow):
        monkeypatch.setattr(module, "sleep", slept.append)
    return slept


@pytest.fixture
def short_timeout(monkeypatch):
    monkeypatch.setattr(shared, "TIMEOUT_SECONDS", 0.3)
    monkeypatch.setattr(ibkr, "TIMEOUT_SECONDS", 0.3)


@pytest.fixture
def decoder_errors():
    """What ib_async could not read. Any that a test leaves here fails it."""
    errors = []
    handler = logging.Handler()
    handler.emit = lambda record: errors.append(record.getMessage())
    logging.getLogger("ib_async.Decoder").addHandler(handler)
    yield errors
    logging.getLogger("ib_async.Decoder").removeHandler(handler)
    assert errors == []


@pytest.fixture
def gateway(no_real_gateway, monkeypatch, waits, decoder_errors):
    import ib_async

    monkeypatch.setattr(ib_async.Client, "MaxRequests", 0)
    with Gateway(prices=PRICES) as gateway:
        monkeypatch.setenv(*gateway.environment.popitem())
        gateway.connect = lambda: closing(ibkr.InteractiveBrokers())
        yield gateway


@pytest.fixture
def alpaca(isolated, monkeypatch, waits):
    with PaperAccount(prices=PRICES) as account:
        for name, value in account.environment.items():
            monkeypatch.setenv(name, value)
        account.connect = lambda: closing(Alpaca())
        yield account


@pytest.fixture
def account(request):
    """Alpaca's stand-in, unless a test is marked to run on `either` broker or `on_ibkr`."""
    return request.getfixturevalue(getattr(request, "param", "alpaca"))


@pytest.fixture
def world(workspace, account, set_clock, request):
    return World(workspace, account, set_clock, request)
