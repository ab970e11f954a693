"""Time `sepsis predict` on copies of a CLIF, OMOP or MEDS demo: `python -m tests.benchmarks.formats DEMO [COPIES]`.

The target is two DuckDB scans of the files that it reads, plus the scoring time. All times are processor times.
"""

import argparse
import shutil
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd

from sepsislib.ingestion.databases import find_database
from sepsislib.ingestion.pipeline import SourceReader
from sepsislib.models.serialization import load_model
from tests.benchmarks.labelling import measure_process

MAX_SCANS, MAX_GB = 2, 2
ID_EXPRESSIONS = {
    **dict.fromkeys(["patient_id", "hospitalization_id"], "{0} || '.' || $copy || 'c'"),
    **dict.fromkeys(["person_id", "visit_occurrence_id", "visit_detail_id"], "xor({0}::BIGINT, $copy)"),
    "subject_id": "{0} + 100000000::BIGINT * $copy",
}
# CSV cells stay text, because DuckDB misdetects the types of OMOP's sparse columns. That is the faster scan.
SCAN = """
import sys, duckdb
duckdb.execute("SET disabled_optimizers = 'statistics_propagation'")  # otherwise Parquet's metadata gives the maxima
for path in sys.argv[1:]:
    source = "read_parquet(?)" if path.endswith(".parquet") else "read_csv(?, quote = '\\"', all_varchar = true)"
    duckdb.execute(f"SELECT max(COLUMNS(*)) FROM {source}", [path]).fetchall()
"""


def list_files(directory):
    """List the files that `predict` reads."""
    files = find_database(directory).find_files(directory)
    return [path for table, paths in files.items() if not table.is_for_labels for path in paths]


def write_copies(demo, directory, copy_count):
    """Write every patient `copy_count` times under new ids. A CSV table is written uncompressed, as it is published."""
    duckdb.execute("SET enable_progress_bar = false; SET preserve_insertion_order = false; SET memory_limit = '2GB'")
    if (demo / "metadata").exists():
        (directory / "metadata").mkdir()
        shutil.copyfile(demo / "metadata/dataset.json", directory / "metadata/dataset.json")
    for path in list_files(demo):
        is_parquet = path.suffix == ".parquet"
        rows = (
            duckdb.read_parquet(str(path))
            if is_parquet
            else duckdb.read_csv(str(path), all_varchar=True, quotechar='"')
        )
        rows.create("one_copy")
        ids = [f"{ID_EXPRESSIONS[name].format(name)} AS {name}" for name in rows.columns if name in ID_EXPRESSIONS]
        select = f"SELECT * REPLACE ({', '.join(ids)}) FROM one_copy"
        query = (
            " UNION ALL ".join(select.replace("$copy", str(copy)) for copy in range(copy_count))
            if ids
            else "FROM one_copy"
        )
        target = directory / str(path.relative_to(demo)).removesuffix(".gz")
        target.parent.mkdir(parents=True, exist_ok=True)
        (duckdb.sql(query).write_parquet if is_parquet else duckdb.sql(query).write_csv)(str(target))
        duckdb.execute("DROP TABLE one_copy")


def score_demo(demo):
    """Return the risks of one copy, and the seconds that features and trees take once they are compiled."""
    model, [batch] = load_model(None), SourceReader(demo).read_hourly()
    model.predict_risk(batch.stays.take(np.arange(1)))
    start = time.process_time()
    return model.predict_risk(batch.stays), time.process_time() - start


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("demo", type=Path)
    parser.add_argument("copies", type=int, nargs="?", default=30)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryDirectory() as output_directory:
        # A child's peak memory starts at its parent's, so the parent must stay small.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            pool.submit(write_copies, options.demo, Path(directory), options.copies).result()
            expected, copy_seconds = pool.submit(score_demo, options.demo).result()
        output = Path(output_directory, "risks.csv")
        command = [sys.executable, "-c", "import sys; from sepsislib.cli import main; sys.exit(main())", "predict"]
        seconds, memory = measure_process(*command, directory, "--out", output)
        scan_seconds, _ = measure_process(sys.executable, "-c", SCAN, *list_files(Path(directory)))
        risks = pd.read_csv(output)["risk"]
    np.testing.assert_allclose(np.sort(risks), np.sort(np.tile(expected, options.copies)), atol=1e-4)
    scoring_seconds = copy_seconds * options.copies
    print(
        f"{options.demo.name}, {len(risks):,} hours: {seconds:.1f} s, against {MAX_SCANS} x {scan_seconds:.1f} s of "
        f"scan + {scoring_seconds:.1f} s of scoring = {MAX_SCANS * scan_seconds + scoring_seconds:.1f} s. "
        f"{memory:.2f} GB, against {MAX_GB}."
    )


if __name__ == "__main__":
    main()
