"""Ways to answer a hearing's prompt: a model within a run's budget, or a count of the cost."""

from collections import defaultdict
from collections.abc import Callable
from hashlib import sha256
from math import nan
from threading import Condition, Lock
from typing import Any

from pydantic import BaseModel

from tarebook import llm

TASK = "agents"
# Stands for a reply that has not been made yet, at about a real one's length.
_FILLER = {
    "claims": [{"text": "word " * 30, "evidence": ["T1"]}] * 3,
    **{"action": "hold", "score": 0.0, "confidence": 0.0, "risk": "low"},
    **{"company": "", "ticker": ""},
}


class Caller:
    """Asks through `llm.ask`, after setting each call's worst case aside from `max_usd`."""

    def __init__(self, max_tokens: int, max_usd: float, *, offline: bool) -> None:
        self.max_tokens, self.max_usd, self.offline = max_tokens, max_usd, offline
        self.spent_usd = 0.0
        self._reserved: list[float] = []
        self._money = Condition()
        self._turns: dict[bytes, Lock] = defaultdict(Lock)
        self._charged: set[bytes] = set()

    def __call__(
        self, model: str, prompt: str, schema: type[BaseModel], check: Callable[[Any], None]
    ) -> tuple[Any, float]:
        key = sha256(f"{model}\n{prompt}".encode()).digest()
        with self._money:
            turn = self._turns[key]
        # Cases that share a prompt wait for the first, and then read its reply for nothing.
        with turn:
            reply = self._ask(prompt, check, schema=schema, link=model)
            repeated = key in self._charged
            self._charged.add(key)
        return reply.parsed, 0.0 if repeated else max(reply.cost_usd, reply.first_cost_usd)

    def _ask(self, prompt: str, check: Callable[[Any], None], **request: Any) -> llm.Reply:
        quote = llm.estimate([prompt], TASK, self.max_tokens, **request)
        worst = 0.0 if self.offline else quote.worst_usd
        with self._money:
            while worst and self.spent_usd + sum(self._reserved) + worst > self.max_usd:
                if not self._reserved:
                    why = f"it could take this run past --max-cost {self.max_usd:g}"
                    raise llm.NoReply(TASK, [llm.Attempt("refused", why)])
                self._money.wait()
            self._reserved.append(worst)
        cost = worst
        try:
            reply = llm.ask(
                prompt, TASK, self.max_tokens, check=check, offline=self.offline, **request
            )
            cost = reply.cost_usd
        except llm.NoReply as failure:
            cost = failure.cost_usd
            raise
        finally:
            with self._money:
                self._reserved.remove(worst)
                self.spent_usd += cost
                self._money.notify_all()
        return reply


class DryRun:
    """Sends nothing. It notes each prompt that has no recorded reply, and makes one up."""

    def __init__(self, max_tokens: int) -> None:
        self.max_tokens = max_tokens
        self.prompts: dict[tuple[str, type[BaseModel]], list[str]] = defaultdict(list)
        self._seen: set[tuple[str, str]] = set()

    def __call__(
        self, model: str, prompt: str, schema: type[BaseModel], check: Callable[[Any], None]
    ) -> tuple[Any, float]:
        try:
            options: dict[str, Any] = {"schema": schema, "check": check, "link": model}
            return llm.ask(prompt, TASK, self.max_tokens, offline=True, **options).parsed, 0.0
        except llm.NoReply:
            if (model, prompt) not in self._seen:
                self._seen.add((model, prompt))
                self.prompts[model, schema].append(prompt)
            return schema.model_validate(_FILLER), 0.0

    def totals(self) -> tuple[int, float, float]:
        """New calls, and their likely and worst cost in dollars: NaN if a price is unknown."""
        quotes = [
            llm.estimate(prompts, TASK, self.max_tokens, schema=schema, link=model)
            for (model, schema), prompts in self.prompts.items()
        ]
        if any(quote.link is None for quote in quotes):
            return len(self._seen), nan, nan
        likely, worst = sum(q.likely_usd for q in quotes), sum(q.worst_usd for q in quotes)
        return len(self._seen), likely, worst
