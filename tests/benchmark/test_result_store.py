import shutil

import numpy as np
import pandas as pd
import pytest

from sepsislib import papers
from sepsislib.benchmark.result_store import ResultStore
from sepsislib.benchmark.risk_files import read_risks, recompute_draws, write_risks
from sepsislib.core.errors import InputError
from sepsislib.entries import ADDED, OURS, Description, read_entries_file
from sepsislib.execution.run_cache import RunCache
from sepsislib.metrics.ranking import compute_auroc
from sepsislib.metrics.summary import summarize_draws
from sepsislib.splits import sample_patients
from tests.benchmark.conftest import STUB_ENTRY, create_study, fit_rules, get_last_values
from tests.helpers import make_hourly_table


def test_missing_entry_falls_back_to_the_published_run(published, tmp_path):
    study = create_study(tmp_path)
    study.benchmark(fit_rules, {"pulse": STUB_ENTRY})
    fit_count = len(study.jobs.cpu_seconds)
    for metric in ("utility", "auroc", "caught"):
        expected = papers.paired_difference(published, "pulse", "best_predictor", metric)
        assert papers.paired_difference(study, "pulse", "best_predictor", metric) == pytest.approx(expected, abs=1e-6)
    assert list(study.of_model("clock", "draws")) == ["cv", "A_to_B", "B_to_A"]
    pd.testing.assert_frame_equal(study.last_fold_draws("clock"), published.last_fold_draws("clock"), atol=1e-6)
    assert study.seed_spread("best_predictor", "auroc") == published.seed_spread("best_predictor", "auroc") > 0
    assert np.isnan(study.seed_spread("clock", "auroc"))
    assert study.models() == ["best_predictor", "clock", "pulse"]
    assert len(study.jobs.cpu_seconds) == fit_count
    with pytest.raises(InputError, match="Run notebook 30_trial first"):
        study.of_model("clock", "predictions")


def test_run_entry_overrides_the_published_entry(published, tmp_path):
    study = create_study(tmp_path / "run")
    study.benchmark(
        lambda train, validation: lambda stays: get_last_values(stays, "Temp"), {"best_predictor": STUB_ENTRY}
    )
    run_auroc = study.results().loc["best_predictor", "auroc"]
    assert run_auroc != pytest.approx(published.results().loc["best_predictor", "auroc"], abs=0.001)
    moved = create_study(shutil.copytree(study.out, tmp_path / "moved"))  # the same files, with an empty cache
    for instance in (study, moved):
        assert instance.of_model("best_predictor", "draws")["cv"]["auroc"][0] == pytest.approx(run_auroc)
        assert np.isnan(instance.seed_spread("best_predictor", "auroc"))
    shutil.rmtree(moved.out / "resamples")
    with pytest.raises(InputError, match="best_predictor is missing"):
        moved.of_model("best_predictor", "draws")


def test_published_entry_is_rejected_for_another_cohort(published, tmp_path):
    study = create_study(tmp_path, profile="standard")
    assert study.models() == []
    cause = r"Run notebook 30_trial first.* it has 1,000 patients, expected 1,\d+ \(its profile is quick"
    for load_draws in (lambda: study.of_model("clock", "draws"), lambda: study.last_fold_draws("clock")):
        with pytest.raises(InputError, match=cause):
            load_draws()


def test_exported_risks_reproduce_the_benchmark_table(first_run):
    draws = recompute_draws(first_run.out, first_run.source.cohort)
    assert list(draws) == ["best_predictor", "clock", "pulse"]  # the front page also shows a user's entry
    actual = pd.Series(summarize_draws(draws["best_predictor"]))
    expected = first_run.results().loc["best_predictor", actual.index]
    np.testing.assert_allclose(actual, expected.astype(float), atol=1e-5)


def test_rounded_risks_keep_the_auroc(first_run, tmp_path, monkeypatch):
    monkeypatch.setattr("sepsislib.benchmark.risk_files.MIN_ROUNDED_LEVELS", 0)
    cohort, predictions = first_run.cohort, first_run.of_model("best_predictor", "predictions")["cv"]
    write_risks(tmp_path, "model", cohort, predictions)
    rounded = read_risks(tmp_path / "risks" / "model.parquet", cohort)["risk"]
    assert rounded.nunique() < 2000 < predictions["risk"].nunique()
    expected = compute_auroc(cohort.label, predictions["risk"])
    assert compute_auroc(cohort.label, rounded) == pytest.approx(expected, abs=5e-4)


def test_recompute_rejects_other_patients_and_reordered_rows(first_run, tmp_path):
    with pytest.raises(InputError, match="it has 1,000 patients, expected 500"):
        recompute_draws(first_run.out, sample_patients(first_run.cohort, 500))
    path = shutil.copytree(first_run.out, tmp_path / "run") / "risks" / "best_predictor.parquet"
    pd.read_parquet(path)[::-1].to_parquet(path)
    with pytest.raises(InputError, match="one row per hour"):
        recompute_draws(tmp_path / "run", first_run.cohort)


def test_noise_control_is_paired_and_adds_no_entry(tmp_path, monkeypatch):
    monkeypatch.setattr("sepsislib.benchmark.result_store.MAIN_MODELS", ["pulse"])
    study, names = create_study(tmp_path), ["clock", "pulse"]
    study.benchmark(fit_rules, dict.fromkeys(names, STUB_ENTRY))
    assert list(study.benchmark_noise(fit_rules, names)) == [f"fold_{index}" for index in range(1, 6)]
    table = study.read_table("noise_controls", "30").set_index("model")
    assert study.models() == study.results().index.tolist() == names
    assert list(study.of_model("pulse", "draws")) == ["cv", "A_to_B", "B_to_A"]
    assert (table.filter(like="gain_").loc["clock"].abs() < 1e-6).all()  # noise keeps the ICU hour
    pulse = table.loc["pulse"]
    assert pulse["auroc"] == pytest.approx(study.results().loc["pulse", "auroc"])
    assert pulse["noise_auroc_low"] < 0.5 < pulse["noise_auroc_high"] and pulse["gain_auroc_low"] > 0
    recomputed = recompute_draws(study.out, study.cohort)["pulse_noise"]
    assert recomputed["auroc"][0] == pytest.approx(pulse["noise_auroc"], abs=1e-6)
    with pytest.raises(InputError, match="best_predictor is not in this run"):
        study.enter_noise("best_predictor", study.of_model("pulse", "noise_predictions"))


def test_private_patient_rows_are_not_written_to_the_run_directory(cohort, tmp_path):
    table = make_hourly_table(sample_patients(cohort, 300))
    table.assign(patient_id="MRN-" + table["patient_id"]).to_csv(tmp_path / "ward.csv", index=False)
    study = create_study(tmp_path / "run", tmp_path / "ward.csv", show_patients=True)
    study.benchmark(fit_rules, {"best_predictor": STUB_ENTRY})
    assert {path.name for path in study.out.iterdir() if path.is_dir()} == {"tables", "resamples"}
    assert not [path for path in study.out.rglob("*.*") if b"MRN-" in path.read_bytes()]


def test_descriptions_are_merged_into_entries_json_and_not_the_table(first_run, tmp_path):
    cohort, results = first_run.cohort, first_run.of_model("clock", "results")
    cache = RunCache(tmp_path, "quick", cohort.digest)
    store = ResultStore(tmp_path, cohort, "quick", first_run.resamples, False, first_run.jobs, cache)
    fields = {"inputs": "some values", "look_back": "none", "sees_clock": "no", "notebook": "30_trial"}
    store.add_entries(results, {"clock": fields | {"description": "", "origin": ADDED}})
    for description in ("First", "Second"):
        store.add_entries(results, {"pulse": fields | {"description": description, "origin": OURS}})
    assert read_entries_file(tmp_path) == {"clock": Description(ADDED, "clock"), "pulse": Description(OURS, "Second")}
    assert list(pd.read_csv(tmp_path / "tables" / "benchmark.csv"))[-4:] == list(fields)


def test_foreign_entries_json_is_not_overwritten(tmp_path):
    (tmp_path / "entries.json").write_text("{}")
    with pytest.raises(InputError, match="entries.json"):
        create_study(tmp_path)
