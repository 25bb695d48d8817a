"""A stateful Alpaca paper account on loopback. Made-up values, in the shapes of its replies."""

import json
import random
import threading
import uuid
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from tests.stand_ins.brokerage import ENDED, SILENCE, Brokerage, exact

KEY, SECRET = "PKSTANDINKEY7Q2", "standInSecret91xZ"
# Those marked "after" take effect before the reply is spoilt. "late" takes effect afterwards.
FAULTS = (
    *("timeout", "timeout after", "late", "reset", "reset after", "429"),
    *("500", "500 after", "504 after", "html", "html after", "wrong shape after"),
)


class PaperAccount(Brokerage):
    """`fault(method, path)` names one of FAULTS or None. `on_request` runs before each request."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.number, self.status = "PA3STANDIN01", "ACTIVE"
        self.shorting_enabled = self.fractional_trading = self.fractional_limits = True
        self.fault = lambda method, path: None
        self.on_request = lambda method, path: None
        self.stale, self.random = 0.0, random.Random(0)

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
    def writes(self):
        return [request for request in self.requests if request[0] != "GET"]

    def place(self, body):
        client_id, symbol = body.get("client_order_id") or str(uuid.uuid4()), body["symbol"]
        quantity, limit = exact(body["qty"]), body.get("limit_price")
        if client_id in self.orders:
            return 422, {"code": 40010001, "message": "client_order_id must be unique"}
        if symbol in self.refuse:
            return 403, {"code": 40310000, "message": "insufficient buying power"}
        held = self.positions[symbol]
        after = held + (quantity if body["side"] == "buy" else -quantity)
        if held * after < 0:
            return 403, {"code": 40310000, "message": "insufficient qty available for order"}
        shorts, fraction = after < min(held, 0), quantity % 1
        faults = {
            "fractional orders cannot be sold short": shorts and fraction,
            "asset cannot be sold short": shorts and symbol in self.hard_to_borrow,
            "account is not allowed to short": shorts and not self.shorting_enabled,
            "fractional trading is disabled": fraction and not self.fractional_trading,
            "fractional orders must be market orders": (
                fraction and limit and not self.fractional_limits
            ),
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
        order = {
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
            "order_class": "",
            "order_type": body["type"],
            "limit_price": limit and str(limit),
            "extended_hours": False,
        }
        return 200, dict(self.accept(client_id, order))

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
        if self.ask_to_cancel(order["client_order_id"]):
            return 204, None
        return 422, {"code": 42210000, "message": f"order is already {order['status']}"}

    def _activities(self, query):
        rows = [row for row in self.activities if row.get("date", "9") > query["after"]]
        rows = [row for row in rows if row["id"] > query.get("page_token", "")]
        return rows[: min(int(query.get("page_size", 100)), 100)]

    def on_fill(self, order, lot, price):
        fill = {"activity_type": "FILL", "qty": str(lot), "price": str(price)}
        self.activities.append(fill | {"id": f"{len(self.activities):017}::{order['id']}"})

    def _account(self):
        return {
            **dict.fromkeys(("pattern_day_trader", "trading_blocked", "account_blocked"), False),
            "id": str(uuid.UUID(int=1)),
            "account_number": self.number,
            "status": self.status,
            "currency": "USD",
            "cash": f"{self.cash:.2f}",
            "buying_power": f"{self.buying_power:.2f}",
            "equity": f"{self.equity:.2f}",
            "short_market_value": f"{self.worth(-1):.2f}",
            "multiplier": "2",
            "shorting_enabled": self.shorting_enabled,
        }

    def answer(self, method, path, query, body):
        name = path.rpartition("/")[2]
        if method == "POST":
            self.arrive()
            return self.place(body)
        if method == "DELETE":
            return self._cancel(name)
        if name == "account":
            return 200, self._account()
        if name == "configurations":
            return 200, {"fractional_trading": self.fractional_trading, "no_shorting": False}
        if name == "activities":
            return 200, self._activities(query)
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
            borrow = "hard_to_borrow" if name in self.hard_to_borrow else "easy_to_borrow"
            asset = {"symbol": name, "tradable": True, "fractionable": not whole}
            return 200, asset | {"shortable": True, "borrow_status": borrow}
        if name == "orders":
            self.tick()
            return 200, self._list(query)
        if query.get("client_order_id") in self.orders:
            return 200, self._view(query["client_order_id"])
        # A late order arrives just after a look-up has missed it.
        self.arrive()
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
        with account.lock:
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
        if kind != "reset" and account.announces_silence:
            return self.reply(SILENCE, "")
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
