"""Run a book's recorded days again, and compare. Nothing here uses the network."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache
from math import isclose
from pathlib import Path
from typing import Any

from tarebook.book.orders import DUST
from tarebook.calendar import DateLike, as_day
from tarebook.errors import TarebookError
from tarebook.shadow import formats, store
from tarebook.shadow.day import BookState, Inputs, run_day
from tarebook.shadow.store import BookFile, Row, Rows
from tarebook.workspace.folders import find_workspace

RELATIVE_TOLERANCE = 1e-9
MATCH, DIFFERS, NOTHING_RECORDED = 0, 1, 2
# Format 1 has sentences in these columns, or state that the driver no longer keeps.
_ONLY_SEALED_IN_FORMAT_1 = {"state", "cuts", "unfilled", "reason", "traded_on"}


@dataclass
class Replay:
    """`notes` say what changed in the code or the data, whether or not a decision did."""

    days: int = 0
    differences: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def exit_code(self) -> int:
        return DIFFERS if self.differences else MATCH if self.days else NOTHING_RECORDED


def replay(
    book: Path | str,
    first: DateLike | None = None,
    last: DateLike | None = None,
    decide: bool = False,
) -> Replay:
    """Rebuild the runs from `first` to `last`. The chain is checked from end to end regardless.

    >>> replay("trend").differences
    """
    since, until = (str(as_day(day)) if day else edge for day, edge in ((first, "0"), (last, "9")))
    workspace = find_workspace()
    read = store.read_book(path := store.find_book(book, workspace), workspace, check=False)
    found, days = Replay(differences=list(read.broken_links())), set()
    for run, rows in read.written():
        if run.get("outcome") == store.OK and since <= str(run.get("date")) <= until:
            days.add(run["date"])
            found.differences += (f"{run['date']}: {line}" for line in _rebuild(run, rows))
    found.days = len(days)
    if decide and not found.differences:
        _decide_again(read, path.resolve(), days, found)
    return found


def differences(where: str, was: Any, now: Any, dust: float = 0.0) -> Iterator[str]:
    """Each place at which two nested values differ. Rounding, and gaps within `dust`, pass."""
    if was == now:
        return
    if isinstance(was, str) and isinstance(now, str) and was[:1] == now[:1] in ("{", "["):
        was, now = json.loads(was), json.loads(now)
        if isinstance(was, dict) and "format" in was:
            # A key that was added since is no difference.
            now = {key: now.get(key) for key in was} | {"format": was["format"]}
    if isinstance(was, list) and isinstance(now, list):
        was, now = ({str(at + 1): x for at, x in enumerate(rows)} for rows in (was, now))
    if isinstance(was, dict) and isinstance(now, dict):
        where += f" ({was['symbol']})" if "symbol" in was else ""
        for key in was | now:
            yield from differences(f"{where} {key}", was.get(key), now.get(key), dust)
    elif not (
        isinstance(was, float)
        and isinstance(now, float)
        and isclose(was, now, rel_tol=RELATIVE_TOLERANCE, abs_tol=dust)
    ):
        yield f"{where}: recorded {was}, replayed {now}"


def _recorded(run: Row) -> tuple[BookState | None, Inputs]:
    return run["before"] and formats.load_state(run["before"]), formats.load_inputs(run["inputs"])


def _rebuild(run: Row, rows: Rows) -> list[str]:
    sealed, lines = store.sealed_columns(run), list[str]()
    skipped = _ONLY_SEALED_IN_FORMAT_1 if run.get("format") is None else set()
    try:
        before, inputs = _recorded(run)
        for table, made in store.rows_of(run_day(before, inputs)).items():
            if table in sealed and (made or rows[table]):
                columns = sorted(set(sealed[table]).intersection(*made[:1]) - skipped)
                was = [{x: row[x] for x in columns} for row in rows[table]]
                now = [{x: row[x] for x in columns} for row in made]
                lines += differences(table, was, now, DUST * inputs.seed)
    except (ValueError, LookupError, TypeError, AttributeError) as cause:
        return [f"the recorded run cannot be rebuilt: {str(cause).splitlines()[0]}"]
    return lines


def _files_of(run: Row, book: Path) -> tuple[Path, str | None]:
    """A run's spec and data. If its workspace was copied or moved, they are those of this one."""
    spec, data, here = Path(run["spec"]), run["data"], find_workspace(book.parent)
    then = find_workspace(spec.parent)
    root = spec.parents[2] if spec.parent.match("research/specs") else then and then.root
    if not (here and root and spec.is_relative_to(root)):
        return spec, data
    if data and Path(data).is_relative_to(root):
        # Prices that were not copied may stand in, since their hash is checked.
        data = str(copy) if (copy := here.root / Path(data).relative_to(root)).exists() else data
    ours = here.root / spec.relative_to(root)
    return ours if ours.exists() or book.is_relative_to(here.root) else spec, data


def _decide_again(book: BookFile, path: Path, days: set[str], found: Replay) -> None:
    """Ask the rules again, on the data as it was kept, and say what has changed since."""
    from tarebook.data.specs import load_market, load_plan
    from tarebook.harness.freezing.freeze import resume
    from tarebook.shadow import corrections, expected, live
    from tarebook.shadow.source import Source

    notes: dict[str, None] = {}

    @cache
    def plan_of(spec: Path) -> Any:
        # A spec that has moved may still be in the workspace under its name.
        plan = load_plan(spec if spec.exists() else spec.stem)
        try:
            return resume(plan, book.seed["code"], book.seed.get("terms"))
        except TarebookError:
            notes["The code changed: the spec, or its rules, universe or costs."] = None
            return plan

    source, loaded, memory = None, None, ""
    for run in book.good_runs:
        remembered, memory = memory, run.get("memory") or memory
        if not (run["rebalance"] and run["date"] in days):
            continue
        (spec, data), (before, inputs) = _files_of(run, path), _recorded(run)
        plan = plan_of(spec)
        if inputs.is_retry:
            continue
        if data is None:
            raise TarebookError(f"The prices of {run['date']} came from no file, so none is kept.")
        window = run["history_first"], run["history_last"]
        if source is None or loaded != (data, window, run["at"], inputs.repairs):
            loaded = data, window, run["at"], inputs.repairs
            market = load_market(plan, data or None, offline=True).between(*window)
            if run["at"]:
                # Scores stored since then, even about earlier days, were not there to be read.
                market = expected.as_known(market, plan, datetime.fromisoformat(run["at"]))
            market = live.with_outages(market, inputs.delisted)
            source = Source(plan, corrections.repaired(market, inputs.repairs), BookFile())
        if source.history.fingerprint != run["history_sha256"]:
            notes[f"The data changed: {run['source']} has another SHA-256 now."] = None
        again = replace(inputs, symbols=source.symbols, notes=[])
        source.decide(before and replace(before, memory=remembered), again)
        was, now = (formats.decision_of(each) for each in (inputs, again))
        found.differences += differences(f"{run['date']}:", was, now)
    if source and not notes:
        cause = "; the rule is not repeatable, or a library under it changed"
        notes[f"Neither the code nor the data changed{cause if found.differences else ''}."] = None
    found.notes = list(notes)
