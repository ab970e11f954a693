import numpy as np
import pandas as pd

from sepsislib.notebooks import model_cells
from tests.helpers import make_cohort


def test_controls_are_matched_by_fold_and_icu_hour():
    # The second case has too short a record before onset, and no control stays as long as the third.
    cohort = make_cohort([34, 14, 84, 40, 40, 40, 20, 40], [30, 10, 80, None, None, None, None, None])
    match_controls, fold = model_cells("20").match_controls, np.array([0, 0, 0, 0, 0, 1, 0, 0])
    matched_sets = match_controls(cohort, fold, [0, 24], 3)
    assert [cohort.hour[rows].tolist() for rows in matched_sets.values()] == [[[31] * 4], [[7] * 4]]
    assert sorted(cohort.patient[matched_sets[0][0]]) == [0, 3, 4, 7]
    assert match_controls(cohort, fold, [0, 24], 4)[0].shape == (0, 5)


def test_rank_reversal_requires_a_significant_difference_in_both_directions():
    noise = pd.Series(np.r_[0, np.linspace(-0.01, 0.01, 99)])
    before = {"first": 0.8 + 0 * noise, "second": 0.7 + noise, "third": 0.698 - noise}
    after = {"first": 0.7 + 0 * noise, "second": 0.8 + noise, "third": 0.698 - noise}
    assert model_cells("20").find_reversals(before, after) == [("first", "second")]
