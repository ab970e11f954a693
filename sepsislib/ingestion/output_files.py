"""Write command results without overwriting other files.

A command overwrites only its own earlier output, or a regular result file that the user named and that is not part
of an input. Results are staged in scratch space and copied to their destination only if the command succeeds.
"""

import gzip
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd

from sepsislib.core.errors import InputError
from sepsislib.core.files import check_replaceable
from sepsislib.scratch import scratch_folder, update_directory
from sepsislib.tables import spreadsheet_safe

TableWriter = Callable[[pd.DataFrame], None]

SEPARATORS = {".csv": ",", ".csv.gz": ",", ".tsv": "\t"}
FORMATS = (*SEPARATORS, ".parquet")
RESULT_HEADERS = (["patient_id", "hour", "risk", "alarm"], ["stay_id", "onset_hour"])
CHALLENGE_HEADER = "PredictedProbability|PredictedLabel"
CHALLENGE_RESULT_PATTERN = re.compile(re.escape(CHALLENGE_HEADER.encode()) + rb"\r?\n(\d\.\d{7}\|[01]\r?\n)+")


def _get_format(path: Path) -> str:
    for extension in FORMATS:
        if path.name.lower().endswith(extension):
            return extension
    raise InputError(f"Cannot tell which format to write {path} in. Use an extension from {', '.join(FORMATS)}.")


def _is_result_file(path: Path) -> bool:
    try:
        if _get_format(path) == ".parquet":
            from pyarrow import parquet

            names = parquet.read_schema(path).names
        else:
            names = list(pd.read_csv(path, sep=SEPARATORS[_get_format(path)], nrows=0))
    except ValueError, OSError, EOFError:
        return False
    return any(names[: len(header)] == header for header in RESULT_HEADERS)


def _filter_existing_paths(inputs: Iterable[Any]) -> list[Path]:
    """Return the `inputs` that are existing paths, skipping DataFrames, mappings and None."""
    return [Path(item) for item in inputs if isinstance(item, str | Path) and Path(item).exists()]


def _get_table_name(path: Path) -> str:
    return path.name.lower().partition(".")[0]


def _is_part_of_input(path: Path, input_path: Path) -> bool:
    """Return whether writing `path` would modify `input_path`, a file or a directory."""
    if not input_path.is_dir():
        return path.exists() and path.samefile(input_path)
    if path.resolve().is_relative_to(input_path.resolve()):
        # A new LABEVENTS.csv would be read in place of the LABEVENTS.csv.gz beside it.
        same_name = [file for file in path.parent.glob("*.*") if _get_table_name(file) == _get_table_name(path)]
        return not all(map(_is_result_file, same_name))
    # An input directory may consist of symlinks to files outside it.
    targets = (file.resolve() for file in input_path.rglob("*") if file.is_symlink())
    return path.exists() and path.resolve() in targets


def _open_text_writer(stack: ExitStack, staged: Path, extension: str) -> TableWriter:
    open_file: Any = gzip.open if extension.endswith(".gz") else open
    file = stack.enter_context(open_file(staged, "wt", encoding="utf-8", newline=""))
    header = True

    def write(table: pd.DataFrame) -> None:
        nonlocal header
        spreadsheet_safe(table).to_csv(file, sep=SEPARATORS[extension], header=header, index=False, lineterminator="\n")
        header = False

    return write


def _open_parquet_writer(stack: ExitStack, staged: Path) -> TableWriter:
    import pyarrow
    from pyarrow import parquet

    file: Any = None

    def write(table: pd.DataFrame) -> None:
        nonlocal file
        rows = pyarrow.Table.from_pandas(table, file and file.schema, preserve_index=False)
        file = file or stack.enter_context(parquet.ParquetWriter(staged, rows.schema))
        file.write_table(rows)

    return write


@contextmanager
def open_result_file(path: Path, inputs: Iterable[Any]) -> Iterator[TableWriter]:
    """Yield a function that appends rows to `path`, in the format of its extension."""
    check_replaceable(path)
    for input_path in _filter_existing_paths(inputs):
        if _is_part_of_input(path, input_path):
            raise InputError(f"{path} is also an input, or part of one ({input_path}). Pass a different --out.")
    extension = _get_format(path)
    with scratch_folder() as scratch:
        staged = scratch / path.name
        with ExitStack() as stack:
            is_text = extension in SEPARATORS
            yield _open_text_writer(stack, staged, extension) if is_text else _open_parquet_writer(stack, staged)
        check_replaceable(path)
        update_directory(path.parent, [staged])


@contextmanager
def open_challenge_results(directory: Path, inputs: Iterable[Any]) -> Iterator[TableWriter]:
    """Yield a function that writes one .psv file per patient. Stale .psv results in `directory` are deleted."""
    if directory.exists() and not directory.is_dir():
        raise InputError(f"--challenge-format {directory} is a file. Pass a directory.")
    for input_path in _filter_existing_paths(inputs):
        if directory.resolve().is_relative_to(input_path.resolve()):
            raise InputError(f"--challenge-format {directory} is inside the input {input_path}. Pass another path.")
    stale_paths = set(directory.glob("*.psv"))
    for path in stale_paths:
        check_replaceable(path)
        if not CHALLENGE_RESULT_PATTERN.fullmatch(path.read_bytes()):
            raise InputError(f"--challenge-format {directory} has .psv files from another program. Pass another path.")
    with scratch_folder() as scratch:

        def write(table: pd.DataFrame) -> None:
            lines = table["risk"].map("{:.7f}|".format) + table["alarm"].astype(str)
            for patient, rows in lines.groupby(table["patient_id"], sort=False):
                # Quoting keeps an id such as "../7" inside `directory`.
                with (scratch / f"{quote(str(patient), safe='')}.psv").open("x") as file:
                    file.write("\n".join([CHALLENGE_HEADER, *rows, ""]))

        yield write
        files = list(scratch.iterdir())
        update_directory(directory, files, {path.name for path in stale_paths} - {path.name for path in files})
