"""Set a book against the broker's account, which holds the book and whatever else is there."""

from collections.abc import Collection, Mapping
from math import prod

from pydantic import BaseModel

from tarebook.paper.broker import Account
from tarebook.paper.order_states import SHARE_TOLERANCE
from tarebook.paper.tickets import Day
from tarebook.shadow.cycle import advance
from tarebook.shadow.records import Adjustment, State

# The broker rounds each fill to a cent.
CASH_TOLERANCE_USD = 1.0
ACCEPTED = "broker's balance, accepted by rearm"


class Check(BaseModel):
    """`foreign` shares and `outside_cash` are in the account, but not the book's to trade.

    `unpaid` is the dividends so far that the book earned and the account did not receive.
    """

    account: str
    outside_cash: float
    foreign: dict[str, float] = {}
    unpaid: float = 0.0
    mismatches: list[str] = []
    notes: list[str] = []

    @classmethod
    def first(cls, account: str, outside_cash: float) -> "Check":
        """What to expect with no earlier check: that the account holds at least the book's cash."""
        return cls(account=account, outside_cash=max(outside_cash, 0))


def reconcile_day(day: Day, account: Account, last: Check | None) -> tuple[Day, Check]:
    """The check before a day trades, and that day with what the check found added to it."""
    inputs = day.inputs.model_copy(deep=True)
    splits = {
        name: prod(action.ratio for action in inputs.actions if action.symbol == name)
        for name in {action.symbol for action in inputs.actions if action.ratio != 1}
    }
    paid = inputs.model_copy(update={"rebalance": "", "pays_income": True, "interest": None})
    dividends = advance(day.before, paid).state.cash - day.held.cash
    check = reconcile(day.held, account, last, splits=splits, dividends=dividends)
    if check.mismatches and last and check.mismatches == last.mismatches:
        # These very mismatches halted the workspace, and the user has rearmed it since.
        check, entries = accept(day.held, check, last)
        # Adjustments are booked before the day's splits.
        inputs.adjustments += [
            x._replace(shares=x.shares / splits.get(x.symbol, 1)) for x in entries
        ]
    inputs.notes += [*check.notes, *foreign_lines(check)]
    return Day.model_validate(dict(day) | {"inputs": inputs}), check


def reconcile(
    book: State,
    account: Account,
    last: Check | None,
    *,
    splits: Mapping[str, float] = {},
    dividends: float = 0.0,
    traded: Collection[str] = (),
) -> Check:
    """`splits` and `dividends` are those since the `last` check, which the book has taken in."""
    outside = account.cash - book.cash
    last = last or Check.first(account.number, outside)
    check = Check(account=account.number, outside_cash=outside, unpaid=last.unpaid + dividends)
    for symbol in sorted({*book.positions, *account.positions, *traded}):
        ours, theirs = book.positions.get(symbol, 0.0), account.positions.get(symbol, 0.0)
        ratio = splits.get(symbol, 1.0)
        expected = ours + last.foreign.get(symbol, 0.0) * ratio
        if (ours or symbol in traded) and not _same(theirs, expected):
            unsplit = _same(theirs * ratio, expected)
            why = f", as it has not applied the {ratio:g}-for-1 split" if unsplit else ""
            check.mismatches.append(
                f"The broker holds {theirs:,.12g} {symbol}, not {expected:,.12g}{why}."
            )
        elif ours and ratio != 1:
            check.notes.append(f"{symbol} split {ratio:g}-for-1, in the book and at the broker.")
        if not _same(theirs, ours):
            check.foreign[symbol] = theirs - ours
    surplus = outside - last.outside_cash
    if CASH_TOLERANCE_USD < surplus <= check.unpaid + CASH_TOLERANCE_USD:
        check.unpaid = max(check.unpaid - surplus, 0)
        check.notes.append(f"The account gained ${surplus:,.2f}, which dividends explain.")
    elif abs(surplus) > CASH_TOLERANCE_USD:
        check.mismatches.append(
            f"The broker has ${account.cash:,.2f} in cash, not ${account.cash - surplus:,.2f}."
        )
    elif dividends:
        check.notes.append(
            f"Dividends of ${dividends:,.2f} fell due, which the paper account does not pay."
        )
    return check


def accept(book: State, check: Check, last: Check) -> tuple[Check, list[Adjustment]]:
    """Take the broker's word. The book gives up what is gone, and adopts no shares.

    Cash that appeared as the book's shares went is taken to be their proceeds.
    """
    lost = {
        symbol: max(extra, -book.positions[symbol])
        for symbol, extra in check.foreign.items()
        if extra < 0 and symbol in book.positions
    }
    proceeds = max(check.outside_cash - last.outside_cash, 0) if lost else 0
    cash = max(min(proceeds, check.outside_cash), -book.cash)
    foreign = {symbol: extra - lost.get(symbol, 0) for symbol, extra in check.foreign.items()}
    entries = [Adjustment(symbol, shares, 0.0, ACCEPTED) for symbol, shares in lost.items()]
    if cash:
        entries.append(Adjustment("", 0.0, cash, ACCEPTED))
    accepted = Check(
        account=check.account,
        outside_cash=check.outside_cash - cash,
        foreign={symbol: extra for symbol, extra in foreign.items() if extra},
        unpaid=check.unpaid,
        notes=[*check.notes, *(f"Accepted by rearm: {line}" for line in check.mismatches)],
    )
    return accepted, entries


def foreign_lines(check: Check) -> list[str]:
    return [
        f"The account holds {shares:g} {symbol} that this book did not open, and will not sell."
        for symbol, shares in check.foreign.items()
    ]


def _same(shares: float, others: float) -> bool:
    return abs(shares - others) <= SHARE_TOLERANCE
