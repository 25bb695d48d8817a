"""Alpaca's paper account, through alpaca-py."""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date, datetime, timedelta
from functools import cached_property
from math import isfinite
from typing import Any

from tarebook.data.costs.alpaca import keys, with_timeout
from tarebook.errors import TarebookError
from tarebook.market.symbols import with_class_mark
from tarebook.paper.broker import (
    DIVIDEND,
    FEE,
    INTEREST,
    RETRY_SECONDS,
    TRANSFER,
    Account,
    AccountActivity,
    Answer,
    Broker,
    BrokerError,
    Refused,
    retrying,
)
from tarebook.paper.order_states import BrokerOrder, State, Update
from tarebook.text import needs_extra

PAPER_URL = "https://paper-api.alpaca.markets"
# Localhost is allowed so that a stand-in can be used. Its account must still be a paper one.
ALLOWED_URL = re.compile(rf"({re.escape(PAPER_URL)}|http://127\.0\.0\.1:\d+)(/v2)?/?", re.ASCII)
ORDERS_PER_PAGE, ACTIVITIES_PER_PAGE = 500, 100
SHARE_STEP = 1e-9
MIN_EQUITY_TO_SHORT = 2_000
REFUSALS = (400, 401, 403, 404, 422)
# Every other status is open, whatever its name.
ENDINGS = {
    "filled": State.FILLED,
    "canceled": State.CANCELLED,
    "replaced": State.CANCELLED,
    "expired": State.EXPIRED,
    "rejected": State.REJECTED,
}
# By how an activity's type begins. Cash in lieu of a fraction of a share (CIL) stays outside the
# book, which keeps the fraction.
KINDS = {
    ("FEE", "CFEE", "PTC", "PTR"): FEE,
    ("INT",): INTEREST,
    ("DIV", "CGD"): DIVIDEND,
    ("CSD", "CSW", "JNLC", "ACATC", "CIL"): TRANSFER,
}
HOW_TO_SET_KEYS = (
    "Sign up free at https://alpaca.markets, choose the paper account, generate its keys, and "
    "set APCA_API_KEY_ID and APCA_API_SECRET_KEY in your environment. "
    "`tarebook paper --check` then tests them, and changes nothing."
)


class NotFound(Refused):
    pass


def paper_url(url: str) -> str:
    allowed = ALLOWED_URL.fullmatch(url.strip() or PAPER_URL)
    if not allowed:
        # The message leaves the address out, since an address can hold a password.
        raise TarebookError(
            "APCA_API_BASE_URL is not Alpaca's paper address, and tarebook never trades real "
            f"money. Nothing was sent. Unset it, or set it to {PAPER_URL}."
        )
    return allowed[1]


class Alpaca(Broker):
    """The constructor refuses any address or account that is not a paper one."""

    def __init__(self, waits: Iterable[float] = RETRY_SECONDS) -> None:
        self._url, self._keys = paper_url(os.environ.get("APCA_API_BASE_URL", "")), keys()
        if self._keys is None:
            raise TarebookError(f"Paper trading needs Alpaca keys. {HOW_TO_SET_KEYS}")
        try:
            from alpaca.common.rest import RESTClient
        except ImportError:
            raise TarebookError(needs_extra("Paper trading", "paper")) from None
        self._waits, self._may_short = tuple(waits), False
        # Turn off the SDK's retries, which would resend an order after a 504. No status is ever 0.
        self._client: Any = RESTClient(self._url, *self._keys, retry_exception_codes=[0])
        with_timeout(self._client)
        self._account()

    def account(self, symbols: Iterable[str] = ()) -> Account:
        names = {_spelled(symbol): symbol for symbol in symbols}

        def positions(rows: Any) -> dict[str, float]:
            return {names.get(x["symbol"], x["symbol"]): _number(x["qty"]) for x in _listed(rows)}

        return self._account()._replace(positions=self._get("/positions", positions))

    def is_open(self) -> bool:
        return self._get("/clock", lambda clock: clock["is_open"] is True)

    def now(self) -> datetime:
        return self._get("/clock", lambda clock: datetime.fromisoformat(clock["timestamp"]))

    def share_step(self, symbol: str) -> float:
        asset = self._asset(symbol)
        if not asset.get("tradable"):
            return 0.0
        fractional = asset.get("fractionable") and self._settings.get("fractional_trading", True)
        return SHARE_STEP if fractional else 1.0

    def can_short(self, symbol: str) -> bool:
        asset = self._asset(symbol)
        status = asset.get("borrow_status")
        easy = status == "easy_to_borrow" if status else asset.get("easy_to_borrow")
        return bool(self._may_short and asset.get("shortable") and easy)

    def orders(self, since: datetime | None = None) -> list[Update]:
        query = {"status": "all" if since else "open", "direction": "asc", "limit": ORDERS_PER_PAGE}
        found: dict[str, Update] = {}

        def page(rows: Any) -> list[tuple[datetime, Update]]:
            return [(datetime.fromisoformat(x["submitted_at"]), _update(x)) for x in _listed(rows)]

        while True:
            rows = self._get("/orders", page, **query, after=since and since.isoformat())
            known = len(found)
            found |= {order.client_id: order for _, order in rows}
            if len(rows) < ORDERS_PER_PAGE:
                return list(found.values())
            if len(found) == known:
                raise BrokerError(f"Alpaca lists over {len(rows)} orders sent at one instant.")
            # `after` is exclusive, and a page may end among orders that share an instant.
            since = rows[-1][0] - timedelta(microseconds=1)

    def activities(self, since: date) -> list[AccountActivity]:
        query = {"after": str(since - timedelta(1)), "direction": "asc"}
        query["page_size"] = str(ACTIVITIES_PER_PAGE)
        found: list[AccountActivity] = []

        def page(rows: Any) -> list[AccountActivity]:
            return [_activity(row) for row in _listed(rows)]

        with suppress(NotFound):
            while True:
                after = found[-1].id if found else None
                found += (rows := self._get("/account/activities", page, **query, page_token=after))
                if len(rows) < ACTIVITIES_PER_PAGE:
                    break
        return [activity for activity in found if activity.kind]

    def find(self, client_id: str) -> Update | None:
        with suppress(NotFound):
            return self._get("/orders:by_client_order_id", _update, client_order_id=client_id)
        return None

    def submit(self, order: BrokerOrder) -> Update:
        body = {
            "symbol": _spelled(order.symbol),
            "qty": abs(order.quantity),
            "side": "buy" if order.quantity > 0 else "sell",
            "time_in_force": "day",
            "client_order_id": order.client_id,
            "type": "limit" if order.limit else "market",
        }
        body |= {"limit_price": order.limit} if order.limit else {}
        return self._once(lambda: _update(self._client.post("/orders", body)))

    def cancel(self, order: Update) -> None:
        with suppress(Refused):
            self._ask(lambda: self._client.delete(f"/orders/{order.broker_id}"))

    def _account(self) -> Account:
        """The account without its positions."""

        def read(reply: Any) -> Account:
            row = {name.lower(): value for name, value in reply.items()}
            enough = _number(row.get("equity") or 0) >= MIN_EQUITY_TO_SHORT
            self._may_short = enough and row.get("shorting_enabled") is True
            blocks = ("trading_blocked", "account_blocked", "trade_suspended_by_user")
            return Account(
                str(row["account_number"]),
                _number(row["cash"]),
                {},
                blocked=row["status"] not in ("ACTIVE", "PAPER_ONLY") or any(map(row.get, blocks)),
                short_proceeds=abs(_number(row.get("short_market_value") or 0)),
                buying_power=_number(row["buying_power"]) if "buying_power" in row else None,
            )

        try:
            account = self._get("/account", read)
        except Refused as refusal:
            raise TarebookError(f"{refusal} Check the keys. {HOW_TO_SET_KEYS}") from None
        if not account.number.startswith("PA"):
            raise TarebookError(
                "These keys are not a paper account's, whose number starts with PA, and tarebook "
                f"never trades real money. Nothing was sent. {HOW_TO_SET_KEYS}"
            )
        return account

    @cached_property
    def _settings(self) -> dict[str, Any]:
        with suppress(NotFound):
            return self._get("/account/configurations", dict)
        return {}

    def _asset(self, symbol: str) -> dict[str, Any]:
        with suppress(NotFound):
            # Reading "tradable" makes a reply of another shape an error.
            path = f"/assets/{_spelled(symbol)}"
            return self._get(path, lambda asset: asset if asset["tradable"] else {})
        return {}

    def _get(self, path: str, read: Callable[[Any], Answer], **query: Any) -> Answer:
        """A reply that `read` cannot make sense of is asked for again, as a lost one is."""
        return self._ask(lambda: read(self._client.get(path, query)))

    def _ask(self, request: Callable[[], Answer]) -> Answer:
        return retrying(lambda: self._once(request), self._waits)

    def _once(self, request: Callable[[], Answer]) -> Answer:
        from alpaca.common.exceptions import APIError

        try:
            return request()
        except APIError as error:
            status, said = error.status_code, str(error)
            for key in self._keys or ():
                said = said.replace(key, "[key]")
            # If the id is taken, the order is there, even if a look-up does not show it yet.
            certain = status in REFUSALS and "client_order_id must be unique" not in said
            kind = NotFound if status == 404 else Refused if certain else BrokerError
            failure = kind(f"Alpaca answered {status}: {' '.join(said.split())[:200]}.")
        except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
            # Only its kind: an error's own text can quote the request's headers.
            failure = BrokerError(f"No usable reply from {self._url} ({type(error).__name__}).")
        raise failure


def _spelled(symbol: str) -> str:
    return with_class_mark(symbol, ".")


def _update(row: dict[str, Any]) -> Update:
    side = -1 if row["side"] == "sell" else 1
    return Update(
        row["client_order_id"],
        row["symbol"],
        ENDINGS.get(row["status"], State.OPEN),
        side * _number(row["filled_qty"] or 0),
        _number(row["filled_avg_price"] or 0),
        row["id"],
        quantity=side * _number(row.get("qty") or 0),
    )


def _activity(row: dict[str, Any]) -> AccountActivity:
    """Its kind is empty for a fill, for what was cancelled, and for what tarebook does not know."""
    kinds = [x for begins, x in KINDS.items() if row["activity_type"].startswith(begins)]
    if not kinds or row.get("status") == "canceled":
        return AccountActivity(row["id"], "", "", 0.0)
    cash = _number(row["net_amount"])
    return AccountActivity(row["id"], row["date"][:10], kinds[0], cash, row.get("symbol") or "")


def _number(text: str | float) -> float:
    if not isfinite(float(text)):
        raise ValueError(text)
    return float(text)


def _listed(reply: Any) -> list[dict[str, Any]]:
    """An empty reply of another shape must not read as "none"."""
    if not isinstance(reply, list):
        raise TypeError(reply)
    return reply
