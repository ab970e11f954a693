"""Time `sepsis label` beside one DuckDB scan of the same files: `python -m tests.benchmarks.labelling DEMO [COPIES]`.

DEMO is the folder of any of the three demos. The target is for 30 copies of MIMIC-IV's.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import duckdb
import pandas as pd

from sepsislib.ingestion.databases import find_database

MAX_SCANS, MAX_GB = 1.15, 4
ID_COLUMNS = [
    "subject_id",
    "hadm_id",
    "stay_id",
    "icustay_id",
    "specimen_id",
    "patientunitstayid",
    "patienthealthsystemstayid",
]
# Each column is parsed in the type that DuckDB finds for it, and then only compared.
SCAN = """
import sys, duckdb
for path in sys.argv[1:]:
    duckdb.execute("SELECT max(COLUMNS(*)) FROM read_csv(?, quote = '\\"', escape = '\\"')", [path]).fetchall()
"""


def copy_database(source, directory, copies):
    """The tables that we read, as .csv.gz, with every patient repeated under new ids."""
    duckdb.execute("SET enable_progress_bar = false")
    for [path] in find_database(source).find_files(source).values():
        rows = duckdb.read_csv(str(path), all_varchar=True, quotechar='"', escapechar='"')
        rows.create("one_copy")
        names = [name.lower() for name in rows.columns]
        renamed = [f"{name}::BIGINT + 100000000::BIGINT * $copy AS {name}" for name in ID_COLUMNS if name in names]
        renamed += ["uniquepid || '-' || $copy AS uniquepid"] * ("uniquepid" in names)
        select = f"SELECT * REPLACE ({', '.join(renamed)}) FROM one_copy"
        copied = " UNION ALL ".join(select.replace("$copy", str(copy)) for copy in range(copies))
        target = directory / path.relative_to(source).with_name(f"{path.name.partition('.')[0]}.csv.gz")
        target.parent.mkdir(exist_ok=True)
        duckdb.sql(copied).write_csv(str(target))
        duckdb.execute("DROP TABLE one_copy")


def measure_process(*command):
    """(processor seconds, peak GB) of a whole process."""
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)


def compare(demo, directory, copies, repeats):
    label = [sys.executable, "-c", "import sys; from sepsislib.cli import main; sys.exit(main())", "label"]
    files = [path for [path] in find_database(directory).find_files(directory).values()]
    with tempfile.TemporaryDirectory() as scratch:
        one, many = Path(scratch, "one.csv"), Path(scratch, "many.csv")
        measure_process(*label, demo, "--out", one)
        runs = [
            (*measure_process(*label, directory, "--out", many), *measure_process(sys.executable, "-c", SCAN, *files))
            for _ in range(repeats)
        ]
        expected = pd.concat([pd.read_csv(one, index_col="stay_id")] * copies, ignore_index=True)
        pd.testing.assert_frame_equal(pd.read_csv(many).drop(columns="stay_id"), expected)
    costs = pd.DataFrame(runs, columns=["label, s", "label, GB", "scan, s", "scan, GB"])
    scans, memory = costs["label, s"].min() / costs["scan, s"].min(), costs["label, GB"].max()
    print(costs.round(2).to_markdown(index=False))
    print(f"{len(expected):,} stays: {scans:.2f} scans (target {MAX_SCANS}), {memory:.2f} GB (target {MAX_GB}).")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("demo", type=Path)
    parser.add_argument("copies", type=int, nargs="?", default=30)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        with ProcessPoolExecutor(
            1, get_context("spawn")
        ) as pool:  # a child's peak memory starts at its parent's, so this one stays small
            pool.submit(copy_database, options.demo, Path(directory), options.copies).result()
        compare(options.demo, Path(directory), options.copies, options.repeats)


if __name__ == "__main__":
    main()
