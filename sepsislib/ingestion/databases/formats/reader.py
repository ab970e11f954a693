"""Read a standard format. Its content differs by site, so it is validated and takes a mapping."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import pandas as pd

from sepsislib.core.errors import InputError
from sepsislib.ingestion.challenge import list_files
from sepsislib.ingestion.databases.formats.terms import classify_antibiotic, create_term_functions, get_mapped_cultures
from sepsislib.ingestion.databases.formats.units import create_conversions
from sepsislib.ingestion.databases.formats.validation import Validator
from sepsislib.ingestion.databases.reader import Database, open_connection, read_csv_resource
from sepsislib.ingestion.databases.tables import Table, count_values, has_time_zone, quote_sql
from sepsislib.ingestion.events import EVENT_VARIABLES, TREATMENTS, Events, Origin
from sepsislib.ingestion.export.mapping import Mapping
from sepsislib.ingestion.export.names import normalize_name
from sepsislib.ingestion.report import IngestionReport, format_names
from sepsislib.variables import MEASUREMENTS

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

BATCH_STAYS = 2_000
MEMORY_LIMIT = "1GB"
# Items that describe a stay, in a format that has events only.
STAY_ROLES = ("admitted", "discharged", "hospital_admitted", "hospital_discharged", "born", "male", "female")

type Files = dict[Table, list[Path]]


def count_codes(connection: DuckDBPyConnection, files: Files) -> Counter[str]:
    """Count the rows by item in the tables that have one. For a Parquet file, only that column is scanned."""
    counts = (count_values(connection, table, path) for table, paths in files.items() if table.item for path in paths)
    return sum(map(Counter, counts), Counter[str]())


def report_unread_codes(row_counts: Counter[str], used_codes: Collection[str], report: IngestionReport) -> None:
    if unread := sorted(row_counts.keys() - set(used_codes), key=lambda code: (-row_counts[code], code)):
        report.private_notes.append(f"Codes not read, the most frequent first: {format_names(unread)}.")


@dataclass(frozen=True, eq=False)
class StandardFormat(Database):
    """`scripts` create the views that standard.sql lists. The item table has item, variable and unit."""

    min_table_count: int = 2
    default_timezone: ClassVar[str | None] = None  # of a time with no zone. None: local clock times
    icu_remedy: ClassVar[str]  # what to do if no ICU stay is found
    antibiotic_remedy: ClassVar[str]  # what to do if no antibiotic is found

    def _build_items(
        self, connection: DuckDBPyConnection, directory: Path, files: Files, mapping: Mapping, report: IngestionReport
    ) -> pd.DataFrame:
        """Return the built-in items and those of `mapping`, which take precedence."""
        variables = EVENT_VARIABLES.categories
        rows: list[tuple] = [
            (item, match.name, match.unit, None) for item, match in mapping.names.items() if match.name in variables
        ]
        rows += [(item, "Culture", None, specimen) for item, specimen in get_mapped_cultures(mapping).items()]
        items = pd.DataFrame(rows, columns=["item", "variable", "unit", "specimen"])
        built_in = read_csv_resource(self.item_file, str)
        items = pd.concat([items, built_in.assign(item=built_in["item"].map(normalize_name))]).drop_duplicates("item")
        return items[~items["item"].isin(mapping.ignore)]

    def _list_table_items(self, connection: DuckDBPyConnection, table: Table, items: pd.DataFrame) -> list:
        """List the values of `table.item` whose rows are loaded."""
        return items["item"].tolist()

    def _find_timezone(self, files: Files, mapping: Mapping) -> str | None:
        """Return the zone in which to take a time with no zone, or None if no time is converted to UTC."""
        if timezone := mapping.timezone or self.default_timezone:
            return timezone
        examples = {has_time_zone(table, path): path for table, paths in files.items() for path in paths}
        if True in examples and False in examples:
            raise InputError(
                f"{examples[True]} has times with a zone, but {examples[False]} has times with none. "
                "Set their zone with a line such as `timezone: Europe/London` in the --mapping file."
            )
        return "UTC" if True in examples else None

    def _list_unread_files(self, directory: Path, files: Files) -> list[str]:
        used = {path for paths in files.values() for path in paths}
        return [str(path.relative_to(directory)) for path in map(Path, list_files(directory)) if path not in used]

    def read(
        self,
        directory: Path,
        variables: Collection[str] | None = None,
        mapping: Mapping | None = None,
        report: IngestionReport | None = None,
    ) -> Iterator[Events]:
        """Yield batches of complete patients, with measurements only unless `variables` is None or has others."""
        mapping, report, files = mapping or Mapping(), report or IngestionReport(), self.find_files(directory)
        support = self.describe_label_support(directory, mapping)
        reads_all = variables is None or not set(variables) <= set(MEASUREMENTS)
        reads_treatments = not support.missing_antibiotics and bool(set(TREATMENTS) & set(variables or TREATMENTS))
        tables = [table for table in self.tables if reads_all or not table.is_for_labels]
        files = {table: files[table] for table in tables if table in files}
        notes = [f"There is no table {table.name}, so {table.if_absent}." for table in tables if table not in files]
        if unread := self._list_unread_files(directory, files):
            report.private_notes.append(f"Files not read: {format_names(unread)}.")
        timezone = self._find_timezone(files, mapping)
        with open_connection(directory, MEMORY_LIMIT, partial(classify_antibiotic, mapping)) as connection:
            connection.execute(f"""
                SET TimeZone = {quote_sql(timezone or "UTC")};
                CREATE MACRO reads_treatments() AS {reads_treatments};
                CREATE MACRO extends_open_orders() AS {mapping.open_orders == "until_discharge"};
            """)
            create_term_functions(connection, self.title, mapping)
            items = self._build_items(connection, directory, files, mapping, report)
            if not reads_all:
                items = items[items["variable"].isin([*MEASUREMENTS, "Specimen", *STAY_ROLES])]
            connection.from_df(items.reset_index(drop=True)).select("COLUMNS(*)::VARCHAR").create("items")
            self._load_tables(
                connection, files, lambda table: self._list_table_items(connection, table, items), bool(timezone)
            )
            connection.execute(self._read_sql()[0])
            validator = Validator(connection, f"{directory} ({self.title})", mapping, report)
            excluded = validator.check_stays(self.icu_remedy)
            item_counts = validator.count_items()
            excluded.update(validator.check_content(item_counts, items))
            validator.check_mapping(item_counts, reads_all)
            create_conversions(connection, item_counts.merge(items, on="item"), validator)
            if reads_treatments and not connection.sql("FROM antibiotic_rows LIMIT 1").fetchall():
                notes.append(f"No antibiotic was found. {self.antibiotic_remedy}")
                if variables is not None:  # a label was requested
                    raise InputError(f"{directory} cannot be labelled. {notes[-1]}")
            stays = self._query_stays(connection, directory)
            stays = stays.assign(utc_offset=0.0) if timezone else stays
            origin = Origin(self.title, None, support.default_rule, tuple(notes), excluded)
            yield from map(_restore_stay_names, self._read_batches(connection, stays, origin, BATCH_STAYS))

    def _create_batch_views(self, connection: DuckDBPyConnection) -> None:
        """Create none: standard.sql joins its inputs to `stays` itself."""


def _restore_stay_names(events: Events) -> Events:
    """Replace the integer `stay_id`, which is faster to join and sort, by the stay's name."""
    names = pd.Index(events.stays["stay_name"], name="stay_id")
    stay_ids = pd.Categorical.from_codes(events.stays.index.get_indexer(events.table["stay_id"]), names)
    stays = events.stays.drop(columns="stay_name").set_axis(names)
    return replace(events, table=events.table.assign(stay_id=stay_ids), stays=stays)
