"""Read the auxiliary tables that are joined to a source by id: onsets and predictions."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sepsislib.core.errors import InputError
from sepsislib.ingestion.export import cells
from sepsislib.ingestion.export.discovery import Data, discover_tables
from sepsislib.ingestion.export.files import ID_ROLES, Chunk
from sepsislib.ingestion.export.layout import LABELS, Layout, describe_missing_column, infer_layout, resolve_id_columns
from sepsislib.ingestion.export.mapping import Mapping
from sepsislib.ingestion.export.scan import EMPTY_ID_ERROR, drop_non_data_rows
from sepsislib.ingestion.export.stay_columns import check_onset_flags, read_onsets
from sepsislib.ingestion.export.times import ELAPSED, TimeParser, is_duration
from sepsislib.ingestion.report import IngestionReport
from sepsislib.tables import FORMULA_START

ESCAPED_FORMULA = re.compile("^'" + FORMULA_START[1:])


def open_keyed_table(data: Data, mapping: Mapping, required_role: str, title: str) -> Layout:
    """Return the layout of the table in `data` that has `required_role`, or else of the first table."""
    layouts = [infer_layout(table) for table in discover_tables(data, mapping, IngestionReport())]
    layout = next((candidate for candidate in layouts if required_role in candidate), layouts[0])
    if isinstance(data, pd.DataFrame):
        layout.table.name, layout.table.locate_row = title, lambda row: f"{title}, row {row}"
    resolve_id_columns([layout])
    if "stay_id" not in layout:
        raise InputError(describe_missing_column(layout, "patient_id", "patient_id", ID_ROLES))
    return layout


def read_keyed_chunks(layout: Layout, required_role: str, is_file: bool) -> Iterator[tuple[Chunk, np.ndarray]]:
    """Yield each chunk without its empty rows, and each row's id."""
    for chunk in layout.table.read_chunks():
        chunk = drop_non_data_rows(layout, chunk, "stay_id", IngestionReport())
        column = layout.get_column(chunk, "stay_id")
        codes, texts = cells.factorize_text(column)
        # Output files escape with an apostrophe any id that a spreadsheet would run as a formula.
        texts = [ESCAPED_FORMULA.sub("", text) for text in texts] if is_file else texts
        ids = np.array([cells.normalize_id(text) for text in texts], object)
        has_id = (ids != "")[codes]
        if not has_id.all():
            value_codes, values = cells.factorize_text(layout.get_column(chunk, required_role))
            if (orphaned := ~has_id & np.array([text != "" for text in values])[value_codes]).any():
                raise InputError(column.format_error(orphaned, EMPTY_ID_ERROR))
            chunk = Chunk(chunk.cells.filter(has_id), chunk.rows[has_id])
        if has_id.any():
            yield chunk, ids[codes[has_id]]


@dataclass
class OnsetTable:
    table: pd.DataFrame  # by id: onset (NaN for a control), not_labelled, and row
    layout: Layout
    kind: str
    is_unit_assumed: bool

    @property
    def location(self) -> str:
        return f"{self.layout.table.name}, column {self.layout.get_fields('onset')[0].header}"


def load_onsets(data: Data, mapping: Mapping) -> OnsetTable:
    layout = open_keyed_table(data, mapping.derive_table_mapping(), "onset", "The onsets")
    if "onset" not in layout:
        raise InputError(f"{layout.table.name} needs an `onset` column, holding an hour of the stay or a time.")
    parser, kinds, has_unit = TimeParser(mapping), set(), bool(layout.get_unit("onset"))
    report = IngestionReport(accepted_anomalies=mapping.accept)
    parts = [pd.DataFrame({"id": pd.Series(dtype=object), "onset": 0.0, "label": 0.0, "not_labelled": False, "row": 0})]
    for chunk, ids in read_keyed_chunks(layout, "onset", not isinstance(data, pd.DataFrame)):
        onsets = read_onsets(layout, chunk, parser, report)
        has_unit |= is_duration(layout.get_column(chunk, "onset"))
        kinds |= {onsets.kind} if np.isfinite(onsets.hours).any() else set()
        part = pd.DataFrame({"id": ids, "onset": onsets.hours, "row": chunk.rows})
        reasons = layout.read_text(chunk, "not_labelled").str.lower()  # as `sepsis label` writes it
        for role in filter(layout.__contains__, LABELS):
            part["label"] = cells.parse_flags(layout.get_column(chunk, role), cells.YES_NO)
        parts.append(part.assign(not_labelled=~reasons.isin(["", "0", "false", "no"])))
    report.check_error_rates()
    if len(kinds) > 1:
        raise InputError(f"{layout.table.name} mixes {' and '.join(sorted(kinds))}. Use one kind of time.")
    table = pd.concat(parts).groupby("id").agg({"onset": "min", "label": "max", "not_labelled": "max", "row": "min"})
    table["onset"] = check_onset_flags(table["label"].mask(table["not_labelled"]), table["onset"], layout.table.name)
    return OnsetTable(table, layout, next(iter(kinds), ELAPSED), bool(kinds) and not has_unit)
