"""Time `sepsis audit` on a leaking CSV file: `python -m tests.benchmarks.audit SOURCE [--rows N ...]`."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

TARGET_SECONDS = {100_000: 15, 1_500_000: 120}
TARGET_GB = 3


def write_leaking_table(source, row_count, path):
    """Write whole patients with all 40 variables, filled in both directions and split by row."""
    import numpy as np
    import pandas as pd

    from sepsislib.ingestion.load import load_source
    from sepsislib.splits import sample_patients

    cohort = load_source(source).cohort
    cohort = sample_patients(cohort, int(np.ceil(len(cohort) * row_count / len(cohort.label))))
    table = cohort.values.groupby(cohort.patient).ffill().groupby(cohort.patient).bfill()
    is_test = np.random.default_rng(0).random(len(table)) < 0.25
    keys = pd.DataFrame({"id": cohort.patient, "label": cohort.label * 1, "split": np.where(is_test, "test", "train")})
    keys.join(table).to_csv(path, index=False)


def measure_audit(path):
    """Return (the JSON output, processor seconds, peak GB) of the whole command, with its report."""
    command = [sys.executable, "-c", "import sys; from sepsislib.cli import main; sys.exit(main())", "audit", path]
    command += ["--id", "id", "--time", "ICULOS", "--label", "label", "--split", "split"]
    process = subprocess.Popen([*command, "--json", "--report", path.parent], stdout=subprocess.PIPE)
    output, usage = process.stdout.read(), os.wait4(process.pid, 0)[2]
    peak_gb = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    return json.loads(output), usage.ru_utime + usage.ru_stime, peak_gb


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("source")
    parser.add_argument("--rows", type=int, nargs="+", default=list(TARGET_SECONDS))
    options = parser.parse_args()
    for row_count in options.rows:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "table.csv")
            # A child's peak memory starts at its parent's, so the table is built in another process.
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                pool.submit(write_leaking_table, options.source, row_count, path).result()
            result, seconds, peak_gb = measure_audit(path)
        failed = [name for name, check in result["checks"].items() if check["status"] == "fail"]
        print(
            f"{result['rows']:,} rows: {seconds:.1f} s (target {TARGET_SECONDS.get(row_count)}), {peak_gb:.2f} GB "
            f"(target {TARGET_GB}). Failed: {', '.join(failed)}. {result['summary']}"
        )


if __name__ == "__main__":
    main()
