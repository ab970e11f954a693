"""Read a user's table and predictions, under the user's own column names, with the export readers."""

import difflib
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from sepsislib.audit.checks import format_columns
from sepsislib.audit.panel import Panel
from sepsislib.core.errors import InputError
from sepsislib.ingestion.export import cells, files, names, times
from sepsislib.ingestion.export.mapping import Mapping, MappingSource, read_mapping
from sepsislib.ingestion.report import IngestionReport

type TableSource = str | Path | pd.DataFrame

MAX_PARTITIONS = 20
# In order of preference.
TEST_NAMES = ("test", "testing", "holdout", "heldout", "validation", "valid", "val", "eval", "dev")
TRAIN_NAMES = ("train", "training")
SCORE_NAMES = ("risk", "score", "prediction", "probability")
DATE = r"\d{1,4}([-/.])\d{1,2}\1\d{2,4}\b"


@dataclass
class RawTable:
    name: str
    columns: dict[str, cells.Column]
    mapping: Mapping


class RowKeys(NamedTuple):
    ids: np.ndarray
    time: np.ndarray
    has_dates: bool

    def to_index(self) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays([self.ids, self.time.round(6)])


class ParsedTable(NamedTuple):
    panel: Panel
    keys: RowKeys  # of the panel's rows
    source_rows: np.ndarray  # each panel row's index among the table's rows
    is_train: np.ndarray  # the rows whose predictions are not held out
    notes: list[str]


def check_columns(headers: list[str], expected: dict[str, Sequence[str]], table_name: str) -> None:
    """`expected` has the column names that each parameter was given."""
    for parameter, column_names in expected.items():
        for name in column_names:
            if name not in headers:
                available = list(map(str, headers))
                closest = difflib.get_close_matches(str(name).lower(), [header.lower() for header in available], 1)
                available.sort(key=lambda header: header.lower() not in closest)
                raise InputError(
                    f"`{parameter}` is {name!r}, but {table_name} has no such column. "
                    f"Give one of its columns: {format_columns(available)}."
                )
    counts = Counter(name for column_names in expected.values() for name in set(column_names))
    if repeated := [name for name, count in counts.items() if count > 1]:
        parameters = " and ".join(f"`{key}`" for key, column_names in expected.items() if repeated[0] in column_names)
        raise InputError(f"{parameters} both name the column {repeated[0]!r}. Give each a different column.")


def _find_table(source: TableSource, key_names: list[str], mapping: Mapping, frame_name: str) -> files.Table:
    if isinstance(source, pd.DataFrame):
        if source.empty:
            raise InputError(f"{frame_name} has no rows.")
        return files.wrap_dataframe(source, mapping, frame_name)
    if not isinstance(source, str | Path):
        raise InputError(f"{frame_name} must be a pandas DataFrame or a path, not {type(source).__name__}.")
    # The reader takes the first row with an id column for the header, so any of `key_names` identifies it.
    header_mapping = replace(
        mapping, names={names.normalize_name(name): names.NameMatch("stay_id") for name in key_names}
    )
    try:
        tables = files.open_tables(Path(source), header_mapping, IngestionReport())
    except InputError as error:
        if "no patient_id column" not in str(error):
            raise
        raise InputError(
            f"{source} has no header with any of the columns {format_columns(key_names)}. Add or correct them."
        ) from None
    if len(tables) > 1:
        raise InputError(
            f"{source} has {len(tables)} sheets with these columns. Save the one to audit as its own file."
        )
    return tables[0]


def open_table(
    source: TableSource, key_names: list[str], mapping_source: MappingSource = None, frame_name: str = "table"
) -> RawTable:
    """Load every named column. Blank rows, and the unnamed index that pandas and R write, are dropped."""
    mapping = read_mapping(mapping_source)
    table = _find_table(source, key_names, mapping, frame_name)
    if not (chunks := list(table.read_chunks())):
        raise InputError(f"{table.name} has no rows.")
    rows, columns = np.concatenate([chunk.rows for chunk in chunks]), {}
    for index, header in enumerate(map(str.strip, table.headers)):
        if header in columns:
            raise InputError(f"{table.name} has two columns named {header!r}. Rename or remove one.")
        if header and not header.startswith(("Unnamed: ", "__index_level_")):
            arrays = [chunk.cells.column(index) for chunk in chunks]
            if len({array.type for array in arrays}) > 1:  # a DataFrame's object column is typed chunk by chunk
                arrays = [array.cast(pa.string()) for array in arrays]
            merged = pa.chunked_array([part for array in arrays for part in array.chunks], arrays[0].type)
            columns[header] = cells.build_column(header, merged, rows, table.locate_row)
    is_blank = np.ones(len(rows), bool)
    for column in columns.values():
        is_blank &= column.cells.is_null().to_numpy(zero_copy_only=False)
    if is_blank.all():
        raise InputError(f"{table.name} has no rows.")
    if is_blank.any() and not isinstance(source, pd.DataFrame):
        columns = {header: column.take(np.flatnonzero(~is_blank)) for header, column in columns.items()}
    decimal = mapping.decimal or cells.detect_decimal(
        column.take(np.arange(len(column))[:10_000]) for column in columns.values()
    )
    return RawTable(table.name, columns, replace(mapping, decimal=decimal))


def _parse_text(column: cells.Column, parameter: str) -> np.ndarray:
    codes, texts = cells.factorize_text(column)
    values = np.array([cells.normalize_id(text) for text in texts], object)
    if (is_empty := (values == "")[codes]).any():
        raise InputError(column.format_error(is_empty, f"it is empty, but every row needs a value for `{parameter}`."))
    return values[codes]


def read_keys(table: RawTable, id: str, time: str) -> RowKeys:
    ids, column = _parse_text(table.columns[str(id)], "id"), table.columns[str(time)]
    parsed = times.TimeParser(table.mapping).parse_times(column, None)
    if (is_empty := ~np.isfinite(parsed.hours)).any():
        raise InputError(
            column.format_error(is_empty, "it is empty or infinite, but every row needs a value for `time`.")
        )
    return RowKeys(ids, parsed.hours, parsed.kind != times.ELAPSED)


def _parse_feature(column: cells.Column, keys: RowKeys, mapping: Mapping, notes: list[str]) -> np.ndarray:
    """Return numbers. A date becomes hours from the row's time, and other text becomes category codes."""
    parser, first_text = times.TimeParser(mapping), times.get_first_text(column)
    if pa.types.is_timestamp(column.cells.type) or times.is_duration(column) or re.match(DATE, first_text):
        parsed = parser.parse_times(column, None)
        return parsed.hours - keys.time * (keys.has_dates and parsed.kind != times.ELAPSED)
    values, leftovers = cells.parse_numbers(column, mapping.decimal, cells.YES_NO)
    text_count = sum(int(np.isnan(values[rows]).sum()) for rows in leftovers.values())
    if text_count > np.isfinite(values).sum() / 10:
        codes, texts = cells.factorize_text(column)
        categories = pd.Series(texts).mask(lambda text: text.str.casefold().isin(cells.MISSING))
        return categories.rank(method="dense").to_numpy()[codes]
    if text_count:
        notes.append(f"Text cells among the numbers of {column.header} were read as missing: {text_count:,}.")
    return np.where((np.abs(values) < np.finfo(np.float32).max) & ~np.isin(values, mapping.missing), values, np.nan)


def _parse_split(column: cells.Column) -> tuple[np.ndarray, np.ndarray, np.ndarray, str]:
    """Return (partition codes, test mask, training mask, a note on the choice)."""
    codes, texts = pd.factorize(_parse_text(column, "split"), sort=True)
    merged_codes, values = pd.factorize(pd.Series(texts).str.casefold())
    partition = merged_codes[codes]
    if not 2 <= len(values) <= MAX_PARTITIONS:
        raise InputError(
            f"`split` is {column.header!r}, whose number of distinct values is {len(values):,}. "
            f"Give a column with 2 to {MAX_PARTITIONS}, such as train and test, or fold numbers."
        )
    normalized = [names.normalize_name(value) for value in values]
    is_train = np.isin(normalized, TRAIN_NAMES)
    if named := [normalized.index(name) for name in TEST_NAMES if name in normalized]:
        test_code, reason = named[0], ""
    elif len(values) == 2 and not is_train.any():
        test_code, reason = int(np.bincount(partition).argmin()), ", the smaller partition"
    else:
        test_code, reason = int(np.flatnonzero(~is_train)[-1]), ", the last partition"
    note = f"The test rows are those where {column.header} is {values[test_code]}{reason}."
    if named or len(values) == 2:  # otherwise these are folds, and each has out-of-fold predictions
        is_train = np.arange(len(values)) != test_code
    return partition, partition == test_code, is_train[partition], note


def read_table(
    source: TableSource,
    id: str,
    time: str,
    label: str | None,
    split: str | None = None,
    ignore: Sequence[str] = (),
    mapping_source: MappingSource = None,
) -> ParsedTable:
    """Every other column is a feature. Without `label`, every row is negative."""
    roles = {"id": id, "time": time, "label": label, "split": split}
    key_names = [name for name in roles.values() if name is not None]
    table, notes = open_table(source, key_names, mapping_source), list[str]()
    expected: dict[str, Sequence[str]] = {role: [name] for role, name in roles.items() if name is not None}
    expected["ignore"] = [ignore] if isinstance(ignore, str) else ignore
    check_columns(list(table.columns), expected, table.name)
    keys = read_keys(table, id, time)
    labels = np.zeros(len(keys.ids)) if label is None else cells.parse_flags(table.columns[label], cells.YES_NO)
    if label is not None and not (labels == 1).any():
        raise InputError(f"`label` is {label!r}, which is never 1 in {table.name}. Give a column of 0 and 1.")
    order = np.lexsort((keys.time, pd.factorize(keys.ids, sort=True)[0]))
    if unlabelled_count := int(np.isnan(labels).sum()):
        notes.append(f"Rows without a label were left out: {unlabelled_count:,}.")
        order = order[~np.isnan(labels[order])]
    partition, is_test, is_train = None, None, np.zeros(len(order), bool)
    if split is not None:
        partition, is_test, is_train, note = _parse_split(table.columns[split].take(order))
        notes.append(note)
    features = {
        name: _parse_feature(table.columns.pop(name), keys, table.mapping, notes)[order].astype(np.float32)
        for name in list(table.columns)
        if name not in [*key_names, *expected["ignore"]] and names.normalize_name(name) not in table.mapping.ignore
    }
    keys = RowKeys(keys.ids[order], keys.time[order], keys.has_dates)
    frame = pd.DataFrame(features, index=pd.RangeIndex(len(order)), copy=False)
    panel = Panel(frame, pd.factorize(keys.ids)[0], keys.time, labels[order] == 1, partition, is_test, keys.has_dates)
    return ParsedTable(panel, keys, order, is_train, notes)


def _find_score_column(table: RawTable, known_names: list[str]) -> cells.Column:
    candidates = [name for name in table.columns if name not in known_names]
    candidates = [name for name in candidates if names.normalize_name(name) in SCORE_NAMES] or candidates
    if len(candidates) != 1:
        hint = f"It could be any of {format_columns(candidates)}" if candidates else "It has no other column"
        raise InputError(f"{table.name} needs one column of scores. {hint}. Name the score's column `risk`.")
    return table.columns[candidates[0]]


def read_scores(
    source: TableSource,
    keys: RowKeys,
    key_names: list[str],
    mapping_source: MappingSource = None,
    frame_name: str = "predictions",
) -> tuple[np.ndarray, int]:
    """Return (a score for each of `keys` or NaN, the number of predictions that match none).

    `key_names` are the id and time columns, then any others that are not the score. Repeated predictions are averaged.
    """
    id, time = key_names[:2]
    table = open_table(source, key_names, mapping_source, frame_name)
    check_columns(list(table.columns), {"id": [id], "time": [time]}, table.name)
    column = _find_score_column(table, key_names)
    values = cells.parse_strict(column, table.mapping.decimal, "is not a number.", cells.YES_NO)
    if np.isinf(values).any():
        raise InputError(column.format_error(np.isinf(values), "it is infinite. Give a finite score."))
    scores = pd.Series(values, read_keys(table, id, time).to_index()).dropna().groupby(level=[0, 1]).mean()
    indices = scores.index.get_indexer(keys.to_index())
    matched_count = len(np.unique(indices[indices >= 0]))
    if 2 * matched_count <= len(scores):
        raise InputError(
            f"{table.name}: only {matched_count:,} of {len(scores):,} scores match a row of the table. "
            f"Write {id} and {time} as the table does."
        )
    return np.where(indices >= 0, scores.to_numpy()[indices], np.nan), len(scores) - matched_count
