import shutil
from pathlib import Path

from tarebook.workspace.code import version


def test_an_edit_to_any_module_is_another_version(repository, monkeypatch):
    copy = Path(shutil.copytree(repository / "lib/tarebook", "tarebook"))
    monkeypatch.setattr(version, "__file__", str(copy / "workspace/code/version.py"))
    before = version.source_hash.__wrapped__()
    (copy / "starter").mkdir()
    (copy / "starter/rules.py").write_text("TOP = 5")
    assert version.source_hash.__wrapped__() == before
    with (copy / "sleeves/signals.py").open("a") as file:
        file.write("YEAR = 250")
    assert version.source_hash.__wrapped__() != before
