"""The membership filter detects training patients without storing their data."""

from dataclasses import replace

import numpy as np
import pytest

from sepsislib.cohort import join
from sepsislib.features import last_value
from sepsislib.hospital.drift import summarize_measurements
from sepsislib.models.membership import build_membership_filter, estimate_overlap
from sepsislib.splits import split_patients
from tests.helpers import make_cohort


@pytest.fixture(scope="module")
def split(cohort):
    train, held_out = split_patients(cohort, 2)
    return {"patients_seen": build_membership_filter(train)}, train, held_out


def test_overlap_distinguishes_training_from_held_out_patients(split):
    training, train, held_out = split
    assert estimate_overlap(training, train) == 1
    assert estimate_overlap(training, train.take(np.arange(10))) == 1
    assert estimate_overlap(training, held_out) == 0
    mixed = join([train.take(np.arange(100)), held_out.take(np.arange(300))])
    assert estimate_overlap(training, mixed) == pytest.approx(0.25, abs=0.07)


def test_overlap_is_invariant_to_forward_filling_and_truncation(split):
    training, train, _ = split
    truncated = train.take(np.arange(100), train.lengths[:100].clip(max=10))
    assert estimate_overlap(training, replace(truncated, values=last_value(truncated, truncated.values))) == 1


@pytest.mark.parametrize("name", ["Age", "MAP"])
def test_overlap_is_unknown_if_a_hashed_variable_is_dropped(split, name):
    training, train, _ = split
    assert estimate_overlap(training, replace(train, values=train.values.assign(**{name: np.nan}))) is None


@pytest.mark.parametrize("name", ["Age", "MAP"])
def test_overlap_is_detected_if_training_lacked_a_variable(split, name):
    _, train, held_out = split
    reduced = replace(train, values=train.values.assign(**{name: np.nan}))
    training = {"patients_seen": build_membership_filter(reduced), "measurements": summarize_measurements(reduced)}
    assert estimate_overlap(training, train) == estimate_overlap(training, reduced) == 1
    assert estimate_overlap(training, held_out) == 0


def test_single_match_is_not_significant(split):
    training, train, _ = split
    assert estimate_overlap(training, train.take(np.array([0]))) == 0


def test_overlap_is_none_without_a_filter_or_enough_variables(split):
    training, train, _ = split
    assert estimate_overlap({}, train) is None
    assert estimate_overlap(training, make_cohort([10, 10], HR=80)) is None
