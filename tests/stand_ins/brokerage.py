"""The account behind both brokers' stand-ins: cash, positions, and orders that fill as planned.

Like a real one it has margin, so it stops no overdraft of ours.
"""

import threading
import uuid
from collections import Counter
from datetime import UTC, datetime
from decimal import Decimal

ENDED = ("filled", "canceled", "expired", "rejected", "replaced")
SILENCE = 599


def exact(number):
    return Decimal(str(number))


class Brokerage:
    """`plan(order)` gives an order's future, one step each time that orders are read.

    A step is a share of the order to have filled, (share, price), or a status. `on_cancel(order)`
    gives its future once a cancel is asked for. Orders are dicts with Alpaca's keys and statuses.
    If it `announces_silence`, it sends the code SILENCE where it would leave a client waiting.
    """

    def __init__(self, cash=100_000, prices=None, now=lambda: datetime.now(UTC)):
        self.cash = self.lowest_cash = exact(cash)
        self.prices, self.now, self.market_open = dict(prices or {}), now, True
        self.positions, self.orders, self.requests, self.activities = Counter(), {}, [], []
        self.whole_only, self.unknown, self.refuse, self.hard_to_borrow = set(), set(), set(), set()
        self.plan = lambda order: [1]
        self.on_cancel = lambda order: ["canceled"]
        self.lock, self.announces_silence = threading.RLock(), False
        self._future, self._past, self._value, self._late = {}, {}, Counter(), []

    @property
    def held(self):
        return {symbol: float(shares) for symbol, shares in self.positions.items() if shares}

    def worth(self, side):
        """What the long positions are worth if `side` is 1, or the short ones if it is -1."""
        values = (x * exact(self.prices.get(name, 1)) for name, x in self.positions.items())
        return sum(value for value in values if value * side > 0)

    @property
    def equity(self):
        return self.cash + self.worth(1) + self.worth(-1)

    @property
    def buying_power(self):
        return max(2 * self.equity - self.worth(1) + self.worth(-1), 0)

    def post(self, kind, cash, symbol=None, **more):
        """Move cash with no trade. `kind` is one of Alpaca's types of activity."""
        self.cash += exact(cash)
        row = {"activity_type": kind, "net_amount": str(cash), "status": "executed"}
        row |= {"id": f"{len(self.activities):017}::{uuid.uuid4()}", "date": f"{self.now():%F}"}
        self.activities.append(row | ({"symbol": symbol} if symbol else {}) | more)

    def close_day(self):
        with self.lock:
            self.arrive()
            for order in self.orders.values():
                if order["status"] not in ENDED:
                    order["status"] = "expired"

    def accept(self, key, order):
        self.orders[key] = order | {"filled_qty": "0", "status": "accepted"}
        self._future[key], self._past[key] = (
            list(self.plan(self.orders[key])),
            [dict(self.orders[key])],
        )
        return self.orders[key]

    def ask_to_cancel(self, key):
        if self.orders[key]["status"] in (*ENDED, "pending_cancel"):
            return False
        self.orders[key]["status"] = "pending_cancel"
        self._future[key] = list(self.on_cancel(self.orders[key]))
        return True

    def arrive(self):
        while self._late:
            self.place(self._late.pop())

    def tick(self):
        for key, order in self.orders.items():
            if order["status"] not in ENDED and self._future[key]:
                step = self._future[key].pop(0)
                if isinstance(step, str):
                    order["status"] = step
                else:
                    self._fill(order, *(step if isinstance(step, tuple) else (step, None)))
                self._past[key].append(dict(order))

    def on_fill(self, order, lot, price):
        """For a broker that keeps executions."""

    def _fill(self, order, share, price):
        symbol, side = order["symbol"], 1 if order["side"] == "buy" else -1
        price, quantity = exact(price or self.prices[symbol]), exact(order["qty"])
        whole = symbol in self.whole_only or not quantity % 1
        total = round(quantity * exact(share), 0 if whole else 9)
        lot = total - exact(order["filled_qty"])
        if lot <= 0 or (order["limit_price"] and side * (price - exact(order["limit_price"])) > 0):
            return
        self.positions[symbol] += side * lot
        self.cash -= side * lot * price
        self._value[order["id"]] += lot * price
        order["filled_qty"] = f"{total:f}"
        order["filled_avg_price"] = f"{self._value[order['id']] / total:.9f}"
        order["status"] = "filled" if total == quantity else "partially_filled"
        self.on_fill(order, lot, price)
        self.lowest_cash = min(self.lowest_cash, self.cash)
