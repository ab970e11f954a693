"""Sakri's fits in notebooks 13, 18 and 43. Counts are estimates from their cells, in units of the timed fit."""

import runpy
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

NOTEBOOK = "13"
BASELINE_SETTINGS = {"negative_hours": 60_000, "rounds": 600}
score_last_fold = runpy.run_path(Path(__file__).with_name("_last_fold.py"))["score_last_fold"]


def load_notebook(number=NOTEBOOK):
    from sepsislib.notebooks import model_cells

    return model_cells(number)


def compute_mean_aurocs(fits_by_name):
    return {name: np.mean([roc_auc_score(*fit[:2]) for fit in fits]) for name, fits in fits_by_name.items()}


def draw_released_sample(notebook, cohort):
    cases, controls = notebook.shuffled_groups(cohort)
    return cases[: notebook.CASES], controls[: notebook.CONTROLS]


def fit_released_entry(cohort):
    settings = {"validation_hours": 12_000, "epoch_rows": 51_200, "batch_size": 256, "epochs": 40, "patience": 3}
    settings |= BASELINE_SETTINGS | {"learning_rate": 1e-3, "seed": 2019}
    return score_last_fold(load_notebook().fit_sakri, cohort, ["sakri_cnn_bdlstm"], settings)


def fit_entry(cohort):
    notebook = load_notebook("18")
    settings = {"config": notebook.SAKRI.Config(), "training": notebook.SAKRI_SENSITIVITY.CONFIGS["standard"]}
    settings |= BASELINE_SETTINGS | {"seed": 2019}
    return score_last_fold(notebook.fit_sakri, cohort, ["sakri_cnn_bdlstm"], settings)


def fit_released_case_control(cohort):
    notebook = load_notebook()
    windows = notebook.place_windows(cohort, *draw_released_sample(notebook, cohort))
    score_fold = partial(notebook.fit_and_score, cohort, windows, folds=10, seed=2019, trees=100)
    score_epochs = partial(notebook.score_by_each_rule, cohort, windows, batch_size=128, passes=30)
    fits = {"as described": [score_fold(fold, epochs=100, batch_size=128, patience=5)[0] for fold in range(6)]}
    fits["grid"] = [score_epochs(fold, 3)["loss"][1] for fold in range(3)]
    return compute_mean_aurocs(fits | {model: [score_fold(0, model=model)[0]] for model in notebook.TREES})


def fit_case_control(cohort):
    notebook = load_notebook("43")
    config, settings = notebook.PAPER.Config(), notebook.CONFIGS["standard"]
    sample = notebook.PAPER.undersample(cohort, config)
    design = sample, notebook.PAPER.select_windows(sample, config)
    score_fold = partial(notebook.score_fold, *design, config, seed=2019, tree_count=settings.tree_count)
    grid_config = replace(config, folds=3, max_epochs=settings.grid_epochs)
    fits = {"as described": [score_fold(fold)[0] for fold in range(6)]}
    fits["grid"] = [notebook.score_by_selection_rule(*design, grid_config, fold, 2019)["loss"][1] for fold in range(3)]
    return compute_mean_aurocs(fits | {model: [score_fold(0, model=model)[0]] for model in notebook.TREES})


def fit_released_hourly_rows(cohort):
    notebook = load_notebook()
    windows = notebook.every_hour(cohort, np.concatenate(draw_released_sample(notebook, cohort)), "row")
    training = {"epochs": 4, "batch_size": 512, "patience": 3, "positive_share": 0.225}
    return compute_mean_aurocs({"auroc": notebook.fit_and_score(cohort, windows, 0, 10, 2019, 0, **training)[:1]})


def fit_hourly_rows(cohort):
    notebook = load_notebook("43")
    config = notebook.PAPER.Config(max_epochs=4, batch_size=512, early_stopping_epochs=3)
    sample = notebook.PAPER.undersample(cohort, config)
    design = sample, notebook.select_every_hour(sample, "row"), config
    return compute_mean_aurocs({"auroc": notebook.score_fold(*design, 0, 2019, positive_share=0.225)[:1]})


FITS = {
    # 7 splits. The release adds 2 other seeds and 4 tuning runs, and today adds 5 noise controls, without trees.
    "entry": ((11, fit_released_entry), (10, fit_entry)),
    # A mix of 6 networks with early stopping, 3 with fixed epochs and 2 tree ensembles. The release has 139, 72 and 32
    # of those, and today 76, 71 and 32. A network with a window under 12 hours, or with no LSTM, counts as half.
    "case-control": ((19, fit_released_case_control), (14, fit_case_control)),
    # Four epochs. The 2 splits by row and 3 by patient are estimated at 60 epochs together.
    "hourly rows": ((15, fit_released_hourly_rows), (15, fit_hourly_rows)),
}
