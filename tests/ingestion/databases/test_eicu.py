"""The eICU reader, on synthetic rows with times in minutes and on the demo."""

import pytest

from sepsislib.ingestion.databases import EICU
from sepsislib.ingestion.events import Events, compute_eligibility
from sepsislib.ingestion.labels import RULES, find_onsets
from tests.ingestion.databases.helpers import get_rows, read_events, write_database

PATIENT = {
    **{"patientunitstayid": 1, "patienthealthsystemstayid": 10, "uniquepid": "001-1", "hospitalid": 7},
    **{"gender": "Male", "age": "> 89", "unittype": "SICU", "admissionweight": 50},
    **{"hospitaladmitoffset": -120, "hospitaldischargeyear": 2015, "unitdischargeoffset": 6000},
}
STAYS = [
    PATIENT,
    PATIENT | {"patientunitstayid": 2, "hospitaladmitoffset": -6120},  # 100 hours later in the same hospital stay
    PATIENT | {"patientunitstayid": 3, "patienthealthsystemstayid": 30, "uniquepid": "001-3", "age": "", "gender": ""},
]


def make_rows(columns, *cells):
    return [{"patientunitstayid": 1} | dict(zip(columns.split(), row, strict=True)) for row in cells]


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    outputs = "flowsheet|Flowsheet Cell Labels|I&O|Output (ml)|"
    tables = {
        "vitalperiodic": make_rows("observationoffset systemicmean", (5, 80), (10, 20), (55, 82), (65, 70)),
        "vitalaperiodic": make_rows("observationoffset noninvasivesystolic", (30, 120)),
        "nursecharting": make_rows(
            "nursingchartoffset nursingchartentryoffset nursingchartcelltypevallabel nursingchartcelltypevalname "
            "nursingchartvalue",
            (60, 150, "Pulse", "Value", 88),
            (60, 30, "Temperature", "Temperature (C)", 38.5),
            (60, 60, "Temperature", "Temperature (F)", 101.3),
            (60, 60, "Glasgow coma score", "GCS Total", 9),
            (180, 180, "Glasgow coma score", "GCS Total", 7),
            (240, 240, "Glasgow coma score", "GCS Total", "Unable to score due to medication"),
            (300, 300, "O2 Admin Device", "O2 Admin Device", "venturi mask"),
            (360, 360, "Glasgow coma score", "GCS Total", 10),
        ),
        "respiratorycharting": make_rows(
            "respchartoffset respchartentryoffset respchartvaluelabel respchartvalue",
            (120, 180, "FiO2", "60%"),
            (120, 120, "PEEP", 5),
        ),
        "lab": make_rows(
            "labresultoffset labresultrevisedoffset labname labresult labresulttext",
            (3000, 3030, "platelets x 1000", None, "<5"),
            (60, 60, "Base Deficit", 4, "4"),
            (600, 630, "creatinine", 9, "9"),
            (600, 720, "creatinine", 0.9, "0.9"),
            (120, 120, "Base Deficit", -3, "-3"),
        ),
        "intakeoutput": make_rows(
            "intakeoutputoffset intakeoutputentryoffset cellpath cellvaluenumeric",
            (5940, 6000, f"{outputs}URINE CATHETER", 900),
            (5970, 6000, f"{outputs}Condom Catheter", 100),
            (60, 60, f"{outputs}Urine Count", 1),
            (60, 60, f"{outputs}Stool", 200),
        ),
        "infusiondrug": make_rows(
            "infusionoffset drugname drugrate drugamount volumeoffluid",
            (5400, "Norepinephrine (mcg/min)", 10, None, None),
            (5430, "Norepinephrine (mcg/min)", 0, None, None),
            (5400, "Dopamine (ml/hr)", 15, 400, 250),
            (5400, "Epinephrine ()", 12, None, None),
            (5400, "Phenylephrine (mcg/min)", 50, None, None),
        ),
        "medication": make_rows(
            "drugorderoffset drugstartoffset drugstopoffset drugordercancelled drugname drughiclseqno gtc routeadmin",
            (2910, 2880, 7200, "No", None, 4042, 0, "IVPB"),
            (60, 60, 9000, "Yes", "VANCOMYCIN HCL", 4042, 19, "IV"),
            (-600, -3000, 0, "No", None, 4124, 19, "PO"),
            (-300, -300, 0, "No", None, 4124, 20, "PO"),
            (60, 60, 9000, "No", None, 7527, 19, "BOTH NARES"),
            (60, 60, 9000, "No", None, 189, 99, "IV"),
        ),
        "microlab": make_rows("culturetakenoffset culturesite", (2800, "Urine, Voided Specimen")),
    }
    return read_events(write_database(EICU, tmp_path_factory.mktemp("eicu"), patient=STAYS, **tables))


def select_stay(events, stay):
    return Events(events.table[events.table["stay_id"] == stay], events.stays)


@pytest.mark.parametrize(
    ("variable", "expected"),
    [
        ("MAP", [(0.917, 0.917, 80), (1.083, 1.083, 70)]),  # each hour's median, known with its last sample
        ("SBP", [(0.5, 0.5, 120)]),
        ("HR", [(1, 2.5, 88)]),
        ("Temp", [(1, 1, 38.5)]),
        ("GCS", [(1, 1, 9), (3, 3, 15), (6, 6, 10)]),  # 15 while ventilated
        ("Ventilated", [(2, 2, 1), (5, 5, 0)]),
        ("FiO2", [(2, 3, 0.6)]),
        ("Platelets", [(50, 50.5, 5)]),
        ("BaseExcess", [(1, 1, -4), (2, 2, -3)]),
        ("Creatinine", [(10, 12, 0.9)]),  # the last revision
        ("Urine", [(99, 100, 900), (99.5, 100, 100)]),
        ("Norepinephrine", [(90, 90, 0.2), (90.5, 90.5, 0.2)]),
        ("Dopamine", [(90, 90, 8)]),
        ("Epinephrine", [(90, 90, 0.01)]),
        ("Antibiotic", [(-50, -10, 0), (-5, -5, 0), (48, 48.5, 1)]),  # at -5, the class is that of the same code
        ("Antibiotic_continued", [(72, 96, 1), (96, 120, 1)]),
        ("Culture", [(46.667, 46.667, 0)]),
    ],
)
def test_event_hour_known_time_and_value(events, variable, expected):
    assert get_rows(select_stay(events, 1), variable) == expected


def test_stay_attributes(events):
    assert events.stays.loc[1, ["Age", "Gender", "Unit2", "HospAdmTime", "hours"]].tolist() == [100, 1, 1, -2, 100]
    assert events.stays["first_stay"].tolist() == [True, False, True]
    assert events.stays.loc[3, ["Age", "Gender"]].isna().all()
    assert events.origin.left_out["a cancelled order"] >= 1


def test_unit_stays_share_orders_and_a_stay_without_orders_is_unlabeled(events):
    onsets = find_onsets(events, RULES[events.origin.default_rule])
    assert onsets["suspicion_hour"].dropna().to_dict() == {1: 48, 2: -52}
    assert onsets["not_labelled"].tolist() == ["", "", "no medication records"]


@pytest.mark.slow
def test_demo_counts_and_medians(real_data):
    events = read_events(real_data / "eicu-demo")
    stays, onsets = events.stays, find_onsets(events, RULES["antibiotics"])
    assert events.origin.open_name == "eicu-demo"
    assert (len(stays), stays["first_stay"].sum(), stays["site"].nunique()) == (2_520, 1_841, 186)
    assert stays.loc[stays["antibiotics_recorded"], "site"].nunique() == 144
    assert stays.loc[compute_eligibility(events, onsets).iloc[:, -1], "antibiotics_recorded"].all()
    medians = events.table.groupby("variable", observed=True)["value"].median()
    assert medians[["Temp", "FiO2", "Creatinine", "Calcium"]].tolist() == pytest.approx([36.9, 0.4, 1, 8.4])
    assert (events.table["known"] >= events.table["hour"] - 1e-3).all()
