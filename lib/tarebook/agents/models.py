"""The model's turn at each role, and the prompt files that make each a series of its own."""

from collections.abc import Mapping
from dataclasses import replace

from tarebook import llm
from tarebook.agents.analysts import ANALYSTS
from tarebook.agents.debate import NODES, debate
from tarebook.agents.fusion import fuse
from tarebook.agents.hearing import Call, Hearing
from tarebook.agents.masking import Mask
from tarebook.agents.opinions import Case, Opinion
from tarebook.agents.replies import Guess, Judgement
from tarebook.data.scores import ScoreSeries
from tarebook.errors import TarebookError
from tarebook.workspace.folders import Workspace

# The prompt files on which each role's scores depend, besides shared.md.
PROMPTS = {
    **{role: (role,) for role in (*ANALYSTS, "probe")},
    "fusion": (*ANALYSTS, "fusion"),
    "debate": NODES,
}


def model_series(
    workspace: Workspace, role: str, model: str, tag: str, masked: bool
) -> ScoreSeries:
    prompts = {}
    for name in ("shared", *PROMPTS[role]):
        path = workspace.research / "prompts" / f"{name}.md"
        try:
            prompts[name] = path.read_text("utf-8-sig").strip()
        except (OSError, UnicodeError):
            raise TarebookError(
                f"Cannot read the prompt {path} as UTF-8 text. `tarebook init DIR` makes a set."
            ) from None
    return ScoreSeries(role, tag, model, prompts, masked)


def with_inputs(series: ScoreSeries) -> list[ScoreSeries]:
    """A model's fusion comes after that model's five analysts, with the prompts that it pins."""
    roles = ANALYSTS if series.role == "fusion" and series.model else ()
    return [
        replace(series, role=role, prompts={key: series.prompts[key] for key in ("shared", role)})
        for role in roles
    ] + [series]


def consult(
    series: ScoreSeries, case: Case, mask: Mask, call: Call, inputs: Mapping[str, Opinion]
) -> Opinion:
    """A model's opinion. Where the keyless rule has no evidence, no model is asked."""
    baseline = case.views.get(series.role) or fuse(case.views)
    if baseline.status != "scored":
        return baseline
    if failed := [role for role, view in inputs.items() if view.status == "failed"]:
        return Opinion("failed", reason=f"it waits for {', '.join(failed)}")
    hearing = Hearing(series, case, baseline.evidence or case.evidence, mask, call)
    try:
        action, score, confidence = _hear(hearing, inputs)
    except llm.NoReply as failure:
        last = failure.failures[-1]
        # The nodes that did answer are on record, and are charged to the score when it comes.
        why = f"{last.outcome}: {last.why}"
        opinion = Opinion("failed", reason=why, cost_usd=failure.cost_usd, raw=last.text)
    else:
        opinion = Opinion("scored", score, confidence, action, cost_usd=hearing.cost_usd)
    return replace(opinion, evidence=hearing.evidence, said=hearing.said)


def _hear(hearing: Hearing, inputs: Mapping[str, Opinion]) -> tuple[str, float, float]:
    role = hearing.series.role
    if role == "probe":
        guess = hearing.ask(role, Guess)
        hit = hearing.mask.names_it(f"{guess.company.title()}; {guess.ticker.upper()}")
        return "named" if hit else "missed", float(hit), 1.0
    if role == "debate":
        reply = debate(hearing)
    else:
        views = {name: view.said.get(name, "abstained") for name, view in inputs.items()}
        reply = hearing.ask(role, Judgement, **views)
    return reply.action, reply.score, reply.confidence
