"""Checks for patients, copies and synthetic rows that cross the split."""

import numpy as np
import pandas as pd

from sepsislib.audit.checks import Check, format_columns
from sepsislib.audit.matching import (
    compute_surprisal,
    compute_surprisal_threshold,
    drop_row_counters,
    find_distinctive_rows,
    find_shared_keys,
    hash_rows,
)
from sepsislib.audit.panel import Panel, is_static
from sepsislib.splits import SEED

MIN_AFFECTED_SHARE = 0.01  # of test rows or patients, for a match that could be a coincidence
MIN_AFFECTED_COUNT = 3
WINDOW_ROWS = 4
MIN_IDENTIFYING_VALUES = 20  # distinct values of a static feature that can help to identify a patient
QUERY_ROWS, NEIGHBOUR_COUNT, MAX_CANDIDATE_ROWS = 200, 30, 100_000
MIN_QUERY_ROWS, MIN_VARYING_FEATURES = 20, 3
MIN_SYNTHETIC_SHARE = 0.05
MAX_OVERSAMPLED_SHARE = 0.75  # of all rows, in the class that was oversampled
NO_FEATURES = Check("not_checked", "The table has no feature columns.")


def _get_test_mask(panel: Panel) -> np.ndarray:
    """Without a split, any row could become a test row."""
    return np.ones(len(panel), bool) if panel.is_test is None else panel.is_test


def _is_substantial(is_affected: np.ndarray) -> bool:
    return bool(is_affected.sum() >= max(MIN_AFFECTED_COUNT, MIN_AFFECTED_SHARE * len(is_affected)))


def check_patient_overlap(panel: Panel) -> Check:
    if panel.partition is None or panel.is_test is None:
        return Check("not_checked", "No split column was given.")
    is_shared = find_shared_keys(panel.patient, panel.partition)
    if not is_shared.any():
        return Check("pass", f"Each of the {panel.patient_count:,} ids is in one partition.", 0.0)
    shared_count, test_share = int(is_shared[panel.first_rows].sum()), float(is_shared[panel.is_test].mean())
    evidence = (
        f"{shared_count:,} of {panel.patient_count:,} patients have rows in more than one partition. "
        f"They hold {test_share:.1%} of the test rows."
    )
    return Check("fail", evidence, shared_count / panel.patient_count)


def _find_shared_sequences(panel: Panel, groups: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return (patients with a window of rows that recurs under another id and group, whether any window could)."""
    features = drop_row_counters(panel.features)
    if features.empty:
        return np.zeros(panel.patient_count, bool), False
    hashes, surprisal = hash_rows(features), compute_surprisal(features, changes_only=True)
    window_hashes = hash_rows(pd.DataFrame({lag: np.roll(hashes, lag) for lag in range(WINDOW_ROWS)}))
    window_surprisal = sum(np.roll(surprisal, lag) for lag in range(WINDOW_ROWS))
    is_usable = (panel.position >= WINDOW_ROWS - 1) & (window_surprisal > compute_surprisal_threshold(len(panel)))
    keys, patient = window_hashes[is_usable], panel.patient[is_usable]
    is_shared = find_shared_keys(keys, groups[is_usable]) & find_shared_keys(keys, patient)
    return np.bincount(patient, is_shared, panel.patient_count) > 0, bool(is_usable.any())


def _find_shared_attributes(panel: Panel, groups: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Return (patients whose static features all recur in another group, the features that identify them).

    The matches count only if they are over three times as many as remain after permuting any one identifying feature.
    """
    attributes = pd.DataFrame(
        {
            name: np.fmax.reduceat(values.to_numpy(), panel.first_rows)
            for name, values in panel.features.items()
            if is_static(values.to_numpy(), panel)
        }
    )
    identifying = [name for name in attributes if attributes[name].nunique() >= MIN_IDENTIFYING_VALUES]
    no_match = np.zeros(panel.patient_count, bool)
    if len(identifying) < 2 or panel.lengths.max() == 1:
        return no_match, []
    is_complete = (attributes[identifying].notna().sum(axis=1) >= 2).to_numpy()

    def find_matches(table: pd.DataFrame) -> np.ndarray:
        return find_shared_keys(hash_rows(table), groups[panel.first_rows]) & is_complete

    random, is_matched = np.random.default_rng(SEED), find_matches(attributes)
    chance_count = max(
        find_matches(attributes.assign(**{name: random.permutation(attributes[name])})).sum() for name in identifying
    )
    return (is_matched if is_matched.sum() > 3 * chance_count + 15 else no_match), identifying


def check_duplicate_patients(panel: Panel) -> Check:
    panel = panel.select_rows(panel.is_new_time)
    groups = panel.patient if panel.partition is None else panel.partition
    has_shared_sequence, has_sequences = _find_shared_sequences(panel, groups)
    has_shared_attributes, identifying = _find_shared_attributes(panel, groups)
    if not has_sequences and not identifying:
        return Check("not_checked", "The features are too few or too coarse to recognize a patient by.")
    is_test_patient = np.logical_or.reduceat(_get_test_mask(panel), panel.first_rows)
    subject, location = ("ids", "") if panel.partition is None else ("test ids", " in another partition")
    for is_duplicate, shared in (
        (has_shared_sequence[is_test_patient], f"{WINDOW_ROWS} consecutive rows of values"),
        (has_shared_attributes[is_test_patient], f"every static feature ({format_columns(identifying or [''])})"),
    ):
        if _is_substantial(is_duplicate):
            evidence = (
                f"{is_duplicate.sum():,} of {len(is_duplicate):,} {subject} share {shared} with another id{location}, "
                "which is more than chance explains."
            )
            return Check("fail", evidence, float(is_duplicate.mean()))
    is_duplicate = (has_shared_sequence | has_shared_attributes)[is_test_patient]
    evidence = f"{is_duplicate.sum():,} of {len(is_duplicate):,} {subject} match another id{location}."
    return Check("pass", evidence, float(is_duplicate.mean()))


def check_duplicate_rows(panel: Panel) -> Check:
    """Copies within the training partition are legitimate oversampling, so only test rows count."""
    features = drop_row_counters(panel.features)
    if features.empty:
        return NO_FEATURES
    hashes = hash_rows(pd.DataFrame({"features": hash_rows(features), "label": panel.label}))
    is_copy = pd.DataFrame({"hash": hashes, "patient": panel.patient, "time": panel.time}).duplicated(keep=False)
    is_distinctive = find_distinctive_rows(features)
    is_copy = is_copy.to_numpy() | find_shared_keys(hashes, panel.patient) & is_distinctive
    is_test = _get_test_mask(panel)
    is_copy, label = is_copy[is_test], panel.label[is_test]
    subject = "rows" if panel.partition is None else "test rows"
    evidence = f"{is_copy.sum():,} of {len(is_copy):,} {subject} have an exact copy"
    if _is_substantial(is_copy) or _is_substantial(is_copy[label]) and is_copy[label].mean() >= 0.1:
        evidence += f", including {is_copy[label].sum():,} of the {label.sum():,} positive ones."
        return Check("fail", evidence, float(is_copy.mean()))
    return Check("pass", f"{evidence}.", float(is_copy.mean()))


def _measure_blended_share(features: np.ndarray, is_query: np.ndarray) -> float:
    """Return the share of the query rows that lie on a line between two of their nearest neighbours."""
    random = np.random.default_rng(SEED)
    queries = features[random.permutation(np.flatnonzero(is_query))[:QUERY_ROWS]]
    squared_norms, blended_count = np.einsum("ij,ij->i", features, features), 0
    neighbour_count = min(NEIGHBOUR_COUNT, len(features) - 1)
    for query, products in zip(queries, queries @ features.T, strict=True):
        nearest = np.argpartition(squared_norms - 2 * products, neighbour_count)[:neighbour_count]
        offsets = features[nearest].astype(np.float64) - query
        offsets = offsets[(offsets != 0).sum(axis=1) >= MIN_VARYING_FEATURES]
        directions = offsets / np.linalg.norm(offsets, axis=1, keepdims=True)
        blended_count += (directions @ directions.T < -0.9995).any()
    return float(blended_count / len(queries))


def check_synthetic_rows(panel: Panel) -> Check:
    """SMOTE puts each new row between two real ones of one class. The other class gives the rate without SMOTE."""
    is_test, shares = _get_test_mask(panel), {}
    if panel.features.shape[1] < MIN_VARYING_FEATURES:
        return Check("not_checked", f"The check needs {MIN_VARYING_FEATURES} features.")
    for name, is_member in (("positive", panel.label), ("negative", ~panel.label)):
        rows = np.flatnonzero(is_member)[:MAX_CANDIDATE_ROWS]  # whole patients, so that neighbours stay together
        if is_test[rows].sum() < MIN_QUERY_ROWS:
            return Check("not_checked", f"The check needs {MIN_QUERY_ROWS} {name} test rows.")
        features = drop_row_counters(panel.features.iloc[rows]).astype(np.float64)
        standardized = ((features - features.mean()) / features.std().replace(0, np.nan)).fillna(0).to_numpy(np.float32)
        shares[name] = _measure_blended_share(standardized, is_test[rows])
    subject = "rows" if panel.partition is None else "test rows"
    evidence = (
        f"In a sample of {subject}, {shares['positive']:.0%} of the positive and {shares['negative']:.0%} of the "
        "negative ones lie on a line between two other rows of their class."
    )
    # The rows of a large majority class lie closer together, so more of them are collinear by chance.
    class_shares = {"positive": panel.label.mean(), "negative": 1 - panel.label.mean()}
    lower, higher = sorted(shares, key=shares.__getitem__)
    is_synthetic = (
        class_shares[higher] <= MAX_OVERSAMPLED_SHARE and shares[higher] > 3 * shares[lower] + MIN_SYNTHETIC_SHARE
    )
    return Check("fail" if is_synthetic else "pass", evidence, shares[higher])
