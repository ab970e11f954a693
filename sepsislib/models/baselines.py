"""A LightGBM baseline trained on a network's input windows, to measure what the network adds."""

from collections.abc import Callable

import numpy as np

from sepsislib.benchmark.cross_validation import Fit, Scores
from sepsislib.cohort import Cohort, Stays
from sepsislib.models.networks import Network
from sepsislib.models.tree_inference import BLOCK_ROWS
from sepsislib.models.windows import Windows, flatten_windows
from sepsislib.splits import SEED, sample_hours
from sepsislib.trees import Sample, fit_lightgbm, tree_record, tree_scores


def add_lightgbm_baseline(
    name: str,
    network: Network,
    build_windows: Callable[..., Windows],
    train: Cohort,
    validation: Cohort,
    negative_hours: int,
    rounds: int,
    seed: int = SEED,
) -> Fit:
    """Return a Fit of `network` as `name` and of trees as `<author>_lightgbm`. `build_windows` takes stays and rows."""

    def build_sample(cohort: Cohort, negative_count: int) -> Sample:
        rows, weight = sample_hours(cohort.label, negative_count)
        return Sample(flatten_windows(build_windows(cohort, rows)[:]), cohort.label[rows], weight)

    sample = build_sample(train, negative_hours)
    booster = fit_lightgbm(sample, build_sample(validation, negative_hours // 4), rounds, seed, feature_fraction=0.1)
    baseline_name = f"{name.split('_')[0]}_lightgbm"

    def predict(stays: Stays) -> Scores:
        windows = build_windows(stays)
        blocks = (flatten_windows(windows[start : start + BLOCK_ROWS]) for start in range(0, len(windows), BLOCK_ROWS))
        baseline_scores = np.concatenate([tree_scores(booster, block) for block in blocks])
        return {name: network.predict(windows), baseline_name: baseline_scores}

    record = {name: network.record, baseline_name: tree_record(booster.num_trees(), len(sample.y), rounds)}
    return Fit(predict, record, {"network": network, "inputs": build_windows})
