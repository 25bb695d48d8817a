import json
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import tarebook as tb
from tarebook.data.sources import is_named_source
from tarebook.data.yahoo import snapshots
from tarebook.data.yahoo.snapshots import VALUES, FetchStatus, Snapshots, Stored
from tarebook.errors import DataError
from tarebook.workspace.folders import here
from tests.markets import trading_days

pytestmark = pytest.mark.usefixtures("workspace")


def store():
    return Snapshots(here())


def history(closes):
    bars = pd.DataFrame({"close": closes}, trading_days(len(closes)), dtype=float)
    return Stored(bars.reindex(columns=VALUES), FetchStatus())


def put(parent=None, **closes):
    stored = store().stored(closes) if parent else {}
    histories = {symbol: history(values) for symbol, values in closes.items()}
    return store().put(histories, stored, dict.fromkeys(closes, "2021-03-01"))


def closes(name, symbols=None):
    table = store().read(name, symbols)[0]
    return {symbol: rows.tolist() for symbol, rows in table.groupby("symbol")["close"]}


def rows_in_file(name):
    return len(pd.read_parquet(store().path(name)))


def test_the_name_depends_on_the_content_alone():
    grown = put(put(A=[1, 2]), A=[1, 2, 3])
    assert is_named_source(grown)
    assert rows_in_file(grown) == 1
    shutil.rmtree(store().folder)
    assert put(A=[1, 2, 3]) == grown
    assert len({grown, put(A=[1, 2, np.nextafter(3, 4)]), put(B=[1, 2, 3])}) == 3
    assert put(A=[-0.0, -np.nan]) == put(A=[0.0, np.nan])


@pytest.mark.parametrize("source", ["yahoo.csv", "yahoo-123", "yahoo-" + "0" * 17])
def test_other_sources_are_not_names(source):
    assert not is_named_source(source)


def test_a_file_is_never_written_again():
    first = put(A=[1, 2])
    before = store().path(first).stat()
    assert put(put(first, A=[1, 5]), A=[1, 2]) == first
    assert store().path(first).stat().st_ino == before.st_ino
    assert closes(first) == {"A": [1, 2]}


def test_a_long_chain_starts_again(monkeypatch):
    monkeypatch.setattr(snapshots, "MAX_DEPTH", 2)
    names = [None]
    for days in range(5, 10):
        names.append(put(names[-1], A=range(days)))
    assert [rows_in_file(name) for name in names[1:]] == [5, 1, 1, 8, 1]


@given(
    st.lists(
        st.dictionaries(
            st.sampled_from("ABC"), st.lists(st.integers(1, 2), max_size=6), min_size=1
        ),
        max_size=5,
    )
)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=20)
def test_any_run_of_revisions_reads_back(monkeypatch, pulls):
    monkeypatch.setattr(snapshots, "ROW_GROUP", 4)
    monkeypatch.setattr(snapshots, "MAX_DEPTH", 3)
    shutil.rmtree(store().folder, ignore_errors=True)
    names = [None]
    for pulled in pulls:
        names.append(put(names[-1], **pulled))
    for name, pulled in zip(names[1:], pulls, strict=True):
        assert closes(name) == {symbol: rows for symbol, rows in pulled.items() if rows}
        assert closes(name, "BZ") == ({"B": pulled["B"]} if pulled.get("B") else {})


def rewrite(name, change_table=lambda table: table, **header):
    path = store().path(name)
    about = json.loads(pq.read_metadata(path).metadata[b"tarebook"]) | header
    table = change_table(pq.read_table(path))
    pq.write_table(table.replace_schema_metadata({"tarebook": json.dumps(about)}), path)


def test_an_edited_price_is_noticed_even_in_a_parent():
    first = put(A=[1, 2])
    second = put(first, A=[1, 2, 3])
    rewrite(first, lambda table: table.set_column(5, "close", pa.array([1, 2.000001])))
    with pytest.raises(DataError, match="rows of A do not match"):
        store().read(second)


def test_a_renamed_file_is_noticed():
    first, second = put(A=[1]), put(A=[2])
    shutil.copy(store().path(first), store().path(second))
    with pytest.raises(DataError, match="does not match its name"):
        store().read(second)


@given(st.floats(0, 1, exclude_max=True), st.integers(1, 255), st.booleans())
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_a_damaged_file_reads_right_or_is_refused(where, flip, cut):
    path = store().path(name := put(A=[1, 2, 3]))
    content = bytearray(path.read_bytes())
    at = int(where * len(content))
    content[at] ^= flip
    path.write_bytes(content[:at] if cut else content)
    try:
        assert closes(name) == {"A": [1, 2, 3]}
    except DataError as error:
        assert name in str(error)


def test_a_newer_format_is_refused_and_never_pruned():
    name = put(A=[1])
    put(A=[2])
    rewrite(name, format=snapshots.FORMAT + 1)
    with pytest.raises(DataError, match="newer tarebook"):
        store().read(name)
    assert store().prune({}) == []


@pytest.mark.parametrize(
    ("content", "message"), [("{", "Delete it"), ('{"format": 99}', "newer tarebook")]
)
def test_an_unreadable_list_of_the_newest_stops_pruning(content, message):
    put(A=[1])
    (store().folder / "newest.json").write_text(content)
    with pytest.raises(DataError, match=message):
        store().prune({})


def test_a_snapshot_that_is_not_there_cannot_be_read_or_cited():
    for use in (store().read, store().cite):
        with pytest.raises(DataError, match="no snapshot yahoo-0000000000000000"):
            use("yahoo-" + "0" * 16)


def test_the_first_format_still_opens(repository):
    shutil.copytree(repository / "tests" / "fixtures" / "snapshots_v1", store().folder)
    assert closes(store().newest()["A"].snapshot) == {"A": [1, 2, 3], "B": [7, 9]}


def test_pruning_keeps_what_was_used_or_is_named_and_its_parents():
    parent = put(A=[1])
    loaded = put(parent, A=[1, 2])
    in_spec, in_book, loose, other_symbol, newest = (
        put(**{symbol: [price]}) for price, symbol in enumerate("AAABA", 3)
    )
    named = {in_spec: "research/specs/old.toml"}
    tb.load(loaded)
    store().cite(in_book)
    assert store().prune(named) == [loose]
    assert closes(loaded) == {"A": [1, 2]}
    assert {row["name"]: row["cited_by"] for row in store().listing(named)} == {
        parent: "",
        loaded: "a run",
        in_spec: "research/specs/old.toml",
        in_book: "a book",
        other_symbol: "the newest",
        newest: "the newest",
    }
    assert store().prune(named, also=store().names()) == [loaded, parent]


def test_snapshots_of_the_first_release_are_never_taken_for_unused(repository):
    shutil.copytree(repository / "tests" / "fixtures" / "snapshots_v1", store().folder)
    put(A=[5], B=[6])
    assert store().prune({}) == []


def test_tarebook_home_moves_the_snapshots(tmp_path, monkeypatch):
    monkeypatch.setenv("TAREBOOK_HOME", str(tmp_path / "elsewhere"))
    assert (tmp_path / "elsewhere" / "snapshots" / f"{put(A=[1])}.parquet").is_file()
