from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from sepsislib.benchmark import profiles
from sepsislib.benchmark.resample_files import (
    PairingError,
    ResampleStore,
    get_resample_path,
    read_resample_file,
    read_resample_files,
)
from sepsislib.core.errors import InputError
from tests.helpers import make_cohort

COHORT = make_cohort([20, 20, 30, 12, 25, 20], [None, None, 27, None, 22, None])
DRAWS = {"cv": pd.DataFrame({"auroc": np.arange(51) / 64}), "fold_5": pd.DataFrame({"auroc": np.arange(51) / 128})}


def replace_patient_columns(cohort, **columns):
    return replace(cohort, patients=cohort.patients.assign(**columns))


@pytest.fixture
def stored(tmp_path):
    ResampleStore(COHORT, "quick", 50).write_draws(tmp_path, "my/model", DRAWS)
    return read_resample_files(tmp_path)[0]


def test_draws_round_trip_regardless_of_id_padding(stored):
    actual = ResampleStore(replace_patient_columns(COHORT, patient_id=list("012345")), "paper", 50).decode_draws(stored)
    assert stored.model == "my/model" and list(actual) == list(DRAWS)
    for split, draws in DRAWS.items():
        pd.testing.assert_frame_equal(actual[split], draws)


def test_resamples_are_stored_permuted(stored):
    stored_aurocs = stored.table.query("split == 'cv'")["auroc"].to_numpy()
    assert stored_aurocs[0] == 0 and np.mean(stored_aurocs == DRAWS["cv"]["auroc"]) < 0.2


MISMATCHES = {
    "it has 6 patients, expected 5": (COHORT.take(np.arange(5)), 50),
    "patient ids differ": (replace_patient_columns(COHORT, patient_id=list("abcdef")), 50),
    "hours or labels differ": (replace(COHORT, label=COHORT.label & (COHORT.patient == 2)), 50),
    "patient order differs": (COHORT.take(np.array([1, 0, 2, 3, 4, 5])), 50),  # two controls of equal length
    "hospitals differ": (replace_patient_columns(COHORT, hospital=list("AAABBB")), 50),
    "it has 50 resamples, expected 500": (COHORT, 500),
}


@pytest.mark.parametrize("cause", MISMATCHES)
def test_basis_mismatch_is_rejected_with_the_cause(stored, cause):
    cohort, resamples = MISMATCHES[cause]
    with pytest.raises(PairingError, match=cause):
        ResampleStore(cohort, "quick", resamples).decode_draws(stored)


def test_different_random_sequence_is_rejected(stored, monkeypatch):
    monkeypatch.setattr("sepsislib.benchmark.resample_files.draw_patient_weights", lambda count, _: np.ones((count, 2)))
    with pytest.raises(PairingError, match="NumPy"):
        ResampleStore(COHORT, "quick", 50).decode_draws(stored)


def test_error_names_a_corrupt_or_foreign_file(stored, tmp_path):
    path = get_resample_path(tmp_path, "my/model")
    for write in (lambda: path.write_bytes(path.read_bytes()[:200]), lambda: DRAWS["cv"].to_parquet(path)):
        write()
        with pytest.raises(InputError, match="model.parquet is corrupt"):
            read_resample_file(path)


def test_other_cohorts_keep_their_order_and_ids():
    shuffled = COHORT.take(np.array([3, 1, 2, 0, 5, 4]))
    assert profiles.restore_published_layout(shuffled) is shuffled
    assert profiles.convert_ids(COHORT, pd.Series(["1"])).tolist() == ["1"]


@pytest.mark.slow
def test_any_copy_of_the_challenge_gets_the_published_order_and_hospitals(physionet):
    cohort = physionet.cohort
    assert profiles.restore_published_layout(cohort) is cohort
    numeric_ids = cohort.patients["patient_id"].str.lstrip("p0")
    copy = replace_patient_columns(cohort, patient_id=numeric_ids, hospital="site").take(
        np.argsort(numeric_ids.to_numpy())
    )
    actual = profiles.restore_published_layout(copy)
    assert actual.patients["patient_id"].tolist() == numeric_ids.tolist()
    assert actual.patients["hospital"].tolist() == cohort.patients["hospital"].tolist()
    ids = pd.Series(["p000002", "100001", "stranger", "p000002"])
    assert profiles.convert_ids(copy, ids).tolist() == ["2", "100001", "stranger", "2"]
    assert profiles.convert_ids(cohort, ids).tolist() == ["p000002", "p100001", "stranger", "p000002"]
    assert ResampleStore(actual, "standard", 500).basis == ResampleStore(cohort, "standard", 500).basis
