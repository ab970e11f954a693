"""Read a run directory for reporting. The run may be partial, or from an earlier release."""

import re
from functools import cached_property
from pathlib import Path

import nbformat
import pandas as pd

from sepsislib.core.errors import InputError
from sepsislib.entries import Description, get_description, read_descriptions
from sepsislib.execution.manifest import read_manifest
from sepsislib.notebooks import find_notebooks

NOTEBOOK_NAME = re.compile(r"\d\d_[^/\\]*")
MANUSCRIPT_FILE = "manuscript.pdf"


def read_table_file(run_directory: Path, name: str) -> pd.DataFrame:
    """Return `tables/{name}.csv`, or an empty table if there is no such file."""
    if not (path := run_directory / "tables" / f"{name}.csv").exists():
        return pd.DataFrame()
    try:
        return pd.read_csv(path, converters={"model": str, "hospital": str, "source": str})
    except ValueError as error:
        raise InputError(f"{path} is not a valid CSV file. Rerun the notebook that writes it.") from error


def select_split(benchmark: pd.DataFrame, split: str = "cv") -> pd.DataFrame:
    """Return the rows of `split`, indexed by model, in descending order of utility."""
    if benchmark.empty:
        return benchmark
    return benchmark[benchmark["split"] == split].set_index("model").sort_values("utility", ascending=False)


class RunResults:
    def __init__(self, directory: Path):
        self.directory, manifest = directory, read_manifest(directory)
        self.descriptions = read_descriptions(directory)
        try:
            self.data, self.profile, self.simulated = manifest["data"], manifest["profile"], manifest["simulated"]
            names = sorted(filter(NOTEBOOK_NAME.fullmatch, manifest["notebooks"]))
            self.findings: dict[str, str] = {name: manifest["notebooks"][name]["finding"] for name in names}
        except (KeyError, TypeError) as error:
            raise InputError(f"{directory / 'manifest.json'} is not a valid run manifest. Rerun the study.") from error

    @cached_property
    def notebooks(self) -> dict[str, nbformat.NotebookNode]:
        """The notebooks that completed, by name."""
        notebooks = {}
        for name in self.findings:
            path = self.directory / "notebooks" / f"{name}.ipynb"
            try:
                notebooks[name] = nbformat.read(path, 4)
            except (OSError, ValueError, AttributeError, nbformat.ValidationError) as error:
                raise InputError(f"{path} is missing or corrupt. Rerun notebook {name[:2]}.") from error
        return notebooks

    @cached_property
    def files(self) -> set[str]:
        """The figures, tables, examples and notebooks that a page may link to, relative to the run directory."""
        paths = [*self.directory.glob("figures/*"), *self.directory.glob("tables/*")]
        paths += self.directory.glob("examples/*/*")
        files = {
            path.relative_to(self.directory).as_posix() for path in paths if path.is_file() and not path.is_symlink()
        }
        return files | {f"notebooks/{name}.ipynb" for name in self.notebooks}

    @cached_property
    def source_cells(self) -> dict[str, tuple[str, int]]:
        """The notebook name and cell index that saved each table, figure and benchmark entry."""
        return {
            file: (name, index)
            for name, notebook in self.notebooks.items()
            for index, cell in enumerate(notebook.cells)
            for output in cell.get("outputs", [])
            for file in output.get("metadata", {}).get("files", [])
        }

    def get_description(self, model: str) -> Description:
        return get_description(self.descriptions, model)

    def find_notebook(self, number: str) -> str | None:
        """Return the name of the completed notebook with this two-digit `number`, or None."""
        return next((name for name in self.findings if name[:2] == number), None)

    @property
    def missing_notebooks(self) -> list[str]:
        """The numbers of the study's notebooks that did not run, or did not complete."""
        return [path.name[:2] for path in find_notebooks() if not self.find_notebook(path.name[:2])]

    def has_file(self, file: str) -> bool:
        """Return whether `file` exists, ignoring the output of a notebook that did not complete."""
        number = Path(file).name[:2]
        return file in self.files and (not number.isdigit() or self.find_notebook(number) is not None)

    def read_table(self, name: str) -> pd.DataFrame:
        """Return `tables/{name}.csv`, or an empty table if the run lacks it."""
        return read_table_file(self.directory, name) if self.has_file(f"tables/{name}.csv") else pd.DataFrame()

    def read_benchmark(self, split: str = "cv") -> pd.DataFrame:
        return select_split(self.read_table("benchmark"), split)

    @property
    def warning(self) -> str:
        """The warning to show on every page, or an empty string."""
        if self.simulated:
            return "The data are simulated. This report shows that the code runs, and nothing in it is a finding."
        return "The quick profile barely trains its models. Do not cite these numbers." * (self.profile == "quick")
