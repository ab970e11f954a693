import numpy as np
import pandas as pd
import pytest

from sepsislib.metrics.ranking import compute_auroc
from sepsislib.notebooks import model_cells
from sepsislib.protocols import as_noise
from tests.helpers import make_cohort

NAN = np.nan


@pytest.fixture(scope="module")
def notebook():
    return model_cells("24")


@pytest.fixture(scope="module")
def synthetic_cohort():
    """Every fifth patient is septic, and only the heart rate of positive hours shows it."""
    rng = np.random.default_rng(0)
    lengths = rng.integers(16, 40, 400).tolist()
    onsets = [length - 4 if index % 5 == 0 else None for index, length in enumerate(lengths)]
    label = make_cohort(lengths, onsets).label
    static_columns = {name: rng.normal(size=400).repeat(lengths) for name in ("Age", "HospAdmTime", "Platelets")}
    return make_cohort(lengths, onsets, HR=4 * label + rng.normal(size=len(label)), **static_columns)


def make_window_protocol(notebook, controls):
    return notebook.STRICT | {"examples": "one window", "controls": controls}


def test_protocols_are_distinct_and_cover_every_option(notebook, synthetic_cohort):
    def get_model_inputs(protocol):
        train, test = notebook.split_examples(synthetic_cohort, protocol)
        return train.tobytes(), test.tobytes(), protocol["filling"], protocol["icu_hour"]

    assert len(set(map(get_model_inputs, notebook.PROTOCOLS))) == len(notebook.PROTOCOLS) == 56
    for option, choices in notebook.FACTORS.items():
        assert {protocol[option] for protocol in notebook.PROTOCOLS} == set(choices)


def test_imputation_stays_within_a_patient_and_only_two_way_uses_future_values(notebook):
    stays = make_cohort([6, 2, 3], HR=[NAN, 60, NAN, NAN, 90, NAN, NAN, NAN, NAN, NAN, 50])
    forward, two_way = (notebook.fill_gaps(stays, filling)["HR"] for filling in ("forward", "two-way"))
    np.testing.assert_allclose(forward, [NAN, 60, 60, 60, 90, 90, NAN, NAN, NAN, NAN, 50])
    np.testing.assert_allclose(two_way, [60, 60, 70, 80, 90, 90, NAN, NAN, 50, 50, 50])


@pytest.mark.parametrize(("controls", "hours"), [("start", [6]), ("end", [30]), ("random", range(6, 31))])
def test_window_end_positions(notebook, controls, hours):
    # A case, a septic patient whose onset is too early for a window, a control, and one whose stay is too short.
    cohort = make_cohort([24, 12, 30, 5], [20, 8, None, None])
    case, control = notebook.select_example_rows(cohort, make_window_protocol(notebook, controls))
    assert (cohort.patient[case], cohort.hours_from_onset[case], cohort.label[case]) == (0, -6, True)
    assert cohort.patient[control] == 2
    assert cohort.hour[control] in hours


def test_matching_removes_the_icu_hour_signal_and_uses_each_patient_once(notebook, synthetic_cohort):
    rows = notebook.select_example_rows(synthetic_cohort, make_window_protocol(notebook, "matched"))
    assert synthetic_cohort.label[rows].sum() > 60
    assert compute_auroc(synthetic_cohort.label[rows], synthetic_cohort.hour[rows]) == 0.5
    assert len(set(synthetic_cohort.patient[rows])) == len(rows)
    assert np.array_equal(synthetic_cohort.septic[synthetic_cohort.patient[rows]], synthetic_cohort.label[rows])


def test_a_case_without_enough_controls_is_excluded(notebook):
    cohort = make_cohort([90, 24, 99, 20, 20], [86, 20, None, None, None])
    rows = notebook.select_example_rows(cohort, make_window_protocol(notebook, "matched"))
    assert sorted(cohort.patient[rows]) == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("overrides", "shares_patients", "shares_rows"),
    [({}, False, False), ({"split": "row"}, True, False), ({"split": "row", "oversampling": "before"}, True, True)],
)
def test_patient_and_row_overlap_by_split(notebook, synthetic_cohort, overrides, shares_patients, shares_rows):
    train, test = notebook.split_examples(synthetic_cohort, notebook.STRICT | overrides)
    assert bool(set(synthetic_cohort.patient[train]) & set(synthetic_cohort.patient[test])) == shares_patients
    assert bool(set(train) & set(test)) == shares_rows
    assert synthetic_cohort.label[train].mean() == pytest.approx(0.5, abs=0.02)
    assert synthetic_cohort.label[test].mean() == pytest.approx(
        0.5 if shares_rows else synthetic_cohort.label.mean(), abs=0.02
    )


def test_septic_only_selects_exactly_the_hours_of_septic_patients(notebook, synthetic_cohort):
    rows = notebook.select_example_rows(synthetic_cohort, notebook.STRICT | {"cohort": "septic only"})
    assert np.array_equal(rows, synthetic_cohort.rows(np.flatnonzero(synthetic_cohort.septic)))


def test_noise_scores_above_chance_only_under_a_leaky_protocol(notebook, synthetic_cohort):
    def score_protocol(cohort, protocol):
        fit = notebook.fit_protocol(cohort, notebook.fill_gaps(cohort, "forward"), protocol, 60, None, seed=0)
        return compute_auroc(fit.label, fit.score)

    noise, start_protocol = as_noise(synthetic_cohort), make_window_protocol(notebook, "start")
    assert score_protocol(synthetic_cohort, notebook.STRICT) > 0.95
    assert score_protocol(noise, notebook.STRICT) == pytest.approx(0.5, abs=0.12)
    assert score_protocol(noise, notebook.STRICT | {"split": "row"}) > 0.8
    assert (
        score_protocol(noise, start_protocol)
        < 0.7
        < 0.95
        < score_protocol(noise, start_protocol | {"icu_hour": "included"})
    )


def test_seed_changes_the_model_but_not_the_test_examples(notebook, synthetic_cohort):
    filled, protocol = notebook.fill_gaps(synthetic_cohort, "forward"), notebook.STRICT | {"split": "row"}
    first, second = (notebook.fit_protocol(synthetic_cohort, filled, protocol, 5, 500, seed) for seed in (0, 1))
    assert np.array_equal(first.patient, second.patient)
    assert np.array_equal(first.label, second.label)
    assert not np.array_equal(first.score, second.score)


def test_no_paper_is_assigned_a_leak_that_its_text_excludes(notebook):
    protocols = pd.DataFrame(notebook.PROTOCOLS)
    protocols_by_paper = {
        paper: notebook.filter_protocols(protocols, choices) for paper, choices in notebook.DESCRIBED.items()
    }
    assert all(set(subset["oversampling"]) == {"after"} for subset in protocols_by_paper.values())
    assert {paper for paper, subset in protocols_by_paper.items() if "row" in set(subset["split"])} == {"zhao", "sakri"}
    assert all("patient" in set(subset["split"]) for subset in protocols_by_paper.values())
