"""From what a user asked for to the market and the series to analyse."""

from collections.abc import Sequence

from tarebook import llm
from tarebook.agents.analysis import keyless_series
from tarebook.agents.calls import TASK
from tarebook.agents.models import PROMPTS, model_series, with_inputs
from tarebook.data.load import load
from tarebook.data.scores import CLEAN, Series, find_series, save_opinions, series_read
from tarebook.data.specs import load_market, load_plan
from tarebook.errors import TarebookError
from tarebook.market.market import Market
from tarebook.workspace.folders import Workspace


def named_market(symbols: Sequence[str], universe: str | None, data: str, offline: bool) -> Market:
    if not (symbols or universe) and data == "yahoo":
        raise TarebookError("Name the symbols to analyse, or give --universe, --spec or --data.")
    return load(data, symbols=symbols or None, universe=universe, offline=offline)


def chosen_series(
    workspace: Workspace, model: str | None, roles: Sequence[str], tag: str, masked: bool
) -> list[Series]:
    """The keyless series, which are the baseline, and then the model's for `roles`."""
    series = keyless_series(tag)
    if not roles:
        return series
    if model in (None, "default"):
        chain = llm.links(TASK)
        if not chain:
            raise TarebookError("Give --model PROVIDER:MODEL, or a chain in research/llm.toml.")
        # One link for the whole run: falling back would mix two models in one series.
        model = llm.estimate(["Which link can be asked?"], TASK).link or chain[0].name
    for role in roles:
        if role not in PROMPTS:
            raise TarebookError(f"There is no role {role!r}. Choose from {', '.join(PROMPTS)}.")
        one = model_series(workspace, role, str(model), tag, masked or role == "probe")
        series += with_inputs(one)
    return series


def spec_job(
    workspace: Workspace, name: str, data: str | None, offline: bool
) -> tuple[Market, list[Series]]:
    """What a spec reads, with each name's stored model and prompts, whatever the files now say."""
    plan = load_plan(name)
    series: list[Series] = []
    for wanted in series_read(plan.file.spec):
        baseline = keyless_series(wanted.partition("@")[0].removesuffix(CLEAN).partition(".")[2])
        save_opinions(workspace, baseline, [])
        series += [*baseline, *with_inputs(find_series(workspace, wanted))]
    if not series:
        raise TarebookError(f"{plan.file.path} reads no scores: no rule has a `scores` parameter.")
    return load_market(plan, data, offline=offline), series
