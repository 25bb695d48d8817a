"""Watch what rules reach while they run: stop those that keep state, and note later knowledge."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from tarebook.book.ledger import Book
from tarebook.errors import RuleError
from tarebook.harness.tape import Tape
from tarebook.market.market import PRICE_FIELDS
from tarebook.sleeves.strategy import Sleeve, Strategy, name_of
from tarebook.workspace.code.reach import Reach, causes

DECISIONS_CHECKED, LEVELS_CHECKED = 8, 24
# To expose kept state, a rule is first asked about a day this much earlier. A quarter is long
# enough for a stale model to show, and most often within the same year.
DAYS_EARLIER = 63
RULES_REMEMBERED = 16
# What a rule reached before any run had filled its cache or its log, by the state that a run left.
_unfilled: dict[int, Reach] = {}


class Watch:
    """Notes the state that sleeves reach, to compare after a run. Make it before they decide.

    `fresh` is that state as a new process would find it. `is_filled` says that an earlier run has
    since changed it.
    """

    def __init__(self, sleeves: Sequence[Sleeve]) -> None:
        self.sleeves = sleeves
        now = self._look()
        self.fresh = [_unfilled.get(reach.state, reach) for reach in now]
        self.is_filled = self.fresh != now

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
        used = self._look()
        pairs = zip(self.fresh, used, strict=True)
        if changed := {now.state: fresh for fresh, now in pairs if now.state != fresh.state}:
            self._require_stateless(tape, asked, used)
            _unfilled.update(changed)
            for state in list(_unfilled)[:-RULES_REMEMBERED]:
                del _unfilled[state]
        chosen_days = ["your own list of dates"] if tape.settings.schedule is None else []
        return (*causes(self.fresh, tape.market.symbols), *chosen_days)

    def added_by(self, grid: Mapping[str, Mapping[str, Any]], tape: Tape) -> list[str]:
        """The causes of later knowledge among a grid's values, which are by name and label."""
        values = [{name: value} for name in grid for value in grid[name].values()]
        given = [Reach(params, sleeve.function) for params in values for sleeve in self.sleeves]
        own = causes(self.fresh, tape.market.symbols)
        return [x for x in causes([*self.fresh, *given], tape.market.symbols) if x not in own]

    def reads_levels(self, tape: Tape, rows: np.ndarray) -> bool:
        """Whether weights on these rows change if each symbol's whole history is rescaled."""
        market, rows, answers = tape.market, np.unique(rows), []
        spread = rows[:: 1 + len(rows) // LEVELS_CHECKED].tolist()
        # Powers of two leave every return the same to the last bit.
        scale = np.resize([0.125, 8, 0.5, 2, 1], len(market.symbols))
        by_field = dict.fromkeys(PRICE_FIELDS, scale) | {"volume": 1 / scale}
        fields = {name: values * by_field[name] for name, values in market.fields.items()}
        actions = market.actions._replace(cash=market.actions.cash * scale[market.actions.column])
        for prices in (market, replace(market, fields=fields, actions=actions)):
            with self.aside(), suppress(RuleError):
                strategy = Strategy(self.sleeves, prices, tape.settings, audit=False)
                decided = strategy.decide_each(spread).values()
                # Orders are in shares, which must follow the price.
                answers.append([x for x in decided if isinstance(x, np.ndarray)])
        # A rule that fails on both, when asked out of turn, shows nothing.
        return len(answers) == 1 or (bool(answers) and not _same(*map(np.array, answers)))

    def _look(self) -> list[Reach]:
        rules = [Reach({"the rule": sleeve.rule}) for sleeve in self.sleeves]
        return rules + [Reach(sleeve.params, sleeve.function) for sleeve in self.sleeves]

    def _require_stateless(
        self, tape: Tape, asked: Mapping[int, Book | None], used: list[Reach]
    ) -> None:
        """Ask for some decisions twice: after other calls, and as a new process would."""
        rows = np.array([*asked])
        for at in np.unique(np.linspace(0, len(rows) - 1, DECISIONS_CHECKED).astype(int)):
            row, earlier = rows[at], rows[rows <= rows[at] - DAYS_EARLIER][-1:]
            _restore(used)
            for other in (*earlier, *rows[:at][-1:]):
                self._decide(tape, other, asked[other])
            swayed = self._decide(tape, row, asked[row])
            _restore(self.fresh)
            alone = self._decide(tape, row, asked[row])
            if not _same(alone, swayed):
                _restore(self.fresh)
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
