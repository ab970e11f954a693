"""Lauritsen's notebooks: the CNN-LSTM on each of its two tasks, and the three simpler models.

The CNN-LSTM's entry has 7 splits, and 2 other seeds in the release or 5 folds on noise today. On the paper's task the
release has 3 seeds, 1 noise control, 4 fits for variants, 3 for matched sets and 3 learning rates, and today's has 5
seeds, 5 noise controls and 4 fits for variants. The simpler models have 7 splits, and their fits on the paper's task
cost about as much as 3 more. The three small networks on five-minute blocks are left out.
"""

import runpy
from functools import partial
from pathlib import Path

score_last_fold = runpy.run_path(Path(__file__).with_name("_last_fold.py"))["score_last_fold"]

NOTEBOOK, SEED = "14", 2019
RELEASED_TRAINING = {"steps": 200, "patience": 3, "epochs": 40, "seed": SEED}


def load_notebook(number):
    from sepsislib.notebooks import model_cells

    return model_cells(number)


def load_released_settings():
    """Return the release's model cells, and each entry's settings in the standard profile."""
    notebook, sample = load_notebook(NOTEBOOK), {"negative_hours": 70_000}
    trees = sample | {"fit_to_task": notebook.fit_trees, "rounds": 600, "seed": SEED}
    return notebook, {
        "cnn_lstm": RELEASED_TRAINING | {"fit_to_task": notebook.fit_sequence_model, "learning_rate": 0.003},
        "mlp": RELEASED_TRAINING | sample | {"fit_to_task": notebook.fit_mlp, "learning_rate": 0.00033},
        "lightgbm": trees | {"inputs": notebook.aggregated_events, "feature_fraction": 0.1},
        "gb_vital": trees | {"inputs": notebook.vital_features, "feature_fraction": 0.4},
    }


def score_released_entries(names, cohort):
    (notebook, settings), scores = load_released_settings(), {}
    for name in names:
        scores |= score_last_fold(notebook.fit_lauritsen, cohort, [name], settings[name] | {"name": name})
    return scores


def score_current_entries(names, cohort):
    notebook, scores = load_notebook("18"), {}
    models = notebook.list_lauritsen_models("standard")
    for name in names:
        settings = {"fit_task": models[f"lauritsen_{name}"], "protocol": notebook.LAURITSEN.Config(), "seed": SEED}
        scores |= score_last_fold(notebook.fit_lauritsen, cohort, [name], settings)
    return scores


def summarize_run(cohort, risk, record):
    """Return the AUROC of `risk`, which is indexed by cohort row, and the epoch count."""
    from sklearn.metrics import roc_auc_score

    return {"auroc": roc_auc_score(cohort.septic[cohort.patient[risk.index]], risk), "epochs": record["epochs"]}


def score_released_protocol(cohort):
    notebook, settings = load_released_settings()
    cohort = notebook.with_known_onsets(cohort)
    run = notebook.run_protocol(cohort, notebook.split_by_tenths(cohort, [0]), **settings["cnn_lstm"])
    rows = notebook.rows_asked(cohort, run.split.test, notebook.HEADLINE_HORIZON)
    return summarize_run(cohort, run.risk.loc[rows, "highest"], run.record)


def score_current_protocol(cohort):
    notebook = load_notebook(NOTEBOOK)
    cohort, config = notebook.select_known_onsets(cohort), notebook.Config()
    split = notebook.split_cohort(cohort)
    run = notebook.run_protocol(cohort, split, config, SEED)
    rows = notebook.find_prediction_rows(cohort, split.test, config.horizon)
    return summarize_run(cohort, run.risk.loc[rows, "maximum"], run.network.record)


def pair_entries(names, released_count, current_count):
    released, current = partial(score_released_entries, names), partial(score_current_entries, names)
    return (released_count, released), (current_count, current)


FITS = {
    "CNN-LSTM entry": pair_entries(["cnn_lstm"], 9, 12),
    "CNN-LSTM as described": ((14, score_released_protocol), (14, score_current_protocol)),
    "simpler entries": pair_entries(["mlp", "lightgbm", "gb_vital"], 10, 10),
}
