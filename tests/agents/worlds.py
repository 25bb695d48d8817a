"""Small made-up worlds for the analysts, and scripted replies."""

import json
from datetime import date

import numpy as np
import pandas as pd

import tarebook as tb
from tarebook.agents.analysts import keyless_views
from tarebook.agents.evidence.archive import Archive, AsOf, close_of
from tarebook.agents.evidence.gather import Gatherer
from tarebook.calendar import get_calendar
from tarebook.market.view import Feed


def prices(symbols, last, days=300, seed=0):
    dates = get_calendar().between("1990-01-01", last)[-days:]
    steps = np.random.default_rng(seed).normal(0, 0.01, (days, len(symbols)))
    return pd.DataFrame(100 * np.exp(steps.cumsum(axis=0)), pd.DatetimeIndex(dates), list(symbols))


def as_of(archive, day, market=None, symbol="A"):
    market = market or tb.load(prices([symbol], day))
    archive = archive if isinstance(archive, Archive) else Archive(archive)
    view = Feed(market).view(int(market.dates.searchsorted(np.datetime64(day))))
    return AsOf(view, archive, market.calendar)


def views(archive, day, market=None, symbol="A"):
    return next(keyless_views(as_of(archive, day, market, symbol), lambda *_: ""))[1]


def texts(opinion):
    return [item.text for item in opinion.evidence]


def gather(workspace, symbols, first, last=None):
    first, last = date.fromisoformat(first), date.fromisoformat(last or first)
    gatherer = Gatherer(workspace, symbols, first, last, close_of(get_calendar(), last))
    gatherer.refresh()
    return gatherer


def data_of(prompt):
    return json.JSONDecoder().raw_decode(prompt.partition("DATA:\n")[2])[0]


def reply(action="hold", score=0.0, cites="T1", text="A scripted claim.", **more):
    claims = [{"text": text, "evidence": [cites]}]
    fields = {"claims": claims, "action": action, "score": score, "confidence": 0.5, "risk": "low"}
    return json.dumps(fields | more)


def citing_the_first(request):
    return reply("buy", 0.4, data_of(request.prompt)["evidence"][0]["id"])
