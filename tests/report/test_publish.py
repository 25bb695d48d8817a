import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from tarebook.errors import TarebookError
from tarebook.report.publish import publish
from tarebook.workspace.version import source_hash

MARKUP = "<script>alert(1)</script> [link](https://example.invalid) $x$ | *y*"


def write_notebook(workspace, *sources):
    parameters = new_code_cell('lookback = 20\ntext = ""', metadata={"tags": ["parameters"]})
    cells = [new_markdown_cell("# Is it so?"), parameters, *map(new_code_cell, sources)]
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    path = workspace.notebooks / "essay.ipynb"
    nbformat.write(new_notebook(cells=cells, metadata={"kernelspec": kernel}), path)
    return path


def test_b28_a_misspelled_parameter_stops_before_any_cell_runs(workspace, tarebook):
    write_notebook(workspace, "open('ran', 'w').close()")
    result = tarebook("notebook", "essay", "-p", "lookbak=60")
    assert result.returncode != 0
    assert "'lookbak'" in result.stderr
    assert "Traceback" not in result.stderr
    assert not (workspace.root / "ran").exists()


def test_a_page_has_its_answer_its_origin_and_a_place_in_the_index(workspace, tarebook):
    write_notebook(
        workspace, "from tarebook.report import page\npage.answer(f'{lookback + 1} days')"
    )
    secret = workspace.root / "private" / "prices.csv"
    result = tarebook("notebook", "essay", "-p", "lookback=60", "-p", f"text={secret}")
    assert (result.returncode, result.stderr) == (0, "Running essay.ipynb\n")
    page = (workspace.reports / "essay.html").read_text()
    assert all(part in page for part in ("61 days", "lookback = 60", "prices.csv", source_hash()))
    assert "private" not in page
    assert "import page" not in page
    index = (workspace.reports / "index.html").read_text()
    assert '<a href="essay.html">Is it so?</a>' in index
    assert "61 days" in index


def test_markup_stays_text_in_html_and_markdown(workspace):
    write_notebook(
        workspace,
        "import pandas as pd\nfrom tarebook.figures import new_figure\n"
        "from tarebook.report import page\n"
        "page.answer(text); page.say(text); page.heading(text); page.bullets([text])\n"
        "page.table(pd.DataFrame({text: [text]}, [text]))",
        "new_figure(text)[0]",
    )
    path = publish(workspace, "essay", {"text": MARKUP}, markdown=True)
    markdown = path.with_suffix(".md").read_text()
    for text in (path.read_text(), markdown, (workspace.reports / "index.html").read_text()):
        assert "<script" not in text
        assert "&lt;script&gt;" in text
    assert "[link](" not in markdown
    assert "*y*" not in markdown
    assert [picture.name in markdown for picture in workspace.reports.glob("*.png")] == [True]


def test_a_failed_run_names_its_cause_and_keeps_the_old_page(workspace):
    write_notebook(workspace, "1 / 0")
    (workspace.reports / "essay.html").write_text("old")
    with pytest.raises(TarebookError, match=r"essay\.ipynb stopped.*ZeroDivisionError"):
        publish(workspace, "essay")
    assert (workspace.reports / "essay.html").read_text() == "old"


def test_refreshing_in_place_saves_the_same_bytes_each_time(workspace, tarebook):
    path, saved = write_notebook(workspace, "print(lookback)"), []
    for _ in range(2):
        assert tarebook("notebook", path, "--in-place").returncode == 0
        saved.append(path.read_text())
    assert saved[0] == saved[1]
    assert nbformat.read(path, 4).cells[2].outputs[0].text == "20\n"


@pytest.mark.parametrize(
    ("notebook", "name", "message"),
    [("esay", None, "has: essay"), ("essay", "../out", "no folder"), ("essay", "index", "index")],
)
def test_a_wrong_name_is_refused(workspace, notebook, name, message):
    write_notebook(workspace)
    with pytest.raises(TarebookError, match=message):
        publish(workspace, notebook, name=name)


def test_the_same_run_publishes_the_same_bytes(workspace):
    first = publish(workspace, "data_check", {"data": "sample_index"}).read_bytes()
    assert publish(workspace, "data_check", {"data": "sample_index"}).read_bytes() == first
