"""A month's spend, as plain data and as text. It needs no SDK, key or network."""

from dataclasses import asdict
from datetime import datetime
from typing import Any

from tarebook.llm import usage
from tarebook.llm.config import FILE, load_config
from tarebook.llm.usage import dollars
from tarebook.workspace.folders import Workspace

TIERS = {
    "normal": "every link may be asked",
    "haiku_only": "only the cheapest paid model is asked; free and local links go on",
    "paused": "no paid call is made; free and local links go on",
}
HEADINGS = {
    "task": "task",
    "model": "model",
    "requests": "requests",
    "failed": "failed",
    "input_tokens": "tokens in",
    "output_tokens": "tokens out",
}


def spend(
    workspace: Workspace, at: datetime, period: tuple[datetime, datetime] | None = None
) -> dict[str, Any]:
    """The budget of the month of `at`, and the usage of that month or else of `period`."""
    cap = load_config(workspace).monthly_cap_usd
    month, rows = usage.Budget(f"{at:%Y-%m}", cap, 0.0, 0.0), []
    if (workspace.home / usage.FILE).exists():
        with usage.open_usage(workspace) as db:
            month = usage.budget(db, cap, at)
            rows = usage.by_task_and_model(db, *(period or usage.month_of(at)))
    return {**asdict(month), "left_usd": month.left_usd, "tier": month.tier, "usage": rows}


def standing(month: dict[str, Any]) -> list[str]:
    cap = f"no cap (set monthly_cap_usd in {FILE} to allow paid calls)"
    if month["cap_usd"] is not None:
        cap = f"a cap of {dollars(month['cap_usd'])}"
    return [
        f"{month['month']} (UTC): {dollars(month['spent_usd'])} spent, "
        f"{dollars(month['projected_usd'])} projected, {cap}.",
        f"Tier: {month['tier']}: {TIERS[month['tier']]}.",
    ]


def describe(month: dict[str, Any]) -> str:
    lines = standing(month)
    if reserved := sum(row["reserved_usd"] for row in month["usage"]):
        lines.append(f"{dollars(reserved)} of that is held for requests whose bill is not known.")
    if month["usage"]:
        from tabulate import tabulate

        rows = [[*map(row.get, HEADINGS), row["cost_usd"]] for row in month["usage"]]
        table = tabulate(rows, [*HEADINGS.values(), "cost $"], floatfmt=".4f", intfmt=",")
        lines += ["", table]
    return "\n".join(lines)
