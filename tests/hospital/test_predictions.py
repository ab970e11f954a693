"""External predictions are aligned with the correct hours without leakage, or rejected with a specific error."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sepsislib.core.errors import InputError
from sepsislib.hospital.predictions import check_direction, read_predictions
from sepsislib.ingestion.export.mapping import read_mapping
from sepsislib.ingestion.outcomes import LabeledCohort
from tests.helpers import make_cohort

ADMITTED = pd.Timestamp("2024-03-14 08:00")


def make_labeled_cohort(lengths, onsets=None, has_dates=True):
    admissions = pd.DataFrame({"admitted": ADMITTED}, range(len(lengths))) if has_dates else pd.DataFrame()
    return LabeledCohort(make_cohort(lengths, onsets), admissions, {}, "a test")


def read_scores(labeled, table, mapping=None, **options):
    return read_predictions(labeled, table, read_mapping(mapping), **options)


def make_vendor_table(minutes, scores, patient="p0000"):
    times = ADMITTED + pd.to_timedelta(minutes, unit="m")
    return pd.DataFrame({"encounter_id": patient, "scored_at": times, "Acme Index": scores})


def make_hourly_vendor_table(labeled, scores=50):
    cohort = labeled.cohort
    return make_vendor_table(
        60 * cohort.position + 20, scores, cohort.patients["patient_id"].to_numpy()[cohort.patient]
    )


def test_latest_score_is_carried_forward_for_24_hours():
    scores = read_scores(make_labeled_cohort([30]), make_vendor_table([119, 60, 180], [7, 9, 4]))
    assert scores.covered.tolist() == [False] + [True] * 26 + [False] * 3
    assert scores.risk[scores.covered].tolist() == [7, 7] + [4] * 24
    assert scores.risk[0] < 4
    assert (scores.alarm, scores.is_probability, scores.is_hourly) == (None, False, False)


@given(minutes=st.lists(st.integers(-90, 700), unique=True, max_size=12), cutoff_hour=st.integers(1, 10))
def test_later_score_does_not_leak_into_earlier_hours(minutes, cutoff_hour):
    minutes = np.array([-100, *minutes])
    table = make_vendor_table(minutes, np.arange(len(minutes)))
    full_risk, truncated_risk = (
        read_scores(make_labeled_cohort([10]), rows).risk[:cutoff_hour]
        for rows in (table, table[minutes < 60 * cutoff_hour])
    )
    np.testing.assert_array_equal(full_risk, truncated_risk)


def test_score_is_available_from_its_recorded_time():
    table = make_vendor_table([10, 70], [1, 2])
    scores = read_scores(make_labeled_cohort([4]), table.assign(reported_at=table["scored_at"] + pd.Timedelta(hours=1)))
    assert (scores.covered.tolist(), scores.risk[1:].tolist()) == ([False, True, True, True], [1, 2, 2])


def test_vendor_alarm_is_not_carried_forward():
    scores = read_scores(
        make_labeled_cohort([4]), make_vendor_table([10, 40, 130], [9, 2, np.nan]).assign(alert=["yes", "", ""])
    )
    assert (scores.alarm.tolist(), scores.risk.tolist()) == ([True, False, False, False], [2] * 4)


def test_vendor_csv_with_preamble_and_decimal_commas_is_parsed(tmp_path):
    text = (
        "Acme export\n\nStay No;Date;Time;Index;Band\np0000;14.03.2024;08:10;1,5;red\np0000;14.03.2024;10:00;62,25;\n"
    )
    (tmp_path / "acme.csv").write_text(text)
    scores = read_scores(make_labeled_cohort([4]), tmp_path / "acme.csv", lower_is_worse=True)
    assert (scores.name, scores.risk.tolist()) == ("acme.csv", [-1.5, -1.5, -62.25, -62.25])


def test_mapping_applies_to_id_column():
    table = make_vendor_table([10], [3]).rename(columns={"encounter_id": "Fall"})
    assert read_scores(make_labeled_cohort([2]), table, {"patient_id": "Fall"}).risk.tolist() == [3, 3]


def test_external_hourly_table_is_aligned_by_hour():
    table = pd.DataFrame({"patient_id": "p0000", "ICULOS": [2, 1], "fold": 1, "SepsisLabel": 0, "p": [0.2, 0.1]})
    scores = read_scores(make_labeled_cohort([2], has_dates=False), table)
    assert (scores.risk.tolist(), scores.is_hourly, scores.is_probability) == ([0.1, 0.2], True, True)


CORRUPTIONS_BY_ERROR = {
    "Candidates: Acme Index, version": lambda table: table.assign(version=2),
    "only 0 of the 25 patients. Use the source's ICU stay ids": lambda table: table.assign(
        encounter_id="x" + table["encounter_id"]
    ),
    "ids match, but only 0% of the hours": lambda table: table.assign(
        scored_at=table["scored_at"] + pd.Timedelta(days=60)
    ),
    "about 5 hours before the stays": lambda table: table.assign(scored_at=table["scored_at"] - pd.Timedelta("5h")),
    "about 5 hours after the stays": lambda table: table.assign(scored_at=table["scored_at"] + pd.Timedelta("5h")),
    "no time of day": lambda table: table.assign(scored_at=table["scored_at"].dt.normalize()),
    "times with a zone": lambda table: table.assign(scored_at=table["scored_at"].dt.tz_localize("UTC")),
    "row 751: conflicting scores for one patient and timestamp": lambda table: pd.concat(
        [table, make_vendor_table([20], [51])]
    ),
    "row 1: `time` is empty": lambda table: table.assign(scored_at=table["scored_at"][1:]),
    "spreadsheet serial dates": lambda table: table.assign(scored_at=45365 + table.index / 24),
    "column Acme Index is empty": lambda table: table.assign(**{"Acme Index": np.nan}),
    "must be a number": lambda table: table.assign(**{"Acme Index": "amber"}),
    "missing column `hour` or `time`": lambda table: table.drop(columns="scored_at"),
}


@pytest.mark.parametrize("error_pattern", CORRUPTIONS_BY_ERROR)
def test_ambiguous_table_raises_specific_error(error_pattern):
    labeled = make_labeled_cohort([30] * 25)
    assert read_scores(labeled, make_hourly_vendor_table(labeled)).covered.all()
    with pytest.raises(InputError, match=error_pattern):
        read_scores(labeled, CORRUPTIONS_BY_ERROR[error_pattern](make_hourly_vendor_table(labeled)))


def test_late_starting_score_with_early_timestamps_is_rejected():
    labeled = make_labeled_cohort(list(range(30, 55)))
    table = make_hourly_vendor_table(labeled)[labeled.cohort.position >= 8]
    assert not read_scores(labeled, table).covered.all()
    with pytest.raises(InputError, match="scores end about 6 hours or more before the stay"):
        read_scores(labeled, table.assign(scored_at=table["scored_at"] - pd.Timedelta("5h")))


@pytest.mark.parametrize(("update_hours", "sign"), [(1, 1), (4, 1), (8, -1)])
def test_score_that_precedes_the_vital_signs_is_rejected(update_hours, sign):
    """The scores start late and end early, so only their cross-correlation shows whether the times are right."""
    labeled, rng = make_labeled_cohort([48] * 150), np.random.default_rng(0)
    position = labeled.cohort.position
    heart_rate = rng.normal(85, 10, 150).repeat(48) + rng.normal(0, 8, len(position))
    labeled.cohort.values["HR"] = np.where(position % update_hours == 0, heart_rate, np.nan).astype(np.float32)
    is_scored = (position >= 8) & (position <= 40) & (position % update_hours == 0)
    table = make_hourly_vendor_table(labeled, sign * heart_rate)[is_scored]
    assert read_scores(labeled, table).covered.mean() == pytest.approx(40 / 48)
    with pytest.raises(InputError, match="scores change about 5 hours before the vital signs"):
        read_scores(labeled, table.assign(scored_at=table["scored_at"] - pd.Timedelta("5h")))


def test_timestamps_are_rejected_for_source_with_elapsed_hours():
    with pytest.raises(InputError, match="has timestamps, but the source has elapsed hours"):
        read_scores(make_labeled_cohort([4], has_dates=False), make_vendor_table([10], [1]))


def test_inverted_score_requires_lower_is_worse():
    labeled = make_labeled_cohort([20] * 30, [15] * 10 + [None] * 20)
    inverted_table = make_hourly_vendor_table(labeled, scores=80 - 30 * labeled.cohort.label)
    check_direction(read_scores(labeled, inverted_table, lower_is_worse=True), labeled.cohort)
    with pytest.raises(InputError, match="lower values are associated with sepsis.*--lower-is-worse"):
        check_direction(read_scores(labeled, inverted_table), labeled.cohort)
    risk_table = make_hourly_vendor_table(labeled, scores=30 * labeled.cohort.label)
    with pytest.raises(InputError, match="Omit --lower-is-worse"):
        check_direction(read_scores(labeled, risk_table, lower_is_worse=True), labeled.cohort)
