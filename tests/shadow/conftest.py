import json
import sys
from types import SimpleNamespace

import pytest

from tarebook.cli.main import main
from tarebook.data.specs import load_plan
from tarebook.shadow.rehearsal import rehearse
from tarebook.shadow.status import read_status
from tests.shadow.books import FREE, HALVES, write


@pytest.fixture
def command(monkeypatch, capsys):
    """The real command, in this process."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["tarebook", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        code = stop.value.code
        if isinstance(code, str):
            code, err = 1, err + code
        result = json.loads(out) if "--json" in arguments and out else None
        return SimpleNamespace(code=code, out=out, err=err, json=result)

    return run


@pytest.fixture
def book(tmp_path):
    return tmp_path / "book.sqlite"


@pytest.fixture
def rehearsed(tmp_path, book):
    """Rehearse a spec, by default half each of two symbols at no cost, and give the status."""

    def run(table, on, through=None, spec=FREE + HALVES):
        rehearse(load_plan(write(tmp_path / "spec.toml", spec)), table, book, on, through)
        return read_status(book)

    return run
