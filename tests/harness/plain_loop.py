"""The accounting conventions written out one day and one symbol at a time, as an oracle."""

from itertools import groupby
from statistics import median

import exchange_calendars

from tarebook.book.liquidity import WINDOW as VOLUME_WINDOW
from tarebook.book.settings import DEFAULT_VOLUME_CAP
from tarebook.market.actions import DELISTED_AFTER_DAYS


def month_ends(first, last):
    nyse = exchange_calendars.get_calendar("XNYS", start=first, end=f"{last.year + 1}-02-01")
    full = nyse.sessions.difference(nyse.early_closes)
    return {max(days) for _, days in groupby(full, lambda day: (day.year, day.month))}


def undo_split_adjustment(table):
    """As-traded rows from split-adjusted ones, walking back from each symbol's last day."""
    rows, later = table.sort_values("date", ascending=False).to_dict("records"), {}
    for row in rows:
        factor = later.get(row["symbol"], 1.0)
        later[row["symbol"]] = factor * (row["split"] or 1)
        row["close"] *= factor
        row["volume"] /= factor
        row["dividend"] *= later[row["symbol"]]
    return type(table)(rows)


def plain_nav(table, weigh, *, cost_bps, seed):
    """Daily NAV, rebalancing on the second day and each month's last full day.

    `weigh` gets each symbol priced yesterday, with its total-return index so far.
    """
    days = {
        day: {row["symbol"]: row for row in rows.to_dict("records")}
        for day, rows in table.groupby("date")
    }
    dates, last_days = sorted(days), {name: day for day in sorted(days) for name in days[day]}
    rebalances = month_ends(dates[0], dates[-1]) | {dates[1]}
    rate, cash, navs = cost_bps / 10_000, seed, []
    shares, last, unpriced, volumes, indexes = {}, {}, {}, {}, {}
    for yesterday, today in zip([None, *dates], dates, strict=False):
        rows, targets = days[today], None
        if today in rebalances and yesterday is not None:
            targets = weigh({name: indexes[name] for name in days[yesterday]})
        for name, row in rows.items():
            split, dividend = row.get("split") or 1, row.get("dividend", 0)
            cash += shares.get(name, 0) * dividend
            shares[name] = shares.get(name, 0) * split
            growth = (row["close"] * split + dividend) / last[name] if name in last else 1
            indexes.setdefault(name, []).append(indexes[name][-1] * growth if name in last else 1)
            last[name], unpriced[name] = row["close"], 0
            if split != 1:
                volumes[name] = [v and v * split for v in volumes.get(name, [])]
        for name in last.keys() - rows.keys():
            unpriced[name] += 1
            if unpriced[name] == DELISTED_AFTER_DAYS and today > last_days[name]:
                cash, shares[name] = cash + shares[name] * last[name], 0
        if targets is not None:
            nav = cash + sum(shares[name] * last[name] for name in last)
            orders = {}
            for name in rows:
                wanted = targets.get(name, 0) * nav / last[name] - shares[name]
                known = [v for v in volumes.get(name, [])[-VOLUME_WINDOW:] if v is not None]
                cap = DEFAULT_VOLUME_CAP * median(known) if any(known) else float("inf")
                orders[name] = max(-cap, min(cap, wanted))
            cash += sum(-q * last[name] * (1 - rate) for name, q in orders.items() if q < 0)
            needed = sum(q * last[name] * (1 + rate) for name, q in orders.items() if q > 0)
            factor = min(1, cash / needed) if needed else 1
            cash -= needed * factor
            for name, quantity in orders.items():
                shares[name] += quantity * (factor if quantity > 0 else 1)
        for name in last:
            volumes.setdefault(name, []).append(rows[name]["volume"] if name in rows else None)
        navs.append(cash + sum(shares[name] * last[name] for name in last))
    return navs
