"""Reject columns that were not read but whose content could change a risk or a label."""

import re

import numpy as np
import pyarrow as pa

from sepsislib.ingestion.export import cells, names
from sepsislib.ingestion.export.layout import CULTURE_TABLE, MEASUREMENT_TABLE, MEDICATION_TABLE, Layout
from sepsislib.ingestion.report import IngestionReport
from sepsislib.ingestion.vocabulary import BLOOD_TESTS, classify_term

SAMPLE_ROWS = 2_000
TIMESTAMP = r"(?i)\d([-/. ]?[a-z]{3,9}[-/. ]?|[-/.]\d+[-/.])\d.*\d:\d\d"


def _find_possible_roles(layout: Layout, header: str, texts: list[str], stay_roles: list[str]) -> list[str]:
    """Return the roles that a column of `texts` could have, among those that no other column has."""
    has_records = layout.is_timed and (layout.has_values or layout.kind != MEASUREMENT_TABLE)
    has_tests = layout.kind == MEASUREMENT_TABLE and (layout.is_long or any(name in layout for name in BLOOD_TESTS))
    time_roles = {MEDICATION_TABLE: ["stopped"], CULTURE_TABLE: []}.get(layout.kind, stay_roles)
    if has_records:
        time_roles = ["time", *["known"] * (layout.kind == MEASUREMENT_TABLE), *time_roles]
    is_void_flag = any(classify_term("statuses", word) == "void" for word in re.split(r"[\W_]+", header))
    recognizers = {
        # Two-letter codes are too ambiguous for a status, but usual for a route.
        "status": lambda text: (
            has_records and (is_void_flag or text[2:] and classify_term("statuses", text, layout.kind))
        ),
        "route": lambda text: layout.kind == MEDICATION_TABLE and classify_term("routes", text),
        "specimen": lambda text: has_tests and classify_term("qualifiers", text, "Creatinine"),
        "unit": lambda text: layout.is_long and not text.isdigit() and names.is_known_unit(text),
    } | dict.fromkeys(time_roles, lambda text: re.search(TIMESTAMP, text))
    roles = [role for role in recognizers if role not in layout or role == "status"]
    return [role for role in roles if 2 * sum(bool(recognizers[role](text)) for text in texts) > len(texts)]


def check_unused_columns(layout: Layout, stay_roles: list[str], has_dates: bool, report: IngestionReport) -> None:
    """Report unread columns of timestamps, statuses, routes, specimens or units. No table has the `stay_roles`."""
    mapping, unused = layout.table.mapping, []
    for field in layout.list_unused_fields():
        if field.meaning.name in ("admitted", "discharged") and layout.is_mapped(field.meaning.name) and not has_dates:
            problem = f"it is mapped as `{field.meaning.name}`, but cannot be applied to this table's times."
            report.report_error(f"{layout.table.name}, column {field.header}: {problem} Remove the mapping entry.")
        meaning = mapping.resolve_name(field.header)  # a second status column may contradict the first
        if names.normalize_name(field.header) not in mapping.ignore and (meaning is None or meaning.name == "status"):
            unused.append(field)
    if not unused or (chunk := next(layout.table.read_chunks(), None)) is None:
        return
    for field in unused:
        dtype = chunk.cells.column(field.position).type
        if pa.types.is_nested(dtype) or pa.types.is_binary(dtype):
            continue
        column = layout.peek_column(chunk, field)
        codes, texts = cells.factorize_text(column.take(np.flatnonzero(~cells.flag_missing(column))[:SAMPLE_ROWS]))
        roles = _find_possible_roles(layout, field.header, [texts[code] for code in codes], stay_roles)
        if roles := [role for role in roles if has_dates or role not in names.TIME_ROLES]:
            entries = " or ".join(f"`{role}: {field.header}`" for role in roles)
            problem = f"{layout.table.name}, column {field.header}: it was not read, but could change the results. "
            report.report_error(f"{problem}Add {entries} to the --mapping file, or `ignore: [{field.header}]`.")


def check_locations(layout: Layout, report: IngestionReport) -> None:
    """Report transfers outside the ICU, for an export that does not say when each ICU stay began."""
    for chunk in layout.table.read_chunks() if "location" in layout else ():
        column = layout.peek_column(chunk, layout.candidates["location"][0])
        codes, texts = cells.factorize_text(column)
        if (is_outside := np.array([classify_term("locations", text) == "outside" for text in texts])[codes]).any():
            problem = "this location is not an ICU, so the ids may be hospital stays. Export only ICU stays, and give "
            problem += "each its own id and its `admitted` and `discharged` times."
            return report.report_anomaly("other locations", column.format_error(is_outside, problem))
