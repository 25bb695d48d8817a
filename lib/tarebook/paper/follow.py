"""Take stored orders to a final state, from wherever an earlier process left them."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from time import sleep

from tarebook.paper.broker import RETRY_SECONDS, Broker, BrokerError, Refused
from tarebook.paper.journal import OrderJournal
from tarebook.paper.order_states import FINAL, BrokerOrder, State, Update, apply_update, move

POLL_SECONDS = 2
# Five minutes to fill, then one for a cancel to be confirmed.
FILL_POLLS, CANCEL_POLLS = 150, 30
# An order that the broker cannot account for over this many polls has been forgotten.
FORGOTTEN_POLLS = 5
# How long a request that timed out may still be on its way to the broker.
IN_FLIGHT_SECONDS = 30


@dataclass(frozen=True)
class Follower:
    """`stop` gives the reason why nothing more may trade, if there is one.

    `filled_in_account` gives what the account's shares say that an order has filled.
    """

    broker: Broker
    journal: OrderJournal
    since: datetime
    stop: Callable[[], str]
    filled_in_account: Callable[[BrokerOrder], float]
    tickers: Mapping[str, str] = field(default_factory=dict)

    def work(self, orders: list[BrokerOrder]) -> list[BrokerOrder]:
        unsure = (State.INTENDED, State.SENT)
        orders = [self._send(one) if one.state in unsure else one for one in orders]
        cancelled: set[str] = set()
        unaccounted: Counter[str] = Counter()
        for poll in range(FILL_POLLS + CANCEL_POLLS):
            if all(order.state in FINAL for order in orders):
                break
            sleep(POLL_SECONDS if poll else 0)
            listed, give_up = self._listed(), poll >= FILL_POLLS or self.stop()
            for at, order in enumerate(orders):
                if order.state in FINAL:
                    continue
                update = listed.get(order.client_id) or self.broker.find(order.client_id)
                orders[at] = order = self._apply(order, update) if update else order
                if update and update.state == State.OPEN:
                    if give_up and order.client_id not in cancelled:
                        self.broker.cancel(update)
                        cancelled.add(order.client_id)
                elif order.state not in FINAL and self.broker.forgets_orders():
                    unaccounted[order.client_id] += 1
                    if unaccounted[order.client_id] >= FORGOTTEN_POLLS:
                        filled = update.filled if update else self.filled_in_account(order)
                        orders[at] = self._estimate(order, filled)
        if still_open := [one.client_id for one in orders if one.state not in FINAL]:
            raise BrokerError(f"The broker has not ended {', '.join(still_open)}.")
        return orders

    def revise(self, orders: list[BrokerOrder]) -> list[BrokerOrder]:
        """Take in any correction to the price or commission of orders that have filled."""
        listed = self._listed()
        return [
            self._apply(one, listed[one.client_id])
            if one.filled and one.client_id in listed
            else one
            for one in orders
        ]

    def _send(self, order: BrokerOrder) -> BrokerOrder:
        """An order that may have arrived is looked for first, and only ever goes under its id."""
        for wait in (*RETRY_SECONDS, 0):
            in_doubt = order.state == State.SENT
            if in_doubt and (found := self._look_up(order) or self._look_in_account(order)):
                return found
            if reason := self.stop():
                return self._end(order, State.DROPPED, in_doubt, reason=reason)
            if order.reason == "simulated":
                return self.journal.record(order, order.filled_at_quote())
            if not in_doubt:
                order = self.journal.record(order, move(order, State.SENT))
            try:
                ticker = self.tickers.get(order.symbol, order.symbol)
                return self._apply(order, self.broker.submit(order._replace(symbol=ticker)))
            except Refused as refusal:
                return self._end(order, State.REJECTED, in_doubt, note=str(refusal))
            except BrokerError:
                sleep(wait)
        raise BrokerError(f"The broker never answered for order {order.client_id}.")

    def _end(self, order: BrokerOrder, state: State, in_doubt: bool, **why: str) -> BrokerOrder:
        """Give an order up, unless an earlier copy of it turns out to have arrived."""
        sleep(IN_FLIGHT_SECONDS if in_doubt else 0)
        found = self._look_up(order) if order.state == State.SENT else None
        return found or self.journal.record(order, move(order, state)._replace(**why))  # type: ignore[arg-type]

    def _look_up(self, order: BrokerOrder) -> BrokerOrder | None:
        update = self.broker.find(order.client_id)
        return update and self._apply(order, update)

    def _look_in_account(self, order: BrokerOrder) -> BrokerOrder | None:
        """Where "not found" proves nothing, only unchanged shares show that an order never came."""
        if not self.broker.forgets_orders():
            return None
        sleep(IN_FLIGHT_SECONDS)
        filled = self.filled_in_account(order)
        return self._look_up(order) or (self._estimate(order, filled) if filled else None)

    def _estimate(self, order: BrokerOrder, filled: float) -> BrokerOrder:
        """End a forgotten order. Shares whose price is not known are put down at the quote."""
        low, high = sorted([order.filled, order.quantity])
        filled = min(max(filled, low), high)
        ended = move(order, State.FILLED if filled == order.quantity else State.EXPIRED)
        if filled != order.filled:
            value = order.value + (filled - order.filled) * order.quote
            ended = ended._replace(filled=filled, value=value, reason="estimated")
        return self.journal.record(order, ended)

    def _apply(self, order: BrokerOrder, update: Update) -> BrokerOrder:
        return self.journal.record(order, apply_update(order, update))

    def _listed(self) -> dict[str, Update]:
        return {update.client_id: update for update in self.broker.orders(self.since)}
