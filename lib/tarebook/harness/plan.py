"""A spec with everything that it names looked up, ready to run."""

from dataclasses import dataclass, fields
from typing import Any

from tarebook.harness.backtest import backtest
from tarebook.harness.run import Run
from tarebook.harness.settings import Settings
from tarebook.market.market import Market
from tarebook.sleeves.strategy import Sleeve
from tarebook.workspace.spec import SpecFile


@dataclass(frozen=True)
class Plan:
    """Made by `tarebook.data.specs.load_plan`, with no prices read.

    `symbols` is every symbol that a sleeve may hold, or None for all that the data has.
    """

    file: SpecFile
    sleeves: tuple[Sleeve, ...]
    settings: Settings
    symbols: tuple[str, ...] | None

    @property
    def keywords(self) -> dict[str, Any]:
        """The settings, as `backtest` and `sweep` take them."""
        return {entry.name: getattr(self.settings, entry.name) for entry in fields(Settings)}

    def backtest(self, market: Market, **overrides: Any) -> Run:
        return backtest(self.sleeves, market, **self.keywords | overrides)
