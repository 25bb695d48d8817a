"""Ask the rules again for recorded decisions, and say whether code or data has changed."""

from dataclasses import replace
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

from tarebook.data.scores import series_read, with_scores
from tarebook.data.specs import load_market, load_plan
from tarebook.errors import TarebookError
from tarebook.harness.freeze import book_terms
from tarebook.shadow.live import with_outages
from tarebook.shadow.replay import differences, recorded
from tarebook.shadow.source import Source

_DECISION = {"targets", "orders"}


def redecide(runs: list[dict[str, Any]]) -> tuple[list[str], list[str]]:
    """The targets that differ, and what has changed since they were recorded."""
    found: list[str] = []
    notes: dict[str, None] = {}
    # A workspace that has moved still has the spec under its name.
    plans = cache(lambda spec: load_plan(spec if Path(spec).exists() else Path(spec).stem))
    codes = cache(lambda spec: book_terms(plans(spec))[0])
    source, loaded = None, None
    for run in runs:
        plan, (before, inputs) = plans(run["spec"]), recorded(run)
        window = run["history_first"], run["history_last"]
        if run["data"] is None:
            raise TarebookError(f"The prices of {run['date']} came from no file, so none is kept.")
        if source is None or loaded != (run["data"], window, run["at"]):
            market = load_market(plan, run["data"] or None, offline=True).between(*window)
            if run["at"]:
                # Scores stored since then, even about earlier days, were not there to be read.
                names, at = series_read(plan.file.spec), datetime.fromisoformat(run["at"])
                market = with_scores(replace(market, scores={}), names, made_by=at)
            source = Source(plan, with_outages(market, inputs.delisted))
            loaded = run["data"], window, run["at"]
        if codes(run["spec"]) != run["code"]:
            notes["The code changed: the spec, or its rules, universe or costs."] = None
        if source.history.fingerprint != run["history_sha256"]:
            notes[f"The data changed: {run['source']} has another SHA-256 now."] = None
        again = inputs.model_copy(update={"targets": None, "orders": None, "notes": []})
        source.decide(before, again)
        was, now = (x.model_dump(include=_DECISION) for x in (inputs, again))
        found += differences(f"{run['date']}:", was, now)
    if runs and not notes:
        cause = "; the rule is not repeatable, or a library under it changed" if found else ""
        notes[f"Neither the code nor the data changed{cause}."] = None
    return found, list(notes)
