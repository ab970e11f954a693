"""The MIMIC-IV demo in CLIF, OMOP and MEDS against the native reader. Every difference must have a cause."""

import shutil
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest

from sepsislib.ingestion.databases import MIMIC4
from sepsislib.ingestion.databases.formats.units import BLOOD_GASES, RESULT_DELAYS
from sepsislib.ingestion.events import TREATMENTS, Events, build_hourly_stays
from sepsislib.ingestion.labels import RULES, find_onsets
from sepsislib.ingestion.pipeline import normalize_events
from sepsislib.models.serialization import load_model
from sepsislib.variables import CONTEXT, MEASUREMENTS, PRESSORS, VITALS
from tests.ingestion.databases.helpers import count_causes, read_events

pytestmark = pytest.mark.slow
KEY = ["stay_id", "variable", "minute", "rounded"]
FORMAT_NAMES = ["clif", "omop", "meds"]
# One value for each format. None: no row has that cause.
EXPECTED = {
    "stays": {
        "same": (133, 133, 136),
        "at most an hour apart": (4, 4, 4),
        "a step-down unit": (4, 4, None),
        "not in icustays": (1, 1, None),
        "a later admission": (5, None, None),
    },
    "context": {
        "Neuro SICU is surgical": (None, 2, None),
        "the visit starts in the emergency department": (None, 76, None),
        "hospital admission after ICU admission": (None, None, 2),
    },
    "measurements": {
        "same": (98_870, 105_485, 110_108),
        "charted in an earlier stay": (2_189, 2_180, 2_214),
        "charted after discharge": (26, 26, 26),
        "a variable that the edition lacks": (2_223, 300, None),
        "an item that the edition lacks": (2_620, 1_558, None),
        "a manual blood pressure": (15, 15, None),
        "Fahrenheit rounded to 0.1 °C": (5_600, None, None),
        "Fahrenheit beside Celsius": (3, None, None),
        "a gas not marked arterial": (351, None, None),
        "a result of no or another admission": (1_197, None, None),
        "a gas with no arterial concept": (None, 241, None),
        "another item under the concept": (None, 120, None),
        "a row that only one edition has": (None, 24_311, None),
        "a value in the comments": (None, 1, 1),
    },
    "risks": {
        "as read": ((0.42, 0.006), (0.37, 0.005), (0.38, 0.004)),
        "the same rows": ((0.46, 0.003), (0.38, 0.004), (0.38, 0.004)),
        "and stored times": ((1, 0),) * 3,
        "and context": ((1, 0),) * 3,
    },
    "onsets": {
        "native cases": (45, 45, 45),
        "as read": (34, 11, 2),
        "antibiotics": (18, 10, 2),
        "urine": (17, 9, 2),
        "vasopressors": (17, 4, 2),
        "GCS": (16, 2, 0),
        "gases and ventilation": (10, 0, 0),
        "rows before admission": (0, 0, 0),
    },
}


@dataclass
class Comparison:
    name: str
    stays: pd.DataFrame  # an outer join of the native stays and the format's
    native: Events  # of the stays with the same start and end, as is `actual`
    actual: Events


@pytest.fixture(scope="module")
def demo(real_data):
    return real_data / "mimic-iv-demo"


@pytest.fixture(scope="module")
def native(demo):
    return read_events(demo)


@pytest.fixture(scope="module")
def icu_stays(demo):
    return pd.read_csv(demo / "icu/icustays.csv.gz", parse_dates=["intime", "outtime"])


@pytest.fixture(scope="module")
def native_rows(demo, icu_stays):
    """The item ids that the native tables have at each minute of each stay, whether or not the reader uses them."""
    columns = ["subject_id", "hadm_id", "charttime", "itemid", "valuenum"]
    files = ("icu/chartevents.csv.gz", "hosp/labevents.csv.gz")
    rows = pd.concat(pd.read_csv(demo / file, usecols=columns, parse_dates=["charttime"]) for file in files)
    rows = rows.merge(icu_stays, on="subject_id", suffixes=("", "_of_stay"))
    return rows.assign(minute=((rows["charttime"] - rows["intime"]).dt.total_seconds() / 60).round(2))


def add_concept_table(source, demo, directory):
    """Copy the OMOP demo, and name its drug concepts from the native prescriptions, as a user's vocabulary would."""
    shutil.copytree(source, directory, dirs_exist_ok=True, copy_function=shutil.copyfile)
    directory.chmod(0o700)
    drugs = pd.read_csv(source / "drug_exposure.csv.gz", dtype=str)
    names = pd.read_csv(demo / "hosp/prescriptions.csv.gz", dtype=str).groupby("ndc")["drug"].first()
    drugs["concept_name"] = drugs["drug_source_value"].map(names).fillna(drugs["drug_source_value"])
    concepts = drugs.groupby("drug_concept_id")["concept_name"].first().drop("0")
    concepts.rename_axis("concept_id").to_csv(directory / "CONCEPT.csv", sep="\t")
    return directory


def select_stays(events, ids):
    """Keep the stays in the index of `ids`, and rename them to its values."""
    table = events.table[events.table["stay_id"].isin(ids.index)]
    stays = events.stays.loc[ids.index].set_axis(pd.Index(ids, name="stay_id")).sort_index()
    return Events(table.assign(stay_id=table["stay_id"].map(ids)), stays)


@pytest.fixture(scope="module", params=FORMAT_NAMES)
def comparison(request, real_data, demo, native, icu_stays, tmp_path_factory):
    name, source = request.param, real_data / f"mimic-iv-demo-{request.param}"
    if name == "omop":
        source = add_concept_table(source, demo, tmp_path_factory.mktemp("omop"))
    events = normalize_events(read_events(source))
    stays = events.stays.reset_index(names="name")
    if name == "omop":
        people = pd.read_csv(source / "person.csv.gz", index_col="person_id")
        stays["subject_id"] = stays["subject_id"].map(people["person_source_value"])
    local_times = stays["admitted"] - pd.Timedelta(hours=5 if name == "clif" else 0)
    stays = stays[["name", "hours"]].assign(subject_id=stays["subject_id"].astype(int), intime=local_times)
    stays = stays.merge(icu_stays, how="outer", on=["subject_id", "intime"])
    stays["is_same"] = np.isclose(stays["hours"], stays["stay_id"].map(native.stays["hours"]))
    ids = stays[stays["is_same"]].set_index("name")["stay_id"].astype(int)
    return Comparison(name, stays, select_stays(native, ids.set_axis(ids)), select_stays(events, ids))


def assert_expected(comparison, topic, actual):
    index = FORMAT_NAMES.index(comparison.name)
    assert actual == {name: values[index] for name, values in EXPECTED[topic].items() if values[index] is not None}


def test_every_stay_difference_has_a_cause(comparison, demo, icu_stays):
    stays, by_time = comparison.stays, icu_stays.sort_values("intime")
    gaps = by_time["intime"] - by_time.groupby("subject_id")["outtime"].shift()
    transfers = pd.read_csv(demo / "hosp/transfers.csv.gz", parse_dates=["intime"])
    step_down = icu_stays[icu_stays["last_careunit"].str.contains("Stepdown|Intermediate")]
    causes = {
        "at most an hour apart": stays["subject_id"].isin(by_time["subject_id"][gaps <= pd.Timedelta(hours=1)]),
        "a step-down unit": stays["subject_id"].isin(step_down["subject_id"]),
        "not in icustays": stays["stay_id"].isna() & stays["intime"].isin(transfers["intime"]),
        "a later admission": stays["intime"] > stays["subject_id"].map(transfers.groupby("subject_id")["intime"].max()),
    }
    actual = {"same": stays["is_same"].sum()} | count_causes(~stays["is_same"], causes)
    assert_expected(comparison, "stays", actual)


def test_every_context_difference_has_a_cause(comparison, demo, icu_stays):
    actual, native = comparison.actual.stays, comparison.native.stays
    differs = ~np.isclose(actual[CONTEXT], native[CONTEXT], equal_nan=True)
    admissions = pd.read_csv(demo / "hosp/admissions.csv.gz", parse_dates=["admittime", "edregtime"])
    stays = icu_stays.merge(admissions, on="hadm_id").set_index("stay_id").loc[native.index]
    emergency_hour = (stays["edregtime"] - stays["intime"]).dt.total_seconds() / 3600
    causes = {
        "Neuro SICU is surgical": stays["first_careunit"].str.contains("Neuro SICU") & ~differs[:, [0, 1]].any(axis=1),
        "the visit starts in the emergency department": np.isclose(actual["HospAdmTime"], emergency_hour),
        "hospital admission after ICU admission": native["HospAdmTime"] > 0,
    }
    assert_expected(comparison, "context", count_causes(differs.any(axis=1), causes))


def add_keys(events):
    table = events.select(*MEASUREMENTS)
    return table.assign(minute=(table["hour"] * 60).round(2), rounded=table["value"].astype(float).round(2))


@pytest.fixture(scope="module")
def rows(comparison):
    """An outer join of the distinct measurements of both readers."""
    native, actual = (add_keys(events).drop_duplicates(KEY) for events in (comparison.native, comparison.actual))
    return native.merge(actual, how="outer", on=KEY, suffixes=("_native", ""), indicator="side")


def has_near_value(rows, tolerance):
    """Return whether each row has another of the same stay, variable and minute within `tolerance`."""
    values = rows.sort_values(KEY).groupby(KEY[:3], observed=True)["rounded"]
    return ((values.diff() < tolerance) | (values.diff(-1) > -tolerance)).reindex(rows.index)


def list_omop_minutes(source, icu_stays):
    """List the stays and minutes at which the OMOP file has a row of each MIMIC item."""
    rows = pd.read_csv(source / "measurement.csv.gz", usecols=[1, 4, 16], dtype={"measurement_source_value": str})
    people = pd.read_csv(source / "person.csv.gz", index_col="person_id")["person_source_value"]
    rows = rows.assign(subject_id=rows["person_id"].map(people)).merge(icu_stays, on="subject_id")
    elapsed = pd.to_datetime(rows["measurement_datetime"], format="ISO8601") - rows["intime"]
    rows["itemid"] = pd.to_numeric(rows["measurement_source_value"], errors="coerce")
    return rows.assign(minute=(elapsed.dt.total_seconds() / 60).round(2))


def test_every_measurement_difference_has_a_cause(comparison, rows, native_rows, real_data, icu_stays):
    minutes = pd.MultiIndex.from_frame(rows[["stay_id", "minute"]])
    native_only, format_only, variable = rows["side"] == "left_only", rows["side"] == "right_only", rows["variable"]

    def has_rows(table):
        return minutes.isin(pd.MultiIndex.from_frame(table[["stay_id", "minute"]]))

    def has_item(name, *item_ids, table=native_rows):
        return (variable == name) & has_rows(table[table["itemid"].isin(item_ids)])

    is_gas = variable.isin(BLOOD_GASES)
    causes = {
        "a variable that the edition lacks": ~variable.isin(comparison.actual.table["variable"].unique()),
        "charted after discharge": native_only
        & (rows["hour_native"] > rows["stay_id"].map(comparison.native.stays["hours"])),
        "charted in an earlier stay": format_only
        & (rows["minute"] < 0)
        & has_rows(native_rows.query("itemid > 220000")),
    }
    if comparison.name != "meds":
        missing_items = has_item("Glucose", 225664) | has_item("HCO3", 50803)
        if comparison.name == "clif":
            missing_items |= has_item("Resp", 224690) | has_item("FiO2", 50816)
        causes["an item that the edition lacks"] = native_only & missing_items
        causes["a manual blood pressure"] = format_only & (
            has_item("SBP", 224167, 227243) | has_item("DBP", 224643, 227242)
        )
    if comparison.name == "clif":
        causes["Fahrenheit rounded to 0.1 °C"] = has_item("Temp", 223761) & has_near_value(rows, 0.06)
        causes["Fahrenheit beside Celsius"] = native_only & has_item("Temp", 223761) & has_item("Temp", 223762)
        arterial = add_keys(comparison.native).query("variable == 'PaO2'")
        causes["a gas not marked arterial"] = format_only & is_gas & ~has_rows(arterial)
        causes["a result of no or another admission"] = native_only & has_rows(
            native_rows.query("hadm_id != hadm_id_of_stay")
        )
    if comparison.name == "omop":
        source_rows = list_omop_minutes(real_data / "mimic-iv-demo-omop", icu_stays)
        causes["a gas with no arterial concept"] = (
            native_only & is_gas & ~has_rows(source_rows.query("itemid == 220224"))
        )
        causes["another item under the concept"] = format_only & (has_item("FiO2", 50823) | has_item("Temp", 226329))
        shared = native_rows.merge(source_rows, on=["stay_id", "minute", "itemid"])
        shared = shared.merge(MIMIC4.read_items(), left_on="itemid", right_on="item")
        is_shared = pd.MultiIndex.from_frame(rows[KEY[:3]]).isin(pd.MultiIndex.from_frame(shared[KEY[:3]]))
        sides = source_rows.merge(native_rows, how="left", on=["stay_id", "minute", "itemid"], indicator=True)
        is_added = format_only & has_rows(sides.query("_merge == 'left_only' and itemid in (220050, 220051, 220052)"))
        causes["a row that only one edition has"] = ~is_shared | is_added
    causes["a value in the comments"] = native_only & has_item(
        "Bilirubin_total", 50885, table=native_rows[native_rows["valuenum"].isna()]
    )
    actual = {"same": (rows["side"] == "both").sum()} | count_causes(rows["side"] != "both", causes)
    assert_expected(comparison, "measurements", actual)


def test_hourly_values_and_risks_agree_once_the_causes_are_removed(comparison, rows):
    """Each step removes one kind of difference, and gives the share of equal values and the mean risk difference."""
    model, native, actual = load_model(None), comparison.native, comparison.actual
    shared = rows[rows["side"] == "both"]
    shared_native = shared.assign(**{name: shared[f"{name}_native"] for name in ("hour", "known", "value")})
    steps = {
        "as read": (native, actual),
        "the same rows": (replace(native, table=shared_native), replace(actual, table=shared)),
        "and stored times": (
            replace(native, table=shared_native.assign(known=shared["known"])),
            replace(actual, table=shared),
        ),
    }
    steps["and context"] = (steps["and stored times"][0], replace(native, table=shared))
    result = {}
    for step, pair in steps.items():
        expected, candidate = map(build_hourly_stays, pair)
        left, right = (stays.values[MEASUREMENTS].to_numpy() for stays in (expected, candidate))
        equal_values = np.isclose(left, right, atol=1e-3)[~np.isnan(left) | ~np.isnan(right)].mean()
        difference = np.abs(model.predict_risk(expected) - model.predict_risk(candidate))
        result[step] = (pytest.approx(equal_values, abs=0.01), pytest.approx(difference.mean(), abs=0.001))
    assert_expected(comparison, "risks", result)
    assert difference.max() < 1e-3


def test_a_value_with_no_stored_time_has_the_assumed_delay(comparison, rows):
    shared = rows[rows["side"] == "both"]
    if comparison.name == "clif":  # it has the stored times of laboratory results
        labs = shared[shared["variable"].isin(["Platelets", "Bilirubin_total", "WBC"])]
        np.testing.assert_allclose(labs["known"], labs["known_native"], atol=1e-3)
        shared = shared[shared["variable"].isin(VITALS)]
    delays = shared["variable"].astype(str).map(RESULT_DELAYS).fillna(0)
    np.testing.assert_allclose(shared["known"], shared["hour"] + delays, atol=1e-3)


def test_onsets_agree_once_the_differing_inputs_are_replaced(comparison):
    """Each step takes more inputs from the native reader, and counts the stays whose onset still differs."""
    native, actual, rule = comparison.native, comparison.actual, RULES["antibiotics"]
    expected = find_onsets(native, rule)["onset_hour"]
    steps = {
        "as read": [],
        "antibiotics": TREATMENTS,
        "urine": ["Urine"],
        "vasopressors": PRESSORS,
        "GCS": ["GCS"],
        "gases and ventilation": ["PaO2", "FiO2", "Ventilated"],
    }
    result, replaced = {"native cases": int(expected.count())}, []

    def count_differences(table):
        onsets = find_onsets(replace(actual, table=table), rule)["onset_hour"]
        return int((~np.isclose(onsets, expected, equal_nan=True)).sum())

    for step, variables in steps.items():
        replaced += variables
        table = pd.concat([actual.table[~actual.table["variable"].isin(replaced)], native.select(*replaced)])
        result[step] = count_differences(table)
    result["rows before admission"] = count_differences(
        pd.concat([table.query("hour >= 0"), native.table.query("hour < 0")])
    )
    assert_expected(comparison, "onsets", result)
