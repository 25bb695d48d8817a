"""A universe as the researcher wrote it down."""

from pydantic import Field

from tarebook.workspace.files import Day, Strict


class UniverseFile(Strict):
    """Its symbols are `symbols`, or else all that the other keys name."""

    description: str = ""
    symbols: list[str] = Field(default_factory=list)
    sectors: dict[str, list[str]] = Field(default_factory=dict)
    nav_tickers: dict[str, str] = Field(default_factory=dict)
    membership: str | None = None
    renamed: dict[str, str] = Field(default_factory=dict)
    as_of: Day | None = None
