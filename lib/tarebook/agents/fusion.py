"""The weighted rule that makes one score of five views."""

from collections.abc import Mapping
from math import fsum

from tarebook.agents.opinions import Opinion, abstain, scored

WEIGHTS = {
    "technical": 0.25,
    "fundamental": 0.25,
    "sentiment": 0.20,
    "smart_money": 0.15,
    "macro": 0.15,
}


def fuse(views: Mapping[str, Opinion]) -> Opinion:
    """The mean score by weight times confidence. An abstention lowers only the confidence."""
    say = {role: WEIGHTS[role] * view.confidence for role, view in views.items() if view.confidence}
    if not say.keys() - {"macro"}:
        return abstain("no analyst had evidence about this symbol")
    total = fsum(say.values())
    score = fsum(weight * (views[role].score or 0) for role, weight in say.items()) / total
    return scored(score, total, reason=f"from {', '.join(say)}")
