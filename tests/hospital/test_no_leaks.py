"""Synthetic PHI (names, ids, values) appears in no page, note or error, and commands leave no temporary copy."""

import json
import re

import pandas as pd
import pytest

from sepsislib.cli import main
from sepsislib.ingestion.export import spill
from sepsislib.ingestion.load import load_source
from sepsislib.splits import sample_patients
from tests.helpers import make_hourly_table, write_challenge_files

PHI_PATTERN = re.compile(r"zzq|123\.456", re.IGNORECASE)  # every synthetic id and name contains "zzq"


@pytest.fixture(scope="module")
def table(cohort):
    table = make_hourly_table(sample_patients(cohort, 45))
    table.loc[5, "Glucose"] = 123.456
    return table.assign(patient_id="zzq" + table["patient_id"])


def write_directory_per_patient(table, directory):
    for patient, rows in table.groupby("patient_id"):
        write_challenge_files(rows, directory / "data" / f"Mr {patient}")
    return directory / "data"


def write_export_with_names_as_variables(table, directory):
    rows = table.melt(["patient_id", "ICULOS"]).dropna()
    phi_rows = rows.drop_duplicates("patient_id").assign(variable=lambda rows: "Mrs " + rows["patient_id"])
    rows = pd.concat([rows, phi_rows])
    rows.assign(name="Zzq, Ann", hospital="Dr " + rows["patient_id"]).to_csv(directory / "data.csv", index=False)
    return directory / "data.csv"


@pytest.mark.parametrize("write_source", [write_directory_per_patient, write_export_with_names_as_variables])
def test_command_output_contains_no_phi(table, tmp_path, capsys, monkeypatch, write_source):
    monkeypatch.setenv("SEPSIS_SCRATCH", str(tmp_path / "scratch"))
    monkeypatch.setattr(spill, "MAX_MEMORY_BYTES", 0)
    data_path, predictions_path, draft_path = (
        write_source(table, tmp_path),
        tmp_path / "risks.csv",
        tmp_path / "draft.yaml",
    )
    commands = [
        (["check", data_path, "--draft-mapping", draft_path], 0),
        (["predict", data_path, "--out", predictions_path], 0),
        (["evaluate", data_path, predictions_path, "--report", tmp_path / "page"], 0),
        (["train", data_path, "--out", tmp_path / "model"], 1),  # too few cases
        (["label", data_path, "--out", tmp_path / "onsets.csv"], 1),  # no antibiotics
    ]
    assert [main(list(map(str, arguments))) for arguments, _ in commands] == [exit_code for _, exit_code in commands]
    source = load_source(str(data_path))
    page = re.sub(r'"data:image[^"]*"', "", (tmp_path / "page" / "index.html").read_text())
    report_text = json.dumps([source.name, source.notes, source.flow, source.cohort.patients["hospital"].tolist()])
    assert PHI_PATTERN.findall("".join([*capsys.readouterr(), page, draft_path.read_text(), report_text])) == []
    assert not source.shareable
    assert list((tmp_path / "scratch").iterdir()) == []


def test_column_name_is_printed_to_stderr_but_not_to_reports(table, tmp_path, capsys):
    table.assign(**{"seen by Zzq": 1}).to_csv(data_path := tmp_path / "data.csv", index=False)
    assert main(["predict", str(data_path), "--out", str(tmp_path / "risks.csv")]) == 0
    assert "Ignored variables: seen by Zzq" in capsys.readouterr().err
    assert not PHI_PATTERN.search(" ".join(load_source(str(data_path)).notes))


MALFORMED_FILES = {
    "no header": "zzq1,Ann Zzq,1,123.456\nzzq1,Ann Zzq,2,80\n",
    "no header, text only": "zzq1,Ann Zzq,female,Leeds\nzzq2,Bob Zzq,male,York\n",
    "a long row": "patient_id,name,hour,HR\nzzq1,Ann Zzq,1,80\nzzq1,Zzq, Ann,2,123.456\n",
    "a shifted row": "patient_id,name,hour,HR,note\nzzq1,Ann,1,80,\nzzq1,Ann, Zzq,2,123.456\n",
    "names for sexes": "patient_id,hour,HR,sex\nzzq1,1,80,Ann Zzq\n",
    "an unclosed quote": 'patient_id,hour,HR,name\nzzq1,1,80,"Ann Zzq\nzzq1,2,123.456,x\nzzq1,3,80,x\n',
    "another encoding": "patient_id,name,hour,HR\n" + "zzq1,Ann,1,80\n" * 1000 + "zzq1,Zo\udceb Zzq,2,123.456\n",
    "another unit": "patient_id,hour,HR,Creatinine\nzzq1,1,80,123.456\n",
}


@pytest.mark.parametrize("case", MALFORMED_FILES)
def test_error_messages_contain_no_row_data(tmp_path, capfd, case):
    (data_path := tmp_path / "data.csv").write_text(MALFORMED_FILES[case], errors="surrogateescape")
    draft_path = tmp_path / "draft.yaml"
    for arguments in (
        ["predict", data_path, "--out", tmp_path / "out.csv"],
        ["check", data_path, "--draft-mapping", draft_path],
        ["check", data_path, "--mapping", data_path],
    ):
        assert main(list(map(str, arguments))) == 1
    assert (
        PHI_PATTERN.findall("".join([*capfd.readouterr(), draft_path.read_text() if draft_path.exists() else ""])) == []
    )
