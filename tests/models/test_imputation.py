import numpy as np
import pandas as pd

from sepsislib.models.imputation import fit_imputer, run_mice
from tests.notebooks.checks import check_imputer


def test_imputation_beats_the_mean_on_held_out_cells():
    def impute_hematocrit(train, test):
        return fit_imputer(train.values, 2, 12, 1_500, seed=0)(test.values)["Hct"]

    check_imputer(impute_hematocrit)


def test_mice_omits_unusable_columns_and_imputes_observed_values():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), columns=["complete", "partial", "sparse"])
    table.loc[:49, "partial"], table.loc[5:, "sparse"], table["constant"] = np.nan, np.nan, 1.0
    completed = run_mice(table, 1, 2, 100, seed=0).complete_data(0)
    assert list(completed) == ["complete", "partial"]
    assert completed["partial"].isin(table["partial"].dropna()).all()
