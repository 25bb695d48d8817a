"""Seeded months of faults on the stand-ins. SOAK_FIRST_SEED, SOAK_SEEDS and SOAK_DAYS run more.

Every official close must equal a plain loop's, on the true prices and the book's own fills, unless
the run that recorded it said that a price was missing or in doubt. A dividend that shows nowhere in
the vendor's reply cannot be known on the day. Closes must then be short by just that cash, and the
first run to be served the dividend must book it and name them.
"""

import gc
import os
import re
import select
import signal
from collections import Counter, defaultdict
from time import monotonic
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from tarebook.calendar import get_calendar
from tarebook.shadow.day import CORRECTION, HOLE, OUTAGE, SPREAD, SUSPECT, TEXT
from tarebook.shadow.live import BEFORE_CLOSE
from tests.markets import long, trading_days
from tests.shadow.books import frame, move, query, said, without, write
from tests.shadow.children import start, wait

FIRST = int(os.environ.get("SOAK_FIRST_SEED", 0))
SEEDS = range(FIRST, FIRST + int(os.environ.get("SOAK_SEEDS", 3)))
DAYS, HISTORY, SYMBOLS = int(os.environ.get("SOAK_DAYS", 30)), 30, ["A", "B", "C"]
SPEC = f"""symbols = {SYMBOLS}
every = "week"
shadow = true
cost_bps = 5
cash_rate = 0
[[sleeve]]
rule = "equal_weight"
"""
# The share of days on which the laptop is awake, by seed. Odd seeds have Alpaca's quotes too.
AWAKE = [1, 0.4, *[0.2] * 4, *[0.12] * 15]
FAULTS_A_DAY, DIVIDENDS_OMITTED = 0.3, 0.5
PASSING = ["withdrawn", "false split", "false dividend", "quote", "hole", "outage", "down", "kill"]
# The dividend is not listed. The adjusted close shows the first kind, and nothing the second.
OMISSIONS = UNLISTED, HIDDEN = "unlisted dividend", "hidden dividend"
# Nothing else that needs attention excuses a wrong NAV: not a missed day, nor a doubted action.
EXCUSES = {HOLE, OUTAGE, SUSPECT, TEXT}
# The last days have no faults and no sleep, so that all must have come right by the end.
CALM_DAYS = 2
BOOKED = "SELECT date FROM actions WHERE symbol = ?"
SPREADS = """SELECT (SELECT min(date) FROM closes WHERE cycle = actions.cycle), cash
    FROM actions WHERE reason = ?"""


class Fault(NamedTuple):
    """It concerns `symbol` on `day`, and lasts until the day numbered `ends`."""

    kind: str = ""
    symbol: str = ""
    day: str = ""
    ends: int = 0


class Cycle(NamedTuple):
    """A good run, the closes that it recorded and what it said."""

    fault: Fault
    closes: dict[str, float]
    result: dict


def true_prices(rng):
    days, columns = HISTORY + DAYS, {}
    for symbol in SYMBOLS:
        split = np.where(rng.random(days) < 0.01, rng.choice([2, 4, 0.5], days), 1)
        paid = np.where((rng.random(days) < 0.03) & (split == 1), 0.01, 0)
        close = 100 * np.cumprod(np.exp(rng.normal(0, 0.01, days)) * (1 - paid) / split)
        columns[symbol] = {"close": close, "dividend": close * paid / (1 - paid), "split": split}
    return long("2024-01-02", **columns).assign(unlisted=0.0)


def draw_faults(rng, truth, dates):
    """Each day's fault. They come one at a time, and each lasts a few days."""
    paying = truth[(truth.dividend > 0) & (truth.symbol != "C")]
    payers = dict(zip(paying.date.astype(str), paying.symbol, strict=True))
    faults, fault, last = {}, Fault(), len(dates) - CALM_DAYS
    for at in range(HISTORY + 1, last):
        day = dates[at]
        if at > fault.ends and day in payers and rng.random() < DIVIDENDS_OMITTED:
            fault = Fault(str(rng.choice(OMISSIONS)), payers[day], day, at + rng.integers(2, 9))
        elif at > fault.ends and rng.random() < FAULTS_A_DAY:
            kind, symbol = str(rng.choice(PASSING)), str(rng.choice(SYMBOLS[:2]))
            fault = Fault(kind, symbol, dates[at - rng.integers(3)], at + rng.integers(1, 4))
        faults[day] = fault if at < fault.ends else Fault()
    return faults


def restated(table, symbol, day, times):
    before = (table.symbol == symbol) & (table.date < day)
    scale = np.where(before, times, 1)
    return table.assign(close=table.close * scale, dividend=table.dividend * scale)


def with_fault(table, fault, unseen):
    """The vendor's table. It withdraws no dividend of a day that is `unseen` by the book."""
    kind, symbol, day, _ = fault
    if kind in ("", "quote", "outage", "down", "kill"):
        return table
    rows = table[(table.symbol == symbol) & (table.date <= day)]
    if kind in OMISSIONS:
        unlisted = rows.dividend.iloc[-1] * (kind == UNLISTED)
        return move(table, symbol, day, dividend=0, unlisted=unlisted)
    acted = rows[(rows.split != 1) | ((rows.dividend > 0) & ~rows.date.isin(unseen))]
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
    if kind == "hole" and rows.split.iloc[-1] == 1:
        return without(table, symbol, day)
    return table


def by_date(table):
    rows = defaultdict(list)
    for row in table.itertuples():
        rows[row.date].append(row)
    return rows


def plain_loop(truth, book, payouts):
    """NAV by date, and the dividends by symbol and date.

    A delisted share keeps its last price until the day that its cash is entered.
    """
    rows, fills = by_date(truth.astype({"date": str})), by_date(frame(book, "fills"))
    # A later run books a fill's measured spread on the first close that it records.
    spreads = Counter()
    for date, cash in query(book, SPREADS, SPREAD):
        spreads[date] += cash
    cash, shares, marks, navs, dividends = 100_000.0, Counter(), {}, {}, {}
    for date, today in sorted(rows.items()):
        for row in today:
            dividends[row.symbol, date] = shares[row.symbol] * row.dividend
            cash += dividends[row.symbol, date]
            shares[row.symbol] *= row.split
            marks[row.symbol] = row.close
        for symbol, (day, per_share) in payouts.items():
            cash += shares.pop(symbol, 0) * per_share if day == date else 0
        for fill in fills[date]:
            shares[fill.symbol] += fill.quantity
            cash -= fill.quantity * fill.price + fill.cost
        cash += spreads[date]
        navs[date] = cash + sum(held * marks[symbol] for symbol, held in shares.items())
    return navs, dividends


def check_closes(cycles, navs, dividends):
    """How many closes were right, wrong and flagged at once, or short of a hidden dividend."""
    counts, short = Counter(), {}
    for fault, closes, result in cycles:
        excused = EXCUSES & set(said(result))
        notices = [x for x in result["concerns"] if x["code"] == CORRECTION]
        for omitted in [x for x in short if x != fault]:
            advice = " ".join(x["advice"] for x in notices if omitted.day in x["text"])
            named = re.search(rf"closes from {omitted.day} to (\S+)", advice)
            if named and named[1] >= short[omitted][-1]:
                counts["closes named by a later correction"] += len(short.pop(omitted))
            else:
                assert excused, f"{omitted} was listed, and the book did not say what it affects"
        for date, nav in closes.items():
            if nav == approx(navs[date], rel=1e-6):
                counts["closes right"] += 1
            elif fault.kind == HIDDEN and not excused:
                assert nav == approx(navs[date] - dividends[fault.symbol, fault.day], rel=1e-6)
                assert date >= fault.day
                short.setdefault(fault, []).append(date)
            else:
                assert excused, f"The NAV of {date} is {nav}, not {navs[date]}. {fault}"
                counts["closes wrong and flagged"] += 1
    assert not short
    assert nav == approx(navs[date], rel=1e-6)
    return counts


@pytest.fixture(scope="module")
def totals():
    counts = Counter()
    # The collector need not walk all that is imported, again and again.
    gc.freeze()
    yield counts
    gc.unfreeze()
    print(f"\nSeeds {SEEDS[0]} to {SEEDS[-1]}, in all:", dict(sorted(counts.items())))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_nav_is_right_or_the_book_says_that_it_needs_attention(
    seed, freeze, cycle, command, yahoo, set_clock, book, request, totals
):
    rng, seen, calendar = np.random.default_rng(seed), Counter(days=DAYS), get_calendar()
    truth, dates = true_prices(rng), trading_days(HISTORY + DAYS, "2024-01-02").strftime("%Y-%m-%d")
    renamed_on, delisted_on = rng.choice(range(HISTORY + 2, HISTORY + DAYS - 8), 2).tolist()
    truth = without(truth, "C", dates[delisted_on], "2100")
    payout = round(truth[truth.symbol == "C"].close.iloc[-1] * 1.1, 2)
    truth.drop(columns="unlisted").to_parquet("prices.parquet")
    set_clock(f"{dates[HISTORY - 1]} 18:00")
    freeze(SPEC)
    alpaca = request.getfixturevalue("alpaca_data") if seed % 2 else None
    faults, awake = (
        draw_faults(rng, truth, dates),
        rng.random(len(dates)) < AWAKE[seed % len(AWAKE)],
    )
    awake[HISTORY] = awake[-CALM_DAYS:] = True
    closes = truth.astype({"date": str}).set_index(["date", "symbol"]).close.to_dict()
    cycles, met, payouts, last_close, served, took = [], set(), {}, dates[0], None, 0
    confirmed = []
    for at in (at for at in range(HISTORY, len(dates)) if awake[at]):
        day, tickers = dates[at], {"A": "AA"} if at >= renamed_on else {}
        fault = faults.get(day, Fault())
        met.add(fault)
        if served != (served := (fault, tickers)):
            yahoo.tables.clear()
            booked = query(book, BOOKED, fault.symbol) if cycles else []
            unseen = pd.to_datetime(dates.difference([date for (date,) in booked]))
            # A hole would bring back the stored bar, and so hide its dividend for longer.
            prolongs = fault.kind == "hole" and any(x[:3] == (HIDDEN, *fault[1:3]) for x in met)
            yahoo.serve(truth if prolongs else with_fault(truth, fault, unseen))
            yahoo.tables = {tickers.get(name, name): rows for name, rows in yahoo.tables.items()}
        yahoo.down, yahoo.last = fault.kind == "down", {}
        yahoo.fail("B", times=None if fault.kind == "outage" else 0)
        for symbol in (x for x in SYMBOLS if (day, x) in closes):
            ticker, is_bad = tickers.get(symbol, symbol), fault[:2] == ("quote", symbol)
            price = closes[day, symbol] * (rng.choice([0.58, 1.3]) if is_bad else 1)
            if alpaca:
                alpaca.quote(ticker, price * 0.9995, price * 1.0005)
            elif is_bad:
                yahoo.last[ticker] = price, due_at(calendar, day)
        # The user reads the webhook, and enters each event two days after it.
        events = ['renamed."A" = "AA"'] * (at >= renamed_on + 2)
        events += [f"delisted.C = {payout}"] * (at >= delisted_on + 2)
        write("research/events.toml", "\n".join(events + confirmed))
        set_clock(due_at(calendar, day))
        if fault.kind == "kill":
            child = start("shadow --no-report")
            select.select([], [], [], rng.uniform(0, 1.5 * took))
            os.kill(child, signal.SIGKILL)
            seen["cycles killed"] += wait(child) == -signal.SIGKILL
        began = monotonic()
        done = command("shadow", "--no-report", "--json")
        took = max(monotonic() - began, took / 2)
        seen["cycles"] += 1
        if done.code:
            seen["cycles refused"] += 1
            assert command("status", "--check").code == 1
            # Alpaca goes on giving the delisted name's last quote, which may put its cash in doubt.
            confirmed = re.findall(r'real_moves."C" = [\d-]+', done.err)[:1] or confirmed
            continue
        if at >= delisted_on + 2:
            payouts.setdefault("C", (day, payout))
        new = dict(query(book, "SELECT date, nav FROM closes WHERE date > ?", last_close))
        cycles.append(Cycle(fault, new, done.json))
        last_close = max(new, default=last_close)
    seen += check_closes(cycles, *plain_loop(truth, book, payouts))
    seen += Counter(f"faults: {fault.kind}" for fault in met if fault.kind)
    assert last_close == dates[-2]
    assert seen["closes right"] > DAYS / 2
    assert command("replay").code == 0
    totals += seen + Counter(books=1)
    print(f"\nSeed {seed}:", dict(sorted(seen.items())))


def due_at(calendar, day):
    """When the day's cycle opens, in New York's time."""
    return (calendar.close_time(day) - BEFORE_CLOSE).tz_convert(calendar.zone).tz_localize(None)
