"""`python -m tests.benchmarks`: time each data operation beside its baseline, and check that they agree."""

import argparse
import gc
import os
import shutil
import tempfile
import threading
import time
from pathlib import Path

import pandas as pd
import psutil

from sepsislib.cohort import join
from sepsislib.ingestion.challenge import read_patient_files
from sepsislib.ingestion.load import load_source
from sepsislib.ingestion.pipeline import locate_source
from sepsislib.splits import sample_patients
from tests.benchmarks import work

ROWS = {"read": work.time_reading, "rolling": work.time_rolling, "resamples": work.time_bootstrap}
ROWS["imputation"] = work.time_imputation


def measure(function, clock):
    """(result, seconds, the most memory added in GB)."""
    gc.collect()
    process, finished = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def poll_memory():
        while not finished.wait(0.02):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=poll_memory).start()
    start = clock()
    try:
        return function(), clock() - start, (max(sizes) - sizes[0]) / 1e9
    finally:
        finished.set()


def measure_best(function, comparison):
    earlier = [measure(function, time.perf_counter)[1:] for _ in range(comparison.repeats - 1)]
    result, *last = measure(function, time.perf_counter)
    seconds, memory = zip(*earlier, last, strict=True)
    return result, min(seconds), max(memory)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--data", default="physionet2019")
    parser.add_argument("--sizes", nargs="+", default=["small", "all", "tenfold"], choices=["small", "all", "tenfold"])
    parser.add_argument("--only", nargs="+", default=list(ROWS), choices=list(ROWS))
    options, rows = parser.parse_args(), []
    path, full_cohort = locate_source(options.data), load_source(options.data).cohort
    for size in options.sizes:
        cohort = (
            sample_patients(full_cohort, 1_000)
            if size == "small"
            else join([full_cohort] * (10 if size == "tenfold" else 1))
        )
        directory = Path(tempfile.mkdtemp())
        os.environ["SEPSIS_CACHE"] = str(directory / "cache")
        if "read" in options.only:
            (directory / "files").mkdir()
            patient_ids = set(cohort.patients["patient_id"])
            for name, content in read_patient_files(path):
                for copy in range(len(cohort) // len(patient_ids) * (Path(name).stem in patient_ids)):
                    (directory / "files" / f"{Path(name).stem}{copy or ''}.psv").write_bytes(content)
        for name in options.only:
            for comparison in ROWS[name](cohort, directory / "files"):
                actual, seconds, memory = measure_best(comparison.candidate, comparison)
                expected, baseline, baseline_memory = measure_best(comparison.baseline, comparison)
                seconds, baseline = seconds / comparison.candidate_share, baseline / comparison.baseline_share
                rows.append(
                    {
                        "work": comparison.name,
                        "patients": f"{len(cohort):,}",
                        "ours, s": seconds,
                        "baseline, s": baseline,
                    }
                    | {
                        "times as fast": baseline / seconds,
                        "share timed": f"{comparison.candidate_share:.2g}, {comparison.baseline_share:.2g}",
                    }
                    | {
                        "added GB": f"{memory:.1f}, {baseline_memory:.1f}",
                        "agreement": comparison.compare(actual, expected),
                    }
                )
                print(*rows[-1].values(), sep="\t", flush=True)
                del actual, expected
        shutil.rmtree(directory)
    print(
        pd.DataFrame(rows)
        .sort_values("work", kind="stable")
        .to_markdown(index=False, floatfmt=("", "", ".2f", ".2f", ".1f"))
    )


if __name__ == "__main__":
    main()
