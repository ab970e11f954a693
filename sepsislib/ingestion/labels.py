"""Derive sepsis onsets from events: hourly SOFA, suspicion of infection, Sepsis-3 and Sepsis-2."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from sepsislib.cohort import Stays
from sepsislib.core.errors import InputError
from sepsislib.features import clinical_scores, last_value, rolling
from sepsislib.ingestion.events import MIN_AGE, TREATMENTS, Events, aggregate_hourly, build_hourly_grid
from sepsislib.ingestion.vocabulary import BLOOD, INTRAVENOUS
from sepsislib.variables import PRESSORS

ARRIVAL_HOURS = 4  # an onset by this hour is sepsis on arrival, as in the Challenge
HOURS_BEFORE_STAY = 96  # lookback before admission, for both infection and organ dysfunction
HOURS_AFTER_STAY = 168  # a course of antibiotics is followed for this long after discharge
ANTIBIOTIC_AFTER_CULTURE, CULTURE_AFTER_ANTIBIOTIC = 72, 24
DOSE_COVERAGE_HOURS = 24  # a course ends after a further 24 hours with no dose

ORGAN_INPUTS = {
    "respiration": "PaO2 and FiO2",
    "coagulation": "Platelets",
    "liver": "Bilirubin_total",
    "cardiovascular": "MAP",
    "cns": "GCS",
    "renal": "Creatinine or Urine",
}
SOFA_VARIABLES = ["PaO2", "FiO2", "Ventilated", "Platelets", "Bilirubin_total", "MAP", "GCS", "Creatinine", "Urine"]
SOFA_VARIABLES += PRESSORS
SIRS_VARIABLES = ["Temp", "HR", "Resp", "PaCO2", "WBC"]
EVIDENCE_COLUMNS = ["onset_hour", "suspicion_hour", "antibiotic_hour", "culture_hour", "dysfunction_hour", "sofa"]


@dataclass(frozen=True)
class LabelRule:
    hours_before: float  # organ dysfunction counts from this long before the suspicion of infection ...
    hours_after: float  # ... to this long after it
    onset: Literal["earlier", "suspicion", "dysfunction"]
    # "SOFA rise" is a state: 2 points above the minimum of the last 24 hours, so it holds for up to 24 hours.
    # "SOFA deterioration" is an event: an hour of that state in which SOFA increased.
    dysfunction: Literal["SOFA deterioration", "SOFA rise", "SOFA level", "SIRS"] = "SOFA rise"
    course_hours: float = 0  # minimum duration of antibiotics
    route: Literal["any", "intravenous"] = "any"
    culture: Literal["any", "blood", "not needed"] = "any"

    @property
    def variables(self) -> list[str]:
        """The event variables that this rule reads."""
        treatments = [name for name in TREATMENTS if name != "Culture" or self.culture != "not needed"]
        return [*treatments, *SOFA_VARIABLES, *(SIRS_VARIABLES if self.dysfunction == "SIRS" else [])]


RULES = {
    "challenge": LabelRule(24, 12, "earlier", "SOFA deterioration", 72, "intravenous", culture="blood"),
    # For sources without cultures. Otherwise identical to "challenge".
    "antibiotics": LabelRule(24, 12, "earlier", "SOFA deterioration", 72, "intravenous", culture="not needed"),
    "mimic-code": LabelRule(48, 24, "suspicion", "SOFA level"),
    "sakri": LabelRule(48, 24, "dysfunction"),
    "sepsis-2": LabelRule(24, 12, "suspicion", "SIRS"),
}


def _get_latest_value(events: pd.DataFrame, earlier: pd.DataFrame, hours: float) -> np.ndarray:
    """For each of the time-sorted `events`, get the stay's latest value in `earlier`, if at most `hours` old."""
    other = earlier[["stay_id", "hour", "value"]].sort_values(["hour", "value"])
    merged = pd.merge_asof(events[["stay_id", "hour"]], other, on="hour", by="stay_id", tolerance=hours)
    return merged["value"].to_numpy()


def compute_worst_values(events: Events, grid: Stays) -> pd.DataFrame:
    """Compute each hour's worst value of every SOFA input."""
    worst = dict.fromkeys(["MAP", "GCS", "Platelets"], "min")
    worst |= dict.fromkeys(["Bilirubin_total", "Creatinine", *PRESSORS], "max")
    table = pd.DataFrame({name: aggregate_hourly(grid, events.select(name), stat) for name, stat in worst.items()})
    gases = events.select("PaO2").sort_values("hour")
    gases = gases.assign(value=gases["value"] / _get_latest_value(gases, events.select("FiO2"), 4))
    on_ventilator = _get_latest_value(gases, events.select("Ventilated"), 8) == 1
    supported, any_gas = aggregate_hourly(grid, gases[on_ventilator], "min"), aggregate_hourly(grid, gases, "min")
    table["Ventilated"] = supported < 200  # only then does ventilation change the score
    table["PaO2_FiO2"] = np.where(table["Ventilated"], supported, any_gas)
    hourly_urine = pd.DataFrame({"urine": aggregate_hourly(grid, events.select("Urine"), "sum")})
    urine = rolling(grid, hourly_urine, 24, ["mean", "count"])
    total = urine.prod(axis=1, skipna=False).round(1)
    # Less than a day of collection would look like oliguria. So would a negative total, from subtracted irrigant.
    table["Urine_24h"] = np.where((grid.hour >= 24) & (total >= 0), total, np.nan)
    return table


def compute_hourly_scores(events: Events) -> pd.DataFrame:
    """Compute, per stay and hour, each organ's worst score over 24 hours and each measure of dysfunction."""
    grid = build_hourly_grid(events.stays, -HOURS_BEFORE_STAY)
    hourly = clinical_scores.compute_sofa_components(compute_worst_values(events, grid))
    organs = rolling(grid, hourly, 24, ["max"]).set_axis(hourly.columns, axis=1)
    sofa = pd.Series(organs.to_numpy().sum(axis=1))
    # No data means a SOFA of 0, the baseline that Sepsis-3 assumes.
    baseline = np.where(grid.position < 24, 0, rolling(grid, sofa.to_frame(), 25, ["min"]).iloc[:, 0])
    has_increased = sofa > sofa.shift().where(grid.position > 0, 0)
    scores = {
        "SOFA level": sofa,
        "SOFA rise": sofa - baseline,
        "SOFA deterioration": (sofa - baseline).where(has_increased, 0),
        "SIRS": _compute_hourly_sirs(events, grid),
    }
    return pd.concat([grid.values.rename(columns={"ICULOS": "hour"}), organs], axis=1).assign(**scores)


def _compute_hourly_sirs(events: Events, grid: Stays) -> np.ndarray:
    """Compute SIRS, carrying vital signs forward for 6 hours and WBC for 24."""
    if events.select(*SIRS_VARIABLES).empty:
        return np.zeros(len(grid.values), int)
    signs = pd.DataFrame({name: aggregate_hourly(grid, events.select(name), "mean") for name in SIRS_VARIABLES})
    return clinical_scores.compute_sirs(
        last_value(grid, signs, 6).assign(WBC=last_value(grid, signs[["WBC"]], 24)["WBC"])
    )


def select_antibiotics(events: Events, rule: LabelRule) -> pd.DataFrame:
    doses = events.select("Antibiotic", "Antibiotic_continued")
    return doses[doses["value"] == INTRAVENOUS] if rule.route == "intravenous" else doses


def select_cultures(events: Events, rule: LabelRule) -> pd.DataFrame:
    cultures = events.select("Culture")
    return cultures[cultures["value"] == BLOOD] if rule.culture == "blood" else cultures


def _find_antibiotic_starts(events: Events, rule: LabelRule) -> pd.DataFrame:
    """Find each antibiotic start and the remaining duration of its course, counting any antibiotic."""
    doses = select_antibiotics(events, rule).sort_values(["stay_id", "hour"])
    gap_hours = (doses.groupby("stay_id")["hour"].diff() - DOSE_COVERAGE_HOURS).round(2)
    course_end = doses.groupby((~(gap_hours < 24)).cumsum())["hour"].transform("max") + DOSE_COVERAGE_HOURS
    course_hours = (course_end - doses["hour"]).round(2)
    starts = doses[["stay_id"]].assign(antibiotic_hour=doses["hour"], course_hours=course_hours)
    return starts[doses["variable"] == "Antibiotic"].drop_duplicates()


def find_suspicions(events: Events, rule: LabelRule) -> pd.DataFrame:
    """Find the antibiotic starts that meet `rule`, each with its earliest culture and the earlier of the two times."""
    starts = _find_antibiotic_starts(events, rule)
    starts = starts[starts["course_hours"] >= rule.course_hours]
    if rule.culture == "not needed":
        pairs = starts.assign(culture_hour=np.nan)
    else:
        cultures = select_cultures(events, rule)[["stay_id", "hour"]].rename(columns={"hour": "culture_hour"})
        pairs = starts.merge(cultures.drop_duplicates(), on="stay_id")
        gap = (pairs["antibiotic_hour"] - pairs["culture_hour"]).round(4)
        pairs = pairs[gap.between(-CULTURE_AFTER_ANTIBIOTIC, ANTIBIOTIC_AFTER_CULTURE)]
    pairs = pairs.groupby(["stay_id", "antibiotic_hour"], as_index=False).min()
    return pairs.assign(suspicion_hour=pairs[["antibiotic_hour", "culture_hour"]].min(axis=1))


def get_unlabeled_reasons(stays: pd.DataFrame) -> pd.Series:
    """Return why each stay is neither a case nor a control, or "" if it can be labeled."""
    reasons = pd.Series("", stays.index, dtype="str")
    if "antibiotics_recorded" in stays:
        reasons[~stays["antibiotics_recorded"]] = "no medication records"
    reasons[stays["Age"] < MIN_AGE] = f"under {MIN_AGE}: SOFA and SIRS are for adults"
    return reasons


def find_unmeasured_organs(events: Events) -> pd.DataFrame:
    """Return, per stay and organ, whether the organ's SOFA inputs are missing. Such an organ scores 0."""

    def has_variable(variable: str) -> np.ndarray:
        return events.stays.index.isin(events.table["stay_id"][events.table["variable"] == variable].unique())

    def is_met(inputs: str) -> np.ndarray:
        alternatives = [option.split(" and ") for option in inputs.split(" or ")]
        return np.any([np.all(list(map(has_variable, names)), axis=0) for names in alternatives], axis=0)

    return pd.DataFrame({organ: ~is_met(inputs) for organ, inputs in ORGAN_INPUTS.items()}, events.stays.index)


def count_infection_events(events: Events) -> dict[str, int]:
    """Count the antibiotic and culture events. `check_rule_inputs` takes the sum over all batches."""
    drugs, cultures = events.select("Antibiotic")["value"], events.select("Culture")["value"]
    return {
        "antibiotics": len(drugs),
        "intravenous antibiotics": int((drugs == INTRAVENOUS).sum()),
        "cultures": len(cultures),
        "blood cultures": int((cultures == BLOOD).sum()),
    }


def check_rule_inputs(rule: LabelRule, event_counts: Mapping[str, int]) -> None:
    """Raise InputError if the source lacks events that `rule` requires, since every stay would become a control."""
    if not event_counts["antibiotics"]:
        raise InputError("The source has no antibiotics, so no stay can be labelled. Add the table of medications.")
    if rule.route == "intravenous" and not event_counts["intravenous antibiotics"]:
        raise InputError(
            "This rule needs intravenous antibiotics, but the source has none. Provide each drug's route, "
            "or use a rule that accepts any route, such as `sakri`."
        )
    required = {"any": "cultures", "blood": "blood cultures"}.get(rule.culture)
    if required and not event_counts[required]:
        raise InputError(f"This rule needs {required}, but the source has none. Add them, or use rule `antibiotics`.")


def _select_stays(events: Events, stay_ids: pd.Series) -> Events:
    table, stays = events.table, events.stays
    return Events(table[table["stay_id"].isin(stay_ids)], stays[stays.index.isin(stay_ids)])


def _find_first_onsets(events: Events, rule: LabelRule, suspected: pd.DataFrame, hourly: pd.DataFrame) -> pd.DataFrame:
    """Find each stay's earliest suspicion with organ dysfunction in its window and an onset by discharge."""
    dysfunction = hourly.loc[hourly[rule.dysfunction] >= 2, ["stay_id", "hour", "SOFA level"]]
    dysfunction = dysfunction.set_axis(["stay_id", "dysfunction_hour", "sofa"], axis=1)
    dysfunction = dysfunction.astype({"stay_id": suspected["stay_id"].dtype, "dysfunction_hour": float})
    window_start = suspected["suspicion_hour"].astype(float) - rule.hours_before
    onsets = pd.merge_asof(
        suspected.assign(window_start=window_start).sort_values("window_start"),
        dysfunction.sort_values("dysfunction_hour"),
        left_on="window_start",
        right_on="dysfunction_hour",
        by="stay_id",
        direction="forward",
        tolerance=float(rule.hours_before + rule.hours_after),
    ).dropna(subset="dysfunction_hour")
    times = ["suspicion_hour", "dysfunction_hour"] if rule.onset == "earlier" else [f"{rule.onset}_hour"]
    onsets["onset_hour"] = np.ceil(onsets[times].min(axis=1)) + 0.0
    onsets = onsets[onsets["onset_hour"] <= np.ceil(events.stays["hours"].reindex(onsets["stay_id"]).to_numpy())]
    onsets = onsets.sort_values(["onset_hour", "suspicion_hour", "antibiotic_hour"])
    return onsets.groupby("stay_id").first()[EVIDENCE_COLUMNS]


def find_onsets(events: Events, rule: LabelRule, hourly: pd.DataFrame | None = None) -> pd.DataFrame:
    """Find each stay's first onset under `rule`, as the ICU hour that contains it, with its evidence."""
    reasons = get_unlabeled_reasons(events.stays)
    if rule.culture != "not needed" and "cultures_recorded" in events.stays:
        reasons[(reasons == "") & ~events.stays["cultures_recorded"]] = "no culture records"
    suspected = find_suspicions(events, rule)
    suspected = suspected[suspected["stay_id"].isin(reasons.index[reasons == ""])]
    onsets = pd.DataFrame(columns=EVIDENCE_COLUMNS, dtype=float)
    if not suspected.empty:
        hourly = compute_hourly_scores(_select_stays(events, suspected["stay_id"])) if hourly is None else hourly
        onsets = _find_first_onsets(events, rule, suspected, hourly)
    onsets = onsets.reindex(events.stays.index)
    return onsets.assign(on_arrival=onsets["onset_hour"] <= ARRIVAL_HOURS, not_labelled=reasons)
