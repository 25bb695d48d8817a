"""What 0.1.0 kept only in its private ledger moves into the record, and so reaches a clone."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import tarebook as tb
from tarebook.workspace.trials import current_ledger


def test_its_trials_studies_and_prompts_outlive_the_private_ledger(released):
    path = current_ledger().path
    with closing(sqlite3.connect(path)) as old, old:
        old.execute("""INSERT INTO series (name, symbols, simulated, first_day, last_day)
            VALUES ('a prompt', '["A"]', 0, '2024-01-02', '2024-02-01')""")
        trials, studies = (
            old.execute(f"SELECT count(*) FROM {table}").fetchone()[0]
            for table in ("trials", "studies")
        )
    assert current_ledger().count() == trials
    path.unlink()
    ledger = current_ledger()
    assert (ledger.count(), len(ledger.studies())) == (trials, studies)
    assert ledger.untested_series()[-1]["series"] == "a prompt"
    assert tb.reproduce("built_in").exit_code == 2


def test_its_opened_holdout_holds_even_once_the_spec_drops_it(released):
    spec = Path("research/specs/built_in.toml")
    other = shutil.copy(spec, spec.with_stem("other"))
    other.write_text(spec.read_text().replace("holdout = 2024-10-01", ""))
    study = tb.study("other", released["snapshot"], offline=True)
    assert (str(study.holdout), study.spec.study.holdout) == ("2024-10-01", None)
