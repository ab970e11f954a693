"""`sepsis folds`: export the benchmark's splits and, optionally, its hourly table for an external model."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd

from sepsislib.benchmark.profiles import select_benchmark_cohort
from sepsislib.cohort import Cohort
from sepsislib.core.errors import InputError
from sepsislib.ingestion.load import load_source
from sepsislib.ingestion.outcomes import MIN_HOSPITAL_STAYS, get_sites
from sepsislib.ingestion.output_files import open_result_file
from sepsislib.ingestion.pipeline import locate_source
from sepsislib.ingestion.report import format_count
from sepsislib.splits import FOLDS, assign_folds


def assign_hospital_folds(cohort: Cohort) -> np.ndarray:
    """Return each patient's zero-based fold, with each hospital in one fold and the cases spread evenly."""
    site, names = pd.factorize(get_sites(cohort), sort=True)
    if len(names) < 2:
        raise InputError(
            f"--by hospital needs two hospitals of at least {MIN_HOSPITAL_STAYS} stays, and the source has one. "
            "Add a `hospital` column, or use --by patient."
        )
    sizes = np.column_stack([np.bincount(site, cohort.septic), np.bincount(site)])  # cases and patients, by hospital
    totals, site_fold = np.zeros((min(FOLDS, len(names)), 2)), np.zeros(len(names), int)
    for index in np.lexsort(-sizes.T[::-1]):  # most cases first
        # A hospital joins the fold with the fewest cases or, if it has none, the one with the fewest patients.
        site_fold[index] = np.lexsort(totals.T[::-1])[0] if sizes[index, 0] else totals[:, 1].argmin()
        totals[site_fold[index]] += sizes[index]
    return site_fold[site]


def build_fold_table(cohort: Cohort, by: str = "patient") -> pd.DataFrame:
    fold = assign_hospital_folds(cohort) if by == "hospital" else assign_folds(cohort)
    return cohort.patients[["patient_id"]].assign(fold=fold + 1, hospital=get_sites(cohort))


def build_hourly_table(cohort: Cohort, fold_table: pd.DataFrame) -> pd.DataFrame:
    """Return every scored hour, with the input values that the benchmark's entries receive."""
    patient_rows = fold_table.iloc[cohort.patient].reset_index(drop=True)
    keys = patient_rows[["patient_id"]].assign(hour=cohort.hour, fold=patient_rows["fold"])
    return pd.concat([keys, cohort.values.drop(columns="ICULOS")], axis=1).assign(SepsisLabel=cohort.label.astype(int))


def _check_output_paths(paths: Sequence[Path], source: Path | None) -> None:
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError(f"--out and --hours are the same file, {paths[0]}. Give two different paths.")
    for path in paths:
        if source and source.is_dir() and path.resolve().is_relative_to(source.resolve()):
            raise InputError(f"{path} is in the source {source} and could be read as input. Give a path outside it.")


def write_folds(
    data: str,
    output_path: Path,
    hourly_path: Path | None = None,
    profile: str = "standard",
    mapping: Path | None = None,
    onsets: Path | None = None,
    note: Callable[[str], None] = print,
    by: str = "patient",
) -> None:
    """Write the fold table and, if `hourly_path` is given, the hourly table. Never overwrite `mapping` or `onsets`."""
    source_path = locate_source(data)
    paths = [output_path, *([hourly_path] if hourly_path else [])]
    _check_output_paths(paths, source_path)
    with ExitStack() as stack:
        writers = [stack.enter_context(open_result_file(path, [source_path, mapping, onsets])) for path in paths]
        source = load_source(data, mapping, onsets)
        cohort = select_benchmark_cohort(source.cohort, profile)
        writers[0](fold_table := build_fold_table(cohort, by))
        if hourly_path:
            writers[1](build_hourly_table(cohort, fold_table))
    patient_noun = "simulated patients" if source.simulated else "patients"
    note(
        f"{len(cohort):,} {patient_noun}, {cohort.septic.sum():,} of them septic, in {fold_table['fold'].max()} folds."
    )
    if by == "hospital":
        for fold, rows in fold_table.assign(septic=cohort.septic).groupby("fold"):
            hospitals = format_count(rows["hospital"].nunique(), "hospital")
            note(f"Fold {fold}: {hospitals}, {len(rows):,} patients, {rows['septic'].sum():,} septic.")
        note("These are not the benchmark's folds. Score predictions made with them using `sepsis evaluate`.")
    note(f"Score each of their {len(cohort.label):,} hours with a model that was trained on the other folds.")
