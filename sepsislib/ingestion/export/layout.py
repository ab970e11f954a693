"""Assign a role to each column of a table, and resolve the id columns that join an export's tables."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from sepsislib.core.errors import InputError
from sepsislib.ingestion.export import cells, names
from sepsislib.ingestion.export.cells import Column, build_column
from sepsislib.ingestion.export.files import Chunk, Table
from sepsislib.ingestion.export.mapping import MAPPED_RANK
from sepsislib.ingestion.export.names import QUANTITIES, NameMatch
from sepsislib.ingestion.report import IngestionReport
from sepsislib.variables import CONTEXT, MEASUREMENTS, VITALS

LABELS = ("SepsisLabel", "label")
TIME_ROLES = ("ICULOS", "hour", "time", "date", "known")
MEASUREMENT_TABLE, MEDICATION_TABLE, CULTURE_TABLE = "measurements", "medications", "cultures"
VOCABULARIES = {"status": "statuses", "route": "routes", "specimen": "specimens", "drug": "drugs"}  # by role


class Field(NamedTuple):
    position: int
    header: str
    meaning: NameMatch


@dataclass
class Layout:
    table: Table
    candidates: dict[str, list[Field]] = field(default_factory=dict)  # the best-ranked columns of each role
    unit_columns: dict[str, Field] = field(default_factory=dict)  # such as `creatinine_unit`, by variable
    used_indices: set[int] = field(default_factory=set)

    def __contains__(self, name: str) -> bool:
        return name in self.candidates

    def is_mapped(self, name: str) -> bool:
        return name in self and self.candidates[name][0].meaning.rank == MAPPED_RANK

    def get_fields(self, name: str) -> list[Field]:
        """Return the columns for `name`. Only a quantity listed in the mapping may have several."""
        matched = self.candidates[name]
        if len(matched) > 1 and not (name in QUANTITIES and self.is_mapped(name)):
            first, second = matched[0].header, matched[1].header
            alternative = f", or list both: `{name}: [{first}, {second}]`" if name in QUANTITIES else ""
            problem = f"{self.table.name}: columns {first} and {second} both mean {name}."
            raise InputError(f"{problem} Choose one in --mapping{alternative}.")
        return matched

    def peek_column(self, chunk: Chunk, column: Field) -> Column:
        return build_column(column.header, chunk.cells.column(column.position), chunk.rows, self.table.locate_row)

    def read_column(self, chunk: Chunk, index: Field) -> Column:
        """Return the column, as `peek_column` does, and mark it as used."""
        self.used_indices.add(index.position)
        return self.peek_column(chunk, index)

    def get_column(self, chunk: Chunk, name: str) -> Column:
        return self.read_column(chunk, self.get_fields(name)[0])

    def read_text(self, chunk: Chunk, role: str) -> pd.Series:
        """Return the `role` column as text, with "" where it is missing or the table has no such column."""
        if role not in self:
            return pd.Series("", range(len(chunk.rows)), "str")
        codes, texts = cells.factorize_text(self.get_column(chunk, role))
        texts = ["" if text.casefold() in cells.MISSING else text for text in texts]
        return pd.Series(texts, dtype="str").take(codes).reset_index(drop=True)

    def classify_terms(
        self, chunk: Chunk, role: str, report: IngestionReport, scope: str = "", required: np.ndarray | bool = True
    ) -> pd.Series:
        """Return each row's meaning in the vocabulary of `role`, or NaN. Record unknown terms in `required` rows."""
        texts, vocabulary = self.read_text(chunk, role), VOCABULARIES[role]
        meanings = texts.map(
            {text: self.table.mapping.classify_term(vocabulary, text, scope) for text in texts.unique()}
        )
        location = self.table.name + (f", column {self.get_fields(role)[0].header}" if role in self else "")
        report.record_unknown_terms(vocabulary, texts[meanings.isna() & required].unique(), location)
        return meanings.astype("str")

    def flag_blank_rows(self, chunk: Chunk, roles: Collection[str], candidates: np.ndarray) -> np.ndarray:
        """Flag the rows among the `candidates` mask that are missing in every column of `roles`."""
        blank = candidates.copy()
        for column in (column for role in self.candidates if role in roles for column in self.candidates[role]):
            if len(indices := np.flatnonzero(blank)):
                blank[indices] = cells.flag_missing(self.peek_column(chunk, column).take(indices))
        return blank

    def get_unit(self, name: str) -> str | None:
        return self.table.mapping.units.get(name) or self.get_fields(name)[0].meaning.unit

    @property
    def is_long(self) -> bool:
        return "variable" in self and "value" in self

    @property
    def has_values(self) -> bool:
        return self.is_long or any(name in self for name in (*QUANTITIES, *LABELS))

    @property
    def is_timed(self) -> bool:
        return any(name in self for name in TIME_ROLES)

    @property
    def needs_times(self) -> bool:
        """Whether a time column is required. A stays table may hold an untimed baseline result, which is dropped."""
        has_results = self.is_long or any(name in self for name in (*MEASUREMENTS, "BP", "drug", "specimen"))
        return has_results and not any(name in self for name in ("admitted", "born", *CONTEXT))

    @property
    def kind(self) -> str:
        if not self.is_timed or any(name in self for name in (*VITALS, "BP")):
            return MEASUREMENT_TABLE
        if "drug" in self and not self.is_long:
            return MEDICATION_TABLE
        # Microbiology may have test and result columns like any lab table. The table's name then decides.
        has_results = self.is_long or any(name in self for name in QUANTITIES)
        if "specimen" in self and (not has_results or self.is_named_for_cultures):
            return CULTURE_TABLE
        return MEASUREMENT_TABLE

    @property
    def is_named_for_cultures(self) -> bool:
        return bool(re.search("cultur|microb|micro(?![a-z])", Path(self.table.name).name, re.IGNORECASE))

    def list_unused_fields(self) -> list[Field]:
        """Return the columns that were not read. Unless one was chosen for a role, its meaning's name is ""."""
        chosen = {column.position: column for fields in self.candidates.values() for column in fields}
        return [
            chosen.get(position, Field(position, header, NameMatch("")))
            for position, header in enumerate(self.table.headers)
            if header and position not in self.used_indices
        ]

    def suggest_field(self, roles: tuple[str, ...]) -> Field | None:
        """Return an unknown column whose header resembles one of `roles`."""
        for position, header in enumerate(self.table.headers):
            if not self.table.mapping.resolve_name(header) and (suggestion := names.suggest_name(header)) in roles:
                return Field(position, header, NameMatch(str(suggestion), None, MAPPED_RANK))
        return None

    def rename_role(self, old: str, new: str) -> None:
        if old in self:
            self.candidates[new] = self.candidates.pop(old)

    def promote_to_stay_id(self, name: str) -> None:
        if "stay_id" not in self and "stay_id" not in self.table.mapping.explicit_only:
            self.rename_role(name, "stay_id")


def infer_layout(table: Table) -> Layout:
    layout, fields = Layout(table), defaultdict(list)
    for position, header in enumerate(table.headers):
        meaning = table.mapping.resolve_name(header)
        unit_header = re.fullmatch(r"(?i)(.+?)[\s_]+(units?|uom)\s*", header)
        if meaning and not (unit_header and meaning.name in QUANTITIES):
            fields[meaning.name].append(Field(position, header, meaning))
        elif unit_header and (measured := table.mapping.resolve_name(unit_header[1])):
            layout.unit_columns[measured.name] = Field(position, header, measured)
    for name, matched in fields.items():
        best_rank = min(column.meaning.rank for column in matched)
        layout.candidates[name] = [column for column in matched if column.meaning.rank == best_rank]
    if "SBP" in layout and not layout.is_mapped("BP"):
        layout.candidates.pop("BP", None)
    if "time" in layout and "hour" in layout and layout.candidates["hour"][0].meaning.rank > 0:
        del layout.candidates["hour"]  # with a time column, `minutes` may be a duration
    if "drug" not in layout and "route" in layout:
        layout.rename_role("Antibiotic", "drug")
    if any(layout.is_mapped(name) for name in ("ICULOS", "hour", "time")):
        for name in ("ICULOS", "hour", "time"):
            if not layout.is_mapped(name):
                layout.candidates.pop(name, None)
    return layout


def describe_missing_column(layout: Layout, description: str, key: str, roles: tuple[str, ...]) -> str:
    suggestion = layout.suggest_field(roles)
    entry = f"{key}: {suggestion.header if suggestion else 'YOUR_COLUMN'}"
    return f"{layout.table.name} has no {description} column. Name yours with `{entry}` in the --mapping file."


def resolve_id_columns(layouts: list[Layout]) -> None:
    """Assign each table a `stay_id`, a `person_id`, both or, if it has no id column, neither.

    `patient_id` identifies the stay unless the export has an explicit stay id. `id` has the lowest priority.
    """
    has_stay_ids = any("stay_id" in layout for layout in layouts)
    linked = any("stay_id" in layout and ("patient_id" in layout or "person_id" in layout) for layout in layouts)
    for layout in layouts:
        if has_stay_ids and "person_id" not in layout and (linked or "stay_id" in layout):
            layout.rename_role("patient_id", "person_id")
        elif not (linked and "person_id" in layout):
            layout.promote_to_stay_id("patient_id")
        if "person_id" not in layout or len(layouts) == 1:
            layout.promote_to_stay_id("id")
    if not any("stay_id" in layout for layout in layouts):
        for layout in layouts:
            layout.promote_to_stay_id("person_id")
    inferred = [layout for layout in layouts if "stay_id" in layout and not layout.is_mapped("stay_id")]
    headers = [(layout.get_fields("stay_id")[0].header, layout.table.name) for layout in inferred]
    guessed = {names.normalize_name(header): f"{header} in {table_name}" for header, table_name in headers}
    if len(guessed) > 1:
        first, second, *_ = guessed.values()
        remedy = "Under `tables` in the --mapping file, give each table a `patient_id` (the stay) or a `person_id`."
        raise InputError(f"{first} and {second} may be different kinds of id. {remedy}")
