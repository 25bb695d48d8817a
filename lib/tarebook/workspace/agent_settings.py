"""research/agents.toml: where the analysts' evidence comes from, and what models remember."""

from datetime import date

from pydantic import BaseModel, Field

from tarebook.workspace.files import Strict, read_toml
from tarebook.workspace.folders import Workspace


class AgentSettings(Strict):
    """Files are named from the workspace's root. A feed's address may hold `{symbol}`."""

    yahoo_news: bool = True
    feeds: list[str] = Field(default_factory=list)
    news_files: list[str] = Field(default_factory=list)
    macro_files: list[str] = Field(default_factory=list)
    managers: list[int] = Field(default_factory=list)
    names: dict[str, list[str]] = Field(default_factory=dict)
    max_tokens: int = Field(default=1024, ge=64)


class _Cutoffs(BaseModel):
    """The one table of research/llm.toml that a backtest needs, read with no LLM import."""

    cutoffs: dict[str, date] = Field(default_factory=dict)


def read_agent_settings(workspace: Workspace) -> AgentSettings:
    path = workspace.research / "agents.toml"
    return read_toml(path, AgentSettings) if path.exists() else AgentSettings()


def read_cutoff(workspace: Workspace, model: str) -> date | None:
    path = workspace.research / "llm.toml"
    return read_toml(path, _Cutoffs).cutoffs.get(model) if path.exists() else None
