"""A universe as the researcher wrote it down."""

from typing import Self

from pydantic import Field, model_validator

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

    @model_validator(mode="after")
    def _one_sector_each(self) -> Self:
        seen: set[str] = set()
        for names in self.sectors.values():
            if twice := seen.intersection(names):
                raise ValueError(f"{min(twice)} is in two sectors")
            seen.update(names)
        return self
