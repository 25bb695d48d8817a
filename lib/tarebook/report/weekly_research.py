"""The week's studies and trials, and what each spec has shown so far."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from tarebook.data.specs import load_plan
from tarebook.errors import TarebookError
from tarebook.harness.study import earned
from tarebook.report.week import Week
from tarebook.verdict.verdict import BEATS
from tarebook.workspace.folders import Workspace
from tarebook.workspace.frozen import changes, read_frozen
from tarebook.workspace.trial_ledger import Ledger


class Claim(NamedTuple):
    """The hypothesis is the user's own text, so it is kept apart from what was computed."""

    finding: str
    hypothesis: str = ""

    def __str__(self) -> str:
        return f"{self.finding} Hypothesis: {self.hypothesis}" if self.hypothesis else self.finding


@dataclass
class Research:
    """`activity` is the week's. `supported` and `unproven` are as the specs stand today."""

    activity: list[str]
    supported: list[Claim]
    unproven: list[Claim]


def read_research(workspace: Workspace, week: Week) -> Research:
    ledger = Ledger.of(workspace)
    research = Research(list(_activity(ledger, week)), [], [])
    for path in workspace.spec_paths:
        try:
            plan = load_plan(path)
            frozen = read_frozen(plan.file)
        except TarebookError as error:
            research.unproven.append(Claim(f"{path.stem} cannot be read: {error}"))
            continue
        state, study = "not frozen", earned(ledger, plan)
        if frozen and changes(frozen.pins, plan):
            state = f"changed since it was frozen on {frozen.frozen_on}"
        elif frozen:
            state, study = f"frozen on {frozen.frozen_on}", study or frozen.study
        found = _finding(study) if study else "There is no study of it as it stands."
        beats = study and study["verdict"] == BEATS and not study["simulated"]
        claim = Claim(f"{path.stem} ({state}): {found}", plan.file.spec.hypothesis)
        (research.supported if beats else research.unproven).append(claim)
    return research


def _finding(study: dict[str, Any]) -> str:
    return " ".join([study["answer"], f"Data: {study['data']}.", *study["stamps"]])


def _activity(ledger: Ledger, week: Week) -> Iterator[str]:
    if not (ledger.path.exists() or ledger.record.exists()):
        yield "No trial or study has been recorded."
        return
    new, total, studies, openings = ledger.activity(week.first, week.last)
    tried = [one["recorded_at"] for one in ledger.untested_series()]
    new += sum(at in week for at in tried)
    total += sum(at[:10] <= week.last for at in tried)
    yield f"Trials: {new:,} new this week, {total:,} by its end. Studies: {len(studies):,}."
    for day, spec, result in studies:
        yield f"{day}: {json.loads(result)['answer'] if result else f'{spec} did not finish.'}"
    for day, rule in openings:
        yield f"{day}: a holdout was opened for {rule}."
