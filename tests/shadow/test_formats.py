"""What is stored stands apart from today's classes, columns and words."""

import json
import lzma

import pytest

from tarebook.book.orders import WORDING, Reason
from tarebook.shadow import formats, store
from tarebook.shadow.replay import replay
from tarebook.shadow.status import read_status
from tests.shadow.books import FREE, HALVES, flat, frame, move, query, write


@pytest.fixture(params=["book.sqlite", "book_v2.sqlite.xz"])
def stored(request, repository, book):
    """A book of each format, as the release that first wrote that format left it."""
    content = (repository / "tests/fixtures" / request.param).read_bytes()
    book.write_bytes(lzma.decompress(content) if request.param.endswith("xz") else content)
    return book


def assert_whole(book):
    found = replay(book)
    assert (found.differences, found.days) == ([], read_status(book).days)


def test_a_book_of_each_format_opens_and_replays(stored):
    assert_whole(stored)


def test_a_new_column_leaves_it_whole(stored):
    for table in ("snapshots", "cycle_inputs", "fills"):
        query(stored, f"ALTER TABLE {table} ADD COLUMN added REAL DEFAULT 1")
    assert_whole(stored)


def test_a_new_field_leaves_it_whole(stored, monkeypatch):
    dump = formats.dump_state
    monkeypatch.setattr(
        formats, "dump_state", lambda x: json.dumps(json.loads(dump(x)) | {"new": 0})
    )
    assert_whole(stored)


def test_new_wording_leaves_it_whole(stored, monkeypatch):
    for reason in Reason:
        monkeypatch.setitem(WORDING, reason, "put another way")
    assert_whole(stored)


def test_a_run_holds_codes(rehearsed, book):
    rehearsed(flat(), "2025-01-28", spec=f"{FREE}{HALVES}[limits]\nmax_position = 0.4")
    assert json.loads(frame(book, "snapshots").cuts[0])[0] == ["A", 100, "position"]
    assert frame(book, "cycle_inputs").format.tolist() == [formats.FORMAT]


def test_a_run_of_a_format_that_does_not_exist_was_edited(rehearsed, book):
    rehearsed(flat(), "2025-01-28")
    query(book, "UPDATE cycle_inputs SET format = 7")
    with pytest.raises(store.BookError, match="run 1 was edited"):
        read_status(book)


def test_a_file_that_gains_a_symbol_carries_the_book_on(rehearsed, book):
    write("rules.py", 'def rule(view):\n    return {"B": 1}')
    spec = f'{FREE}[[sleeve]]\nrule = "rules.py:rule"'
    rehearsed(flat(B=50, C=10), "2025-01-28", spec=spec)
    status = rehearsed(move(flat(A=1, B=50), "B", "2025-01-29", 55), "2025-01-29", spec=spec)
    assert (status.nav, status.state.positions) == (pytest.approx(110_000), {"B": 2000})
    assert_whole(book)
