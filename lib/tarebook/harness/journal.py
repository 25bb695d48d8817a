"""A sweep's dealings with the trial ledger: enter each variant, and resume after a break."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from time import monotonic

import numpy as np

from tarebook.errors import TarebookError
from tarebook.harness.counting import Outcome, as_trial, code_of, ground_of, outcome_of
from tarebook.harness.grid import Grid
from tarebook.harness.run import Run
from tarebook.harness.tape import Tape
from tarebook.harness.workers import engine_version
from tarebook.workspace.identity import digest
from tarebook.workspace.trials import current_ledger

# The most work that a killed process can lose.
SAVE_SECONDS = 1.0
# A stored variant is run again for this many days before it is believed.
PROBE_DAYS = 63


class Journal:
    """Made before any rule runs. Without a ledger it keeps nothing."""

    def __init__(self, grid: Grid, tape: Tape, opened: bool) -> None:
        self.grid, self.tape, self.opened, self.ledger = grid, tape, opened, current_ledger()
        self.unsaved: dict[str, Outcome] = {}
        self.saved_at = monotonic()
        if self.ledger:
            self.code = code_of(grid.sleeves)
            inputs = (grid.sleeves, grid.values, tape.market, tape.settings)
            self.key = digest((engine_version(), *inputs))

    @contextmanager
    def open(self, first: Run) -> Iterator[Iterator[tuple[str, Outcome]]]:
        """Gives the `first` variant, and those that need no second run. Saves on any exit."""
        label, outcome = next(iter(self.grid.variants)), outcome_of(first)
        if self.ledger is None:
            yield iter([(label, outcome)])
            return
        self.ground, stored = ground_of(first), self.ledger.unfinished(self.key)
        # The key cannot see a file that a rule reads, so the rules are put to the test.
        if stored and not np.array_equal(stored.pop(label, ([], {}))[0], outcome[0]):
            stored.clear()
            self.ledger.finish(self.key)
        self.unsaved[label] = outcome
        try:
            yield chain([(label, outcome)], self._still_true(stored, first.record.first_row))
        finally:
            self._save()
        self.ledger.finish(self.key)

    def add(self, label: str, outcome: Outcome) -> None:
        if self.ledger:
            self.unsaved[label] = outcome
            if monotonic() > self.saved_at + SAVE_SECONDS:
                self._save()

    def _still_true(self, stored: dict[str, Outcome], row: int) -> Iterator[tuple[str, Outcome]]:
        if not stored:
            return
        market = self.tape.market
        probe = Tape(market.until(market.dates[: row + PROBE_DAYS][-1]), self.tape.settings)
        while stored:
            label, outcome = stored.popitem()
            del outcome[1]["active_return"]
            with suppress(TarebookError):
                opening, _ = outcome_of(self.grid.run(label, probe, row))
                if np.array_equal(opening, outcome[0][: len(opening)]):
                    yield label, outcome

    def _save(self) -> None:
        assert self.ledger
        about = (self.tape, self.code, self.opened)
        trials = {
            label: as_trial(self.ground, self.grid.sleeves_of(label), *about, outcome)
            for label, outcome in self.unsaved.items()
        }
        self.ledger.record(self.ground, trials, self.key)
        self.unsaved, self.saved_at = {}, monotonic()
