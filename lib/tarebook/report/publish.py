"""Publish a notebook's run as a self-contained page, and keep the index of pages."""

import json
import re
from collections.abc import Mapping
from html import unescape
from pathlib import Path
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, PackageLoader
from nbconvert import HTMLExporter, MarkdownExporter
from nbformat import NotebookNode

from tarebook.errors import TarebookError
from tarebook.report.page import ANSWER_KEY, as_markdown
from tarebook.report.runner import declared_parameters, execute, find_notebook
from tarebook.workspace.files import replacing
from tarebook.workspace.folders import Workspace
from tarebook.workspace.modes import current_mode
from tarebook.workspace.version import described

INDEX = "index.html"
# Longer parameters are facts handed to the notebook, which the page itself shows.
MAX_PARAMETER_CHARACTERS = 200
_TEMPLATES = Environment(loader=PackageLoader("tarebook.report"), autoescape=True)
_PROSE_ONLY = {"exclude_input": True, "exclude_input_prompt": True, "exclude_output_prompt": True}


def publish(
    workspace: Workspace,
    notebook: str | Path,
    parameters: Mapping[str, Any] | None = None,
    *,
    name: str | None = None,
    markdown: bool = False,
) -> Path:
    """Run a notebook at the workspace's root to reports/NAME.html. A failure changes nothing."""
    source, parameters = find_notebook(workspace, notebook), parameters or {}
    path = workspace.reports / f"{name or source.stem}.html"
    if path.parent != workspace.reports or path.name == INDEX:
        raise TarebookError(f'A report\'s name may have no folder and may not be "index": {name}.')
    executed = execute(source, parameters, workspace.root)
    # papermill's own cell shows nothing, and its random id would change the page on every run.
    executed.cells = [x for x in executed.cells if "injected-parameters" not in x.metadata["tags"]]
    outputs = [output for cell in executed.cells for output in cell.get("outputs", ())]
    answers = [out.metadata[ANSWER_KEY] for out in outputs if ANSWER_KEY in out.get("metadata", {})]
    title = re.search(r"^# (.+)", executed.cells[0].source, re.MULTILINE)
    origin = _origin(source, parameters)
    exporter = HTMLExporter(template_name="basic", exclude_anchor_links=True, **_PROSE_ONLY)
    page = _TEMPLATES.get_template("report.html").render(
        title=title[1] if title else path.stem,
        name=name,
        answer=answers[0] if answers else "",
        body=exporter.from_notebook_node(executed)[0],
        origin=origin,
        notices=_notices(workspace),
    )
    _write(path, page.encode())
    if markdown:
        _write_markdown(executed, path.with_suffix(".md"), " ".join([*_notices(workspace), origin]))
    write_index(workspace)
    return path


def write_index(workspace: Workspace) -> Path:
    """List every page in reports/, with its question and its answer."""
    pages = []
    for path in sorted(workspace.reports.glob("*.html")):
        if path.name == INDEX:
            continue
        with path.open(encoding="utf-8", errors="replace") as file:
            head = file.read(8192)
        title = re.search(r"<title>(.*?)</title>", head, re.DOTALL)
        answer = re.search(r'<meta name="description" content="(.*?)">', head, re.DOTALL)
        pages.append(
            {
                "name": path.stem,
                "link": quote(path.stem),
                "title": unescape(title[1]).removesuffix(f" | {path.stem}") if title else path.stem,
                "answer": unescape(answer[1]) if answer else "",
                "markdown": path.with_suffix(".md").exists(),
            }
        )
    index = workspace.reports / INDEX
    template = _TEMPLATES.get_template(INDEX)
    _write(
        index, template.render(title="Reports", pages=pages, notices=_notices(workspace)).encode()
    )
    return index


def _notices(workspace: Workspace) -> list[str]:
    """A promotion that was not earned shows on every page."""
    return current_mode(workspace).lines[1:]


def _origin(source: Path, parameters: Mapping[str, Any]) -> str:
    shown = declared_parameters(source)
    for key, value in parameters.items():
        # A reader has no use for the folders of the machine that ran it.
        value = Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value
        text = json.dumps(value, default=str) if isinstance(value, str) else repr(value)
        shown[key] = text if len(text) <= MAX_PARAMETER_CHARACTERS else "(shown above)"
    listed = ", ".join(f"{key} = {text}" for key, text in shown.items()) or "none"
    return f"Made from {source.name} by {described()}. Parameters: {listed}."


def _write_markdown(executed: NotebookNode, path: Path, origin: str) -> None:
    priority = ["text/markdown", "image/png", "text/html", "text/plain"]
    exporter = MarkdownExporter(
        config={"NbConvertBase": {"display_data_priority": priority}}, **_PROSE_ONLY
    )
    text, resources = exporter.from_notebook_node(executed, {"unique_key": path.stem})
    for name, image in resources["outputs"].items():
        _write(path.with_name(name), image)
    text = re.sub(r"\n\s*\n", "\n\n", text).strip()
    _write(path, f"{text}\n\n---\n\n{as_markdown(origin)}\n".encode())


def _write(path: Path, content: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)
