"""Notebook 16: its entries and its trials.

An entry has 7 splits. The release also had 2 other seeds, except for `bedside_undefended`: 9 fits of the challenge
recipe, 9 of its rival, and 16 bedside fits, which are timed as 8 pairs. Today's 26 bedside fits, of three entries and a
noise control, are timed as 13 pairs. The release ran 22 trials, each with its own feature table. Without the rival's
search there are 16, on 6 feature tables, which are timed as 8 tasks of 2 trials.
"""

import runpy
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

score_last_fold = runpy.run_path(Path(__file__).with_name("_last_fold.py"))["score_last_fold"]

NOTEBOOK = "16"


def load_notebook(is_released):
    """Return the notebook's names. Only the release's `model_cells` includes those that the notebook imports."""
    from sepsislib.notebooks import model_cells

    if is_released:
        return model_cells(NOTEBOOK)
    from sepsislib.models import recipes

    return SimpleNamespace(**vars(recipes) | vars(model_cells(NOTEBOOK)))


def score_entries(names, is_released, cohort):
    notebook, scores = load_notebook(is_released), {}
    challenge, bedside = notebook.RECIPES["challenge"], notebook.RECIPES["bedside"]
    rival_groups = ("values", "clock", "signatures", "short windows")
    unmasked = {"thinned_share" if is_released else "masked_fraction": 0, "last_hour": float("inf"), "monotone": False}
    all_but_the_clock = tuple(group for group in challenge.groups if group != "clock")
    recipes = {
        "best_predictor": ("challenge", challenge),
        "winner_style": ("challenge", replace(challenge, groups=rival_groups, tree_settings={"num_leaves": 49})),
        "bedside_predictor": ("bedside", bedside),
        "bedside_undefended": ("bedside", replace(bedside, groups=all_but_the_clock, **unmasked)),
    }
    for name in names:
        kind, recipe = recipes[name]
        config = {"budget": notebook.BUDGETS[kind]} if is_released else {"config": notebook.TRAINING_CONFIGS[kind]}
        if name == "winner_style" and not is_released:
            recipe = replace(recipe, tree_settings=recipe.tree_settings | {"learning_rate": 0.1})
            config = {"config": config["config"]._replace(rounds=250)}
        scores |= score_last_fold(notebook.fit_recipe, cohort, [name], {"name": name, "recipe": recipe} | config)
    return scores


def score_trials(is_released, cohort):
    from sklearn.metrics import roc_auc_score

    from sepsislib.splits import split_patients

    notebook = load_notebook(is_released)
    development, recipe = split_patients(cohort, 5, 4)[0], notebook.RECIPES["challenge"]
    if is_released:
        results = {"reference": notebook.run_trial(development, recipe, "worth alarming", notebook.Budget(80_000, 220))}
    else:
        reference = {"target": "worth alarming"}
        trials = {"reference": reference, "without clock": reference | {"excluded_group": "clock"}}
        results = notebook.run_recipe_trials(development, recipe, trials, notebook.TrainingConfig(80_000, 220), 2019)
    ranked = {name: hours[hours["for_auroc"]] for name, hours in results.items()}
    return {f"{name} auroc": roc_auc_score(hours["label"], hours["score"]) for name, hours in ranked.items()}


def pair_entries(names, released_count, count):
    return (released_count, partial(score_entries, names, True)), (count, partial(score_entries, names, False))


FITS = {
    "challenge entry": pair_entries(["best_predictor"], 9, 7),
    "rival entry": pair_entries(["winner_style"], 9, 7),
    "bedside entries": pair_entries(["bedside_predictor", "bedside_undefended"], 8, 13),
    "trials": ((22, partial(score_trials, True)), (8, partial(score_trials, False))),
}
