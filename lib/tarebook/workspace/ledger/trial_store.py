"""trials.db: an index of the research record, and the daily returns that are too large for git.

Opening it reads in what only the record has, and writes out what only it has. So losing either
loses no entry, and losing the database loses only returns.
"""

import json
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sqlite_utils import Database, Migrations
from sqlite_utils.db import NotFoundError

from tarebook.workspace.ledger import record
from tarebook.workspace.ledger.record import Entry, Names, Scope, Trial, checksum, new_entry
from tarebook.workspace.store import StoreLost, open_store, put_aside, transaction

migrations = Migrations("trial ledger")
# Returns are stored in blocks of up to this many trials.
BLOCK_TRIALS = 500
# To save space, a trial's daily leads are rounded to steps of its largest lead / LEAD_STEPS.
LEAD_STEPS = 1023
_INSERT = "INSERT INTO entries (key, kind, at, body, file) VALUES (?,?,?,?,?) ON CONFLICT (key) DO"


class Group(NamedTuple):
    """The daily returns of trials with the same days and benchmark, a column a trial."""

    days: np.ndarray
    returns: np.ndarray
    benchmark: np.ndarray


@contextmanager
def synchronised(path: Path, folder: Path) -> Iterator[Database]:
    """The database, locked, and in agreement with the record in `folder` before and after."""
    with ExitStack() as stack:
        try:
            db = stack.enter_context(open_store(path, migrations))
        except StoreLost:
            # With no record to rebuild it from, an empty ledger would be a fresh start.
            if not record.sizes(folder):
                raise
            put_aside(path)
            db = stack.enter_context(open_store(path, migrations))
        stack.enter_context(transaction(db))
        _read_record(db, folder)
        yield db
        _write_record(db, folder)


def add(db: Database, entries: Iterable[Entry]) -> None:
    db.conn.executemany(f"{_INSERT} NOTHING", (_row(entry, None) for entry in entries))


def add_trials(db: Database, scope: Scope, trials: Iterable[Trial]) -> None:
    """A trial that is known already stays as it is, but gets its returns if it lacked them."""
    names, benchmark = scope.names.entry(), checksum(scope.days, scope.benchmark)
    about = {"names": names["key"], "fingerprint": scope.fingerprint, "benchmark": benchmark}
    span = {"first_day": str(scope.days[0]), "last_day": str(scope.days[-1])}
    shared = new_entry("scope", about, **about, **span, source=scope.source)
    add(db, [names, shared])
    if _block_of(db, shared["key"]) is None:
        columns = np.array([scope.days.astype(int), scope.benchmark], "<f4")
        _attach(db, [shared["key"]], zlib.compress(columns.tobytes(), 1))
    waiting = iter(trials)
    while block := list(islice(waiting, BLOCK_TRIALS)):
        leads = {}
        for facts, chosen, returns in block:
            own = {"scope": shared["key"], "checksum": checksum(scope.days, returns)}
            entry = new_entry("trial", (own, facts["rule"], chosen), **own, **facts)
            add(db, [entry])
            if _block_of(db, entry["key"]) is None:
                leads[entry["key"]] = returns - scope.benchmark
        if leads:
            _attach(db, list(leads), _pack(np.array(list(leads.values()))))


def read_returns(path: Path, places: list[tuple[str, int, int]]) -> Iterator[Group]:
    """The trials at these places, each a scope, a block and a row of it."""
    if not places:
        return
    with open_store(path, migrations, read_only=True) as db:

        def content(block: int) -> bytes:
            try:
                return zlib.decompress(db.table("blocks").get(block)["content"])
            except (zlib.error, NotFoundError):
                raise StoreLost.at(path, "damaged") from None

        for scope, alike in groupby(sorted(places), itemgetter(0)):
            shared = content(_block_of(db, scope))
            days, benchmark = np.frombuffer(shared, "<f4").reshape(2, -1).astype(float)
            while some := list(islice(alike, BLOCK_TRIALS)):
                leads = [
                    _unpack(content(block), len(days))[[row for _, _, row in rows]]
                    for block, rows in groupby(some, itemgetter(1))
                ]
                dates = days.astype(int).astype("datetime64[D]")
                yield Group(dates, (np.vstack(leads) + benchmark).T, benchmark)


def _unpack(packed: bytes, days: int) -> np.ndarray:
    count = len(packed) // (8 + 2 * days)
    steps = np.frombuffer(packed, "<f8", count)
    low, high = np.frombuffer(packed, "u1", offset=steps.nbytes).reshape(2, count, days)
    return (high.view("i1") * np.int16(256) + low) * steps[:, None]


def _pack(leads: np.ndarray) -> bytes:
    """A row a trial, at about ten bits a day. Rounding the running total keeps sums exact."""
    leads = np.nan_to_num(leads)
    steps = np.maximum(abs(leads).max(axis=1) / LEAD_STEPS, np.finfo(float).eps)
    totals = np.rint(leads.cumsum(axis=1) / steps[:, None])
    whole = np.diff(totals, prepend=0).astype(np.int16)
    # The high bytes take few values, and so shrink best by themselves.
    parts = steps.astype("<f8"), whole.astype("u1"), (whole >> 8).astype("i1")
    packer = zlib.compressobj(strategy=zlib.Z_HUFFMAN_ONLY)
    packed = [packer.compress(part.tobytes()) + packer.flush(zlib.Z_BLOCK) for part in parts]
    return b"".join(packed) + packer.flush()


def _block_of(db: Database, key: str) -> Any:
    return db.conn.execute("SELECT block FROM entries WHERE key = ?", [key]).fetchone()[0]


def _attach(db: Database, keys: list[str], content: bytes) -> None:
    block = db.execute("INSERT INTO blocks (content) VALUES (?)", [content]).lastrowid
    places = ((block, place, key) for place, key in enumerate(keys))
    db.conn.executemany("UPDATE entries SET block = ?, place = ? WHERE key = ?", places)


def _row(entry: Entry, file: str | None) -> tuple:
    body = json.dumps(entry, separators=(",", ":"))
    return entry["key"], entry["kind"], entry["at"], body, file


def _read_record(db: Database, folder: Path) -> None:
    """Each entry notes a file that holds it. A file that has changed is read again."""
    known, present = dict(db.execute("SELECT name, size FROM files")), record.sizes(folder)
    for name in (name for name in known if known[name] != present.get(name)):
        db.execute("UPDATE entries SET file = NULL WHERE file = ?", [name])
        db.execute("DELETE FROM files WHERE name = ?", [name])
    for name in (name for name in present if present[name] != known.get(name)):
        rows = (_row(entry, name) for entry in record.read(folder / name))
        db.conn.executemany(f"{_INSERT} UPDATE SET file = excluded.file", rows)
        db.execute("INSERT INTO files VALUES (?,?)", [name, present[name]])


def _write_record(db: Database, folder: Path) -> None:
    unwritten = db.execute("SELECT body FROM entries WHERE file IS NULL ORDER BY rowid").fetchall()
    if unwritten:
        name, size = record.append(folder, (body for (body,) in unwritten))
        db.execute("UPDATE entries SET file = ? WHERE file IS NULL", [name])
        db.execute("INSERT OR REPLACE INTO files VALUES (?,?)", [name, size])


# Stores from 0.1 list these as applied. m003 converts the tables that they made.
migrations(name="m001_tables")(lambda db: None)
migrations(name="m002_series")(lambda db: None)


@migrations()
def m003_index_of_the_record(db: Database) -> None:
    for statement in (
        """TABLE entries (key TEXT PRIMARY KEY, kind TEXT, at TEXT, body TEXT, file TEXT,
            block INTEGER, place INTEGER)""",
        "INDEX entries_by_kind ON entries (kind, at)",
        "INDEX entries_by_file ON entries (file)",
        "TABLE blocks (id INTEGER PRIMARY KEY, content BLOB)",
        "TABLE files (name TEXT PRIMARY KEY, size INTEGER)",
    ):
        db.execute(f"CREATE {statement}")
    if "grounds" in db.table_names():
        _add_trials_of_0_1(db)
        add(db, _events_of_0_1(db))
        for table in ("trials", "grounds", "unfinished", "openings", "studies", "series"):
            db.execute(f"DROP TABLE IF EXISTS {table}")


def _add_trials_of_0_1(db: Database) -> None:
    def trial(old: dict[str, Any]) -> Trial:
        code, params = old["code"][: record.KEY_CHARACTERS], json.loads(old["params"])
        rules = old["rule"].replace(" (walk-forward)", "").split(" + ")
        facts = {"at": old["recorded_at"], "rule": old["rule"], "code": code, "params": params}
        facts |= {"lineage": [*rules, code], "settings": json.loads(old["settings"])}
        facts |= {"opened": bool(old["opened"]), "measures": json.loads(old["measures"])}
        return Trial(facts, params, np.frombuffer(old["returns"], "<f8"))

    for key, trials in groupby(db["trials"].rows_where(order_by="id"), lambda old: old["ground"]):
        old = db.table("grounds").get(key)
        days = np.frombuffer(old["days"], "<i8").astype("datetime64[D]")
        benchmark = np.frombuffer(old["benchmark"], "<f8")
        scope = Scope(_old_names(old), old["fingerprint"], old["source"], days, benchmark)
        add_trials(db, scope, map(trial, trials))


def _events_of_0_1(db: Database) -> list[Entry]:
    entries, opened = [], []
    for old in db["studies"].rows:
        promise, result = json.loads(old["promise"]), json.loads(old["result"] or "null")
        entries.append(new_entry("promise", old, at=old["at"], spec=old["spec"], promise=promise))
        if result:
            about = {"at": old["at"], "spec": old["spec"], "promised": entries[-1]["key"]}
            entries.append(new_entry("study", old, **about, result=result))
        if held_out := result and result["holdout"]:
            # Only the verdict's wording has the day, which may have been the workspace's.
            days = re.findall(r"The holdout, from (\S+), is open", str(held_out["stamps"]))
            opened += [(old["at"], held_out["name"], old["spec"], day) for day in days]
    for number, old in enumerate(db["openings"].rows):
        # An opening did not note its spec or first day. The study that it was part of did.
        studies = [x[2:] for x in opened if x[0] <= old["at"] and x[1] == old["rule"]]
        spec, first_day = studies[-1] if studies else (None, None)
        names = _old_names(old).entry()
        facts = {key: old[key] for key in ("at", "rule", "last_day")}
        facts |= {"names": names["key"], "spec": spec, "first_day": first_day}
        entries += names, new_entry("opening", (number, old), **facts)
    for old in db["series"].rows:
        names = _old_names(old).entry()
        facts = {key: old[key] for key in ("name", "first_day", "last_day")}
        facts |= {"names": names["key"], "at": old["recorded_at"]}
        entries += names, new_entry("series", old, **facts)
    return entries


def _old_names(old: dict[str, Any]) -> Names:
    return Names(json.loads(old["symbols"]), bool(old["simulated"]))
