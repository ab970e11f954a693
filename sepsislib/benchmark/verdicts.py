"""The five papers, and the rule that judges their claims and findings. docs/benchmark.md explains the rule."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from sepsislib.metrics.bootstrap import MIN_SEED_COUNT
from sepsislib.notebooks import PACKAGE

TOLERANCE = 0.02  # the maximum shortfall from a published value that counts as reproduced
DESCRIPTIVE = "descriptive"  # replaces the verdict of a result with fewer than MIN_SEED_COUNT seeds
FIDELITY_STATUSES = ("as described", "the paper is silent", "not consulted", "we departed from it", "not possible")


class Paper(NamedTuple):
    name: str
    notebook: str
    model: str  # its benchmark entry
    authors: str
    year: str
    title: str
    journal: str
    doi: str
    data_difference: str  # how its data differ from the Challenge's; empty if they are the Challenge's
    unconsulted: str  # the public material that we did not obtain


@cache
def read_papers() -> dict[str, Paper]:
    table = pd.read_csv(PACKAGE / "published" / "papers.csv", dtype=str, na_filter=False)
    return {row["name"]: Paper(**row) for row in table.to_dict("records")}


def read_published_results(paper: str) -> pd.Series:
    """Return the values that `paper` reports, indexed by experiment and metric."""
    return pd.read_csv(PACKAGE / "published" / f"{paper}.csv").set_index(["experiment", "metric"])["value"]


def read_fidelity(paper: str) -> pd.DataFrame:
    """Return `paper`, `ours` and `status` for each element of the paper's method."""
    table = pd.read_csv(PACKAGE / "published" / f"{paper}_fidelity.csv", index_col="element")
    if unknown := set(table["status"]) - set(FIDELITY_STATUSES):
        raise ValueError(f"{paper}_fidelity.csv has the unknown status {unknown}. Use one of {FIDELITY_STATUSES}.")
    return table


def judge_claim(
    paper: Paper, claimed: float, estimate: float, high: float, *, seed_count: int, is_challenge: bool
) -> str:
    """Judge `claimed` by the `estimate` of the run as described, whose interval has the upper bound `high`.

    `is_challenge` is whether the run used all of the Challenge's patients.
    """
    if paper.data_difference or not is_challenge:
        return f"not comparable: {paper.data_difference or 'the patients of this run are not those of the paper'}"
    if np.isnan(estimate):
        return "inconclusive: too few cases"
    if seed_count < MIN_SEED_COUNT:
        return DESCRIPTIVE
    if round(claimed - estimate, 9) <= TOLERANCE or claimed <= high:
        return "reproduced"
    if paper.unconsulted:
        return f"inconclusive: ours is lower, but we did not obtain {paper.unconsulted}"
    if (read_fidelity(paper.name)["status"] != "as described").any():
        return "inconclusive: ours is lower, but we chose some of its settings"
    return "not reproduced"


def judge_finding(paper: Paper, result: Mapping[str, float], *, is_challenge: bool) -> str:
    """Judge a side finding by the interval of a `difference` that the paper predicts to be positive."""
    if result["seeds"] < MIN_SEED_COUNT:
        return DESCRIPTIVE
    is_same_data = is_challenge and not paper.data_difference
    if result["difference_low"] > 0:
        return "supported" if is_same_data else "holds in our data"
    if result["difference_high"] < 0:
        if not is_same_data:
            return "does not hold in our data"
        return "does not hold in our implementation" if paper.unconsulted else "contradicted"
    return "inconclusive"
