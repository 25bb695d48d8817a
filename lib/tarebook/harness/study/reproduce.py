"""Run a recorded study again, and say what differs."""

from dataclasses import dataclass, field
from math import isclose
from typing import Any

from tarebook.calendar import as_day
from tarebook.harness import holdout
from tarebook.harness.plan import Plan
from tarebook.harness.study import conduct, study_pins
from tarebook.harness.study.result import Question
from tarebook.harness.trials import other_trials
from tarebook.market.market import Market
from tarebook.text import counted, with_notes
from tarebook.workspace.code.version import described
from tarebook.workspace.frozen import Pins, changes
from tarebook.workspace.ledger.record import Entry
from tarebook.workspace.ledger.trial_ledger import Ledger

SAME, DIFFERS, CANNOT_TRY = 0, 1, 2
# Another machine's rounding may move an alpha this much, and a p-value by a draw or two.
TOLERANCES = {"alpha": 1e-9, "p_value": 5e-4}


@dataclass(frozen=True, repr=False)
class Reproduction:
    """`differences` says how the data, code, trials and version differ, for each that does.

    `recorded` and `found` are the two studies, as `Study.to_dict` gives them.
    """

    exit_code: int
    answer: str
    differences: dict[str, str] = field(default_factory=dict)
    recorded: dict[str, Any] | None = None
    found: dict[str, Any] | None = None

    def __repr__(self) -> str:
        notes = (f"{what.capitalize()}: {how}" for what, how in self.differences.items())
        return with_notes(self.answer, notes=notes)


def run_again(
    ledger: Ledger, recorded: Entry, plan: Plan, market: Market, workers: Any
) -> Reproduction:
    costs = {key: x for key, x in recorded["stand_ins"].items() if key == "cost_bps"}
    question, then, differences = Question.of(plan, **costs), recorded["result"], {}
    if market.fingerprint != recorded["fingerprint"]:
        differences["data"] = f"It is not the study's, which was {then['data']}."
    changed = changes(Pins.model_validate(recorded["pins"]["trading"]), plan)
    before, after = recorded["pins"]["research"], study_pins(plan)["research"]
    changed += [f"the spec's {x}" for x in sorted(before | after) if before.get(x) != after.get(x)]
    if changed:
        differences["code"] = f"These have changed since: {', '.join(changed)}."
    last, sealed = as_day(then["last_day"]), question.hidden_from(market)
    # The same study shows nothing new of days that have been held out since. Another would.
    if differences and sealed is not None and sealed <= last:
        answer = (
            f"The study was not run again: the holdout now hides its days from {sealed} on, and "
            "with other code or data this would be a new look at them. Undo what differs."
        )
        return Reproduction(CANNOT_TRY, answer, differences, then)
    with holdout.as_recorded(recorded.get("hidden_from") or last + 1):
        study = conduct(ledger, question, market, workers=workers, recorded=recorded)
    now, run = study.to_dict(), study.run
    others = other_trials(run.returns.to_frame(), run.benchmark_returns, run)
    more = (others.count if others else 0) - then["as_written"]["other_trials"]
    if more > 0:
        differences["trials"] = f"A new study would count {counted(more, 'trial')} more."
    elif more < 0:
        differences["trials"] = (
            f"The record lacks {counted(-more, 'trial')} that the study counted. "
            "Ask its author to commit all of research/record."
        )
    if (version := recorded["version"]) != described():
        differences["version"] = f"The study ran on {version}, and this is {described()}."

    same = more >= 0 and _agree(then, now)
    heading = f"{'The same' if same else 'DIFFERS'}: the study of {recorded['at'][:10]}"
    answer = f"{heading} is reproduced.\n{now['answer']}"
    if not same:
        answer = f"{heading} is not reproduced.\nThen: {then['answer']}\nNow: {now['answer']}"
    return Reproduction(SAME if same else DIFFERS, answer, differences, then, now)


def _agree(then: dict[str, Any], now: dict[str, Any]) -> bool:
    pairs = [(then[part], now[part]) for part in ("as_written", "walk_forward", "holdout")]
    return then["verdict"] == now["verdict"] and all(
        isclose(one[key], other[key], abs_tol=tolerance) if one and other else one == other
        for one, other in pairs
        for key, tolerance in TOLERANCES.items()
    )
