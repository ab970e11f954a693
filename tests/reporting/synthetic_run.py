"""Write a run directory without executing a notebook, for tests of the report."""

import nbformat
import pandas as pd

from sepsislib.execution.manifest import write_manifest
from sepsislib.tables import write_csv


def add_intervals(**metrics):
    """Return each metric with an interval of ±0.01."""
    offsets = {"": 0, "_low": -0.01, "_high": 0.01}
    return {name + suffix: value + offset for name, value in metrics.items() for suffix, offset in offsets.items()}


def make_benchmark_row(model, utility, auroc=0.8, notebook="10_baselines", split="cv"):
    metrics = add_intervals(utility=utility, auroc=auroc, auroc_within_hour=0.7, caught=0.5, false_alarms_per_day=0.6)
    return {"model": model, "split": split, **metrics, "sees_clock": "no", "notebook": notebook}


def write_run(run_directory, notebooks, tables=(), cells=(), **manifest_fields):
    """`notebooks` maps names to manifest fields, `tables` to rows, and `cells` to the cells after the title."""
    (run_directory / "notebooks").mkdir(parents=True)
    for name in notebooks:
        title_cell = nbformat.v4.new_markdown_cell(f"# Notebook {name[:2]}\n\n**Its question?**\n\nIts introduction.")
        notebook = nbformat.v4.new_notebook(cells=[title_cell, *dict(cells).get(name, [])])
        nbformat.write(notebook, run_directory / "notebooks" / f"{name}.ipynb")
    for name, rows in dict(tables).items():
        write_csv(pd.DataFrame(rows), run_directory / "tables" / f"{name}.csv")
    entries = {
        name: {"finding": f"Answer {name[:2]}.", "code_digest": ""} | fields for name, fields in notebooks.items()
    }
    defaults = {"data": "ward", "data_digest": "", "profile": "standard", "simulated": False}
    write_manifest(run_directory, defaults | manifest_fields | {"notebooks": entries})
    return run_directory
