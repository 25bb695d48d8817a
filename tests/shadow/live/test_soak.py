"""Seeded months of faults on the stand-ins. Set SOAK_SEEDS and SOAK_DAYS for more.

Every official close must equal a plain loop's, on the true prices and the book's own fills, unless
the run that recorded it said that a price was missing or in doubt.
"""

import os
import select
import signal
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from tarebook.shadow.day import OUTAGE, SUSPECT, TEXT
from tests.markets import long, trading_days
from tests.shadow.books import frame, move, said, without, write
from tests.shadow.children import start, wait

FIRST = int(os.environ.get("SOAK_FIRST_SEED", 0))
SEEDS = range(FIRST, FIRST + int(os.environ.get("SOAK_SEEDS", 2)))
DAYS, HISTORY, SYMBOLS = int(os.environ.get("SOAK_DAYS", 16)), 30, ["A", "B", "C"]
SPEC = f"""symbols = {SYMBOLS}
every = "week"
shadow = true
cost_bps = 5
cash_rate = 0
[[sleeve]]
rule = "equal_weight"
"""
FAULTS_A_DAY = 0.3
# Nothing else that needs attention excuses a wrong NAV: not a missed day, nor a doubted action.
EXCUSES = {OUTAGE, SUSPECT, TEXT}
PASSING = ["withdrawn", "false split", "false dividend", "quote", "hole", "outage", "down", "kill"]


def true_prices(rng):
    days, columns = HISTORY + DAYS, {}
    for symbol in SYMBOLS:
        split = np.where(rng.random(days) < 0.01, rng.choice([2, 4, 0.5], days), 1)
        paid = np.where((rng.random(days) < 0.03) & (split == 1), 0.01, 0)
        close = 100 * np.cumprod(np.exp(rng.normal(0, 0.01, days)) * (1 - paid) / split)
        columns[symbol] = {"close": close, "dividend": close * paid / (1 - paid), "split": split}
    return long("2024-01-02", **columns)


def restated(table, symbol, day, times):
    before = (table.symbol == symbol) & (table.date < day)
    scale = np.where(before, times, 1)
    return table.assign(close=table.close * scale, dividend=table.dividend * scale)


def with_fault(table, kind, symbol, day, last_close):
    """The vendor's table, with a fault that concerns `day`."""
    rows = table[(table.symbol == symbol) & (table.date <= day)]
    # Nothing can notice a small dividend that is missing from the start, so the book has seen it.
    acted = rows[(rows.split != 1) | ((rows.dividend > 0) & (rows.date <= last_close))]
    if kind == "withdrawn" and len(acted):
        day, ratio = acted.date.iloc[-1], acted.split.iloc[-1]
        return move(restated(table, symbol, day, 1 / ratio), symbol, day, split=1, dividend=0)
    quiet = rows.split.iloc[-1] == 1 and not rows.dividend.iloc[-1]
    if kind == "false split" and quiet:
        return move(
            restated(table, symbol, day, 1.1 if symbol == "A" else 1), symbol, day, split=1.1
        )
    if kind == "false dividend" and quiet:
        return move(table, symbol, day, dividend=rows.close.iloc[-1] * 0.1)
    return without(table, symbol, day) if kind == "hole" and rows.split.iloc[-1] == 1 else table


def plain_loop(truth, fills, spread_costs, payouts):
    """NAV by date. A delisted share keeps its last price until the day that its cash is entered."""
    cash, shares, marks, navs = 100_000.0, Counter(), {}, {}
    for date, rows in truth.groupby(truth.date.astype(str)):
        for row in rows.itertuples():
            cash += shares[row.symbol] * row.dividend
            shares[row.symbol] *= row.split
            marks[row.symbol] = row.close
        for symbol, (day, per_share) in payouts.items():
            cash += shares.pop(symbol, 0) * per_share if day == date else 0
        for fill in fills[fills.date == date].itertuples():
            shares[fill.symbol] += fill.quantity
            cash -= fill.quantity * fill.price + fill.cost
        cash += spread_costs.get(date, 0)
        navs[date] = cash + sum(held * marks[symbol] for symbol, held in shares.items())
    return navs


@pytest.mark.parametrize("seed", SEEDS)
def test_the_nav_is_right_or_the_book_says_that_it_needs_attention(
    seed, freeze, cycle, command, yahoo, set_clock, book, request
):
    rng, seen = np.random.default_rng(seed), Counter()
    truth, dates = true_prices(rng), trading_days(HISTORY + DAYS, "2024-01-02").strftime("%Y-%m-%d")
    renamed_on, delisted_on = rng.choice(range(HISTORY + 2, HISTORY + DAYS - 8), 2).tolist()
    truth = without(truth, "C", dates[delisted_on], "2100")
    payout = round(truth[truth.symbol == "C"].close.iloc[-1] * 1.1, 2)
    truth.to_parquet("prices.parquet")
    set_clock(f"{dates[HISTORY - 1]} 18:00")
    freeze(SPEC)
    alpaca = request.getfixturevalue("alpaca_data") if seed % 2 else None
    quiet, payouts, last_close, asleep, ends = [], {}, dates[0], 0, 0
    for at, day in list(enumerate(dates))[HISTORY:]:
        if at > max(ends, HISTORY) and rng.random() < FAULTS_A_DAY:
            kind, symbol = str(rng.choice(PASSING)), str(rng.choice(SYMBOLS[:2]))
            faulty = with_fault(truth, kind, symbol, dates[at - rng.integers(3)], last_close)
            ends = at + rng.integers(1, 4)
            seen[kind] += 1
        table, kinds = (faulty, {kind: symbol}) if at < ends else (truth, {})
        tickers = {"A": "AA"} if at >= renamed_on else {}
        yahoo.tables.clear(), yahoo.last.clear()
        yahoo.serve(table.replace({"symbol": tickers}))
        yahoo.down = "down" in kinds
        yahoo.fail("B", times=None if "outage" in kinds else 0)
        for row in truth[truth.date == day].itertuples():
            ticker = tickers.get(row.symbol, row.symbol)
            price = row.close * (rng.choice([0.58, 1.3]) if kinds.get("quote") == row.symbol else 1)
            if alpaca:
                alpaca.quote(ticker, price * 0.9995, price * 1.0005)
            elif price != row.close:
                yahoo.last[ticker] = price, f"{day} 15:29"
        # The user reads the webhook, and enters each event two days after it.
        events = ['renamed."A" = "AA"'] * (at >= renamed_on + 2)
        write(
            "research/events.toml",
            "\n".join(events + [f"delisted.C = {payout}"] * (at >= delisted_on + 2)),
        )
        asleep = max(asleep - 1, 0) or (at > HISTORY and rng.random() < 0.05) * rng.integers(1, 8)
        if asleep:
            seen["days asleep"] += 1
            continue
        set_clock(
            f"{day} 12:30" if day in ("2024-07-03", "2024-11-29", "2024-12-24") else f"{day} 15:30"
        )
        if "kill" in kinds:
            child = start("shadow --no-report")
            select.select([], [], [], rng.uniform(0, 0.4))
            os.kill(child, signal.SIGKILL)
            wait(child)
        done = command("shadow", "--no-report", "--json")
        seen["cycles"] += 1
        if done.code == 0:
            if at >= delisted_on + 2:
                payouts.setdefault("C", (day, payout))
            closes = frame(book, "closes").date
            excused = EXCUSES & set(said(done.json))
            quiet += [] if excused else closes[closes > last_close].tolist()
            last_close = max(closes, default=last_close)
        else:
            assert command("status", "--check").code == 1
    # A later run books a fill's measured spread on the close before it.
    entries = frame(book, "actions").merge(frame(book, "closes"), on="cycle", suffixes=("_", ""))
    entries = (
        entries[entries.reason == "spread"].sort_values("date").drop_duplicates(["cycle", "symbol"])
    )
    navs = plain_loop(truth, frame(book, "fills"), entries.groupby("date").cash.sum(), payouts)
    recorded = frame(book, "closes").set_index("date").nav
    pd.testing.assert_series_equal(
        recorded[quiet], pd.Series(navs)[quiet], check_names=False, rtol=1e-6
    )
    assert len(quiet) > DAYS / 5
    assert command("replay").code == 0
    print(seed, dict(seen), f"{len(quiet)} of {len(recorded)} closes were checked")
