"""The MIMIC-III demo against mimic-code's output. docs/labels.md explains each cause that is counted here."""

import numpy as np
import pandas as pd
import pytest

from sepsislib.cli import main
from sepsislib.execution.manifest import read_manifest
from sepsislib.features import clinical_scores
from sepsislib.ingestion import labels
from sepsislib.ingestion.events import build_hourly_grid
from sepsislib.notebooks import find_notebooks
from tests.ingestion.databases.helpers import ORGANS, count_causes, read_events, shift_to_reference


@pytest.fixture(scope="module")
def demo(real_data):
    return real_data / "mimic-iii-demo"


@pytest.fixture(scope="module")
def events(demo):
    return read_events(demo)


def to_stay_hours(demo, stays, times):
    admitted = pd.read_csv(demo / "ICUSTAYS.csv.gz", index_col="icustay_id", parse_dates=["intime"])["intime"]
    return (pd.to_datetime(times) - stays.map(admitted)) / pd.Timedelta(hours=1)


@pytest.fixture(scope="module")
def comparison(demo, events, real_data):
    """Our hourly SOFA inputs and scores, joined to the reference's on its hourly grid."""
    reference = pd.read_csv(real_data / "reference" / "mimic-iii-demo_pivoted_sofa.csv.gz").rename(
        columns={"ICUSTAY_ID": "stay_id"}
    )
    reference = reference.drop_duplicates(["stay_id", "hr"]).reset_index(drop=True)
    origin = to_stay_hours(demo, reference["stay_id"], reference["starttime"]).groupby(reference["stay_id"]).min()
    shifted = shift_to_reference(events, origin, reference.groupby("stay_id").size())
    actual = labels.compute_worst_values(shifted, build_hourly_grid(shifted.stays))
    assert len(actual) == len(reference) == 14_135
    return pd.concat([reference, actual, clinical_scores.compute_sofa_components(actual).add_prefix("our ")], axis=1)


def test_every_hourly_sofa_disagreement_has_a_cause(comparison):
    ratio = comparison[["pao2fio2ratio_vent", "pao2fio2ratio_novent"]].min(axis=1)
    same_gas, ventilated = (
        np.isclose(ratio, comparison["PaO2_FiO2"], atol=0.1),
        comparison["pao2fio2ratio_vent"].notna(),
    )
    rates = (
        comparison[["rate_norepinephrine", "rate_epinephrine", "rate_dopamine", "rate_dobutamine"]].fillna(0).to_numpy()
    )
    actual_rates = comparison[["Norepinephrine", "Epinephrine", "Dopamine", "Dobutamine"]].fillna(0).to_numpy()
    urine_24h = comparison.groupby("stay_id")["urineoutput"].transform(
        lambda urine: urine.rolling(24, min_periods=1).sum()
    )
    causes = {
        "respiration": {
            "it scores a ventilated 200 to 399 as 0": same_gas & comparison["pao2fio2ratio_vent"].between(200, 399.99),
            "ventilation judged otherwise": same_gas & (ventilated != comparison["Ventilated"]),
            "a gas that only it uses": ratio.notna() & comparison["PaO2_FiO2"].isna(),
            "a gas that only we use": ratio.isna() & comparison["PaO2_FiO2"].notna(),
            "another FiO2 for the gas": ~same_gas & ratio.notna(),
        },
        "coagulation": {"it drops a count of <5": comparison["platelet_min"].isna() & (comparison["Platelets"] == 5)},
        "cardiovascular": {
            "our rate is the hour's highest": (actual_rates > rates + 1e-6).any(axis=1),
            "it carries a rate further": (actual_rates < rates - 1e-6).any(axis=1),
            "it reads 0.100000002 as above 0.1": comparison["rate_norepinephrine"].between(0.1, 0.1000001, "right"),
            "it keeps an impossible MAP": comparison["meanbp_min"] < 15,
        },
        "cns": {
            "a partly charted GCS": comparison["GCS"].notna()
            & comparison["GCS_min"].notna()
            & (comparison["GCS"] != comparison["GCS_min"])
        },
        "renal": {
            "it scores urine before 24 h": (comparison["hr"] < 23)
            & (comparison["renal"] >= 3)
            & (comparison["our renal"] < comparison["renal"]),
            "it scores a negative total as anuria": comparison["Urine_24h"].isna() & (urine_24h < 0),
            "another 24 h of urine": (comparison["renal"] >= 3) != (comparison["Urine_24h"] < 500),
            "another 24 h of urine, across 200 mL": (comparison["renal"] == 4) != (comparison["Urine_24h"] < 200),
        },
    }
    no_causes = {"none": np.zeros(len(comparison), bool)}
    cause_counts = {
        organ: count_causes(comparison[f"our {organ}"] != comparison[organ].fillna(0), causes.get(organ, no_causes))
        for organ in ORGANS
    }
    assert cause_counts == {
        "respiration": {
            "it scores a ventilated 200 to 399 as 0": 239,
            "a gas that only we use": 44,
            "ventilation judged otherwise": 13,
            "a gas that only it uses": 8,
            "another FiO2 for the gas": 5,
        },
        "coagulation": {"it drops a count of <5": 1},
        "liver": {},
        "cardiovascular": {
            "our rate is the hour's highest": 86,
            "it carries a rate further": 4,
            "it reads 0.100000002 as above 0.1": 4,
            "it keeps an impossible MAP": 1,
        },
        "cns": {"a partly charted GCS": 4},
        "renal": {
            "it scores urine before 24 h": 1014,
            "another 24 h of urine, across 200 mL": 2,
            "it scores a negative total as anuria": 55,
            "another 24 h of urine": 1,
        },
    }


def test_reference_window_is_25_hours(comparison):
    days = {
        hours: comparison.groupby("stay_id")[ORGANS].rolling(hours, min_periods=1).max().fillna(0).to_numpy()
        for hours in (24, 25)
    }
    reference = comparison[[f"{organ}_24hours" for organ in ORGANS]].to_numpy()
    # The reference's first day uses rows that it omits. In 10 later rows, a duplicate shortens its window.
    assert [((days[hours] != reference).any(axis=1) & (comparison["hr"] >= 24)).sum() for hours in (24, 25)] == [
        498,
        10,
    ]


def test_every_suspicion_disagreement_has_a_cause(demo, events, real_data):
    reference = pd.read_csv(real_data / "reference" / "mimic-iii-demo_suspicion_of_infection.csv.gz").rename(
        columns={"ICUSTAY_ID": "stay_id"}
    )
    reference = reference.dropna(subset="antibiotic_time")
    for name, column in {"antibiotic_hour": "antibiotic_time", "reference_hour": "suspected_infection_time"}.items():
        reference[name] = to_stay_hours(demo, reference["stay_id"], reference[column]).round(3)
    keys = ["stay_id", "antibiotic_hour"]
    rows = reference.groupby(keys, as_index=False)["reference_hour"].min().assign(listed=True)
    rows = rows.merge(labels.find_suspicions(events, labels.RULES["mimic-code"]).round(3), how="outer", on=keys)
    cultures = pd.read_csv(demo / "MICROBIOLOGYEVENTS.csv.gz").merge(
        pd.read_csv(demo / "ICUSTAYS.csv.gz"), on="hadm_id"
    )
    cultures["hour"] = to_stay_hours(
        demo, cultures["icustay_id"], cultures["charttime"].fillna(cultures["chartdate"])
    ).round(3)
    screens = cultures[cultures["spec_type_desc"].str.contains(r"(?i)MRSA|serology|immunology|cytogen|^blood \(")]

    def match_times(column, table, stay="stay_id", hour="hour"):
        return pd.MultiIndex.from_frame(rows[["stay_id", column]]).isin(
            list(zip(table[stay], table[hour].round(3), strict=True))
        )

    stay_hours = rows["stay_id"].map(events.stays["hours"])
    causes = {
        "a drug that is not on its list": rows["listed"].isna(),
        "outside our span of the stay": (rows[["antibiotic_hour", "reference_hour"]].min(axis=1) < -96)
        | (rows[["antibiotic_hour", "reference_hour"]].max(axis=1) > stay_hours + 168),
        "it takes the culture although the antibiotic came first": (rows["reference_hour"] > rows["antibiotic_hour"])
        & rows["suspicion_hour"].notna(),
        "its culture is a screen or serology": match_times("reference_hour", screens, "icustay_id")
        & ~match_times("reference_hour", events.select("Culture")),
        "it allows 96 h after a culture with no time": match_times(
            "reference_hour", cultures[cultures["charttime"].isna()], "icustay_id"
        )
        & (rows["antibiotic_hour"] - rows["reference_hour"] > 72),
    }
    agree = np.isclose(rows["reference_hour"], rows["suspicion_hour"], atol=0.01, equal_nan=True)
    assert (agree.sum(), count_causes(~agree, causes)) == (
        270,
        {
            "it takes the culture although the antibiotic came first": 47,
            "outside our span of the stay": 35,
            "a drug that is not on its list": 25,
            "its culture is a screen or serology": 16,
            "it allows 96 h after a culture with no time": 7,
        },
    )


def test_masked_ages_known_times_and_units_are_converted(events):
    assert events.origin.open_name == "mimic-iii-demo"
    assert events.stays["Age"].max() == 100
    assert (events.table["known"] >= events.table["hour"] - 1e-3).all()
    for is_metavision in (True, False):
        system_events = events.table[events.table["stay_id"].map(events.stays["metavision"]) == is_metavision]
        medians = system_events.groupby("variable", observed=True)["value"].median()
        assert (medians["FiO2"], round(medians["Temp"])) == (0.5, 37)


def test_label_command_writes_demo_onsets(demo, tmp_path):
    assert main(["label", str(demo), "--out", str(tmp_path / "onsets.csv")]) == 0
    onsets = pd.read_csv(tmp_path / "onsets.csv")
    assert (len(onsets), list(onsets)[:2]) == (136, ["stay_id", "onset_hour"])
    septic = onsets.dropna(subset="onset_hour")
    assert len(septic) > 30
    assert (septic["onset_hour"] == np.ceil(septic[["suspicion_hour", "dysfunction_hour"]].min(axis=1))).all()


@pytest.mark.slow
def test_all_notebooks_run_on_the_demo_and_report_too_few_cases(demo, tmp_path):
    assert main(["run", "--data", str(demo), "--out", str(tmp_path)]) == 0
    findings = {name[:2]: entry["finding"] for name, entry in read_manifest(tmp_path)["notebooks"].items()}
    assert len(findings) == len(find_notebooks())
    assert "69 patients" in findings["01"]
    assert findings["02"].startswith("Too few cases")
    assert findings["11"].startswith("Too few cases: 7 of 69")
