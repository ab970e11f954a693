"""Notebooks 12 and 42, and Zargoush's section of 18. In the release, all three were notebook 12.

Counts are in units of the timed fit, from the notebooks' cells and the published training lengths.

- entry: 7 splits. The release added 2 other seeds and 5 ablations, and today adds 5 folds on noise. A fit with no
  trees counts as half.
- grid cell: the cells with windows of 2, 4 and 6 hours, for which the middle one stands. A fit that steps over 25
  variables counts as 6 cells in the release, and as 3 today.
- headline cell: in the release, every network with a window of one hour. Today, 5 seeds on real values and on noise.
- light cell: today's other networks with a window of one hour.
- 2,000 steps: the 4 networks that split by row.
- tracing: two architectures, for the 9 that the notebooks trace. It runs first, so that no other kind includes it.
"""

import runpy
from dataclasses import replace
from functools import cache
from pathlib import Path

NOTEBOOK = "12"
ENTRY_NAMES = ["zargoush_bilstm", "zargoush_lightgbm"]
PREPROCESSED = {}  # the cohort with the network's inputs, which the kind "inputs" computes for the later kinds
score_last_fold = runpy.run_path(Path(__file__).with_name("_last_fold.py"))["score_last_fold"]


@cache
def load_notebook(number):
    from sepsislib.notebooks import model_cells

    return model_cells(number)


def fit_released_entry(cohort):
    settings = {"window": 6, "negative_hours": 120_000, "weight_decay": 1.0, "rounds": 400, "seed": 2019}
    settings |= {"steps": 150, "checks": 60, "patience": 3, "learning_rate": 0.003}
    return score_last_fold(load_notebook("12").fit_zargoush, cohort, ENTRY_NAMES, settings)


def fit_entry(cohort):
    notebook = load_notebook("18")
    settings = notebook.ZARGOUSH_SETTINGS["standard"] | {"seed": 2019}
    return score_last_fold(notebook.fit_zargoush, cohort, ENTRY_NAMES, settings)


def score_cell(network, predictions):
    from sklearn.metrics import roc_auc_score

    return {"auroc": roc_auc_score(predictions.label, predictions.score), "steps": network.curve["steps"].max()}


def make_released_fit(**settings):
    def fit_cell(cohort):
        notebook, options = load_notebook("12"), {"learning_rate": 0.003, "seed": 2019, "checks": 60} | settings
        cell = notebook.run_cell(PREPROCESSED["cohort"], notebook.split_by_patient(cohort), 6, **options)
        return score_cell(cell["network"], cell["scored"])

    return fit_cell


def make_fit(budget="", **changes):
    """Return a fit with notebook 42's `budget` ("light" or "long"), or by default with notebook 12's."""

    def fit_cell(cohort):
        notebook = load_notebook("12")
        config = replace(getattr(load_notebook("42").Config(), budget) if budget else notebook.Config(), **changes)
        return score_cell(*notebook.run_cell(PREPROCESSED["cohort"], notebook.split_by_patient(cohort), config, 2019))

    return fit_cell


def trace_released_networks(cohort):
    notebook = load_notebook("12")
    for window in (1, 4):
        examples = notebook.draw_examples(PREPROCESSED["cohort"], range(10_000), 6, window, 256, 256)
        notebook.train_bilstm(examples, examples, steps=1, checks=1, patience=1, learning_rate=0.003, seed=0)
    return {}


def trace_networks(cohort):
    notebook = load_notebook("12")
    for window in (1, 4):
        config = notebook.Config(window=window, epoch_steps=1, max_epochs=1)
        examples = notebook.sample_examples(PREPROCESSED["cohort"], range(10_000), config, (256, 256))
        notebook.train_bilstm(examples, examples, config, seed=0)
    return {}


def make_preprocessing(function_name):
    def preprocess(cohort):
        PREPROCESSED["cohort"] = getattr(load_notebook("12"), function_name)(cohort)
        return {}

    return preprocess


SAMPLED = {"window": 4, "train_hours": (12_000, 100_000), "validation_hours": (2_500, 5_000), "patience": 2}
HEADLINE = {"window": 1, "train_hours": (None, None), "validation_hours": (None, 20_000), "steps": 200, "patience": 3}
LONG = HEADLINE | {"train_hours": (12_000, 100_000), "steps": 500, "checks": 4, "patience": 4}
FITS = {
    "inputs": ((6, make_preprocessing("prepare_cohort")), (8, make_preprocessing("preprocess_cohort"))),
    "tracing": ((4.5, trace_released_networks), (4.5, trace_networks)),
    "headline cell": ((40, make_released_fit(**HEADLINE)), (10, make_fit())),
    "light cell": ((0, lambda cohort: {}), (39, make_fit("light"))),
    "2,000 steps": (
        (25, make_released_fit(**LONG)),
        (20, make_fit("long", train_hours=LONG["train_hours"], max_epochs=4, patience=4)),
    ),
    "grid cell": ((39, make_released_fit(**SAMPLED, steps=150)), (40, make_fit("light", window=4, epoch_steps=90))),
    "entry": ((11.5, fit_released_entry), (9.5, fit_entry)),
}
