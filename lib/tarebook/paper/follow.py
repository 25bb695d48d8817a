"""Take stored orders to a final state, from wherever an earlier process left them."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from time import sleep

from tarebook.paper.broker import RETRY_SECONDS, Broker, BrokerError, Refused
from tarebook.paper.journal import Journal
from tarebook.paper.order_states import FINAL, State, Ticket, advance, move

POLL_SECONDS = 2
# Five minutes to fill, then one for a cancel to be confirmed.
FILL_POLLS, CANCEL_POLLS = 150, 30
# How long a request that timed out may still be on its way to the broker.
IN_FLIGHT_SECONDS = 30


@dataclass(frozen=True)
class Follower:
    """`stop` gives the reason why nothing more may trade, if there is one."""

    broker: Broker
    journal: Journal
    since: datetime
    stop: Callable[[], str]

    def work(self, tickets: list[Ticket]) -> list[Ticket]:
        unsure = (State.INTENDED, State.SENT)
        tickets = [self._send(one) if one.state in unsure else one for one in tickets]
        cancelled: set[str] = set()
        for poll in range(FILL_POLLS + CANCEL_POLLS):
            if all(ticket.state in FINAL for ticket in tickets):
                break
            sleep(POLL_SECONDS if poll else 0)
            listed = {order.client_id: order for order in self.broker.orders(self.since)}
            give_up = poll >= FILL_POLLS or self.stop()
            for at, ticket in enumerate(tickets):
                if ticket.state in FINAL:
                    continue
                if order := listed.get(ticket.client_id) or self.broker.find(ticket.client_id):
                    tickets[at] = self.journal.record(ticket, advance(ticket, order))
                    if give_up and order.state == State.OPEN and order.client_id not in cancelled:
                        self.broker.cancel(order)
                        cancelled.add(order.client_id)
        if still_open := [one.client_id for one in tickets if one.state not in FINAL]:
            raise BrokerError(f"The broker has not ended {', '.join(still_open)}.")
        return tickets

    def _send(self, ticket: Ticket) -> Ticket:
        """Only ever under its one id, so that the broker refuses a second copy."""
        for wait in RETRY_SECONDS:
            in_doubt = ticket.state == State.SENT
            if in_doubt and (found := self._look_up(ticket)):
                return found
            if reason := self.stop():
                return self._end(ticket, State.DROPPED, reason, in_doubt)
            if not in_doubt:
                ticket = self.journal.record(ticket, move(ticket, State.SENT))
            try:
                return self.journal.record(ticket, advance(ticket, self.broker.submit(ticket)))
            except Refused as refusal:
                return self._end(ticket, State.REJECTED, str(refusal), in_doubt)
            except BrokerError:
                sleep(wait)
        raise BrokerError(f"The broker never answered for order {ticket.client_id}.")

    def _end(self, ticket: Ticket, state: State, note: str, in_doubt: bool) -> Ticket:
        """Give an order up, unless an earlier copy of it turns out to have arrived."""
        sleep(IN_FLIGHT_SECONDS if in_doubt else 0)
        found = self._look_up(ticket) if ticket.state == State.SENT else None
        return found or self.journal.record(ticket, move(ticket, state, note))

    def _look_up(self, ticket: Ticket) -> Ticket | None:
        order = self.broker.find(ticket.client_id)
        return order and self.journal.record(ticket, advance(ticket, order))
