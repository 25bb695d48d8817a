"""research/agents.toml: where the analysts' evidence comes from, and what models remember."""

from datetime import date

from pydantic import Field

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
    cutoffs: dict[str, date] = Field(default_factory=dict)


def read_agent_settings(workspace: Workspace) -> AgentSettings:
    path = workspace.research / "agents.toml"
    return read_toml(path, AgentSettings) if path.exists() else AgentSettings()
