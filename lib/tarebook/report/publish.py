"""Publish a notebook's run as a self-contained page, and keep the index of pages."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from jupyter_client.manager import KernelManager
from nbconvert import HTMLExporter, MarkdownExporter
from nbformat import NotebookNode

from tarebook.display import NEEDS_ATTENTION, render
from tarebook.errors import TarebookError
from tarebook.report.page import ANSWER_KEY, as_markdown
from tarebook.report.runner import declared_parameters, execute, find_notebook
from tarebook.workspace.code.version import described
from tarebook.workspace.files import replacing
from tarebook.workspace.folders import Workspace
from tarebook.workspace.modes import current_mode

INDEX = "index.html"
# The folder in reports/ that holds what the index says of each page, in a file a page.
ENTRIES = ".index"
_NO_ENTRY = {"format": 1, "title": "", "answer": "", "label": "", "kind": ""}
_PROSE_ONLY = {"exclude_input": True, "exclude_input_prompt": True, "exclude_output_prompt": True}


class Published(NamedTuple):
    """A page, with the `facts` and the `text` that its notebook gave for a command to print."""

    path: Path
    facts: dict[str, Any]
    text: str


def publish(
    workspace: Workspace,
    notebook: str | Path,
    parameters: Mapping[str, Any] | None = None,
    *,
    name: str | None = None,
    markdown: bool = False,
    folder: Path | None = None,
    kernel: KernelManager | None = None,
) -> Published:
    """Run a notebook to reports/NAME.html. If it fails, the last page stays as it was.

    It runs in a shared `kernel` or in `folder`, and by default at the workspace's root.
    """
    source, parameters = find_notebook(workspace, notebook), parameters or {}
    path = workspace.reports / f"{name or source.stem}.html"
    if path.parent != workspace.reports or path.name == INDEX:
        raise TarebookError(f'A report\'s name may have no folder and may not be "index": {name}.')
    executed = execute(source, parameters, folder or workspace.root, kernel)
    # papermill's own cell shows nothing, and its random id would change the page on every run.
    executed.cells = [x for x in executed.cells if "injected-parameters" not in x.metadata["tags"]]
    marks = (out.get("metadata", {}) for cell in executed.cells for out in cell.get("outputs", ()))
    answer: dict = next((mark[ANSWER_KEY] for mark in marks if ANSWER_KEY in mark), {})
    entry = {key: answer.get(key, blank) for key, blank in _NO_ENTRY.items()}
    question = re.search(r"^# (.+)", executed.cells[0].source, re.MULTILINE)
    entry["title"] = entry["title"] or (question[1] if question else path.stem)

    origin, notices = _origin(source, parameters), _notices(workspace)
    exporter = HTMLExporter(template_name="basic", exclude_anchor_links=True, **_PROSE_ONLY)
    body = exporter.from_notebook_node(executed)[0]
    page = render("report.html", title=entry["title"], body=body, origin=origin, notices=notices)
    _write(path, page.encode())
    _write(_entry_path(path), json.dumps(entry, indent=2).encode() + b"\n")
    if markdown:
        _write_markdown(executed, path.with_suffix(".md"), " ".join([*notices, origin]))
    _write_index(workspace)
    return Published(path, answer.get("facts", {}), answer.get("printed") or entry["answer"])


def _write_index(workspace: Workspace) -> None:
    """A page that was put in reports/ in some other way is listed by its name."""
    index, pages = workspace.reports / INDEX, []
    for path in sorted({*workspace.reports.glob("*.html")} - {index}, key=lambda path: path.stem):
        try:
            entry = json.loads(_entry_path(path).read_bytes())
        except (FileNotFoundError, ValueError):
            entry = _NO_ENTRY | {"title": path.stem}
        pages.append(entry | {"name": path.stem, "markdown": path.with_suffix(".md").exists()})
    values = {"pages": pages, "notices": _notices(workspace), "attention": NEEDS_ATTENTION}
    _write(index, render(INDEX, title="Reports", **values).encode())


def _entry_path(page: Path) -> Path:
    return page.parent / ENTRIES / f"{page.stem}.json"


def _notices(workspace: Workspace) -> list[str]:
    """A promotion that was not earned shows on every page, and so does a lost log of them."""
    try:
        return current_mode(workspace).lines[1:]
    except TarebookError:
        return ["The log of promotions cannot be read. `tarebook status` says what to do."]


def _origin(source: Path, parameters: Mapping[str, Any]) -> str:
    def shown(value: Any) -> str:
        if isinstance(value, list):
            return f"[{', '.join(map(shown, value))}]"
        if not isinstance(value, str):
            return repr(value)
        # A reader has no use for the folders of the machine that ran it.
        text = Path(value).name if Path(value).is_absolute() else value
        return json.dumps(text, ensure_ascii=False)

    values = declared_parameters(source) | {key: shown(x) for key, x in parameters.items()}
    listed = ", ".join(f"{key} = {text}" for key, text in values.items()) or "none"
    return f"Made from {source.name} by {described()}. Parameters: {listed}."


def _write_markdown(executed: NotebookNode, path: Path, origin: str) -> None:
    priority = ["text/markdown", "image/png", "text/html", "text/plain"]
    exporter = MarkdownExporter(
        config={"NbConvertBase": {"display_data_priority": priority}}, **_PROSE_ONLY
    )
    text, resources = exporter.from_notebook_node(executed, {"unique_key": path.stem})
    for name, image in resources["outputs"].items():
        _write(path.with_name(name), image)
    # nbconvert calls every picture "png".
    outputs = (output for cell in executed.cells for output in cell.get("outputs", ()))
    for picture in (output for output in outputs if "image/png" in output.get("data", ())):
        alt = picture.metadata.get("image/png", {}).get("alt", "Figure")
        text = text.replace("![png](", f"![{as_markdown(alt)}](", 1)
    text = re.sub(r"\n\s*\n", "\n\n", text).strip()
    _write(path, f"{text}\n\n---\n\n{as_markdown(origin)}\n".encode())


def _write(path: Path, content: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)
