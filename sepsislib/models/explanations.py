"""Explain each hour's risk by decision-path attribution.

Each split on a row's path attributes the change in the tree's expected output to the split's variable. Unlike SHAP,
this costs no more than the prediction, so it scales to every hour of a hospital's data.
"""

from functools import lru_cache, partial, reduce

import numpy as np
import pandas as pd
from scipy import sparse

from sepsislib.cohort import Stays
from sepsislib.features import hours_since, last_value
from sepsislib.models.attribution import get_display_name, get_source_variable
from sepsislib.models.ensemble import Blend, Ensemble, EnsembleMember
from sepsislib.models.extra_inputs import EXTRA_INPUTS
from sepsislib.models.feature_groups import FeatureContext, build_feature_table
from sepsislib.models.monotonic_features import TYPICAL_PRESSURES
from sepsislib.variables import VARIABLES

type RowMask = np.ndarray | slice

ALL_ROWS = slice(None)
MAX_REASONS = 3
MIN_CONTRIBUTION = 0.02  # in log-odds
PARTIAL_SCORES = ("qSOFA", "MEWS", "NEWS", "SOFA")  # hourly records lack some of their inputs
SCORE_INPUTS = {  # a ratio's inputs are in its name
    "SIRS": ["Temp", "HR", "Resp", "PaCO2", "WBC"],
    "qSOFA": ["Resp", "SBP"],
    "MEWS": ["SBP", "HR", "Resp", "Temp"],
    "NEWS": ["Resp", "O2Sat", "FiO2", "Temp", "SBP", "HR"],
    "SOFA": ["MAP", "Platelets", "Bilirubin_total", "Creatinine"],
}


def _compute_leaf_contributions(member: EnsembleMember, variable_index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return contributions of shape (leaves, variables), and the row offset of each tree's first leaf."""
    trees = member.booster.dump_model()["tree_info"]
    offsets = np.cumsum([0, *(tree["num_leaves"] for tree in trees)])
    contributions = np.zeros((offsets[-1], variable_index.max() + 1), np.float32)
    for offset, tree in zip(offsets, trees, strict=False):
        stack = [(tree["tree_structure"], contributions[0] * 0)]
        while stack:
            node, path_sum = stack.pop()
            if "split_feature" not in node:
                contributions[offset + node.get("leaf_index", 0)] = path_sum
                continue
            for child in (node["left_child"], node["right_child"]):
                child_sum, child_value = path_sum.copy(), child.get("internal_value", child.get("leaf_value"))
                child_sum[variable_index[node["split_feature"]]] += child_value - node["internal_value"]
                stack.append((child, child_sum))
    return contributions, offsets[:-1]


class _EnsembleAttribution:
    def __init__(self, ensemble: Ensemble, example: Stays):
        self.groups = ensemble.groups
        columns = build_feature_table(example.take(np.array([0])), self.groups).columns
        variable_index, self.variables = pd.factorize(columns.map(get_source_variable))
        self.members = [member for member in ensemble.members if member.target != "gain"]  # outputs in log-odds only
        self.leaf_contributions = [_compute_leaf_contributions(member, variable_index) for member in self.members]

    def compute_contributions(self, stays: Stays, mask: RowMask) -> pd.DataFrame:
        x = np.ascontiguousarray(build_feature_table(stays, self.groups)[mask])
        total = np.zeros((len(x), len(self.variables)))
        for member, (contributions, offsets) in zip(self.members, self.leaf_contributions, strict=True):
            tree_leaves = np.asarray(member.booster.predict(x, pred_leaf=True, num_threads=1)).reshape(len(x), -1)
            leaves, row_offsets = (tree_leaves + offsets).ravel(), np.arange(len(x) + 1) * len(offsets)
            ones = np.ones(len(leaves), np.float32)
            total += sparse.csr_array((ones, leaves, row_offsets), (len(x), len(contributions))) @ contributions
        return pd.DataFrame(total / len(self.members), columns=self.variables)


class PathExplainer:
    def __init__(self, ensemble: Ensemble | Blend, example: Stays):
        self.components = [(weight, _EnsembleAttribution(part, example)) for weight, part in ensemble.components]
        self.has_scores = any("signs" not in part.groups for _, part in ensemble.components)

    def compute_contributions(
        self, stays: Stays, latest: pd.DataFrame | None = None, mask: RowMask = ALL_ROWS
    ) -> pd.DataFrame:
        """Return each variable's contribution to each hour's log-odds, relative to the mean.

        Given the `latest` values, an imputed pressure's contribution goes to the measured pressures.
        """
        tables = []
        for weight, attribution in self.components:
            tables.append(weight * attribution.compute_contributions(stays, mask))
            if latest is not None and "signs" in attribution.groups:
                _reassign_imputed_pressures(tables[-1], latest)
        return reduce(partial(pd.DataFrame.add, fill_value=0), tables)

    def __call__(self, stays: Stays, mask: np.ndarray | None = None) -> np.ndarray:
        """Return the reasons of every row, or of the rows in `mask`, which must include one of each stay."""
        batches = [(batch, ALL_ROWS if mask is None else mask[rows]) for rows, batch in stays.batches(20_000)]
        return np.concatenate([self._explain_batch(*batch) for batch in batches])

    def _explain_batch(self, stays: Stays, mask: RowMask) -> np.ndarray:
        latest = last_value(stays, stays.values)
        if self.has_scores:  # a score of 0 may mean that none of its inputs was measured
            latest = latest.join(FeatureContext(stays).scores.replace(0, np.nan))
        latest = latest[mask].reset_index(drop=True)
        contributions = self.compute_contributions(stays, latest, mask)
        measured = latest.reindex(columns=contributions.columns, fill_value=0).notna()
        matrix = contributions.where(measured, 0).to_numpy()  # a variable with no value is never a reason
        top = np.argsort(-matrix, axis=1, kind="stable")[:, :MAX_REASONS]
        is_reported, reasons = np.take_along_axis(matrix, top, 1) >= MIN_CONTRIBUTION, np.full(top.shape, "", object)
        ages = hours_since(stays, stays.values).set_axis(stays.values.columns, axis=1)[mask]
        for column, name in enumerate(contributions.columns):
            rows, ranks = np.nonzero(is_reported & (top == column))
            if name in latest:
                age = ages.iloc[rows].filter(SCORE_INPUTS.get(name, name.split("/"))).max(axis=1)
                pairs = zip(latest[name].to_numpy()[rows].round(2).tolist(), age.tolist(), strict=True)
                reasons[rows, ranks] = [_format_reason(name, *pair) for pair in pairs]
            else:
                reasons[rows, ranks] = get_display_name(name)
        return np.array(["; ".join(filter(None, row)) or "nothing raises the risk" for row in reasons], object)


def _reassign_imputed_pressures(contributions: pd.DataFrame, latest: pd.DataFrame) -> None:
    """Distribute, in place, each imputed blood pressure's contribution over the measured ones."""
    pressures = list(TYPICAL_PRESSURES)
    is_measured = latest[pressures].notna()
    reassigned = contributions[pressures].mask(is_measured, 0).sum(axis=1) / is_measured.sum(axis=1).clip(lower=1)
    contributions[pressures] = contributions[pressures].add(reassigned, axis=0)


@lru_cache(100_000)
def _format_reason(name: str, value: float, age_hours: float) -> str:
    """Describe a variable's latest `value`. For a derived score, `age_hours` is the age of its oldest input."""
    unit = VARIABLES[name].unit if name in VARIABLES else ""
    label = ("partial " if name in PARTIAL_SCORES else "") + get_display_name(name)
    if name in EXTRA_INPUTS:
        label, unit = EXTRA_INPUTS[name].display_name, EXTRA_INPUTS[name].unit
    if unit == "0 or 1":
        return label if value else {"Gender": "female sex"}.get(name, f"not {label}")
    quantity = f"{value:g}{'' if unit in ('', 'pH', 'fraction') else ' ' + unit}"
    if unit == "on or off":
        quantity = "on" if value else "off"
    if not age_hours:
        return f"{label} (now {quantity})"
    age = f"{age_hours:.0f} hour{'s' * (age_hours > 1)}"
    is_derived = name in SCORE_INPUTS or "/" in name
    return f"{label} ({quantity}, inputs up to {age} old)" if is_derived else f"{label} ({quantity}, {age} ago)"
