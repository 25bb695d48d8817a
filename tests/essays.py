"""Run a shipped notebook's cells in this process, which is far quicker than starting a kernel."""

from types import SimpleNamespace
from unittest.mock import patch

import nbformat

from tarebook.report import page
from tarebook.workspace.starter import STARTER


def code_cells(name):
    notebook = nbformat.read(STARTER / "notebooks" / f"{name}.ipynb", 4)
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def run_essay(name, **parameters):
    """The notebook's variables, with its `text`, its `answer` and the `pictures` it displays."""
    texts, answers, pictures = [], [], []

    def show(forms, raw, metadata):
        texts.append(forms["text/plain"])
        answers.extend((metadata or {}).values())

    names = {"display": pictures.append}
    with patch.object(page, "display", show):
        for cell in code_cells(name):
            exec(cell.source, names)
            if "parameters" in cell.metadata.get("tags", ()):
                assert parameters.keys() <= names.keys()
                names |= parameters
    shown = {"text": "\n".join(texts), "answer": answers[0], "pictures": pictures}
    return SimpleNamespace(**names | shown)
