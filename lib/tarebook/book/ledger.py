"""The book, and the two parts of a step that change it: `mark` and `settle`."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tarebook.book import compilable
from tarebook.book.orders import DUST, Fills, Log, Reason, write
from tarebook.book.terms import Days, Terms

DEFAULT_SEED = 100_000.0


@dataclass
class Balance:
    """A book's figures at its last close. `short_value` is the value held short, from 0 up.

    `peak` is the highest NAV that the drawdown breaker has seen. `tripped` is the `Reason` of a
    breaker that has tripped, or 0. Once that has `held_back` a rebalance, it rearms at the next.
    A book that fell below its maintenance margin is `liquidating`: it only closes its holdings.
    """

    cash: float
    nav: float
    peak: float
    short_value: float = 0.0
    tripped: int = 0
    held_back: bool = False
    has_traded: bool = False
    liquidating: bool = False


class Book(NamedTuple):
    """A balance and, by symbol, as-traded `shares` and the date on which each was `entered`.

    Under the policy of retrying, `missed` marks the symbols that the last rebalance could not
    trade, and `pending` has the weights to try again: NaN for a symbol that needs no more.
    """

    balance: Balance
    shares: np.ndarray
    entered: np.ndarray
    pending: np.ndarray
    missed: np.ndarray

    @classmethod
    def seeded(cls, seed: float, symbols: int) -> "Book":
        balance = Balance(cash=float(seed), nav=float(seed), peak=float(seed))
        never = np.full(symbols, "NaT", "datetime64[D]")
        pending, missed = np.full(symbols, np.nan), np.zeros(symbols, bool)
        return cls(balance, np.zeros(symbols), never, pending, missed)

    def copy(self) -> "Book":
        return Book(replace(self.balance), *(values.copy() for values in self[1:]))


class Daily(NamedTuple):
    """By day: closing NAV and cash, interest (negative if paid) and the fee on shorts.

    `entitled` has, for each of the days' actions, the shares that it applied to.
    """

    nav: np.ndarray
    cash: np.ndarray
    interest: np.ndarray
    borrow_fee: np.ndarray
    entitled: np.ndarray


@compilable
def mark(
    book: Book, held: np.ndarray, days: Days, first: int, end: int, terms: Terms, daily: Daily
) -> None:
    """Hold the book from row `first` up to `end`: interest, fees, actions and each day's NAV.

    `held` has the columns in which it has shares.
    """
    balance, shares, marks = book.balance, book.shares, days.marks
    action_row, action_column, ratio, per_share = days.actions
    cash, action = balance.cash, first_from(action_row, first)
    for row in range(first, end):
        rate = days.interest[row] if cash >= 0 else days.margin_interest[row]
        # A book that sold everything and still owes cash is bust, so its debt stops growing.
        daily.interest[row] = cash * rate if cash >= 0 or len(held) else 0.0
        daily.borrow_fee[row] = balance.short_value * terms.borrow_fee
        cash += daily.interest[row] - daily.borrow_fee[row]
        todays = action
        while action < len(action_row) and action_row[action] == row:
            daily.entitled[action] = shares[action_column[action]]
            action += 1
        # A second loop, so that each of a day's actions applies to yesterday's shares.
        for at in range(todays, action):
            cash += daily.entitled[at] * per_share[at]
            shares[action_column[at]] *= ratio[at]
        value, balance.short_value = value_of(shares, held, marks[row])
        daily.cash[row], daily.nav[row] = cash, cash + value
    balance.cash = cash


@compilable
def settle(book: Book, fills: Fills, dates: np.ndarray, row: int, nav: float, log: Log) -> None:
    """Book a day's fills. `nav` is the book's before them."""
    balance, shares = book.balance, book.shares
    column, quantity, price, cost = fills
    paid = 0.0
    for at in range(len(column)):
        if quantity[at] != 0:
            before = shares[column[at]]
            shares[column[at]] = before + quantity[at]
            if before * shares[column[at]] <= 0:
                book.entered[column[at]] = dates[row]
            paid += quantity[at] * price[at] + cost[at]
            write(log, row, column[at], Reason.FILLED, quantity[at], price[at], cost[at])
            balance.has_traded = True
    cash = balance.cash - paid
    # Buys that were shrunk to the cash leave none, not a rounding error.
    balance.cash = 0.0 if abs(cash) <= DUST * nav else cash


@compilable
def value_of(shares: np.ndarray, held: np.ndarray, prices: np.ndarray) -> tuple[float, float]:
    """The net value of the `held` columns, and the value of those that are short."""
    net = short = 0.0
    for column in held:
        value = shares[column] * prices[column]
        net += value
        if value < 0:
            short -= value
    return net, short


@compilable
def first_from(rows: np.ndarray, row: int) -> int:
    """Where sorted `rows` reach `row`. numpy's own search takes numba a second to compile."""
    low, high = 0, len(rows)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if rows[middle] < row else (low, middle)
    return low
