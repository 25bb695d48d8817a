"""What is promised before a study runs: a spec's [study] table, and the workspace's holdout."""

from datetime import date
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, StrictFloat, StrictInt, field_validator

from tarebook.book.settings import WEIGHT_TOLERANCE
from tarebook.calendar import TRADING_DAYS_PER_YEAR
from tarebook.workspace.files import Day, Strict, read_toml

Weight = Annotated[StrictFloat, Field(gt=0, le=1)]


class PassMark(Strict):
    """`active_return` is the least alpha a year. A `p_value` above the verdict's 1% means 1%."""

    p_value: StrictFloat = Field(default=0.05, gt=0, le=0.05)
    active_return: StrictFloat = Field(default=0.0, ge=0, lt=1)


class StudyPlan(Strict):
    """`holdout` is the first day kept from the study. `benchmark` is a symbol, or their weights.

    `train`, `test` and `gap` are the walk-forward's, in trading days.
    """

    pass_mark: PassMark = PassMark()
    holdout: Day | None = None
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}  # noqa: RUF012
    vouch: str = ""
    train: StrictInt = Field(default=3 * TRADING_DAYS_PER_YEAR, ge=2)
    test: StrictInt = Field(default=TRADING_DAYS_PER_YEAR, ge=1)
    gap: StrictInt = Field(default=21, ge=0)
    anchored: bool = False
    benchmark: str | Annotated[dict[str, Weight], Field(min_length=1)] | None = None
    benchmark_data: str | None = None
    match_volatility: bool = False
    factors: str | list[str] | None = None
    random_portfolios: StrictInt = Field(default=100, ge=0, le=10_000)

    @property
    def benchmark_weights(self) -> dict[str, float]:
        return {self.benchmark: 1.0} if isinstance(self.benchmark, str) else self.benchmark or {}

    @property
    def factor_files(self) -> list[str]:
        return [self.factors] if isinstance(self.factors, str) else self.factors or []

    @field_validator("benchmark")
    @classmethod
    def _unlevered(cls, benchmark: Any) -> Any:
        if isinstance(benchmark, dict) and sum(benchmark.values()) > 1 + WEIGHT_TOLERANCE:
            raise ValueError("its weights must total at most 1")
        return benchmark


class _WorkspaceFile(Strict):
    holdout: Day | None = None


def read_holdout(path: Path) -> date | None:
    """The first day that a workspace's settings file hides."""
    return read_toml(path, _WorkspaceFile).holdout
