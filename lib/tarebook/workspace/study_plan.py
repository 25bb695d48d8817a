"""A spec's [study] table: what is promised before a study runs."""

from typing import Any

from tarebook.workspace.files import Strict


class StudyPlan(Strict):
    grid: dict[str, list[Any]] = {}  # noqa: RUF012
