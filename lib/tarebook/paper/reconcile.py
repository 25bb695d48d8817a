"""Explain the broker's account by the book, and by whatever else was in it at the last check."""

from collections.abc import Collection, Mapping
from copy import deepcopy
from datetime import date, timedelta
from typing import NamedTuple

from pydantic import BaseModel

from tarebook.book.orders import closing_part
from tarebook.market.actions import size, split_ratio
from tarebook.paper.broker import OLD_TICKER, Account, AccountActivity
from tarebook.paper.order_states import BrokerOrder, same_shares
from tarebook.shadow.day import ACCEPTED, DIVIDEND, FEE, INTEREST, Adjustment

# The broker rounds each fill to a cent.
CASH_TOLERANCE_USD = 1.0
# An activity can be posted this long after its date.
POSTING_DELAY = timedelta(days=10)
# Where a broker lists no activities, cash may move by this much unasked: interest or borrowing
# costs, as a share a month of the sum that they are on, and fees, as a share of the book's NAV.
MAX_INTEREST, MAX_FEES = 0.01, 0.001
# The days of a month on which the last month's interest may show.
INTEREST_DAYS = range(3, 11)
# An inferred sum needs attention if it is over this share of the book's NAV.
NOTABLE = 0.0001
# Unexplained changes are taken for one rebalance if they net to within this share of their value.
MAX_REBALANCE_GAP = 0.1
# The key for cash, among differences by symbol.
CASH = ""


class Check(BaseModel):
    """How the account stands to the book: it holds the book's shares + foreign - unapplied.

    `foreign` and `outside_cash` are in the account, but are not the book's to trade. `unapplied`
    and `unapplied_cash` are the book's, from splits, renames and delistings that the broker has
    ignored. `splits` and `payouts` are those that the book has taken in since the account was read.

    `unpaid` is the dividends so far that the book earned, or owed if negative, and that did not
    move the account. `borrow_fees` is what its shorts would have been charged.
    `estimated` says that a fill since the account was read has a price that is only estimated.
    `differences` is what could not be explained, and `mismatches` says the same in words.
    """

    account: str
    outside_cash: float
    foreign: dict[str, float] = {}
    unapplied: dict[str, float] = {}
    unapplied_cash: float = 0.0
    splits: dict[str, float] = {}
    payouts: dict[str, float] = {}
    unpaid: float = 0.0
    borrow_fees: float = 0.0
    activities_from: date
    activities_seen: list[str] = []
    estimated: bool = False
    differences: dict[str, float] = {}
    mismatches: list[str] = []

    @property
    def read_on(self) -> date:
        """The day on which the account was last reconciled."""
        return self.activities_from + POSTING_DELAY

    def in_account(self, symbol: str, held: float) -> float:
        """The shares that the account should have when the book has `held`."""
        return held + self.foreign.get(symbol, 0.0) - self.unapplied.get(symbol, 0.0)

    def cash_in_account(self, cash: float) -> float:
        return cash + self.outside_cash - self.unapplied_cash

    def after_trades(self, orders: list[BrokerOrder]) -> "Check":
        """After `orders`. A simulated fill turns `unapplied` shares into `unapplied_cash`."""
        check = self.model_copy(deep=True)
        for order in orders:
            check.estimated |= order.reason == "estimated"
            if order.reason == "simulated":
                check.unapplied[order.symbol] += order.filled
                check.unapplied_cash -= order.value
        return check


class Holdings(NamedTuple):
    """The book's cash, shares and NAV, and the price of each symbol that it may trade.

    `suspects` are neither marked nor traded, as their prices moved as a split would move them.
    """

    cash: float
    positions: Mapping[str, float]
    nav: float
    marks: Mapping[str, float]
    suspects: Collection[str] = ()


class Reconciliation:
    """`check` is how things stand once the book has taken in `changes`.

    `warnings` need a person's attention, and `notes` do not. `traded` is the symbols to compare
    besides those held. `activities` is None where the broker lists none.
    """

    def __init__(
        self,
        last: Check,
        book: Holdings,
        account: Account,
        activities: list[AccountActivity] | None,
        today: date,
        traded: Collection[str] = (),
    ) -> None:
        self.last, self.book, self.account = last, book, account
        self.changes: list[Adjustment] = []
        self.notes: list[str] = []
        self.warnings: list[str] = []
        # No rearm may write off a holding that looks renamed or split.
        self._looks_renamed = self._looks_split = False
        # A trade in foreign shares moves cash too, which must not pass for interest or a fee.
        self._traded_by_hand = False
        starts_afresh = {"splits", "payouts", "estimated", "differences", "mismatches"}
        self.check = Check(**last.model_dump(exclude=starts_afresh))
        for symbol in sorted({*book.positions, *account.positions, *last.foreign, *traded}):
            if symbol in book.positions or symbol in traded:
                self._compare_shares(symbol)
            else:
                self._note_foreign(symbol)
        for symbol, cash in last.payouts.items():
            if symbol in account.positions:
                self.check.unapplied_cash += cash
                self.warnings.append(f"The account still holds {symbol}, and was not paid for it.")
        self._read(activities or [], today)
        # The broker has at last paid what it had ignored.
        if self.check.unapplied_cash and abs(self._surplus - self.check.unapplied_cash) < 0.01:
            self.check.unapplied_cash = 0.0
        if activities is None and not (self.check.differences or self._traded_by_hand):
            self._infer_activities(today)
        if abs(surplus := self._surplus) > CASH_TOLERANCE_USD:
            found, expected = f"${account.cash:,.2f}", f"${account.cash - surplus:,.2f}"
            self._differ(CASH, surplus, f"The broker has {found} in cash, not {expected}.")
        else:
            self.check.outside_cash += surplus

    def report_foreign(self) -> None:
        """Say what else the account holds. Only what is new needs attention."""
        for symbol, shares in self.check.foreign.items():
            lines = self.notes if symbol in self.last.foreign else self.warnings
            holds = f"The account holds {shares:g} {symbol}"
            lines.append(f"{holds} that this book did not open, and will not sell.")

    def accept_if_rearmed(self) -> None:
        """Take the broker's word on the very differences that halted trading, and on no others."""
        then, now = self.last.differences, self.check.differences
        if not now or self._awaits_an_action or then.keys() != now.keys():
            return
        if abs(then.get(CASH, 0) - now.get(CASH, 0)) <= CASH_TOLERANCE_USD and all(
            same_shares(then[symbol], now[symbol]) for symbol in now.keys() - {CASH}
        ):
            self._accept()

    @property
    def advice(self) -> str:
        """What a rearm would do about the differences."""
        if self._awaits_an_action:
            return (
                "That looks like a rename or a split, so rearm once the book knows of it. "
                "If it was neither, put the account's shares right first."
            )
        trial = deepcopy(self)
        trial._accept()
        nav = self.book.nav + sum(x.cash + self._worth(x.symbol, x.shares) for x in trial.changes)
        return (
            f"Rearming accepts the broker's figures, which take the book's NAV from "
            f"${self.book.nav:,.2f} to ${nav:,.2f}."
        )

    @property
    def _awaits_an_action(self) -> bool:
        """Whether a difference looks like a rename or a split. A trade would move cash too."""
        return self._looks_renamed or (self._looks_split and CASH not in self.check.differences)

    def _accept(self) -> None:
        """The book gives up what is gone, and takes what came in exchange for it.

        Shares or cash that only appeared stay outside the book.
        """
        check, differences = self.check, self.check.differences
        surplus, cash, moved = differences.get(CASH, 0.0), self._book_cash, dict[str, float]()
        for symbol in sorted(differences.keys() - {CASH}):
            extra = check.foreign.get(symbol, 0.0) + differences[symbol]
            gone = closing_part(extra, self.book.positions.get(symbol, 0.0))
            check.foreign[symbol] = extra - gone
            moved |= {symbol: gone} if gone else {}
        outside = check.outside_cash + surplus
        exchanged = any(gone * surplus < 0 for gone in moved.values())
        came = {x: check.foreign.get(x, 0) - self.last.foreign.get(x, 0) for x in self.book.marks}
        values = [self._worth(*each) for each in (*moved.items(), *came.items())]
        balanced = abs(sum(values) + surplus) <= MAX_REBALANCE_GAP * sum(map(abs, values))
        # This is how a rebalance of our own looks, once a restore and the broker have both lost it.
        if balanced and (moved or outside < -CASH_TOLERANCE_USD):
            exchanged = True
            for symbol, shares in came.items():
                if shares * check.foreign.get(symbol, 0) > 0:
                    moved[symbol] = moved.get(symbol, 0.0) + shares
                    check.foreign[symbol] -= shares
        taken = surplus if exchanged else max(min(outside, 0), -max(cash, 0))
        self.changes += [Adjustment(symbol, n, 0.0, ACCEPTED) for symbol, n in moved.items()]
        self.changes += [Adjustment(CASH, 0.0, taken, ACCEPTED)] if taken else []
        self.warnings += [f"Accepted by rearm: {line}" for line in check.mismatches]
        check.foreign = {symbol: shares for symbol, shares in check.foreign.items() if shares}
        check.outside_cash, check.differences, check.mismatches = outside - taken, {}, []

    def _worth(self, symbol: str, shares: float) -> float:
        return shares * self.book.marks[symbol] if shares else 0.0

    @property
    def _book_cash(self) -> float:
        return self.book.cash + sum(change.cash for change in self.changes)

    @property
    def _surplus(self) -> float:
        return self.account.cash - self.check.cash_in_account(self._book_cash)

    def _note_foreign(self, symbol: str) -> None:
        check, theirs = self.check, self.account.positions.get(symbol, 0.0)
        left_behind = symbol in self.last.payouts or symbol.endswith(OLD_TICKER)
        if not (left_behind or same_shares(theirs, check.in_account(symbol, 0))):
            self._traded_by_hand = True
        check.unapplied.pop(symbol, None)
        check.foreign.pop(symbol, None)
        check.foreign |= {symbol: theirs} if theirs else {}

    def _compare_shares(self, symbol: str) -> None:
        check, positions = self.check, self.account.positions
        ours, theirs = self.book.positions.get(symbol, 0.0), positions.get(symbol, 0.0)
        expected, ratio = check.in_account(symbol, ours), self.last.splits.get(symbol, 1.0)
        in_full = ours + check.foreign.get(symbol, 0.0)
        if same_shares(theirs, in_full):
            check.unapplied.pop(symbol, None)
            if ratio != 1:
                self.notes.append(f"{symbol} split {ratio:g}-for-1, in the book and at the broker.")
        elif same_shares(theirs, expected):
            return
        elif symbol in self.book.suspects and _is_split(theirs, expected):
            self.warnings.append(
                f"The broker has split {symbol}, and Yahoo has yet to post it. The book waits."
            )
        elif ignored := self._ignored_action(symbol, theirs, expected, ratio):
            check.unapplied[symbol] = in_full - theirs
            self.warnings.append(
                f"The broker {ignored}. The book keeps its {ours:,.12g} {symbol}, and will close "
                "those that the account lacks at their quote."
            )
        else:
            said = f"The broker holds {theirs:,.12g} {symbol}, not {expected:,.12g}."
            self._looks_split |= _is_split(theirs, expected)
            for other in positions.keys() - {*self.last.foreign, *self.book.marks}:
                if not theirs and same_shares(positions[other], expected):
                    self._looks_renamed = True
                    said += f' If it is now {other}, add renamed."{symbol}" = "{other}" to '
                    said += "research/events.toml."
            self._differ(symbol, theirs - expected, said)

    def _ignored_action(self, symbol: str, theirs: float, expected: float, ratio: float) -> str:
        if self.check.unapplied.get(symbol) and _is_split(theirs, expected):
            return "has applied a split late"
        if 0 < ratio != 1 and same_shares(theirs, expected / ratio):
            return f"has not applied the {ratio:g}-for-1 split"
        if 0 < ratio != 1 and theirs == int(expected):
            return "has paid cash for the fraction of a share that a split left"
        old = self.account.positions.get(symbol + OLD_TICKER, 0.0)
        return "has not applied the rename" if not theirs and same_shares(old, expected) else ""

    def _read(self, activities: list[AccountActivity], today: date) -> None:
        check, last = self.check, self.last
        check.activities_from = max(last.activities_from, today - POSTING_DELAY)
        check.activities_seen = [x.id for x in activities if x.date >= str(check.activities_from)]
        for name, day, kind, cash, symbol in activities:
            if name not in last.activities_seen and day >= str(last.activities_from):
                self._take_in(kind, cash, self._share(kind, symbol), symbol)

    def _infer_activities(self, today: date) -> None:
        """Put unexplained cash down to dividends that are due, and then to interest or fees.

        Each is bounded by what the time since the last check could have brought.
        """
        last, cash, days = self.last, self.account.cash, (today - self.last.read_on).days
        dividends = closing_part(self._surplus, -last.unpaid) if days > 0 else 0.0
        # The book keeps a fraction that a split left, so cash paid for it, at up to twice today's
        # price, is not the book's.
        fractions = sum(self._worth(x, n) for x, n in self.check.unapplied.items() if 0 < n < 1)
        in_lieu = closing_part(self._surplus - dividends, -2 * fractions)
        rest = self._surplus - dividends - in_lieu
        rate = MAX_INTEREST * max(interest_postings(last.read_on, today), days / 30)
        borrowed = max(-cash, 0) + self.account.short_proceeds
        # Interest is shared with the outside cash, so it must not pass for a fill's real price, or
        # for a difference that a person was asked about.
        most = 0 if last.estimated or CASH in last.differences else rate * cash
        if not -rate * borrowed - MAX_FEES * self.book.nav <= rest <= max(most, CASH_TOLERANCE_USD):
            return
        self.check.outside_cash += in_lieu
        if round(dividends, 2):
            self._take_in(DIVIDEND, dividends, share=1.0)
        if rest <= -0.01 or rest > CASH_TOLERANCE_USD:
            kind = INTEREST if rest > 0 else FEE
            self._take_in(kind, rest, self._share(kind, ""))
            (self.warnings if abs(rest) > NOTABLE * self.book.nav else self.notes).append(
                f"The account's cash moved by {rest:+,.2f} dollars with no trade, which was "
                f"booked as {kind}. Only the broker's statement can confirm that."
            )

    def _take_in(self, kind: str, cash: float, share: float, symbol: str = "") -> None:
        """Give the book its `share` of an activity. The rest belongs to the outside cash."""
        outside = self.check.outside_cash + cash * (1 - share)
        # A withdrawal that reaches the book's own cash is for a person to decide on.
        if share or cash > 0 or outside >= -CASH_TOLERANCE_USD:
            self.check.outside_cash = outside
        if ours := cash * share:
            self.check.unpaid -= ours if kind == DIVIDEND else 0
            in_book = symbol if symbol in self.book.marks else CASH
            self.changes.append(Adjustment(in_book, 0, ours, kind))
            self.notes.append(f"Booked {kind} of {ours:+,.2f} dollars. {symbol}".strip())

    def _share(self, kind: str, symbol: str) -> float:
        """The fraction of an activity that is the book's."""
        ours, foreign = self.book.positions.get(symbol, 0.0), self.last.foreign.get(symbol, 0.0)
        if kind == INTEREST:
            ours = self._book_cash - self.check.unapplied_cash
            whole = ours + self.check.outside_cash
            return min(max(ours / whole, 0), 1) if whole else 1.0
        if kind not in (FEE, DIVIDEND) or (symbol and symbol not in self.book.marks):
            return 0.0
        if foreign:
            return abs(ours) / (abs(ours) + abs(foreign))
        # A dividend can be paid weeks after the shares were sold.
        return float(kind == FEE or bool(ours or self.last.unpaid))

    def _differ(self, key: str, amount: float, said: str) -> None:
        self.check.differences[key] = amount
        self.check.mismatches.append(said)


def interest_postings(after: date, until: date) -> int:
    """How many times a month's interest may have shown since the day `after`."""
    days = (until - timedelta(back) for back in range((until - after).days))
    return len({(day.year, day.month) for day in days if day.day in INTEREST_DAYS})


def _is_split(shares: float, before: float) -> bool:
    """Whether a holding has changed by a round ratio of 3 for 2 or more, either way."""
    ratio = shares / before if before else 0
    return ratio > 0 and (split_ratio(size(ratio), within=1.01) or 0) >= 1.5
