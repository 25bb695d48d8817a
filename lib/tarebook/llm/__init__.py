"""The one way to call a model: a chain of links, behind a guard that reserves the money first."""

from tarebook.llm.client import Estimate, ask, estimate, links
from tarebook.llm.comments import commentary
from tarebook.llm.messages import NoReply, Reply
from tarebook.llm.usage import spending

__all__ = ["Estimate", "NoReply", "Reply", "ask", "commentary", "estimate", "links", "spending"]
