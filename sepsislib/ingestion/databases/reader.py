"""Read a database: load each file once, then run the clinical SQL on one batch of patients at a time."""

import hashlib
import io
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd
from tqdm import tqdm

from sepsislib.core.errors import InputError
from sepsislib.ingestion import vocabulary
from sepsislib.ingestion.databases.tables import (
    Table,
    check_columns,
    create_empty_table,
    find_table_files,
    list_shards,
    load_file,
    read_header,
)
from sepsislib.ingestion.events import EVENT_VARIABLES, Events, Origin
from sepsislib.ingestion.export.mapping import Mapping
from sepsislib.ingestion.labels import HOURS_AFTER_STAY, HOURS_BEFORE_STAY
from sepsislib.ingestion.report import IngestionReport
from sepsislib.scratch import scratch_folder

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

BATCH_STAYS = 5_000
MEMORY_LIMIT = "2GB"  # above it, DuckDB spills to the scratch directory
BATCH_MARKER = "-- ==== For each batch of patients ===="  # the SQL before this marker runs once
# Items from which the SQL derives an event variable.
INTERMEDIATE_VARIABLES = ("GCS_eyes", "GCS_verbal", "GCS_motor", "Ventilator", "Oxygen_device", "Specimen", "Weight")
JOIN_COLUMNS = ["icustay_id", "hadm_id", "intime", "patientunitstayid", "hospital_stay", "admission_weight", "link_id"]


class LabelSupport(NamedTuple):
    default_rule: str
    missing_antibiotics: str = ""  # a sentence that names the missing table, if antibiotics cannot be read
    missing_cultures: str = ""


def _read_resource(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def read_csv_resource(name: str, dtype: type | None = None) -> pd.DataFrame:
    return pd.read_csv(io.StringIO(_read_resource(name)), dtype=dtype)


@dataclass(frozen=True, eq=False)
class Database:
    title: str
    tables: tuple[Table, ...]  # the first lists the stays
    scripts: tuple[str, ...]  # SQL files that create the inputs of events.sql
    item_file: str
    demo_name: str = ""
    demo_digest: str = ""  # of the demo's stays
    default_rule: str = "challenge"
    requires: dict[str, str] = field(default_factory=dict)  # source-specific eligibility steps, as in Origin
    # A hospital export may also have a patients.csv, so one table suffices for detection only if it is the first.
    min_table_count: int = 3

    def read_items(self) -> pd.DataFrame:
        """Read each item's variable and unit. Values convert to the canonical unit as (value + add) * multiply."""
        return read_csv_resource(self.item_file)

    def _find_paths(self, directory: Path) -> dict[Table, list[Path]]:
        paths = find_table_files(directory)
        shards = {table: list_shards(paths[name]) for table in self.tables if (name := table.name.lower()) in paths}
        return {table: files for table, files in shards.items() if files}

    def find_tables(self, directory: Path) -> list[Table]:
        """Return the tables that are present in `directory` with all their required columns."""
        headers = {table: read_header(files[0]) for table, files in self._find_paths(directory).items()}
        return [table for table, header in headers.items() if set(table.required_columns) <= set(header.names)]

    def find_files(self, directory: Path) -> dict[Table, list[Path]]:
        """Return the files of each table that is present, after validating every header."""
        files = self._find_paths(directory)
        if missing := [table.name for table in self.tables if table not in files and not table.if_absent]:
            raise InputError(
                f"{directory} lacks the {self.title} table {', '.join(missing)} (.csv, .csv.gz or .parquet). Add it."
            )
        for table, paths in files.items():
            for path in paths:
                check_columns(table, path)
        return files

    def describe_label_support(self, directory: Path, mapping: Mapping) -> LabelSupport:
        return LabelSupport(self.default_rule)

    def read(
        self,
        directory: Path,
        variables: Collection[str] | None = None,
        mapping: Mapping | None = None,
        report: IngestionReport | None = None,
    ) -> Iterator[Events]:
        """Yield batches of complete patients. Items that are not in `variables` may be skipped, for speed."""
        files, items = self.find_files(directory), self.read_items()
        names = {*(match.name for match in mapping.names.values()), *mapping.units} if mapping else set()
        if mapping and (mapping.terms or mapping.missing or names & set(EVENT_VARIABLES.categories)):
            raise InputError(f"{self.title}'s items are fixed. Remove variables and terms from the --mapping file.")
        if variables is not None:
            items = items[items["variable"].isin(variables) | items["variable"].isin(INTERMEDIATE_VARIABLES)]
        with open_connection(directory, MEMORY_LIMIT, vocabulary.classify_antibiotic) as connection:
            connection.register("item_table", items)
            connection.execute(
                "CREATE TABLE items AS SELECT * REPLACE (variable::variable_name AS variable) FROM item_table"
            )

            def list_items(table: Table) -> list:
                return items.loc[items["source"].str.lower() == (table.source or table.name).lower(), "item"].tolist()

            self._load_tables(connection, files, list_items)
            connection.execute(self._read_sql()[0])
            stays = self._query_stays(connection, directory)
            open_name = self.demo_name if compute_stays_digest(stays) == self.demo_digest else None
            excluded = self._count_orphan_rows(connection)
            origin = Origin(self.title, open_name, self.default_rule, (), excluded, self.requires)
            yield from self._read_batches(connection, stays, origin, BATCH_STAYS)

    def _read_sql(self) -> list[str]:
        """Return the SQL that runs once, and the SQL that runs for each batch."""
        return "\n".join(map(_read_resource, (*self.scripts, "events.sql"))).split(BATCH_MARKER)

    def _load_tables(
        self,
        connection: DuckDBPyConnection,
        files: dict[Table, list[Path]],
        list_items: Callable[[Table], list],
        converts_to_utc: bool = False,
    ) -> None:
        """Create `all_<name>` for each table, in order. It is empty if the table is not in `files`."""
        sizes = {path: path.stat().st_size for paths in files.values() for path in paths}
        with tqdm(total=sum(sizes.values()), unit="B", unit_scale=True, leave=False, disable=None) as bar:
            for table in self.tables:
                bar.set_description(f"{self.title} {table.name}")
                create_empty_table(connection, table)
                for path in files.get(table, ()):
                    with _track_progress(bar, connection, sizes[path]):
                        load_file(connection, table, path, list_items(table), converts_to_utc)

    def _query_stays(self, connection: DuckDBPyConnection, directory: Path) -> pd.DataFrame:
        stays = connection.sql("FROM all_stays ORDER BY stay_id").df().set_index("stay_id")
        if stays.empty or not stays.index.is_unique:
            raise InputError(
                f"{directory}: the tables of {self.title}'s stays, patients and admissions must match, "
                "with one row for each id, and include a discharged stay."
            )
        return stays.drop(columns=JOIN_COLUMNS, errors="ignore")

    def _read_batches(
        self, connection: DuckDBPyConnection, stays: pd.DataFrame, origin: Origin, stay_count: int
    ) -> Iterator[Events]:
        """Yield about `stay_count` stays at a time. A patient's stays share lab results, so they share a batch."""
        batches = list(stays.groupby((stays["subject_id"].rank(method="min") - 1) // stay_count).groups.values())
        excluded = Counter(origin.left_out)
        for batch in tqdm(batches, self.title, unit="batch", leave=False, disable=len(batches) < 2 or None):
            connection.register("batch", batch.to_frame(name="stay_id"))
            connection.execute("CREATE OR REPLACE TABLE stays AS FROM all_stays SEMI JOIN batch USING (stay_id)")
            self._create_batch_views(connection)
            connection.execute(self._read_sql()[1])
            excluded.update(dict(connection.sql("FROM exclusions").fetchall()))
            notes = (*origin.notes, *(note for (note,) in connection.sql("FROM notes").fetchall()))
            table = connection.sql("FROM events").df().astype({"variable": EVENT_VARIABLES})
            yield Events(table, stays[stays.index.isin(batch)], replace(origin, notes=notes, left_out=dict(+excluded)))
            excluded.clear()

    def _count_orphan_rows(self, connection: DuckDBPyConnection) -> Counter[str]:
        counts = Counter[str]()
        for table in self.tables:
            query = f"SELECT count(*) FROM all_{table.name} ANTI JOIN all_stays USING ({table.key})"
            reason = "a stay with no end or no patient" if table == self.tables[0] else "of no ICU stay"
            counts[reason] += connection.sql(query).fetchall()[0][0]
        return counts

    def _create_batch_views(self, connection: DuckDBPyConnection) -> None:
        """Create a view named after each table, with the rows of the batch's `stays`."""
        for table in self.tables:
            rows = f"FROM all_{table.name} SEMI JOIN stays USING ({table.key})"
            connection.execute(f"CREATE OR REPLACE VIEW {table.name} AS {rows}")


def compute_stays_digest(stays: pd.DataFrame) -> str:
    """Hash the stays' ids and durations, which do not depend on the file format."""
    minutes = (stays["hours"] * 60).round().astype(int)
    text = stays[["subject_id"]].assign(minutes=minutes).to_csv(lineterminator="\n")
    return hashlib.sha256(text.encode()).hexdigest()


@contextmanager
def open_connection(
    directory: Path, memory_limit: str, classify_antibiotic: Callable[[str, str], float | None]
) -> Iterator[DuckDBPyConnection]:
    import duckdb

    with scratch_folder() as scratch:
        settings: dict = {"memory_limit": memory_limit, "preserve_insertion_order": False}
        settings["temp_directory"] = str(scratch)
        with duckdb.connect(config=settings) as connection:
            connection.execute(f"""
                SET enable_progress_bar = true; SET enable_progress_bar_print = false; SET TimeZone = 'UTC';
                CREATE TYPE variable_name AS ENUM {(*EVENT_VARIABLES.categories, *INTERMEDIATE_VARIABLES)};
                CREATE MACRO hours_before_stay() AS {HOURS_BEFORE_STAY};
                CREATE MACRO hours_after_stay() AS {HOURS_AFTER_STAY};
                {_read_resource("macros.sql")}
            """)
            types: dict = {"return_type": "DOUBLE", "null_handling": "special"}
            connection.create_function("antibiotic", lambda drug, route: classify_antibiotic(drug, route), **types)
            connection.create_function("culture", vocabulary.classify_culture, **types)
            try:
                yield connection
            except duckdb.Error as error:  # its message may contain patient data
                raise InputError(
                    f"{directory} cannot be read: DuckDB stopped with {type(error).__name__}. If the disk is full, set "
                    "SEPSIS_SCRATCH to a larger volume. If the tables were edited, use the official files."
                ) from None


@contextmanager
def _track_progress(bar: tqdm, connection: DuckDBPyConnection, size: int) -> Iterator[None]:
    """Advance `bar` by `size` as the connection's query progresses."""
    start, finished = bar.n, threading.Event()

    def poll_progress() -> None:
        while not finished.wait(0.5):
            bar.update(max(start + size * connection.query_progress() / 100 - bar.n, 0))

    thread = threading.Thread(target=poll_progress)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
    bar.update(start + size - bar.n)
