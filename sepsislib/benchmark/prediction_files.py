"""Store the test predictions of a paper's own protocol, from which its published AUROC can be recomputed."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from sepsislib.core.files import write_atomically

PREDICTIONS_DIRECTORY = "predictions"
PERCENTILE_DECIMALS = 1  # 1,001 levels compress to about one byte a row, and keep the AUROC to four decimals

type FitColumns = tuple[np.ndarray, np.ndarray, np.ndarray]  # label, score and patient, as in `protocols.Predictions`


def write_predictions(run_directory: Path, name: str, fits: Sequence[FitColumns]) -> None:
    """Write one row per fit and test example, with the score as a percentile. The data must be open."""
    tables = []
    for index, (label, score, patient) in enumerate(fits):
        percentile = (100 * pd.Series(score).rank(pct=True)).round(PERCENTILE_DECIMALS).to_numpy(np.float32)
        columns = {"fit": index, "patient": patient, "label": np.asarray(label, bool), "percentile": percentile}
        tables.append(pd.DataFrame(columns))
    with write_atomically(run_directory / PREDICTIONS_DIRECTORY / f"{name}.parquet") as path:
        pd.concat(tables).to_parquet(path, index=False, compression="zstd")


def read_predictions(run_directory: Path, name: str) -> list[FitColumns]:
    table = pd.read_parquet(run_directory / PREDICTIONS_DIRECTORY / f"{name}.parquet")
    return [
        (rows["label"].to_numpy(), rows["percentile"].to_numpy(), rows["patient"].to_numpy())
        for _, rows in table.groupby("fit")
    ]
