"""Run a parameterised notebook with papermill."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nbformat
import papermill
from jupyter_client.manager import KernelManager
from nbformat import NotebookNode

from tarebook.errors import TarebookError
from tarebook.workspace.files import replacing
from tarebook.workspace.folders import Workspace
from tarebook.workspace.starter import STARTER, notebook_to_run

KERNEL_ARGUMENTS = ["--log-level=CRITICAL", "--HistoryManager.enabled=False"]


def find_notebook(workspace: Workspace, notebook: str | Path) -> Path:
    """By path, or by name: the workspace's if it was edited, and otherwise the one that ships."""
    for path in (Path(notebook), notebook_to_run(workspace, str(notebook))):
        if path.suffix == ".ipynb" and path.is_file():
            return path.resolve()
    known = ", ".join(sorted(path.stem for path in workspace.notebooks.glob("*.ipynb")))
    raise TarebookError(f"There is no notebook {notebook}. notebooks/ has: {known or 'none'}.")


def declared_parameters(path: Path) -> dict[str, str]:
    """Each parameter's default, as it is written in the notebook."""
    try:
        return {name: one["default"] for name, one in papermill.inspect_notebook(path).items()}
    except (ValueError, KeyError, AttributeError) as cause:
        raise TarebookError(f"{path.name} cannot be read as a notebook: {cause}") from None


@contextmanager
def shared_kernel(folder: Path) -> Iterator[KernelManager]:
    """One kernel for several notebooks, which then share its imports and compiled code."""
    kernel = KernelManager(client_class="jupyter_client.asynchronous.AsyncKernelClient")
    kernel.start_kernel(cwd=folder, extra_arguments=KERNEL_ARGUMENTS)
    try:
        yield kernel
    finally:
        kernel.shutdown_kernel()


def execute(
    path: Path, parameters: Mapping[str, Any], folder: Path, kernel: KernelManager | None = None
) -> NotebookNode:
    """The notebook after running in `folder`, or in a shared `kernel`. The file is not changed.

    Progress and warnings go to the terminal, and are left out of the result.
    """
    declared = declared_parameters(path)
    # papermill only warns of a misspelled name, and then runs on the default.
    for name in parameters:
        if name not in declared:
            raise TarebookError(
                f"{path.name} has no parameter {name!r}, so it was not run. "
                f"Its parameters are: {', '.join(declared) or 'none'}.{_upgrade_step(path)}"
            )
    try:
        notebook = papermill.execute_notebook(
            path,
            None,
            dict(parameters),
            kernel_name="python3",
            cwd=folder,
            progress_bar=False,
            stderr_file=sys.stderr,
            extra_arguments=KERNEL_ARGUMENTS,
            km=kernel,
        )
    except papermill.PapermillExecutionError as failure:
        # tarebook's own errors come with no frames, and already say what to do.
        if failure.traceback == [f"{failure.ename}: {failure.evalue}"]:
            raise TarebookError(failure.evalue) from None
        raise TarebookError(
            f"{path.name} stopped in cell {failure.exec_count}. "
            f"{failure.ename}: {failure.evalue}{_upgrade_step(path)}"
        ) from None
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    return notebook


def refresh(path: Path) -> None:
    """Rerun a notebook on its defaults and save the outputs, without timings or paths."""
    notebook = execute(path, {}, path.parent)
    notebook.metadata = {
        "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
        "language_info": {"name": "python"},
    }
    for cell in notebook.cells:
        cell.metadata = {"tags": cell.metadata["tags"]} if cell.metadata.get("tags") else {}
    with replacing(path) as scratch:
        nbformat.write(notebook, scratch)


def _upgrade_step(path: Path) -> str:
    """What to tell someone whose own copy of a shipped notebook has failed."""
    shipped = STARTER / "notebooks" / path.name
    if not shipped.exists() or shipped.read_bytes() == path.read_bytes():
        return ""
    return (
        f"\nThis is your own copy of tarebook's {path.name}, and it may date from an earlier "
        "version. To upgrade, rename it, run `tarebook init --update` to get the new one, and "
        "make your edits there."
    )
