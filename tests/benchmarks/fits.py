"""`python -m tests.benchmarks.fits`: time each notebook's representative fits beside those of the last release.

A module in `notebook_fits/` describes one notebook. Its `FITS` maps a kind of fit to a pair of sides, the release's and
today's. A side is `(count, function)`: how many such fits the standard profile stands for, and a function of the
benchmark's cohort that runs one and returns its scores by name. A function imports `sepsislib` only when it is called,
in a new process whose path holds that side's checkout.
"""

import argparse
import json
import os
import runpy
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

RELEASE = "598bb18"
ROOT = Path(__file__).parents[2]
MODULES = {path.stem: path for path in sorted(Path(__file__).with_name("notebook_fits").glob("[a-z]*.py"))}
SIDES = ["released", "current"]


def time_fits(notebook, side, data, kinds):
    """Print a JSON line for each kind of fit. Imports are not timed, but building and tracing a network are."""
    from threadpoolctl import threadpool_limits

    from sepsislib.notebooks import model_cells
    from sepsislib.study import Study

    module = runpy.run_path(MODULES[notebook])
    with tempfile.TemporaryDirectory() as directory:
        cohort = Study("00_benchmark", data, profile="standard", out=directory).cohort
    model_cells(module["NOTEBOOK"])
    for kind in kinds or module["FITS"]:
        count, function = module["FITS"][kind][SIDES.index(side)]
        start_time = time.process_time()
        with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
            scores = {name: round(float(score), 4) for name, score in function(cohort).items()}
        seconds = round(time.process_time() - start_time, 1)
        row = {"notebook": module["NOTEBOOK"], "kind": kind, "side": side, "count": count, "seconds": seconds}
        print(json.dumps(row | {"scores": scores}), flush=True)


def print_ratios(rows):
    import pandas as pd

    table = pd.DataFrame(rows).assign(minutes=lambda table: table["count"] * table["seconds"] / 60)
    minutes = table.pivot_table("minutes", "notebook", "side", "sum", margins=True)[SIDES]
    print(minutes.assign(ratio=minutes["current"] / minutes["released"]).round(2).to_string())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="physionet2019")
    parser.add_argument("--only", nargs="+", default=list(MODULES), choices=list(MODULES))
    parser.add_argument("--kinds", nargs="+", default=[])
    parser.add_argument("--side", choices=SIDES, help="time only this side, with the sepsislib on PYTHONPATH")
    options, rows = parser.parse_args(), []
    if options.side:
        for notebook in options.only:
            time_fits(notebook, options.side, options.data, options.kinds)
        return
    with tempfile.TemporaryDirectory() as release_directory:
        archive = subprocess.check_output(["git", "archive", RELEASE, "sepsislib", "notebooks"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", release_directory], input=archive, check=True)
        for notebook in options.only:
            for side, checkout in zip(SIDES, (release_directory, ROOT), strict=True):
                command = [sys.executable, "-P", __file__, *sys.argv[1:], "--side", side, "--only", notebook]
                output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(checkout)}, text=True)
                lines = [line for line in output.splitlines() if line.startswith("{")]
                print(*lines, sep="\n", flush=True)
                rows += map(json.loads, lines)
    print_ratios(rows)


if __name__ == "__main__":
    main()
