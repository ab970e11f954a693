"""Read and write manifest.json: a run's data and profile, and each notebook's environment, cost and finding."""

import json
from pathlib import Path
from typing import Any

from sepsislib.core.files import read_versioned_json, write_text
from sepsislib.notebooks import ROOT

PUBLISHED = ROOT / "reports" / "published"
FORMAT_VERSION = 1


def read_manifest(run_directory: Path) -> dict[str, Any]:
    return read_versioned_json(run_directory / "manifest.json", FORMAT_VERSION)


def write_manifest(run_directory: Path, manifest: dict[str, Any]) -> None:
    header = {key: value for key, value in manifest.items() if key != "notebooks"}
    ordered = {"format_version": FORMAT_VERSION, **header, "notebooks": dict(sorted(manifest["notebooks"].items()))}
    write_text(run_directory / "manifest.json", json.dumps(ordered, indent=1, ensure_ascii=False) + "\n")
