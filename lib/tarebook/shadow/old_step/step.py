"""The one step that advances a book. Backtest, shadow, paper and replay all call it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tarebook.shadow.old_step.breakers import at_rebalance, watch
from tarebook.shadow.old_step.gate import REPLAY_ACCOUNT, Context, Limits, Universe, evaluate
from tarebook.shadow.old_step.ledger import Book, Days, hold, settle
from tarebook.shadow.old_step.orders import (
    NO_FILLS,
    Cut,
    Decision,
    Fills,
    Orders,
    Requests,
    fill_in_full,
)
from tarebook.shadow.old_step.sizing import Quotes, size


class Terms(NamedTuple):
    """What the gate is told beyond the book. A non-empty `halt` is a reason to refuse all buys."""

    limits: Limits = Limits()
    universe: Universe = Universe()
    whole_shares: bool = False
    account: str = REPLAY_ACCOUNT
    halt: str = ""


class Step(NamedTuple):
    """`nav` has a value a day. `cash` is each day's before any trade, or one number for all.

    `entitled` is the shares that each of the days' actions applied to.
    """

    book: Book
    nav: np.ndarray
    cash: np.ndarray | float
    entitled: np.ndarray
    fills: Fills
    unfilled: Sequence[Cut]
    refused: Sequence[Cut]


def step(
    book: Book,
    days: Days,
    decision: Decision,
    quotes: Quotes | None,
    terms: Terms,
    broker: Callable[[Orders], Fills] = fill_in_full,
) -> Step:
    """Mark `days`, and on the last of them trade what was decided at the close before it.

    Whatever does not fill expires. With no decision, `quotes` may be None.
    """
    cash_path, navs, shares, entitled = hold(book, days)
    cash = cash_path if isinstance(cash_path, float) else float(cash_path[-1])
    limits, universe, whole_shares, account, halt = terms
    breaker, guarded = book.breaker, (limits.max_daily_loss, limits.max_drawdown) != (None, None)
    if decision is None or quotes is None:
        if guarded:
            breaker = watch(breaker, np.append(book.nav, navs), limits)
        book = Book(cash, shares, float(navs[-1]), breaker, book.has_traded)
        return Step(book, navs, cash_path, entitled, NO_FILLS, (), ())

    nav = cash + float(shares.dot(quotes.price))
    if guarded:
        closes = np.append(book.nav, navs[:-1])
        breaker = at_rebalance(watch(breaker, closes, limits), closes[-1], nav, limits)
    if isinstance(decision, Requests):
        decision = _after_splits(decision, days)
    proposal, unfilled = size(decision, quotes, shares, cash, nav, whole_shares)
    opening, halt = not book.has_traded, halt or breaker.tripped
    context = Context(account, cash, nav, shares, quotes.price, opening, halt, whole_shares)
    orders, refused = evaluate(proposal, context, limits, universe)
    fills = broker(orders)
    cash, shares = settle(cash, shares, fills, nav)
    navs[-1] = nav = cash + float(shares.dot(days.marks[-1]))
    if guarded:
        breaker = watch(breaker, np.array([closes[-1], nav]), limits)
    book = Book(cash, shares, nav, breaker, book.has_traded or len(fills.column) > 0)
    return Step(book, navs, cash_path, entitled, fills, unfilled, refused)


def _after_splits(requests: Requests, days: Days) -> Requests:
    """Restate orders that pended over a split, as a broker would."""
    if days.actions is None:
        return requests
    today = days.actions.take((days.actions.row == len(days.marks) - 1) & (days.actions.ratio > 0))
    ratio = np.ones(days.marks.shape[1])
    ratio[today.column] = today.ratio
    column, quantity, limit = requests
    return Requests(column, quantity * ratio[column], limit / ratio[column])
