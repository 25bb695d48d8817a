"""The debate: seven calls in a fixed order. A rerun picks up from the recorded replies."""

from tarebook.agents.hearing import Hearing
from tarebook.agents.replies import Argument, Judgement, RiskReview

NODES = ("brief", "bull", "bear", "bull_rebuttal", "bear_rebuttal", "risk", "judge")


def debate(hearing: Hearing) -> Judgement:
    """Each side sees the same things as the other, so that neither gains by speaking second."""
    ask = hearing.ask
    brief = ask("brief", Argument)
    bull = ask("bull", Argument, brief=brief)
    bear = ask("bear", Argument, brief=brief)
    cases = {"brief": brief, "bull": bull, "bear": bear}
    rebuttals = {
        "bull_rebuttal": ask("bull_rebuttal", Argument, **cases),
        "bear_rebuttal": ask("bear_rebuttal", Argument, **cases),
    }
    risk = ask("risk", RiskReview, **cases, **rebuttals)
    return ask("judge", Judgement, **cases, **rebuttals, risk=risk)
