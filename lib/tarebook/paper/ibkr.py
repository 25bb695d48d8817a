"""Interactive Brokers' paper account, through ib_async and a gateway that the user runs.

An order's state is read from IB's own lists, never from the client's copy of it, which calls an
order cancelled after almost any message about it.
"""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from datetime import date, datetime
from functools import partial
from time import monotonic
from typing import Any

from tarebook import clock
from tarebook.data.costs.quotes import Quote, QuoteSource
from tarebook.errors import TarebookError
from tarebook.market.symbols import with_class_mark
from tarebook.paper.broker import (
    RETRY_SECONDS,
    Account,
    Answer,
    Broker,
    BrokerError,
    Refused,
    retrying,
)
from tarebook.paper.order_states import BrokerOrder, State, Update
from tarebook.text import needs_extra

ADDRESS_VARIABLE = "TAREBOOK_IBKR_ADDRESS"
DEFAULT_ADDRESS = "127.0.0.1:4002"
PAPER_PREFIX = "DU"
# Only the client that sent an order may cancel it, so this never changes. 0 adopts manual orders.
CLIENT_ID = 71
TIMEOUT_SECONDS, QUOTE_WAIT_SECONDS = 20.0, 4.0
# An account may watch 100 symbols at once, its other programs' included.
QUOTES_AT_ONCE = 40
# A commission comes in a message of its own. An order stays open for this many reads to await it.
COMMISSION_READS = 15
ENDINGS = {
    "Filled": State.FILLED,
    "Cancelled": State.CANCELLED,
    "ApiCancelled": State.CANCELLED,
    "Inactive": State.REJECTED,
}
# IB's message codes.
NO_SUCH_CONTRACT, CLIENT_ID_IN_USE = 200, 326
LINK_LOST, LINK_BACK = {1100, 2110}, {1101, 1102}
ORDER_REFUSED = {103, 110, NO_SUCH_CONTRACT, 201, 203, 321, 10243, 10244}
ORDER_NOTICES = {399, 404, 10349, *range(2100, 2200)}
# Its market data types, and the tick that gives the shares available to short.
LIVE, LIVE_OR_DELAYED, SHORTABLE_TICK = 1, 3, "236"
HOW_TO_START = (
    "Start IB Gateway and log in with Paper Trading chosen. Under Configure > Settings > API, "
    f"clear Read-Only API and note the socket port. If that is not {DEFAULT_ADDRESS}, set "
    f"{ADDRESS_VARIABLE} (TWS uses 127.0.0.1:7497). "
    "`tarebook paper --check --broker ibkr` then tests it, and changes nothing."
)


class InteractiveBrokers(Broker):
    """It connects when first used and after any failure, and checks the accounts each time."""

    def __init__(self, waits: Iterable[float] = RETRY_SECONDS) -> None:
        try:
            import ib_async
        except ImportError:
            raise TarebookError(needs_extra("Paper trading", "paper")) from None
        self._address = os.environ.get(ADDRESS_VARIABLE, "").strip() or DEFAULT_ADDRESS
        self._host, _, port = self._address.rpartition(":")
        if not (self._host and port.isdecimal() and int(port) < 2**16):
            raise TarebookError(f"Write {ADDRESS_VARIABLE} as HOST:PORT, like {DEFAULT_ADDRESS}.")
        self._port, self._waits = int(port), tuple(waits)
        self._sdk: Any = ib_async
        self._ib: Any = None
        self._number = self._fault = ""
        self._details: dict[str, Any] = {}
        self._seen: set[str] = set()
        self._reads_without_commission: Counter[str] = Counter()
        self._messages: dict[int, dict[int, str]] = defaultdict(dict)
        # The client would print every message that IB sends. Those that matter are raised.
        logging.getLogger("ib_async").setLevel(logging.CRITICAL)
        logging.getLogger("ib_async.Decoder").setLevel(logging.ERROR)

    def account(self, symbols: Iterable[str] = ()) -> Account:
        names = {_spelled(symbol): symbol for symbol in symbols}

        def read() -> Account:
            ib = self._ib
            # Subscribing anew makes IB send every figure. Otherwise they can be minutes old.
            ib.client.reqAccountUpdates(False, self._number)
            ib.reqAccountUpdates(self._number)
            values = {
                (x.tag.removeprefix("$LEDGER-"), x.currency): x.value
                for x in ib.accountValues(self._number)
            }
            if values.get(("AccountReady", "")) == "false":
                raise BrokerError("IB's servers are resetting, so its figures are not ready.")
            rows = {x.contract.conId: x for x in ib.reqPositions() if x.account == self._number}
            held = {_name(x.contract): x.position for x in rows.values() if x.position}
            shorts = [x for x in rows.values() if x.position < 0]
            power = values.get(("BuyingPower", "USD"))
            return Account(
                self._number,
                float(values.get(("CashBalance", "USD"), 0)),
                {names.get(name, name): shares for name, shares in held.items()},
                short_proceeds=sum(-x.position * x.avgCost for x in shorts),
                buying_power=power and float(power),
            )

        return self._ask(read)

    def is_open(self) -> bool:
        fund = self._contract_details("SPY")
        return any(x.start <= clock.now() < x.end for x in (fund.liquidSessions() if fund else ()))

    def now(self) -> datetime:
        return self._ask(lambda: self._ib.reqCurrentTime())

    def share_step(self, symbol: str) -> float:
        """The API takes no fraction of a share, whatever the contract says."""
        return 1.0 if self._contract_details(symbol) else 0.0

    def max_commission(self, shares: float) -> float:
        return max(1.0, 0.01 * abs(shares))

    def forgets_orders(self) -> bool:
        return True

    def activities(self, since: date) -> None:
        """IB lists them only in statements, which its gateway does not serve."""
        return

    def can_short(self, symbol: str) -> bool:
        tickers = self._watch([symbol], lambda ticker: ticker.shortableShares >= 0)
        return symbol in tickers and tickers[symbol].shortableShares > 0

    def quote_source(self) -> QuoteSource:
        return self.quotes

    def quotes(self, symbols: Iterable[str]) -> dict[str, Quote]:
        def answered(ticker: Any) -> bool:
            return ticker.marketDataType != LIVE or (ticker.bid > 0 and ticker.ask > 0)

        tickers, now = self._watch(symbols, answered), clock.now().isoformat()
        # Without a subscription, prices that are 15 minutes old come in the same fields.
        return {
            symbol: Quote((x.bid + x.ask) / 2, x.bid, x.ask, now, source="ibkr")
            for symbol, x in tickers.items()
            if x.marketDataType == LIVE and answered(x)
        }

    def orders(self, since: datetime | None = None) -> list[Update]:
        """IB cannot list by time, so with `since` these are all that it remembers."""
        return [order for order in self._ask(self._list) if since or order.state == State.OPEN]

    def find(self, client_id: str) -> Update | None:
        return next((x for x in self._ask(self._list) if x.client_id == client_id), None)

    def submit(self, order: BrokerOrder) -> Update:
        details = self._contract_details(order.symbol)
        if details is None:
            raise Refused(f"Interactive Brokers does not list {order.symbol}.")
        return self._once(lambda: self._place(details.contract, order))

    def cancel(self, order: Update) -> None:
        client, _, number = order.broker_id.partition(":")
        if client not in ("", str(CLIENT_ID)):
            raise TarebookError(
                f"IB lets only its sender cancel {order.client_id}. Cancel it in TWS or the portal."
            )

        def ask() -> None:
            self._ib.client.cancelOrder(int(number))
            # Wait for a reply of any kind, so that the request has left before the socket closes.
            self._ib.reqCurrentTime()

        if number:
            self._ask(ask)

    def close(self) -> None:
        logging.getLogger("ib_async.Decoder").removeFilter(self._on_malformed)
        if self._ib:
            self._ib.disconnect()
            # The client closes its socket only when its loop next runs.
            self._ib.sleep(0)
            self._ib = None

    def _connect(self) -> None:
        self._ib = self._sdk.IB()
        ib = self._ib
        ib.RequestTimeout, ib.RaiseRequestErrors = TIMEOUT_SECONDS, True
        ib.errorEvent += self._on_message
        logging.getLogger("ib_async.Decoder").addFilter(self._on_malformed)
        self._fault, self._messages = "", defaultdict(dict)
        try:
            # By default, a start-up request that times out is taken for an empty answer.
            options = {"raiseSyncErrors": True, "fetchFields": self._sdk.StartupFetch(0)}
            ib.connect(self._host, self._port, CLIENT_ID, TIMEOUT_SECONDS, **options)
        except OSError:
            nobody = f"No IB gateway answered at {self._address}. {HOW_TO_START}"
            raise BrokerError(self._fault or nobody) from None
        accounts = ib.managedAccounts()
        if not all(name.startswith(PAPER_PREFIX) for name in accounts):
            raise TarebookError(
                "This IB login manages an account that is not a paper one, whose id starts with "
                f"DU, and tarebook never trades real money. Nothing was sent. {HOW_TO_START}"
            )
        self._number = min(accounts)
        self._list()

    def _on_message(self, request: int, code: int, text: str, _contract: Any) -> None:
        self._messages[request][code] = text
        if code in LINK_LOST:
            self._fault = "The gateway has lost its link to Interactive Brokers."
        elif code in LINK_BACK:
            self._fault = ""
        elif code == CLIENT_ID_IN_USE:
            self._fault = (
                f"The gateway's client id {CLIENT_ID} is in use. If `tarebook paper` is running, "
                "it holds that id, and cancels its own orders within seconds of a halt."
            )

    def _on_malformed(self, _record: logging.LogRecord) -> bool:
        """The client only logs a message that it cannot read, though it may be a fill."""
        self._fault = "The gateway sent a message that ib_async cannot read."
        return True

    def _ask(self, request: Callable[[], Answer]) -> Answer:
        return retrying(lambda: self._once(request), self._waits)

    def _once(self, request: Callable[[], Answer]) -> Answer:
        try:
            if not (self._ib and self._ib.isConnected()):
                self.close()
                self._connect()
            if not self._fault:
                answer = request()
            if self._fault:
                raise BrokerError(self._fault)
            return answer
        except Refused:
            raise
        except (OSError, self._sdk.RequestError, TarebookError) as error:
            self.close()
            if isinstance(error, TarebookError):
                raise
            said = self._fault or f"No usable reply from the IB gateway ({error!r})."
            raise BrokerError(said) from None

    def _wait(self, done: Callable[[], Any], seconds: float) -> None:
        """Wait through the client's own `sleep`, as it reads its socket only then."""
        end = monotonic() + seconds
        while not done() and not self._fault and monotonic() < end:
            # Not waitOnUpdate, which misses a reply that is already waiting.
            self._ib.sleep(0.002)

    def _contract_details(self, symbol: str) -> Any:
        def read() -> Any:
            stock = self._sdk.Stock(_spelled(symbol), "SMART", "USD")
            try:
                found = self._ib.reqContractDetails(stock)
            except self._sdk.RequestError as error:
                if error.code == NO_SUCH_CONTRACT:
                    return None
                raise
            # If two listings share the name, neither is traded.
            return found[0] if len(found) == 1 else None

        if symbol not in self._details:
            self._details[symbol] = self._ask(read)
        return self._details[symbol]

    def _watch(self, symbols: Iterable[str], answered: Callable[[Any], bool]) -> dict[str, Any]:
        """Each listed symbol's market data, once it is `answered` or a few seconds have passed."""
        listed = [(x, found.contract) for x in symbols if (found := self._contract_details(x))]

        def read(batch: list[tuple[str, Any]]) -> dict[str, Any]:
            self._ib.reqMarketDataType(LIVE_OR_DELAYED)
            tickers = {name: self._ib.reqMktData(x, SHORTABLE_TICK) for name, x in batch}
            self._wait(lambda: all(map(answered, tickers.values())), QUOTE_WAIT_SECONDS)
            for _, contract in batch:
                self._ib.cancelMktData(contract)
            return tickers

        tickers: dict[str, Any] = {}
        for first in range(0, len(listed), QUOTES_AT_ONCE):
            tickers |= self._ask(partial(read, listed[first : first + QUOTES_AT_ONCE]))
        return tickers

    def _place(self, contract: Any, order: BrokerOrder) -> Update:
        # IB itself would trade the same label twice.
        if order.client_id in self._seen:
            raise BrokerError(f"Interactive Brokers already has order {order.client_id}.")
        request = self._sdk.Order(
            action="BUY" if order.quantity > 0 else "SELL",
            totalQuantity=abs(order.quantity),
            tif="DAY",
            account=self._number,
            orderRef=order.client_id,
            orderType="LMT" if order.limit else "MKT",
            lmtPrice=order.limit or self._sdk.util.UNSET_DOUBLE,
        )
        trade = self._ib.placeOrder(contract, request)
        said = self._messages[request.orderId]

        def accepted() -> bool:
            return bool(request.permId or trade.orderStatus.permId or trade.fills)

        self._wait(lambda: accepted() or ORDER_REFUSED & said.keys(), TIMEOUT_SECONDS)
        errors = [f"{code}: {text}" for code, text in said.items() if code not in ORDER_NOTICES]
        if ORDER_REFUSED & said.keys() or (errors and not accepted()):
            raise Refused(f"Interactive Brokers answered {'; '.join(errors)[:200]}")
        if not accepted():
            raise BrokerError(f"Interactive Brokers did not confirm order {order.client_id}.")
        self._seen.add(order.client_id)
        broker_id = f"{CLIENT_ID}:{request.orderId}"
        return Update(order.client_id, order.symbol, State.OPEN, 0, 0, broker_id, 0, order.quantity)

    def _list(self) -> list[Update]:
        """Read in this order, so that an order which ends meanwhile is in one list or the other."""
        ib = self._ib
        # An order that has executions, and is in neither list, has ended without a status.
        found = {
            _label(x.execution): Update(_label(x.execution), _name(x.contract), State.EXPIRED, 0, 0)
            for x in ib.reqExecutions()
            if x.execution.acctNumber == self._number
        }
        for trade in [*ib.reqAllOpenOrders(), *ib.reqCompletedOrders(False)]:
            if trade.order.account == self._number:
                found[_label(trade.order)] = self._update(trade)
        # A correction repeats an execution's id, but for the part after the last dot.
        fills = sorted(ib.fills(), key=lambda fill: fill.execution.execId)
        by_order = defaultdict(list)
        for fill in {x.execution.execId.rpartition(".")[0]: x for x in fills}.values():
            by_order[_label(fill.execution)].append(fill)
        self._seen |= found.keys()
        return [self._with_fills(order, by_order[label]) for label, order in found.items()]

    def _update(self, trade: Any) -> Update:
        """An order in one of IB's lists, before its fills are counted."""
        order, name = trade.order, _name(trade.contract)
        side = 1 if order.action == "BUY" else -1
        state = ENDINGS.get(trade.orderStatus.status, State.OPEN)
        # Only a completed order has this quantity, and only an open one has its number.
        known = order.filledQuantity != self._sdk.util.UNSET_DOUBLE
        filled = order.filledQuantity if known else order.totalQuantity * (state == State.FILLED)
        # While IB lists an order as open, "Cancelled" is only the client's word.
        if order.orderId and state == State.CANCELLED:
            state = State.OPEN
        broker_id = "" if state != State.OPEN else f"{order.clientId}:{order.orderId}"
        quantity = side * order.totalQuantity
        return Update(_label(order), name, state, side * filled, 0, broker_id, 0, quantity)

    def _with_fills(self, order: Update, fills: list[Any]) -> Update:
        lots = [(x.shares * (1 if x.side == "BOT" else -1), x.price) for _, x, *_ in fills]
        filled = sum(shares for shares, _ in lots)
        # Executions are gone at midnight, and the price is then unknown.
        if not filled or abs(filled) < abs(order.filled):
            return order
        if not all(fill.commissionReport.execId for fill in fills):
            self._reads_without_commission[order.client_id] += 1
            if self._reads_without_commission[order.client_id] <= COMMISSION_READS:
                order = order._replace(state=State.OPEN)
        return order._replace(
            filled=filled,
            average_price=sum(shares * price for shares, price in lots) / filled,
            commission=sum(fill.commissionReport.commission for fill in fills),
        )


def _spelled(symbol: str) -> str:
    return with_class_mark(symbol, " ")


def _name(contract: Any) -> str:
    """An option on a stock, or its listing abroad, has the stock's symbol but is not the stock."""
    if (contract.secType, contract.currency) == ("STK", "USD"):
        return contract.symbol
    return f"{contract.localSymbol or contract.symbol} ({contract.secType}, {contract.currency})"


def _label(order: Any) -> str:
    """The id of an order or of an execution's order. One made by hand has only IB's number."""
    return order.orderRef or str(order.permId)
