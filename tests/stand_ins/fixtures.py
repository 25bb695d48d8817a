"""Fixtures that stand in for the clock, Yahoo and Alpaca's data, here and in subprocesses."""

import os
import socket
from pathlib import Path

import pandas as pd
import pytest

from tarebook.data.costs import alpaca
from tests.stand_ins.alpaca_data import AlpacaData
from tests.stand_ins.site import stand_in_hooks as hooks
from tests.stand_ins.yahoo import ZONE, Yahoo


@pytest.fixture(scope="session", autouse=True)
def no_real_hosts():
    """Make every HTTP client's proxy a port of ours that refuses. Only loopback goes direct."""
    with socket.socket() as closed, pytest.MonkeyPatch.context() as patch:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        proxies = dict.fromkeys(["http_proxy", "https_proxy", "all_proxy"], url)
        for name, value in (proxies | {"no_proxy": "127.0.0.1,localhost"}).items():
            patch.setenv(name, value)
            patch.setenv(name.upper(), value)
        yield


@pytest.fixture
def hook(monkeypatch):
    def install(name, value):
        known = name in os.environ
        monkeypatch.setenv(name, value)
        if not known:
            monkeypatch.setenv("PYTHONPATH", str(Path(hooks.__file__).parent), prepend=os.pathsep)
            hooks.install(monkeypatch.setattr)

    return install


@pytest.fixture
def set_clock(hook):
    """Stop the clock at a New York time, and return that time in UTC."""

    def set_to(time):
        now = pd.Timestamp(time, tz=ZONE).tz_convert("UTC").to_pydatetime()
        hook(hooks.NOW, now.isoformat())
        return now

    return set_to


@pytest.fixture(scope="session")
def yfinance_cache(tmp_path_factory):
    import yfinance

    folder = tmp_path_factory.mktemp("yfinance")
    yfinance.set_tz_cache_location(str(folder))
    return folder


@pytest.fixture
def yahoo(hook, monkeypatch, yfinance_cache):
    from yfinance.data import YfData

    # yfinance remembers replies for as long as the process lives.
    YfData.cache_get.cache_clear()
    monkeypatch.setenv("XDG_CACHE_HOME", str(yfinance_cache))
    with Yahoo() as server:
        hook(hooks.YAHOO, server.url)
        yield server


@pytest.fixture
def alpaca_data(isolated, monkeypatch):
    with AlpacaData() as server:
        for name, value in zip(alpaca.KEY_VARIABLES, ("PKSTANDIN", "hush-hush"), strict=True):
            if name not in os.environ:
                monkeypatch.setenv(name, value)
        monkeypatch.setenv(alpaca.DATA_URL_VARIABLE, server.url)
        yield server
