"""`as_noise` on a DataFrame and on filled data."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from sepsislib import InputError
from sepsislib.features import last_value
from sepsislib.protocols import as_noise
from sepsislib.splits import SEED, sample_patients
from sepsislib.variables import MEASUREMENTS
from tests.audit.helpers import KEYS, MEASURED, fill_forward, fill_medians, interpolate_gaps, make_table


def test_dataframe_keeps_its_keys_gaps_order_and_types():
    table = make_table().assign(
        ward=lambda rows: np.where(rows["age"] > 50, "east", None), visits=lambda rows: rows.index % 7
    )
    table = table.astype({"ward": "category"}).sample(frac=1, random_state=0).set_axis([5] * len(table))
    before, noise = table.copy(), as_noise(table, **KEYS, keep=["set"])
    assert table.equals(before) and noise.dtypes.equals(table.dtypes) and noise.isna().equals(table.isna())
    assert noise[[*KEYS.values(), "set"]].equals(table[[*KEYS.values(), "set"]])
    assert noise.groupby("mrn")["age"].nunique().max() == 1
    for name in [*MEASURED, "age"]:
        assert (
            abs(np.corrcoef(*pd.DataFrame({0: noise[name].array, 1: table[name].array}).dropna().T.to_numpy())[0, 1])
            < 0.15
        )


def test_noise_is_independent_of_row_order_and_depends_on_the_seed():
    table = make_table(50)
    expected = as_noise(table, **KEYS)
    assert as_noise(table[::-1], **KEYS)[::-1].equals(expected) and not as_noise(table, 1, **KEYS).equals(expected)


def test_carried_values_and_imputed_medians_keep_their_cells():
    carried = fill_forward(make_table())
    table = fill_medians(carried)
    noise = as_noise(table, **KEYS)
    is_repeat = table.groupby("mrn")["ferritin"].diff() == 0
    assert (noise["ferritin"].diff()[is_repeat] == 0).all()
    is_imputed = carried["ferritin"].isna()
    assert (noise["ferritin"] == table["ferritin"])[is_imputed].all()
    assert (noise["ferritin"] == table["ferritin"])[~is_imputed].mean() < 0.1


def test_interpolated_cells_stay_on_a_line():
    raw = make_table()
    table = interpolate_gaps(raw)
    noise = as_noise(table, **KEYS)["albumin"]
    is_interpolated = raw["albumin"].isna() & (table["albumin"].diff() != 0) & table["albumin"].notna()
    assert is_interpolated.sum() > 1000
    assert np.allclose(noise[is_interpolated], ((noise.shift(1) + noise.shift(-1)) / 2)[is_interpolated])


def test_rows_copied_under_new_ids_remain_copies():
    table = fill_forward(make_table())
    copies = table.dropna()[::10].assign(mrn=lambda rows: "copy" + rows.index.astype(str))
    noise = as_noise(pd.concat([table, copies]), **KEYS)
    assert noise.duplicated([*MEASURED, "age"])[len(table) :].mean() > 0.8


def test_filled_cohort_keeps_its_runs(cohort):
    cohort = sample_patients(cohort, 100)
    filled = replace(cohort, values=cohort.values.assign(**last_value(cohort, cohort.values[MEASUREMENTS])))
    real, noise = filled.values["WBC"], as_noise(filled).values["WBC"]
    is_repeat = (real.diff() == 0) & (cohort.position > 0)
    assert is_repeat.mean() > 0.4 and (noise.diff()[is_repeat] == 0).all() and (noise == real).mean() < 0.05


def test_unfilled_cohort_gets_an_independent_draw_even_where_a_value_repeats(cohort):
    """The published results depend on this exact use of the random stream."""
    cohort = sample_patients(cohort, 100)
    cohort = replace(cohort, values=cohort.values.round())
    values, random = cohort.values["HR"].dropna(), np.random.default_rng(SEED)
    draws = random.normal(size=len(cohort))[cohort.patient[values.index]] + random.normal(size=len(values))
    assert (values.diff() == 0).any()
    assert np.array_equal(as_noise(cohort).values["HR"].dropna(), np.sort(values)[np.argsort(np.argsort(draws))])


def test_missing_column_and_wrong_type_are_named():
    with pytest.raises(InputError, match="`id` is 'patient_id', but table has no such column"):
        as_noise(make_table(5))
    with pytest.raises(InputError, match="not ndarray"):
        as_noise(np.zeros((3, 3)))
