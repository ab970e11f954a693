"""Build the labeled cohort of a source: get onsets, apply eligibility criteria and validate the outcomes."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sepsislib.cohort import LABEL_LEAD, Cohort, join
from sepsislib.core.errors import InputError
from sepsislib.ingestion import labels
from sepsislib.ingestion.challenge import get_public_set
from sepsislib.ingestion.events import MIN_AGE, Events, compute_eligibility_steps, join_events, label_stays
from sepsislib.ingestion.export import times
from sepsislib.ingestion.export.discovery import Data
from sepsislib.ingestion.export.joined_tables import OnsetTable, load_onsets
from sepsislib.ingestion.pipeline import HourlyBatch, SourceReader, normalize_events

MIN_HOSPITAL_STAYS = 20
MAX_PREVALENCE, MIN_STAYS_FOR_PREVALENCE = 0.8, 30
MAX_ALL_POSITIVE_ROWS = 10  # the Challenge's records end three hours after onset.


class NoOutcomeError(InputError):
    """The source has no outcome, so it supports prediction but not evaluation or training."""


def _format_flow(flow: dict[str, int]) -> str:
    return "; ".join(f"{step} ({count:,})" for step, count in flow.items())


@dataclass
class LabeledCohort:
    cohort: Cohort
    admission_times: pd.DataFrame  # per stay: admitted and utc_offset, if the source has dates
    flow: dict[str, int]  # stays remaining after each step
    labelled_by: str
    events: Events | None = None

    def format_summary(self) -> list[str]:
        return [f"Eligibility: {_format_flow(self.flow)}. Septic, by {self.labelled_by}: {self.cohort.septic.sum():,}."]


def _add_given_onsets(reader: SourceReader, onsets: OnsetTable, metadata: pd.DataFrame) -> pd.DataFrame:
    if reader.export:
        reader.export.check_onsets(onsets.kind, onsets.location, onsets.is_unit_assumed)
    elif onsets.kind != times.ELAPSED:
        kind = times.NAIVE if "admitted" in metadata else times.ELAPSED
        times.check_same_kind(kind, onsets.kind, reader.source_name, onsets.location)
    matched = onsets.table.reindex(metadata["patient_id"].to_numpy())
    onset = matched["onset"].to_numpy()
    if onsets.kind != times.ELAPSED:
        onset = times.to_stay_hours(onset, times.to_epoch_hours(metadata["admitted"]))
    not_labeled = np.where(matched["not_labelled"].eq(True), "so marked", "")
    return metadata.assign(onset_hour=np.ceil(onset), not_labelled=not_labeled)


def _compute_steps(metadata: pd.DataFrame, reader: SourceReader, is_challenge: bool, from_label: bool) -> pd.DataFrame:
    if is_challenge:
        steps = {"patients read": True, "a patient's first stay": metadata["first_stay"]}
        steps[f"aged {MIN_AGE} or more"] = ~(metadata["Age"] < MIN_AGE)
        return pd.DataFrame(steps, metadata.index).cummin(axis=1)
    # An onset in or before the first recorded hour is left-censored.
    on_arrival = metadata["onset_hour"] <= np.maximum(labels.ARRIVAL_HOURS, metadata.get("first_hour", 1))
    # A label shifted six hours early can imply an onset after the last row.
    onset = metadata["onset_hour"].clip(upper=metadata["hours"]) if from_label else metadata["onset_hour"]
    return compute_eligibility_steps(metadata.assign(on_arrival=on_arrival, onset_hour=onset), reader.origin.requires)


def _count_flow(steps: list[pd.DataFrame]) -> dict[str, int]:
    """Count the stays remaining after each step. A step absent from a batch takes the previous step's count."""
    names = list(dict.fromkeys(name for batch in steps for name in batch))
    names.sort(key=lambda name: max(list(batch).index(name) - batch.shape[1] for batch in steps if name in batch))
    totals = sum(batch.sum().reindex(names).ffill() for batch in steps)
    return {name: int(count) for name, count in pd.Series(totals).items()}


def _check_outcomes(reader: SourceReader, all_stays: pd.DataFrame, from_label: bool) -> None:
    septic, source_name = all_stays[all_stays["onset_hour"].notna()], reader.source_name
    if from_label and len(septic):
        lead = 0 if reader.mapping.label_shifted is False else LABEL_LEAD
        from_start = septic["onset_hour"] - lead <= septic["first_hour"]
        is_long = septic["hours"] - septic["first_hour"] >= MAX_ALL_POSITIVE_ROWS
        if from_start.all() and (not lead or is_long.any() or len(septic) >= 5):
            reader.report.report_error(
                f"{source_name}: the label is 1 from the first row of every septic stay, so it marks whole stays. "
                "Provide onset times, in an `onset` column or with --onsets."
            )
    early_count = int((septic["onset_hour"] <= 0).sum())
    if len(septic) == len(all_stays) and early_count:
        reader.report.report_error(
            f"{source_name}: every stay has an onset, and {early_count:,} are at or before admission. "
            "If those mean no sepsis, leave the onset of a control empty."
        )
    elif len(all_stays) >= MIN_STAYS_FOR_PREVALENCE and len(septic) > MAX_PREVALENCE * len(all_stays):
        reader.report.report_anomaly(
            "prevalence",
            f"{source_name}: {len(septic):,} of {len(all_stays):,} stays are septic, an implausible prevalence. "
            "The onset of a control must be empty, and its label 0.",
        )


def pool_small_hospitals(hospitals: pd.Series) -> pd.Series:
    """Pool hospitals with few stays, because reports show hospital names and one may be a patient's directory name."""
    sizes = hospitals.value_counts().sort_index().sort_values(kind="stable")
    small = [name for name, size in sizes.items() if size < MIN_HOSPITAL_STAYS and name not in ("A", "B")]
    if small and sizes[small].sum() < MIN_HOSPITAL_STAYS:  # the pool could identify a patient too
        small += [name for name in sizes.index if name not in small][:1]
    return hospitals.mask(hospitals.isin(small), "site" if len(small) == len(sizes) else "other sites")


def _get_hospitals(reader: SourceReader, patients: pd.DataFrame) -> pd.Series:
    if reader.is_challenge and reader.origin.open_name:
        return patients["patient_id"].map(get_public_set)
    if reader.is_challenge and patients["hospital"].nunique() == 1:
        return pd.Series("site", patients.index)  # the cohort must not depend on the directory name
    return patients["hospital"] if reader.origin.open_name else pool_small_hospitals(patients["hospital"])


def get_sites(cohort: Cohort) -> pd.Series:
    """Return each stay's real hospital. A multi-center database is one `hospital`, with a `site` for each stay."""
    return cohort.patients.get("site", cohort.patients["hospital"])


def _add_outcome(
    reader: SourceReader, batch: HourlyBatch, onsets: OnsetTable | None, counts: Counter[str]
) -> pd.DataFrame:
    """Add onsets to the metadata from the first available of `onsets`, the source's outcome and its default rule."""
    if onsets:
        return _add_given_onsets(reader, onsets, batch.metadata)
    if reader.outcome:
        return batch.metadata.assign(not_labelled="")
    if not reader.has_treatments or batch.events is None:
        return batch.metadata.assign(not_labelled="", onset_hour=np.nan)
    events = normalize_events(batch.events)
    counts.update(labels.count_infection_events(events))
    derived = labels.find_onsets(events, labels.RULES[reader.default_rule])
    return batch.metadata.assign(**{name: derived[name].to_numpy() for name in ("onset_hour", "not_labelled")})


def build_labeled_cohort(reader: SourceReader, onsets: Data | None = None, keep_events: bool = False) -> LabeledCohort:
    """Label the source and apply eligibility. SepsisLabel is used unchanged, so that scores match the Challenge's."""
    given_onsets = None if onsets is None else load_onsets(onsets, reader.mapping)
    cohorts, steps, all_stays, event_batches, event_counts = [], [], [], [], Counter[str]()
    from_label = is_challenge_label = False
    for batch in reader.read_hourly(treatments=keep_events or not given_onsets, outcome=not given_onsets):
        from_label = reader.outcome in ("SepsisLabel", "label")
        is_challenge_label = reader.outcome == "SepsisLabel" and reader.mapping.label_shifted is not False
        batch = batch._replace(metadata=_add_outcome(reader, batch, given_onsets, event_counts))
        steps.append(_compute_steps(batch.metadata, reader, is_challenge_label, from_label))
        all_stays.append(batch.metadata.filter(["patient_id", "onset_hour", "first_hour", "hours"]))
        if keep_events and reader.has_treatments and batch.events:
            event_batches.append(normalize_events(batch.events))
        eligible = steps[-1].iloc[:, -1].to_numpy(bool)
        if eligible.any() and (given_onsets or reader.outcome or reader.has_treatments):
            stays, metadata, _ = batch.take(eligible)
            patients = metadata.filter(["patient_id", "hospital", "site", "admitted", "utc_offset"])
            cohorts.append(label_stays(stays, patients, metadata["onset_hour"].to_numpy(float)))
    if not (given_onsets or reader.outcome or reader.has_treatments):
        raise NoOutcomeError(
            f"{reader.source_name} has no SepsisLabel, label or onset column, and no medications to label from. "
            + (
                f"{reader.missing_antibiotics} Or pass --onsets."
                if reader.missing_antibiotics
                else "Add one, or pass --onsets."
            )
        )
    if given_onsets:
        label_source = "the given onsets"
        _check_onset_ids(reader, given_onsets, pd.concat(all_stays)["patient_id"])
    elif reader.outcome:
        label_source = f"the data's {reader.outcome}"
    else:
        label_source = f"the rule `{reader.default_rule}`"
        labels.check_rule_inputs(labels.RULES[reader.default_rule], event_counts)
    _check_outcomes(reader, pd.concat(all_stays), from_label)
    flow = _count_flow(steps)
    if is_challenge_label:
        counts = list(flow.values())
        flow = {step: count for index, (step, count) in enumerate(flow.items()) if count not in counts[:index]}
    if not cohorts:
        raise InputError(f"No stay of {reader.source_name} is eligible. Check these steps: {_format_flow(flow)}.")
    cohort = join(cohorts)
    cohorts.clear()
    if reader.is_challenge and not cohort.patients["patient_id"].is_monotonic_increasing:
        cohort = cohort.take(np.argsort(cohort.patients["patient_id"].to_numpy()))
    patients = cohort.patients.assign(hospital=_get_hospitals(reader, cohort.patients))
    patients = patients.filter(["patient_id", "hospital", "site"]).astype("str")
    events = _pool_event_hospitals(reader, join_events(event_batches)) if event_batches else None
    labeled = Cohort(cohort.values, cohort.starts, cohort.label, patients)
    return LabeledCohort(labeled, cohort.patients.filter(["admitted", "utc_offset"]), flow, label_source, events)


def _check_onset_ids(reader: SourceReader, onsets: OnsetTable, ids: pd.Series) -> None:
    """Reject onsets with no stay: mismatched id formats would make every stay a control."""
    unmatched = onsets.table[onsets.table["onset"].notna() & ~onsets.table.index.isin(ids)]
    if reader.export:  # an excluded stay still matches its onset
        unmatched = unmatched[~unmatched.index.isin(reader.export.scan_result.attributes.ids.texts)]
    if len(unmatched):
        location = onsets.layout.table.locate_row(int(unmatched["row"].min()))
        reader.report.report_error(
            f"{location}: this patient has an onset but is not in {reader.source_name}. "
            f"Unmatched onsets: {len(unmatched):,}. Use the same id format in both, or remove those rows."
        )


def _pool_event_hospitals(reader: SourceReader, events: Events) -> Events:
    # The notebooks read these two MIMIC columns from every source.
    flags = {name: False for name in ("metavision", "cardiac_surgery") if name not in events.stays}
    stays = events.stays.assign(**flags)
    if not reader.origin.open_name:
        stays["hospital"] = pool_small_hospitals(stays["hospital"])
    return Events(events.table, stays, events.origin)
