import hashlib
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sepsislib
from sepsislib.benchmark.cross_validation import Fit, run_split
from sepsislib.benchmark.external_predictions import (
    draw_cluster_weights,
    recompute_external_draws,
    write_external_predictions,
)
from sepsislib.cohort import join
from sepsislib.core.errors import InputError
from sepsislib.execution.manifest import PUBLISHED
from sepsislib.ingestion.events import EVENT_VARIABLES, Events
from sepsislib.ingestion.export import reader
from sepsislib.ingestion.labels import RULES
from sepsislib.ingestion.load import load_external
from sepsislib.metrics.bootstrap import compute_interval
from sepsislib.metrics.net_benefit import compute_net_benefit
from sepsislib.notebooks import PACKAGE, ROOT, model_cells
from sepsislib.splits import FOLDS, benchmark_splits
from sepsislib.variables import CONTEXT
from tests.helpers import make_cohort, make_hourly_table

EXAMPLE_EXPORT = Path(sepsislib.__file__).parent / "example_export"


@pytest.fixture(scope="module")
def notebook():
    return model_cells("25")


@pytest.fixture(scope="module")
def external_source():
    return load_external("simulated")


def rename_patients(cohort):
    return replace(cohort, patients=cohort.patients.assign(patient_id="new-" + cohort.patients["patient_id"]))


def test_simulated_external_hospital_has_other_patients_and_measurement_rates(notebook, cohort, external_source):
    other = external_source.cohort
    assert external_source.simulated
    assert set(other.patients["hospital"]).isdisjoint(cohort.patients["hospital"])
    assert other.patients["patient_id"].isin(cohort.patients["patient_id"]).mean() > 0.9  # ids collide, patients differ
    notebook.check_disjoint(cohort, other)
    assert other.values["Temp"].count() / len(other.label) < 0.7 * cohort.values["Temp"].count() / len(cohort.label)


def test_truncated_training_patients_are_rejected_under_new_ids(notebook, cohort, external_source):
    duplicates = rename_patients(cohort.take(np.array([3, 40]), np.array([8, 8])))
    with pytest.raises(InputError, match=r"^2 of the .* same vital signs"):
        notebook.check_disjoint(cohort, join([external_source.cohort, duplicates]))


def test_other_stays_of_training_patients_are_rejected(notebook, cohort):
    readmissions = cohort.take(np.arange(5))
    readmissions = replace(
        readmissions,
        values=readmissions.values.assign(HR=readmissions.values["HR"] + 7, Age=readmissions.values["Age"] + 1),
    )
    with pytest.raises(InputError, match="5 external patients have the id, age and sex"):
        notebook.check_disjoint(cohort, readmissions)


def test_constant_or_missing_vital_signs_are_not_matched_as_duplicates(notebook):
    similar_stays = join([make_cohort([10], HR=80, SBP=120), make_cohort([10]), make_cohort([3], HR=[70, 80, 90])])
    assert notebook.hash_first_hours(similar_stays).empty


def test_hospitals_are_the_resampling_unit_only_if_enough_have_a_case(notebook):
    hospital = pd.Series(np.arange(100) // 2, [f"p{index}" for index in range(100)])
    assert notebook.select_clusters(hospital, hospital.index[:39])[0] == "hospitals"
    resampled, clusters = notebook.select_clusters(hospital, hospital.index[:38])
    assert (resampled, clusters.nunique()) == ("patients", 100)


def test_intervals_widen_when_a_model_works_in_some_hospitals_only(notebook):
    hospital = np.arange(400) // 20
    cohort = make_cohort([12] * 400, [8, None, None, None] * 100)
    risk = np.where((hospital % 2 == 0)[cohort.patient] == cohort.label, 0.6, 0.4)

    def compute_interval_width(clusters):
        weights = draw_cluster_weights(pd.Series(clusters), 200)
        _, low, high = compute_interval(notebook.bootstrap_ranking(cohort, risk, weights)["auroc"].to_numpy())
        return high - low

    assert compute_interval_width(hospital) > 3 * compute_interval_width(np.arange(400))


def test_recalibration_is_independent_of_held_out_hospitals_outcomes(notebook):
    clusters, onsets = pd.Series(np.arange(200) // 10), np.array([20, np.nan, np.nan, np.nan] * 50)
    cohort = make_cohort([24] * 200, list(onsets))
    risk = np.random.default_rng(0).uniform(0.01, 0.3, len(cohort.label)) + 0.15 * cohort.label
    fold = notebook.assign_cluster_folds(clusters, cohort.septic)
    assert (pd.Series(fold).groupby(clusters).nunique() == 1).all()
    assert np.bincount(fold, cohort.septic).tolist() == [10] * FOLDS

    earlier = make_cohort([24] * 200, list(np.where(fold == 0, onsets - 12, onsets)))
    (new_risk, alarm), (shifted_risk, shifted_alarm) = (
        notebook.recalibrate_risks(variant, clusters, risk) for variant in (cohort, earlier)
    )
    held_out = fold[cohort.patient] == 0
    assert np.array_equal(new_risk[held_out], shifted_risk[held_out]) and np.array_equal(
        alarm[held_out], shifted_alarm[held_out]
    )
    assert (new_risk[~held_out] != shifted_risk[~held_out]).all() and (alarm != shifted_alarm).any()
    assert new_risk.mean() == pytest.approx(cohort.label.mean(), rel=0.03)


def fit_two_vital_signs(train, validation):
    return Fit(lambda stays: {name: stays.values[name].fillna(0).to_numpy() for name in ("HR", "Resp")})


def test_entries_match_the_benchmark_and_a_shared_fit_is_scored_once(notebook, cohort):
    train, test = benchmark_splits(cohort)["fold_1"]
    result = run_split(fit_two_vital_signs, cohort, train, test, ["HR", "Resp"], {})
    frozen = {name: notebook.freeze_entry(name, "fold_1", result) for name in result.risk}
    (scorer,) = notebook.group_by_fit(frozen)
    risks = notebook.predict_risks(**scorer, stays=cohort.take(test))
    for name, model in frozen.items():
        assert np.array_equal(risks[name], result.risk[name])
        assert model.threshold == result.threshold[name]
    assert frozen["HR"].digest != frozen["Resp"].digest


def test_shipped_model_scores_match_predict(notebook, cohort):
    sample, shipped = cohort.take(np.arange(20)), notebook.freeze_shipped_model()
    sample = replace(sample, values=sample.values.astype(float).round(3).astype(np.float32))
    (scorer,) = notebook.group_by_fit({"shipped_model": shipped})
    risk, predicted = (
        notebook.predict_risks(**scorer, stays=sample)["shipped_model"],
        sepsislib.predict(make_hourly_table(sample)),
    )
    assert np.allclose(risk, predicted["risk"])
    assert np.array_equal(risk >= shipped.threshold, predicted["alarm"])


def test_batched_relabeling_with_the_default_rule_reproduces_the_cohort(notebook, monkeypatch):
    monkeypatch.setattr(reader, "BATCH_CELLS", 20_000)
    source = load_external(str(EXAMPLE_EXPORT))  # requires the mapping in its directory
    scorers = [{"predict": lambda stays: stays.values["HR"].fillna(0), "outputs": {"pulse": ("pulse", np.asarray)}}]
    rules = {"own": RULES["challenge"], "later": replace(RULES["challenge"], onset="suspicion")}
    batches = [notebook.score_under_rules(events, rules, scorers) for events in source.iter_event_batches()]
    default, later = (join([batch[rule_name] for batch in batches]) for rule_name in rules)
    assert len(batches) > 1
    assert default.patients["patient_id"].equals(source.cohort.patients["patient_id"])
    assert np.array_equal(default.label, source.cohort.label)
    assert np.array_equal(default.values["pulse"], source.cohort.values["HR"].fillna(0))
    assert (later.lengths >= default.lengths).all() and (later.lengths > default.lengths).any()


def test_export_with_outcomes_only_keeps_hospitals_and_has_no_events(cohort, tmp_path):
    sample = cohort.take(np.arange(60))
    make_hourly_table(sample).assign(hospital=sample.patients["hospital"].to_numpy()[sample.patient]).to_csv(
        tmp_path / "ward.csv", index=False
    )
    source = load_external(str(tmp_path / "ward.csv"))
    assert not source.has_events
    assert source.hospitals.tolist() == sample.patients["hospital"].tolist()


@pytest.mark.slow
def test_eicu_hospitals_are_the_resampling_units(notebook, real_data):
    source = load_external(str(real_data / "eicu-demo"))
    ids = source.cohort.patients["patient_id"]
    resampled, clusters = notebook.select_clusters(source.hospitals, ids[source.cohort.septic])
    assert (resampled, len(ids), clusters[ids].nunique()) == ("hospitals", 1015, 144)


@pytest.mark.parametrize(
    ("intervals", "seed_count", "verdict"),
    [
        ([(0.01, 0.1), (0.02, 0.1)], 5, "yes"),
        ([(-0.1, -0.01), (-0.1, -0.02)], 5, "no"),
        ([(0.01, 0.1), (-0.01, 0.1)], 5, "not shown"),
        ([(0.01, 0.1), (-0.1, -0.01)], 5, "not shown"),
        ([(0.01, 0.1), (0.02, 0.1)], 4, "descriptive"),
    ],
)
def test_verdict_requires_five_seeds_and_agreement_of_all_intervals(notebook, intervals, seed_count, verdict):
    rows = [{"difference_low": low, "difference_high": high} for low, high in intervals]
    assert notebook.judge_differences(rows, seed_count) == verdict


def test_freeze_table_is_the_original_and_the_shipped_model_matches_it(notebook):
    path = PACKAGE / "published" / "external_freeze.csv"
    # The digest of tables/25_frozen.csv in commit 6ed9fa3. A pre-registration record is never updated.
    expected = "20c242b9d223c716727f6ae29f0c23616f8aff011100d5e84319959df13484a0"
    assert hashlib.sha256(path.read_text().encode()).hexdigest() == expected
    row, shipped = pd.read_csv(path, index_col="model").loc["shipped_model"], notebook.freeze_shipped_model()
    assert (shipped.digest, shipped.threshold) == (row["digest"], pytest.approx(row["threshold"]))


def test_folds_of_one_entry_are_scored_by_their_own_fits(notebook, cohort):
    splits, stays = benchmark_splits(cohort), cohort.take(np.arange(5))
    results = {key: run_split(fit_two_vital_signs, cohort, *splits[key], ["HR"], {}) for key in ("fold_1", "fold_2")}
    scorers = notebook.group_by_fit({key: notebook.freeze_entry("HR", key, result) for key, result in results.items()})
    first, second = (notebook.predict_risks(**scorer, stays=stays) for scorer in scorers)
    assert not np.array_equal(first["fold_1"], second["fold_2"])


def test_news_with_gcs_adds_three_points_from_the_hour_in_which_a_low_gcs_is_known(notebook):
    rows = [(1, 0.5, 0.5, "HR", 120), (1, 1.5, 2.5, "GCS", 12), (1, 4.5, 4.5, "GCS", 15), (2, 0.5, 0.5, "HR", 70)]
    table = pd.DataFrame(rows, columns=["stay_id", "hour", "known", "variable", "value"])
    stays = pd.DataFrame({"hours": [5, 2], **dict.fromkeys(CONTEXT, 1.0)}, index=[1, 2])
    scored = notebook.score_whole_stays(Events(table.astype({"variable": EVENT_VARIABLES}), stays), [])
    assert scored.values["news_with_gcs"].tolist() == [2, 2, 5, 5, 2, 0, 0]


@pytest.fixture(scope="module")
def scored_cohort():
    cohort = make_cohort([24] * 40, [20, None, None, None] * 10)
    return cohort, np.random.default_rng(0).uniform(0.01, 0.3, len(cohort.label)) + 0.1 * cohort.label


def test_decision_curve_matches_the_library_and_lies_within_its_interval(notebook, scored_cohort):
    cohort, risk = scored_cohort
    thresholds, weights = np.array([0.05, 0.2]), draw_cluster_weights(pd.Series(range(40)), 50)
    curve = notebook.tabulate_net_benefit(cohort, risk, thresholds, weights)
    np.testing.assert_allclose(curve["net_benefit"], 1000 * compute_net_benefit(cohort.label, risk, thresholds))
    assert curve["net_benefit"].between(curve["net_benefit_low"], curve["net_benefit_high"], "neither").all()


def test_stored_predictions_reproduce_the_draws_of_the_notebook(notebook, scored_cohort, tmp_path):
    cohort, risk = scored_cohort
    clusters = pd.Series([f"hospital {index % 13}" for index in range(40)])
    expected = notebook.evaluate_model(cohort, clusters, risk, 0.25, 20)[0]
    write_external_predictions(tmp_path, cohort, clusters, {"my_model": (risk, risk >= 0.25)})
    outcomes, draws = recompute_external_draws(tmp_path, 20)
    assert (len(outcomes), outcomes.septic.sum(), list(draws)) == (40, 10, ["my_model"])
    pd.testing.assert_frame_equal(draws["my_model"], expected[["auroc", "auroc_within_hour", "utility"]])


def test_model_without_alarms_is_described_as_raising_no_alert(notebook):
    cohort = make_cohort([24] * 4, [20, None, None, None])
    risk, weights = np.full(96, 0.1), np.ones((4, 1), np.float32)

    def describe_alarms(alarm):
        return notebook.describe_alarms(notebook.bootstrap_alarms(cohort, risk, alarm, weights).iloc[0])

    assert describe_alarms(np.zeros(96, bool)) == "raises no alert"
    assert describe_alarms(cohort.patient < 2) == (
        "catches 100% of cases and alerts on 50% of patients, of whom 50% never become septic"
    )


@pytest.mark.published
def test_rounded_benchmark_results_in_the_model_card_are_near_the_published_ones():
    model_card, tolerance = (ROOT / "docs" / "model-card.md").read_text(), 0.03
    benchmark = pd.read_csv(PUBLISHED / "tables" / "benchmark.csv", index_col=["model", "split"])
    rows = re.findall(r"(?m)^\| `(\w+)` \| `(\w+)` \| ([\d.]+) \| ([\d.]+) \|$", model_card)
    expected = [benchmark.loc[(model, split), ["utility", "auroc"]].tolist() for model, split, *_ in rows]
    assert len(rows) == 6
    np.testing.assert_allclose(np.array(rows)[:, 2:].astype(float), expected, atol=tolerance)

    utility = pd.read_csv(PUBLISHED / "tables" / "20_order.csv", index_col=["hours", "model"])["utility"]
    rows = dict(re.findall(r"(?m)^\| `(\w+)`[^|]* \| (-?[\d.]+) \|$", model_card))
    assert len(rows) == 4
    expected = utility["before onset only"][list(rows)]
    np.testing.assert_allclose(list(map(float, rows.values())), expected, atol=tolerance)
