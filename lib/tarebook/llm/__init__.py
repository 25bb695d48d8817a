"""The one way to call a model: a chain of links, behind a guard that reserves the money first."""

from tarebook.llm.chain import ask
from tarebook.llm.config import Link, links
from tarebook.llm.estimates import Estimate, estimate
from tarebook.llm.messages import Attempt, NoReply, Reply

__all__ = ["Attempt", "Estimate", "Link", "NoReply", "Reply", "ask", "estimate", "links"]
