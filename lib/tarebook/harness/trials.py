"""Enter results in the trial ledger, resume a sweep, and find the other trials that bear on one."""

import inspect
import json
import shutil
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeVar
from uuid import uuid4
from weakref import WeakValueDictionary

import numpy as np
import pandas as pd

from tarebook import metrics
from tarebook.calendar import TRADING_DAYS_PER_YEAR
from tarebook.errors import Interrupted
from tarebook.harness.run import Run
from tarebook.market.market import Market
from tarebook.sleeves.strategy import Sleeve, name_of
from tarebook.workspace.identity import digest
from tarebook.workspace.record import KEY_CHARACTERS, Entry, Names, Scope, Trial
from tarebook.workspace.trials import current_ledger
from tarebook.workspace.version import source_hash

if TYPE_CHECKING:
    from tarebook.harness.grid import Grid
    from tarebook.workspace.trial_ledger import Ledger, OtherTrials

# Long enough for the name of a model's series, by which the ledger knows that it was backtested.
MAX_SHOWN_CHARACTERS = 200
# The most work that a killed process can lose.
SAVE_SECONDS = 1.0
# Every table of returns from another tool counts as a trial of this one rule.
TABLE = "returns table"
# Two columns of prices are one symbol if a January's daily returns agree to this many decimals.
PRINT_DECIMALS = 5
MIN_PRINT_MOVES = 10
# All that is kept of a variant: its daily returns, and a few measures that they do not tell.
Outcome = tuple[np.ndarray, dict[str, float]]
Result = TypeVar("Result")
RECORDED: WeakValueDictionary[int, Any] = WeakValueDictionary()


class Recorder:
    """Made before the rules run, as running can change their code's hash. `ledger` may be None."""

    def __init__(self, ledger: "Ledger | None", sleeves: Sequence[Sleeve], opened: bool) -> None:
        self.ledger = ledger
        self.code = digest([sleeve.rule for sleeve in sleeves])[:KEY_CHARACTERS] if ledger else ""
        lineage = [*_rule_names(sleeves), self.code]
        self._facts: Entry = {"code": self.code, "lineage": lineage, "opened": opened}

    def add_run(self, run: Run) -> None:
        if self.ledger:
            scope = _scope(run.benchmark_returns, run.market, run.sleeves)
            trial = self._trial(scope, run, run.sleeves, outcome_of(run))
            self.ledger.record_trials(scope, [trial])
            self.keep(run)

    def keep(self, result: Result) -> Result:
        """Let `tb.judge` know this result by its returns alone, for as long as it is in memory."""
        if self.ledger:
            RECORDED[id(result)] = result
        return result

    @contextmanager
    def sweep(self, grid: "Grid", first: Run) -> Iterator[Iterable[tuple[str, Outcome]]]:
        """Gives the `first` variant, and those that an interrupted sweep ran. Saves on any exit."""
        label, outcome = next(iter(grid.variants)), outcome_of(first)
        self._grid, self._first, self._unsaved = grid, first, {label: outcome}
        earlier, self._saved_at = {}, monotonic()
        if self.ledger:
            self._scope = _scope(first.benchmark_returns, first.market, first.sleeves)
            given = [replace(sleeve, rule=self.code) for sleeve in grid.sleeves]
            # A hash cannot see a file that a rule reads, so the first result is in the key too.
            inputs = (source_hash(), given, grid.values, first.market, first.settings, outcome[0])
            self._unfinished = self.ledger.path.parent / "unfinished" / digest(inputs)
            earlier = dict(_read_unfinished(self._unfinished))
        earlier[label] = outcome
        self._done = len(earlier)
        try:
            yield earlier.items()
        except BaseException as stop:
            self._save()
            if not isinstance(stop, KeyboardInterrupt):
                raise
            kept = " They count as trials, and running it again resumes." if self.ledger else ""
            total = len(grid.variants)
            line = f"The sweep stopped after {self._done:,} of {total:,} variants.{kept}"
            raise Interrupted(line) from None
        self._save(finished=True)

    def add(self, label: str, outcome: Outcome) -> None:
        """One more variant of the open `sweep`."""
        self._done += 1
        if self.ledger:
            self._unsaved[label] = outcome
            if monotonic() > self._saved_at + SAVE_SECONDS:
                self._save()

    def _save(self, *, finished: bool = False) -> None:
        if self.ledger is None:
            return
        trials = (
            self._trial(self._scope, self._first, self._grid.sleeves_of(label), outcome)
            for label, outcome in self._unsaved.items()
        )
        self.ledger.record_trials(self._scope, trials)
        if finished:
            shutil.rmtree(self._unfinished, ignore_errors=True)
        elif self._unsaved:
            _write_unfinished(self._unfinished / f"{uuid4().hex}.npz", self._unsaved)
        self._unsaved, self._saved_at = {}, monotonic()

    def _trial(self, scope: Scope, run: Run, sleeves: Sequence[Sleeve], outcome: Outcome) -> Trial:
        (returns, measures), settings = outcome, run.settings
        params, chosen = _parameters(sleeves)
        terms = {"every": settings.schedule, "cost_bps": settings.cost_bps, "fill": settings.fill}
        terms |= {"benchmark": run.benchmark_name} if settings.benchmark else {}
        terms |= {name: x for name, x in asdict(settings.limits).items() if x is not None}
        lead = float((returns - scope.benchmark).mean() * run.market.days_per_year)
        facts = {"rule": name_of(sleeves), **self._facts}
        facts |= {"params": params, "settings": {name: shown(x) for name, x in terms.items()}}
        return Trial(facts | {"measures": measures | {"active_return": lead}}, chosen, returns)


def other_trials(
    table: pd.DataFrame, benchmark: pd.Series, result: Any = None, market: Market | None = None
) -> "OtherTrials | None":
    """All else that was tried on the same symbols or with the same rule. None without a ledger.

    Judging is trying, so a column that is not yet on record against this benchmark is entered:
    a table from another tool, a slice of a run, or a run against another benchmark.
    """
    if (ledger := current_ledger()) is None:
        return None
    market = result.market if result is not None else market
    sleeves = getattr(getattr(result, "grid", result), "sleeves", ())
    scope = _scope(benchmark, market, sleeves)
    opened = market is not None and any(finding.kind == "holdout" for finding in market.findings)
    facts: Entry = {"rule": name_of(sleeves) or TABLE, "code": "", "settings": {}, "opened": opened}
    facts["lineage"] = _rule_names(sleeves) if sleeves else [TABLE]
    per_year, judged = market.days_per_year if market else _per_year(scope.days), []
    for name, returns in zip(table.columns, table.to_numpy().T, strict=True):
        lead = float((returns - scope.benchmark).mean() * per_year)
        own = {"params": {"judged": shown(name)}, "measures": {"active_return": lead}}
        judged.append(Trial(facts | own, {}, returns))
    return ledger.others(scope, judged)


def outcome_of(run: Run) -> Outcome:
    """The measures are turnover, and the dollars of orders that were refused or left unfilled."""
    record = run.record
    cut = {
        name: float(abs(cuts.quantity * cuts.price).sum())
        for name, cuts in (("refused", record.log.refused), ("unfilled", record.log.unfilled))
    }
    return metrics.daily_returns(record.nav), {"turnover": run.measures()["turnover"], **cut}


def names_of(market: Market, sleeves: Sequence[Sleeve] = ()) -> Names:
    """The symbols that may be held, with a print of each one's first and last January of prices."""
    if sleeves and all(sleeve.symbols for sleeve in sleeves):
        market = market.select((name for x in sleeves for name in x.symbols or ()), trim=False)
    rows = np.flatnonzero(market.index.month == 1)
    prints: dict[int, list[int]] = {}
    for january in np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1):
        closes = market.close[january]
        with np.errstate(all="ignore"):
            moves = np.nan_to_num(closes[1:] / closes[:-1] - 1, posinf=0)
        moves = np.rint(moves.T * 10**PRINT_DECIMALS).astype("<i8", order="C")
        for column in np.flatnonzero(np.count_nonzero(moves, axis=1) >= MIN_PRINT_MOVES):
            prints.setdefault(int(column), [])[1:] = [zlib.crc32(moves[column].data)]
    return Names(market.symbols, market.simulated, sorted(set().union(*prints.values())))


def shown(value: Any) -> Any:
    """A parameter as a listing has it: itself if it is plain, and otherwise a short text."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, int | float | None):
        return value
    text = str(getattr(value, "__name__", value))
    # An address in memory would make each run a new trial.
    is_short = len(text) <= MAX_SHOWN_CHARACTERS and "\n" not in text and " at 0x" not in text
    return text if is_short else type(value).__name__


def _scope(benchmark: pd.Series, market: Market | None, sleeves: Sequence[Sleeve]) -> Scope:
    """A table with no dates has its rows' numbers for days."""
    dated = isinstance(benchmark.index, pd.DatetimeIndex)
    days = np.asarray(benchmark.index if dated else range(len(benchmark))).astype("datetime64[D]")
    if market is None:
        return Scope(Names((), False), "", "a table", days, benchmark.to_numpy())
    names = names_of(market, sleeves)
    return Scope(names, market.fingerprint, market.source, days, benchmark.to_numpy())


def _per_year(days: np.ndarray) -> float:
    spacing = np.diff(days).astype(int).mean() if len(days) > 1 else 1
    return min(365.25 / spacing, TRADING_DAYS_PER_YEAR)


def _rule_names(sleeves: Sequence[Sleeve]) -> list[str]:
    """Lambdas all have one name, so only their code tells them apart."""
    names = (replace(sleeve, label="").name for sleeve in sleeves)
    return [name for name in names if name != "<lambda>"]


def _parameters(sleeves: Sequence[Sleeve]) -> tuple[dict[str, Any], dict[str, Any]]:
    """All that were given, and those not at their defaults: passing a default is no new trial."""
    given, chosen = {}, {}
    for number, sleeve in enumerate(sleeves, 1):
        known = inspect.signature(sleeve.rule).parameters
        for name, value in sleeve.params.items():
            label = f"{number}.{name}" if len(sleeves) > 1 else name
            given[label] = shown(value)
            if name not in known or given[label] != shown(known[name].default):
                chosen[label] = given[label]
    return given, chosen


def _write_unfinished(path: Path, outcomes: dict[str, Outcome]) -> None:
    """The ledger rounds returns, so a sweep keeps the exact ones until it finishes."""
    from tarebook.workspace.files import replacing

    measures = json.dumps({label: outcome[1] for label, outcome in outcomes.items()})
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, measures=measures, returns=[outcome[0] for outcome in outcomes.values()])


def _read_unfinished(folder: Path) -> Iterator[tuple[str, Outcome]]:
    for path in folder.glob("*.npz"):
        with np.load(path) as saved:
            measures = json.loads(saved["measures"].item())
            for label, returns in zip(measures, saved["returns"], strict=True):
                yield label, (returns, measures[label])
