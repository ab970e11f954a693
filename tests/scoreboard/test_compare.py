"""`sepsis compare`."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from sepsislib import papers
from sepsislib.audit.cohort_flags import CHECKS_REQUIRING_MODEL
from sepsislib.cli import main
from sepsislib.scoreboard.compare import compute_out_of_fold_alarms
from sepsislib.splits import assign_folds, sample_patients
from tests.benchmark.conftest import STUB_ENTRY, create_study, get_last_values
from tests.conftest import ROOT
from tests.helpers import make_hourly_table


def run_cli(*arguments):
    return main([str(word) for word in arguments])


def write_scores(cohort, score, path):
    ids = cohort.patients["patient_id"].to_numpy()[cohort.patient]
    table = pd.DataFrame({"patient_id": ids, "hour": cohort.hour, "risk": score})
    table.sample(frac=1, random_state=0).to_csv(path, index=False)
    return path


def compute_mean_fold_auroc(cohort, score):
    fold = assign_folds(cohort)[cohort.patient]
    return np.mean([roc_auc_score(cohort.label[fold == index], score[fold == index]) for index in range(5)])


def run_compare(capsys, *arguments):
    capsys.readouterr()
    assert run_cli("compare", "simulated", *arguments, "--json") == 0
    return json.loads(capsys.readouterr().out, parse_constant=pytest.fail)


def test_exported_risks_reproduce_the_run_metrics_and_differences(published, capsys):
    result = run_compare(capsys, published.out / "risks" / "best_predictor.parquet")
    table = published.results()
    assert result["threshold"] == "the file's own" and "threshold" in result["not_checked"]
    for metric in ("utility", "auroc", "auprc", "auroc_within_hour"):
        assert result["ranks"][metric] == table[metric].rank(ascending=False)["best_predictor"]
        expected = papers.paired_difference(published, "best_predictor", "clock", metric)
        for name in (metric, f"{metric}_low", f"{metric}_high"):
            assert result[name] == pytest.approx(table.loc["best_predictor", name], abs=1e-4)
            assert result["differences"]["clock"][name] == pytest.approx(expected[name], abs=1e-4)
            assert result["last_fold_differences"]["best_predictor"][name] == pytest.approx(0, abs=1e-4)


def test_result_without_alarm_column_is_scale_invariant(published, tmp_path, capsys):
    cohort = published.cohort
    heart_rate = get_last_values(cohort, "HR").astype(float)
    result = run_compare(capsys, write_scores(cohort, heart_rate, tmp_path / "mine.csv"))
    assert result["auroc"] == pytest.approx(compute_mean_fold_auroc(cohort, heart_rate), abs=1e-6)
    assert result["threshold"] == "from the other folds" and result["utility"] > 0
    assert list(result["differences"]) == ["best_predictor", "clock", "pulse"] and result["out_of"] == 4
    assert not result["flags"] and set(CHECKS_REQUIRING_MODEL) <= set(result["not_checked"])
    for rescaled in (heart_rate / 1000, np.exp(heart_rate / 2), heart_rate - 500):
        assert run_compare(capsys, write_scores(cohort, rescaled, tmp_path / "mine.csv")) == result


def test_raw_score_ties_with_its_entry_whatever_the_scale_of_each_fold(published, tmp_path, capsys):
    cohort = published.cohort
    shifted = get_last_values(cohort, "HR").astype(float) + 64 * assign_folds(cohort)[cohort.patient]
    assert roc_auc_score(cohort.label, shifted) < published.results().loc["pulse", "auroc"] - 0.05
    result = run_compare(capsys, write_scores(cohort, shifted, tmp_path / "mine.csv"))
    assert result["method"] == "by fold"
    differences = [value for name, value in result["differences"]["pulse"].items() if name.startswith("au")]
    assert differences == pytest.approx([0] * 12, abs=1e-6)


def test_released_entries_are_paired_by_their_own_method(tmp_path, capsys):
    study = create_study(shutil.copytree(ROOT / "tests" / "compatibility" / "598bb18" / "run", tmp_path / "run"))
    study.benchmark(lambda train, validation: lambda stays: np.log1p(stays.hour), {"same_as_clock": STUB_ENTRY})
    new, old = (study.of_model(name, "draws")["cv"] for name in ("same_as_clock", "clock"))
    assert (new - old)["auroc"].abs().max() > 0.01
    assert study.load_difference("same_as_clock", "clock").abs().max().max() < 1e-5
    risk = study.of_model("same_as_clock", "predictions")["cv"]["risk"].to_numpy()
    result = run_compare(capsys, write_scores(study.cohort, risk, tmp_path / "mine.csv"), "--against", study.out)
    assert result["method"] == "pooled"
    for model in ("clock", "same_as_clock"):
        bounds = [result["differences"][model][name] for name in ("auroc", "auroc_low", "auroc_high")]
        assert bounds == pytest.approx([0] * 3, abs=1e-5)


def test_fold_threshold_is_independent_of_its_labels(cohort):
    in_fold, score = assign_folds(cohort)[cohort.patient] == 0, get_last_values(cohort, "HR")
    later_onsets = cohort.label & (
        ~in_fold | np.roll(cohort.label, 6) & (cohort.position >= 6) | (np.diff(cohort.patient, append=-1) != 0)
    )
    changed = replace(cohort, label=later_onsets)
    assert np.array_equal(changed.septic, cohort.septic)  # the folds are therefore unchanged
    before, after = compute_out_of_fold_alarms(cohort, score), compute_out_of_fold_alarms(changed, score)
    assert before[in_fold].any() and np.array_equal(before[in_fold], after[in_fold])
    assert not np.array_equal(before[~in_fold], after[~in_fold])


def test_output_lists_flags_first_and_skipped_checks_last(published, tmp_path, capsys):
    cohort = published.cohort
    assert run_cli("compare", "simulated", write_scores(cohort, cohort.label * 1, tmp_path / "mine.csv")) == 0
    text = " ".join(capsys.readouterr().out.split())
    fragments = [
        "Simulated data",
        "FLAG. The result is too good",
        "mine.csv ranks 1 of 4",
        "never in itself",
        "cut short",
    ]
    offsets = [text.index(fragment) for fragment in fragments]
    assert offsets == sorted(offsets)


def test_against_selects_the_reference_run(first_run, cohort, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("sepsislib.scoreboard.compare.PUBLISHED", tmp_path)
    scores = write_scores(cohort, cohort.hour, tmp_path / "mine.csv")  # a superset of the run's sample
    result = run_compare(capsys, scores, "--against", first_run.out)
    assert result["patients"] == len(first_run.cohort) < len(cohort)
    clock = compute_mean_fold_auroc(first_run.cohort, first_run.cohort.hour)
    difference = clock - first_run.results().loc["pulse", "auroc"]
    assert result["differences"]["pulse"]["auroc"] == pytest.approx(difference, abs=1e-6)
    assert run_cli("compare", "simulated", scores, "--against", tmp_path) == 1
    assert "has no resampled metrics" in capsys.readouterr().err


def test_unpaired_source_is_rejected_with_the_cause(published, cohort, tmp_path, capsys):
    source = sample_patients(cohort, 40)
    make_hourly_table(source).to_csv(tmp_path / "ward.csv", index=False)
    assert run_cli("compare", tmp_path / "ward.csv", write_scores(source, source.hour, tmp_path / "mine.csv")) == 1
    assert "it has 1,000 patients, expected 40. Set --against" in capsys.readouterr().err


def test_missing_or_fractional_hours_are_rejected(published, tmp_path, capsys):
    cohort = published.cohort
    table = pd.read_csv(write_scores(cohort, cohort.hour, tmp_path / "mine.csv"))
    partial = table.query("hour > 2")
    for cause, rows in {"have no prediction": partial, "integer `hour`": partial.eval("hour = hour - 0.5")}.items():
        rows.to_csv(tmp_path / "mine.csv", index=False)
        assert run_cli("compare", "simulated", tmp_path / "mine.csv") == 1
        assert cause in capsys.readouterr().err


@pytest.mark.parametrize(("method", "expected"), [("ffill", []), ("bfill", ["backward_filling"])])
def test_features_are_checked_for_backward_filling(method, expected, published, tmp_path, capsys):
    cohort = published.cohort
    features = cohort.values[["HR", "WBC"]].groupby(cohort.patient).transform(method)
    features.assign(patient_id=cohort.patient, hour=cohort.hour).to_parquet(tmp_path / "features.parquet")
    scores = write_scores(cohort, cohort.hour, tmp_path / "mine.csv")
    result = run_compare(capsys, scores, "--features", tmp_path / "features.parquet")
    assert list(result["flags"]) == expected and "interpolation" in result["passed"]
