"""Freeze a spec, and hold it and its books to what was frozen."""

import json
import re
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout, suppress
from dataclasses import replace
from datetime import date
from functools import partial, wraps
from io import StringIO
from typing import Any

from tarebook import clock
from tarebook.calendar import NYSE, OWN_DATES
from tarebook.data.scores import series_read
from tarebook.data.specs import plan_of
from tarebook.errors import RuleError, TarebookError
from tarebook.harness.backtest import prepare
from tarebook.harness.engine import simulate
from tarebook.harness.freezing import behaviour
from tarebook.harness.freezing.behaviour import MAX_DAYS, RUN_DAYS, first_difference, outline
from tarebook.harness.plan import Plan
from tarebook.harness.results.run import Run
from tarebook.harness.study import earned
from tarebook.market.market import Market
from tarebook.sleeves.signals import SIGNALS
from tarebook.workspace import frozen, release_0_1
from tarebook.workspace.code.version import described, libraries_hash
from tarebook.workspace.files import replacing
from tarebook.workspace.folders import require_workspace
from tarebook.workspace.frozen import Behaviour, Frozen, Pins
from tarebook.workspace.ledger.trial_ledger import Ledger
from tarebook.workspace.spec import SpecFile

DECISIONS_COMPARED = 24
# Fresh processes run under these, to expose a rule that depends on the order of a set.
HASH_SEEDS = ("1", "2")


def freeze(plan: Plan, market: Market, today: date | None = None, *, own: bool = True) -> Frozen:
    """Pin a plan with its verdict so far. Freezing it again, unchanged, updates only that.

    The rules are checked on `market`. Unless that is the spec's `own` data, no verdict comes of it.
    """
    path, old = frozen.frozen_path(plan.file), frozen.read_frozen(plan.file)
    pins = frozen.pins(plan)
    require_repeatable(plan, market, pins.rules)
    ledger = Ledger.of(require_workspace(plan.file.path.parent))
    # Under another version, the same spec may have traded differently.
    study = earned(ledger, plan, market if own else None, described())
    verdict: dict[str, Any] = {
        "verdict": study["verdict"] if study else frozen.NO_STUDY,
        "study": study,
    }
    if old and not (frozen.changes(old.pins, plan) or _drift(plan, old)):
        record = old.model_copy(update=verdict) if study else old
    else:
        record = Frozen(
            name=plan.file.name,
            frozen_on=today or clock.now().astimezone(clock.NEW_YORK).date(),
            data=repr(market),
            fingerprint=market.fingerprint,
            snapshot=market.snapshot,
            pins=pins,
            behaviour=_observe(plan, market),
            **verdict,
        )
    if record != old:
        frozen.write_frozen(record, path)
    return record


def require_frozen(plan: Plan) -> Frozen:
    """The spec's record, unless there is none, or its terms or its behaviour have changed."""
    name, record = plan.file.name, frozen.read_frozen(plan.file)
    if record is None:
        raise TarebookError(f"{name} is not frozen. Run `tarebook freeze {name}` first.")
    anew = f"or run `tarebook freeze {name}` and start a new book"
    if changed := frozen.changes(record.pins, plan):
        raise TarebookError(
            f"{name} has changed since it was frozen on {record.frozen_on}: {', '.join(changed)}. "
            f"Undo the change, {anew}."
        )
    if difference := _drift(plan, record):
        raise TarebookError(
            f"Under {described()}, {name} does not behave as it did when it was frozen on "
            f"{record.frozen_on}. In a short backtest on made-up prices, {difference}. Go back to "
            f"the code and versions that last ran it, {anew}."
        )
    return record


def book_terms(plan: Plan) -> tuple[str, str]:
    """What a new book stores about its spec: a hash that names it, and the terms for `resume`."""
    record = frozen.read_frozen(plan.file)
    is_frozen = record is not None and not frozen.changes(record.pins, plan)
    pins = frozen.pins(plan)
    code = record.digest if record and is_frozen else pins.digest
    return code, json.dumps({"frozen": is_frozen, "pins": pins.model_dump(mode="json")})


def resume(plan: Plan, code: str, terms: str | None) -> Plan:
    """The plan on the defaults that a book began with, unless it is no longer that book's spec.

    `code` and `terms` are from `book_terms`. A book of 0.1 has no terms.
    """
    record = frozen.read_frozen(plan.file)
    if record and record.digest == code:
        then, changed = record.pins, []
    elif terms:
        stored = json.loads(terms)
        then, changed = Pins(**stored["pins"]), ["it was frozen anew"] if stored["frozen"] else []
    else:
        then = frozen.pins_as_of_0_1(plan)
        same = then.digest == code and not (record and record.behaviour)
        changed = [] if same else ["its terms or its rules differ"]
    if changed := frozen.changes(then, plan) or changed:
        raise TarebookError(
            f"This book was started with another spec, or before {plan.file.name} changed: "
            f"{', '.join(changed)}. Undo the change, or start a new book with --restart or, for "
            "a paper book, with `tarebook start-again` on both of its files."
        )
    file = frozen.on_defaults_of(then, plan.file)
    return plan if file is plan.file else plan_of(file)


def _drift(plan: Plan, record: Frozen) -> str | None:
    """How the spec now differs from its frozen behaviour, if at all.

    A private file notes the versions and code with which it last passed, so each is tested once.
    """
    path = require_workspace(plan.file.path.parent).home / "checked" / f"{record.digest}.json"
    # The pins of 0.1 miss a helper that a rule looks up by name. Today's do not.
    version, checked = f"{described()}, libraries {libraries_hash()}, {frozen.pins(plan).rules}", {}
    with suppress(FileNotFoundError, ValueError):
        checked = json.loads(path.read_bytes())
    if checked.get("version") == version:
        return None
    then = record.behaviour or checked.get("behaviour")
    try:
        if then:
            then = Behaviour.model_validate(then)
            difference = first_difference(then.outline, _outline(plan, then))
        else:
            # 0.1 recorded no behaviour. If tarebook still trades as 0.1 did, adopt today's.
            difference = _drift_from_0_1(plan)
            then = plan.symbols and _observe(plan)
    except TarebookError as error:
        difference = f"it now fails. {str(error).rstrip('.')}"
    if difference is None:
        adopted = then.model_dump(mode="json") if then and not record.behaviour else None
        with replacing(path) as scratch:
            scratch.write_text(json.dumps({"version": version, "behaviour": adopted}))
    return difference


def _drift_from_0_1(plan: Plan) -> str | None:
    """Repeat those of 0.1's own backtests that test something which the spec or its rules name."""
    written = plan.file.spec.model_dump_json(
        exclude=frozen.NOT_PINNED, exclude_unset=True, exclude_none=True
    )
    code = (text for walk in frozen.walk_rules(plan.file).values() for text in walk.text)
    named, runs = set(re.findall(r"\w+", " ".join([written, *code]))), behaviour.reference_runs()
    if "SIGNALS" in named and named.isdisjoint(SIGNALS):
        named.update(SIGNALS)
    for name, then in release_0_1.released()["behaviour"].items():
        if name in {"", *named}:
            (rule, keywords), market = runs[name], behaviour.reference_market(name)
            terms = {"cost_bps": release_0_1.released()["spec"]["cost_bps"], **keywords}
            now = _short_run(rule, market, terms)
            if difference := first_difference(then, now):
                return f"which tests {name or 'the view and the book'}, {difference}"
    return None


def _observe(plan: Plan, like: Market | None = None) -> Behaviour:
    """What a plan does on made-up prices, with the symbols and dates of `like` or else its own."""
    spec = plan.file.spec
    dated = like is not None and spec.calendar != OWN_DATES
    scores = like.scores if like else [*series_read(spec), *(spec.scores or ())]
    recipe = Behaviour(
        symbols=list(like.symbols if like else plan.symbols or ()),
        days=min(len(like.dates) + RUN_DAYS, MAX_DAYS) if like else MAX_DAYS,
        last_day=like.dates[-1].item() if like and dated else behaviour.LAST_DAY,
        calendar=spec.calendar if dated else NYSE,
        scores=[name for name in scores if not name.endswith(":new")],
        sectors=dict(like.sectors if like else plan.universe.get("sectors", {})),
    )
    with suppress(TarebookError):
        found = _outline(plan, recipe)
        if any(day["weights"] for day in found.values()):
            return recipe.model_copy(update={"outline": found})
    recipe = recipe.model_copy(update={"by_rules": False})
    return recipe.model_copy(update={"outline": _outline(plan, recipe)})


def _outline(plan: Plan, recipe: Behaviour) -> dict[str, Any]:
    rate = 0 if plan.file.spec.cash_rate == 0 else behaviour.CASH_RATE
    made_from = recipe.model_dump(exclude={"by_rules", "outline"})
    market = behaviour.made_up_market(**made_from, cash_rate=rate)
    # Loaded anew, so that nothing of these prices stays in a cache of the plan's own rules.
    sleeves = [x if recipe.by_rules else x.benchmark() for x in plan_of(plan.file).sleeves]
    return _short_run(sleeves, market, plan.keywords | {"end": None})


def _short_run(rule: Any, market: Market, keywords: Any, start: Any = None) -> dict[str, Any]:
    """The outline of a backtest that is no trial, by default of the last half year."""
    settings = {**keywords, "start": market.dates[-RUN_DAYS] if start is None else start}
    sleeves, tape = prepare(rule, market, settings.pop("params", {}), settings)
    return outline(Run(sleeves, tape, simulate(sleeves, tape, audit=False, frozen=True)))


def require_repeatable(plan: Plan, market: Market, code: dict[str, str]) -> None:
    """Make the last decisions again as a forward book would, each by a newly loaded rule."""
    from joblib.externals.loky import ProcessPoolExecutor

    sleeves, tape = prepare(plan_of(plan.file).sleeves, market, {}, plan.keywords)
    whole = simulate(sleeves, tape)
    rows = [whole.first_row, *whole.scheduled[whole.scheduled > whole.first_row]]
    start = tape.market.dates[rows[-DECISIONS_COMPARED:][0]]
    here = _short_run(sleeves, tape.market, plan.keywords, start)
    with ExitStack() as stack:
        pools = (ProcessPoolExecutor(1, env={"PYTHONHASHSEED": seed}) for seed in HASH_SEEDS)
        job = partial(_decide_afresh, plan.file, tape.market, start)
        answers = [stack.enter_context(pool).submit(job) for pool in pools]
    for answer in answers:
        if cause := answer.exception():
            raise RuleError(f"Nothing was frozen, as the rules fail in a fresh process. {cause}")
        their_code, theirs = answer.result()
        if difference := first_difference(here, theirs):
            what = f"decided differently in a fresh process: {difference}"
        elif their_code != code:
            what = "are built from values that differ in a fresh process"
        else:
            continue
        raise RuleError(
            f"{plan.file.name} was not frozen, as its rules {what}. Each forward day is a "
            "fresh process, so a rule must not keep state outside `memory`, draw unseeded "
            "random numbers, read the clock or depend on the order of a set."
        )


def _decide_afresh(file: SpecFile, market: Market, start: Any) -> tuple[dict, dict]:
    """In a fresh process: the rules' hashes, and their outline. What they print is dropped."""
    with redirect_stdout(StringIO()):
        plan = plan_of(file)
        sleeves = [
            own if own.is_table else replace(own, rule=_reloading(partial(file.rule, written)))
            for own, written in zip(plan.sleeves, file.spec.sleeve, strict=True)
        ]
        return frozen.pins(plan).rules, _short_run(sleeves, market, plan.keywords, start)


def _reloading(load: Callable[[], Any]) -> Any:
    """The rule that `load` gives, loaded anew for each call. A built-in one is only ever itself."""
    rule = load()
    return rule if rule is load() else wraps(rule)(lambda view, **given: load()(view, **given))
