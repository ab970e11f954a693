"""Second pass over an export: convert the records of a batch of complete stays to validated events."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pandas as pd

from sepsislib.cohort import LABEL_LEAD
from sepsislib.ingestion.events import EVENT_VARIABLES, HOURS_BEFORE_GRID, expand_intervals
from sepsislib.ingestion.export import cells, times
from sepsislib.ingestion.export.layout import LABELS
from sepsislib.ingestion.export.mapping import Mapping
from sepsislib.ingestion.export.scan_result import ScanResult
from sepsislib.ingestion.export.units import UnitValidator
from sepsislib.ingestion.labels import DOSE_COVERAGE_HOURS, HOURS_AFTER_STAY, HOURS_BEFORE_STAY
from sepsislib.variables import CONTEXT, PRESSORS, VITALS

MAX_STAY_HOURS = 366 * 24
MAX_GAP_HOURS = 48  # hours between two rows of one stay
MAX_HOURS_AFTER_VITALS = 24  # with no discharge time, later rows are taken to be from a ward
# An export may record context over time, as when a patient changes unit.
EXPORT_VARIABLES = pd.CategoricalDtype([*EVENT_VARIABLES.categories, *CONTEXT])


class Observations(NamedTuple):
    """Parallel arrays with one element per observation."""

    stay: np.ndarray  # index in the batch
    hour: np.ndarray
    known: np.ndarray  # for an order that is not yet expanded, its end or NaN
    value: np.ndarray
    row: np.ndarray

    def select(self, selector: np.ndarray) -> Observations:
        return self if selector.dtype == bool and selector.all() else Observations(*(array[selector] for array in self))

    def sort_rows(self) -> Observations:
        """Sort by stay, time and value, so that results do not depend on the file's row order."""
        step = np.diff(self.stay)
        if np.all((step > 0) | (step == 0) & (np.diff(self.hour) > 0)):
            return self
        return self.select(np.lexsort((self.known, self.value, self.hour, self.stay)))

    def flag_duplicates(self, *fields: np.ndarray) -> np.ndarray:
        """Flag observations with the same stay, time and `fields` as the preceding one."""
        same = np.logical_and.reduce([array[1:] == array[:-1] for array in (self.stay, self.hour, *fields)])
        return np.concatenate([[False], same])[: len(self.stay)]


def _concatenate(parts: list[Observations]) -> Observations:
    return parts[0] if len(parts) == 1 else Observations(*map(np.concatenate, zip(*parts, strict=True)))


class EventBuilder:
    def __init__(self, scan_result: ScanResult, mapping: Mapping, units: UnitValidator, stays: pd.DataFrame):
        self.scan_result, self.mapping, self.units, self.stays = scan_result, mapping, units, stays
        self.report, self.channels = scan_result.report, list(scan_result.channels)
        self.by_channel: dict[int, list[Observations]] = defaultdict(list)
        self.rows: list[Observations] = []  # every used row of the measurement tables
        self.duplicate_rows = np.zeros(0, int)  # rows that repeat another row's vital sign

    def _to_stay_hours(self, time: np.ndarray, stay: np.ndarray) -> np.ndarray:
        origin = self.stays["origin"].to_numpy()[stay]
        return times.to_stay_hours(time, origin) if self.scan_result.has_dates else np.round(time - origin, 9)

    def _add_records(self, block: np.ndarray) -> None:
        stay, fields = self.stays.index.get_indexer(block["stay"]), block.dtype.names or ()
        if (stay < 0).any():
            self.report.excluded_values["in a stay with no measurement"] += int((stay < 0).sum())
            block, stay = block[stay >= 0], stay[stay >= 0]
        hour = np.ascontiguousarray(block["time"])
        hour = self._to_stay_hours(hour, stay)
        rows = Observations(stay, hour, hour + block["delay"] if "delay" in fields else hour, hour, block["row"].copy())
        if "treatment" not in fields:
            self.rows.append(rows)
        if "value" in fields:
            channel = block["treatment" if "treatment" in fields else "channel"]
            for channel_id, indices in cells.group_indices(channel).items():
                self.by_channel[channel_id].append(rows._replace(value=block["value"]).select(indices))
        for name in filter(str.isdigit, fields):
            values = np.ascontiguousarray(block[name])
            self.by_channel[int(name)].append(rows._replace(value=values).select(~np.isnan(values)))

    def _report_error(self, row: int, problem: str, kind: str) -> None:
        self.report.report_error(self.scan_result.locate_row(int(row)) + problem, kind)

    def _compute_extents(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each stay's first and last hour, or NaN if it has no row between admission and discharge."""
        rows = _concatenate(self.rows)
        monitored = self.scan_result.attributes.get_max("monitored")[self.stays.index]
        limit = self._to_stay_hours(monitored, np.arange(len(monitored))) + MAX_HOURS_AFTER_VITALS
        discharge = self.stays["discharge_hour"].fillna(pd.Series(limit, self.stays.index)).to_numpy()[rows.stay]
        rows = rows.select((rows.hour > -HOURS_BEFORE_GRID) & ~(rows.hour > discharge))
        # Only a column of hours that counts from 0 has an hour 0.
        counts_from_0 = (rows.hour == 0) & (not self.scan_result.has_non_hour_unit)
        hour = np.where(counts_from_0, 0, np.ceil(rows.hour).clip(1, 2 * MAX_STAY_HOURS)).astype(int)
        _, indices = np.unique(rows.stay * (2 * MAX_STAY_HOURS + 1) + hour, return_index=True)
        stay, hour, row = rows.stay[indices], hour[indices], rows.row[indices]
        gap = np.where(np.diff(stay, prepend=-1) == 0, np.diff(hour, prepend=0), 0)
        if (gap > MAX_GAP_HOURS).any() and self.mapping.long_gaps != "cut":
            index = int(np.argmax(gap > MAX_GAP_HOURS))
            length = "over a year" if gap[index] > MAX_STAY_HOURS else f"{gap[index]:,} hours"
            problem = f": this row comes {length} after the previous row of its stay (limit: {MAX_GAP_HOURS} hours). "
            remedy = "Give each ICU stay its own id, and check the date and the unit of time. "
            alternative = "To drop the rows after such a gap, add `long_gaps: cut` to the --mapping file."
            self._report_error(row[index], problem + remedy + alternative, "long gap")
        before_gap = pd.Series(gap).groupby(stay).cummax().to_numpy() <= MAX_GAP_HOURS
        if (too_late := before_gap & (hour > MAX_STAY_HOURS)).any():
            self._report_error(row[too_late][0], ": stay exceeds the one-year limit. Check its times.", "long stay")
        extents = pd.Series(hour[before_gap & ~too_late]).groupby(stay[before_gap & ~too_late]).agg(["min", "max"])
        return tuple(extents.reindex(range(len(self.stays))).to_numpy(float).T)

    def _collect_static(self, first: np.ndarray) -> dict[tuple[str, str | None], Observations]:
        """Return untimed context as observations at each stay's `first` hour."""
        attributes, series = self.scan_result.attributes, {}
        timed_variables = {channel.variable for channel in self.channels}
        derived = [name for name in ("Age", "HospAdmTime") if name not in timed_variables]
        sources: dict[tuple[str, str | None], np.ndarray]
        sources = {(name, None): self.stays[name].to_numpy() for name in derived}
        for name, channel in self.scan_result.static.items():
            previous = sources.get((channel.variable, channel.unit), np.nan)
            sources[channel.variable, channel.unit] = np.fmin(previous, attributes.get_min(name)[self.stays.index])
        for key, values in sources.items():
            stay = np.flatnonzero(~np.isnan(values + first))
            series[key] = Observations(stay, first[stay], first[stay], values[stay].astype(np.float32), stay * 0)
        return series

    def _clean_values(self, name: str, unit: str | None, values: Observations) -> Observations:
        if name in LABELS or not len(values.stay):
            return values
        clean = self.units.clean_values(name, values.value, unit, values.stay, self.hospitals)
        return values._replace(value=clean).select(~np.isnan(clean))

    def _drop_duplicates(self, name: str, source: str, values: Observations) -> Observations:
        """Drop exact duplicates and report conflicts at one timestamp. Values within an hour are averaged later."""
        values = values.sort_rows()
        if not values.flag_duplicates().any():
            return values
        repeated = values.flag_duplicates(values.value)
        if name in VITALS:
            self.duplicate_rows = np.union1d(self.duplicate_rows, values.row[repeated])
        if name == "Urine" and self.mapping.repeated_urine != "drop":  # volumes add up, so equal ones may be distinct
            is_ambiguous = repeated & (values.value > 0) & ~np.isin(values.row, self.duplicate_rows)
            repeated &= ~is_ambiguous
            if is_ambiguous.any() and not self.mapping.repeated_urine:
                problem = f", column {source}: another row gives the same volume at the same time. Add "
                remedy = "`repeated_urine: sum` (two sites) or `repeated_urine: drop` (one charted twice) to --mapping."
                self._report_error(values.row[is_ambiguous][0], problem + remedy, "repeated urine")
        self.report.excluded_values["repeated"] += int(repeated.sum()) * (name not in (*CONTEXT, *LABELS))
        values = values.select(~repeated)
        if (conflicts := values.flag_duplicates()).any() and self.mapping.duplicates != "mean" and name != "Urine":
            index = int(np.argmax(conflicts))
            problem = f", column {source}: another row gives this patient a different value at the same time. "
            remedy = "Remove one, or add `duplicates: mean` to the --mapping file."
            self._report_error(values.row[index - 1 : index + 1].max(), problem + remedy, "duplicates")
        return values

    def _expand_orders(self, name: str, orders: Observations, last: np.ndarray) -> Observations:
        """Convert antibiotic orders to daily events, and infusions to hourly ones, up to the stay's `last` hour."""
        orders = orders.select(np.isfinite(last[orders.stay])).sort_rows()
        end, limit, step = orders.known, last[orders.stay], 1.0
        if name == "Antibiotic":
            end, limit, step = np.fmax(end, orders.hour), limit + HOURS_AFTER_STAY, DOSE_COVERAGE_HOURS
        else:  # a rate with no end holds until the next row
            next_start = pd.Series(orders.hour).groupby(orders.stay).shift(-1).fillna(np.inf)
            end = np.where(np.isnan(end), next_start, end)
        end = np.minimum(end, limit + step)
        indices, hour = expand_intervals(orders.hour, end, step)
        if name == "Antibiotic":  # each event covers the following day, so the last is one day before the end
            hour = np.minimum(hour, np.maximum(end - step, orders.hour)[indices])
        events = orders.select(indices)._replace(hour=hour, known=hour)
        return events if name == "Antibiotic" else events.select(events.value > 0)

    def _split_courses(self, values: Observations) -> dict[str, Observations]:
        """Split one drug's doses into course starts and continuations (same route within two days)."""
        values = values.select(np.lexsort((values.hour, values.value, values.stay)))
        same = (np.diff(values.stay, prepend=-1) == 0) & (np.diff(values.value, prepend=-1) == 0)
        continues = same & (np.diff(values.hour, prepend=0) < 2 * DOSE_COVERAGE_HOURS)
        return {"Antibiotic": values.select(~continues), "Antibiotic_continued": values.select(continues)}

    def _group_by_variable(self, first: np.ndarray, last: np.ndarray) -> dict[str, Observations]:
        sources, treatments = defaultdict(list), defaultdict(list)
        for channel_id, parts in self.by_channel.items():
            (name, source, unit), values = self.channels[channel_id], _concatenate(parts)
            is_treatment = name in ("Antibiotic", "Culture") or not source
            if is_treatment:
                values = (
                    self._expand_orders(name, values, last) if name != "Culture" else values._replace(known=values.hour)
                )
            # Only labeling from treatments needs values from before the hourly grid's lookback.
            lookback = HOURS_BEFORE_STAY if self.scan_result.with_treatments else HOURS_BEFORE_GRID
            end = last[values.stay] + HOURS_AFTER_STAY * is_treatment
            inside = (values.hour <= end) & ((values.hour > -lookback) | (name in CONTEXT or name in LABELS))
            self.report.excluded_values["outside the stay"] += int((~inside).sum()) * (name not in (*CONTEXT, *LABELS))
            values = values.select(inside)
            if is_treatment:
                for variable, part in (self._split_courses(values) if name == "Antibiotic" else {name: values}).items():
                    treatments[variable].append(part)
            else:
                sources[name, source].append(self._clean_values(name, unit, values))
        series = defaultdict(list, treatments)
        for (name, source), parts in sorted(sources.items(), key=lambda item: item[0][0] == "Urine"):
            series[name].append(values := self._drop_duplicates(name, source, _concatenate(parts)))
            if name in PRESSORS:  # a stay with a rate of 0 records its stops, so a rate holds until the next one
                rates = values.select(np.isin(values.stay, values.stay[values.value == 0]))
                held = self._expand_orders(name, rates._replace(known=rates.known * np.nan), last)
                series[name].append(held.select(np.diff(held.row, prepend=-1) == 0))
        for (name, unit), values in self._collect_static(first).items():
            series[name].append(self._clean_values(name, unit, values))
        return {name: _concatenate(parts).sort_rows() for name, parts in series.items()}

    def _compute_onsets(self, outcome: str, series: dict[str, Observations], usable: np.ndarray) -> np.ndarray:
        if outcome == "onset":
            onset = self.scan_result.attributes.get_min("onset")[self.stays.index]
            has_dates = self.scan_result.time_kinds.get("onset", (times.ELAPSED,))[0] != times.ELAPSED
            return np.ceil(times.to_stay_hours(onset, self.stays["origin"].to_numpy()) if has_dates else onset)
        rows = _concatenate(self.rows)
        labels = series.get(outcome, rows.select(np.zeros(0, int)))
        source = next(channel.source for channel in self.channels if channel.variable == outcome)
        if outcome == "label" and self.mapping.label_shifted is None:
            problem = f", column {source}: the label may start at onset, or six hours before it as in the Challenge. "
            remedy = "Add `label_shifted: false` (at onset) or `label_shifted: true` to the --mapping file."
            self._report_error((labels if len(labels.row) else rows).row.min(), problem + remedy, "label_shifted")
        if (unlabeled := (usable & ~np.isin(np.arange(len(usable)), labels.stay))[rows.stay]).any():
            self._report_error(rows.row[unlabeled][0], f", column {source}: patient has no label. Add one.", "no label")
        first_positive = np.full(len(usable), np.nan)
        np.fmin.at(first_positive, labels.stay[labels.value == 1], np.ceil(labels.hour[labels.value == 1]))
        return first_positive + (0 if self.mapping.label_shifted is False else LABEL_LEAD)

    def build_events(self, records: list[np.ndarray], outcome: str | None) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return the `table` and `stays` of an `Events`. `outcome` names the source of onsets, if any."""
        for block in records:
            self._add_records(block)
        if not self.rows:
            return pd.DataFrame(), pd.DataFrame()
        self.hospitals = np.nan_to_num(self.scan_result.attributes.get_min("hospital")[self.stays.index], nan=-1)
        first, last = self._compute_extents()
        usable = ~np.isnan(first)
        self.report.excluded_stays["no row between admission and discharge"] += int((~usable).sum())
        series = self._group_by_variable(first, last)
        stays = self.stays.assign(first_hour=first, hours=last)
        if outcome:
            stays["onset_hour"] = self._compute_onsets(outcome, series, usable)
        series = {name: values for name, values in series.items() if name not in LABELS}
        for name in CONTEXT:
            stays[name] = np.nan
            if (values := series.get(name)) is not None:
                stays[name] = pd.Series(values.value).groupby(values.stay).first().reindex(range(len(stays))).to_numpy()
        if self.scan_result.has_dates:
            stays["admitted"] = times.to_timestamps(stays["origin"].to_numpy())
        stays = stays[usable].drop(columns="origin").set_index("stay_id").astype({"first_hour": int})
        codes = EXPORT_VARIABLES.categories.get_indexer(list(series)).astype(np.int8)
        columns = zip(*(values[:4] for values in series.values()), strict=True)
        stay, hour, known, value = map(np.concatenate, columns)
        codes = np.repeat(codes, [len(values.stay) for values in series.values()])
        table = {
            "stay_id": pd.Categorical.from_codes((np.cumsum(usable) - 1)[stay], stays.index),
            "hour": hour,
            "known": known,
            "variable": pd.Categorical.from_codes(codes, dtype=EXPORT_VARIABLES),
            "value": value,
        }
        return pd.DataFrame(table, copy=False), stays
