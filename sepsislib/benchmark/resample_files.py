"""Store each entry's resampled metrics in the run directory, so a new model can be paired without retraining."""

import json
from collections.abc import Collection
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import numpy as np
import pandas as pd
import pyarrow
from pyarrow import parquet

from sepsislib.benchmark.profiles import build_stay_keys, hash_lines, normalize_ids
from sepsislib.cohort import Cohort
from sepsislib.core.errors import InputError
from sepsislib.core.files import write_atomically
from sepsislib.metrics.bootstrap import draw_patient_weights
from sepsislib.splits import assign_folds

RESAMPLES_DIRECTORY = "resamples"
FORMAT_VERSION = 2
# Format 1's `cv` ranked all folds together and resampled patients only. Format 2 keeps that method under this name,
# so that its entries pair with older ones.
POOLED = "cv_pooled"

Draws = dict[str, pd.DataFrame]  # by split: one column per metric; row 0 is the estimate, the rest are resamples


class PairingError(InputError):
    """Two results differ in patients or resamples, so their paired difference is undefined."""


@dataclass(frozen=True)
class ResampleBasis:
    """The cohort and resamples behind stored metrics. String fields other than `profile` are cohort-wide digests."""

    profile: str
    patients: int
    ids: str
    stays: str
    order: str
    folds: str
    resamples: int
    random_numbers: str

    def find_mismatch(self, stored: ResampleBasis) -> str | None:
        """Describe the first field of `stored` that prevents pairing, or return None."""
        causes = {
            "patients": f"it has {stored.patients:,} patients, expected {self.patients:,}",
            "ids": "its patient ids differ",
            "stays": "its patients' hours or labels differ",
            "order": "its patient order differs, so its resamples contain other patients",
            "folds": "its patients' hospitals differ, and therefore its folds",
            "resamples": f"it has {stored.resamples:,} resamples, expected {self.resamples:,}",
            "random_numbers": "its resamples come from a NumPy version with a different random sequence",
        }
        suffix = f" (its profile is {stored.profile}, not {self.profile})" if stored.profile != self.profile else ""
        mismatches = (name for name in causes if getattr(self, name) != getattr(stored, name))
        return next((causes[name] + suffix for name in mismatches), None)


class StoredDraws(NamedTuple):
    model: str
    basis: ResampleBasis
    table: pd.DataFrame
    is_deterministic: bool  # the entry's fitting function takes no seed


def select_cv_key(entries: Collection[Draws]) -> str:
    """Return the key of the newest cross-validation method that all of `entries` have."""
    return "cv" if all("cv" in draws for draws in entries) else POOLED


def get_resample_path(run_directory: Path, model: str) -> Path:
    return run_directory / RESAMPLES_DIRECTORY / f"{quote(model, safe='')}.parquet"


def read_resample_file(path: Path) -> StoredDraws:
    try:
        table = parquet.read_table(path)
        metadata = json.loads(table.schema.metadata[b"sepsislib"])
        if (version := metadata["format_version"]) in (1, FORMAT_VERSION):
            rows = table.to_pandas().replace({"split": {"cv": POOLED}}) if version == 1 else table.to_pandas()
            basis = ResampleBasis(**metadata["basis"])
            return StoredDraws(metadata["model"], basis, rows, metadata.get("is_deterministic", False))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is corrupt or was not written by sepsislib. Rerun its notebook.") from error
    raise InputError(f"{path} has format_version {version}, expected {FORMAT_VERSION}. Upgrade sepsislib.")


def read_resample_files(run_directory: Path) -> list[StoredDraws]:
    return [read_resample_file(path) for path in sorted((run_directory / RESAMPLES_DIRECTORY).glob("[!.]*.parquet"))]


class ResampleStore:
    """Write resampled metrics for one cohort, and read only those with a matching basis."""

    def __init__(self, cohort: Cohort, profile: str, resamples: int):
        stay_keys = build_stay_keys(cohort)
        self.basis = ResampleBasis(
            profile=profile,
            patients=len(cohort),
            ids=hash_lines(sorted(normalize_ids(cohort.patients["patient_id"]))),
            stays=hash_lines(sorted(stay_keys)),
            order=hash_lines(stay_keys),
            folds=hash_lines([*assign_folds(cohort), *cohort.patients["hospital"].factorize(sort=True)[0]]),
            resamples=resamples,
            random_numbers=hash_lines(draw_patient_weights(len(cohort), 1)[:, 1].astype(int)),
        )
        # The resample weights are reproducible, so in a small cohort the metrics could be solved for single stays.
        # Files therefore store resamples in a permutation that can be derived only from the data.
        secret = hash_lines(["the order of the resamples", *stay_keys])
        self._storage_order = np.array([0, *sorted(range(1, resamples + 1), key=lambda row: hash_lines([secret, row]))])

    def write_draws(self, run_directory: Path, model: str, draws: Draws, is_deterministic: bool = False) -> None:
        table = pd.concat(frame.iloc[self._storage_order].assign(split=split) for split, frame in draws.items())
        metrics = [name for name in table if name != "split"]
        metadata = {"format_version": FORMAT_VERSION, "model": model, "basis": asdict(self.basis)}
        metadata["is_deterministic"] = is_deterministic
        table = pyarrow.Table.from_pandas(table.astype(dict.fromkeys(metrics, np.float32)), preserve_index=False)
        with write_atomically(get_resample_path(run_directory, model)) as temporary_path:
            parquet.write_table(
                table.replace_schema_metadata({"sepsislib": json.dumps(metadata)}),
                temporary_path,
                compression="zstd",
                use_dictionary=["split"],
                use_byte_stream_split=metrics,
            )

    def decode_draws(self, stored: StoredDraws) -> Draws:
        if cause := self.basis.find_mismatch(stored.basis):
            raise PairingError(cause)
        inverse_order = np.argsort(self._storage_order)
        return {
            str(split): rows.drop(columns="split").iloc[inverse_order].astype(float).reset_index(drop=True)
            for split, rows in stored.table.groupby("split", sort=False)
        }

    def find_entries(self, *run_directories: Path) -> dict[str, StoredDraws]:
        """Return the entries that pair with the cohort, by model. For a duplicate name, the first directory wins."""
        entries = {entry.model: entry for run in reversed(run_directories) for entry in read_resample_files(run)}
        return {model: entry for model, entry in sorted(entries.items()) if not self.basis.find_mismatch(entry.basis)}
