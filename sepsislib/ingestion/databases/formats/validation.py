"""Validate the views that standard.sql lists. A value with no known meaning is an error if it could change a result."""

import json
from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from sepsislib.core.errors import InputError
from sepsislib.ingestion.databases.formats.terms import SPECIMEN_FIELDS, STATUS_MEANINGS, classify_route
from sepsislib.ingestion.events import EVENT_VARIABLES, TREATMENTS
from sepsislib.ingestion.export.mapping import Mapping
from sepsislib.ingestion.export.names import normalize_name
from sepsislib.ingestion.report import IngestionReport, format_count
from sepsislib.variables import MEASUREMENTS

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

MAX_DEFECT_FRACTION = 0.05  # large sources have a few defective rows, which are excluded and counted
MAX_UNTIMED_FRACTION, MIN_UNTIMED_ROWS = 0.9, 3
# Midnight in the connection's TimeZone. The conversion is slow, so it is skipped for UTC.
IS_UNTIMED = """({0} IS NULL OR if(current_setting('TimeZone') = 'UTC', epoch_us({0}),
    epoch_us(timezone('UTC', {0})::TIMESTAMP)) % 86400000000 = 0)"""


def format_mapping_line(key: str, value: str) -> str:
    return f"`{key}: [{json.dumps(value, ensure_ascii=False)}]`"


@dataclass
class Validator:
    connection: DuckDBPyConnection
    source_name: str
    mapping: Mapping
    report: IngestionReport

    def report_error(self, message: str) -> None:
        self.report.report_error(f"{self.source_name}: {message}")

    def _fetch_rows(self, query: str) -> list[tuple]:
        return self.connection.sql(query).fetchall()

    def _count_defects(self, view: str, noun: str) -> Counter[str]:
        """Count the rows of `view` by `defect`, and report each defect that is too frequent to exclude."""
        counts = Counter[str](dict(self._fetch_rows(f"SELECT coalesce(defect, ''), count(*) FROM {view} GROUP BY 1")))
        total = counts.total()
        del counts[""]
        for defect, count in sorted(counts.items()):
            if count > MAX_DEFECT_FRACTION * total:
                self.report_error(f"{count:,} of {total:,} {noun} have {defect}. Correct or remove those rows.")
        return Counter({f"{noun} with {defect}": count for defect, count in counts.items()})

    def _check_categories(self) -> None:
        query = """FROM (SELECT field, source, coalesce(cell, '') AS cell, count(*) FROM used_categories GROUP BY ALL)
            WHERE get_meaning(field, cell) IS NULL ORDER BY ALL"""
        for field, source, value, count in self._fetch_rows(query):
            if field in (*STATUS_MEANINGS, *SPECIMEN_FIELDS):
                table = "statuses" if field in STATUS_MEANINGS else "specimens"
                self.report.record_unknown_terms(table, [value], f"{self.source_name}, {source}")
                continue
            remedy = f"To leave out those rows, add {format_mapping_line('ignore', value)} to the --mapping file."
            if field == "location":
                remedy = f"If it is an ICU, add {format_mapping_line('admitted', value)}. {remedy}"
            self.report_error(f'{source} has the unknown value "{value}" in {format_count(count, "row")}. {remedy}')

    def _check_drugs(self) -> None:
        location = f"{self.source_name}, medications"
        for (drug,) in self._fetch_rows(
            "SELECT DISTINCT drug FROM linked_drugs WHERE drug NOT NULL AND problem IS NULL"
        ):
            is_mapped = normalize_name(drug) in (*self.mapping.names, *self.mapping.ignore)
            if self.mapping.classify_term("drugs", drug) == "ambiguous" and not is_mapped:
                self.report.record_unknown_terms("drugs", [drug], location)
        query = "SELECT DISTINCT drug, coalesce(route, '') FROM antibiotic_rows WHERE problem IS NULL"
        for drug, route in self._fetch_rows(query):
            if not classify_route(self.mapping, drug, route):
                self.report.record_unknown_terms("routes", [route], location)
        [(open_count, order_count)] = self._fetch_rows(
            "SELECT count(*) - count(stopped), count(*) FROM antibiotic_rows WHERE NOT is_dose AND problem IS NULL"
        )
        description = f"{open_count:,} of {order_count:,} antibiotic orders have no end."
        if open_count > MAX_DEFECT_FRACTION * order_count and not self.mapping.open_orders:
            self.report_error(
                f"{description} Add `open_orders: single_dose` to the --mapping file if such a row is one dose, or "
                "`open_orders: until_discharge` if it is still active."
            )
        elif open_count and not self.mapping.open_orders:
            self.report.notes.append(f"{description} Each counts for one day.")

    def check_stays(self, icu_remedy: str) -> Counter[str]:
        """Validate the categories and ICU transfers, and count the excluded transfers."""
        self._check_categories()
        excluded = self._count_defects("checked_transfers", "ICU transfers")
        if not self._fetch_rows("FROM all_stays LIMIT 1"):
            raise InputError(f"{self.source_name} has no ICU stay. {icu_remedy}")
        self._check_times_of_day("ICU transfers", "checked_transfers", "intime")
        return excluded

    def _report_untimed(self, name: str, untimed_count: int, row_count: int) -> None:
        if untimed_count >= max(MIN_UNTIMED_ROWS, MAX_UNTIMED_FRACTION * row_count):
            self.report.report_anomaly(
                "midnight",
                f"{self.source_name}: {untimed_count:,} of {row_count:,} rows of {name} are at midnight or have no "
                "time, so a date seems to stand for a time, and would count too early. Export the times of day.",
            )

    def _check_times_of_day(self, name: str, view: str, column: str) -> None:
        [counts] = self._fetch_rows(f"SELECT count(*) FILTER (WHERE {IS_UNTIMED.format(column)}), count(*) FROM {view}")
        self._report_untimed(name, *counts)

    def count_items(self) -> pd.DataFrame:
        """Count the measurements by item and unit: those with a number, with no time of day, and of no ICU patient."""
        return self.connection.sql(f"""
            SELECT item::VARCHAR AS item, row_unit, count(*) AS row_count,
                count(*) - count(linked.link_id) AS orphan_count,
                count(linked.link_id) FILTER (WHERE problem IS NULL AND (number NOT NULL OR raw_text NOT NULL))
                    AS value_count,
                count(*) FILTER (WHERE {IS_UNTIMED.format("coalesce(stored, time)")}) AS untimed_count
            FROM all_measurements LEFT JOIN linked USING (link_id) GROUP BY ALL ORDER BY ALL
        """).df()

    def check_content(self, item_counts: pd.DataFrame, items: pd.DataFrame) -> Counter[str]:
        """Validate the measurements and treatments, and count the excluded rows."""
        by_variable = item_counts.merge(items, on="item").groupby("variable")[["untimed_count", "row_count"]].sum()
        for variable, untimed_count, row_count in by_variable.itertuples():
            self._report_untimed(variable, untimed_count, row_count)
        if item_counts["orphan_count"].any():
            self._check_leading_zeros()
        self._check_times_of_day("antibiotics", "antibiotic_rows", "started")
        self._check_times_of_day("cultures", "all_cultures", "time")
        self._check_drugs()
        self.report.check_unknown_terms()
        excluded = self._count_defects("linked_drugs", "medications")
        return excluded + Counter({"of no ICU stay": int(item_counts["orphan_count"].sum())})

    def _check_leading_zeros(self) -> None:
        if self._fetch_rows("""
            FROM (SELECT DISTINCT link_id FROM all_measurements ANTI JOIN linked USING (link_id)) orphans
            SEMI JOIN linked ON ltrim(orphans.link_id::VARCHAR, '0') = ltrim(linked.link_id::VARCHAR, '0') LIMIT 1
        """):
            self.report_error(
                "the ids of two tables match but for leading zeros. Export the ids of all tables as text."
            )

    def check_mapping(self, item_counts: pd.DataFrame, reads_all: bool) -> None:
        if self.mapping.missing:
            self.report_error("`missing` in the --mapping file does not apply to this format. Make those cells empty.")
        used_items = set(map(normalize_name, item_counts["item"]))
        variables = set(EVENT_VARIABLES.categories) - set(TREATMENTS) if reads_all else set(MEASUREMENTS)
        for item, match in self.mapping.names.items():
            if match.name in variables and item not in used_items:
                self.report_error(
                    f'no row has "{item}", which the mapping gives as {match.name}. Correct or remove it.'
                )
