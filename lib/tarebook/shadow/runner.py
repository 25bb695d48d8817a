"""Run a day on a book's file: read it, serve the day, commit whole, and check what is there."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from sqlite_utils import Database

from tarebook import clock
from tarebook.errors import TarebookError
from tarebook.harness.freeze import book_terms
from tarebook.harness.plan import Plan
from tarebook.shadow import expected, store
from tarebook.shadow.checks import BookError, check_book
from tarebook.shadow.corrections import corrections
from tarebook.shadow.cycle import Result, advance
from tarebook.shadow.records import Adjustment, Inputs, Origin, State
from tarebook.shadow.source import Source
from tarebook.workspace.frozen import pins_as_of_0_1
from tarebook.workspace.store import open_store, transaction


class WrongBook(TarebookError):
    """The file holds another book. Nothing is written to it, not even the failure."""


class Overtaken(TarebookError):
    """Another process ran the book between this one's reading and its commit."""


class Runner:
    """One spec's book. Each call has a connection of its own."""

    def __init__(self, path: Path, plan: Plan, kind: str, seed: float | None = None) -> None:
        self.path, self.plan, self.kind = Path(path), plan, kind
        self.seed = float(plan.settings.seed if seed is None else seed)
        self.origin = Origin(str(plan.file.path.resolve()), book_terms(plan)[0])
        self._audited = False
        self._backtests: dict[str, Source] = {}
        # A source never changes, so once the book agrees with it there is nothing to correct.
        self._agreed: Source | None = None

    def state(self) -> State | None:
        """The book as it stands. The first call checks all of it."""
        if not self.path.exists():
            return None
        with open_store(self.path, store.migrations) as db:
            db.execute("BEGIN")
            return self._state(db)

    def run(self, source: Source, day: str) -> Result | None:
        """Run `day`, unless the book has already reached it."""
        while True:
            state = self.state()
            if state and state.day >= day:
                return None
            with suppress(Overtaken):
                return self.commit(source, state, self._serve(source, state, day))

    def preview(self, source: Source, day: str) -> tuple[State | None, Inputs]:
        """The book, and what `day` would serve it. Nothing is recorded."""
        state = self.state()
        if state and day < state.day:
            raise TarebookError(f"{self.path} has run to {state.day}, so it cannot run {day}.")
        return state, self._serve(source, state, day)

    def commit(self, source: Source, state: State | None, inputs: Inputs) -> Result:
        result = advance(state, inputs)
        if not result.state.has_traded and result.cuts and not result.fills:
            symbol, _, reason = result.cuts[0]
            raise TarebookError(
                f"No order filled on {inputs.day}, so the book would be empty "
                f"({symbol}: {reason}). Nothing was booked."
            )
        with open_store(self.path, store.migrations) as db, transaction(db):
            if self._state(db) != state:
                raise Overtaken(f"Another process has just run {self.path}. Run this again.")
            first = self._write(db, source, state, inputs, result)
            check_book(db, inputs.seed, first)
        self._agreed = source
        with store.read_book(self.path) as db:
            db.execute("BEGIN")
            check_book(db, inputs.seed, first)
            stored = store.last_state(db)
        if stored is None or stored.day < inputs.day:
            raise BookError(f"{self.path} does not hold the run of {inputs.day} after its commit.")
        return result

    def record_failure(self, day: str, outcome: str, message: str) -> None:
        with open_store(self.path, store.migrations) as db, transaction(db):
            self._require_kind(db)
            state = db.execute("SELECT state FROM snapshots ORDER BY rowid DESC").fetchone()
            before = {"before": state and state[0], "seed": self.seed}
            self._append(db, day, outcome, message=message, **before, **self.origin._asdict())

    def _state(self, db: Database) -> State | None:
        self._require_kind(db)
        if not self._audited:
            check_book(db, None)
            self._audited = True
        seeded = db.execute("SELECT code, seed FROM seed").fetchone()
        if seeded and seeded[0] != self.origin.code and not self._of_0_1(seeded[0]):
            anew = "that file moved away" if self.kind == store.PAPER else "--restart"
            # A forward book records the refusal. A rehearsal's file is likelier a slip of --book.
            mistake = WrongBook if self.kind == store.REHEARSAL else TarebookError
            raise mistake(
                f"{self.path} was started with another spec, or before this spec or its rules "
                f"changed. Undo the change, or start a new book with {anew}."
            )
        self.seed = seeded[1] if seeded else self.seed
        return store.last_state(db)

    def _of_0_1(self, code: str) -> bool:
        return self.kind == store.REHEARSAL and code == pins_as_of_0_1(self.plan).digest

    def _require_kind(self, db: Database) -> None:
        _, kind = store.name_and_kind(db)
        if kind and kind != self.kind:
            raise WrongBook(
                f"{self.path} is a {kind} book, and {self.kind} days never mix into one. "
                "It was left untouched. Give another file with --book."
            )

    def _serve(self, source: Source, state: State | None, day: str) -> Inputs:
        late: list[Adjustment] = []
        if state and source is not self._agreed:
            with store.read_book(self.path) as db:
                late = corrections(db, "", state, source)
        inputs = source.serve(state, day, self.seed, late)
        inputs.pays_income = self.kind != store.PAPER
        return inputs

    def _write(
        self, db: Database, source: Source, state: State | None, inputs: Inputs, result: Result
    ) -> int:
        """Add the missed days and the run. Gives the id of the first new row."""
        first, day, history = store.next_id(db), inputs.day, source.history
        for missed in inputs.dates[:-1]:
            due = missed if source.is_scheduled(missed) else ""
            self._append(db, missed, store.MISSED, due=due)
        cycle = store.next_id(db)
        if state is None:
            spec = self.plan.file.spec
            seed = {"cycle": cycle, "date": day, "seed": inputs.seed, "code": self.origin.code}
            sleeves = json.dumps([(sleeve.name, sleeve.share) for sleeve in self.plan.sleeves])
            terms = {"calendar": spec.calendar, "every": spec.every, "sleeves": sleeves}
            store.insert(db, "seed", [seed | terms | {"criteria": spec.exit.model_dump_json()}])
        store.write_result(db, cycle, inputs, result)
        navs, fresh = {}, source is not self._agreed
        plans = {store.EXPECTED: self.plan, store.EQUAL: expected.in_equal_weight(self.plan)}
        for name, plan in plans.items():
            if fresh:
                self._backtests[name] = Source(plan, history)
            navs[name] = expected.extend(
                db, cycle, name, self._backtests[name], inputs, correct=fresh
            )
        general = [x.message for x in history.findings if x.symbol is None and x.date is None]
        described = " ".join([f"{history!r}.", *general])
        window = (history.fingerprint, str(history.dates[0]), str(history.dates[-1]))
        self._append(
            db,
            day,
            store.OK,
            fills=len(result.fills),
            expected_nav=navs[store.EXPECTED],
            before=state and state.model_dump_json(),
            inputs=inputs.model_dump_json(exclude_defaults=True),
            targets=None if inputs.targets is None else json.dumps(inputs.targets),
            **inputs.model_dump(include={"seed", "rebalance", "due"}),
            **Origin(*self.origin[:2], source.data, described, *window)._asdict(),
        )
        return first

    def _append(self, db: Database, day: str, outcome: str, **values: Any) -> None:
        if not db.execute("SELECT 1 FROM book").fetchone():
            store.insert(db, "book", [{"name": self.plan.file.name, "kind": self.kind}])
        at = None if self.kind == store.REHEARSAL else clock.now().isoformat()
        store.append_run(db, date=day, outcome=outcome, at=at, **values)
