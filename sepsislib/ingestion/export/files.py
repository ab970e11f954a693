"""Read CSV, Parquet, xlsx and DataFrames in chunks, with bounded memory."""

import csv
import gzip
import itertools
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute
from pyarrow import csv as arrow_csv

from sepsislib.core.errors import InputError
from sepsislib.ingestion.export import names
from sepsislib.ingestion.export.mapping import Mapping
from sepsislib.ingestion.report import IngestionReport

CHUNK_CELLS = 2_000_000
MAX_TITLE_ROWS = 30
MAX_LINE_LENGTH = 100_000
MAX_WORKBOOK_BYTES, MAX_EMPTY_CELLS = 2_000_000_000, 20_000_000
SEPARATORS = ",;\t|"
PARQUET_SUFFIXES, WORKBOOK_SUFFIXES = (".parquet", ".pq"), (".xlsx", ".xlsm")
UNSUPPORTED_SUFFIXES = (".xls", ".ods", ".sas7bdat", ".dta", ".rds")
TABLE_SUFFIXES = (".csv", ".csv.gz", ".tsv", ".tsv.gz", *PARQUET_SUFFIXES, *WORKBOOK_SUFFIXES, *UNSUPPORTED_SUFFIXES)
ID_ROLES = ("stay_id", "patient_id", "person_id", "id")


class Chunk(NamedTuple):
    cells: pa.Table  # the table's columns, in order
    rows: np.ndarray  # row numbers, which `Table.locate_row` formats as locations


@dataclass
class Table:
    name: str
    headers: list[str]
    read_chunks: Callable[[], Iterator[Chunk]]
    locate_row: Callable[[int], str]
    mapping: Mapping


def _resolve_names(row: list[str], mapping: Mapping) -> list[str]:
    return [meaning.name for cell in row if cell and (meaning := mapping.resolve_name(cell))]


def _is_possible_header(texts: list[str], mapping: Mapping) -> bool:
    """Return whether a row is safe to print as column names, so cannot be a patient's row."""
    has_numbers = any(re.search(r"^\s*[-+<>]?\d|\d{3}", cell) for cell in texts)
    is_known = (mapping.resolve_name(cell) or names.suggest_name(cell) for cell in texts)
    return len(texts) > 2 and not has_numbers and any(is_known)


def _find_header(rows: Iterable[tuple[Any, list[str]]], mapping: Mapping) -> Any:
    """Return the key of the first row with an id column and another known column. Earlier rows are titles."""
    candidates = []
    for key, row in rows:
        roles, texts = _resolve_names(row, mapping), [cell for cell in row if cell.strip()]
        has_id = any(name in ID_ROLES for name in roles)
        if has_id and len(roles) > 1 or len(roles) == len(row) > 2:
            return key
        candidates.append((key, texts, has_id, len(roles)))
    # Fall back to the most likely row, so that the error can name the missing column.
    candidates.sort(key=lambda candidate: (-candidate[3], -len(candidate[1])))
    keys = (key for key, row, has_id, _ in candidates if has_id and len(row) > 1 or _is_possible_header(row, mapping))
    return next(keys, None)


def _build_header_error(name: str) -> InputError:
    remedy = "Add a header, or name the column with `patient_id: YOUR_COLUMN` in the --mapping file."
    return InputError(f"{name} has no patient_id column in its first {MAX_TITLE_ROWS} lines. {remedy}")


def _check_title(name: str, title: list[list[str]], header: list[str], report: IngestionReport) -> None:
    """Count the `title` rows, and raise InputError if one is as wide and numeric as a data row."""
    width = sum(bool(cell.strip()) for cell in header)
    for line, row in enumerate(title, 1):
        if len(row) >= width and sum(bool(re.match(r"\s*-?[\d.,]+\s*$", cell)) for cell in row) >= 2:
            raise InputError(f"{name}, line {line} looks like a row of data, but precedes the header. Move it.")
    report.rows += len(title)
    report.excluded_rows["above the header"] += len(title)


@contextmanager
def _translate_decode_errors(path: Path, encoding: str) -> Iterator[None]:
    """Replace decoding errors with InputError, since Arrow's messages quote whole rows."""
    try:
        yield
    except (UnicodeError, EOFError, zlib.error, csv.Error, OSError, pa.ArrowInvalid) as error:
        if isinstance(error, PermissionError):
            raise
        remedy = "Save it as CSV UTF-8, or add a line such as `encoding: cp1252` to the --mapping file."
        raise InputError(f"{path} is damaged, has an unclosed quote or is not {encoding} text. {remedy}") from None


def read_head(path: Path, encoding: str, count: int) -> list[str]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with _translate_decode_errors(path, encoding), opener(path, "rt", encoding=encoding) as file:
        lines = itertools.islice(iter(lambda: file.readline(MAX_LINE_LENGTH), ""), count)
        return [line.removeprefix("\ufeff") for line in lines]


def _infer_row_width(header: list[str], rows: list[list[str]]) -> int:
    """Return the header's width, unless only the header or only the rows have trailing separators."""
    named_width = max(index for index, cell in enumerate(header, 1) if cell.strip())
    widths = Counter(len(row) for row in rows if len(row) >= named_width and not "".join(row[len(header) :]).strip())
    return widths.most_common(1)[0][0] if widths and not widths[len(header)] else len(header)


def _merge_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    pending, cells = [], 0
    for batch in batches:
        pending.append(batch)
        cells += batch.num_rows * batch.num_columns
        if cells >= CHUNK_CELLS:
            yield pa.Table.from_batches(pending)
            pending, cells = [], 0
    if cells:
        yield pa.Table.from_batches(pending)


def _find_unclosed_quote(cells: pa.Table, separator: str) -> int | None:
    """Return the first row with an unclosed quote, which merges all rows up to the next quote into one cell."""
    pattern = rf"[\r\n]([^\r\n]*{re.escape(separator)}){{{cells.num_columns - 1}}}"
    for column in cells.columns:
        buffers = [chunk.buffers()[2] for chunk in column.chunks]
        if any(np.frombuffer(buffer, np.uint8).min() <= ord("\r") for buffer in buffers if buffer):
            row = compute.index(compute.match_substring_regex(column, pattern), True).as_py()
            if row >= 0:
                return int(row)
    return None


def _open_csv(path: Path, mapping: Mapping, report: IngestionReport) -> Table:
    lines = read_head(path, mapping.encoding, 2 * MAX_TITLE_ROWS)
    with _translate_decode_errors(path, mapping.encoding):
        parsed = {sep: [next(csv.reader([line], delimiter=sep), []) for line in lines] for sep in SEPARATORS}
    candidates = itertools.product(range(min(len(lines), MAX_TITLE_ROWS)), SEPARATORS)
    match = _find_header((((line, delimiter), parsed[delimiter][line]) for line, delimiter in candidates), mapping)
    if match is None:
        raise _build_header_error(str(path))
    header_index, separator = match
    rows = parsed[separator]
    _check_title(str(path), rows[:header_index], rows[header_index], report)
    with _translate_decode_errors(path, mapping.encoding):
        header = next(reader := csv.reader(lines[header_index:], delimiter=separator))  # a quoted header may span lines
    header_lines = header_index + reader.line_num
    width = _infer_row_width(header, rows[header_lines:])

    def read_chunks() -> Iterator[Chunk]:
        skipped_rows: list[int] = []
        errors: list[str] = []

        def handle_invalid_row(row: arrow_csv.InvalidRow) -> str:
            if row.actual_columns == 1 or not row.text.strip(f" \t{separator}"):  # spaces, or a footer
                skipped_rows.append(row.number)
                return "skip"
            problem = f"{path}, line {row.number} has {row.actual_columns} values for {width} columns."
            errors.append(f"{problem} Give every line the header's columns, and save other tables as separate files.")
            if report.collect_errors:
                report.report_error(errors.pop(), f"{path} widths")
                skipped_rows.append(row.number)
            return "skip" if report.collect_errors else "error"

        columns, offset = [str(index) for index in range(width)], 0
        read_options = arrow_csv.ReadOptions(use_threads=False, skip_rows=header_lines, column_names=columns)
        read_options.encoding = mapping.encoding
        parse_options = arrow_csv.ParseOptions(delimiter=separator, newlines_in_values=True, ignore_empty_lines=False)
        parse_options.invalid_row_handler = handle_invalid_row
        types = dict.fromkeys(columns, pa.string())
        convert_options = arrow_csv.ConvertOptions(column_types=types, null_values=[""], strings_can_be_null=True)
        options = read_options, parse_options, convert_options
        try:
            with _translate_decode_errors(path, mapping.encoding):
                stream = pa.input_stream(path, "gzip" if path.suffix.lower() == ".gz" else None)
                for cells in _merge_batches(arrow_csv.open_csv(stream, *options)) if len(lines) > header_lines else []:
                    line_numbers = header_lines + 1 + offset + np.arange(len(cells))
                    skip_points = np.array(skipped_rows) - np.arange(len(skipped_rows))
                    line_numbers += np.searchsorted(skip_points, line_numbers, "right")
                    offset += len(cells)
                    yield Chunk(cells, line_numbers)
                    if (row := _find_unclosed_quote(cells, separator)) is not None:
                        errors.append(f"{path}, line {line_numbers[row]} opens a quote but never closes it. Close it.")
                        raise InputError(errors[0])
        except InputError as error:
            raise InputError(errors[0]) if errors else error from None
        report.rows += len(skipped_rows)
        report.excluded_rows["blank or not a row"] += len(skipped_rows)

    return Table(str(path), (header + [""] * width)[:width], read_chunks, lambda row: f"{path}, line {row}", mapping)


def _open_parquet(path: Path, mapping: Mapping) -> Table:
    from pyarrow import parquet

    read_error = InputError(f"{path} is damaged or is not a Parquet file. Export it again.")

    def read_chunks() -> Iterator[Chunk]:
        try:
            with parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
                offset, rows = 0, max(CHUNK_CELLS // len(headers), 1)
                for group in range(file.num_row_groups):  # Arrow retains every group if all are requested at once
                    for batch in file.iter_batches(rows, [group], use_threads=False):
                        yield Chunk(pa.Table.from_batches([batch]), offset + 1 + np.arange(len(batch)))
                        offset += len(batch)
        except pa.ArrowException, OSError:
            raise read_error from None

    try:
        headers = parquet.read_schema(path).names
    except pa.ArrowException:
        raise read_error from None
    return Table(str(path), headers, read_chunks, lambda row: f"{path}, row {row}", mapping)


def _to_arrow(column: pd.Series) -> pa.Array:
    try:
        return pa.array(column.mask(column == "") if column.dtype in ("str", object) else column, from_pandas=True)
    except pa.ArrowException, OverflowError:  # mixed types
        cells = (pd.Timedelta(cell) if isinstance(cell, timedelta) else cell for cell in column)
        return pa.array([None if pd.isna(cell) is True else str(cell) for cell in cells], pa.string())


def wrap_dataframe(frame: pd.DataFrame, mapping: Mapping, name: str = "The table", first_row: int = 1) -> Table:
    frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)

    def read_chunks() -> Iterator[Chunk]:
        rows = max(CHUNK_CELLS // frame.shape[1], 1)
        for start in range(0, len(frame), rows):
            columns = [_to_arrow(column) for _, column in frame.iloc[start : start + rows].items()]
            cells = pa.table(columns, [str(index) for index in range(len(columns))])
            yield Chunk(cells, first_row + start + np.arange(len(cells)))

    return Table(name, list(map(str, frame.columns)), read_chunks, lambda row: f"{name}, row {row}", mapping)


def _check_sheet_area(archive: zipfile.ZipFile, path: Path) -> None:
    """Reject a sheet that is mostly empty, since the parser allocates every cell up to the last row and column."""
    for member in filter(re.compile(r"xl/worksheets/[^/]+xml").match, archive.namelist()):
        cell_count, last_row, last_column = 0, 0, ""
        with archive.open(member) as file:
            while block := file.read(1 << 24):
                if references := re.findall(rb'[<:]c r="([A-Z]+)(\d+)"[^>]*(?<!/)>', block):
                    cell_count, last_row = cell_count + len(references), int(references[-1][1])
                    last_column = max(last_column, *(text.decode().rjust(3, "@") for text in dict(references)))
        width = sum((ord(letter) - ord("@")) * 26**power for power, letter in enumerate(last_column[::-1]))
        if last_row * width > MAX_EMPTY_CELLS + 10 * cell_count:
            corner = f"{last_column.lstrip('@')}{last_row}"
            raise InputError(f"{path} has stray cells that extend a sheet to {corner}. Delete them, or save it as CSV.")


def _open_workbook(path: Path, mapping: Mapping, report: IngestionReport) -> list[Table]:
    from python_calamine import CalamineError

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
                raise InputError(f"{path} unpacks to more than 2 GB. Save it as CSV.")
            _check_sheet_area(archive, path)
        sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, engine="calamine", na_filter=False)
    except zipfile.BadZipFile, CalamineError:
        raise InputError(f"{path} is not a readable xlsx workbook. Export it again.") from None
    if missing := [name for name in mapping.tables if name not in sheets]:
        raise InputError(f"{path} has no sheet {missing[0]}, listed in the mapping's `tables`. Correct the entry.")
    tables, without_ids = list[Table](), list[Table]()
    for title in mapping.tables or sheets:
        sheet_mapping = mapping.tables.get(title, mapping)
        name = f"{path}, sheet {title}" if len(sheets) > 1 else str(path)
        rows = sheets[title].head(MAX_TITLE_ROWS).astype(str).to_numpy().tolist()
        header_index = _find_header(enumerate(rows), sheet_mapping)
        if header_index is not None:
            _check_title(name, rows[:header_index], rows[header_index], report)
            body = sheets[title].iloc[header_index + 1 :]
            table = wrap_dataframe(body.set_axis(rows[header_index], axis=1), sheet_mapping, name, header_index + 2)
            has_id = set(_resolve_names(rows[header_index], sheet_mapping)) & set(ID_ROLES)
            (tables if mapping.tables or has_id else without_ids).append(table)
        elif mapping.tables:
            raise _build_header_error(name)
    if not tables and not without_ids:
        raise _build_header_error(str(path))
    if tables and len(sheets) > len(tables):
        unread = [title for title in sheets if f"{path}, sheet {title}" not in [table.name for table in tables]]
        report.private_notes.append(f"Sheets that were not read: {', '.join(unread)}.")
    return tables or without_ids[:1]


def open_tables(path: Path, mapping: Mapping, report: IngestionReport) -> list[Table]:
    """Open the tables in `path`. Only a workbook can hold several."""
    if not path.is_file():
        raise InputError(f"{path} does not exist, or is not a file. Check the path.")
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        return _open_workbook(path, mapping, report)
    if path.suffix.lower() in (*UNSUPPORTED_SUFFIXES, ".json"):
        raise InputError(f"{path} has an unsupported format. Save it as CSV, Parquet or xlsx.")
    is_parquet = path.suffix.lower() in PARQUET_SUFFIXES
    return [_open_parquet(path, mapping) if is_parquet else _open_csv(path, mapping, report)]
