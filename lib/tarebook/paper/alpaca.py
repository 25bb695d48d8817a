"""Alpaca's paper account, through alpaca-py."""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from math import isfinite
from time import sleep
from typing import Any, TypeVar

from tarebook.data.costs.alpaca import keys, to_alpaca, with_timeout
from tarebook.errors import TarebookError
from tarebook.paper.broker import RETRY_SECONDS, Account, BrokerError, Refused
from tarebook.paper.order_states import State, Ticket, Update
from tarebook.text import needs_extra

PAPER_URL = "https://paper-api.alpaca.markets"
# This machine is allowed so that a stand-in can be used. Its account must still be a paper one.
ALLOWED_URL = re.compile(rf"({re.escape(PAPER_URL)}|http://127\.0\.0\.1:\d+)(/v2)?/?", re.ASCII)
PAGE_SIZE = 500
SHARE_STEP = 1e-9
REFUSALS = (400, 401, 403, 404, 422)
# Every other status is open, whatever its name.
ENDINGS = {
    "filled": State.FILLED,
    "canceled": State.CANCELLED,
    "replaced": State.CANCELLED,
    "expired": State.EXPIRED,
    "rejected": State.REJECTED,
}
HOW_TO_SET_KEYS = (
    "Sign up free at https://alpaca.markets, choose the paper account, generate its keys, and "
    "set APCA_API_KEY_ID and APCA_API_SECRET_KEY in your environment. "
    "`tarebook paper --check` then tests them, and changes nothing."
)

Reply = TypeVar("Reply")


class NotFound(Refused):
    pass


def paper_url(url: str) -> str:
    allowed = ALLOWED_URL.fullmatch(url.strip() or PAPER_URL)
    if not allowed:
        # Not repeated, since an address can hold a password.
        raise TarebookError(
            "APCA_API_BASE_URL is not Alpaca's paper address, and tarebook never trades real "
            f"money. Nothing was sent. Unset it, or set it to {PAPER_URL}."
        )
    return allowed[1]


class Alpaca:
    """A `Broker`. It exists only once the address and the account are known to be paper ones."""

    def __init__(self, waits: Iterable[float] = RETRY_SECONDS) -> None:
        self._url, self._keys = paper_url(os.environ.get("APCA_API_BASE_URL", "")), keys()
        if self._keys is None:
            raise TarebookError(f"Paper trading needs Alpaca keys. {HOW_TO_SET_KEYS}")
        try:
            from alpaca import trading
        except ImportError:
            raise TarebookError(needs_extra("Paper trading", "paper")) from None
        self._sdk, self._waits = trading, tuple(waits)
        self._client: Any = trading.TradingClient(
            *self._keys, raw_data=True, url_override=self._url
        )
        with_timeout(self._client)
        # The SDK would resend an order after a 504 without asking what became of it.
        self._client._retry = 0
        self._account()

    def account(self, symbols: Iterable[str] = ()) -> Account:
        names = {to_alpaca(symbol): symbol for symbol in symbols}

        def positions() -> dict[str, float]:
            rows = _listed(self._client.get_all_positions())
            return {names.get(row["symbol"], row["symbol"]): _number(row["qty"]) for row in rows}

        return self._account()._replace(positions=self._ask(positions))

    def is_open(self) -> bool:
        return self._ask(lambda: self._client.get_clock()["is_open"] is True)

    def share_step(self, symbol: str) -> float:
        def read() -> float:
            asset = self._client.get_asset(to_alpaca(symbol))
            return (SHARE_STEP if asset.get("fractionable") else 1.0) if asset["tradable"] else 0.0

        with suppress(NotFound):
            return self._ask(read)
        return 0.0

    def orders(self, since: datetime | None = None) -> list[Update]:
        status, found = "all" if since else "open", dict[str, Update]()

        def page() -> list[tuple[datetime, Update]]:
            query = {"status": status, "after": since, "direction": "asc", "limit": PAGE_SIZE}
            rows = _listed(self._client.get_orders(self._sdk.GetOrdersRequest(**query)))
            return [(datetime.fromisoformat(r["submitted_at"]), self._update(r)) for r in rows]

        while True:
            rows, known = self._ask(page), len(found)
            found |= {order.client_id: order for _, order in rows}
            if len(rows) < PAGE_SIZE:
                return list(found.values())
            if len(found) == known:
                raise BrokerError(f"Alpaca lists over {PAGE_SIZE} orders sent at one instant.")
            # `after` is exclusive, and a page may end among orders that share an instant.
            since = rows[-1][0] - timedelta(microseconds=1)

    def find(self, client_id: str) -> Update | None:
        with suppress(NotFound):
            return self._ask(lambda: self._update(self._client.get_order_by_client_id(client_id)))
        return None

    def submit(self, ticket: Ticket) -> Update:
        kind = self._sdk.LimitOrderRequest if ticket.limit else self._sdk.MarketOrderRequest
        request = kind(
            symbol=to_alpaca(ticket.symbol),
            qty=abs(ticket.quantity),
            side="buy" if ticket.quantity > 0 else "sell",
            time_in_force="day",
            client_order_id=ticket.client_id,
            limit_price=ticket.limit,
        )
        return self._once(lambda: self._update(self._client.submit_order(request)))

    def cancel(self, order: Update) -> None:
        with suppress(Refused):
            self._ask(lambda: self._client.cancel_order_by_id(order.broker_id))

    def _account(self) -> Account:
        def read() -> Account:
            row = {name.lower(): value for name, value in self._client.get_account().items()}
            blocks = ("trading_blocked", "account_blocked", "trade_suspended_by_user")
            blocked = row["status"] != "ACTIVE" or any(map(row.get, blocks))
            return Account(str(row["account_number"]), _number(row["cash"]), {}, blocked)

        try:
            account = self._ask(read)
        except Refused as refusal:
            raise TarebookError(f"{refusal} Check the keys. {HOW_TO_SET_KEYS}") from None
        if not account.number.startswith("PA"):
            raise TarebookError(
                "These keys are not a paper account's, whose number starts with PA, and tarebook "
                f"never trades real money. Nothing was sent. {HOW_TO_SET_KEYS}"
            )
        return account

    def _update(self, row: dict[str, Any]) -> Update:
        filled = _number(row["filled_qty"] or 0) * (-1 if row["side"] == "sell" else 1)
        state, price = ENDINGS.get(row["status"], State.OPEN), _number(row["filled_avg_price"] or 0)
        return Update(row["client_order_id"], row["symbol"], state, filled, price, row["id"])

    def _ask(self, request: Callable[[], Reply]) -> Reply:
        """Repeat a request that is safe to repeat."""
        for wait in self._waits[:-1]:
            try:
                return self._once(request)
            except Refused:
                raise
            except BrokerError:
                sleep(wait)
        return self._once(request)

    def _once(self, request: Callable[[], Reply]) -> Reply:
        from alpaca.common.exceptions import APIError

        try:
            return request()
        except APIError as error:
            status, said = error.status_code, str(error)
            for key in self._keys or ():
                said = said.replace(key, "[key]")
            # A refused id means that the order is there, even if a look-up does not show it yet.
            certain = status in REFUSALS and "client_order_id must be unique" not in said
            kind = NotFound if status == 404 else Refused if certain else BrokerError
            failure = kind(f"Alpaca answered {status}: {' '.join(said.split())[:200]}.")
        except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
            # Only its kind: an error's own text can quote the request's headers.
            failure = BrokerError(f"No usable reply from {self._url} ({type(error).__name__}).")
        raise failure


def _number(text: str | float) -> float:
    if not isfinite(float(text)):
        raise ValueError(text)
    return float(text)


def _listed(reply: Any) -> list[dict[str, Any]]:
    """An empty reply of another shape must not read as "none"."""
    if not isinstance(reply, list):
        raise TypeError(reply)
    return reply
