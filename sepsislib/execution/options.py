"""Option parsing and constants that the runner and the notebooks share."""

from collections.abc import Collection
from pathlib import Path

RUNNER_VARIABLE = "SEPSIS_RUNNER"  # environment variable: the directory for a notebook's progress and facts.json
SAVED_FILE_MIME_TYPE = "text/x-sepsis-saved-file"  # of a cell output that names a file written by the cell


def split_source_names(text: str) -> list[str]:
    """Split a comma-separated `--events` value, unless it is an existing path."""
    return [text] if Path(text).exists() else [name.strip() for name in text.split(",")]


def should_write_format(path: Path, formats: Collection[str]) -> bool:
    """Return whether the suffix of `path` is in `formats`, or `path` exists and would otherwise become stale."""
    return path.suffix[1:] in formats or path.exists()
