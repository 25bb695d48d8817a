"""Count how a series answered."""

from collections import Counter
from dataclasses import dataclass, field

from tarebook.agents.opinions import Opinion

NEAR_CONSTANT_SHARE = 0.9
NEAR_CONSTANT_ANSWERS = 20


@dataclass
class Tally:
    """How one series answered: its actions, abstentions and failures, counted apart."""

    answers: Counter[str] = field(default_factory=Counter)
    abstained: int = 0
    failures: Counter[str] = field(default_factory=Counter)
    outdated: int = 0

    def add(self, opinion: Opinion) -> None:
        if opinion.status == "scored":
            self.answers[opinion.action] += 1
        elif opinion.status == "failed":
            self.failures[opinion.reason] += 1
        else:
            self.abstained += 1

    @property
    def near_constant(self) -> str:
        """A warning if nearly every answer was the same, else nothing."""
        total = self.answers.total()
        if total < NEAR_CONSTANT_ANSWERS:
            return ""
        ((action, count),) = self.answers.most_common(1)
        if count / total < NEAR_CONSTANT_SHARE:
            return ""
        return f"near-constant: {count / total:.2%} of its {total:,} answers are {action}"
