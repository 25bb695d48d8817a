"""Enter results in the trial ledger, and find the other trials that bear on one."""

import hashlib
import inspect
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from tarebook import metrics
from tarebook.harness.run import Run
from tarebook.harness.tape import Tape
from tarebook.sleeves.strategy import Sleeve, name_of
from tarebook.workspace.identity import digest
from tarebook.workspace.trials import current_ledger

if TYPE_CHECKING:
    from tarebook.workspace.trial_ledger import Ground, Trial

# Long enough for the name of a model's series, by which the ledger knows that it was backtested.
MAX_SHOWN_CHARACTERS = 200
# All that is kept of a variant: its daily returns, and a few measures that they do not tell.
Outcome = tuple[np.ndarray, dict[str, float]]


def other_trials(result: Any) -> Iterator[np.ndarray] | None:
    """What else was tried on a run's or sweep's symbols and dates. None without a ledger.

    In blocks, of which each column is a trial's return less its own benchmark's, and zero
    outside its own dates.
    """
    if (ledger := current_ledger()) is None:
        return None
    own = {_checksum(column) for column in np.atleast_2d(result.returns.to_numpy().T)}
    ground = ground_of(result)
    untested = _luck_of(ledger.untested_series(ground), ground.days)
    return chain(ledger.active_returns(ground, own), untested)


def _luck_of(series: list[dict[str, str]], days: np.ndarray) -> Iterator[np.ndarray]:
    """Scores can be read and dropped with no backtest, and so with no returns to count.

    Each such series counts as noise with no lead on its own dates: one more independent try.
    """
    dice = np.random.default_rng(0)
    for one in series:
        scored = (days >= np.datetime64(one["first_day"])) & (
            days <= np.datetime64(one["last_day"])
        )
        noise = dice.standard_normal(len(days)) * scored
        noise -= scored * noise.sum() / max(scored.sum(), 1)
        yield noise[:, None]


def record_run(run: Run, code: str, *, opened: bool) -> None:
    if ledger := current_ledger():
        ground = ground_of(run)
        trial = as_trial(ground, run.sleeves, run.tape, code, opened, outcome_of(run))
        ledger.record(ground, {run.name: trial})


def code_of(sleeves: Sequence[Sleeve]) -> str:
    """Taken before the rules run, and only where there is a ledger to enter it in."""
    return digest([sleeve.rule for sleeve in sleeves]) if current_ledger() else ""


def outcome_of(run: Run) -> Outcome:
    """The measures are turnover, and the dollars of orders that were refused or left unfilled."""
    record = run.record
    cut = {
        name: float(abs(cuts.quantity * cuts.price).sum())
        for name, cuts in (("refused", record.log.refused), ("unfilled", record.log.unfilled))
    }
    return metrics.daily_returns(record.nav), {"turnover": run.measures()["turnover"], **cut}


def ground_of(result: Any) -> "Ground":
    from tarebook.workspace.trial_ledger import Ground

    market, benchmark = result.market, result.benchmark_returns.to_numpy()
    key, days = digest((market.fingerprint, benchmark)), market.dates[-len(benchmark) :]
    about = (market.fingerprint, market.source, market.simulated, market.symbols)
    return Ground(key, *about, days, benchmark)


def as_trial(
    ground: "Ground",
    sleeves: Sequence[Sleeve],
    tape: Tape,
    code: str,
    opened: bool,
    outcome: Outcome,
) -> "Trial":
    """A trial is its rules, parameters, data and returns.

    So an edit that changes no result is not a new trial, and a result that changes for a reason
    that the code does not show, such as a file or a random draw, is one.
    """
    from tarebook.workspace.trial_ledger import Trial

    (returns, measures), settings = outcome, tape.settings
    name, checksum = name_of(sleeves), _checksum(returns)
    key = digest((ground.key, name, [_chosen(sleeve) for sleeve in sleeves], checksum))
    params = {
        f"{number}.{parameter}" if len(sleeves) > 1 else parameter: shown(value)
        for number, sleeve in enumerate(sleeves, 1)
        for parameter, value in sleeve.params.items()
    }
    terms = {name: shown(getattr(settings, name)) for name in ("every", "cost_bps", "fill")}
    terms |= {name: limit for name, limit in asdict(settings.limits).items() if limit is not None}
    terms["every"] = terms["every"] or settings.schedule
    texts = json.dumps(params), json.dumps(terms)
    lead = metrics.lead(returns - ground.benchmark, tape.market.days_per_year)["active_return"]
    return Trial(
        key, name, code, *texts, opened, measures | {"active_return": lead}, checksum, returns
    )


def shown(value: Any) -> Any:
    """A parameter as a listing has it: itself if it is plain, and otherwise a short text."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, int | float | None):
        return value
    text = str(getattr(value, "__name__", value))
    return text if len(text) <= MAX_SHOWN_CHARACTERS and "\n" not in text else type(value).__name__


def _chosen(sleeve: Sleeve) -> list[tuple[str, str]]:
    """The parameters that are not at their defaults: passing a default makes no new trial."""
    known = inspect.signature(sleeve.rule).parameters
    given = ((name, digest(value)) for name, value in sorted(sleeve.params.items()))
    return [(x, code) for x, code in given if x not in known or code != digest(known[x].default)]


def _checksum(returns: np.ndarray) -> str:
    return hashlib.sha256(returns.tobytes()).hexdigest()
