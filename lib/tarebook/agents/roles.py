"""A model's turn at each role: what it is shown, what it may reply, and the order of a debate."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from tarebook.agents.analysts import ANALYSTS, Views, unfinished
from tarebook.agents.functions import function_hash
from tarebook.agents.masking import COMPANY, Mask
from tarebook.agents.opinions import FAILED, SCORED, WAITING, Evidence, Opinion, files_of
from tarebook.data.scores import ScoreSeries
from tarebook.errors import TarebookError
from tarebook.llm.config import Link, load_config
from tarebook.llm.messages import NO_ANSWER, NoReply, Request
from tarebook.workspace.folders import Workspace

TASK = "agents"
MAX_CLAIMS = 5
DEBATE = ("brief", "bull", "bear", "bull_rebuttal", "bear_rebuttal", "risk", "judge")
# The prompt files on which each role's scores depend, besides shared.md.
PROMPTS = {
    **{role: (role,) for role in (*ANALYSTS, "probe")},
    "fusion": (*ANALYSTS, "fusion"),
    "debate": DEBATE,
}

Action = Annotated[Literal["buy", "hold", "sell"], BeforeValidator(lambda text: str(text).lower())]
Said = TypeVar("Said", bound=BaseModel)
# From a model and a request to the parsed reply and its cost in dollars.
Ask = Callable[[str, Request], tuple[Any, float]]


# The names and fields of these five classes are part of every prompt, and so of the key under
# which each reply is recorded. A docstring would be too.
class Claim(BaseModel):
    text: str = Field(min_length=1)
    evidence: list[str] = Field(min_length=1)


class Argument(BaseModel):
    claims: list[Claim] = Field(min_length=1, max_length=MAX_CLAIMS)


class RiskReview(Argument):
    risk: Literal["low", "medium", "high"]


class Judgement(Argument):
    action: Action
    score: float = Field(ge=-1, le=1, strict=True)
    confidence: float = Field(ge=0, le=1, strict=True)

    @model_validator(mode="after")
    def _agrees_with_itself(self) -> Self:
        if {"buy": self.score <= 0, "hold": False, "sell": self.score >= 0}[self.action]:
            raise ValueError(f"the action {self.action} contradicts the score {self.score}")
        return self


class Guess(BaseModel):
    company: str
    ticker: str


def model_series(
    workspace: Workspace, role: str, model: str | Callable, tag: str, masked: bool
) -> ScoreSeries:
    if role not in PROMPTS:
        raise TarebookError(f"There is no role {role!r}. Choose from {', '.join(PROMPTS)}.")
    prompts = {}
    for name in ("shared", *PROMPTS[role]):
        path = workspace.research / "prompts" / f"{name}.md"
        try:
            prompts[name] = path.read_text("utf-8-sig").strip()
        except (OSError, UnicodeError):
            raise TarebookError(
                f"Cannot read the prompt {path} as UTF-8 text. `tarebook init DIR` makes a set."
            ) from None
    if callable(model):
        # It counts as a prompt, so that an edit or another setting starts another series.
        prompts["function"], named = function_hash(model), getattr(model, "func", model)
        model = f"python:{getattr(named, '__name__', type(named).__name__)}"
    elif effort := Link(model, load_config(workspace)).chosen_effort:
        prompts["effort"] = effort
    return ScoreSeries(role, tag, model, prompts, masked or role == "probe")


def with_inputs(series: ScoreSeries) -> list[ScoreSeries]:
    """A model's fusion comes after that model's five analysts, with the prompts that it pins."""
    roles = ANALYSTS if series.role == "fusion" and series.model else ()
    common = {key: text for key, text in series.prompts.items() if key not in PROMPTS["fusion"]}
    own = (replace(series, role=x, prompts=common | {x: series.prompts[x]}) for x in roles)
    return [*own, series]


def basis(role: str, keyless: Views) -> Opinion:
    """The keyless opinion behind a model's role, with all the evidence that the model is shown."""
    one = keyless.get(role, keyless["fusion"])
    if one.status != SCORED or one.evidence:
        return one
    return replace(one, evidence=sum((keyless[x].evidence for x in ANALYSTS), ()))


@dataclass
class Prompter:
    """Puts one symbol's evidence of one day before a series' model, and keeps what it says."""

    series: ScoreSeries
    symbol: str
    day: str
    mask: Mask
    ask_model: Ask
    max_tokens: int
    evidence: tuple[Evidence, ...] = ()
    said: dict[str, Any] = field(default_factory=dict)
    cost_usd: float = 0.0

    def opinion(self, keyless: Views, inputs: Views) -> Opinion:
        """A fusion's `inputs` are the model's own five views. With no evidence, none is asked."""
        baseline = basis(self.series.role, keyless)
        if baseline.status != SCORED:
            return baseline
        if held_up := unfinished(inputs):
            return held_up
        self.evidence = baseline.evidence
        try:
            opinion = Opinion(SCORED, *self._conclude(inputs), cost_usd=self.cost_usd)
        except NoReply as failure:
            last = failure.failures[-1]
            why = f"{last.outcome}: {last.why}"
            if last.outcome in NO_ANSWER and not failure.cost_usd:
                return Opinion(WAITING, reason=why)
            # The calls that did answer are on record, and are charged to the score when it comes.
            opinion = Opinion(FAILED, reason=why, cost_usd=failure.cost_usd, raw=last.text)
        files = files_of([baseline, *inputs.values()])
        return replace(opinion, evidence=self.evidence, said=self.said, files=files)

    def _conclude(self, inputs: Views) -> tuple[float, float, str]:
        role = self.series.role
        if role == "probe":
            guess = self._ask(role, Guess)
            hit = self.mask.names_it(f"{guess.company.title()}; {guess.ticker.upper()}")
            return float(hit), 1.0, "named" if hit else "missed"
        views = {name: view.said.get(name, "abstained") for name, view in inputs.items()}
        reply = self._debate() if role == "debate" else self._ask(role, Judgement, **views)
        return reply.score, reply.confidence, reply.action

    def _debate(self) -> Judgement:
        """Each side sees the same things as the other, so that neither gains by speaking second."""
        said = {"brief": self._ask("brief", Argument)}
        for pair in (("bull", "bear"), ("bull_rebuttal", "bear_rebuttal")):
            said |= {name: self._ask(name, Argument, **said) for name in pair}
        return self._ask("judge", Judgement, **said, risk=self._ask("risk", RiskReview, **said))

    def _ask(self, name: str, schema: type[Said], /, **earlier: Any) -> Said:
        """One call. The data goes as JSON, so no headline or earlier reply can leave its quotes."""
        masked, prompts = self.series.masked, self.series.prompts
        # With no symbol in it, one macro prompt serves every symbol of the day.
        subject = "the stock market" if name == "macro" else COMPANY if masked else self.symbol
        data: dict[str, Any] = {"subject": subject} | ({} if masked else {"today": self.day})
        data |= {"evidence": list(map(self._shown, self.evidence)), **earlier}
        quoted = json.dumps(data, default=BaseModel.model_dump)
        prompt = f"{prompts['shared']}\n\n{prompts[name]}\n\nDATA:\n{quoted}"
        effort = prompts.get("effort", "")
        request = Request(prompt, TASK, self.max_tokens, schema, self._check_citations, effort)
        reply, cost_usd = self.ask_model(self.series.model, request)
        self.said[name] = reply.model_dump()
        self.cost_usd += cost_usd
        return reply

    def _shown(self, item: Evidence) -> dict[str, Any]:
        text = self.mask(item.text) if item.headline and self.series.masked else item.text
        age = date.fromisoformat(self.day) - date.fromisoformat(item.public)
        return {"id": item.id, "headline" if item.headline else "fact": text, "days_ago": age.days}

    def _check_citations(self, reply: BaseModel) -> None:
        ids = {item.id for item in self.evidence}
        cited = (one for claim in getattr(reply, "claims", ()) for one in claim.evidence)
        if unknown := [one for one in cited if one not in ids]:
            raise ValueError(f"it cites {unknown[0][:20]!r}, which is not among the evidence")
