"""A stateful Alpaca paper account on loopback. Made-up values, in the shapes Alpaca replies with.

Like the real one it has margin and allows short sales, so it stops no mistake of ours.
"""

import json
import random
import threading
import uuid
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

KEY, SECRET = "PKSTANDINKEY7Q2", "standInSecret91xZ"
ENDED = ("filled", "canceled", "expired", "rejected", "replaced")
# Those marked "after" take effect before the reply is spoilt. "late" takes effect afterwards.
FAULTS = (
    *("timeout", "timeout after", "late", "reset", "reset after", "429"),
    *("500", "500 after", "504 after", "html", "html after", "wrong shape after"),
)


def exact(number):
    return Decimal(str(number))


class PaperAccount:
    """`plan(order)` gives an order's future, one step each time that orders are read.

    A step is a share of the order to have filled, (share, price), or a status. `fault(method,
    path)` names one of FAULTS or None, and `on_request(method, path)` runs before each request.
    """

    def __init__(self, cash=100_000, prices=None, now=lambda: datetime.now(UTC)):
        self.number, self.status, self.market_open = "PA3STANDIN01", "ACTIVE", True
        self.cash = self.lowest_cash = exact(cash)
        self.prices, self.now = dict(prices or {}), now
        self.positions, self.orders, self.requests = Counter(), {}, []
        self.whole_only, self.unknown, self.refuse = set(), set(), set()
        self.plan = lambda order: [1]
        self.fault = lambda method, path: None
        self.on_request = lambda method, path: None
        self.on_cancel = lambda order: ["canceled"]
        self.stale, self.random = 0.0, random.Random(0)
        self._future, self._past, self._value, self._late = {}, {}, Counter(), []
        self._lock = threading.RLock()

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.account = self
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    @property
    def environment(self):
        return {
            "APCA_API_KEY_ID": KEY,
            "APCA_API_SECRET_KEY": SECRET,
            "APCA_API_BASE_URL": self.url,
        }

    @property
    def held(self):
        return {symbol: float(shares) for symbol, shares in self.positions.items() if shares}

    @property
    def writes(self):
        return [request for request in self.requests if request[0] != "GET"]

    def close_day(self):
        with self._lock:
            self._arrive()
            for order in self.orders.values():
                if order["status"] not in ENDED:
                    order["status"] = "expired"

    def place(self, body):
        client_id, symbol = body.get("client_order_id") or str(uuid.uuid4()), body["symbol"]
        quantity, limit = exact(body["qty"]), body.get("limit_price")
        if client_id in self.orders:
            return 422, {"code": 40010001, "message": "client_order_id must be unique"}
        if symbol in self.refuse:
            return 403, {"code": 40310000, "message": "insufficient buying power"}
        faults = {
            "could not find asset": symbol in self.unknown or "-" in symbol,
            "qty must be > 0, to 9 decimals": quantity <= 0 or round(quantity, 9) != quantity,
            "asset is not fractionable": symbol in self.whole_only and quantity % 1,
            "fractional orders must be DAY orders": body["time_in_force"] != "day" and quantity % 1,
            "sub-penny increment": limit and round(limit, 2 if limit >= 1 else 4) != limit,
            "client_order_id is too long": len(client_id) > 48,
        }
        if message := next((text for text, wrong in faults.items() if wrong), None):
            return 422, {"code": 40010001, "message": message}
        # Three at a time share an instant, so that a page can end in the middle of one.
        stamp = self.now() + timedelta(microseconds=len(self.orders) // 3)
        order = self.orders[client_id] = {
            **dict.fromkeys(("filled_at", "expired_at", "canceled_at", "failed_at", "replaced_at")),
            **dict.fromkeys(("replaced_by", "replaces", "filled_avg_price", "stop_price", "legs")),
            **dict.fromkeys(
                ("created_at", "updated_at", "submitted_at"),
                f"{stamp.astimezone(UTC):%Y-%m-%dT%H:%M:%S.%fZ}",
            ),
            **{name: body[name] for name in ("symbol", "side", "type", "time_in_force")},
            "id": str(uuid.uuid4()),
            "client_order_id": client_id,
            "asset_id": str(uuid.uuid5(uuid.NAMESPACE_OID, symbol)),
            "asset_class": "us_equity",
            "qty": f"{quantity:f}",
            "filled_qty": "0",
            "order_class": "",
            "order_type": body["type"],
            "limit_price": limit and str(limit),
            "status": "accepted",
            "extended_hours": False,
        }
        self._future[client_id], self._past[client_id] = list(self.plan(order)), [dict(order)]
        return 200, dict(order)

    def tick(self):
        for client_id, order in self.orders.items():
            if order["status"] not in ENDED and self._future[client_id]:
                step = self._future[client_id].pop(0)
                if isinstance(step, str):
                    order["status"] = step
                else:
                    self._fill(order, *(step if isinstance(step, tuple) else (step, None)))
                self._past[client_id].append(dict(order))

    def _fill(self, order, share, price):
        symbol, side = order["symbol"], 1 if order["side"] == "buy" else -1
        price = exact(price or self.prices[symbol])
        total = round(exact(order["qty"]) * exact(share), 0 if symbol in self.whole_only else 9)
        lot = total - exact(order["filled_qty"])
        if lot <= 0 or (order["limit_price"] and side * (price - exact(order["limit_price"])) > 0):
            return
        self.positions[symbol] += side * lot
        self.cash -= side * lot * price
        self.lowest_cash = min(self.lowest_cash, self.cash)
        self._value[order["id"]] += lot * price
        order["filled_qty"] = f"{total:f}"
        order["filled_avg_price"] = f"{self._value[order['id']] / total:.9f}"
        order["status"] = "filled" if total == exact(order["qty"]) else "partially_filled"

    def _arrive(self):
        while self._late:
            self.place(self._late.pop())

    def _view(self, client_id):
        """Sometimes an earlier state, as from a replica that lags."""
        if self.random.random() < self.stale:
            return self.random.choice(self._past[client_id])
        return self.orders[client_id]

    def _list(self, query):
        def wanted(order):
            sent = datetime.fromisoformat(order["submitted_at"])
            return (
                (query.get("status", "open") == "all" or order["status"] not in ENDED)
                and ("after" not in query or sent > datetime.fromisoformat(query["after"]))
                and ("until" not in query or sent < datetime.fromisoformat(query["until"]))
            )

        found = [self._view(name) for name, order in self.orders.items() if wanted(order)]
        found.sort(key=lambda order: order["submitted_at"], reverse=query.get("direction") != "asc")
        return found[: min(int(query.get("limit", 50)), 500)]

    def _cancel(self, broker_id):
        order = next(order for order in self.orders.values() if order["id"] == broker_id)
        if order["status"] in (*ENDED, "pending_cancel"):
            return 422, {"code": 42210000, "message": f"order is already {order['status']}"}
        order["status"] = "pending_cancel"
        self._future[order["client_order_id"]] = list(self.on_cancel(order))
        return 204, None

    def _account(self):
        return {
            **dict.fromkeys(("pattern_day_trader", "trading_blocked", "account_blocked"), False),
            "id": str(uuid.UUID(int=1)),
            "account_number": self.number,
            "status": self.status,
            "currency": "USD",
            "cash": f"{self.cash:.2f}",
            "buying_power": f"{4 * self.cash:.2f}",
            "multiplier": "4",
            "shorting_enabled": True,
        }

    def answer(self, method, path, query, body):
        name = path.rpartition("/")[2]
        if method == "POST":
            self._arrive()
            return self.place(body)
        if method == "DELETE":
            return self._cancel(name)
        if name == "account":
            return 200, self._account()
        if name == "clock":
            return 200, {"timestamp": self.now().isoformat(), "is_open": self.market_open}
        if name == "positions":
            return 200, [
                {"symbol": symbol, "qty": f"{shares:f}", "side": "long" if shares > 0 else "short"}
                for symbol, shares in self.positions.items()
                if shares
            ]
        if path.startswith("/v2/assets/") and name not in self.unknown:
            whole = name in self.whole_only
            return 200, {"symbol": name, "tradable": True, "fractionable": not whole}
        if name == "orders":
            self.tick()
            return 200, self._list(query)
        if query.get("client_order_id") in self.orders:
            return 200, self._view(query["client_order_id"])
        # A late order arrives just after a look-up has missed it.
        self._arrive()
        return 404, {"code": 40410000, "message": "not found"}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def serve(self):
        account, method, url = self.server.account, self.command, urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        keys = (self.headers["APCA-API-KEY-ID"], self.headers["APCA-API-SECRET-KEY"])
        if keys != (KEY, SECRET):
            # Worse than the real one, which does not repeat them.
            return self.reply(401, json.dumps({"code": 40110000, "message": f"bad keys {keys}"}))
        account.on_request(method, url.path)
        with account._lock:
            account.requests.append((method, url.path, body))
            fault = account.fault(method, url.path) or ""
            if fault == "late" and method == "POST":
                account._late.append(body)
            if not fault or fault.endswith("after"):
                status, reply = account.answer(method, url.path, dict(parse_qsl(url.query)), body)
                text = "" if reply is None else json.dumps(reply)
        kind = fault.removesuffix(" after")
        if not kind:
            return self.reply(status, text)
        if kind.isdigit():
            return self.reply(int(kind), f"<html>Error for {keys}</html>")
        if kind in ("html", "wrong shape"):
            return self.reply(200, "<html>Sign in</html>" if kind == "html" else '{"ok": true}')
        self.close_connection = True
        if kind != "reset":
            # Say nothing until the client gives up.
            self.rfile.read(1)
        return None

    do_GET = do_POST = do_DELETE = serve

    def reply(self, status, text):
        self.send_response(status)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass
