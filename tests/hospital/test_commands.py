"""`train`, `predict` and `evaluate`, as commands and as functions."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sepsislib
from sepsislib.cli import main
from sepsislib.models.explanations import PathExplainer
from sepsislib.models.serialization import SHIPPED_MODEL_DIRECTORY, load_model
from sepsislib.notebooks import model_cells
from sepsislib.splits import sample_patients
from sepsislib.variables import MEASUREMENTS, VARIABLES
from tests.helpers import make_cohort, make_hourly_table, write_challenge_files


@pytest.fixture(scope="module")
def table(cohort):
    return make_hourly_table(sample_patients(cohort, 300))


@pytest.fixture(scope="module")
def shipped_model():
    return load_model()


@pytest.fixture(scope="module")
def predictions(table, shipped_model):
    return sepsislib.predict(table, shipped_model)


def run_cli(*arguments):
    return main([str(argument) for argument in arguments])


@pytest.mark.parametrize("recipe", ["bedside", "challenge"])
@pytest.mark.slow
def test_train_predict_and_evaluate_on_held_out_patients(table, cohort, tmp_path, capsys, recipe):
    full_table, model, output_path = make_hourly_table(cohort), tmp_path / "model", tmp_path / "risks.csv"
    table.to_csv(tmp_path / "train.csv", index=False)
    test_table = full_table[~full_table["patient_id"].isin(table["patient_id"])][:12_000]
    test_table.to_csv(tmp_path / "test.csv", index=False)
    assert run_cli("train", tmp_path / "train.csv", "--out", model, "--recipe", recipe) == 0
    assert {path.suffix for path in model.iterdir()} == {".json", ".gz"}
    assert run_cli("predict", tmp_path / "test.csv", "--model", model, "--out", output_path, "--explain") == 0
    assert run_cli("evaluate", tmp_path / "test.csv", output_path, "--json") == 0
    result = json.loads(capsys.readouterr().out)
    assert list(result)[:3] == ["utility", "auroc", "auprc"]
    assert result["auroc"] > 0.7
    assert result["observed_over_expected"] == pytest.approx(1, abs=0.4)
    assert result == pytest.approx(sepsislib.evaluate(test_table, sepsislib.predict(test_table, model)))


@given(seed=st.integers(0, 10_000))
def test_risks_are_invariant_to_batching_and_truncation(table, predictions, shipped_model, seed):
    rng = np.random.default_rng(seed)
    patient_rows = table[table["patient_id"] == rng.choice(table["patient_id"])]
    patient_rows = patient_rows[: rng.integers(1, len(patient_rows) + 1)]
    single_predictions = sepsislib.predict(patient_rows.drop(columns="SepsisLabel"), shipped_model)
    pd.testing.assert_frame_equal(single_predictions, predictions.loc[patient_rows.index].reset_index(drop=True))


@pytest.mark.parametrize("age", [25, 60, 90])
@pytest.mark.parametrize("interval_hours", [1, 4, 24, 10_000])
@pytest.mark.parametrize("variables", [MEASUREMENTS, MEASUREMENTS[:7], ["HR"]], ids=["all", "vitals", "pulse"])
def test_a_stable_patient_never_alarms_in_a_year(shipped_model, age, interval_hours, variables):
    hour = np.arange(366 * 24)
    normal = {name: np.where(hour % interval_hours == 0, VARIABLES[name].normal, np.nan) for name in variables}
    result = sepsislib.predict(make_hourly_table(make_cohort([len(hour)], Age=age, Gender=1, **normal)), shipped_model)
    assert not result["alarm"].any()


def test_stable_patient_risk_does_not_increase_over_time(shipped_model):
    stable = model_cells("16").simulate_stable_patients(40, 200)
    by_day = pd.Series(shipped_model.predict_risk(stable)).groupby((stable.hour - 1) // 24).mean()
    assert by_day[2:].max() < 1.15 * by_day[:2].max()


def test_explanations_name_the_variable_and_sum_to_the_score(shipped_model, cohort):
    febrile_stay = make_cohort([12], HR=75, MAP=85, Resp=16, Age=50, Temp=[36.8] * 8 + [39.4] * 4)
    assert (
        sepsislib.predict(make_hourly_table(febrile_stay), shipped_model, explain=True)["reasons"]
        .iloc[-1]
        .startswith("temperature (now 39.4 °C)")
    )
    stays = cohort.take(np.arange(5))
    assert (
        np.ptp(
            PathExplainer(shipped_model.ensemble, stays).compute_contributions(stays).sum(axis=1)
            - shipped_model.ensemble(stays)
        )
        < 1e-3
    )


def test_predict_reads_and_writes_challenge_format(table, predictions, tmp_path):
    patient_rows = table[table["patient_id"] == table["patient_id"][0]]
    input_directory = write_challenge_files(patient_rows, tmp_path / "in")
    assert run_cli("predict", input_directory, "--challenge-format", tmp_path / "out") == 0
    written = pd.read_csv(tmp_path / "out" / next(input_directory.iterdir()).name, sep="|")
    assert list(written) == ["PredictedProbability", "PredictedLabel"]
    np.testing.assert_allclose(written, predictions.loc[patient_rows.index, ["risk", "alarm"]])
    assert run_cli("predict", input_directory, "--challenge-format", input_directory) == 1


def test_ids_and_names_are_escaped_in_outputs(table, tmp_path):
    special_ids = dict(
        zip(table["patient_id"].unique(), ["=1+1", "'=1+1", "../up", "a'); DROP TABLE cells;--"], strict=False)
    )
    export = table.replace({"patient_id": special_ids}).assign(hospital="<script>x</script>", **{"<b>extra": 1})
    export.to_csv(data_path := tmp_path / "data.csv", index=False)
    assert run_cli("predict", data_path, "--out", tmp_path / "risks.csv", "--challenge-format", tmp_path / "files") == 0
    assert not pd.read_csv(tmp_path / "risks.csv")["patient_id"].str.startswith("=").any()
    assert len(list((tmp_path / "files").iterdir())) == 300
    assert run_cli("evaluate", data_path, tmp_path / "risks.csv", "--report", tmp_path / "page") == 0
    page = (tmp_path / "page" / "index.html").read_text()
    assert "&lt;script&gt;" in page
    assert not any(text in page for text in ("<script>x", "<b>extra", "DROP TABLE"))


def test_threshold_for_budget_satisfies_the_budget(table, predictions, shipped_model):
    threshold = sepsislib.evaluate(table, predictions, alarm_budget=0.3)["threshold_for_budget"]
    assert (
        0.28
        < sepsislib.evaluate(table, sepsislib.predict(table, shipped_model, threshold=threshold))[
            "false_alarms_per_day"
        ]
        <= 0.3
    )


def test_invalid_input_prints_one_error_line_and_preserves_output(table, tmp_path, capsys):
    data_path, output_path = tmp_path / "data.csv", tmp_path / "risks.csv"
    table.assign(Creatinine=table["Creatinine"] * 88).to_csv(data_path, index=False)
    output_path.write_text("earlier results")
    failing_commands = [
        ("predict", data_path, "--out", output_path),
        ("predict", data_path, "--out", data_path),
        ("predict", tmp_path / "absent.csv", "--out", output_path),
        ("predict", data_path, "--out", output_path, "--model", tmp_path),
        ("predict", data_path, "--out", output_path, "--mapping", output_path),
        ("train", data_path, "--out", tmp_path),
        ("evaluate", output_path, output_path),
    ]
    for arguments in failing_commands:
        assert run_cli(*arguments) == 1
        assert len(capsys.readouterr().err.splitlines()) == 1
    assert output_path.read_text() == "earlier results"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.csv", "risks.csv"]


def test_error_identifies_missing_prediction(table, predictions):
    with pytest.raises(sepsislib.InputError, match="1 hours have no prediction.* hour 3"):
        sepsislib.evaluate(table, predictions.drop(2))


def test_dataframe_ids_keep_their_type_and_order(shipped_model):
    table = pd.DataFrame({"id": [10, 9], "hour": 1, "HR": 80})
    assert sepsislib.predict(table, shipped_model)["patient_id"].tolist() == [10, 9]


def test_the_shipped_model_is_small_credited_and_versioned(shipped_model, tmp_path):
    assert sum(path.stat().st_size for path in SHIPPED_MODEL_DIRECTORY.iterdir()) < 10e6
    assert (shipped_model.recipe, shipped_model.training["patients"]) == ("bedside", 40_336)
    assert "Reyna" in shipped_model.training["credit"]
    (tmp_path / "model.json").write_text('{"format_version": 99}')
    with pytest.raises(sepsislib.InputError, match="format version 99"):
        load_model(tmp_path)
