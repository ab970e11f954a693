"""Time `sepsis predict` on large made-up exports: `python -m tests.benchmarks.large_exports LAYOUT FORMAT SIZE...`.

`minutes` has SIZE million one-minute rows of seven vital signs, and `sparse` has SIZE stays charted every four hours.
FORMAT is csv or parquet. Rows are in order of time, so that stays are interleaved as in a monitor's own record.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

from sepsislib.execution.worker_pool import WorkerPool
from sepsislib.variables import ROUTINE_VITALS, VARIABLES
from tests.benchmarks.commands import time_command

BEDS = 100
LAYOUTS = {"minutes": (1, 2_500), "sparse": (240, 60)}  # minutes between rows, and rows in a stay


def generate_blocks(layout, stays):
    """Each block is one stay in every bed."""
    (step, rows), random = LAYOUTS[layout], np.random.default_rng(0)
    for first in range(0, stays, BEDS):
        minute = (np.repeat(np.arange(rows), BEDS) + first // BEDS * rows) * step
        columns = {
            "patient_id": np.tile(np.arange(first, first + BEDS), rows),
            "time": np.datetime64("2024-01-01T00:00:00") + minute.astype("timedelta64[m]"),
        }
        for name in ROUTINE_VITALS:
            columns[name] = (VARIABLES[name].normal * random.normal(0.97, 0.01, len(minute))).round(1)
        yield pa.table(columns)


def write_export(path, layout, size):
    stays = size * 1_000_000 // LAYOUTS[layout][1] if layout == "minutes" else size
    schema = next(generate_blocks(layout, BEDS)).schema
    with (csv.CSVWriter if path.suffix == ".csv" else parquet.ParquetWriter)(path, schema) as writer:
        for block in generate_blocks(layout, stays):
            writer.write_table(block)


if __name__ == "__main__":
    layout, extension, *sizes = sys.argv[1:]
    for size in map(int, sizes):
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, f"export.{extension}")
            with WorkerPool(1) as pool:  # a child's peak memory starts at its parent's, so this one stays small
                pool.submit(write_export, path, layout, size).result()
            print(f"{layout}, {size}: {path.stat().st_size / 1e9:.2f} GB of {extension}", flush=True)
            time_command("predict", path, "--out", Path(scratch, "risks.csv"))
