import shutil

import pandas as pd
import pytest

from sepsislib.cli import main
from tests.ingestion.databases.helpers import CASES


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(CASES / "mimic_censored_lab", tmp_path / "mimic")


def run_label(directory, *options):
    out = directory.parent / "onsets.csv"
    return pd.read_csv(out).iloc[0] if main(["label", str(directory), "--out", str(out), *options]) == 0 else None


def replace_text(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def test_output_has_evidence_and_unmeasured_organs(directory, capsys):
    onset = run_label(directory)
    assert onset.iloc[:8].tolist() == [1, 48, 48, 48, 50, 52, 4, False]
    assert onset["sofa_lacked"] == "respiration liver cardiovascular cns renal"
    stderr = capsys.readouterr().err
    assert "1 stay, 1 septic, 0 on arrival, by the rule `challenge`" in stderr
    assert "cns (GCS) in all" in stderr
    assert "coagulation" not in stderr


def test_stay_without_sepsis_has_treatment_times(directory):
    stay = run_label(directory, "--window", "24", "3", "--rule", "antibiotics")
    assert stay[["onset_hour", "antibiotic_hour"]].isna().all()
    assert stay[["first_antibiotic_hour", "first_culture_hour"]].tolist() == [48, 50]


def test_window_and_onset_options_override_the_rule(directory):
    assert run_label(directory, "--onset", "dysfunction")["onset_hour"] == 52
    assert pd.isna(run_label(directory, "--window", "24", "3")["onset_hour"])


@pytest.mark.parametrize(
    ("table", "old", "new", "message", "other_rule"),
    [
        ("MICROBIOLOGYEVENTS", "BLOOD CULTURE", "URINE", "needs blood cultures", "antibiotics"),
        ("PRESCRIPTIONS", "Ceftriaxone,IV", "Amoxicillin,PO", "needs intravenous antibiotics", "sakri"),
    ],
)
def test_rule_with_missing_inputs_is_rejected(directory, capsys, table, old, new, message, other_rule):
    replace_text(directory / f"{table}.csv", old, new)
    assert run_label(directory) is None
    assert message in capsys.readouterr().err
    assert not (directory.parent / "onsets.csv").exists()
    assert run_label(directory, "--rule", other_rule)["suspicion_hour"] == 48


def test_source_without_antibiotics_is_rejected(directory, capsys):
    replace_text(directory / "PRESCRIPTIONS.csv", "Ceftriaxone", "Heparin")
    assert run_label(directory, "--rule", "antibiotics") is None
    assert "has no antibiotics" in capsys.readouterr().err
