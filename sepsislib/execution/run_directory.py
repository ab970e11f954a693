"""Overwrite protection: a run replaces only files that it can identify as the output of a run."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from sepsislib.core.errors import InputError
from sepsislib.core.files import check_replaceable
from sepsislib.execution.manifest import read_manifest

MARKER_FILE = ".sepsis-run"  # needed because a notebook run in JupyterLab writes no manifest
EXECUTED_MARKER = "# This run"
NOTEBOOK_OUTPUTS = ("figures", "tables", "examples", "models", "resamples", "risks", "predictions", "entries.json")
SITE_OUTPUTS = ("index.html", "search.html", "searchindex.js", "_static", "pages")
RUNNER_OUTPUTS = ("README.md", "manuscript.pdf", "notebooks", "manifest.json", *SITE_OUTPUTS)


def find_manifest(directory: Path) -> dict[str, Any]:
    """Return the run manifest in `directory`, or an empty dict if there is no manifest.json."""
    if not (directory / "manifest.json").exists():
        return {}
    if not {"data_digest", "profile", "notebooks"} <= (manifest := read_manifest(directory)).keys():
        raise InputError(f"--out {directory} contains a manifest.json that is not from a run. Use another --out.")
    return manifest


def prepare_run_directory(directory: Path, is_default: bool) -> None:
    """Create `directory`. Raise InputError if a run would overwrite a user's files in it."""
    if directory.exists() and not directory.is_dir():
        raise InputError(f"--out {directory} is a file. Pass a directory.")
    if find_manifest(directory):
        return
    owns_notebook_outputs = is_default or (directory / MARKER_FILE).exists()
    for name in RUNNER_OUTPUTS if owns_notebook_outputs else RUNNER_OUTPUTS + NOTEBOOK_OUTPUTS:
        if (directory / name).exists():
            raise InputError(f"--out {directory} contains {name}, which is not from a run. Use another --out.")
    directory.mkdir(parents=True, exist_ok=True)
    (directory / MARKER_FILE).touch()


def check_inputs_outside_outputs(directory: Path, inputs: Iterable[str]) -> None:
    for path in filter(Path.exists, map(Path, inputs)):
        if any(path.resolve().is_relative_to(directory / name) for name in RUNNER_OUTPUTS + NOTEBOOK_OUTPUTS):
            raise InputError(f"Input {path} is among the outputs of --out {directory}. Move it, or use another --out.")


def check_notebook_replaceable(path: Path) -> None:
    check_replaceable(path)
    if path.exists() and EXECUTED_MARKER.encode() not in path.read_bytes():
        raise InputError(f"{path} is not from a run, and would be overwritten. Move it, or use another --out.")
