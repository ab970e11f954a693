"""Vectorized tree inference: LightGBM's exact scores, several times faster, by evaluating each split on a column."""

from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    import lightgbm

BLOCK_ROWS = 35_000  # the columns of one block fit in the CPU cache
MIN_VECTORIZED_ROWS = 5_000  # below this, LightGBM's row-by-row traversal is faster
ZERO_THRESHOLD = np.float32(1e-35)  # LightGBM treats magnitudes up to this as zero


class SplitNode(NamedTuple):
    column: int
    threshold: np.float32
    missing_goes_left: bool
    left: SplitNode | np.unsignedinteger  # a leaf is represented by its index, from left to right
    right: SplitNode | np.unsignedinteger


def _parse_node(node: dict[str, Any], leaf_values: list[float], index_type: type) -> Any:
    if "leaf_value" in node:
        leaf_values.append(node["leaf_value"])
        return index_type(len(leaf_values) - 1)
    exact = np.float64(node["threshold"] if node["threshold"] < 1e300 else np.inf)  # LightGBM writes infinity as 1e300
    threshold = np.float32(exact)
    if threshold > exact or threshold == -ZERO_THRESHOLD:
        threshold = np.nextafter(threshold, np.float32(-np.inf))
    # In a column that had no NaN in training, LightGBM treats NaN as zero.
    missing_goes_left = node["default_left"] if node["missing_type"] == "NaN" else bool(exact >= 0)
    children = (_parse_node(node[key], leaf_values, index_type) for key in ("left_child", "right_child"))
    return SplitNode(node["split_feature"], threshold, missing_goes_left, *children)


def _is_supported(node: dict[str, Any]) -> bool:
    """Return whether a tree has only numeric splits and constant leaves, and does not treat zero as missing."""
    if "leaf_value" in node:
        return "leaf_coeff" not in node
    is_numeric = node["decision_type"] == "<=" and node["missing_type"] != "Zero"
    return is_numeric and _is_supported(node["left_child"]) and _is_supported(node["right_child"])


@lru_cache(48)  # holds an imputer's forests, one per variable
def _parse_trees(booster: lightgbm.Booster, rounds: int) -> list[tuple[SplitNode, np.ndarray]] | None:
    """Return None for an unsupported model. `rounds` is a cache key, which changes if `booster` is trained further."""
    model, trees = booster.dump_model(), []
    if model["num_tree_per_iteration"] > 1:
        return None
    for tree in model["tree_info"]:
        if not _is_supported(tree["tree_structure"]):
            return None
        leaf_values: list[float] = []
        root = _parse_node(tree["tree_structure"], leaf_values, np.min_scalar_type(tree["num_leaves"]).type)
        trees.append((root, np.array(leaf_values)))
    return trees


def _find_leaf_indices(node: Any, columns: list[np.ndarray]) -> Any:
    if not isinstance(node, SplitNode):
        return node
    left, right = _find_leaf_indices(node.left, columns), _find_leaf_indices(node.right, columns)
    if node.missing_goes_left:  # NaN compares false with either operator
        return left + (columns[node.column] > node.threshold).view(np.uint8) * (right - left)
    return right - (columns[node.column] <= node.threshold).view(np.uint8) * (right - left)


def predict_raw_scores(booster: lightgbm.Booster, table: pd.DataFrame | np.ndarray) -> np.ndarray:
    """Return the sum of leaf values for each row of `table`, cast to float32."""
    if booster.pandas_categorical:  # only LightGBM has the category codes from training
        return np.asarray(booster.predict(table, raw_score=True, num_threads=1))
    x = np.asarray(table, np.float32)
    should_vectorize = len(x) >= MIN_VECTORIZED_ROWS and x.shape[1] == booster.num_feature()
    trees = _parse_trees(booster, booster.best_iteration or booster.num_trees()) if should_vectorize else None
    if trees is None:
        return np.asarray(booster.predict(x, raw_score=True, num_threads=1))
    scores, block_count = np.zeros(len(x)), -(-len(x) // BLOCK_ROWS)
    for block, block_scores in zip(np.array_split(x, block_count), np.array_split(scores, block_count), strict=True):
        columns = [np.ascontiguousarray(column) for column in block.T]  # no copy if `x` is column-major
        for root, leaf_values in trees:
            block_scores += leaf_values.take(_find_leaf_indices(root, columns), mode="clip")
    return scores
