"""The week that the write-up's notebook shows when it is given none."""

from pathlib import Path
from tempfile import TemporaryDirectory

from tarebook.data.specs import load_plan
from tarebook.report.weekly import Weekly, gather
from tarebook.shadow import store
from tarebook.shadow.rehearsal import rehearse
from tarebook.workspace.folders import Workspace

EXAMPLE_SPEC = """hypothesis = "Momentum and trend, blended, beat holding all twenty stocks."
every = "week"
sleeve = [{ rule = "momentum", share = 0.6 }, { rule = "trend", share = 0.4 }]
"""


def example() -> Weekly:
    """A rehearsal on the sample, in a workspace that is thrown away."""
    with TemporaryDirectory() as folder:
        workspace = _Scratch(Path(folder))
        (spec := workspace.root / "example.toml").write_text(EXAMPLE_SPEC)
        book = store.book_path(workspace, spec.stem, store.REHEARSAL)
        rehearse(load_plan(spec), "sample", book, "2021-05-03", "2021-06-11")
        return gather(workspace)


class _Scratch(Workspace):
    @property
    def home(self) -> Path:
        return self.root  # whatever TAREBOOK_HOME says
