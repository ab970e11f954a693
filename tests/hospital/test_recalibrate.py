"""`sepsis recalibrate`, and how `evaluate` reports overlap with a model's training set."""

from dataclasses import replace

import numpy as np
import pytest

import sepsislib
from sepsislib.cli import main
from sepsislib.hospital.recalibrate import predict_out_of_fold, recalibrate
from sepsislib.models.membership import build_membership_filter
from sepsislib.models.serialization import SHIPPED_MODEL_DIRECTORY, load_model, save_model
from sepsislib.splits import assign_folds, sample_patients
from tests.conftest import ROOT
from tests.helpers import make_hourly_table

RELEASED_MODEL = ROOT / "tests" / "compatibility" / "dc5a570" / "bedside_model"


@pytest.fixture(scope="module")
def site_cohort(cohort):
    return sample_patients(cohort, 400)


@pytest.fixture(scope="module")
def table(site_cohort):
    return make_hourly_table(site_cohort)


@pytest.mark.slow
def test_released_model_is_recalibrated_to_site_and_budget(table, tmp_path, capsys):
    table.to_csv(data_path := tmp_path / "site.csv", index=False)
    output_directory = tmp_path / "local"
    assert (
        main(
            [
                "recalibrate",
                str(data_path),
                "--model",
                str(RELEASED_MODEL),
                "--out",
                str(output_directory),
                "--alarm-budget",
                "0.2",
            ]
        )
        == 0
    )
    assert "held-out patients" in capsys.readouterr().out
    before, after = (
        sepsislib.evaluate(table, sepsislib.predict(table, variant), model=variant)
        for variant in (RELEASED_MODEL, output_directory)
    )
    assert after["auroc"] == pytest.approx(before["auroc"], abs=1e-4)
    assert after["observed_over_expected"] == pytest.approx(1, abs=0.01)
    assert 0.19 < after["false_alarms_per_day"] <= 0.2
    record = load_model(output_directory).training["recalibration"]
    assert record["before"]["false_alarms_per_day"] == before["false_alarms_per_day"]
    assert record["held_out"]["false_alarms_per_day"] == pytest.approx(0.2, abs=0.05)


def test_out_of_fold_predictions_are_independent_of_held_out_labels(site_cohort):
    score = site_cohort.label + np.random.default_rng(0).normal(size=len(site_cohort.label))
    in_fold = (assign_folds(site_cohort) == 0)[site_cohort.patient]
    perturbed_label = site_cohort.label & ~(in_fold & (site_cohort.hours_from_onset < -3))
    (risk, alarm), (perturbed_risk, perturbed_alarm) = (
        predict_out_of_fold(variant, score, 0.5)
        for variant in (site_cohort, replace(site_cohort, label=perturbed_label))
    )
    assert np.array_equal(risk[in_fold], perturbed_risk[in_fold])
    assert np.array_equal(alarm[in_fold], perturbed_alarm[in_fold])
    assert not np.array_equal(risk[~in_fold], perturbed_risk[~in_fold])


def test_too_few_cases_or_overwriting_input_model_is_rejected(table, tmp_path):
    with pytest.raises(sepsislib.InputError, match="recalibrating takes at least 30"):
        recalibrate(table[:2000], tmp_path / "local")
    with pytest.raises(sepsislib.InputError, match="would overwrite the input model"):
        recalibrate(table, SHIPPED_MODEL_DIRECTORY)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_legacy_model_detects_full_training_overlap_from_totals(site_cohort, table, tmp_path):
    model = load_model(RELEASED_MODEL)
    model.training |= {"patients": len(site_cohort), "hours": len(table)}
    for _ in range(2):  # the second run overwrites a "Not a validation" page
        metrics = sepsislib.evaluate(table, sepsislib.predict(table, model), model=model, report=tmp_path)
    assert metrics["share_trained_on"] == 1
    assert "Local validation" not in (tmp_path / "index.html").read_text()


@pytest.fixture
def trained_on_half(site_cohort, tmp_path):
    model = load_model(RELEASED_MODEL)
    model.training["patients_seen"] = build_membership_filter(site_cohort.take(np.arange(200)))
    save_model(model, tmp_path / "model")
    return tmp_path / "model"


def test_a_model_is_not_recalibrated_on_its_training_patients(table, trained_on_half, tmp_path):
    with pytest.raises(sepsislib.InputError, match=r"trained on about [45]\d% of these patients"):
        recalibrate(table, tmp_path / "local", trained_on_half)


@pytest.mark.slow
def test_training_overlap_is_detected_in_any_predictions_file(table, trained_on_half, tmp_path):
    predictions = sepsislib.predict(table, trained_on_half)
    heart_rate_scores = predictions[["patient_id", "hour"]].assign(score=table["HR"].fillna(80))
    as_percent, notes = predictions.assign(risk=(100 * predictions["risk"]).round(2)), []
    metrics = sepsislib.evaluate(
        table, [heart_rate_scores, as_percent], model=trained_on_half, report=tmp_path, note=notes.append
    )
    assert metrics["share_trained_on"] == pytest.approx(0.5, abs=0.08)
    assert notes[-1].startswith("Not a validation")
    assert "<h1>Not a validation" in (tmp_path / "index.html").read_text()
    assert "share_trained_on" not in sepsislib.evaluate(table, heart_rate_scores, model=trained_on_half)
    new_patients = table[table["patient_id"].isin(table["patient_id"].unique()[200:])]
    assert sepsislib.evaluate(new_patients, predictions, model=trained_on_half)["share_trained_on"] == 0


@pytest.mark.slow
def test_simulated_data_are_marked_on_the_page_and_in_the_model(tmp_path):
    model = recalibrate("simulated", tmp_path / "local")
    sepsislib.evaluate("simulated", sepsislib.predict("simulated", model), model=tmp_path / "local", report=tmp_path)
    page = (tmp_path / "index.html").read_text()
    assert "Simulated data: nothing on this page is a finding." in page
    assert "simulated ones" in page
    assert "risks and threshold were fitted to these patients" in page
