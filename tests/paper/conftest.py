import asyncio
import logging
import socket
import time
from contextlib import closing

import pytest
import requests

from tarebook.data.costs import alpaca as shared
from tarebook.paper import broker, day, follow, ibkr
from tarebook.paper.alpaca import Alpaca
from tests.paper.world import World
from tests.stand_ins.alpaca_broker import PaperAccount
from tests.stand_ins.brokerage import SILENCE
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
    for module in (broker, day, follow):
        monkeypatch.setattr(module, "sleep", slept.append)
    return slept


@pytest.fixture
def short_timeout(monkeypatch):
    monkeypatch.setattr(shared, "TIMEOUT_SECONDS", 0.3)
    monkeypatch.setattr(ibkr, "TIMEOUT_SECONDS", 0.3)


@pytest.fixture
def instant_timeouts(account, monkeypatch):
    """A request times out as soon as the stand-in falls silent, and not because it is slow."""
    from ib_async.wrapper import Wrapper

    skipped, send, error = 0.0, requests.adapters.HTTPAdapter.send, Wrapper.error

    def now(*_):
        return time.monotonic() + skipped

    def send_or_time_out(*arguments, **options):
        if (reply := send(*arguments, **options)).status_code == SILENCE:
            reply.close()
            raise requests.ReadTimeout
        return reply

    def skip_ahead(wrapper, request, code, *rest):
        nonlocal skipped
        if code == SILENCE:
            skipped += ibkr.TIMEOUT_SECONDS
        else:
            error(wrapper, request, code, *rest)

    account.announces_silence = True
    monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", send_or_time_out)
    monkeypatch.setattr(Wrapper, "error", skip_ahead)
    monkeypatch.setattr(asyncio.BaseEventLoop, "time", now)
    monkeypatch.setattr(ibkr, "monotonic", now)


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
