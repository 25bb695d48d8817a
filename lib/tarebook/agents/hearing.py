"""Put one case's evidence before a model, as quoted data, and keep what it says."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any, TypeVar

from pydantic import BaseModel

from tarebook.agents.masking import COMPANY, Mask
from tarebook.agents.opinions import Case, Evidence
from tarebook.agents.replies import Argument
from tarebook.data.scores import ScoreSeries

Said = TypeVar("Said", bound=BaseModel)
# (model, prompt, schema, check) to the parsed reply and its cost in dollars.
Call = Callable[[str, str, type[BaseModel], Callable[[Any], None]], tuple[Any, float]]


@dataclass
class Hearing:
    series: ScoreSeries
    case: Case
    evidence: Sequence[Evidence]
    mask: Mask
    call: Call
    said: dict[str, Any] = field(default_factory=dict)
    cost_usd: float = 0.0

    def ask(self, node: str, schema: type[Said], /, **earlier: Any) -> Said:
        """One call. The data goes as JSON, so no headline or earlier reply can leave its quotes."""
        data = {**self._subject(node), "evidence": list(map(self._shown, self.evidence)), **earlier}
        quoted = json.dumps(data, default=BaseModel.model_dump)
        prompts = self.series.prompts
        prompt = f"{prompts['shared']}\n\n{prompts[node]}\n\nDATA:\n{quoted}"
        reply, cost_usd = self.call(self.series.model, prompt, schema, self._check)
        self.said[node] = reply.model_dump()
        self.cost_usd += cost_usd
        return reply

    def _check(self, reply: BaseModel) -> None:
        if isinstance(reply, Argument):
            reply.require_known({item.id for item in self.evidence})

    def _subject(self, node: str) -> dict[str, str]:
        # With no symbol in it, one macro prompt serves every symbol of the day.
        symbol = self.case.symbol if not self.series.masked else COMPANY
        subject = {"subject": "the stock market" if node == "macro" else symbol}
        return subject if self.series.masked else {**subject, "today": self.case.day}

    def _shown(self, item: Evidence) -> dict[str, Any]:
        text = self.mask(item.text) if item.headline and self.series.masked else item.text
        age = date.fromisoformat(self.case.day) - date.fromisoformat(item.public)
        return {"id": item.id, "headline" if item.headline else "fact": text, "days_ago": age.days}
