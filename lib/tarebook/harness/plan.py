"""A spec with everything that it names looked up, ready to run."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from tarebook.book.settings import Settings
from tarebook.harness.backtest import backtest
from tarebook.harness.results.run import Run
from tarebook.market.market import Market
from tarebook.sleeves.strategy import Sleeve
from tarebook.workspace.spec import SpecFile


@dataclass(frozen=True)
class Plan:
    """Made by `tarebook.data.specs.load_plan`, with no prices read.

    `symbols` are those that it may hold, watch or be set against; None for all the data's.
    `universe` is what its universes say beyond their symbols, for freezing to pin.
    """

    file: SpecFile
    sleeves: tuple[Sleeve, ...]
    settings: Settings
    symbols: tuple[str, ...] | None
    universe: Mapping[str, Any] = field(default_factory=dict)

    @property
    def keywords(self) -> dict[str, Any]:
        """The settings, as `backtest` and `sweep` take them."""
        return {entry.name: getattr(self.settings, entry.name) for entry in fields(Settings)}

    def backtest(self, market: Market, **overrides: Any) -> Run:
        holdout = self.file.spec.study.holdout
        return backtest(self.sleeves, market, holdout=holdout, **self.keywords | overrides)
