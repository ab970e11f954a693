"""Timestamped ICU events, the common output of every source, and their conversion to an hourly cohort."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from sepsislib.cohort import LABEL_LEAD, Cohort, Stays, compute_offsets, truncate_after_onset
from sepsislib.features import last_value
from sepsislib.variables import CONTEXT, MEASUREMENTS, PRESSORS, VARIABLES

# "Antibiotic" starts a prescription, and "Antibiotic_continued" marks each later day of it.
TREATMENTS = ["Antibiotic", "Antibiotic_continued", "Culture"]
EVENT_VARIABLES = pd.CategoricalDtype([*MEASUREMENTS, "GCS", "PaO2", "Ventilated", "Urine", *PRESSORS, *TREATMENTS])
MIN_AGE, MIN_STAY_HOURS = 14, 8
HOURS_BEFORE_GRID = 24  # measurements up to this long before admission go in the first hour
MAX_ORDER_HOURS = 366 * 24  # a later stop is a placeholder for an order that was never closed
VALID_RANGES = {name: (variable.lowest, variable.highest) for name, variable in VARIABLES.items()} | {
    "GCS": (3, 15),
    "PaO2": (10, 800),
    "Ventilated": (0, 1),
    "Urine": (-np.inf, np.inf),  # bladder irrigant is subtracted, and may come in tens of litres
    **dict.fromkeys(PRESSORS, (0, 1000)),  # SOFA only compares the rate with thresholds
}


@dataclass(frozen=True)
class Origin:
    """Source metadata sent with each batch. Joining batches sums the counts and deduplicates the notes.

    Any field may be published in a report, so none identifies a patient or quotes a cell.
    """

    kind: str = "events"  # such as "MIMIC-IV"
    open_name: str | None = None  # such as "eicu-demo", only if the content is exactly that open set
    default_rule: str = "challenge"  # a key of labels.RULES
    notes: tuple[str, ...] = ()
    left_out: dict[str, int] = field(default_factory=dict)  # excluded rows, by reason
    # Source-specific eligibility steps: description -> Boolean column of `stays` that is true if eligible.
    requires: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Events:
    """Complete stays and their events, in the canonical units.

    `table`: stay_id, hour (event time, from ICU admission), known (time recorded), variable, value.

    `stays`, by stay_id in ascending order: subject_id (the person), first_stay (of that person, in the whole source),
    hours, hospital and the context variables. Where the source has them: admitted (the clock time of hour 0),
    utc_offset (if that time is in UTC), first_hour (of the record, if not 1), discharge_hour (empty while the stay goes
    on, and `hours` if absent), onset_hour (given with the data), and columns of its own, such as metavision.
    """

    table: pd.DataFrame
    stays: pd.DataFrame
    origin: Origin = field(default_factory=Origin)

    def select(self, *variables: str) -> pd.DataFrame:
        return self.table[self.table["variable"].isin(variables)]


def drop_invalid_values(events: Events) -> Events:
    """Drop and count the values that are NaN or outside VALID_RANGES."""
    limits = [VALID_RANGES.get(name, (-np.inf, np.inf)) for name in events.table["variable"].cat.categories]
    variable, value = events.table["variable"].cat.codes.to_numpy(), events.table["value"].to_numpy(np.float32)
    lower, upper = (bound[variable] for bound in np.array(limits, np.float32).T)
    invalid = np.isnan(value) | (value < lower) | (value > upper)
    if not invalid.any():
        return events
    excluded = events.origin.left_out | {"impossible value": int(invalid.sum())}
    table = events.table[~invalid].reset_index(drop=True)
    return Events(table, events.stays, replace(events.origin, left_out=excluded))


def join_events(batches: Iterable[Events]) -> Events:
    """Concatenate `batches` of one source."""
    batches = list(batches)
    origins = [batch.origin for batch in batches]
    notes = tuple(dict.fromkeys(note for origin in origins for note in origin.notes))
    excluded = sum((Counter(origin.left_out) for origin in origins), Counter[str]())
    return Events(
        pd.concat([batch.table for batch in batches], ignore_index=True),
        pd.concat([batch.stays for batch in batches]).sort_index(),
        replace(origins[-1], notes=notes, left_out=dict(excluded)),
    )


def expand_intervals(start: np.ndarray, end: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the interval index and the time of one event every `step` hours from each `start` until its `end`."""
    counts = np.maximum(np.ceil(np.round((end - start) / step, 6)).astype(int), 1)
    indices = np.repeat(np.arange(len(start)), counts)
    return indices, start[indices] + step * (np.arange(len(indices)) - compute_offsets(counts)[indices])


def build_hourly_grid(stays: pd.DataFrame, first: int | np.ndarray = 1) -> Stays:
    """Build empty rows from hour `first` to discharge. Hour k ends k hours after admission."""
    first_hours = np.broadcast_to(first, len(stays))
    last = np.maximum(np.ceil(stays["hours"].to_numpy()).astype(int), first_hours if np.ndim(first) else 1)
    grid = Stays(pd.DataFrame(), compute_offsets(last - first_hours + 1))
    hour = grid.position + first_hours[grid.patient]
    values = pd.DataFrame({"stay_id": stays.index.to_numpy()[grid.patient], "ICULOS": hour})
    return Stays(values, grid.starts)


def aggregate_hourly(grid: Stays, events: pd.DataFrame, aggregation: str, time: str = "hour") -> np.ndarray:
    """Aggregate one variable's `events` for each row of `grid`. Events outside the grid are dropped."""
    stay = pd.Index(grid.values["stay_id"].to_numpy()[grid.starts[:-1]]).get_indexer(events["stay_id"])
    position = np.ceil(events[time].to_numpy()).astype(int) - grid.hour[0]
    in_range = (stay >= 0) & (position >= 0) & (position < grid.lengths[stay])
    aggregated = events["value"][in_range].groupby((grid.starts[stay] + position)[in_range]).agg(aggregation)
    return aggregated.reindex(range(len(grid.values))).to_numpy(np.float32)


def compute_eligibility_steps(stays: pd.DataFrame, requires: dict[str, str]) -> pd.DataFrame:
    """Return, for each stay and step, whether the stay is still eligible.

    `stays` also has has_heart_rate, not_labelled, onset_hour and on_arrival.
    """
    steps = {
        "ICU stays": True,
        "a patient's first stay": stays["first_stay"],  # so that one person cannot be in two folds
        f"aged {MIN_AGE} or more": ~(stays["Age"] < MIN_AGE),
        f"at least {MIN_STAY_HOURS} hours in the ICU": stays["hours"] >= MIN_STAY_HOURS,
        **{description: stays[column] for description, column in requires.items()},
    }
    # These two steps apply only to onsets supplied with the data.
    if (stays["not_labelled"] != "")[pd.DataFrame(steps).all(axis=1)].any():
        steps["could be labelled"] = stays["not_labelled"] == ""
    if (late := stays["onset_hour"] > np.ceil(stays["hours"])).any():
        steps["no onset after the record's end"] = ~late
    steps |= {"has a heart rate": stays["has_heart_rate"], "not septic on arrival": ~stays["on_arrival"]}
    return pd.DataFrame(steps, index=stays.index).cummin(axis=1)


def compute_eligibility(events: Events, labels: pd.DataFrame) -> pd.DataFrame:
    """Apply `compute_eligibility_steps` with `labels` from `find_onsets`."""
    stays = events.stays.assign(
        has_heart_rate=events.stays.index.isin(events.select("HR")["stay_id"]),
        **{name: labels[name] for name in ("not_labelled", "onset_hour", "on_arrival")},
    )
    return compute_eligibility_steps(stays, events.origin.requires)


def build_hourly_stays(events: Events) -> Stays:
    """Average values by the hour in which they became known. The 24 hours before admission go in the first hour.

    Context variables come from `events.stays`, unless the source records them as events.
    """
    stays, table, inputs = events.stays, events.table, pd.Index(MEASUREMENTS + CONTEXT)
    first = stays["first_hour"].to_numpy(int) if "first_hour" in stays else np.ones(len(stays), int)
    grid = build_hourly_grid(stays, first)
    variables = table["variable"].cat.categories
    stay, column = stays.index.get_indexer(table["stay_id"]), inputs.get_indexer(variables)[table["variable"].cat.codes]
    position = (np.ceil(table["known"].to_numpy()).astype(int) - first[stay]).clip(min=0)
    recent = (table["hour"].to_numpy() > -HOURS_BEFORE_GRID) | (column >= len(MEASUREMENTS))
    in_range = (stay >= 0) & (column >= 0) & recent & (position < grid.lengths[stay])
    cell = (column * len(grid.values) + grid.starts[stay] + position)[in_range]
    means = pd.Series(table["value"].to_numpy()[in_range]).groupby(cell, sort=False).mean()
    cells = np.full((len(inputs), len(grid.values)), np.nan, np.float32)
    cells.reshape(-1)[means.index] = means
    values = pd.DataFrame(cells.T, columns=list(inputs))
    if CONTEXT[0] in variables:
        values[CONTEXT] = last_value(grid, values[CONTEXT])
    else:
        values[CONTEXT] = stays[CONTEXT].to_numpy(np.float32)[grid.patient]
    return Stays(values.assign(ICULOS=grid.hour.astype(np.float32)), grid.starts)


def count_off_grid_values(events: Events) -> int:
    """Count the measurements that `build_hourly_stays` drops as too early, or as known after discharge."""
    table, end_hours = events.table, np.ceil(events.stays["hours"].to_numpy()).clip(min=1)
    late = table["known"].to_numpy() > end_hours[events.stays.index.get_indexer(table["stay_id"])]
    return int(table["variable"][late | (table["hour"].to_numpy() <= -HOURS_BEFORE_GRID)].isin(MEASUREMENTS).sum())


def label_stays(stays: Stays, patients: pd.DataFrame, onset_hour: np.ndarray) -> Cohort:
    """Set the Challenge label, positive from six hours before `onset_hour`, and truncate each stay after onset."""
    label = stays.hour >= onset_hour[stays.patient] - LABEL_LEAD
    return truncate_after_onset(Cohort(stays.values, stays.starts, label, patients))
