"""The MIMIC-IV demo against mimic-code's output. docs/labels.md explains each cause that is counted here."""

import numpy as np
import pandas as pd
import pytest

from sepsislib.features import clinical_scores
from sepsislib.ingestion import labels
from sepsislib.ingestion.events import Events, build_hourly_grid
from sepsislib.variables import PRESSORS
from tests.ingestion.databases.helpers import ORGANS, count_causes, read_events, shift_to_reference

RULE = labels.RULES["mimic-code"]


@pytest.fixture(scope="module")
def demo(real_data):
    return real_data / "mimic-iv-demo"


@pytest.fixture(scope="module")
def events(demo):
    return read_events(demo)


@pytest.fixture(scope="module")
def stays(demo):
    return pd.read_csv(demo / "icu" / "icustays.csv.gz", index_col="stay_id", parse_dates=["intime"])


def read_reference(real_data, name):
    return pd.read_csv(real_data / "reference" / f"mimic-iv-demo_{name}.csv.gz")


def to_stay_hours(stays, rows, column):
    return (pd.to_datetime(rows[column]) - rows["stay_id"].map(stays["intime"])) / pd.Timedelta(hours=1)


@pytest.fixture(scope="module")
def comparison(events, stays, real_data):
    """Our hourly SOFA inputs and scores, joined to the reference's on its hourly grid."""
    expected = read_reference(real_data, "sofa")
    expected["ends"] = to_stay_hours(stays, expected, "endtime")
    by_stay = expected.groupby("stay_id")
    shifted = shift_to_reference(events, by_stay["ends"].min() - 1, by_stay.size())
    actual = labels.compute_worst_values(shifted, build_hourly_grid(shifted.stays))
    assert len(actual) == len(expected)
    return pd.concat([expected, actual, clinical_scores.compute_sofa_components(actual).add_prefix("our ")], axis=1)


def mark_reference_hours(comparison, stay_ids, hours):
    """Return whether each reference hour contains one of `hours`."""
    first_end = stay_ids.map(comparison.groupby("stay_id")["ends"].min())
    keys = zip(stay_ids, np.ceil((hours - first_end).round(6)), strict=True)
    return pd.MultiIndex.from_frame(comparison[["stay_id", "hr"]]).isin(list(keys))


def test_every_hourly_sofa_disagreement_has_a_cause(comparison, demo, events, stays):
    ratio = comparison[["pao2fio2ratio_vent", "pao2fio2ratio_novent"]].min(axis=1)
    same_gas, ventilated = (
        np.isclose(ratio, comparison["PaO2_FiO2"], atol=0.1),
        comparison["pao2fio2ratio_vent"].notna(),
    )
    rates = comparison[[f"rate_{drug.lower()}" for drug in PRESSORS]].fillna(0).to_numpy()
    actual_rates = comparison[PRESSORS].fillna(0).to_numpy()
    labs = pd.read_csv(demo / "hosp" / "labevents.csv.gz", usecols=["subject_id", "hadm_id", "charttime"])
    labs = labs[labs["hadm_id"].isna()].merge(stays["subject_id"].reset_index())
    unlinked = mark_reference_hours(comparison, labs["stay_id"], to_stay_hours(stays, labs, "charttime"))
    pressures = events.select("MAP").groupby(["stay_id", "hour"], as_index=False)["value"].nunique().query("value > 1")
    two_pressures = mark_reference_hours(comparison, pressures["stay_id"], pressures["hour"])
    urine_charted = mark_reference_hours(comparison, events.select("Urine")["stay_id"], events.select("Urine")["hour"])
    unmatched_oliguria = comparison["uo_24hr"].isna() & (comparison["Urine_24h"] < 500)
    causes = {
        "respiration": {
            "ventilation judged otherwise": same_gas & (ventilated != comparison["Ventilated"]),
            "a gas that only we use": ratio.isna() & comparison["PaO2_FiO2"].notna(),
        },
        "coagulation": {"a result with no admission id": unlinked & comparison["platelet_min"].isna()},
        "liver": {"a result with no admission id": unlinked & comparison["bilirubin_max"].isna()},
        "cardiovascular": {
            "our rate is the hour's highest": (actual_rates > rates + 1e-6).any(axis=1),
            "it averages two pressures of one time": two_pressures & (comparison["MAP"] < comparison["meanbp_min"]),
            "it keeps an impossible MAP": comparison["meanbp_min"] < 15,
        },
        "renal": {
            "a result with no admission id": unlinked
            & comparison["creatinine_max"].isna()
            & (comparison["Creatinine"] >= 1.2),
            "it scores urine only when some is charted": unmatched_oliguria & ~urine_charted,
            "it has no total although urine is charted": unmatched_oliguria,
            "it scores urine before 24 h": (comparison["hr"] < 23) & (comparison["uo_24hr"] < 500),
            "it scores a negative total as anuria": comparison["Urine_24h"].isna() & (comparison["uo_24hr"] < 0),
            "the totals fall either side of a cut-off": np.digitize(comparison["uo_24hr"].fillna(500), [200, 500])
            != np.digitize(comparison["Urine_24h"].fillna(500), [200, 500]),
        },
    }
    no_causes = {"none": np.zeros(len(comparison), bool)}
    result = {
        organ: count_causes(comparison[f"our {organ}"] != comparison[organ].fillna(0), causes.get(organ, no_causes))
        for organ in ORGANS
    }
    assert len(comparison) == 12_255
    assert result == {
        "respiration": {"ventilation judged otherwise": 9, "a gas that only we use": 2},
        "coagulation": {"a result with no admission id": 1},
        "liver": {"a result with no admission id": 1},
        "cardiovascular": {
            "our rate is the hour's highest": 122,
            "it averages two pressures of one time": 32,
            "it keeps an impossible MAP": 2,
        },
        "cns": {},
        "renal": {
            "it scores urine only when some is charted": 675,
            "the totals fall either side of a cut-off": 20,
            "it scores a negative total as anuria": 3,
            "it has no total although urine is charted": 11,
            "it scores urine before 24 h": 4,
            "a result with no admission id": 1,
        },
    }


@pytest.fixture(scope="module")
def reference_starts(stays, real_data):
    """The reference's suspicion hour for each stay and antibiotic start."""
    reference_rows = (
        read_reference(real_data, "suspicion_of_infection").dropna(subset="stay_id").astype({"stay_id": int})
    )
    reference_rows["antibiotic_hour"] = to_stay_hours(stays, reference_rows, "antibiotic_time").round(6)
    reference_rows["suspicion_hour"] = to_stay_hours(stays, reference_rows, "suspected_infection_time")
    return reference_rows.groupby(["stay_id", "antibiotic_hour"])["suspicion_hour"].min()


@pytest.fixture(scope="module")
def variants(demo, events, stays, reference_starts):
    """Our events, then variants that cumulatively adopt the reference's choices, to test each cause."""

    def replace_variable(original, variable, rows):
        added = rows[["stay_id", "hour"]].assign(variable=variable, value=1)
        return Events(pd.concat([original.table[original.table["variable"] != variable], added]), original.stays)

    starts = events.select("Antibiotic")
    in_stay = starts[starts["hour"].between(0, starts["stay_id"].map(events.stays["hours"]), "left")]
    specimens = pd.read_csv(demo / "hosp" / "microbiologyevents.csv.gz").merge(stays["subject_id"].reset_index())
    specimens["time"] = specimens["charttime"].fillna(specimens["chartdate"])
    specimens["hour"] = to_stay_hours(stays, specimens, "time")
    day_has_a_time = specimens.groupby(["stay_id", "chartdate"])["charttime"].transform("count") > 0
    steps = {
        "it takes only antibiotics that start in the ICU": ("Antibiotic", in_stay),
        "it counts screens and serology": ("Culture", specimens),
        "it prefers a culture that has a time of day": (
            "Culture",
            specimens[specimens["charttime"].notna() | ~day_has_a_time],
        ),
        "its list of drugs": ("Antibiotic", reference_starts.reset_index().rename(columns={"antibiotic_hour": "hour"})),
    }
    result = {"baseline": events}
    for cause, (variable, rows) in steps.items():
        result[cause] = events = replace_variable(events, variable, rows)
    return result


def count_first_agreement(actual, expected):
    """Count rows by the variant from which they agree with `expected`. `actual` has one column per variant."""
    agree = pd.DataFrame({name: np.isclose(actual[name], expected, atol=0.01, equal_nan=True) for name in actual})
    stable = agree.iloc[:, ::-1].cummin(axis=1).iloc[:, ::-1]
    stable["baseline"] = agree["baseline"] & agree.iloc[:, -1]
    return count_causes(np.ones(len(actual), bool), dict(stable.items()))


def test_every_suspicion_disagreement_has_a_cause(variants, reference_starts):
    def get_suspicion_hours(events):
        result = labels.find_suspicions(events, RULE).round({"antibiotic_hour": 6})
        return result.set_index(["stay_id", "antibiotic_hour"])["suspicion_hour"]

    rows = pd.DataFrame(
        {name: get_suspicion_hours(events) for name, events in variants.items()} | {"reference": reference_starts}
    )
    expected = rows.pop("reference")
    assert count_first_agreement(rows, expected) == {
        "baseline": 275,
        "it takes only antibiotics that start in the ICU": 154,
        "it counts screens and serology": 73,
        "it prefers a culture that has a time of day": 20,
        "its list of drugs": 2,
    }


def test_every_sepsis_3_disagreement_has_a_cause(variants, comparison, events, stays, real_data):
    cases = read_reference(real_data, "sepsis3")
    expected = (
        to_stay_hours(stays, cases, "suspected_infection_time").set_axis(cases["stay_id"]).reindex(events.stays.index)
    )
    actual_sofa = labels.compute_hourly_scores(events)
    reference_sofa = comparison[["stay_id", "ends", "sofa_24hours"]].set_axis(["stay_id", "hour", "SOFA level"], axis=1)
    onsets = {name: labels.find_onsets(changed, RULE, actual_sofa) for name, changed in variants.items()}
    onsets["its SOFA"] = labels.find_onsets(variants["its list of drugs"], RULE, reference_sofa)
    rows = pd.DataFrame({name: result["suspicion_hour"] for name, result in onsets.items()})
    septic = pd.crosstab(rows["baseline"].notna(), expected.notna()).to_numpy().tolist()
    assert septic == [[70, 8], [8, 54]]
    assert count_first_agreement(rows, expected) == {
        "baseline": 103,
        "it takes only antibiotics that start in the ICU": 4,
        "it counts screens and serology": 21,
        "it prefers a culture that has a time of day": 4,
        "its SOFA": 8,
    }


def test_masked_ages_known_times_and_units_are_converted(events):
    assert events.origin.open_name == "mimic-iv-demo"
    labs = events.select("Creatinine")
    assert 60 < 60 * (labs["known"] - labs["hour"]).median() < 75
    medians = events.table.groupby("variable", observed=True)["value"].median()
    assert (round(medians["FiO2"], 1), round(medians["Temp"]), events.stays["Age"].max()) == (
        pytest.approx(0.4),
        37,
        100,
    )
