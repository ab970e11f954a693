"""Read antibiotics, vasopressors and cultures from medication and culture tables."""

import re
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from sepsislib.ingestion import vocabulary
from sepsislib.ingestion.events import MAX_ORDER_HOURS, VALID_RANGES
from sepsislib.ingestion.export import cells, names
from sepsislib.ingestion.export.files import Chunk
from sepsislib.ingestion.export.layout import CULTURE_TABLE, Layout
from sepsislib.ingestion.export.values import Channel
from sepsislib.ingestion.report import IngestionReport
from sepsislib.variables import PRESSORS

MIN_RATE = 0.01  # in µg/kg/min, for an infusion whose rate is in another unit
MIN_ROWS_TO_REPEAT = 10  # among this many doses, most repeat a drug that their stay already had
RATE_UNIT, BOLUS_UNIT = r"(?i)/\s*(?:min|h)", r"(?i)^(?:mg|mcg|[uµμ]g|micrograms?|ml)(?:/kg)?$"
OPEN_ORDER_ERROR = (
    "this antibiotic order has no known end. Name the column of stop times with `stopped` in the --mapping file, or "
    "add `open_orders: single_dose` if such a row is one dose, or `open_orders: until_discharge` if it is still active."
)

type Treatments = Iterator[tuple[Channel, np.ndarray, np.ndarray]]  # each row's value (NaN: none) and duration


class TreatmentReader:
    def __init__(self, layout: Layout, report: IngestionReport):
        self.layout, self.report, self.mapping = layout, report, layout.table.mapping
        self.drugs: set[str] = set()
        self.has_doses = False  # whether rows are known to be administrations, which need no stop time

    def read_treatments(self, chunk: Chunk, stay: np.ndarray, durations: np.ndarray, time_header: str) -> Treatments:
        """`durations` holds each row's hours from start to stop, or NaN."""
        layout, report = self.layout, self.report
        if layout.kind == CULTURE_TABLE:
            values = layout.classify_terms(chunk, "specimen", report).map(vocabulary.SPECIMEN_VALUES).to_numpy(float)
            report.excluded_rows["a screen, not a culture"] += int(np.isnan(values).sum())
            yield Channel("Culture", "", None), values, durations
            return
        drug = layout.read_text(chunk, "drug")
        is_unnamed, column = (drug == "").to_numpy(), layout.get_column(chunk, "drug")
        format_error = partial(column.format_error, is_unnamed, "it is empty, and may be an antibiotic. Add its name.")
        report.count_errors(f"{layout.table.name} drug", is_unnamed, format_error, 0.05)
        self.drugs.update(drug.unique())
        variable = drug.map({text: self._resolve_drug(text) for text in drug.unique()})
        kind = layout.classify_terms(chunk, "drug", report, required=False)
        report.record_unknown_terms("drugs", drug[(kind == "ambiguous") & (variable == "")], layout.table.name)
        is_antibiotic = (kind.isin(["antibiotic", "injected"]) & (variable == "")) | (variable == "Antibiotic")
        is_relevant = (is_antibiotic | variable.isin(PRESSORS)).to_numpy()
        report.excluded_rows["not a systemic antibiotic or vasopressor"] += int((~is_relevant).sum())
        status = pd.Series("valid", drug.index)
        if "status" in layout:
            status = layout.classify_terms(chunk, "status", report, layout.kind, is_relevant)
        durations = np.where((durations > -24) & (durations <= MAX_ORDER_HOURS), durations.clip(min=0), np.nan)
        is_order = (durations > 0) | np.isnan(durations) & is_antibiotic.to_numpy() & ("stopped" in layout)
        is_active = status.isin(["given", "valid"]).to_numpy() | (status == "stopped").to_numpy() & is_order
        is_end = (status == "stopped").to_numpy() & ~is_active & variable.isin(PRESSORS).to_numpy()
        report.excluded_rows["not given"] += int((is_relevant & ~is_active & ~is_end).sum())
        if (is_used := is_antibiotic.to_numpy() & is_active).any():
            is_repeated = pd.DataFrame({"stay": stay, "drug": drug})[is_used].duplicated()
            looks_like_orders = is_repeated.mean() < 0.5 and len(is_repeated) >= MIN_ROWS_TO_REPEAT
            looks_like_orders |= "stopped" in layout or bool(re.search("(?i)start|order", time_header))
            self.has_doses |= not looks_like_orders or bool(re.search("(?i)given|admin", time_header))
            self.has_doses |= bool((status[is_used] == "given").any())
            yield from self._read_antibiotics(chunk, drug, is_used, durations)
        if (is_used := variable.isin(PRESSORS).to_numpy() & (is_active | is_end)).any():
            rate = np.where(is_end, 0, self._read_rates(chunk, is_used & ~is_end))
            for name in PRESSORS:
                yield Channel(name, "", None), np.where(is_used & (variable == name), rate, np.nan), durations

    def _resolve_drug(self, text: str) -> str:
        """Return a vasopressor's name, "Antibiotic" if the mapping says so, "ignored" or ""."""
        if names.normalize_name(text) in self.mapping.ignore:
            return "ignored"
        words = [] if self.mapping.classify_term("drugs", text) else re.split(r"\W+", text)
        meanings = filter(None, [self.mapping.resolve_name(text), *map(names.lookup_name, words)])
        return next((meaning.name for meaning in meanings if meaning.name in (*PRESSORS, "Antibiotic")), "")

    def _read_antibiotics(self, chunk: Chunk, drug: pd.Series, used: np.ndarray, durations: np.ndarray) -> Treatments:
        layout, is_blank = self.layout, self.layout.read_text(chunk, "route") == ""
        implied = drug.map({text: vocabulary.infer_route(text) for text in drug[used].unique()}).where(is_blank)
        route = layout.classify_terms(chunk, "route", self.report, required=used & implied.isna().to_numpy())
        values = np.where(used, route.where(implied.isna(), implied).map(vocabulary.ROUTE_VALUES), np.nan)
        self.report.excluded_rows["not a systemic antibiotic or vasopressor"] += int((used & np.isnan(values)).sum())
        if self.has_doses and "stopped" not in layout:
            self.report.notes.append("The medications have no stop times, so each row is one dose.")
        is_open = ~np.isnan(values) & np.isnan(durations) & (not self.has_doses)
        if is_open.any() and not self.mapping.open_orders:
            message = layout.get_column(chunk, "drug").format_error(is_open, OPEN_ORDER_ERROR)
            self.report.report_error(message, "open orders")
        durations = np.where(is_open & (self.mapping.open_orders == "until_discharge"), np.inf, durations)
        first_word = drug.str.replace(r"(?s)\W.*", "", regex=True).str.lower()
        for name in first_word[used].unique():
            yield Channel("Antibiotic", name, None), np.where(first_word == name, values, np.nan), durations

    def _read_rates(self, chunk: Chunk, used: np.ndarray) -> np.ndarray:
        """Return infusion rates in µg/kg/min, and NaN for a bolus or an empty rate."""
        layout, role = self.layout, "dose" if "dose" in self.layout else "value"
        rate, unit = np.ones(len(used)), pd.Series("", range(len(used)), "str")
        if role in layout:
            rate = cells.parse_numbers(layout.get_column(chunk, role), self.mapping.decimal)[0]
            unit = layout.read_text(chunk, "unit").replace("", layout.get_unit(role) or "")
        by_weight = unit.map({text: bool(names.get_factor(PRESSORS[0], text)) for text in unit.unique()}).to_numpy(bool)
        is_bolus, is_rate = unit.str.contains(BOLUS_UNIT).to_numpy(), unit.str.contains(RATE_UNIT).to_numpy()
        if (is_unknown := used & (rate != 0) & ~(by_weight | is_bolus | is_rate)).any():
            problem = "this vasopressor has no rate in a known unit. Give `dose: {column: NAME, unit: ug/kg/min}` in "
            problem += "the --mapping file. Without a rate, it can only be scored as an infusion at the lowest dose."
            message = layout.get_column(chunk, "drug").format_error(is_unknown, problem)
            self.report.report_anomaly("vasopressor rates", message)
        rate = np.select([is_bolus, by_weight | (rate == 0), is_unknown | (rate > 0)], [np.nan, rate, MIN_RATE], np.nan)
        if (used & ~by_weight & (rate > 0)).any():
            self.report.notes.append("Vasopressor rates that are not in µg/kg/min were scored as the lowest dose.")
        is_valid = (rate >= 0) & (rate <= VALID_RANGES[PRESSORS[0]][1])
        self.report.excluded_rows["vasopressor with no rate"] += int((used & ~is_valid).sum())
        return np.where(is_valid, rate, np.nan)
