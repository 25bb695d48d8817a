import json
import re

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from tarebook import page
from tarebook.display import LABEL_COLOURS, NEEDS_ATTENTION
from tarebook.errors import TarebookError
from tarebook.report.publish import ENTRIES, publish
from tarebook.workspace import modes
from tarebook.workspace.code.version import source_hash

MARKUP = "<script>alert(1)</script> [link](https://example.invalid) $x$ | *y*"


def write_notebook(workspace, *sources, name="essay"):
    parameters = new_code_cell('lookback = 20\ntext = ""', metadata={"tags": ["parameters"]})
    cells = [new_markdown_cell("# Is it so?"), parameters, *map(new_code_cell, sources)]
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    path = workspace.notebooks / f"{name}.ipynb"
    nbformat.write(new_notebook(cells=cells, metadata={"kernelspec": kernel}), path)
    return path


def test_a_misspelled_parameter_stops_before_any_cell_runs(workspace, tarebook):
    write_notebook(workspace, "open('ran', 'w').close()")
    result = tarebook("notebook", "essay", "-p", "lookbak=60")
    assert result.returncode != 0
    assert "'lookbak'" in result.stderr
    assert "Traceback" not in result.stderr
    assert not (workspace.root / "ran").exists()


def test_a_page_has_its_answer_its_origin_and_a_place_in_the_index(workspace, tarebook):
    write_notebook(workspace, "from tarebook import page\npage.answer(f'{lookback + 1} days')")
    secret = workspace.root / "private" / "prices.csv"
    result = tarebook("notebook", "essay", "-p", "lookback=60", "-p", f"text={secret}")
    assert (result.returncode, result.stderr) == (0, "Running essay.ipynb\n")
    html = (workspace.reports / "essay.html").read_text()
    assert all(part in html for part in ("61 days", "lookback = 60", "prices.csv", source_hash()))
    assert "private" not in html
    assert "import page" not in html
    index = (workspace.reports / "index.html").read_text()
    assert '<a href="essay.html">Is it so?</a>' in index
    assert "61 days" in index


def test_markup_stays_text_in_html_and_markdown(workspace):
    write_notebook(
        workspace,
        "import pandas as pd\nfrom tarebook.figures import new_figure\n"
        "from tarebook import page\n"
        "page.answer(text, label=text, title=text); page.say(text); page.heading(text)\n"
        "page.bullets([text]); page.warn([text]); page.link(text, text)\n"
        "page.table(pd.DataFrame({text: [text]}, [text]))",
        "new_figure(text)[0]",
    )
    path = publish(workspace, "essay", {"text": MARKUP}, markdown=True).path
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


def test_the_same_run_publishes_the_same_bytes_and_says_what_its_figure_shows(workspace):
    drawing = (
        "from tarebook import figures\n"
        "figure, axes = figures.new_figure('Growth', alt='It doubled.')\n"
        "axes.plot([0, 1, 2], [0, 0.4, 1], label='mine'); axes.set(xlabel='Year', ylabel='Gain')\n"
        "figures.tick_percents(axes.yaxis); figure"
    )
    write_notebook(workspace, drawing)
    first = publish(workspace, "essay").path.read_text()
    assert publish(workspace, "essay", markdown=True).path.read_text() == first
    alt = "Growth. Gain against Year. mine ends at 100%. It doubled."
    assert f'alt="{alt}"' in first
    assert f"![{alt}](" in (workspace.reports / "essay.md").read_text()


def test_progress_and_tarebooks_own_errors_reach_the_terminal_as_they_are(workspace, capsys):
    progress = "import sys, tarebook as tb\nprint('Half' + 'way', file=sys.stderr, flush=True)"
    failure = "class Lost(tb.TarebookError): pass\nif text: raise Lost(text)"
    write_notebook(workspace, progress, failure)
    assert "Halfway" not in publish(workspace, "essay").path.read_text()
    assert "Halfway" in capsys.readouterr().err
    with pytest.raises(TarebookError, match=r"^Give more data\.$"):
        publish(workspace, "essay", {"text": "Give more data."})


def test_an_edited_notebook_of_an_earlier_version_gets_the_upgrade_step(workspace):
    write_notebook(workspace, "from tarebook.figures.style import new_figure", name="costs")
    for parameters in {}, {"margin": 2}:
        with pytest.raises(TarebookError, match=r"your own copy.*tarebook init --update"):
            publish(workspace, "costs", parameters)


def test_the_index_leads_with_what_needs_attention_and_ends_with_examples(workspace):
    entries = {
        "a": ("example", ""),
        "b": ("book", "on track"),
        "weekly-1": ("week", NEEDS_ATTENTION),
        "weekly-2": ("week", ""),
        "y": ("book", NEEDS_ATTENTION),
    }
    (workspace.reports / ENTRIES).mkdir()
    for name, (kind, label) in entries.items():
        entry = {"format": 1, "title": name, "answer": "", "kind": kind, "label": label}
        (workspace.reports / ENTRIES / f"{name}.json").write_text(json.dumps(entry))
    for name in *entries, "by hand":
        (workspace.reports / f"{name}.html").touch()
    answer = "page.answer('Yes.', label='beats', title='Winners win.', kind='study')"
    write_notebook(workspace, f"from tarebook import page\n{answer}")
    modes.activate(workspace, "mine", "digest")
    modes.log_path(workspace).unlink()
    assert "log of promotions cannot be read" in publish(workspace, "essay").path.read_text()
    index = (workspace.reports / "index.html").read_text()
    titles = ["y", "Winners win.", "b", "weekly-2", "weekly-1", "by hand", "a"]
    assert re.findall(r'\.html">(.*?)</a>', index) == titles
    assert f'{LABEL_COLOURS["beats"]}">beats</span> <a href="essay.html">' in index


def test_a_misspelled_kind_of_page_is_refused_and_not_left_off_the_index():
    with pytest.raises(TarebookError, match="'study'"):
        page.answer("Yes.", kind="studies")
