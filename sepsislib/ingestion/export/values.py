"""Extract values from a chunk of measurements, in wide or long format."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute

from sepsislib.core.errors import InputError
from sepsislib.ingestion.export import cells, names
from sepsislib.ingestion.export.cells import Column
from sepsislib.ingestion.export.files import Chunk
from sepsislib.ingestion.export.layout import LABELS, Layout
from sepsislib.ingestion.export.names import QUANTITIES, NameMatch
from sepsislib.ingestion.report import IngestionReport
from sepsislib.ingestion.vocabulary import BLOOD_TESTS, classify_term, normalize_term

FLAG_KEYWORDS: dict[str, dict] = {
    "Gender": cells.SEXES | cells.UNSPECIFIED_SEXES,
    **dict.fromkeys(["Unit1", "Unit2", "Ventilated", *LABELS], cells.YES_NO),
}
PRESSURE_PATTERN = r"^\s*(?P<SBP>[\d.]+)\s*/\s*(?P<DBP>[\d.]+)\s*(?:[(/]\s*(?P<MAP>[\d.]+)\s*\)?)?\s*(?i:mm ?hg)?\s*$"
MIN_STAYS_TO_SHOW = 3  # a name shared by this many stays cannot be a patient's name or id


class Channel(NamedTuple):
    """One source of one variable's values."""

    variable: str
    source: str  # the column, or the name in a column of variables
    unit: str | None


class ChannelValues(NamedTuple):
    channel: Channel
    indices: np.ndarray  # row indices in the chunk
    values: np.ndarray


class ValueReader:
    def __init__(self, layout: Layout, requested: set[str], report: IngestionReport):
        self.layout, self.requested, self.report, self.mapping = layout, requested, report, layout.table.mapping
        self.decimal = self.mapping.decimal
        self.unknown_rows: Counter[str] = Counter()
        self.unknown_stays: dict[str, set[int]] = defaultdict(set)
        self.known_names: dict[str, str] = {}  # source name to standard name

    def _record_name(self, text: str, meaning: NameMatch) -> bool:
        """Record a source name, and return whether all its qualifiers are known."""
        self.known_names[text] = meaning.name
        self.report.record_unknown_terms("qualifiers", meaning.qualifiers, f"{self.layout.table.name}, {text}")
        return not meaning.qualifiers

    def _list_wide_columns(self, chunk: Chunk) -> Iterator[tuple[str, str | None, Column]]:
        for name in [name for name in self.layout.candidates if name in self.requested]:
            try:
                fields = self.layout.get_fields(name)
            except InputError as error:
                self.report.report_error(str(error))
                continue
            for field in [field for field in fields if self._record_name(field.header, field.meaning)]:
                yield name, self.mapping.units.get(name) or field.meaning.unit, self.layout.read_column(chunk, field)

    def read_values(
        self, chunk: Chunk, stay: np.ndarray
    ) -> tuple[list[ChannelValues], list[ChannelValues], np.ndarray]:
        """Return the values of wide-format columns, those of the `value` column, and a mask of rows that have any.

        The mask covers every known variable, so that a stay has the same hours whichever are requested.
        """
        layout, columns = self.layout, list(self._list_wide_columns(chunk))
        if self.decimal is None:
            value_columns = [layout.get_column(chunk, "value")] if layout.is_long else []
            numeric = [column for *_, column in columns] + value_columns
            self.decimal = cells.detect_decimal(numeric)
        wide, all_rows = [], np.arange(len(chunk.rows))
        for name, unit, column in columns:
            unit_field = layout.unit_columns.get(name)
            groups = _group_by_text(layout.read_column(chunk, unit_field)) if unit_field else [("", all_rows)]
            for row_unit, indices in groups:
                if has_specimen := "specimen" in layout and name in BLOOD_TESTS:
                    indices = self._select_blood_samples(name, chunk, indices[~cells.flag_missing(column)[indices]])
                part = column.take(indices) if unit_field or has_specimen else column
                wide += self._parse_column(name, column.header, row_unit, unit, part, indices)
        is_used = np.zeros(len(stay), bool)
        long = list(self._read_long(chunk, stay, is_used)) if layout.is_long else []
        if wide:
            is_used[wide[0].indices] = True  # saves checking most rows again
        return wide, long, ~layout.flag_blank_rows(chunk, {*QUANTITIES, *LABELS}, ~is_used)

    def _select_blood_samples(self, name: str, chunk: Chunk, indices: np.ndarray) -> np.ndarray:
        specimens = self.layout.get_column(chunk, "specimen").take(indices)
        codes, texts = cells.factorize_text(specimens)
        is_blood = []
        for text in texts:
            meaning = "blood" if text.casefold() in cells.MISSING else classify_term("qualifiers", text, name)
            if (meaning := self.mapping.terms.get(("specimens", normalize_term(text)), meaning)) is None:
                self.report.record_unknown_terms("specimens", [text], f"{self.layout.table.name}, {specimens.header}")
            is_blood.append(meaning in ("blood", "same"))
        is_selected = np.array(is_blood, bool)[codes]
        self.report.excluded_rows["not a blood sample"] += int((~is_selected).sum())
        return indices[is_selected]

    def _read_long(self, chunk: Chunk, stay: np.ndarray, is_used: np.ndarray) -> Iterator[ChannelValues]:
        """Yield the requested variables, and set `is_used` for each row that has a value of a known variable."""
        layout, excluded = self.layout, self.report.excluded_rows
        values = layout.get_column(chunk, "value")
        units = layout.get_column(chunk, "unit") if "unit" in layout else None
        has_value = ~cells.flag_missing(values)
        for text, indices in _group_by_text(layout.get_column(chunk, "variable")):
            meaning = self.mapping.resolve_name(text)
            if meaning is None and names.normalize_name(text) not in self.mapping.ignore:
                self.unknown_rows[text] += len(indices)
                if len(self.unknown_stays[text]) < MIN_STAYS_TO_SHOW:
                    self.unknown_stays[text].update(np.unique(stay[indices])[:MIN_STAYS_TO_SHOW])
            if meaning is None or meaning.name not in (*QUANTITIES, *LABELS) or not self._record_name(text, meaning):
                excluded["variable not used"] += len(indices)
                continue
            if "specimen" in layout and meaning.name in BLOOD_TESTS:
                indices = self._select_blood_samples(meaning.name, chunk, indices)
            is_used[indices] = has_value[indices]
            if meaning.name not in self.requested:
                excluded["variable not used"] += len(indices)
                continue
            mapped_unit = self.mapping.units.get(meaning.name)
            for row_unit, members in _group_by_text(units.take(indices)) if units else [("", np.arange(len(indices)))]:
                rows = indices[members]
                column = values.take(rows, f"{values.header} ({text})")
                excluded["no value"] += column.cells.null_count
                # A valid unit in the variable's name counts as the row's unit.
                name_unit = meaning.unit if meaning.unit and names.get_factor(meaning.name, meaning.unit) else ""
                row_unit = row_unit or name_unit
                yield from self._parse_column(meaning.name, text, row_unit, mapped_unit or meaning.unit, column, rows)

    def _resolve_unit(self, name: str, row_unit: str, default: str | None, column: Column) -> str | None:
        """Prefer `row_unit`, and fall back to `default` if it is absent or not a known unit."""
        row_unit = "" if row_unit.casefold() in cells.MISSING else row_unit
        unit = row_unit if row_unit and (names.is_known_unit(row_unit) or not default) else default
        if unit and names.get_units(name) and not names.get_factor(name, unit):
            choices = ", ".join(names.get_units(name))
            problem = f"{name} cannot be in {unit[:30]!r}. Valid units: {choices}. "
            raise InputError(column.format_error(np.ones(1), problem + "Set its `unit` or `ignore` it in --mapping."))
        return unit if names.get_units(name) else None

    def _parse_column(
        self, name: str, source: str, row_unit: str, default_unit: str | None, column: Column, indices: np.ndarray
    ) -> list[ChannelValues]:
        if column.cells.null_count == len(column):
            return []
        try:
            if name in FLAG_KEYWORDS:
                placeholders = (*self.mapping.missing, -1) if name == "Gender" else self.mapping.missing
                by_channel = {Channel(name, source, None): cells.parse_flags(column, FLAG_KEYWORDS[name], placeholders)}
            elif name == "BP":
                by_channel = self._parse_pressures(source, column)
            else:
                unit = self._resolve_unit(name, row_unit, default_unit, column)
                by_channel = self._parse_measurements(Channel(name, source, unit), column)
        except InputError as error:
            self.report.report_error(str(error), f"{self.layout.table.name} {source}")
            return []
        parts = []
        for channel, values in by_channel.items():
            present = ~np.isnan(values)
            if self.mapping.missing and name not in FLAG_KEYWORDS:
                placeholder = np.isin(values, self.mapping.missing)
                self.report.excluded_values["listed as missing"] += int(placeholder.sum())
                present &= ~placeholder
            with np.errstate(over="ignore"):
                parts.append(ChannelValues(channel, indices[present], values[present].astype(np.float32)))
        return parts

    def _parse_measurements(self, channel: Channel, column: Column) -> dict[Channel, np.ndarray]:
        values, unparsed = cells.parse_numbers(column, self.decimal)
        by_channel, is_text, malformed = {channel: values}, np.zeros(len(column), bool), np.zeros(len(column), bool)
        for text, indices in unparsed.items():
            if np.isnan(values[indices[0]]) and not re.match(r"\W*\d", text):
                is_text[indices] = True
            elif np.isnan(values[indices[0]]) or not names.get_factor(channel.variable, text):
                malformed[indices] = True
            else:  # as in "37.2 C"
                unit_values = by_channel.setdefault(channel._replace(unit=text), np.full(len(column), np.nan))
                unit_values[indices] = values[indices]
                if unit_values is values:
                    continue
            values[indices] = np.nan
        self._count_text(column, is_text, malformed)
        return by_channel

    def _count_text(self, column: Column, is_text: np.ndarray, malformed: np.ndarray) -> None:
        """Count text such as "haemolysed" as missing. Frequent text or malformed numbers are an error."""
        self.report.excluded_values["text, not a number"] += int(is_text.sum() + malformed.sum())
        present, kind = column.cells.is_valid().to_numpy(zero_copy_only=False), self.layout.table.name + column.header
        format_error = partial(column.format_error, is_text, "it holds words. Give numbers.")
        self.report.count_errors(f"{kind} text", is_text[present], format_error, 0.5, 5)
        format_error = partial(column.format_error, malformed, "is not a number. Correct it.", quote=True)
        self.report.count_errors(f"{kind} malformed", malformed[present], format_error, 0.02)

    def _parse_pressures(self, source: str, column: Column) -> dict[Channel, np.ndarray]:
        """Parse cells such as 120/80 and 120/80 (93) to SBP, DBP and MAP."""
        if not column.is_text or not cells.match_regex(column.cells, "/").any():
            value_count = len(column) - column.cells.null_count
            self.report.excluded_values["blood pressure not in the form 120/80"] += value_count
            return {}
        parts, by_channel = compute.extract_regex(column.cells, PRESSURE_PATTERN), {}
        for name, part in zip(("SBP", "DBP", "MAP"), parts.flatten(), strict=True):
            part = compute.if_else(compute.equal(part, ""), pa.scalar(None, pa.string()), part)
            values = cells.parse_numbers(Column(column.header, part, column.rows, column.locate_row), ".").values
            by_channel[Channel(name, source, None)] = values
        unmatched = parts.is_null().to_numpy(zero_copy_only=False)
        malformed = unmatched & cells.match_regex(column.cells, r"^\W*\d")
        self._count_text(column, unmatched & ~malformed & cells.match_regex(column.cells, "[A-Za-z]{5}"), malformed)
        return by_channel


def _group_by_text(column: Column) -> list[tuple[str, np.ndarray]]:
    codes, texts = cells.factorize_text(column)
    return [(texts[code], indices) for code, indices in cells.group_indices(codes).items()]
