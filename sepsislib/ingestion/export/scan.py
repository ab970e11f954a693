"""First pass over an export: parse each chunk's cells to numeric records, and buffer them for grouping by stay."""

import re
from functools import partial

import numpy as np

from sepsislib.core.errors import InputError
from sepsislib.ingestion.export import cells, names, times
from sepsislib.ingestion.export.files import Chunk
from sepsislib.ingestion.export.layout import CULTURE_TABLE, LABELS, MEASUREMENT_TABLE, MEDICATION_TABLE, Layout
from sepsislib.ingestion.export.scan_result import ROW_BITS, ScanResult
from sepsislib.ingestion.export.stay_columns import DATE_ROLES, StayColumnReader, check_time_of_day
from sepsislib.ingestion.export.time_columns import RowTimeReader
from sepsislib.ingestion.export.times import ELAPSED, ParsedTimes, TimeParser
from sepsislib.ingestion.export.treatments import TreatmentReader
from sepsislib.ingestion.export.values import ChannelValues, ValueReader
from sepsislib.ingestion.report import IngestionReport
from sepsislib.variables import CONTEXT, LABS, PRESSORS, VITALS

MIN_TREATMENT_ROWS, MIN_VARIABLE_ROWS = 3, 10  # fewer may all be at midnight by chance
UNIT_REMEDY = "Add `time: {unit: h}` to the --mapping file (ms, s, min, h or d), or `date_format` if it holds dates."
VITAL_ROLES = {*VITALS, "BP"}
EMPTY_ID_ERROR = "it is empty in a row that has values. Add the id."
SUMMARY_ROW = re.compile(r"(?i)-{3,}|((grand |sub)?totals?|sum|mean|average):?")


def _take_rows(chunk: Chunk, keep: np.ndarray) -> Chunk:
    return Chunk(chunk.cells.take(keep), chunk.rows[keep])


def drop_non_data_rows(layout: Layout, chunk: Chunk, key: str, report: IngestionReport) -> Chunk:
    """Drop headers repeated by concatenating files, separator lines and totals."""
    column = layout.get_column(chunk, key)
    if not column.is_text:
        return chunk
    codes, texts = cells.factorize_text(column)
    header = names.normalize_name(column.header)
    is_header = np.array([names.normalize_name(text) == header for text in texts])[codes]
    is_summary = np.array([bool(SUMMARY_ROW.fullmatch(text)) for text in texts])[codes]
    if not (is_header | is_summary).any():
        return chunk
    for index in np.flatnonzero(is_header)[:1000]:
        headers = [names.normalize_name(cell[index].as_py() or "") for cell in chunk.cells.columns]
        if headers != [names.normalize_name(cell) for cell in layout.table.headers]:
            location, remedy = layout.table.locate_row(chunk.rows[index]), "Save each table as a separate file."
            raise InputError(f"{location} starts a table with other columns. {remedy}")
    report.excluded_rows["a header or a total"] += int((is_header | is_summary).sum())
    return _take_rows(chunk, np.flatnonzero(~is_header & ~is_summary))


class TableScanner:
    """Scans one table into `scan_result`."""

    def __init__(
        self, layout: Layout, table_index: int, scan_result: ScanResult, requested: set[str], is_multi_table: bool
    ):
        self.layout, self.table_index, self.scan_result = layout, table_index, scan_result
        self.is_multi_table, self.parser = is_multi_table, TimeParser(layout.table.mapping)
        self.report, self.attributes, self.name = scan_result.report, scan_result.attributes, layout.table.name
        self.value_reader = ValueReader(layout, requested - {"onset"}, self.report)
        self.treatment_reader = TreatmentReader(layout, self.report)
        self.stay_columns = StayColumnReader(layout, scan_result, self.parser, is_multi_table, "onset" in requested)
        self.key = "stay_id" if "stay_id" in layout else "person_id"
        self.is_stay_list = is_multi_table and not layout.is_timed and self.key == "stay_id" and "admitted" in layout
        self.row_count, self.stays, self.has_vitals = 0, set[int](), False
        self.row_times: RowTimeReader | None = None

    def scan_table(self) -> None:
        layout = self.layout
        for chunk in layout.table.read_chunks():
            self.report.rows += len(chunk.rows)
            chunk = drop_non_data_rows(layout, chunk, self.key, self.report)
            if len(chunk.rows):
                self._scan_chunk(chunk)

    def _count_excluded(
        self, chunk: Chunk, invalid: np.ndarray, reason: str, max_fraction: float, problem: str, role: str
    ) -> None:
        """Count `invalid` rows under `reason`. They are an error if they exceed `max_fraction` of the table."""
        self.report.excluded_rows[reason] += int(invalid.sum())
        format_error = partial(self.layout.get_column(chunk, role).format_error, invalid, problem)
        self.report.count_errors(f"{self.name} {reason}", invalid, format_error, max_fraction)

    def _flag_void_rows(self, chunk: Chunk) -> np.ndarray:
        """Flag results and cultures whose status is not known to be valid. An unknown variable's may be unknown."""
        layout, required = self.layout, np.ones(len(chunk.rows), bool)
        if layout.is_long and layout.kind == MEASUREMENT_TABLE:
            codes, texts = cells.factorize_text(layout.get_column(chunk, "variable"))
            required = np.array([layout.table.mapping.resolve_name(text) is not None for text in texts])[codes]
        status = layout.classify_terms(chunk, "status", self.report, layout.kind, required)
        return required & ~status.isin(["valid", "given"]).to_numpy()

    def _select_valid_rows(self, chunk: Chunk) -> tuple[Chunk, np.ndarray]:
        """Return the rows that have an id and no withdrawn status, and their id codes."""
        layout, column = self.layout, self.layout.get_column(chunk, self.key)
        if column.is_text and (rounded := cells.match_regex(column.cells, r"^\d(?:[.,]\d+)?E\+\d\d$")).any():
            raise InputError(column.format_error(rounded, "a spreadsheet has rounded these ids. Export them as text."))
        id_codes = (self.attributes.ids if self.key == "stay_id" else self.attributes.persons).encode(column)
        keep, empty = id_codes >= 0, layout.flag_blank_rows(chunk, layout.candidates, id_codes < 0)
        self.report.excluded_rows["blank or not a row"] += int(empty.sum())
        self._count_excluded(chunk, ~keep & ~empty, "no id", 0.01, EMPTY_ID_ERROR, self.key)
        has_results = layout.kind == CULTURE_TABLE or layout.kind == MEASUREMENT_TABLE and layout.has_values
        if "status" in layout and layout.is_timed and has_results:
            withdrawn = keep & self._flag_void_rows(chunk)
            self.report.excluded_rows["cancelled or in error"] += int(withdrawn.sum())
            keep &= ~withdrawn
        if self.key == "stay_id" and not self.is_stay_list and "listed" in self.attributes:
            unlisted = keep & np.isnan(self.attributes.get_min("listed")[id_codes])
            problem = "the table of stays does not have this id. Use the same id format in both tables."
            self._count_excluded(chunk, unlisted, "stay not in the table of stays", 0.5, problem, self.key)
            keep &= ~unlisted
        return (chunk, id_codes) if keep.all() else (_take_rows(chunk, np.flatnonzero(keep)), id_codes[keep])

    def _read_times(self, chunk: Chunk, id_codes: np.ndarray) -> ParsedTimes:
        layout = self.layout
        date_roles = [name for name in ("time", "date", "known", "stopped", "onset", *DATE_ROLES) if name in layout]
        self.parser.infer_date_order([layout.peek_column(chunk, layout.candidates[name][0]) for name in date_roles])
        if not layout.is_timed:
            return ParsedTimes(np.full(len(id_codes), np.nan), ELAPSED)
        try:
            self.row_times = self.row_times or RowTimeReader(layout, self.parser, chunk, id_codes)
            parsed, location = self.row_times(chunk), f"{self.name}, column {self.row_times.header}"
            if self.row_times.is_unit_assumed:
                self.report.report_error(f"{location}: it has no unit. {UNIT_REMEDY}", "unit of time")
            self.scan_result.record_time_kind("rows", parsed, location)
            if parsed.ambiguity is not None and parsed.ambiguity.any() and layout.kind == MEASUREMENT_TABLE:
                variables = layout.read_text(chunk, "variable").factorize()[0]
                return times.resolve_repeated_hour(parsed, id_codes + (variables << 32))
            return parsed
        except InputError as error:
            self.report.report_error(str(error), f"{self.name} times")
            self.row_times = None
            return ParsedTimes(np.full(len(id_codes), np.nan), ELAPSED)

    def _read_later_times(self, chunk: Chunk, role: str) -> ParsedTimes:
        column = self.layout.get_column(chunk, role)
        assert self.row_times
        unit = self.layout.get_unit(role) or self.layout.get_unit(self.row_times.role) or self.row_times.unit
        later = self.parser.parse_times(column, unit)
        self.scan_result.record_time_kind("rows", later, f"{self.name}, column {column.header}")
        return later

    def _scan_chunk(self, chunk: Chunk) -> None:
        chunk, stay = self._select_valid_rows(chunk)
        if not len(stay):
            return
        time = self._read_times(chunk, stay)
        if self.key == "person_id":
            if time.kind == ELAPSED and self.row_times:
                raise InputError(f"{self.name} names people and not stays, so its times must be dates.")
            rows, id_codes = self.attributes.assign_stays(stay, time.hours)
            unmatched = ~np.isin(np.arange(len(stay)), rows)
            problem = "no stay belongs to this person. One table must give both the stay's id and the person's."
            self._count_excluded(chunk, unmatched, "person with no stay", 0.95, problem, self.key)
            chunk, stay, time = _take_rows(chunk, rows), id_codes, time.select(rows)
            if not len(stay):
                return
        self.row_count += len(stay)
        self.stays.update(np.flatnonzero(np.bincount(stay)).tolist())
        if self.layout.kind == MEASUREMENT_TABLE:
            if self.is_stay_list:
                self.attributes.record("listed", stay, np.ones(len(stay)))
            self.stay_columns.record(chunk, stay, time)
            self._add_measurements(chunk, stay, time)
        else:
            self._add_treatments(chunk, stay, time)

    def _emit(
        self, chunk: Chunk, stay: np.ndarray, hours: np.ndarray, indices: np.ndarray, **fields: np.ndarray
    ) -> None:
        if not len(indices):
            return
        row = chunk.rows[indices] + (self.table_index << ROW_BITS)
        fields = {"stay": stay[indices], "row": row, "time": hours, **fields}
        order = self.attributes.argsort_by_id(fields["stay"])
        records = np.empty(len(indices), [(name, values.dtype) for name, values in fields.items()])
        for name, values in fields.items():
            records[name] = values[order]
        self.attributes.count_cells(records["stay"], len(fields) - 2)
        self.scan_result.spill.add_records(records)

    def _add_measurements(self, chunk: Chunk, stay: np.ndarray, time: ParsedTimes) -> None:
        layout, timed = self.layout, np.isfinite(time.hours)
        wide, long, is_used = self.value_reader.read_values(chunk, stay)
        if self.is_multi_table and layout.is_timed and not layout.has_values:
            self.report.excluded_rows["in a table of nothing that we know"] += len(stay)
            return
        missing_time, static, vital = (np.zeros(len(stay), bool) for _ in range(3))
        for part in [*wide, *long]:
            untimed = ~timed[part.indices]
            vital[part.indices] |= part.channel.variable in VITALS
            if part.channel.variable in LABELS:
                self.attributes.record("label", stay[part.indices], part.values)
            if part.channel.variable not in (*CONTEXT, *LABELS):
                missing_time[part.indices[untimed]] = True
            elif untimed.any() and (part.channel.variable in CONTEXT or not timed[part.indices].any()):
                static[part.indices[untimed]] = True
                untimed_part = ChannelValues(part.channel, part.indices[untimed], part.values[untimed])
                self.stay_columns.record_static(untimed_part, chunk, stay)
        self.has_vitals |= bool(vital.any())
        if not self.row_times:
            self.report.excluded_values["no time"] += int(missing_time.sum()) * self.is_multi_table
            return
        self._count_excluded(chunk, missing_time, "no time", 0.01, "the time is missing. Add it.", self.row_times.role)
        if not layout.is_long:
            self.report.excluded_rows["blank or not a row"] += int((~timed & ~missing_time & ~static).sum())
        # Each row of an hourly table is an hour of the stay, even if it is empty. Other rows need a value.
        is_hourly = (
            self.row_times.role in ("ICULOS", "hour") and not layout.is_long and VITAL_ROLES & {*layout.candidates}
        )
        timed &= is_used | bool(is_hourly)
        self._record_times(stay[timed], time.select(timed), vital[timed], bool(is_hourly))
        delays, role, known = {}, self.row_times.role, time
        if "known" in layout and role != "known":
            role, known = "known", self._read_later_times(chunk, "known")
            delays["delay"] = np.nan_to_num(known.hours - time.hours).clip(min=0)
        if not self.row_times.joined_to_date or role == "known":
            check = partial(check_time_of_day, self.report, layout.get_column(chunk, role), known)
            check(np.flatnonzero(timed), f"{self.name} midnight")
            for part in (part for part in long if part.channel.variable in LABS):
                check(part.indices, f"{self.name} {part.channel.variable} midnight", MIN_VARIABLE_ROWS)

        def emit_timed(indices: np.ndarray, **fields: np.ndarray) -> None:
            fields = {name: values[timed[indices]] for name, values in fields.items()}
            indices = indices[timed[indices]]
            delay = {name: values[indices] for name, values in delays.items()}
            self._emit(chunk, stay, time.hours[indices], indices, **delay, **fields)

        columns: dict[str, np.ndarray] = {}
        for channel, indices, values in wide:
            name = str(self.scan_result.encode_channel(channel))
            columns.setdefault(name, np.full(len(stay), np.nan, np.float32))[indices] = values
        # A row still extends the stay if its variable is not requested, or its value is unusable.
        without_value = np.ones(len(stay), bool)
        if long:
            indices = np.concatenate([part.indices for part in long])
            codes = [self.scan_result.encode_channel(part.channel) for part in long]
            channels = np.repeat(np.array(codes, np.int32), [len(part.indices) for part in long])
            emit_timed(indices, channel=channels, value=np.concatenate([part.values for part in long]))
            without_value[indices] = bool(columns)
        emit_timed(np.flatnonzero(without_value), **columns)

    def _record_times(self, stay: np.ndarray, time: ParsedTimes, vital: np.ndarray, is_hourly: bool) -> None:
        attributes = self.attributes
        attributes.record("time", stay, time.hours)
        attributes.record("vital", stay[vital], time.hours[vital])
        attributes.record("monitored", stay[vital | is_hourly], time.hours[vital | is_hourly])
        if time.kind != ELAPSED:
            first = time.hours == attributes.get_min("time")[stay]
            attributes.get_min("utc_offset")[stay[first]] = 0 if time.offset is None else time.offset[first]

    def _add_treatments(self, chunk: Chunk, stay: np.ndarray, time: ParsedTimes) -> None:
        if not self.row_times:
            return
        layout, timed, durations = self.layout, np.isfinite(time.hours), np.full(len(stay), np.nan)
        if "stopped" in layout and layout.kind == MEDICATION_TABLE:
            durations = self._read_later_times(chunk, "stopped").hours - time.hours
        is_used, is_infusion = np.zeros((2, len(stay)), bool)
        for channel, values, hours in self.treatment_reader.read_treatments(
            chunk, stay, durations, self.row_times.header
        ):
            is_used |= ~np.isnan(values)
            is_infusion |= ~np.isnan(values) & (channel.variable in PRESSORS)
            if len(indices := np.flatnonzero(timed & ~np.isnan(values))):
                codes = np.full(len(indices), self.scan_result.encode_channel(channel), np.int32)
                fields = {"treatment": codes, "value": values[indices].astype(np.float32), "delay": hours[indices]}
                self._emit(chunk, stay, time.hours[indices], indices, **fields)
        # A table of infusions alone is no evidence that antibiotics were recorded.
        self.attributes.record(layout.kind, stay[~is_infusion], np.ones(np.sum(~is_infusion)))
        role, used = self.row_times.role, np.flatnonzero(is_used)
        self._count_excluded(
            _take_rows(chunk, used), ~timed[used], "no time", 0.2, "the time is missing. Add it.", role
        )
        if not self.row_times.joined_to_date:
            column = layout.get_column(chunk, role)
            check_time_of_day(self.report, column, time, used, f"{self.name} midnight", MIN_TREATMENT_ROWS)
