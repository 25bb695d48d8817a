"""Serve a day to a book: which rebalance is due, the decision for it, and the day's prices."""

from math import isfinite
from typing import Any

import numpy as np

from tarebook.errors import DataError
from tarebook.harness.plan import Plan
from tarebook.market.market import Market
from tarebook.shadow.cycle import advance, by_name, in_order
from tarebook.shadow.old_step.orders import Requests
from tarebook.shadow.old_step.tape import Tape
from tarebook.shadow.records import CATCH_UP, OPENING, SCHEDULED, Action, Adjustment, Inputs, State
from tarebook.sleeves.strategy import Strategy


class Source:
    """A market's own days, as a backtest trades them. Days must be asked for in order.

    `history` is the official record, and `data` is how to load it again.
    """

    closed = True

    def __init__(self, plan: Plan, market: Market, data: str | None = None) -> None:
        market.require_sound()
        self.plan, self.history, self.data = plan, market, market.snapshot or data
        self.tape = Tape(market, plan.settings)
        self.strategy = Strategy(plan.sleeves, market)
        self.symbols = list(market.symbols)
        self.scheduled = market.calendar.rebalance_days(str(plan.settings.schedule))

    def row(self, day: str) -> int:
        market = self.tape.market
        row = int(market.dates.searchsorted(np.datetime64(day)))
        if str(market.dates[min(row, len(market.dates) - 1)]) != day:
            raise DataError(f"The book needs the prices of {day}, but has {market!r}.")
        return row

    def is_scheduled(self, day: str) -> bool:
        return np.datetime64(day) in self.scheduled

    def serve(self, state: State | None, day: str, seed: float, late: list[Adjustment]) -> Inputs:
        """Everything that `day` brings to a book in `state`, after its `late` corrections."""
        inputs = self._prices(state, day, seed, late)
        inputs.rebalance, inputs.due, inputs.legs = self._due(state, inputs)
        if inputs.rebalance:
            self.decide(state, inputs)
        if inputs.orders is not None:
            bar = self.tape.quotes(self.row(day), with_bar=True).bar
            inputs.bar = bar and np.where(np.isnan(bar), None, bar).tolist()  # type: ignore
        return inputs

    def decide(self, state: State | None, inputs: Inputs) -> None:
        """Fill in what the rules decide at the close before the day."""
        if state and inputs.legs and state.targets is not None:
            inputs.targets, inputs.sleeves = state.targets, state.sleeves
            return
        strategy, symbols = self.strategy, self.symbols
        for number, weights in enumerate(state.sleeves if state else []):
            strategy.last[number] = in_order(symbols, weights)
        held = self._held(state, inputs) if state and strategy.wants_book else None
        strategy.remarks.clear()
        yesterday = int(self.history.dates.searchsorted(np.datetime64(inputs.day))) - 1
        decision = strategy.decide(yesterday, held)  # type: ignore[arg-type]
        inputs.sleeves = [by_name(symbols, weights) for weights in strategy.last]
        inputs.notes += dict.fromkeys(remark for _, remark in strategy.remarks)
        if isinstance(decision, Requests):
            inputs.orders = decision.named(symbols)
        elif decision is not None:
            inputs.targets = by_name(symbols, decision)

    def _prices(self, state: State | None, day: str, seed: float, late: list[Adjustment]) -> Inputs:
        tape, symbols, row = self.tape, self.symbols, self.row(day)
        lacking = set(state.positions if state else ()) - set(symbols)
        if lacking:
            raise DataError(f"The book holds {', '.join(sorted(lacking))}, which the data lacks.")
        last = self.row(state.day) if state else row - 1
        first, again = min(last + 1, row), last == row
        days, quotes, terms = tape.days(first, row + 1), tape.quotes(row), tape.terms(row)
        dates = tape.market.dates[first : row + 1].astype(str).tolist()
        actions = zip(*days.actions, strict=True) if days.actions and not again else ()
        caps = () if quotes.max_shares is None else zip(symbols, quotes.max_shares, strict=True)
        quoted = np.ones(len(symbols), bool) if quotes.tradable is None else quotes.tradable
        unsettled = state and (late or not state.closed)
        new = dates if not state or state.closed else [state.day, *dates]
        return Inputs(
            day=day,
            seed=seed,
            symbols=symbols,
            dates=dates,
            marks=days.marks.tolist(),
            closed=self.closed,
            adjustments=late,
            last_close=_listed(tape.marks[last] if unsettled and not again else None),
            actions=[Action(dates[at], symbols[column], *what) for at, column, *what in actions],
            interest=None if again else _listed(days.interest),
            price=quotes.price.tolist(),
            cost_rate=quotes.cost_rate.tolist(),
            unquoted=[symbols[column] for column in np.flatnonzero(~quoted)],
            max_shares={symbol: cap for symbol, cap in caps if isfinite(cap)},
            limits=terms.limits,
            members=_listed(terms.universe.members),
            sector=_listed(terms.universe.sector),
            whole_shares=terms.whole_shares,
            notes=[x.message for x in self.history.findings if str(x.date) in new],
        )

    def _due(self, state: State | None, inputs: Inputs) -> tuple[str, str, list[str] | None]:
        """The kind of rebalance, the day on which it fell due, and the legs it is confined to."""
        day = inputs.day
        if state is None:
            return OPENING, day, None
        passed = self.scheduled[: self.scheduled.searchsorted(np.datetime64(day), "right")]
        if len(passed) and (due := str(passed[-1])) > state.day:
            return (SCHEDULED if due == day else CATCH_UP), due, None
        owed = state.owed
        if owed and day > state.day and set(owed.unfilled) - set(inputs.unquoted):
            return CATCH_UP, owed.due, owed.legs
        return "", "", None

    def _held(self, state: State, inputs: Inputs) -> np.ndarray:
        """The book's weights at the close before the day."""
        update: dict[str, Any] = {"rebalance": "", "legs": None}
        if len(inputs.dates) > 1:
            update |= {"dates": inputs.dates[:-1], "marks": inputs.marks[:-1]}
            update["interest"] = inputs.interest and inputs.interest[:-1]
            update["actions"] = [action for action in inputs.actions if action.date < inputs.day]
        else:
            last_close = inputs.last_close or in_order(self.symbols, state.marks).tolist()
            update |= {"marks": [last_close], "interest": None, "actions": []}
        book = advance(state, inputs.model_copy(update=update)).state
        values = in_order(self.symbols, book.positions) * in_order(self.symbols, book.marks)
        return values / book.nav


def _listed(values: np.ndarray | None) -> Any:
    return None if values is None else values.tolist()
