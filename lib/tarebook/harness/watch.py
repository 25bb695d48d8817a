"""Watch what rules reach while they run: stop those that keep state, and note later knowledge."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tarebook.book.ledger import Book
from tarebook.errors import RuleError
from tarebook.harness.tape import Tape
from tarebook.sleeves.strategy import Sleeve, Strategy, name_of
from tarebook.workspace.code.reach import Reach, causes

DECISIONS_CHECKED = 8
# To expose kept state, a rule is first asked about a day this much earlier. A quarter is long
# enough for a stale model to show, and most often within the same year.
DAYS_EARLIER = 63
RULES_REMEMBERED = 16
# What a rule reached before any run had filled its cache or its log, by the rule's id and the
# state in which the last run left it.
_unfilled: dict[tuple[int, str], Reach] = {}


class Watch:
    """Notes the state that sleeves reach, to compare after a run. Make it before they decide."""

    def __init__(self, sleeves: Sequence[Sleeve]) -> None:
        self.sleeves = sleeves
        now = self._look()
        keys = self._keys(now)
        self.fresh = [*map(_unfilled.get, keys, now), *now[len(keys) :]]
        self.is_filled = any(key in _unfilled for key in keys)

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Rules asked within this find their caches unfilled, and leave no trace."""
        used = self._look()
        _restore(self.fresh)
        try:
            yield
        finally:
            _restore(used)

    def finish(self, tape: Tape, asked: Mapping[int, Book | None]) -> tuple[str, ...]:
        """The causes of later knowledge. `asked` has the book at each row on which they decided.

        Rules that changed what they reach are refused, unless that changes no decision.
        """
        fresh, used = self.fresh, self._look()
        if [reach.digest for reach in fresh] != [reach.digest for reach in used]:
            self._require_stateless(tape, asked, fresh, used)
            _unfilled.update(zip(self._keys(used), fresh, strict=False))
            for key in list(_unfilled)[:-RULES_REMEMBERED]:
                del _unfilled[key]
        chosen_days = ["your own list of dates"] * (tape.settings.schedule is None)
        return (*causes(fresh, tape.market.symbols), *chosen_days)

    def added_by(self, grid: Mapping[str, Mapping[str, Any]], tape: Tape) -> list[str]:
        """The causes of later knowledge among a grid's values, which are by name and label."""
        given = [Reach({name: x}) for name, values in grid.items() for x in values.values()]
        own, every = (causes([*self.fresh, *more], tape.market.symbols) for more in ([], given))
        return [cause for cause in every if cause not in own]

    def _look(self) -> list[Reach]:
        """What each rule reaches now, and then what each one's parameters do."""
        rules = [Reach({"the rule": sleeve.rule}) for sleeve in self.sleeves]
        return rules + [Reach(sleeve.params) for sleeve in self.sleeves]

    def _keys(self, reaches: list[Reach]) -> list[tuple[int, str]]:
        return [(id(x.rule), reach.digest) for x, reach in zip(self.sleeves, reaches, strict=False)]

    def _require_stateless(
        self, tape: Tape, asked: Mapping[int, Book | None], fresh: list[Reach], used: list[Reach]
    ) -> None:
        """Ask for some decisions twice: as a new process would, and after other calls."""
        rows = np.array([*asked])
        for at in np.unique(np.linspace(0, len(rows) - 1, DECISIONS_CHECKED).astype(int)):
            row, earlier = rows[at], rows[rows <= rows[at] - DAYS_EARLIER][-1:]
            _restore(used)
            for other in (*earlier, *rows[:at][-1:]):
                self._decide(tape, other, asked[other])
            swayed = self._decide(tape, row, asked[row])
            _restore(fresh)
            alone = self._decide(tape, row, asked[row])
            if not _same(alone, swayed):
                _restore(fresh)
                raise RuleError(
                    f"The rule {name_of(self.sleeves)} keeps state in a global, closure or "
                    f"attribute: its decision on {tape.market.dates[row]} depends on the calls "
                    "before it, so one run would leak into the next. Give it a parameter named "
                    "`memory`, and keep counters, models and random generators in that dict."
                )
        _restore(used)

    def _decide(self, tape: Tape, row: int, book: Book | None) -> Any:
        market = tape.market.until(tape.market.dates[row])
        try:
            return Strategy(self.sleeves, market, tape.settings, audit=False).decide(int(row), book)
        except RuleError as error:
            # Asked out of turn, a rule may lack what it keeps in `memory`.
            return str(error)


def _restore(reaches: Iterable[Reach]) -> None:
    for reach in reaches:
        reach.restore()


def _same(one: Any, other: Any) -> bool:
    if isinstance(one, np.ndarray | tuple) and type(one) is type(other):
        return np.shape(one) == np.shape(other) and np.allclose(one, other, 0, 1e-9, equal_nan=True)
    return type(one) is type(other) and one == other
