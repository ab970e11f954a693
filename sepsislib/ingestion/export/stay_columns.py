"""Read the stay-level columns: person, hospital, admission, onset and untimed context."""

import numpy as np

from sepsislib.core.errors import InputError
from sepsislib.ingestion.export import cells, times
from sepsislib.ingestion.export.cells import Column
from sepsislib.ingestion.export.files import Chunk
from sepsislib.ingestion.export.layout import LABELS, TIME_ROLES, Layout
from sepsislib.ingestion.export.scan_result import ScanResult
from sepsislib.ingestion.export.stay_attributes import IdEncoder
from sepsislib.ingestion.export.times import ELAPSED, ParsedTimes, TimeParser
from sepsislib.ingestion.export.values import ChannelValues
from sepsislib.ingestion.report import IngestionReport

DATE_ROLES = ("admitted", "discharged", "hospital_admitted", "born")
MAX_ONSET_HOURS = 366 * 24
CONFLICT_REMEDY = (
    "An id must name one ICU stay. In --mapping, give the stay's column as `patient_id`, the person's as `person_id`."
    " If this column means something else, list it under `ignore`."
)
STAY_LABEL_ERROR = "it marks whole stays, with no onset time. Give onset times in an `onset` column or with --onsets."


def check_time_of_day(
    report: IngestionReport, column: Column, parsed: ParsedTimes, rows: np.ndarray, kind: str, min_count: int = 1
) -> None:
    """Count midnights among the `rows` of `column`. If nearly all times are, they are dates, and make values early."""
    if "midnight" not in report.accepted_anomalies:
        rows = rows[np.isfinite(parsed.hours[rows])]
        at_midnight = times.flag_midnights(parsed)[rows]
        problem = "it has a date and no time of day, or is at midnight. Export the time of day, or name its column in "
        problem += "the --mapping file. If midnight is the true time, add `accept: [midnight]`."
        report.count_errors(
            kind, at_midnight, lambda: column.take(rows).format_error(at_midnight, problem), 0.9, min_count
        )


def read_onsets(layout: Layout, chunk: Chunk, parser: TimeParser, report: IngestionReport) -> ParsedTimes:
    column = layout.get_column(chunk, "onset")
    parsed = parser.parse_times(column, layout.get_unit("onset"))
    if parsed.kind == ELAPSED and (is_serial := parsed.hours > MAX_ONSET_HOURS).any():
        problem = "is over a year after admission. If it is a spreadsheet's date, save it as 2024-03-01 14:00."
        raise InputError(column.format_error(is_serial, problem, quote=True))
    check_time_of_day(report, column, parsed, np.arange(len(column)), f"{layout.table.name} onsets")
    return parsed


def check_onset_flags(flags: np.ndarray, onsets: np.ndarray, location: str) -> np.ndarray:
    """Return each stay's onset. Raise InputError if its sepsis flag disagrees. A control may have an onset of 0."""
    if count := np.sum((flags == 1) & np.isnan(onsets) | (flags == 0) & (onsets > 0)):
        problem = f"in {count:,} stays, the sepsis flag is 1 with no onset, or 0 with an onset."
        raise InputError(f"{location}: {problem} Correct them, or list the flag's column under `ignore` in --mapping.")
    return np.where(flags == 0, np.nan, onsets)


class StayColumnReader:
    def __init__(
        self, layout: Layout, scan_result: ScanResult, parser: TimeParser, is_multi_table: bool, with_onset: bool
    ):
        self.layout, self.scan_result, self.parser = layout, scan_result, parser
        self.is_multi_table, self.with_onset = is_multi_table, with_onset

    def record(self, chunk: Chunk, stay: np.ndarray, time: ParsedTimes) -> None:
        layout, attributes = self.layout, self.scan_result.attributes
        if "stay_id" in layout and "person_id" in layout:
            self._record_id("person_id", attributes.persons, chunk, stay)
        if "hospital" in layout:
            # In a table of results, `site` may be a part of the body.
            is_ambiguous = self.is_multi_table and layout.is_timed and layout.candidates["hospital"][0].meaning.rank > 0
            if not is_ambiguous:
                self._record_id("hospital", attributes.hospitals, chunk, stay)
        # With elapsed times, dates serve only to order a person's stays.
        needs_dates = time.kind != ELAPSED or not layout.is_timed or "person_id" in layout
        for name in [name for name in [*DATE_ROLES, *["onset"] * self.with_onset] if name in layout]:
            column = layout.peek_column(chunk, layout.candidates[name][0])
            if (
                name != "onset"
                and not needs_dates
                and self.parser.has_dates(column)
                or name == "born"
                and "Age" in layout
            ):
                continue
            try:
                self._record_time(name, chunk, stay)
            except InputError as error:
                self.scan_result.report.report_error(str(error), f"{layout.table.name} {name}")

    def _record_unique(self, name: str, column: Column, stay: np.ndarray, values: np.ndarray, tolerance: float) -> None:
        if (conflicts := self.scan_result.attributes.record(name, stay, values, tolerance)).any():
            problem = f"another row gives this stay a different one. {CONFLICT_REMEDY}"
            self.scan_result.report.report_error(column.format_error(conflicts, problem), f"two {name}")

    def _record_id(self, name: str, encoder: IdEncoder, chunk: Chunk, stay: np.ndarray) -> None:
        column = self.layout.get_column(chunk, name)
        codes = encoder.encode(column)
        self._record_unique(name, column, stay, np.where(codes < 0, np.nan, codes), 0)

    def _record_time(self, name: str, chunk: Chunk, stay: np.ndarray) -> None:
        column = self.layout.get_column(chunk, name)
        if name == "onset":
            parsed = read_onsets(self.layout, chunk, self.parser, self.scan_result.report)
            self.scan_result.attributes.record(name, stay, parsed.hours)
            self.scan_result.is_onset_unit_assumed = not (self.layout.get_unit(name) or times.is_duration(column))
        elif name == "born" and not self.parser.has_dates(column) or cells.flag_missing(column).all():
            return
        else:
            parsed = self.parser.parse_times(column, self.layout.get_unit(name) or self._get_row_unit(column))
            to_end_of_day = 24 * (name == "discharged" and self.parser.lacks_time_of_day(column, parsed))
            self._record_unique(name, column, stay, parsed.hours + to_end_of_day, 1)
        self.scan_result.record_time_kind(name, parsed, f"{self.layout.table.name}, column {column.header}")

    def _get_row_unit(self, column: Column) -> str | None:
        """Return the unit of the export's row times, which a numeric `column` with no unit shares."""
        roles = ((layout, next(filter(layout.__contains__, TIME_ROLES), "")) for layout in self.scan_result.layouts)
        units = {layout.get_unit(role) or "h" for layout, role in roles if role}
        if len(units) > 1 and not self.parser.has_dates(column):
            raise InputError(column.format_error(np.ones(1), "it has no unit. Give its `unit` in the --mapping file."))
        return next(iter(units), None)

    def record_static(self, part: ChannelValues, chunk: Chunk, stay: np.ndarray) -> None:
        """Record untimed context, which applies to the whole stay."""
        variable, source, _ = part.channel
        column = Column(source, chunk.cells.column(0), chunk.rows[part.indices], self.layout.table.locate_row)
        if variable in LABELS:
            self.scan_result.stay_label_error = column.format_error(np.ones(1), STAY_LABEL_ERROR)
            return
        name = f"{variable} {self.scan_result.encode_channel(part.channel)}"
        self.scan_result.static[name] = part.channel
        self._record_unique(name, column, stay[part.indices], part.values, float(variable == "Age"))
