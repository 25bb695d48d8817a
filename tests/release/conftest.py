import json
import tarfile
from decimal import Decimal

import pytest

from tests.release.desk import Desk
from tests.stand_ins.alpaca_broker import PaperAccount


@pytest.fixture
def released(repository, tmp_path, monkeypatch):
    """The workspace that 0.1.0 filled, as the current folder. Gives what 0.1.0 said of it."""
    with tarfile.open(repository / "tests/fixtures/release_0_1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path / "workspace")
    return json.loads((tmp_path / "expected.json").read_text())


@pytest.fixture
def account(released, monkeypatch):
    with PaperAccount(released["account"]["cash"]) as account:
        for symbol, held in released["account"]["positions"].items():
            account.positions[symbol] = Decimal(held)
        for name, value in account.environment.items():
            monkeypatch.setenv(name, value)
        yield account


@pytest.fixture
def desk(account, yahoo, alpaca_data, set_clock):
    return Desk(yahoo, alpaca_data, account, set_clock)
