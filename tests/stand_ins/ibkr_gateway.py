"""An Interactive Brokers gateway on loopback, which speaks the wire protocol at version 178.

Like the real one, it refuses no repeated order reference, and forgets executions at midnight.
"""

import socket
import struct
import threading
from collections import Counter
from contextlib import suppress
from decimal import Decimal
from socketserver import StreamRequestHandler, ThreadingTCPServer
from zlib import crc32
from zoneinfo import ZoneInfo

from tarebook.paper.ibkr import ADDRESS_VARIABLE
from tests.stand_ins.brokerage import ENDED, SILENCE, Brokerage, exact

ZONE = "America/New_York"
REQUESTS = {
    **{1: "market_data", 3: "place", 4: "cancel", 6: "account", 7: "executions", 9: "contract"},
    **{16: "open_orders", 49: "time", 61: "positions", 71: "start", 99: "completed_orders"},
}
# Those marked "after" take effect first. "late" is an order that takes effect afterwards.
FAULTS = ("drop", "drop after", "timeout", "timeout after", "late", "1100", "1100 after")
STATUSES = {
    **{"accepted": "PreSubmitted", "pending_cancel": "PendingCancel", "filled": "Filled"},
    **{"canceled": "Cancelled", "expired": "Cancelled", "rejected": "Inactive"},
}
MIN_COMMISSION, COMMISSION_A_SHARE = Decimal(1), Decimal("0.005")


class Gateway(Brokerage):
    """`fault(request)` names one of FAULTS or None, for a value of REQUESTS.

    `on_place(order)` gives the (code, text) messages that come before an order is confirmed.
    `commission_lag` is the number of reads of executions for which a commission is held back.
    An order in `unlisted` shows only through its executions.
    """

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.accounts, self.ready, self.read_only = ["DU7654321"], True, False
        self.fault, self.on_place = lambda request: None, lambda order: []
        self.quotes, self.data_type, self.other_positions = {}, 3, []
        self.executions, self.commission_lag, self.unlisted = [], 0, set()
        self.keeps_completed, self.clients, self.noise = False, {}, []
        self._forgotten, self._last_id = set(), Counter()

    def __enter__(self):
        self._server = ThreadingTCPServer(("127.0.0.1", 0), _Connection)
        self._server.daemon_threads, self._server.gateway = True, self
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        self.environment = {ADDRESS_VARIABLE: f"127.0.0.1:{self._server.server_address[1]}"}
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    @property
    def number(self):
        return self.accounts[0]

    @property
    def writes(self):
        return [request for request in self.requests if request[0] in ("place", "cancel")]

    def close_day(self):
        super().close_day()
        self.midnight()

    def midnight(self):
        self.executions.clear()
        if not self.keeps_completed:
            self._forgotten |= {key for key, x in self.orders.items() if x["status"] in ENDED}

    def place(self, body):
        """An order that reuses a reference is kept under the reference and a number."""
        name, number = body.get("client_order_id", ""), len(self.orders) + 1
        order = {"client": 0, "order_id": 0, "limit_price": None, "commission": 0} | body
        order |= {"id": 9000 + number, "client_order_id": name, "submitted_at": f"{self.now():%F}"}
        return self.accept(name if name and name not in self.orders else f"{name}#{number}", order)

    def on_fill(self, order, lot, price):
        total = max(MIN_COMMISSION, COMMISSION_A_SHARE * exact(order["filled_qty"]))
        charge, order["commission"] = total - order["commission"], total
        self.cash -= charge
        name = f"0000e0d5.{order['id']:08x}.{len(self.executions) + 1:02}"
        fill = {"id": f"{name}.01", "order": order, "shares": lot, "price": price}
        self.executions.append(fill | {"commission": charge, "lag": self.commission_lag})

    def correct(self, price):
        """Restate the last execution's price. The first version stays in the list."""
        old = self.executions[-1]
        side = 1 if old["order"]["side"] == "buy" else -1
        self.cash -= side * old["shares"] * (exact(price) - old["price"])
        self.executions.append(old | {"id": old["id"][:-2] + "02", "price": exact(price)})

    # Each of these takes a connection and a request's fields, and yields the replies.

    def _start(self, link, fields):
        link.client = int(fields[2])
        # Whether a client that has left is seen to have left depends on the machine's speed.
        holder = None if self.announces_silence else self.clients.get(link.client)
        if holder and holder.is_alive():
            link.client = None
            yield _error(-1, 326, "Unable to connect as the client id is already in use.")
            return
        self.clients[link.client] = link
        yield 15, 1, ",".join(self.accounts)
        yield 9, 1, self._last_id[link.client] + 1
        yield _error(-1, 2104, "Market data farm connection is OK:usfarm")

    def _time(self, link, fields):
        yield 49, 1, int(self.now().timestamp())

    def _positions(self, link, fields):
        for symbol, shares in self.positions.items():
            yield 61, 3, self.number, *_stock(symbol), shares, self.prices.get(symbol, 1)
        yield from self.other_positions
        yield 62, 1

    def _account(self, link, fields):
        if fields[2] == "1":
            yield 6, 2, "AccountReady", str(self.ready).lower(), "", self.number
            yield 6, 2, "CashBalance", f"{self.cash + 77:.2f}", "BASE", self.number
            yield 6, 2, "CashBalance", f"{self.cash:.4f}", "USD", self.number
            yield 6, 2, "BuyingPower", f"{self.buying_power:.2f}", "USD", self.number
            yield 54, 1, self.number

    def _contract(self, link, fields):
        request, symbol = fields[2], fields[4]
        if symbol in self.unknown or not symbol.replace(" ", "").isalpha():
            yield _error(request, 200, "No security definition has been found for the request")
            return
        day = f"{self.now().astimezone(ZoneInfo(ZONE)):%Y%m%d}"
        hours = f"{day}:0930-{day}:1600" if self.market_open else f"{day}:CLOSED"
        names = (symbol, "STK", "", 0, "", "SMART", "USD", symbol, symbol, symbol)
        about = ("", "LMT,MKT", "SMART", 1, 0, symbol, "NYSE", "", "", "", "", "US/Eastern")
        sizes = (1, "", "", "26", "", "COMMON", "0.0001", "0.0001", 100)
        yield 10, request, *names, _stock(symbol)[0], 0.01, *about, hours, hours, "", "", 0, *sizes
        yield 52, 1, request

    def _market_data(self, link, fields):
        request, symbol = fields[2], fields[4]
        if self.data_type is None:
            yield _error(request, 354, "Requested market data is not subscribed.")
            return
        yield 58, 1, request, self.data_type
        bid, ask = self.quotes.get(symbol, (-1, -1))
        for tick, price in zip(
            (1, 2) if self.data_type == 1 else (66, 67), (bid, ask), strict=True
        ):
            yield 1, 6, request, tick, price, 100 * (price > 0), 0
        if "236" in fields[16]:
            yield 2, 6, request, 89, 0 if symbol in self.hard_to_borrow else 1_000_000

    def _place(self, link, fields):
        number, symbol, quantity = int(fields[1]), fields[3], exact(fields[17])
        limit = float(fields[19]) if fields[18] == "LMT" else None
        order = {"client": link.client, "order_id": number, "symbol": symbol, "qty": fields[17]}
        order |= {"side": fields[16].lower(), "limit_price": limit, "time_in_force": fields[21]}
        order |= {"account": fields[23], "client_order_id": fields[26]}
        refusals = {
            (103, "Duplicate order id"): number <= self._last_id[link.client],
            (321, "The API interface is currently in Read-Only mode."): self.read_only,
            (10243, "Fractional-sized order cannot be placed via API."): quantity % 1,
            (110, "The price does not conform to the minimum price variation."): (
                limit and round(limit, 2 if limit >= 1 else 4) != limit
            ),
            (201, "Order rejected - reason: insufficient buying power"): symbol in self.refuse,
        }
        if refusal := next((said for said, wrong in refusals.items() if wrong), None):
            yield _error(number, *refusal)
            return
        self._last_id[link.client] = number
        if link.fault == "late":
            self._late.append(order)
            return
        order = self.place(order)
        yield from (_error(number, *said) for said in self.on_place(order))
        if order["client_order_id"] in self.unlisted:
            self.tick()
            yield from self._reports(-1, self.executions[-1:])
        else:
            yield from self._open(order)

    def _cancel(self, link, fields):
        wanted = (link.client, int(fields[2]))
        key = next(
            (k for k, x in self.orders.items() if (x["client"], x["order_id"]) == wanted), ""
        )
        if not key:
            yield _error(fields[2], 10147, "OrderId that needs to be cancelled is not found.")
        elif not self.ask_to_cancel(key):
            yield _error(
                fields[2], 10148, "OrderId that needs to be cancelled can not be cancelled."
            )

    def _executions(self, link, fields):
        self.tick()
        yield from self._reports(fields[2], self.executions)
        yield 55, 1, fields[2]

    def _open_orders(self, link, fields):
        for order in self._listed(ended=False):
            yield from self._open(order)
        yield 53, 1

    def _completed_orders(self, link, fields):
        for order in self._listed(ended=True):
            head = (*_stock(order["symbol"]), *self._terms(order, 0), order["id"])
            # The counts that must be 0, the status, and the quantity filled.
            rest = {35: 0, 36: 0, 37: 0, 45: 0, 48: STATUSES[order["status"]], 51: 0}
            yield 101, *head, *_sparse(rest | {58: order["filled_qty"]}, 72)
        yield (102,)
        # A late order arrives just after a look-up has missed it.
        self.arrive()

    def _listed(self, ended):
        hidden = self._forgotten | self.unlisted
        orders = (order for key, order in self.orders.items() if key not in hidden)
        return [order for order in orders if (order["status"] in ENDED) == ended]

    def _terms(self, order, quantity):
        kind, limit = ("LMT", order["limit_price"]) if order["limit_price"] else ("MKT", "")
        terms = (order["side"].upper(), quantity, kind, limit, "", "DAY", "", self.number, "", 0)
        return *terms, order["client_order_id"]

    def _open(self, order):
        status, filled = STATUSES.get(order["status"], "Submitted"), exact(order["filled_qty"])
        head = (order["order_id"], *_stock(order["symbol"]), *self._terms(order, order["qty"]))
        rest = _sparse({44: 0, 45: 0, 46: 0, 55: 0, 59: status, 76: 0}, 101)
        yield 5, *head, order["client"], order["id"], *rest
        progress = (filled, exact(order["qty"]) - filled, order.get("filled_avg_price", 0))
        yield 3, order["order_id"], status, *progress, order["id"], 0, 0, order["client"], "", 0

    def _reports(self, request, executions):
        time = f"{self.now().astimezone(ZoneInfo(ZONE)):%Y%m%d %H:%M:%S} US/Eastern"
        for fill in executions:
            order = fill["order"]
            side = "BOT" if order["side"] == "buy" else "SLD"
            what = (fill["id"], time, self.number, "NYSE", side, fill["shares"], fill["price"])
            whose = (order["id"], order["client"], 0, order["filled_qty"], fill["price"])
            head = (request, order["order_id"], *_stock(order["symbol"]))
            yield 11, *head, *what, *whose, order["client_order_id"], "", "", "", 1, 0
            fill["lag"] -= 1
            if fill["lag"] < 0:
                yield 59, 1, fill["id"], fill["commission"], "USD", "", "", ""


class _Connection(StreamRequestHandler):
    disable_nagle_algorithm = True
    client = fault = None

    def handle(self):
        with suppress(ConnectionError, struct.error):
            assert self.rfile.read(4) == b"API\0"
            self.read()
            self.send([(178, "20250327 15:30:00 EST")])
            while self.serve(self.read().decode().split("\0")[:-1]):
                pass

    def is_alive(self):
        """Whether the client is still there, even if this thread has yet to see it leave."""
        try:
            return self.connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT) != b""
        except BlockingIOError:
            return True
        except OSError:
            return False

    def serve(self, fields):
        gateway, request = self.server.gateway, REQUESTS.get(int(fields[0]))
        if request is None:
            return True
        with gateway.lock:
            gateway.requests.append((request, fields))
            self.fault = fault = gateway.fault(request) or ""
            acts = not fault or fault.endswith("after") or (fault, request) == ("late", "place")
            replies = list(getattr(gateway, f"_{request}")(self, fields)) if acts else []
            if not fault:
                self.send([*gateway.noise, *replies] if request != "start" else replies)
        ends, drops = [], fault.startswith(("drop", "late"))
        if fault.startswith("1100"):
            # The socket stays up, and lists come back empty.
            ends = [reply for reply in replies if reply[0] in (53, 54, 55, 62, 102)]
            self.send([_error(-1, 1100, "Connectivity between IB and TWS has been lost."), *ends])
        # Only at the start does a client go on waiting after its socket has dropped.
        if gateway.announces_silence and fault and not ends and (request == "start" or not drops):
            # Nothing more is answered. The read fails once the client has left.
            while True:
                self.send([_error(-1, SILENCE, "")])
                self.read()
        return self.client is not None and not drops

    def read(self):
        return self.rfile.read(*struct.unpack(">I", self.rfile.read(4)))

    def send(self, messages):
        bodies = ["".join(f"{field}\0" for field in fields).encode() for fields in messages]
        self.wfile.write(b"".join(struct.pack(">I", len(body)) + body for body in bodies))


def _stock(symbol):
    return (
        crc32(symbol.encode()) % 10**9,
        symbol,
        "STK",
        "",
        0,
        "",
        "",
        "NYSE",
        "USD",
        symbol,
        symbol,
    )


def _error(request, code, text):
    return 4, 2, request, code, text, ""


def _sparse(values, length):
    return [values.get(at, "") for at in range(length)]
