"""Enter results in the trial ledger, resume a sweep, and find the other trials that bear on one."""

import inspect
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeVar
from uuid import uuid4
from weakref import WeakValueDictionary

import numpy as np
import pandas as pd

from tarebook import metrics
from tarebook.calendar import TRADING_DAYS_PER_YEAR, rows_per_year
from tarebook.errors import Interrupted, TarebookError
from tarebook.harness.results.run import Run
from tarebook.harness.tape import Tape
from tarebook.market.market import Market
from tarebook.sleeves.strategy import Sleeve, name_of
from tarebook.workspace.code.identity import digest
from tarebook.workspace.code.version import source_hash
from tarebook.workspace.ledger.record import KEY_CHARACTERS, Entry, Names, Scope, Trial
from tarebook.workspace.trials import current_ledger

if TYPE_CHECKING:
    from tarebook.harness.grid import Grid
    from tarebook.workspace.ledger.trial_ledger import Ledger, OtherTrials

# Long enough for the name of a model's series, by which the ledger knows that it was backtested.
MAX_SHOWN_CHARACTERS = 200
# The most work that a killed process can lose.
SAVE_SECONDS = 1.0
# If a rule reads outside data, a resumed sweep reruns this many days of each saved variant.
PROBE_DAYS = 63
# Every table of returns from another tool counts as a trial of this one rule.
TABLE = "returns table"
# Two columns of prices are one symbol if a January's daily returns agree to this many decimals.
PRINT_DECIMALS = 5
MIN_PRINT_MOVES = 10
_PRINT_MODULUS = 2**37 - 25
_DAY_WEIGHTS = np.array([pow(48271, day, _PRINT_MODULUS) for day in range(32)])
# The record is committed, so a parameter that holds a key or a password is kept out of it.
HIDDEN, MIN_SECRET_CHARACTERS = "(hidden)", 8
_SECRET_VARIABLE = re.compile(r"(KEY|SECRET|TOKEN|PASSWORD)(_ID)?$", re.IGNORECASE)
# A short token is more likely a coin, such as BTC-USDT.
_SECRET_TEXT = re.compile(
    r"(api.?key|secret\w*|password)\W*[=:].{8}|token\W*[=:]\W*[^\s,]{12}|://[^/]*@", re.IGNORECASE
)
# All that is kept of a variant: its daily returns, and a few measures that they do not tell.
Outcome = tuple[np.ndarray, dict[str, float]]
Result = TypeVar("Result")
# The recorded runs and sweeps that are still in memory, by their ids.
RECORDED: WeakValueDictionary[int, Any] = WeakValueDictionary()


class Recorder:
    """Enters trials in `ledger`, if any. Make it first, as running can change the rules' hash."""

    def __init__(self, ledger: "Ledger | None", sleeves: Sequence[Sleeve], opened: bool) -> None:
        self.ledger, self.opened = ledger, opened
        self.code = digest([sleeve.rule for sleeve in sleeves])[:KEY_CHARACTERS] if ledger else ""

    def add_run(self, run: Run) -> None:
        if self.ledger:
            self._record(self.ledger, run, [(run.sleeves, outcome_of(run))])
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
            given = [replace(sleeve, rule=self.code) for sleeve in grid.sleeves]
            inputs = (source_hash(), given, grid.values, first.market, first.settings, outcome[0])
            self._unfinished = self.ledger.path.parent / "unfinished" / digest(inputs)
            earlier = dict(_read_unfinished(self._unfinished, grid, first))
        earlier[label] = outcome
        self._done = len(earlier)
        try:
            yield earlier.items()
        except BaseException as stop:
            self._save()
            if not isinstance(stop, KeyboardInterrupt):
                raise
            kept = " They count as trials, and running it again resumes." if self.ledger else ""
            done = f"{self._done:,} of {len(grid.variants):,} variants"
            raise Interrupted(f"The sweep stopped after {done}.{kept}") from None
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
        variants = [(self._grid.sleeves_of(label), x) for label, x in self._unsaved.items()]
        self._record(self.ledger, self._first, variants)
        if finished:
            shutil.rmtree(self._unfinished, ignore_errors=True)
        elif self._unsaved:
            _write_unfinished(self._unfinished, self._unsaved)
        self._unsaved, self._saved_at = {}, monotonic()

    def _record(
        self, ledger: "Ledger", run: Run, variants: Iterable[tuple[Sequence[Sleeve], Outcome]]
    ) -> None:
        """Enter variants that share the rule, days, settings and benchmark of `run`."""
        scope, settings = _scope(run.benchmark_returns, run.market, run.sleeves), run.settings
        terms = {"every": settings.schedule, "cost_bps": settings.cost_bps, "fill": settings.fill}
        terms |= {"benchmark": run.benchmark_name} if settings.benchmark else {}
        terms |= {name: x for name, x in asdict(settings.limits).items() if x is not None}
        facts: Entry = {"rule": run.name, "code": self.code, "opened": self.opened}
        facts["lineage"] = [*_rule_names(run.sleeves), self.code]
        facts["settings"] = {name: shown(value) for name, value in terms.items()}
        trials = []
        for sleeves, (returns, measures) in variants:
            params, chosen = _parameters(sleeves)
            lead = float((returns - scope.benchmark).mean() * run.market.days_per_year)
            own = {"params": params, "measures": measures | {"active_return": lead}}
            trials.append(Trial(facts | own, chosen, returns))
        ledger.record_trials(scope, trials)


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
    per_year, judged = market.days_per_year if market else periods_per_year(table.index), []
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
    return metrics.daily_returns(record.nav), {"turnover": run.turnover, **cut}


def names_of(market: Market, sleeves: Sequence[Sleeve] = ()) -> Names:
    """The symbols that may be held, with a hash of each one's first and last January of returns.

    The hashes identify the same prices under another name, so renaming does not shed trials.
    """
    named = {name for sleeve in sleeves for name in sleeve.symbols or market.symbols}
    columns = np.flatnonzero([not sleeves or name in named for name in market.symbols])
    symbols, index = [market.symbols[column] for column in columns], market.index
    rows = np.flatnonzero((index.month[1:] == 1) & (index.month[:-1] == 1)) + 1
    if not len(rows):
        return Names(symbols, market.simulated)
    with np.errstate(all="ignore"):
        moves = market.close[np.ix_(rows, columns)] / market.close[np.ix_(rows - 1, columns)] - 1
    moves = np.rint(np.nan_to_num(moves, posinf=0) * 10**PRINT_DECIMALS).astype(np.int64)
    years = np.unique(index.year[rows], return_index=True)[1]
    hashes = np.add.reduceat(moves * _DAY_WEIGHTS[index.day[rows], None], years) % _PRINT_MODULUS
    telling = np.add.reduceat(moves != 0, years, dtype=int) >= MIN_PRINT_MOVES
    count = telling.cumsum(axis=0)
    at_an_end = telling & ((count == 1) | (count == count[-1]))
    return Names(symbols, market.simulated, np.unique(hashes[at_an_end]).tolist())


def shown(value: Any, name: str = "") -> Any:
    """A parameter as a label or the record has it: in brief, and hidden if it is a secret."""
    brief = _in_brief(value)
    return HIDDEN if isinstance(brief, str) and _is_secret(name, brief) else brief


def _in_brief(value: Any) -> Any:
    """Itself if it is plain, and otherwise a short text."""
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


def periods_per_year(index: pd.Index) -> int:
    dated = isinstance(index, pd.DatetimeIndex)
    return rows_per_year(index.to_numpy("datetime64[D]")) if dated else TRADING_DAYS_PER_YEAR


def _rule_names(sleeves: Sequence[Sleeve]) -> list[str]:
    """Lambdas all have one name, so only their code tells them apart."""
    names = (replace(sleeve, label="").name for sleeve in sleeves)
    return [name for name in names if name != "<lambda>"]


def _parameters(sleeves: Sequence[Sleeve]) -> tuple[dict[str, Any], dict[str, Any]]:
    """All of them, as the record shows them. Then those that tell trials apart: no defaults."""
    params, chosen = {}, {}
    for number, sleeve in enumerate(sleeves, 1):
        declared = inspect.signature(sleeve.rule).parameters
        for name, given in sleeve.params.items():
            label, value = f"{number}.{name}" if len(sleeves) > 1 else name, _in_brief(given)
            params[label] = shown(given, name)
            if name not in declared or value != _in_brief(declared[name].default):
                chosen[label] = value
    return params, chosen


def _is_secret(name: str, text: str) -> bool:
    keys = (os.environ[variable] for variable in filter(_SECRET_VARIABLE.search, os.environ))
    has_a_key = any(len(key) >= MIN_SECRET_CHARACTERS and key in text for key in keys)
    return has_a_key or bool(_SECRET_TEXT.search(f"{name}={text}"))


def _write_unfinished(folder: Path, outcomes: dict[str, Outcome]) -> None:
    """The ledger rounds returns, so a sweep keeps the exact ones until it finishes."""
    from tarebook.workspace.files import replacing

    measures = json.dumps({label: outcome[1] for label, outcome in outcomes.items()})
    with replacing(folder / f"{uuid4().hex}.npz") as scratch, scratch.open("wb") as file:
        np.savez(file, measures=measures, returns=[outcome[0] for outcome in outcomes.values()])


def _read_unfinished(folder: Path, grid: "Grid", first: Run) -> Iterator[tuple[str, Outcome]]:
    for path in folder.glob("*.npz"):
        with np.load(path) as saved:
            measures = json.loads(saved["measures"].item())
            for label, returns in zip(measures, saved["returns"], strict=True):
                # The folder's digest misses any file that the rule reads.
                if not first.later_knowledge or _starts_alike(grid, label, returns, first):
                    yield label, (returns, measures[label])


def _starts_alike(grid: "Grid", label: str, saved: np.ndarray, first: Run) -> bool:
    row, market = first.record.first_row, first.market
    short = Tape(market.until(market.dates[: row + PROBE_DAYS][-1]), first.settings)
    with suppress(TarebookError):
        returns, _ = outcome_of(grid.run(label, short, row))
        return np.array_equal(returns, saved[: len(returns)])
    return False
