"""Read the origin and description of each benchmark entry from a run's entries.json."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from sepsislib.core.errors import InputError
from sepsislib.notebooks import ROOT

PAPERS_OWN, CONTROL, OURS, ADDED = "a paper's own", "a control", "ours", "added to the study"
ENTRIES_FILE = "entries.json"


class Description(NamedTuple):
    origin: str
    description: str


def is_added_by_user(model: str, description: Description) -> bool:
    """Return whether `model` is a user's entry, and not notebook 30's example of one."""
    return description.origin == ADDED and model != "example_model"


def read_entries_file(run_directory: Path) -> dict[str, Description]:
    """Return the descriptions in `run_directory` alone. A run from an earlier release has none."""
    if not (path := run_directory / ENTRIES_FILE).exists():
        return {}
    try:
        return {model: Description(**fields) for model, fields in json.loads(path.read_bytes()).items()}
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{path} must map each model to `origin` and `description`. Fix or delete it.") from error


def read_descriptions(run_directory: str | Path | None = None) -> dict[str, Description]:
    """Return the published run's descriptions by model, overridden by those in `run_directory`."""
    published = read_entries_file(ROOT / "reports" / "published")
    return published | read_entries_file(Path(run_directory)) if run_directory else published


def get_description(descriptions: Mapping[str, Description], model: str) -> Description:
    """Look up `model`. An unknown model is a user's, and is described by its name."""
    return descriptions.get(model, Description(ADDED, model))


def with_descriptions(table: pd.DataFrame, run_directory: str | Path | None = None) -> pd.DataFrame:
    """Prepend the columns `whose` and `what_it_is` to `table`, which is indexed by model."""
    descriptions = read_descriptions(run_directory)
    rows = [get_description(descriptions, model) for model in table.index]
    return pd.concat([pd.DataFrame(rows, index=table.index, columns=["whose", "what_it_is"]), table], axis="columns")
