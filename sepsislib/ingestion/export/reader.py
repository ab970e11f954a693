"""Convert an export to events: the first pass scans every row, and the second builds a batch of stays at a time."""

from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from sepsislib.core.errors import InputError
from sepsislib.ingestion.events import EVENT_VARIABLES, TREATMENTS, Events, Origin
from sepsislib.ingestion.export import layout as layouts
from sepsislib.ingestion.export import names, times
from sepsislib.ingestion.export.batch import MAX_STAY_HOURS, EventBuilder
from sepsislib.ingestion.export.discovery import open_unlisted_tables
from sepsislib.ingestion.export.files import ID_ROLES, Table
from sepsislib.ingestion.export.layout import CULTURE_TABLE, LABELS, MEASUREMENT_TABLE, MEDICATION_TABLE, Layout
from sepsislib.ingestion.export.mapping import Mapping
from sepsislib.ingestion.export.names import QUANTITIES
from sepsislib.ingestion.export.scan import TableScanner
from sepsislib.ingestion.export.scan_result import ScanResult
from sepsislib.ingestion.export.spill import SpillBuffer
from sepsislib.ingestion.export.stay_columns import check_onset_flags
from sepsislib.ingestion.export.times import ELAPSED, NAIVE, ZONED
from sepsislib.ingestion.export.units import UnitValidator
from sepsislib.ingestion.export.unused_columns import check_locations, check_unused_columns
from sepsislib.ingestion.export.values import MIN_STAYS_TO_SHOW
from sepsislib.ingestion.report import IngestionReport, format_count, format_names
from sepsislib.ingestion.vocabulary import normalize_term
from sepsislib.variables import CONTEXT, MEASUREMENTS, VITALS

BATCH_CELLS = 1_500_000
CELLS_PER_HOUR = 15  # limits a batch to 100,000 hours, however sparse its stays are
LATE_HOURS, MAX_LATE_FRACTION = 6, 0.1
SATURATION_CODES = ("2708-6", "20564-1")  # LOINC codes of a blood gas, which FHIR also uses for pulse oximetry
EVIDENCE_COLUMNS = {MEDICATION_TABLE: "antibiotics_recorded", CULTURE_TABLE: "cultures_recorded"}


class ExportReader:
    def __init__(
        self, tables: list[Table], mapping: Mapping, report: IngestionReport, units: UnitValidator, source_name: str
    ):
        self.mapping, self.report, self.units, self.source_name = mapping, report, units, source_name
        self.layouts = [layouts.infer_layout(table) for table in tables]
        layouts.resolve_id_columns(self.layouts)
        for layout in self.layouts:
            if "stay_id" not in layout and ("person_id" not in layout or len(tables) == 1):
                self._report_missing(layout, "patient_id", "stay_id", ID_ROLES)
            if not layout.is_timed and (len(tables) == 1 or layout.needs_times):
                self._report_missing(layout, "hour, ICULOS or time", "time", ("time", "hour", "date"))
            has_no_quantity = len(tables) > 1 and layout.is_timed and not QUANTITIES & set(layout.candidates)
            if has_no_quantity and layout.kind == MEASUREMENT_TABLE and not layout.is_long:
                required = {"specimen": layout.is_named_for_cultures, "drug": "route" in layout}
                required |= {"variable": "value" in layout, "value": "variable" in layout}
                if role := next(filter(required.get, required), None):
                    self._report_missing(layout, role, role, (role,))
        kinds = {layout.kind for layout in self.layouts}
        self.has_medications = MEDICATION_TABLE in kinds
        self.default_rule = "challenge" if CULTURE_TABLE in kinds or not self.has_medications else "antibiotics"
        self.outcome: str | None = None  # SepsisLabel, label or onset, once the rows have been read
        self.readers: list[TableScanner] = []

    def _report_missing(self, layout: Layout, description: str, name: str, roles: tuple[str, ...]) -> None:
        """Report a missing column. `sepsis check` continues with a suggested one, to find other errors in one pass."""
        key = "patient_id" if name == "stay_id" else name
        self.report.report_error(layouts.describe_missing_column(layout, description, key, roles))
        if suggestion := layout.suggest_field(roles):
            layout.candidates[name] = [suggestion]

    def read_events(
        self, treatments: bool, outcome: bool, variables: Collection[str] | None = None
    ) -> Iterator[Events]:
        """Yield event batches. `treatments` adds labeling inputs, and `outcome` the supplied label or onset."""
        requested = {*(EVENT_VARIABLES.categories if treatments else MEASUREMENTS), *CONTEXT, "BP"} - set(TREATMENTS)
        if variables is not None:  # vital signs determine each stay's extent
            requested &= {*variables, *CONTEXT, "BP", *VITALS}
        with SpillBuffer() as spill:
            self.scan_result = ScanResult(self.report, spill, self.layouts, treatments)
            self._scan_tables(requested | ({*LABELS, "onset"} if outcome else set()), treatments)
            stays = self._build_stays()
            if outcome:
                self._choose_outcome()
            self._check_stays(stays)
            yield from self._build_batches(stays)

    def _scan_tables(self, requested: set[str], treatments: bool) -> None:
        readers = [
            TableScanner(layout, table_index, self.scan_result, requested, len(self.layouts) > 1)
            for table_index, layout in enumerate(self.layouts)
            if ("stay_id" in layout or "person_id" in layout) and (treatments or layout.kind == MEASUREMENT_TABLE)
        ]
        # Scan tables keyed by stay before those keyed only by person.
        self.readers = sorted(readers, key=lambda reader: (reader.key != "stay_id", not reader.is_stay_list))
        for reader in self.readers:
            try:
                with self.scan_result.attributes.check_new_ids(reader.name):
                    reader.scan_table()
            except InputError as error:
                self.report.report_error(str(error))
        if not treatments and (skipped := sum(layout.kind != MEASUREMENT_TABLE for layout in self.layouts)):
            self.report.notes.append(
                f"Not needed, and not read: {format_count(skipped, 'table')} of drugs or cultures."
            )
        self._report_unused()
        self.report.check_unknown_terms()
        time_readers = [reader.row_times for reader in self.readers if reader.row_times]
        self.scan_result.has_non_hour_unit = any(reader.has_non_hour_unit for reader in time_readers)
        if "time" not in self.scan_result.attributes:
            self.report.check_error_rates()
            raise InputError(next(iter(self.report.errors.values()), f"{self.source_name} has no rows."))
        self._check_columns()
        with_vitals = set().union(*(reader.stays for reader in self.readers if reader.has_vitals))
        for reader in self.readers:
            if 2 * (shared := len(reader.stays & with_vitals)) < min(len(reader.stays), len(with_vitals)):
                problem = f"only {shared:,} of its {len(reader.stays):,} ids have vital signs in another table"
                self.report.report_error(
                    f"{reader.name}: {problem}. Use the same kind and format of id in every table."
                )

    def count_unknown_names(self) -> dict[str, int]:
        """Count rows by unknown variable name. Omit names that few stays share, which may identify a person."""
        return {
            name: rows
            for reader in self.readers
            for name, rows in reader.value_reader.unknown_rows.most_common()
            if name
            and len(reader.value_reader.unknown_stays[name]) >= min(MIN_STAYS_TO_SHOW, len(reader.attributes.ids))
        }

    def _report_unused(self) -> None:
        """List the columns, variable names and mapping entries that had no effect."""
        fields = [field for reader in self.readers for field in reader.layout.list_unused_fields()]
        known = [text for reader in self.readers for text in reader.value_reader.known_names]
        texts = [*known, *(header for layout in self.layouts for header in layout.table.headers)]
        texts += [text for reader in self.readers for text in reader.treatment_reader.drugs]
        seen = {names.normalize_name(part) for text in texts for part in (text, names.split_brackets(text)[0])}
        entries = [entry for layout in self.layouts for entry in layout.table.mapping.names.items()]
        listings = {
            "Mapping entries that match nothing that was read: {}.": [
                f"{meaning.name}: {text}" for text, meaning in entries if text not in seen
            ],
            "Columns that this command did not need: {}.": [field.header for field in fields if field.meaning.name],
            "Ignored variables: {}. `sepsis check` suggests meanings.": [
                *(field.header for field in fields if not field.meaning.name),
                *self.count_unknown_names(),
            ],
        }
        for template, items in listings.items():
            if items:
                self.report.private_notes.append(template.format(format_names(list(dict.fromkeys(items)))))

    def _check_columns(self) -> None:
        """Report what could change the results but was not read, or was read with a doubtful meaning."""
        report, has_dates = self.report, self.scan_result.has_dates
        stay_roles = [role for role in ("admitted", "discharged") if not any(role in layout for layout in self.layouts)]
        for layout in (reader.layout for reader in self.readers):
            check_unused_columns(layout, stay_roles, has_dates, report)
        if "admitted" in stay_roles:
            is_filtered = self.mapping.tables and Path(self.source_name).is_dir()
            unlisted = open_unlisted_tables(Path(self.source_name), self.mapping) if is_filtered else []
            for layout in [*self.layouts, *map(layouts.infer_layout, unlisted)]:
                check_locations(layout, report)
        sources = {text: name for reader in self.readers for text, name in reader.value_reader.known_names.items()}
        for text in sources if "O2Sat" not in sources.values() else ():
            is_mapped = any(names.normalize_name(text) in layout.table.mapping.names for layout in self.layouts)
            if any(code in text for code in SATURATION_CODES) and not is_mapped:
                problem = f"{self.source_name}: {text} may be pulse oximetry or a blood gas."
                report.report_error(f'{problem} Add `O2Sat: "{text}"` or `SaO2: "{text}"` to the --mapping file.')

    def _build_stays(self) -> pd.DataFrame:
        """Return one row per stay. Times are epoch hours, or hours since admission if the export has no dates."""
        attributes, kinds = self.scan_result.attributes, self.scan_result.time_kinds
        has_dates = self.scan_result.has_dates
        stay_roles = [name for name in ("admitted", "discharged", "hospital_admitted") if name in kinds]
        # Numbers are on the rows' own clock. Beside elapsed times, dates only order a person's stays.
        is_applied = has_dates or any(kinds[name][0] == ELAPSED for name in stay_roles)
        for name in stay_roles:
            if is_applied:
                self.scan_result.check_kind("rows", *kinds[name])
        admitted = attributes.get_start() if has_dates else attributes.get_min("admitted")
        offset, person_ids = np.nan_to_num(attributes.get_min("utc_offset")), attributes.get_min("person_id")
        # Hours are those of the local clock, which in some zones begin on the half hour.
        origin = np.floor(np.round(admitted + offset, 6)) - offset if has_dates else np.zeros(len(offset))
        if is_applied and not has_dates:
            origin = admitted = np.nan_to_num(admitted)
        spellings = pd.Series([*attributes.hospitals.texts, "site"])  # NORTH and North are one hospital
        hospitals = spellings.groupby(spellings.map(normalize_term)).transform("first").to_numpy(str)
        hospital = hospitals[np.nan_to_num(attributes.get_min("hospital"), nan=-1).astype(int)]
        discharge_hour = attributes.get_max("discharged") - origin + times.EPSILON_HOURS
        columns = {
            "stay_id": pd.Series(attributes.ids.texts, dtype="str"),
            "subject_id": np.where(np.isnan(person_ids), -1 - np.arange(len(person_ids)), person_ids).astype(int),
            "first_stay": attributes.flag_first_stays(),
            "hospital": hospital,
            "origin": origin,
            "utc_offset": offset if kinds["rows"][0] == ZONED else np.nan,
            "discharge_hour": discharge_hour if is_applied else np.nan,
            "Age": ((admitted - attributes.get_min("born")) / (365.25 * 24)).round(2),
            "HospAdmTime": (attributes.get_min("hospital_admitted") - admitted).round(2),
        }
        for kind in sorted({reader.layout.kind for reader in self.readers} & EVIDENCE_COLUMNS.keys()):
            columns[EVIDENCE_COLUMNS[kind]] = np.isin(hospital, hospital[attributes.get_min(kind) == 1])
        return pd.DataFrame(columns)

    def _choose_outcome(self) -> None:
        scan_result = self.scan_result
        timed = {channel.variable for channel in scan_result.channels} if not scan_result.stay_label_error else set()
        labels = [name for name in LABELS if name in timed]
        has_onsets = any("onset" in layout for layout in self.layouts)
        if labels and not (has_onsets and labels == ["label"] and self.mapping.label_shifted is None):
            self.outcome = labels[0]
        elif has_onsets:
            self.outcome, onsets = "onset", scan_result.attributes.get_min("onset")
            onsets[:] = check_onset_flags(scan_result.attributes.get_max("label"), onsets, self.source_name)
        elif scan_result.stay_label_error and not self.has_medications:
            self.report.report_error(scan_result.stay_label_error)

    def check_onsets(self, kind: str, location: str, is_unit_assumed: bool) -> None:
        """Raise InputError unless the onsets' time `kind` and unit are comparable with those of the rows."""
        if kind != ELAPSED and not self.scan_result.has_dates:
            raise InputError(f"The onsets are dates, but {self.source_name} has hours. Give them as hours of the stay.")
        if kind != ELAPSED:
            self.scan_result.check_kind("rows", kind, location)
        elif is_unit_assumed and self.scan_result.has_non_hour_unit:
            raise InputError(f"{location}: other times are not hours, so say which unit it has: `onset: {{unit: h}}`.")

    def _check_stays(self, stays: pd.DataFrame) -> None:
        """Check that ids, times and admissions are consistent."""
        attributes, report = self.scan_result.attributes, self.report
        has_rows, origin = np.isfinite(attributes.get_min("time")), stays["origin"].to_numpy()
        for reader in self.readers:
            header = reader.layout.get_fields(reader.key)[0].header
            is_inferred = names.normalize_name(header) == "id" and not reader.layout.is_mapped("stay_id")
            is_unique = reader.layout.is_timed and reader.row_count == len(reader.stays)
            if is_inferred and is_unique and (reader.row_count > 2 or not stays["first_stay"].all()):
                problem = f"{reader.name}, column {header}: no two rows share an id, so it may be a row number."
                report.report_error(
                    f"{problem} Name the stay's column with `patient_id: YOUR_COLUMN` in the --mapping file."
                )
        if (is_reversed := attributes.get_max("discharged") < attributes.get_min("admitted")).mean() > 0.01:
            problem = f"in {is_reversed.sum():,} stays, `discharged` precedes `admitted`."
            report.report_error(f"{self.source_name}: {problem} Leave it empty while a stay is in progress.")
        vital = np.isfinite(attributes.get_min("vital"))
        if 2 * np.sum(attributes.get_max("vital") < origin) > vital.sum():
            report.report_error(
                f"{self.source_name}: most stays' vital signs precede admission. Count time from admission."
            )
        late = (attributes.get_min("vital") - attributes.get_min("admitted") > LATE_HOURS) & self.scan_result.has_dates
        if late.sum() > MAX_LATE_FRACTION * vital.sum():
            problem = f"in {late.sum():,} of {vital.sum():,} stays, vital signs begin over {LATE_HOURS} hours after"
            remedy = "Risks depend on the whole stay so far, so export each stay from admission."
            report.report_anomaly("late start", f"{self.source_name}: {problem} `admitted`. {remedy}")
        elif late.any():
            count = late.sum()
            report.notes.append(f"Stays whose vital signs begin over {LATE_HOURS} hours after admission: {count:,}.")
        report.excluded_stays["no measurement"] += int((~has_rows).sum())
        if "onset" in self.scan_result.time_kinds and self.outcome == "onset":
            if not self.scan_result.has_dates and origin.any():
                problem = "it may count from `admitted`, or from the same start as `admitted`. Use --onsets instead."
                report.report_error(f"{self.scan_result.time_kinds['onset'][1]}: {problem}")
            self.check_onsets(*self.scan_result.time_kinds["onset"], self.scan_result.is_onset_unit_assumed)

    def _build_batches(self, stays: pd.DataFrame) -> Iterator[Events]:
        attributes = self.scan_result.attributes
        order = np.array(sorted(range(len(stays)), key=attributes.ids.texts.__getitem__))
        span = np.nan_to_num(attributes.get_max("time") - attributes.get_min("time")).clip(max=MAX_STAY_HOURS) + 1
        weight = np.maximum(attributes.cells, CELLS_PER_HOUR * span)[order]
        batch_of_stay = np.empty(len(stays), int)
        batch_of_stay[order] = np.unique((np.cumsum(weight) - weight) // BATCH_CELLS, return_inverse=True)[1]
        members = np.split(order, np.flatnonzero(np.diff(batch_of_stay[order])) + 1)
        origin = Origin("export", default_rule=self.default_rule)
        for stay_indices, records in zip(members, self.scan_result.spill.read_batches(batch_of_stay), strict=True):
            stay_indices = stay_indices[np.isfinite(attributes.get_min("time")[stay_indices])]
            builder = EventBuilder(self.scan_result, self.mapping, self.units, stays.loc[stay_indices])
            table, batch_stays = builder.build_events(records, self.outcome)
            if len(batch_stays):
                yield Events(table, batch_stays, origin)

    def describe_columns(self) -> str:
        """Describe the id and time columns that were read."""
        headers = {reader.row_times.header for reader in self.readers if reader.row_times}
        descriptions = {ELAPSED: "time since admission", NAIVE: "dates and times", ZONED: "dates and times with a zone"}
        kind = descriptions[self.scan_result.time_kinds["rows"][0]]
        ids = {reader.layout.get_fields(reader.key)[0].header for reader in self.readers}
        return f"Ids come from {', '.join(sorted(ids))}, and times from {', '.join(sorted(headers))} ({kind})."
