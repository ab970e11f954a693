"""Run the study's notebooks and regenerate the report. `python run_all.py --help` lists the options."""

import sys

from sepsislib.cli import main

if __name__ == "__main__":
    sys.exit(main(["run", *sys.argv[1:]]))
