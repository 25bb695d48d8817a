"""Two rules that read dated scores. To them a model's opinion is one more field of the view."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tarebook.book.terms import Bounds
from tarebook.errors import RuleError
from tarebook.market.view import MarketView, new_scores
from tarebook.sleeves import weights, windows
from tarebook.sleeves.decisions import doubtful, read_answer, within_rounding


def score_pick(
    view: MarketView, scores: str, held: np.ndarray, top: int = 5, max_age: int = 5
) -> np.ndarray | None:
    """Hold the `top` best of the scores that are at most `max_age` trading days old.

    A holding with no such score keeps its weight and its slot, since a failed or missing opinion
    is no reason to sell. With too few scores to fill the other slots there is no decision.
    """
    fresh, listed = _fresh(view, scores, max_age)
    kept = np.where(listed & np.isnan(fresh), held, 0.0)
    slots = min(top, int(listed.sum())) - int(np.count_nonzero(kept))
    if top >= 1 and not 0 < slots <= np.count_nonzero(~np.isnan(fresh)):
        return None
    return kept + max(1 - kept.sum(), 0) * weights.top(fresh, slots)


def score_veto(
    view: MarketView,
    scores: str,
    rule: str | Callable[..., Any] = "momentum",
    params: Mapping[str, Any] | None = None,
    below: float = 0.0,
    max_age: int = 5,
) -> np.ndarray | None:
    """Follow another rule, but leave in cash each pick whose score is under `below`.

    A short needs the opposite opinion, so it is left out if its score is over `-below`.
    A pick with no fresh score stands, and is flagged. With none at all there is no decision.
    """
    from tarebook.sleeves.rules import built_in  # Not above, as that module lists this rule.

    if isinstance(rule, str) and ":" in rule:
        # Named in a string, its code would be out of sight of the hash that freezing pins.
        raise RuleError(
            f"a veto names only built-in rules. To veto {rule}, write a rule beside it that "
            "returns score_veto(view, scores, YOUR_RULE), as docs/agents.md shows"
        )
    fresh, _ = _fresh(view, scores, max_age)
    answer = (built_in(rule) if isinstance(rule, str) else rule)(view, **params or {})
    if answer is None or np.isnan(fresh).all():
        return None
    picks, kept = read_answer(answer, {name: column for column, name in enumerate(view.symbols)})
    if kept or not isinstance(picks, np.ndarray):
        raise RuleError("a veto needs a rule that returns weights, not orders or tb.KEEP")
    if doubtful(picks[None]):
        try:
            picks = within_rounding(picks, view.symbols, Bounds())
        except RuleError:
            # Whether shorts and leverage are allowed is for the book's own limits to say.
            picks = within_rounding(picks, view.symbols, Bounds(max_short=np.inf, max_gross=np.inf))
    unscored = np.flatnonzero((picks != 0) & np.isnan(fresh))
    remarks = [f"{view.symbols[column]} was picked with no fresh score" for column in unscored]
    remarks += getattr(answer, "remarks", ())
    return weights.flag(np.where(np.sign(picks) * fresh < below, 0.0, picks), remarks)


def _fresh(view: MarketView, scores: str, max_age: int) -> tuple[np.ndarray, np.ndarray]:
    """Each listed symbol's newest score if it is young enough, and which symbols are listed."""
    if max_age < 0:
        raise RuleError(f"max_age counts trading days from 0, so it cannot be {max_age}")
    listed = windows.listed(view)
    return np.where(listed, windows.latest(new_scores(view, max_age + 1, scores)), np.nan), listed
