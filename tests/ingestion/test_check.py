import shutil

import pytest

from sepsislib.cli import main
from tests.ingestion.example_export import EXAMPLE_DIRECTORY


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run_command(command):
        exit_code = main(command.split())
        return exit_code, "".join(capsys.readouterr())

    return run_command


def confirm_suggestions(draft):
    suggestions = [line[2:] for line in draft.read_text().splitlines() if line[2:].partition(":")[0].isidentifier()]
    draft.with_name("mapping.yaml").write_text("\n".join(suggestions))


def test_drafted_mapping_works_for_label_predict_and_evaluate(run_cli, tmp_path):
    shutil.copytree(EXAMPLE_DIRECTORY, "export")
    exit_code, output = run_cli("check export --draft-mapping draft.yaml")
    assert exit_code == 1
    assert all(fragment in output for fragment in ("2 problems", "Laktat may be Lactate", "umol/L", "duplicates: mean"))
    assert run_cli("check export --mapping draft.yaml")[0] == 1  # suggestions are comments until confirmed
    confirm_suggestions(tmp_path / "draft.yaml")
    assert run_cli("check export --mapping mapping.yaml")[0] == 0
    assert run_cli("label export --mapping mapping.yaml --out export/onsets.csv")[0] == 0
    assert run_cli("predict export --mapping mapping.yaml --out export/risks.csv")[0] == 0
    given = run_cli("evaluate export export/risks.csv --mapping mapping.yaml --onsets export/onsets.csv --json")[1]
    derived = run_cli("evaluate export export/risks.csv --mapping mapping.yaml --json")[1]
    assert given.splitlines()[0] == derived.splitlines()[0]
    assert "a patient's first stay (77)" in given


def test_all_errors_are_listed_in_one_pass(run_cli, tmp_path):
    rows = "a,1,80,5,2,88,0\na,1,85,5,2,90,0\na,2,8O,6,2,91,0\na,3\na,90,80,5,2,80,0\n"
    (tmp_path / "export.csv").write_text("patient_id,hour,HR,Glucose,sex,Creatinine,sepsis\n" + rows)
    exit_code, output = run_cli("check export.csv")
    fragments = [
        "has 2 values for 7",
        "must be 0 or 1",
        "'8O' is not",
        "same time",
        "88 hours",
        "Glucose: {",
        "Creatinine: {",
    ]
    assert exit_code == 1
    assert [fragment for fragment in [*fragments, "label_shifted"] if fragment not in output] == []


def test_unknown_id_and_time_columns_are_drafted(run_cli, tmp_path):
    (tmp_path / "export.csv").write_text(
        "icu_stay_key,obs_time,heart_rte,Wetter,Glucose\na,2024-03-01 10:00,80,fine,5\n"
    )
    exit_code, output = run_cli("check export.csv --draft-mapping draft.yaml")
    assert exit_code == 1
    assert "no patient_id column" in output and "no hour, ICULOS or time column" in output
    assert "Glucose: {unit" in output
    assert '"Wetter"' in (tmp_path / "draft.yaml").read_text()
    confirm_suggestions(tmp_path / "draft.yaml")
    assert run_cli("predict export.csv --mapping mapping.yaml --out risks.csv")[0] == 0


def test_no_input_and_no_mapping_is_overwritten(run_cli, tmp_path):
    shutil.copytree(EXAMPLE_DIRECTORY, "export")
    shutil.move("export/labs.csv", "labs.csv")
    mapping = tmp_path / "export" / "mapping.yaml"
    mapping.write_text(mapping.read_text().replace("labs.csv", "../labs.csv"))
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    for command in [
        "check export --draft-mapping export/mapping.yaml",
        "check export --draft-mapping export/stays.csv",
        "predict export --mapping export/mapping.yaml --out labs.csv",
        "label export --mapping export/mapping.yaml --out labs.csv",
        "label export --mapping export/mapping.yaml --out export/stays.csv",
    ]:
        exit_code, output = run_cli(command)
        assert exit_code == 1
        assert "also an input" in output or "never overwritten" in output
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before
