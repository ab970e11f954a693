"""Fit and score a benchmark entry on the last fold, with the release's `sepsislib` or today's."""


def score_last_fold(fit_model, cohort, names, settings):
    """Return the AUROC and utility of each entry in `names`."""
    import pandas as pd

    from sepsislib.splits import benchmark_splits

    try:
        from sepsislib.benchmark.cross_validation import run_split, score_predictions
    except ModuleNotFoundError:  # the release
        from sepsislib.benchmark import run_split, score_predictions

    train, test = benchmark_splits(cohort)["fold_5"]
    result, scores = run_split(fit_model, cohort, train, test, names, settings), {}
    for name, risk in result.risk.items():
        predictions = pd.DataFrame({"risk": risk, "alarm": risk >= result.threshold[name]}, cohort.rows(test))
        metrics = score_predictions(cohort, predictions, 1).iloc[0]
        scores |= {f"{name} {metric}": metrics[metric] for metric in ("auroc", "utility")}
    return scores
