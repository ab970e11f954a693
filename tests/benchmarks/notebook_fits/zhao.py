"""Zhao's fits in notebooks 11, 18 and 41. Counts are estimates from the notebooks' cells, in units of the timed fit.

- benchmark entries: 7 splits, with 2 other seeds in the release, and today 5 noise controls that have no XGBoost.
- imputation: the septic patients' hours and their noise (2 in the release, 10 today), and the smaller tables.
- converged trees: the headline, its noise control, Table 8 and the ablations. Today a tree samples its features.
"""

import runpy
from functools import cache, partial
from pathlib import Path

NOTEBOOK = "11"
IMPUTER = {"iterations": 3, "trees": 12, "rows": 10_000}
score_last_fold = runpy.run_path(Path(__file__).with_name("_last_fold.py"))["score_last_fold"]


def load_notebook(number=NOTEBOOK):
    from sepsislib.notebooks import model_cells

    return model_cells(number)


def score_entries(notebook_number, imputer_parameter, cohort):
    settings = {"negative_hours": 120_000, "rounds": 400, imputer_parameter: IMPUTER, "seed": 2019}
    return score_last_fold(load_notebook(notebook_number).fit_zhao, cohort, ["zhao_lightgbm", "zhao_xgboost"], settings)


@cache  # `score_converged_fit` reuses the result, so that it is timed once
def impute_septic_hours(is_released, cohort):
    notebook = load_notebook()
    septic = cohort.take((cohort.septic & (cohort.patients["hospital"] == "A").to_numpy()).nonzero()[0])
    if is_released:
        return septic, notebook.impute(notebook.carried_forward(septic), IMPUTER)
    return septic, notebook.impute(notebook.forward_fill(septic), notebook.Config(), 2019)


def run_imputation(is_released, cohort):
    return {"rows": len(impute_septic_hours(is_released, cohort)[1])}


def score_converged_fit(is_released, cohort):
    from sklearn.metrics import roc_auc_score

    notebook, (septic, filled) = load_notebook(), impute_septic_hours(is_released, cohort)
    if is_released:
        table = notebook.features.side_by_side(notebook.feature_groups(septic, filled).values())
        fit = notebook.train_and_test(table, septic.label, septic.patient, "LightGBM", "row", 0, 100, 3_000)
    else:
        table = notebook.build_features(septic, filled, notebook.Config())
        fit = notebook.fit_and_score(table, septic.label, septic.patient, notebook.Config(), 2019)
    label, risk, _ = fit.scored if is_released else fit.predictions
    return {"auroc": roc_auc_score(label, risk), "trees": len(fit.curve)}


FITS = {
    "benchmark entries": ((9, partial(score_entries, "11", "mice")), (11, partial(score_entries, "18", "imputer"))),
    "imputation": ((12, partial(run_imputation, True)), (17, partial(run_imputation, False))),
    "converged trees": ((16, partial(score_converged_fit, True)), (32, partial(score_converged_fit, False))),
}
