"""Convert a source to validated hourly batches."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sepsislib.cohort import Stays
from sepsislib.core.errors import InputError
from sepsislib.ingestion import challenge
from sepsislib.ingestion.events import (
    EVENT_VARIABLES,
    MIN_AGE,
    Events,
    Origin,
    build_hourly_stays,
    count_off_grid_values,
    drop_invalid_values,
)
from sepsislib.ingestion.export.discovery import Data, discover_tables, has_id_column, list_mapped_files
from sepsislib.ingestion.export.files import WORKBOOK_SUFFIXES
from sepsislib.ingestion.export.mapping import MappingSource, read_mapping
from sepsislib.ingestion.export.reader import ExportReader
from sepsislib.ingestion.export.units import UnitValidator
from sepsislib.ingestion.plausibility import PlausibilityCheck
from sepsislib.ingestion.report import IngestionReport, format_count
from sepsislib.variables import MEASUREMENTS

OPEN_DATA = ("physionet2019", "mimic-iii-demo", "mimic-iv-demo", "eicu-demo")
SIMULATED = "simulated"


class HourlyBatch(NamedTuple):
    """A batch of complete stays on the hourly grid."""

    stays: Stays
    metadata: pd.DataFrame  # one row per stay: patient_id, has_heart_rate, and the columns of `Events.stays`
    events: Events | None = None

    def take(self, mask: np.ndarray) -> HourlyBatch:
        if mask.all():
            return self
        stays = self.stays.take(np.flatnonzero(mask))
        return HourlyBatch(stays, self.metadata[mask].reset_index(drop=True), self.events)


def locate_source(data: str | Path) -> Path | None:
    """Resolve `data` to a path, downloading an open data set if necessary. Return None for the simulator."""
    if data == SIMULATED or str(data) == SIMULATED and not Path(data).exists():
        return None
    if str(data) in OPEN_DATA and not Path(data).exists():
        from sepsislib.ingestion.fetch import ensure_dataset

        return ensure_dataset(str(data))
    if not Path(data).exists():
        raise InputError(f"{data} does not exist. Pass a path, or one of {SIMULATED}, {', '.join(OPEN_DATA)}.")
    return Path(data)


def normalize_events(events: Events) -> Events:
    """Convert an export's events to the common form: string ids, and context variables only in `stays`."""
    if not isinstance(events.table["stay_id"].dtype, pd.CategoricalDtype):
        return events
    table = events.table[events.table["variable"].isin(EVENT_VARIABLES.categories)].reset_index(drop=True)
    variable = table["variable"].cat.set_categories(EVENT_VARIABLES.categories)
    return replace(events, table=table.assign(stay_id=table["stay_id"].astype("str"), variable=variable))


def resample_hourly(events: Events) -> HourlyBatch:
    stays = build_hourly_stays(events)
    metadata = events.stays.reset_index(drop=True).assign(patient_id=events.stays.index.astype("str"))
    has_heart_rate = events.stays.index.isin(events.select("HR")["stay_id"].unique())
    return HourlyBatch(stays, metadata.assign(has_heart_rate=has_heart_rate), events)


class SourceReader:
    """One pass over one source. `format_summary` is valid after the last batch."""

    def __init__(self, data: Data, mapping: MappingSource = None, collect_errors: bool = False):
        self.mapping = read_mapping(mapping)
        self.report = IngestionReport(collect_errors, self.mapping.accept)
        in_memory = isinstance(data, pd.DataFrame | dict)
        self.path = None if isinstance(data, pd.DataFrame | dict) else locate_source(data)
        self.source_name = "The table" if in_memory else str(data)
        # Results must not overwrite these.
        self.inputs: list[Any] = [self.path, mapping, *list_mapped_files(self.path, self.mapping)]
        self.origin = Origin(SIMULATED, SIMULATED)
        self.units, self.plausibility = UnitValidator(self.report), PlausibilityCheck(self.report, self.source_name)
        self.database: Any = None
        self.missing_antibiotics = self.missing_cultures = ""  # sentences that name a database's missing tables
        self.export: ExportReader | None = None
        self.is_challenge = False
        self.outcome: str | None = None  # the source's outcome column: SepsisLabel, label or onset
        self._digests, self.stay_count = dict[str, str](), 0
        if in_memory or self.path:
            self._detect_format(self.path or data)

    def _detect_format(self, data: Data) -> None:
        path, mapping = self.path, self.mapping
        if path and path.is_dir() and not mapping.tables and not any(path.glob("*.psv")):
            from sepsislib.ingestion.databases import find_database

            if database := find_database(path):
                rule, self.missing_antibiotics, self.missing_cultures = database.describe_label_support(path, mapping)
                self.database, self.origin = database, Origin(database.title, default_rule=rule)
                return
        if path and not (path.is_dir() and mapping.tables) and challenge.has_challenge_files(path):
            self.is_challenge = not (path.suffix.lower() == ".psv" and path.is_file() and has_id_column(path, mapping))
        if self.is_challenge:
            self.origin = Origin("Challenge files")
            return
        is_single_table = path and not path.is_dir() and path.suffix.lower() not in WORKBOOK_SUFFIXES
        if path and is_single_table and mapping.tables and path.name not in mapping.tables:
            raise InputError(f"The mapping lists `tables`, but {path.name} is one file. Pass their directory.")
        tables = discover_tables(data, mapping, self.report)
        table_mapping = tables[0].mapping if len(tables) == 1 else mapping
        self.export = ExportReader(tables, table_mapping, self.report, self.units, self.source_name)
        self.origin = Origin(format_count(len(tables), "table"), default_rule=self.export.default_rule)

    @property
    def default_rule(self) -> str:
        return self.origin.default_rule

    @property
    def has_treatments(self) -> bool:
        return self.export.has_medications if self.export else not (self.is_challenge or self.missing_antibiotics)

    def _read_batches(self, treatments: bool, outcome: bool, variables: Collection[str] | None) -> Iterator[Events]:
        if self.export:
            for events in self.export.read_events(treatments, outcome, variables):
                self.outcome = self.export.outcome
                yield events
            return
        if self.database:
            batches = self.database.read(
                self.path, variables if treatments else MEASUREMENTS, self.mapping, self.report
            )
        else:
            from sepsislib.ingestion.simulate import simulate_events

            batches = [replace(simulate_events(), origin=self.origin)]
        for events in map(drop_invalid_values, batches):
            self.origin = events.origin
            self.report.excluded_rows.update(events.origin.left_out)
            self.report.notes += events.origin.notes
            yield events

    def read_events(self, variables: Collection[str] | None = None) -> Iterator[Events]:
        """Yield batches of validated events. Variables that are not in `variables` may be skipped."""
        if self.missing_antibiotics:
            raise InputError(f"{self.source_name} cannot be labelled. {self.missing_antibiotics}")
        if self.missing_cultures and "Culture" in (variables or ()):
            raise InputError(f"This rule needs cultures. {self.missing_cultures} Or use rule `antibiotics`.")
        if not self.has_treatments:
            reason = "Challenge files record no antibiotics" if self.is_challenge else "It has no timed `drug` table"
            raise InputError(f"{self.source_name} cannot be labelled. {reason}. See docs/your-data.md.")
        for events in self._read_batches(True, False, variables):
            self.stay_count += len(events.stays)
            yield normalize_events(events)
        self._validate_totals()

    def _read_challenge_batches(self, outcome: bool) -> Iterator[HourlyBatch]:
        assert self.path
        mapped = self.mapping.names or self.mapping.units or self.mapping.missing or self.mapping.ignore
        for files in challenge.read_file_batches(self.path, self._digests):
            if mapped or self.mapping.label_shifted is False or not files.is_challenge_format(outcome):
                table = files.to_table(self.source_name, self.mapping)
                export = ExportReader([table], self.mapping, self.report, self.units, self.source_name)
                for events in export.read_events(False, outcome):
                    self.outcome, batch = export.outcome, resample_hourly(events)
                    hospitals = files.patients.set_index("patient_id")["hospital"]
                    batch.metadata["hospital"] = batch.metadata["patient_id"].map(hospitals)
                    yield batch
                continue
            stays, starts = files.to_stays(self.units), np.cumsum(files.lengths) - files.lengths
            self.report.rows += len(stays.values)
            hour, age, heart_rate = (stays.values[name].to_numpy() for name in ("ICULOS", "Age", "HR"))
            metadata = files.patients.assign(
                first_stay=True,
                first_hour=hour[starts],
                hours=hour[starts] + files.lengths - 1,
                Age=np.fmin.reduceat(age, starts),
                has_heart_rate=np.logical_or.reduceat(~np.isnan(heart_rate), starts),
            )
            if outcome:
                self.outcome, metadata = "SepsisLabel", metadata.assign(onset_hour=files.compute_onset_hours())
            yield HourlyBatch(stays, metadata)
        if sets := challenge.identify_public_sets(self._digests):
            self.origin = replace(self.origin, open_name="physionet2019" + ("" if len(sets) == 2 else f"-{sets[0]}"))

    def read_hourly(self, treatments: bool = False, outcome: bool = False) -> Iterator[HourlyBatch]:
        """Yield all stays as hourly batches. Validation completes only after the last batch.

        `treatments` includes the events that labeling needs, and `outcome` reads the source's outcome column.
        """
        if self.is_challenge:
            batches = self._read_challenge_batches(outcome)
        else:
            # A database with no antibiotics may still have GCS and the other inputs of SOFA.
            treatments = treatments and (self.has_treatments or self.database is not None)
            batches = map(resample_hourly, self._read_batches(treatments, outcome, None))
        for batch in batches:
            self.stay_count += len(batch.stays)
            if batch.events:
                self.report.excluded_values["not on record during the stay"] += count_off_grid_values(batch.events)
            self.plausibility.add(batch.stays)
            self.units.compare_blood_counts(*(batch.stays.values[name].to_numpy() for name in ("Hct", "Hgb")))
            yield batch
        self._validate_totals()
        self.plausibility.validate(self.units.placeholders)

    def _validate_totals(self) -> None:
        self.report.check_error_rates()
        self.units.report_findings(self.source_name, self.is_challenge)
        if not self.stay_count:
            raise InputError(f"{self.source_name} has no stay with a measurement between admission and discharge.")

    def exclude_children(self, batch: HourlyBatch) -> HourlyBatch:
        """Drop children: the models are trained on adults, and a child's normal heart rate would alarm every hour."""
        is_child = (batch.metadata["Age"] < MIN_AGE).to_numpy()
        self.report.excluded_stays[f"a child under {MIN_AGE}"] += int(is_child.sum())
        return batch.take(~is_child)

    def format_shareable_summary(self) -> list[str]:
        """Summarize what was read, without quoting the data."""
        sizes = {"row": self.report.rows, "stay": self.stay_count, "hour": self.plausibility.hour_count}
        counts = ", ".join(format_count(count, noun) for noun, count in sizes.items() if count)
        kind = "simulated events" if self.origin.kind == SIMULATED else self.origin.kind
        return [f"Read {kind}: {counts}.", *self.report.format_shareable_summary()]

    def format_summary(self) -> list[str]:
        """Summarize what was read for the terminal. The lines may quote column names."""
        first, *rest = self.format_shareable_summary()
        description = f" {self.export.describe_columns()}" if self.export else ""
        return [first + description, *rest, *dict.fromkeys(self.report.private_notes)]
