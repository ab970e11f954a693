from functools import partial

import numpy as np
import pandas as pd
import pytest

from sepsislib.metrics.ranking import compute_auroc
from sepsislib.models.sequences import pad_segments
from sepsislib.notebooks import model_cells
from sepsislib.protocols import Predictions
from tests.helpers import make_cohort
from tests.notebooks.checks import check_learns_from_its_labels, make_noisy_inputs


@pytest.fixture(scope="module")
def notebook():
    return model_cells("14")


@pytest.fixture(scope="module")
def sensitivity():
    return model_cells("44")


def make_hourly_task(notebook, cohort):
    return notebook.Task(cohort, cohort.label, np.ones(len(cohort.label), bool))


def make_events(*rows):
    """Build events from (stay_id, hour, variable, value) rows, with no reporting delay."""
    events = pd.DataFrame(rows, columns=["stay_id", "hour", "variable", "value"])
    return events.assign(known=events["hour"]).astype({"variable": "category"})


@pytest.mark.parametrize("window", [2, 25, 120, 200])
def test_segments_score_each_hour_once_and_span_at_most_the_window(notebook, window):
    segments = notebook.find_segments(make_cohort([1, 60, 61, 120, 121, 336]), window)
    rows, is_scored = pad_segments(segments, notebook.list_padded_lengths(window))
    assert sorted(rows[is_scored]) == list(range(699))
    assert segments[:, 1].max() == window


def test_control_index_time_is_never_before_the_earliest_case_index_time(notebook):
    cohort = notebook.select_known_onsets(make_cohort([10] * 202, [6, 7] + [None] * 200))
    index = notebook.draw_index_times(cohort)
    assert index[cohort.septic].tolist() == [7]
    assert set(index[~cohort.septic]) == {7, 8, 9}


def test_prediction_requires_a_record_at_the_horizon(notebook):
    cohort = make_cohort([12, 7, 33], [9, 11, 30])  # the second record ends before its onset
    assert notebook.find_prediction_rows(cohort, np.arange(3), 3).tolist() == [6, 19 + 27]
    assert notebook.find_prediction_rows(cohort, np.arange(3), 10).tolist() == [12 + 1, 19 + 20]


def test_outcome_task_ends_before_onset_and_trains_on_the_last_day(notebook):
    cohort = make_cohort([43], [40])
    task = notebook.build_outcome_task(cohort, np.arange(1), notebook.Config().label_hours)
    assert task.label.tolist() == [True] * 40
    assert np.flatnonzero(task.in_loss).tolist() == list(range(16, 40))
    assert np.flatnonzero(notebook.build_outcome_task(cohort, np.arange(1), (3, 3)).in_loss).tolist() == [37]


def test_split_partitions_the_patients_80_10_10(notebook):
    cohort = make_cohort([10] * 100, [8] * 20 + [None] * 80)
    split = notebook.split_cohort(cohort)
    assert list(map(len, split)) == [80, 10, 10]
    assert [cohort.septic[patients].sum() for patients in split] == [16, 2, 2]
    assert sorted(np.concatenate(split)) == list(range(100))


def test_training_batches_have_few_shapes_and_oversample_only_positive_hours(notebook):
    cohort = make_cohort([5, 30, 31, 100, 203], [None] * 4 + [200])
    draw_epoch, total = (
        notebook.make_batch_sampler(make_hourly_task(notebook, cohort), notebook.Config()),
        np.zeros(369),
    )
    for (rows,), (labels,), (weights,) in draw_epoch(np.random.default_rng(0)):
        assert rows.shape in {(64, length) for length in notebook.list_padded_lengths(120)}
        assert np.array_equal(labels[..., 0], cohort.label[rows])
        np.add.at(total, rows, weights / rows.shape[1])
    assert total / total[0] == pytest.approx(np.where(cohort.label, 10, 1), rel=0.15)


def test_running_maximum_is_limited_to_its_stay_and_five_days(notebook):
    risk = np.array([0.2, 0.9, 0.3, 0.5, *[0.1] * 120])
    maximum = notebook.add_running_maximum(make_cohort([3, 121]), risk, 120)["maximum"]
    assert maximum.tolist() == pytest.approx([0.2, 0.9, 0.9, *[0.5] * 120, 0.1])


def test_has_vital_signs_requires_two_distinct_signs_in_six_hours(notebook):
    stays = make_cohort([8], HR=[80] * 8, Temp=[np.nan, 37, *[np.nan] * 6])
    assert notebook.has_vital_signs(stays).tolist() == [False, *[True] * 6, False]


def test_net_benefit_weighs_a_false_alarm_by_the_odds_of_each_threshold(sensitivity):
    fit = Predictions(np.array([True, True, False, False]), np.array([0.9, 0.01, 0.12, 0.01]), np.arange(4))
    false_alarm = (5 / 95 + 10 / 90) / 12  # it passes two of the twelve thresholds
    assert sensitivity.bootstrap_net_benefit(fit, 2)[0] == pytest.approx((1 - false_alarm) / 4)


def test_matched_set_has_distinct_held_out_controls_at_the_case_hour(sensitivity):
    cohort = make_cohort([12, 32, 62, 20, 20, 20, 40, 40, 40, 99, 99], [10, 30, 60] + [None] * 8)
    sets = sensitivity.draw_matched_sets(cohort, np.arange(10), horizon=3, control_count=3)
    patients = cohort.patient[sets]
    assert patients[:, 0].tolist() == [0, 1]  # the third case has only one control
    assert cohort.position[sets].tolist() == [[7] * 4, [27] * 4]
    assert len(set(patients[0, 1:]) & set(range(3, 10))) == 3
    assert len(set(patients[1, 1:]) & set(range(6, 10))) == 3


def test_case_is_matched_only_if_enough_controls_stay_for_the_horizon(sensitivity):
    cohort = make_cohort([32, 31, 31, 30], [30, None, None, None])  # the last control leaves before the case's onset
    draw_sets = partial(sensitivity.draw_matched_sets, cohort, np.arange(4), 3)
    assert draw_sets(control_count=2).shape == (1, 3)
    assert draw_sets(control_count=3).shape == (0, 4)


def test_within_set_ranks_give_the_mean_auroc_regardless_of_a_time_trend(sensitivity):
    label = np.tile([True, *[False] * 5], (40, 1))
    risk = np.random.default_rng(0).integers(4, size=label.shape) + label  # with ties
    trending_risk = risk + 10 * np.arange(40)[:, None]
    within_sets = np.mean(list(map(compute_auroc, label, risk, strict=True)))
    assert compute_auroc(label.ravel(), sensitivity.rank_within_sets(trending_risk).ravel()) == pytest.approx(
        within_sets
    )
    assert compute_auroc(label.ravel(), trending_risk.ravel()) < within_sets - 0.1


def test_blocks_aggregate_five_minutes_and_preserve_missing_values(sensitivity):
    events = make_events((7, 1 / 60, "HR", 90), (7, 4 / 60, "HR", 110), (7, 11 / 60, "HR", 70), (9, 1.99, "Culture", 1))
    blocks, hourly = sensitivity.build_blocks(events, pd.Series({7: 1.0, 9: 2.0}), window=120)
    assert hourly.lengths.tolist() == [1, 2]
    assert blocks.loc[0, ["HR count", "HR min", "HR max", "HR mean"]].tolist() == [2, 90, 110, 100]
    assert blocks["HR count"].tolist() == [2, 0, 1] + [0] * 33
    assert blocks["HR mean"].dropna().index.tolist() == [0, 2]
    assert blocks["Culture count"].tolist() == [0] * 35 + [1]


def test_blocks_contain_only_events_known_in_the_last_five_days(sensitivity):
    events = make_events(*[(1, hour, "HR", value) for value, hour in enumerate([79.9, 80.01, 150, 199, 200, 201])])
    events["known"] += [0, 0, 10.01, 2, 0, 0]
    blocks, _ = sensitivity.build_blocks(events, pd.Series({1: 200.0}), window=120)
    assert len(blocks) == 120 * 12
    assert blocks["HR mean"].dropna().to_dict() == {0: 1, 80 * 12: 2}


def test_seraip_counts_interventions_in_the_72_hours_before_a_true_alarm(sensitivity):
    events = make_events(
        (0, 99, "Antibiotic", 1),
        (1, 28, "Culture", 1),
        (2, 90, "Antibiotic_continued", 1),
        (2, 91, "Culture", 1),
        (3, 27.9, "Antibiotic", 1),  # outside the 72 hours
        (3, 100.1, "Culture", 1),  # after the alarm
        (4, 99, "Antibiotic", 0),  # oral
        (4, 99, "Culture", 0),  # not a blood culture
        (5, 99, "Antibiotic", 1),  # a case with no alarm
        (6, 99, "Culture", 1),  # a false alarm
    )
    alarm, septic = pd.Series([True] * 5 + [False, True, False]), pd.Series([True] * 6 + [False] * 2)
    counts = sensitivity.count_interventions(alarm, septic, pd.Series([100] * 8), events)
    assert counts == {"cases": 6, "false alarms": 1, "true alarms": 5, "on antibiotics": 2, "cultured": 2, "neither": 2}


def test_benchmark_task_has_every_hour_with_its_own_label():
    train, validation = make_cohort([12, 5], [9, None]), make_cohort([14], [11])
    tasks = model_cells("18").fit_lauritsen(train, validation, lambda *arguments: arguments[:2], None, seed=0)
    for task, cohort in zip(tasks, (train, validation), strict=True):
        assert task.in_loss.all()
        assert np.array_equal(task.label, cohort.label)


@pytest.mark.slow
def test_learns_a_synthetic_signal_but_not_from_shuffled_labels(notebook):
    def fit_and_score(train, validation, test, get_labels):
        config = notebook.Config(max_epochs=4, epoch_steps=10)
        make_inputs = partial(make_noisy_inputs, width=8)
        tasks = [notebook.Task(part, get_labels(part), np.ones(len(part.label), bool)) for part in (train, validation)]
        network = notebook.train_cnn_lstm(*tasks, make_inputs, config, seed=0)
        return network.run(notebook.predict_risk, test, make_inputs(test), config.window)

    check_learns_from_its_labels(fit_and_score)
