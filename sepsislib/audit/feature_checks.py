"""Checks for a single feature that reveals the label, or when the record ends."""

import numpy as np
import pandas as pd
import scipy

from sepsislib.audit.checks import Check, format_columns
from sepsislib.audit.panel import Panel
from sepsislib.metrics.ranking import compute_auroc

MIN_CLASS_PATIENTS, MIN_RECORD_COUNT = 10, 30
BIN_COUNT = 32
MAX_FEATURE_AUROC = 0.9
MIN_MARKED_CASE_SHARE, MAX_MARKED_CONTROL_SHARE = 0.2, 0.002
MAX_RANK_CORRELATION = 0.6
FINAL_ROW_COUNTS = (1, 3, 10)


def _assign_bins(values: np.ndarray) -> np.ndarray:
    """Return a bin per distinct value if there are few, or else per quantile. NaN has the last bin."""
    known = values[~np.isnan(values)]
    edges = np.unique(known)
    if len(edges) > BIN_COUNT:
        edges = np.unique(np.quantile(known, np.linspace(0, 1, BIN_COUNT + 1), method="lower"))
    return np.searchsorted(edges, values)


def compute_univariate_auroc(values: np.ndarray, panel: Panel) -> float:
    """Return the AUROC of `values` in either direction or, if higher, of their cross-validated bin prevalence."""
    bins, score = _assign_bins(values), np.empty(len(panel))
    fold = np.argsort(np.argsort(panel.is_case, kind="stable"))[panel.patient] % 2
    for is_held_out in (fold == 0, fold == 1):
        positives, totals = (
            np.bincount(bins[~is_held_out], weights, bins.max() + 1) for weights in (panel.label[~is_held_out], None)
        )
        score[is_held_out] = ((positives + panel.label.mean()) / (totals + 1))[bins[is_held_out]]
    monotonic = compute_auroc(panel.label, np.nan_to_num(values, nan=-np.inf))
    return max(compute_auroc(panel.label, score), monotonic, 1 - monotonic)


def _measure_marked_cases(values: np.ndarray, panel: Panel) -> float:
    """Return the largest share of cases with a value, or a tail of values, that almost no control has.

    This finds a treatment or a diagnosis code that only some cases have, which leaves the AUROC moderate.
    """
    case_count, control_count = int(panel.is_case.sum()), int((~panel.is_case).sum())
    allowed_count = int(MAX_MARKED_CONTROL_SHARE * control_count)
    markers = [np.logical_or.reduceat(mask, panel.first_rows) for mask in (np.isnan(values), ~np.isnan(values))]
    for signed in (values, -values):
        maximum = np.fmax.reduceat(np.nan_to_num(signed, nan=-np.inf), panel.first_rows)
        markers.append(maximum > np.sort(maximum[~panel.is_case])[-1 - allowed_count])
    shares = [0.0]
    for is_marked in markers:
        marked_cases, marked_controls = (int(is_marked[group].sum()) for group in (panel.is_case, ~panel.is_case))
        if marked_controls <= allowed_count and marked_cases >= MIN_MARKED_CASE_SHARE * case_count:
            p_value = scipy.stats.hypergeom.sf(marked_cases - 1, len(is_marked), case_count, is_marked.sum())
            shares.append(marked_cases / case_count if p_value < 1e-6 else 0.0)
    return max(shares)


def _has_both_classes(panel: Panel) -> bool:
    return bool(min(panel.is_case.sum(), (~panel.is_case).sum()) >= MIN_CLASS_PATIENTS)


def _report_features(findings: dict[str, tuple[float, str]], subject: str) -> Check:
    """`findings` has a (size, description) per feature at fault."""
    names = sorted(findings, key=lambda name: -findings[name][0])
    size, description = findings[names[0]]
    others = f" So {'does' if len(names) == 2 else 'do'} {format_columns(names[1:])}." if names[1:] else ""
    return Check("fail", f"{names[0]} reveals {subject}: {description}.{others}", size, tuple(names))


def check_label_in_feature(panel: Panel) -> Check:
    if panel.features.empty or panel.is_case.sum() < MIN_CLASS_PATIENTS or panel.label.all():
        return Check("not_checked", f"The check needs a feature, {MIN_CLASS_PATIENTS} cases and negative rows.")
    aurocs = {str(name): compute_univariate_auroc(values.to_numpy(), panel) for name, values in panel.features.items()}
    findings = {
        name: (value, f"alone it has an AUROC of {value:.3f}")
        for name, value in aurocs.items()
        if value > MAX_FEATURE_AUROC
    }
    if _has_both_classes(panel):
        # At times that few controls reach, any counter would mark the cases.
        time_limit = np.quantile(panel.elapsed_time[~panel.is_case[panel.patient]], 0.9)
        is_early = panel.elapsed_time <= time_limit
        for name in aurocs.keys() - findings.keys():
            values = panel.features[name].to_numpy()
            last_early_row = np.maximum.accumulate(np.where(is_early | (panel.position == 0), np.arange(len(panel)), 0))
            if share := _measure_marked_cases(values[last_early_row], panel):
                findings[name] = share, f"{share:.0%} of cases have a value of it that almost no control has"
    if findings:
        return _report_features(dict(sorted(findings.items())), "the label")
    strongest = max(aurocs, key=aurocs.__getitem__)
    evidence = f"The strongest single feature, {strongest}, has an AUROC of {aurocs[strongest]:.3f}."
    return Check("pass", evidence, aurocs[strongest])


def _rank_within_position(table: pd.DataFrame, position: np.ndarray) -> pd.DataFrame:
    """Return ranks from -0.5 to 0.5 among the rows at the same position in their record. NaN ranks at 0."""
    groups = table.groupby(position)
    return ((groups.rank() - 0.5) / groups.transform("count") - 0.5).fillna(0)


def check_record_end_in_feature(panel: Panel) -> Check:
    """Compare records of the same age, and of controls if possible: a case's record may end at its outcome."""
    if (~panel.is_case).sum() >= MIN_RECORD_COUNT:
        panel = panel.select_rows(~panel.is_case[panel.patient])
    is_common = np.bincount(panel.position)[panel.position] >= MIN_RECORD_COUNT
    position, remaining_rows = panel.position[is_common], panel.remaining_rows[is_common]
    typical_length_count = np.bincount(panel.lengths).max()
    if panel.features.empty or panel.patient_count - typical_length_count < MIN_RECORD_COUNT:
        return Check("not_checked", f"The check needs a feature, and {MIN_RECORD_COUNT} records of different lengths.")
    remaining_rank = _rank_within_position(pd.DataFrame({"rows": remaining_rows}), position)["rows"].to_numpy()
    findings, correlations = {}, {}
    for name, column in _rank_within_position(panel.features[is_common], position).items():
        rank, name = column.to_numpy(), str(name)
        norm = np.linalg.norm(rank) * np.linalg.norm(remaining_rank)
        correlations[name] = correlation = float(abs(rank @ remaining_rank) / norm) if norm else 0.0
        if correlation > MAX_RANK_CORRELATION:
            findings[name] = correlation, f"its rank correlation with the number of remaining rows is {correlation:.2f}"
        for row_count in FINAL_ROW_COUNTS:
            if (value := 0.5 + abs(compute_auroc(remaining_rows < row_count, rank) - 0.5)) > MAX_FEATURE_AUROC:
                final_rows = "row" if row_count == 1 else f"{row_count} rows"
                findings.setdefault(name, (value, f"it identifies the last {final_rows} with an AUROC of {value:.2f}"))
    if findings:
        return _report_features(findings, "when a record ends")
    strongest = max(correlations, key=correlations.__getitem__)
    evidence = f"The largest rank correlation with the remaining rows is {correlations[strongest]:.2f}, in {strongest}."
    return Check("pass", evidence, correlations[strongest])
