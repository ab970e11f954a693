"""Representative fits of Duan's DFSP: the release's notebook 15, and today's 15, 45 and 18."""

import runpy
from dataclasses import replace
from pathlib import Path

from sklearn.metrics import roc_auc_score

NOTEBOOK = "15"
score_last_fold = runpy.run_path(Path(__file__).with_name("_last_fold.py"))["score_last_fold"]


def load_notebook(number):
    from sepsislib.notebooks import model_cells

    return model_cells(number)


def fit_released_entry(cohort):
    notebook = load_notebook("15")
    effort = notebook.EFFORTS["standard"] | {"negative_hours": 60_000}
    settings = {"effort": effort, "learning_rate": 3e-3, "seed": 2019}
    return score_last_fold(notebook.fit_duan, cohort, ["duan_dfsp"], settings)


def fit_entry(cohort):
    notebook = load_notebook("18")
    return score_last_fold(notebook.fit_duan, cohort, ["duan_dfsp"], {"config": notebook.DUAN_CONFIG, "seed": 2019})


def score_released_fold(notebook, fit, cohort, **settings):
    sample = cohort.take(notebook.two_fifths_septic(cohort))
    hours, _ = notebook.run_fold(fit, sample, 3, 0, effort=notebook.EFFORTS["standard"], **settings)
    models = hours.columns.drop(["label", "patient", "position", "seconds"])
    return {model: roc_auc_score(hours["label"], hours[model]) for model in models}


def fit_released_as_described(cohort):
    notebook = load_notebook("15")
    return score_released_fold(notebook, notebook.fit_dfsp, cohort, seed=2019, variants=tuple(notebook.FUSED_RISKS))


def fit_as_described(cohort):
    notebook = load_notebook("15")
    fold = notebook.run_fold(
        notebook.fit_members, cohort.take(notebook.sample_cohort(cohort)), notebook.Config(), 0, 2019
    )
    predictions = notebook.fuse_fold(*fold, 2019)
    return {"DFSP": roc_auc_score(predictions.label, predictions.score)}


def fit_released_side_experiments(cohort):
    notebook = load_notebook("15")
    fits = [notebook.fit_time_phased, notebook.fit_resnet, notebook.fit_dspa, *[notebook.fit_trees] * 3]
    return {model: auroc for fit in fits for model, auroc in score_released_fold(notebook, fit, cohort).items()}


def fit_side_experiments(cohort):
    notebook, scores = load_notebook("45"), {}
    paper, side = notebook.PAPER, notebook.SideConfig()
    config = paper.Config(member_count=1, fold_count=side.fold_count)
    config = replace(config, epoch_steps=side.epoch_steps, negative_hours=side.negative_hours)
    arguments = {"cohort": cohort.take(paper.sample_cohort(cohort, side.patient_count)), "fold": 0, "seed": 2019}
    comparison_fits = [notebook.fit_time_phased, notebook.fit_resnet, notebook.fit_dspa]
    for fit in comparison_fits + [paper.fit_members, notebook.fit_handcrafted_trees] * 2:
        hours = notebook.run_side_fold(fit, config=config, **arguments)
        scores[fit.__name__] = roc_auc_score(hours["label"], hours["risk"])
    return scores


FITS = {
    # The release: 7 splits, 2 reseeds, and 3 single networks that count as 0.7 of a fit. Today: 7 splits, 5 on noise.
    "entry": ((9.7, fit_released_entry), (12, fit_entry)),
    # The release: 3 seeds by 3 folds, and 7 variations. Today: 10 folds, 5 on noise, and 5 repeated for stability.
    "as described": ((16, fit_released_as_described), (20, fit_as_described)),
    # 4 tasks for the 3 trained comparison models. The release has 12 fits of trees alone; today 8, and 8 members.
    "side experiments": ((4, fit_released_side_experiments), (4, fit_side_experiments)),
}
