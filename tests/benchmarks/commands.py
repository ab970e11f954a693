"""Time predict, evaluate or train: `python -m tests.benchmarks.commands NAME DATA COPIES... [--beside CHECKOUT]`."""

import argparse
import hashlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from sepsislib.execution.worker_pool import WorkerPool
from sepsislib.ingestion.challenge import read_patient_files

ROOT = Path(__file__).parents[2]


def copy_challenge_files(source, directory, copies):
    """No copies means one patient."""
    for name, content in read_patient_files(source):
        for copy in range(max(copies, 1)):
            (directory / f"{Path(name).stem}-{copy}.psv").write_bytes(content)
        if not copies:
            return


def hash_path(path):
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]


def time_command(command, *arguments, code=ROOT, cores=None):
    """Run a command from the checkout `code`, on its first `cores` cores if given. Returns the seconds that passed."""
    allowed = sorted(os.sched_getaffinity(0))[:cores] if cores else None
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-c", "from sepsislib.cli import main; raise SystemExit(main())", command, *arguments],
        cwd=code,
        stdout=subprocess.DEVNULL,
        preexec_fn=allowed and (lambda: os.sched_setaffinity(0, allowed)),
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, f"sepsis {command} failed in {code}"
    seconds, processor = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    title = f"{command} from {code}, cores {allowed}" if cores else command
    print(f"{title}: {seconds:.1f} s, {processor:.1f} processor s, {usage.ru_maxrss / 1e6:.2f} GB", flush=True)
    return seconds


def compare_checkouts(command, data, out, other):
    """Both checkouts on two cores, and then ours on one, which must write the same bytes."""
    reference_seconds = time_command(command, data, "--out", out.with_stem("theirs"), code=other, cores=2)
    seconds = time_command(command, data, "--out", out, cores=2)
    time_command(command, data, "--out", out.with_stem("alone"), cores=1)
    assert hash_path(out) == hash_path(out.with_stem("alone"))
    print(
        f"{seconds / reference_seconds:.2f} of the other checkout's time, with the same result on one core", flush=True
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["predict", "evaluate", "train"])
    parser.add_argument("data", type=Path)
    parser.add_argument("copies", type=int, nargs="+", help="of each patient's file; 0 means one patient")
    parser.add_argument("--beside", type=Path, metavar="CHECKOUT", help="compare predict or train with this (Linux)")
    options = parser.parse_args()
    for copies in options.copies:
        with tempfile.TemporaryDirectory() as scratch:
            (directory := Path(scratch, "data")).mkdir()
            with WorkerPool(1) as pool:  # a child's peak memory starts at its parent's, so this one stays small
                pool.submit(copy_challenge_files, options.data, directory, copies).result()
            print(f"{copies} copies", flush=True)
            first = "train" if options.command == "train" else "predict"
            out = Path(scratch, "model" if first == "train" else "out.csv")
            if options.beside:
                compare_checkouts(first, directory, out, options.beside)
            else:
                time_command(first, directory, "--out", out)
            if options.command == "evaluate":
                time_command("evaluate", directory, out, "--report", f"{scratch}/report")
                time_command(
                    "evaluate", directory, out, "--report", f"{scratch}/report", "--review", f"{scratch}/review"
                )


if __name__ == "__main__":
    main()
