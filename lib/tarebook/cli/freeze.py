"""`tarebook freeze`."""

from tarebook.cli.app import DataOption, JsonOption, OfflineOption, SpecArgument, app, show


@app.command()
def freeze(
    spec: SpecArgument,
    data: DataOption = None,
    offline: OfflineOption = False,
    as_json: JsonOption = False,
) -> None:
    """Pin a spec, its code, its behaviour and its verdict so far."""
    from tarebook.data.specs import load_market, load_plan
    from tarebook.harness import freeze as freezing
    from tarebook.workspace.frozen import frozen_path

    plan = load_plan(spec)
    path = frozen_path(plan.file)
    frozen = freezing.freeze(plan, load_market(plan, data, offline=offline), own=data is None)
    lines = [f"{frozen.name} is frozen as of {frozen.frozen_on}. Verdict: {frozen.verdict}."]
    if frozen.study:
        lines += [f"Studied on {frozen.study['data']}.", *frozen.study["stamps"]]
    else:
        lines.append("For a verdict, study it as it stands, on its own data, and freeze it again.")
    if frozen.behaviour and not frozen.behaviour.by_rules:
        lines.append(
            "Its rules could not trade made-up prices, so an upgrade that changes what they "
            "decide will not be noticed. After one, run `tarebook replay --decide`."
        )
    lines.append(f"Commit {path}. A change to the spec or its rules now stops its forward books.")
    result = frozen.model_dump(mode="json") | {"digest": frozen.digest, "path": path}
    show(result, "\n".join(lines), as_json=as_json)
