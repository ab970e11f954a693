"""Export cross-validated hourly risks, and recompute the published metrics from them."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote, unquote

import numpy as np
import pandas as pd

from sepsislib.benchmark.cross_validation import score_predictions
from sepsislib.benchmark.profiles import normalize_ids, select_benchmark_cohort
from sepsislib.benchmark.resample_files import PairingError, ResampleStore, read_resample_files
from sepsislib.cohort import Cohort
from sepsislib.core.errors import InputError
from sepsislib.core.files import write_atomically
from sepsislib.splits import assign_folds

RISKS_DIRECTORY = "risks"
MIN_ROUNDED_LEVELS = 100_000  # fewer distinct risks compress well enough, and rounding would change their metrics more
PARQUET_OPTIONS = {
    "compression": "zstd",
    "compression_level": 9,
    "use_dictionary": ["patient_id", "fold", "alarm"],
    "column_encoding": {"hour": "DELTA_BINARY_PACKED", "risk": "BYTE_STREAM_SPLIT"},
    "max_rows_per_page": 1_000_000,
}


def _round_risks(risk: np.ndarray) -> np.ndarray:
    """Round to about 0.0005, keeping 4 to 9 significant bits. No metric on the Challenge changes by 0.0005."""
    mantissa, exponent = np.frexp(risk)
    bits = np.clip(exponent + 11, 4, 9)
    return np.ldexp(np.round(np.ldexp(mantissa, bits)), exponent - bits).astype(np.float32)


def write_risks(run_directory: Path, model: str, cohort: Cohort, predictions: pd.DataFrame) -> None:
    """Write patient-level rows. The caller must check that the data are open."""
    risk = predictions["risk"].to_numpy(np.float32)
    columns = {
        "patient_id": cohort.patients["patient_id"].array.take(cohort.patient),
        "hour": cohort.hour.astype(np.int32),
        "fold": (assign_folds(cohort)[cohort.patient] + 1).astype(np.int8),
        "risk": _round_risks(risk) if len(pd.unique(risk)) >= MIN_ROUNDED_LEVELS else risk,
        "alarm": predictions["alarm"].to_numpy(np.int8),
    }
    with write_atomically(run_directory / RISKS_DIRECTORY / f"{quote(model, safe='')}.parquet") as path:
        pd.DataFrame(columns).to_parquet(path, index=False, row_group_size=len(cohort.hour), **PARQUET_OPTIONS)


def read_risks(path: Path, cohort: Cohort) -> pd.DataFrame:
    """Return a risk file, whose rows must be those of `cohort`."""
    try:
        table = pd.read_parquet(path, columns=["patient_id", "hour", "risk", "alarm"])
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is corrupt or was not written by sepsislib. Rerun its notebook.") from error
    expected_ids = normalize_ids(cohort.patients["patient_id"]).tolist()
    if not (
        np.array_equal(table["hour"], cohort.hour)
        and normalize_ids(table["patient_id"].iloc[cohort.starts[:-1]]).tolist() == expected_ids
    ):
        raise InputError(f"{path} does not have one row per hour of the run's patients, in order. Rerun its notebook.")
    return table.astype({"risk": float})


def recompute_draws(run_directory: Path, cohort: Cohort) -> dict[str, pd.DataFrame]:
    """Score each risk file of a run against the labels of `cohort`, the source's, and return the draws by model.

    `summarize_draws` of a model's draws is its `cv` row of benchmark.csv, by the method of the release that wrote it.
    The noise control of a paper's model has the key `<model>_noise`.
    """
    paths = sorted((run_directory / RISKS_DIRECTORY).glob("[!.]*.parquet"))
    if not paths or not (entries := read_resample_files(run_directory)):
        return {}
    pooled_models = {entry.model for entry in entries if "cv" not in set(entry.table["split"])}
    basis = entries[0].basis
    cohort = select_benchmark_cohort(cohort.without_measurements(), basis.profile)
    if cause := ResampleStore(cohort, basis.profile, basis.resamples).basis.find_mismatch(basis):
        raise PairingError(f"The source is not that of {run_directory} because {cause}. Pass the run's --data.")

    def score_file(path: Path) -> pd.DataFrame:
        return score_predictions(cohort, read_risks(path, cohort), basis.resamples, unquote(path.stem) in pooled_models)

    with ThreadPoolExecutor(2) as pool:  # NumPy releases the GIL
        return dict(zip((unquote(path.stem) for path in paths), pool.map(score_file, paths), strict=True))
