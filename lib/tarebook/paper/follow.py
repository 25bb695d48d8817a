"""Take a day's orders to their end, from wherever an earlier process left them."""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from itertools import product
from time import sleep

from tarebook import clock
from tarebook.market.market import Market
from tarebook.paper.broker import RETRY_SECONDS, Account, BrokerError, BrokerView, Refused, midnight
from tarebook.paper.journal import OrderJournal
from tarebook.paper.order_states import (
    FINAL,
    BrokerOrder,
    State,
    Update,
    apply_update,
    move,
    same_shares,
)
from tarebook.paper.proposal import Proposal
from tarebook.paper.reconcile import Check, interest_postings

POLL_SECONDS = 2
# Five minutes to fill, then one for a cancel to be confirmed.
FILL_POLLS, CANCEL_POLLS = 150, 30
# An order that the broker cannot account for over this many polls has been forgotten.
FORGOTTEN_POLLS = 5
# How long a request that timed out may still be on its way to the broker.
IN_FLIGHT_SECONDS = 30
# A DAY order that arrives after the close would trade at the next open.
LAST_ORDER_BEFORE_CLOSE = timedelta(minutes=1)
# How far from their quotes forgotten fills may be priced, to account for the cash.
MAX_ESTIMATE_ERROR = 0.02


@dataclass(frozen=True)
class Follower:
    """The journal's orders for a proposal. `check` is how the account stood before them.

    `open_history` gives the finished days, and the (ratio, cash) of today's actions by symbol.
    """

    proposal: Proposal
    check: Check
    view: BrokerView
    journal: OrderJournal
    is_active: Callable[[], bool]
    open_history: Callable[[], tuple[Market, Mapping[str, tuple[float, float]]]]

    @property
    def orders(self) -> list[BrokerOrder]:
        return self.journal.orders(self.proposal.day)

    def send(self, new: list[BrokerOrder]) -> list[BrokerOrder]:
        self.journal.intend(self.proposal.day, new)
        print(f"Orders to follow: {len(new)}.", file=sys.stderr)
        return self.follow()

    def follow(self) -> list[BrokerOrder]:
        """All of the day's orders so far, once each has ended. It is safe to repeat."""
        broker, cancelled, unaccounted = self.view.broker, set(), Counter[str]()
        for order in self.orders:
            if order.state in (State.INTENDED, State.SENT):
                self._submit(order)
        for poll in range(FILL_POLLS + CANCEL_POLLS):
            if not self._unended:
                break
            sleep(POLL_SECONDS if poll else 0)
            updates, give_up = self._updates(), poll >= FILL_POLLS or self._reason_to_stop()
            for order in self._unended:
                update = updates.get(order.client_id) or broker.find(order.client_id)
                order = self._apply(order, update) if update else order
                if update and update.state == State.OPEN:
                    if give_up and order.client_id not in cancelled:
                        broker.cancel(update)
                        cancelled.add(order.client_id)
                elif order.state not in FINAL and broker.forgets_orders():
                    unaccounted[order.client_id] += 1
                    if unaccounted[order.client_id] >= FORGOTTEN_POLLS:
                        self._estimate(order, update.filled if update else self._in_account(order))
        if still_open := [order.client_id for order in self._unended]:
            raise BrokerError(f"The broker has not ended {', '.join(still_open)}.")
        return self.orders

    def at_final_prices(self) -> list[BrokerOrder]:
        """The ended orders, after any correction to a price or a commission."""
        updates = self._updates()
        for order in self.orders:
            if order.filled and order.client_id in updates:
                self._apply(order, updates[order.client_id])
        if estimated := [order for order in self.orders if order.reason == "estimated"]:
            self._price_from_cash(estimated)
        return self.orders

    @property
    def _unended(self) -> list[BrokerOrder]:
        return [order for order in self.orders if order.state not in FINAL]

    def _reason_to_stop(self) -> str:
        late = clock.now() >= self.proposal.closes_at - LAST_ORDER_BEFORE_CLOSE
        return "halted" if not self.is_active() else "too_late" if late else ""

    def _updates(self) -> dict[str, Update]:
        return {x.client_id: x for x in self.view.broker.orders(midnight(self.proposal.day))}

    def _apply(self, order: BrokerOrder, update: Update) -> BrokerOrder:
        return self.journal.record(order, apply_update(order, update))

    def _look_up(self, order: BrokerOrder) -> BrokerOrder | None:
        update = self.view.broker.find(order.client_id)
        return update and self._apply(order, update)

    def _submit(self, order: BrokerOrder) -> BrokerOrder:
        """An order that may have arrived is looked for first, and only ever goes under its id."""
        for wait in (*RETRY_SECONDS, 0):
            in_doubt = order.state == State.SENT
            if in_doubt and (found := self._look_up(order) or self._look_in_account(order)):
                return found
            if reason := self._reason_to_stop():
                return self._give_up(order, in_doubt, move(order, State.DROPPED, reason))
            if order.reason == "simulated":
                return self.journal.record(order, order.filled_at_quote())
            if not in_doubt:
                order = self.journal.record(order, move(order, State.SENT))
            try:
                under_ticker = order._replace(symbol=self.view.tickers[order.symbol])
                return self._apply(order, self.view.broker.submit(under_ticker))
            except Refused as refusal:
                rejected = move(order, State.REJECTED)._replace(note=str(refusal))
                return self._give_up(order, in_doubt, rejected)
            except BrokerError:
                sleep(wait)
        raise BrokerError(f"The broker never answered for order {order.client_id}.")

    def _give_up(self, order: BrokerOrder, in_doubt: bool, ended: BrokerOrder) -> BrokerOrder:
        """Record an order as `ended`, unless an earlier copy of it turns out to have arrived."""
        sleep(IN_FLIGHT_SECONDS if in_doubt else 0)
        found = self._look_up(order) if order.state == State.SENT else None
        return found or self.journal.record(order, ended)

    # The rest is for a broker that forgets orders, whose account is then the only evidence.

    def _look_in_account(self, order: BrokerOrder) -> BrokerOrder | None:
        """Where "not found" proves nothing, only unchanged shares show that an order never came."""
        if not self.view.broker.forgets_orders():
            return None
        sleep(IN_FLIGHT_SECONDS)
        filled = self._in_account(order)
        return self._look_up(order) or (self._estimate(order, filled) if filled else None)

    def _in_account(self, order: BrokerOrder) -> float:
        """What the account says that an order has filled.

        Where the shares can be read in two ways, the cash that has moved decides.
        """
        account = self.view.account()
        orders = [order, *(x for x in self._unended if x.client_id != order.client_id)]
        gained = self._unexplained_cash(account)

        def cash_left_over(fills: tuple[float, ...]) -> float:
            more = zip(fills, orders, strict=True)
            return abs(gained + sum((filled - x.filled) * x.quote for filled, x in more))

        return min(product(*(self._readings(x, account) for x in orders)), key=cash_left_over)[0]

    def _readings(self, order: BrokerOrder, account: Account) -> list[float]:
        """The fills that fit the shares. The broker may have applied a split since, or not."""
        others = [other for other in self.orders if other.client_id != order.client_id]
        held = self.proposal.holdings(others).positions.get(order.symbol, 0.0)
        without = self.check.after_trades(others).in_account(order.symbol, held)
        now, (split, _) = (
            account.positions.get(order.symbol, 0.0),
            self._actions_since[order.symbol],
        )
        fills = [*dict.fromkeys(round(now / ratio - without, 6) for ratio in (split, 1))]
        possible = [
            x for x in fills if 0 <= x / order.quantity < 1 or same_shares(x, order.quantity)
        ]
        return possible or fills[:1]

    def _unexplained_cash(self, account: Account) -> float:
        """How much more cash the account has than the journal's fills leave it."""
        book, check = self.proposal.holdings(self.orders), self.check.after_trades(self.orders)
        return account.cash - check.cash_in_account(book.cash)

    def _estimate(self, order: BrokerOrder, filled: float) -> BrokerOrder:
        """End a forgotten order. Shares whose price is not known are put down at the quote."""
        low, high = sorted([order.filled, order.quantity])
        filled = min(max(filled, low), high)
        ended = move(order, State.FILLED if filled == order.quantity else State.EXPIRED)
        if filled != order.filled:
            value = order.value + (filled - order.filled) * order.quote
            ended = ended._replace(filled=filled, value=value, reason="estimated")
        return self.journal.record(order, ended)

    def _price_from_cash(self, estimated: list[BrokerOrder]) -> None:
        """Share out among forgotten fills the cash that their quotes leave unexplained.

        If it could be something else, they stay at their quotes and reconciliation will show it.
        """
        gained = self._unexplained_cash(self.view.account())
        if self.proposal.is_past:
            # The dividends that are due may have been paid since. Take the likelier reading.
            held = self.proposal.holdings(self.orders).positions
            since = sum(n * self._actions_since[name][1] for name, n in held.items())
            gained = min(gained, gained - since, gained - since - self.check.unpaid, key=abs)
        if gained > 0 and interest_postings(self.check.read_on, clock.now().date()):
            return
        size = sum(abs(order.value) for order in estimated)
        fees = sum(self.view.broker.max_commission(order.filled) for order in estimated)
        if abs(gained) <= MAX_ESTIMATE_ERROR * size + fees:
            for order in estimated:
                value = order.value - gained * abs(order.value) / size
                self.journal.record(order, order._replace(value=value))

    @cached_property
    def _actions_since(self) -> dict[str, tuple[float, float]]:
        """By symbol, the shares and dollars that one share held on the day has since become."""
        since: dict[str, tuple[float, float]] = defaultdict(lambda: (1.0, 0.0))
        if self.proposal.is_past:
            history, today = self.open_history()
            later = [
                (history.symbols[column], (float(ratio), float(cash)))
                for row, column, ratio, cash in zip(*history.actions, strict=True)
                if ratio and str(history.dates[row]) > self.proposal.day
            ]
            for symbol, (ratio, cash) in [*later, *today.items()]:
                shares, paid = since[symbol]
                since[symbol] = shares * ratio, paid + shares * cash
        return since
