"""Give the SQL the meaning of a format's categories, drugs and routes. A mapping overrides the built-in ones."""

from typing import TYPE_CHECKING

from sepsislib.ingestion import vocabulary
from sepsislib.ingestion.databases.reader import read_csv_resource
from sepsislib.ingestion.databases.tables import quote_sql
from sepsislib.ingestion.export.mapping import Mapping
from sepsislib.ingestion.export.names import normalize_name

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

# For each field of categories.csv that is a status, the meaning of each value of a mapping's `statuses`.
STATUS_MEANINGS = {
    "dose_action": {"given": "given", "valid": "given"},
    "infusion_action": {"given": "running", "valid": "running", "stopped": "stopped"},
    "drug_type": {"given": "dose", "valid": "order"},
}
SPECIMEN_FIELDS = ("specimen", "fluid")


def is_antibiotic(mapping: Mapping, drug: str) -> bool:
    if (name := normalize_name(drug)) in mapping.ignore:
        return False
    if name in mapping.names:
        return mapping.names[name].name == "Antibiotic"
    return mapping.classify_term("drugs", drug) in ("antibiotic", "injected")


def classify_route(mapping: Mapping, drug: str, route: str) -> str | None:
    """Return the meaning of `route`, or None if it is unknown. Only an empty route is inferred from `drug`."""
    return mapping.classify_term("routes", route) or (None if route else vocabulary.infer_route(drug))


def classify_antibiotic(mapping: Mapping, drug: str, route: str) -> float | None:
    """Return the event value of the antibiotic `drug`, or None if `route` is not known to be systemic."""
    return vocabulary.ROUTE_VALUES.get(classify_route(mapping, drug, route) or "")


def get_mapped_cultures(mapping: Mapping) -> dict[str, str]:
    """Return the specimen, "blood" or "other", of each normalized code that `mapping` lists under `specimens`."""
    terms = mapping.terms.items()
    return {normalize_name(code): kind for (table, code), kind in terms if table == "specimens" and kind != "none"}


def _get_overrides(mapping: Mapping, field: str) -> dict[str, str]:
    overrides = {
        name: "icu" for name, match in mapping.names.items() if (field, match.name) == ("location", "admitted")
    }
    for (table, term), meaning in mapping.terms.items():
        if table == "statuses" and field in STATUS_MEANINGS:
            overrides[normalize_name(term)] = STATUS_MEANINGS[field].get(meaning, "ignored")
        elif table == "specimens" and field in SPECIMEN_FIELDS:
            overrides[normalize_name(term)] = meaning
    return overrides | dict.fromkeys(mapping.ignore, "ignored")


def create_term_functions(connection: DuckDBPyConnection, title: str, mapping: Mapping) -> None:
    """Create the table `categories` and the functions `normalize_name`, `get_meaning` and `is_antibiotic`."""
    categories = read_csv_resource("formats/categories.csv", str).fillna("")
    connection.from_df(categories).create("categories")
    lookups = []
    for field, all_rows in categories.groupby("field"):
        rows = all_rows[all_rows["format"] == title]
        meanings = dict(zip(map(normalize_name, rows["value"]), rows["meaning"], strict=True))
        meanings |= _get_overrides(mapping, str(field))
        entries = ", ".join(f"{quote_sql(value)}: {quote_sql(meaning)}" for value, meaning in meanings.items())
        lookups.append(f"WHEN '{field}' THEN MAP {{{entries}}}::MAP(VARCHAR, VARCHAR)")
    connection.execute(rf"""
        CREATE MACRO normalize_name(name) AS regexp_replace(lower(name::VARCHAR), '[^\pL\pN]', '', 'g');
        CREATE MACRO get_meaning(field, cell) AS
            (CASE field {" ".join(lookups)} END)[coalesce(normalize_name(cell), '')];
    """)
    types: dict = {"parameters": ["VARCHAR"], "return_type": "BOOLEAN"}
    connection.create_function("is_antibiotic", lambda drug: is_antibiotic(mapping, drug), **types)
