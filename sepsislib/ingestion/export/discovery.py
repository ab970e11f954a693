"""Discover an export's tables in a file, a workbook, a directory or DataFrames."""

import bisect
import csv
import glob
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pyarrow as pa

from sepsislib.core.errors import InputError
from sepsislib.ingestion.export.files import (
    ID_ROLES,
    TABLE_SUFFIXES,
    Chunk,
    Table,
    open_tables,
    read_head,
    wrap_dataframe,
)
from sepsislib.ingestion.export.mapping import FILE_ID, Mapping
from sepsislib.ingestion.export.names import normalize_name
from sepsislib.ingestion.report import IngestionReport, format_names

type Data = str | Path | pd.DataFrame | dict[str, pd.DataFrame]

TEXT_SUFFIXES = (".txt", ".txt.gz", ".tab", ".dat")  # tables if they have a header, and otherwise documentation
# Leading headers of the files that `predict` and `label` write. Discovery skips such files.
OUTPUT_HEADERS = (["patient_id", "hour", "risk", "alarm"], ["stay_id", "onset_hour", "suspicion_hour"])


def has_id_column(path: Path, mapping: Mapping) -> bool:
    """Return whether a .psv file has an id column, and so can hold several patients."""
    header = next((line for line in read_head(path, "latin-1", 30) if "|" in line), "")
    meanings = map(mapping.resolve_name, next(csv.reader([header.removeprefix("ï»¿")], delimiter="|"), []))
    return any(meaning and meaning.name in ID_ROLES for meaning in meanings)


def _list_files(directory: Path, pattern: str = "*", suffixes: tuple[str, ...] = ("",)) -> list[Path]:
    paths = (path for path in directory.glob(pattern) if not path.name.startswith((".", "~$")))
    return sorted(path for path in paths if path.name.lower().endswith(suffixes))


def _try_open_tables(path: Path, mapping: Mapping) -> list[Table]:
    with suppress(InputError):
        return open_tables(path, mapping, IngestionReport())
    return []


def _has_id(table: Table) -> bool:
    return any(meaning and meaning.name in ID_ROLES for meaning in map(table.mapping.resolve_name, table.headers))


def find_table_paths(directory: Path, mapping: Mapping) -> dict[Path, Mapping]:
    """Return the files in `mapping.tables` or, if it is empty, every table at the top level of `directory`."""
    if not mapping.tables:
        mapping = mapping.derive_table_mapping()
        texts = [path for path in _list_files(directory, "*", TEXT_SUFFIXES) if _try_open_tables(path, mapping)]
        return dict.fromkeys(sorted(_list_files(directory, "*", TABLE_SUFFIXES) + texts), mapping)
    paths: dict[Path, Mapping] = {}
    for pattern, table_mapping in mapping.tables.items():
        matched = [pattern] if (directory / pattern).is_file() else sorted(glob.glob(pattern, root_dir=directory))
        if not matched:
            raise InputError(f"{directory} has no file {pattern}, listed in the mapping's `tables`. Correct the entry.")
        paths |= {directory / name: table_mapping for name in matched}
    return paths


def list_mapped_files(path: Path | None, mapping: Mapping) -> list[Path]:
    return list(find_table_paths(path, mapping)) if path and path.is_dir() and mapping.tables else []


def _is_output(table: Table) -> bool:
    return any(list(filter(None, table.headers))[: len(prefix)] == prefix for prefix in OUTPUT_HEADERS)


def _open_stay_files(directory: Path, mapping: Mapping) -> dict[Path, Table]:
    """Open every table under `directory` if each is one stay: all have the same columns, and none is an id."""
    tables: dict[Path, Table] = {}
    for path in [] if mapping.tables else _list_files(directory, "**/*", TABLE_SUFFIXES):
        opened = _try_open_tables(path, mapping)
        if opened and _is_output(opened[0]):
            continue
        if (
            len(opened) != 1
            or _has_id(opened[0])
            or opened[0].headers != next(iter(tables.values()), opened[0]).headers
        ):
            return {}
        tables[path] = opened[0]
    return tables if len(tables) > 1 or normalize_name(FILE_ID) in mapping.names else {}


def _join_stay_files(directory: Path, files: dict[Path, Table], mapping: Mapping) -> Table:
    """Concatenate `files`, with each one's name as its id."""
    tables, starts = list(files.values()), [sys.maxsize] * len(files)  # each file's offset in the row numbers
    ids = [path.name.removesuffix(".gz").rpartition(".")[0] for path in files]
    if len(set(ids)) < len(ids):
        raise InputError(f"{directory} has two files of the same name, which would be one stay. Rename one.")
    is_known = (mapping.resolve_name(text) or normalize_name(text) in mapping.ignore for text in tables[0].headers)
    if not all(is_known) and normalize_name(FILE_ID) not in mapping.names:  # an unknown column could be the id
        remedy = f"Add `patient_id: YOUR_COLUMN` to --mapping or, if each file is one stay, `patient_id: {FILE_ID}`."
        raise InputError(f"{directory} has no patient_id column. {remedy}")

    def read_chunks() -> Iterator[Chunk]:
        end = 0
        for index, table in enumerate(tables):
            starts[index] = end
            for cells, rows in table.read_chunks():
                end = starts[index] + int(rows[-1])
                yield Chunk(cells.append_column("id", pa.repeat(ids[index], len(rows))), rows + starts[index])

    def locate_row(row: int) -> str:
        index = bisect.bisect_left(starts, row) - 1
        return tables[index].locate_row(row - starts[index])

    return Table(str(directory), [*tables[0].headers, FILE_ID], read_chunks, locate_row, mapping)


def _open_directory(directory: Path, mapping: Mapping, report: IngestionReport) -> list[Table]:
    stay_files = _open_stay_files(directory, mapping)
    tables, paths = [], {} if stay_files else find_table_paths(directory, mapping)
    used = {parent for path in [*paths, *stay_files] for parent in (path, *path.parents)}
    if unread := [path.name for path in _list_files(directory) if path not in used and path.suffix != ".yaml"]:
        report.private_notes.append(f"Files that were not read: {format_names(unread)}.")
    if stay_files:
        return [_join_stay_files(directory, stay_files, mapping)]
    for path, table_mapping in paths.items():
        try:
            opened = open_tables(path, table_mapping, report)
        except InputError as error:
            report.report_error(str(error))
            continue
        if not mapping.tables and _is_output(opened[0]):
            report.private_notes.append(f"{path.name} is a sepsis output file, and was not read.")
        else:
            tables += opened
    if not tables:
        raise InputError(f"{directory} holds no .psv files, database or CSV, Parquet or xlsx table. Check the path.")
    return tables


def open_unlisted_tables(directory: Path, mapping: Mapping) -> list[Table]:
    """Open the tables of `directory` that `mapping.tables` omits."""
    listed = find_table_paths(directory, mapping)
    paths = [path for path in _list_files(directory, "*", (".csv", ".csv.gz", ".parquet")) if path not in listed]
    return [table for path in paths for table in _try_open_tables(path, mapping.derive_table_mapping())]


def discover_tables(data: Data, mapping: Mapping, report: IngestionReport) -> list[Table]:
    if isinstance(data, pd.DataFrame):
        return [wrap_dataframe(data, mapping)]
    if isinstance(data, dict):
        if missing := [name for name in mapping.tables if name not in data]:
            raise InputError(f"There is no table {missing[0]}, listed in the mapping's `tables`. Correct the entry.")
        default_mapping = mapping.derive_table_mapping()
        return [wrap_dataframe(data[name], mapping.tables.get(name, default_mapping), f"Table {name}") for name in data]
    path = Path(data)
    if path.is_dir():
        return _open_directory(path, mapping, report)
    return open_tables(path, mapping.tables.get(path.name, mapping), report)
