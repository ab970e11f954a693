"""Find a database's CSV or Parquet files and load the required rows, with error messages that quote no cell."""

import csv
import glob
import gzip
import re
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa
from pyarrow import parquet

from sepsislib.core.errors import InputError

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

SUBDIRECTORIES = ("hosp", "icu", "core", "metadata")  # MIMIC-IV's and MEDS's
SEPARATORS = ",;\t|"
EMPTY_CELLS = ("", "NULL", "\\N", "NA", "N/A", "NaN", "nan", "NaT")  # as pandas, R and database servers save them
TYPES = {
    "id": ("BIGINT", "a whole number"),
    "key": ("VARCHAR", "an id"),
    "number": ("DOUBLE", "a number with a decimal point"),
    "time": ("TIMESTAMP", "a time such as 2150-01-31 14:05:00"),
    "flag": ("BOOLEAN", "0 or 1"),
    "text": ("VARCHAR", "text"),
}
ZONE_PATTERN = r"(Z| UTC|[+-]\d\d(:?\d\d)?)"
# A spreadsheet may rewrite a column as 51.265, 1.00E+07, 03-01-50 or 5:00 PM, which DuckDB would misparse.
CELL_PATTERNS = {
    "id": r"-?\d+(\.0)?",
    "key": r"(?!\d[\d.,]*[eE]\+\d+$).*",
    "time": rf"\d{{4}}\D\d\d?\D\d\d?([ T]\d\d?:\d\d(:\d\d(\.\d+)?)?{ZONE_PATTERN}?)?",
}
MAX_LINE_LENGTH = 100_000
MAX_LINEAR_SEARCH_ITEMS = 200


@dataclass(frozen=True)
class Table:
    """One official table. Its first column is the key that joins it to the stays."""

    name: str
    layout: str  # each column as name:type, followed by ? if the column is optional
    item: str = ""  # SQL expression for a row's item, if the table is filtered by item
    source: str = ""  # the name in the item table, if different from `name`
    if_absent: str = ""  # the consequence of its absence, if the table is optional
    is_for_labels: bool = False  # the table has no measurement that the models require
    has_unquoted_tabs: bool = False  # if it is tab-separated, a quote is an ordinary character

    @property
    def columns(self) -> dict[str, str]:
        return dict(column.rstrip("?").split(":") for column in self.layout.split())

    @property
    def required_columns(self) -> list[str]:
        return [column.partition(":")[0] for column in self.layout.split() if not column.endswith("?")]

    @property
    def key(self) -> str:
        return next(iter(self.columns))


class Header(NamedTuple):
    separator: str
    names: list[str]
    first_row: list[str]
    schema: pa.Schema | None = None  # of a Parquet file


def get_table_name(path: Path) -> str:
    """Return the lowercase table name, or "" if `path` is not a CSV or Parquet file name."""
    match = re.fullmatch(r"([^.].*)\.(csv|csv\.gz|parquet)", path.name.lower())
    return match[1] if match else ""


def find_table_files(directory: Path) -> dict[str, Path]:
    """Map table names to the files in `directory`, or to its directories of shards. A plain CSV file is preferred."""
    subdirectories = [path for path in directory.glob("*") if path.name.lower() in SUBDIRECTORIES]
    paths = [path for parent in [*subdirectories, directory] for path in sorted(parent.glob("*"), reverse=True)]
    files = {get_table_name(path): path for path in paths if get_table_name(path) and path.is_file()}
    return {get_table_name(path) or path.name.lower(): path for path in paths if path.is_dir()} | files


def list_shards(path: Path) -> list[Path]:
    """List the files of the table at `path`. If a directory has both Parquet and CSV files, they are its copies."""
    if not path.is_dir():
        return [path]
    relative_paths = (file.relative_to(path) for file in sorted(path.rglob("*")) if file.is_file())
    shards = [path / file for file in relative_paths if get_table_name(file) and not file.parts[0].startswith(".")]
    return [shard for shard in shards if _is_parquet(shard)] or shards


def _is_parquet(path: Path) -> bool:
    return path.suffix.lower() == ".parquet"


def _is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _read_parquet_header(path: Path) -> Header:
    try:
        with parquet.ParquetFile(path) as file:
            first_rows = next(file.iter_batches(1, use_threads=False), None)
            cells = [column[0].as_py() for column in first_rows.columns] if first_rows else []
            schema = file.schema_arrow
    except pa.ArrowException, OSError:
        raise InputError(f"{path} is a truncated or invalid Parquet file. Export it again.") from None
    names = [name.strip().lower() for name in schema.names]
    return Header("", names, ["" if cell is None else str(cell).strip() for cell in cells], schema)


def read_header(path: Path) -> Header:
    if _is_parquet(path):
        return _read_parquet_header(path)
    try:
        with (gzip.open if _is_gzipped(path) else open)(path, "rt", encoding="utf-8-sig", errors="replace") as file:
            line, second_line = file.readline(MAX_LINE_LENGTH), file.readline(MAX_LINE_LENGTH)
    except gzip.BadGzipFile, EOFError, zlib.error:
        raise InputError(f"{path} is a truncated or invalid gzip file. Download it again.") from None
    if "\0" in line:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8, or use the official file.")
    separator = max(SEPARATORS, key=line.count)
    names, first_row = (next(csv.reader([text], delimiter=separator), []) for text in (line, second_line))
    return Header(separator, [name.strip().lower() for name in names], [cell.strip() for cell in first_row])


def check_columns(table: Table, path: Path) -> None:
    _, names, first_row, _ = read_header(path)
    if missing := [column for column in table.required_columns if column not in names]:
        raise InputError(f"{path} lacks the column {', '.join(missing).upper()}. Its first line must be the header.")
    if repeated := [column for column in table.columns if names.count(column) > 1]:
        raise InputError(f"{path} has more than one column {', '.join(repeated).upper()}. Keep one.")
    for column, cell in zip(names, first_row, strict=False):
        kind = table.columns.get(column, "")
        if kind in CELL_PATTERNS and cell not in EMPTY_CELLS and not re.fullmatch(CELL_PATTERNS[kind], cell):
            raise InputError(_describe_bad_cell(path, 2, column, kind))


def has_time_zone(table: Table, path: Path) -> bool | None:
    """Return whether the times in the first row of `path` have a zone, or None if that row has no time of day."""
    _, names, first_row, _ = read_header(path)
    cells = dict(zip(names, first_row, strict=False))
    times = [cells[name] for name, kind in table.columns.items() if kind == "time" and ":" in cells.get(name, "")]
    return any(re.search(f"{ZONE_PATTERN}$", time) for time in times) if times else None


def _describe_bad_cell(path: Path, row: int, column: str, kind: str) -> str:
    """`row` counts a header line, which a Parquet file does not have."""
    location = f"{path}, row {row - _is_parquet(path)}"
    return f"{location}: {column.upper()} is not {TYPES[kind][1]}. Correct it, or use the official file."


def quote_sql(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def _build_scan(table: Table, path: Path) -> tuple[str, set[str]]:
    """Build the SQL that scans `path`, and list the columns that already have their type. The others are text.

    The CSV dialect is explicit, because DuckDB misdetects it from the first rows. Most rows are filtered out by item
    id, so the other cells stay text until after the filter.
    """
    separator, names, _, schema = read_header(path)
    file = quote_sql(glob.escape(str(path)))
    aliases = [name if name in table.columns else f"unused_{index}" for index, name in enumerate(names)]
    if schema:
        is_typed = {"id": pa.types.is_integer, "number": pa.types.is_floating, "time": pa.types.is_timestamp}
        kinds = {name: table.columns[name] for name in names if name in table.columns}
        typed = {
            name for name, kind in kinds.items() if kind in is_typed and is_typed[kind](schema.types[names.index(name)])
        }
        selection = [name if name in typed else f"{name}::VARCHAR AS {name}" for name in kinds]
        scan = f"read_parquet({file}, hive_partitioning = false) AS file({', '.join(aliases)})"
    else:
        typed, selection = {table.item} if table.columns.get(table.item) == "id" else set(), ["*"]
        columns = {alias: "BIGINT" if alias in typed else "VARCHAR" for alias in aliases}
        quote = "" if table.has_unquoted_tabs and separator == "\t" else '"'
        scan = f"""read_csv({file}, columns = {columns}, header = true, auto_detect = false,
            delim = {quote_sql(separator)}, quote = '{quote}', escape = '{quote}', hive_partitioning = false,
            compression = '{"gzip" if _is_gzipped(path) else "none"}')"""
    selection += [f"NULL::VARCHAR AS {name}" for name in table.columns if name not in names]
    return f"(SELECT {', '.join(selection)} FROM {scan})", typed


def _build_nonempty_test(column: str) -> str:
    return f"NOT list_contains([{', '.join(map(quote_sql, EMPTY_CELLS))}], trim({column}))"


def _build_try_cast(column: str, kind: str) -> str:
    """Build SQL that casts `column`, or gives NULL. Any number is a flag: pandas saves nullable flags as 1.0."""
    if kind == "flag":
        return f"coalesce(nullif(try_cast({column} AS DOUBLE), 'NaN') <> 0, try_cast(trim({column}) AS BOOLEAN))"
    cast = f"try_cast({column} AS {TYPES[kind][0]})"
    return f"CASE WHEN {column} NOT IN ('NaN', 'nan') THEN {cast} END" if kind == "number" else cast


def _build_cast(column: str, kind: str, is_typed: bool, converts_to_utc: bool) -> str:
    is_nonempty = _build_nonempty_test(column)
    if kind == "text":
        return f"CASE WHEN {is_nonempty} THEN trim({column}) END"
    if kind == "key":  # pandas saves an integer column with gaps as 1.0
        return f"CASE WHEN suffix({column}, '.0') THEN trim({column}[:-3]) WHEN {is_nonempty} THEN trim({column}) END"
    try_cast = _build_try_cast(column, kind)
    if kind == "time" and converts_to_utc:  # a cast to TIMESTAMP would discard the offset
        try_cast = f"make_timestamp(epoch_us(try_cast({column} AS TIMESTAMPTZ)))"
    if is_typed:
        return f"nullif({column}::DOUBLE, 'NaN')" if kind == "number" else try_cast
    return f"coalesce({try_cast}, CASE WHEN {is_nonempty} THEN error('bad cell in {column}') END)"


def _build_row_filter(table: Table, path: Path, items: list[int] | list[str]) -> str:
    if not table.item:
        return "true"
    literals = ", ".join(quote_sql(item) if isinstance(item, str) else str(item) for item in items) or "NULL"
    if _is_parquet(path) or len(items) > MAX_LINEAR_SEARCH_ITEMS:
        return f"{table.item} IN ({literals})"
    return f"list_contains([{literals}], {table.item})"  # IN becomes a join, which hides the scan's progress


def create_empty_table(connection: DuckDBPyConnection, table: Table) -> None:
    columns = [f"{name} {TYPES[kind][0]}" for name, kind in table.columns.items() if name != table.item]
    if table.item:
        columns.append(f"item {TYPES[table.columns.get(table.item, 'text')][0]}")
    connection.execute(f"CREATE TABLE all_{table.name} ({', '.join(columns)})")


def load_file(
    connection: DuckDBPyConnection, table: Table, path: Path, items: list[int] | list[str], converts_to_utc: bool
) -> None:
    """Append the rows of `items` to `all_<name>`, in one pass over `path`.

    If `converts_to_utc`, a time with no zone is taken in the connection's TimeZone.
    """
    import duckdb

    (scan, typed), row_filter = _build_scan(table, path), _build_row_filter(table, path, items)
    casts = {name: _build_cast(name, kind, name in typed, converts_to_utc) for name, kind in table.columns.items()}
    columns = [cast for name, cast in casts.items() if name != table.item] + [table.item] * bool(table.item)
    if table.columns.get(table.item) == "id" and table.item not in typed:
        row_filter = row_filter.replace(table.item, casts[table.item])
    try:
        connection.execute(f"INSERT INTO all_{table.name} SELECT {', '.join(columns)} FROM {scan} WHERE {row_filter}")
    except (duckdb.InvalidInputException, duckdb.ConversionException, duckdb.IOException) as error:
        # DuckDB's message contains the patient's row, so only its line number is reported.
        raise InputError(_describe_load_error(connection, table, path, row_filter, str(error))) from None


def count_values(connection: DuckDBPyConnection, table: Table, path: Path) -> dict[str, int]:
    """Count the rows of `path` by their item."""
    import duckdb

    query = f"SELECT {table.item} AS item, count(*) FROM {_build_scan(table, path)[0]} WHERE item NOT NULL GROUP BY 1"
    try:
        return dict(connection.sql(query).fetchall())
    except (duckdb.InvalidInputException, duckdb.ConversionException, duckdb.IOException) as error:
        raise InputError(_describe_load_error(connection, table, path, "true", str(error))) from None


def _describe_load_error(connection: DuckDBPyConnection, table: Table, path: Path, row_filter: str, error: str) -> str:
    first_line = error.partition("\n")[0]
    if bad_cell := re.search(r"bad cell in (\w+)", first_line):
        column, kind = bad_cell[1], table.columns[bad_cell[1]]
        connection.execute("SET preserve_insertion_order = true")
        rows = f"SELECT *, row_number() OVER () + 1 AS line FROM {_build_scan(table, path)[0]}"
        condition = f"{_build_nonempty_test(column)} AND {_build_try_cast(column, kind)} IS NULL"
        condition += "" if column == table.item else f" AND {row_filter}"
        [(line,)] = connection.sql(f"SELECT coalesce(min(line), 2) FROM ({rows}) WHERE {condition}").fetchall()
        return _describe_bad_cell(path, line, column, kind)
    if bad_line := re.search(r"CSV Error on Line: (\d+)", first_line):
        if "Invalid unicode" in error:
            return f"{path}, line {bad_line[1]} is not UTF-8 text. Save it as CSV in UTF-8, or use the official file."
        if "Error when converting" in error:
            return _describe_bad_cell(path, int(bad_line[1]), table.item, "id")
        return (
            f"{path}, line {bad_line[1]} has too few or too many cells, or a stray quote. "
            "If the file is truncated, download it again."
        )
    if "space" in first_line or "Could not write" in first_line:
        return f"The disk is full while reading {path}. Set SEPSIS_SCRATCH to a larger volume."
    if _is_parquet(path):
        return f"{path} is a corrupt Parquet file. Export it again."
    return f"{path} cannot be read as CSV: it is corrupt, or mixes line endings. Use the official file."
