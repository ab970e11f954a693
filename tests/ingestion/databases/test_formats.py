"""The readers of CLIF, OMOP and MEDS, on one made-up septic patient who is the same in each format."""

import json

import pandas as pd
import pytest

import sepsislib
from sepsislib.core.errors import InputError
from sepsislib.ingestion.check import check_source
from sepsislib.ingestion.events import join_events
from sepsislib.ingestion.label_command import label_source
from sepsislib.ingestion.pipeline import SourceReader
from tests.ingestion.databases.helpers import get_rows

ADMISSION = pd.Timestamp("2150-01-01 06:30")
DOSE_HOURS = [30, 54, 78, 102]


def to_time(hour):
    return None if hour is None else ADMISSION + pd.Timedelta(hours=hour)


def build_table(columns, *rows, **constants):
    """Build a table in which the columns that start with @ are given as hours from ICU admission."""
    table = pd.DataFrame(rows, columns=columns.split(), dtype=object)
    times = {name[1:]: pd.to_datetime(table.pop(name).map(to_time)) for name in list(table) if name.startswith("@")}
    return table.assign(**times, **constants).convert_dtypes()


def build_clif():
    ids = {"hospitalization_id": "07"}
    return {
        "clif_adt": build_table(
            "@in_dttm @out_dttm location_category location_type",
            *[(-5, 0, "ed", None), (0, 20, "icu", "medical_icu"), (20, 60, "ICU", None), (60, 200, "ward", None)],
            **ids,
        ),
        "clif_hospitalization": build_table(
            "patient_id @admission_dttm @discharge_dttm age_at_admission", ("p", -5, 200, 60), **ids
        ),
        "clif_patient": build_table("patient_id sex_category", ("p", "Female")),
        "clif_vitals": build_table(
            "@recorded_dttm vital_category vital_value",
            *[(1, "heart_rate", 80), (2, " Ｔemp_C", 38.5), (2, "weight_kg", 50), (100, "heart_rate", 99)],
            **ids,
        ),
        "clif_labs": build_table(
            "@lab_collect_dttm @lab_result_dttm lab_category lab_value lab_value_numeric "
            "reference_unit lab_specimen_category",
            (3, 4, "creatinine", "88.42", 88.42, "umol/L", None),
            (5, 6, "creatinine", "15", 15, "mg/dL", "urine"),
            (7, 8, "platelet_count", ">1,000", None, "10^3/µL", None),  # ambiguous, so it is left out
            (25, 26, "platelet_count", "<90", None, "10^3/µL", "plasma_blood"),
            **ids,
        ),
        "clif_medication_admin_intermittent": build_table(
            "@admin_dttm med_category mar_action_category med_route_category",
            *[(hour, "piperacillin_tazobactam", "given", "iv") for hour in DOSE_HOURS],
            (10, "piperacillin_tazobactam", "not_given", "iv"),
            **ids,
        ),
    }


def build_omop():
    ids = {"person_id": -7437341330444582833}
    return {
        "person": build_table("gender_concept_id year_of_birth", (8532, 2090), **ids),
        "visit_occurrence": build_table("visit_occurrence_id visit_concept_id @visit_start_datetime", (1, 9201, -5)),
        "visit_detail": build_table(
            "visit_detail_id visit_detail_concept_id @visit_detail_start_datetime "
            "@visit_detail_end_datetime care_site_id",
            *[(1, 9203, -5, 0, 1), (2, 40481392, 0, 20, 2), (3, 9201, 20, 60, 2), (4, 9201, 60, 200, 1)],
            visit_occurrence_id=1,
            **ids,
        ),
        "care_site": build_table(
            "care_site_id care_site_name place_of_service_concept_id", (1, "Ward", 0), (2, "B", 32037)
        ),
        "measurement": build_table(
            "@measurement_datetime measurement_concept_id value_as_number unit_concept_id "
            "unit_source_value value_source_value",
            (1, 3027018, 80, None, None, None),
            (2, 3020891, 101.3, 9289, None, None),
            (3, 3016723, 88.42, 8749, "mg/dL", None),
            (25, 3024929, None, 0, "K/uL", "<90"),
            (100, 3027018, 99, 8541, None, None),
            **ids,
        ),
        "drug_exposure": build_table(
            "@drug_exposure_start_datetime @drug_exposure_end_datetime drug_concept_id "
            "drug_type_concept_id route_concept_id",
            *[(30, 126, 11, 32838, 12), (10, 126, 11, 32865, 12)],
            **ids,
        ),
        "concept": build_table("concept_id concept_name", (11, "vancomycin 1000 MG Injection"), (12, "Intravenous")),
    }


def build_meds():
    return {
        "data/train/0": build_table(
            "@time code numeric_value text_value route poe_id",
            (None, "GENDER//F", None, None, None, None),
            (-60.5 * 8766, "MEDS_BIRTH", None, None, None, None),
            (-5, "HOSPITAL_ADMISSION//URGENT", None, None, None, None),
            (0, "ICU_ADMISSION//Medical (MICU)", None, None, None, None),
            (1, "LOINC/8867-4", 80, None, None, None),
            (2, "VITAL//T//°F", 101.3, None, None, None),
            (3, "LAB//CREA//umol/L", 88.42, None, None, None),
            (5, "LAB//50912//mg/dL", 15, None, None, None),  # not MIMIC's item, since the data set is not MIMIC
            (25, "LAB//PLT//K/uL", None, "<90", None, None),
            (30, "MEDICATION//START//Vancomycin", None, None, "IV", "a"),
            (60, "ICU_DISCHARGE//Medical (MICU)", None, None, None, None),
            (100, "LOINC/8867-4", 99, None, None, None),
            (126, "MEDICATION//STOP//Vancomycin", None, None, None, "a"),
            subject_id=7,
        ),
        "metadata/codes": pd.DataFrame(
            {
                "code": ["VITAL//T//°F", "LAB//CREA//umol/L", "LAB//PLT//K/uL"],
                "parent_codes": [["LOINC/8310-5"], ["SNOMED/70901006", "LOINC/14682-9"], ["LOINC/777-3"]],
            }
        ),
    }


BUILDERS = {"CLIF": build_clif, "OMOP": build_omop, "MEDS": build_meds}


def write_tables(directory, tables, suffix=".parquet"):
    for name, table in tables.items():
        (path := directory / f"{name}{suffix}").parent.mkdir(parents=True, exist_ok=True)
        table.to_parquet(path) if suffix == ".parquet" else table.to_csv(path, index=False)
    return directory


def read_source(directory, mapping=None):
    return join_events(SourceReader(directory, mapping).read_events())


def write_edited(directory, title, table, column, old, new):
    tables = BUILDERS[title]()
    tables[table][column] = tables[table][column].replace(old, new)
    return write_tables(directory, tables)


def assert_expected_events(events):
    assert events.stays.iloc[0][["hours", "Age", "Gender", "Unit1", "HospAdmTime"]].tolist() == [60, 60, 0, 1, -5]
    assert get_rows(events, "HR", "Temp", "Creatinine", "Platelets") == [
        (1, 1, 80),
        (2, 2, 38.5),
        (3, 4, 1),
        (25, 26, 90),
    ]
    assert events.select("Antibiotic")["hour"].tolist() == DOSE_HOURS[:1]
    assert events.select("Antibiotic_continued")["hour"].tolist() == DOSE_HOURS[1:]


@pytest.mark.parametrize("suffix", [".parquet", ".csv.gz"])
@pytest.mark.parametrize("title", BUILDERS)
def test_each_format_gives_the_same_stay_and_events(tmp_path, title, suffix):
    events = read_source(write_tables(tmp_path, BUILDERS[title](), suffix))
    assert events.origin.kind == title
    assert events.stays.index.tolist() == [{"CLIF": "07-1", "OMOP": "2", "MEDS": "7-1"}[title]]
    assert_expected_events(events)


@pytest.mark.parametrize("title", BUILDERS)
def test_label_and_predict_commands_and_the_list_of_unread_files(tmp_path, title):
    source, lines = write_tables(tmp_path / "source", BUILDERS[title]()), []
    (source / "extra.txt").write_text("")
    label_source(source, tmp_path / "onsets.csv", note=lines.append)
    assert pd.read_csv(tmp_path / "onsets.csv")["onset_hour"].tolist() == [25]
    assert "Files not read: extra.txt." in lines
    [row] = sepsislib.predict(source, latest=True, as_of=f"{to_time(3.5)}{'Z' * (title == 'CLIF')}").itertuples()
    assert (row.hour, row.data_age_hours) == (4, 1.5)


CLIF_DOSES, MEDS_DATA = "clif_medication_admin_intermittent", "data/train/0"


@pytest.mark.parametrize(
    ("edit", "message", "mapping"),
    [
        (("CLIF", CLIF_DOSES, "mar_action_category", "given", "Zq"), 'statuses: {"Zq"', {"statuses": {"Zq": "given"}}),
        (("CLIF", CLIF_DOSES, "med_route_category", "iv", "Zq"), 'routes: {"Zq"', {"routes": {"Zq": "intravenous"}}),
        (("CLIF", "clif_adt", "location_category", "ICU", "Zq"), 'admitted: ."Zq"', {"admitted": "Zq"}),
        (
            ("CLIF", "clif_labs", "lab_specimen_category", "urine", "Zq"),
            'specimens: {"Zq"',
            {"specimens": {"Zq": "other"}},
        ),
        (
            ("CLIF", "clif_labs", "reference_unit", "umol/L", "Zq"),
            'unknown unit "zq"',
            {"Creatinine": {"unit": "umol/L"}},
        ),
        (("OMOP", "measurement", "unit_concept_id", 8749, 1), 'unit "concept 1"', {"Creatinine": {"unit": "umol/L"}}),
        (("OMOP", "measurement", "unit_concept_id", 9289, 0), "Temp have no unit", {"Temp": {"unit": "F"}}),
        (("OMOP", "drug_exposure", "drug_type_concept_id", 32838, 0), 'statuses: {"0"', {"statuses": {0: "valid"}}),
        (
            ("OMOP", "care_site", "care_site_name", "Ward", "ICU overflow"),
            "If it is an ICU",
            {"ignore": "ICU overflow"},
        ),
        (("MEDS", MEDS_DATA, "route", "IV", "Zq"), 'routes: {"Zq"', {"routes": {"Zq": "intravenous"}}),
        (
            ("MEDS", MEDS_DATA, "code", "ICU_ADMISSION//Medical (MICU)", "IN (MICU)"),
            "has no ICU stay",
            {"admitted": "IN (MICU)"},
        ),
    ],
)
def test_unknown_value_is_refused_until_it_is_mapped(tmp_path, edit, message, mapping):
    source = write_edited(tmp_path, *edit)
    with pytest.raises(InputError, match=message):
        read_source(source)
    assert_expected_events(read_source(source, mapping))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (("CLIF", "clif_labs", "hospitalization_id", "07", "7"), "leading zeros"),
        (("CLIF", "clif_hospitalization", "hospitalization_id", "07", "8"), "2 of 2 ICU transfers have no patient"),
        (("OMOP", "concept", "concept_id", 11, 13), "1 of 2 medications have no drug name"),
        (("OMOP", "visit_detail", "visit_detail_end_datetime", to_time(60), pd.NaT), "have no end time"),
        (("MEDS", MEDS_DATA, "code", "MEDICATION//STOP//Vancomycin", "OTHER"), "orders have no end"),
        (("MEDS", MEDS_DATA, "code", "MEDICATION//START//Vancomycin", "OTHER"), "Antibiotic: .CODE"),
    ],
)
def test_defective_rows_are_refused(tmp_path, edit, message):
    with pytest.raises(InputError, match=message):
        label_source(write_edited(tmp_path / "source", *edit), tmp_path / "onsets.csv")


def test_check_lists_all_problems_at_once(tmp_path):
    tables = build_clif()
    tables["clif_labs"]["reference_unit"] = tables[CLIF_DOSES]["mar_action_category"] = "Zq"
    doses = tables["clif_vitals"].iloc[[0, 0, 0]]
    tables["clif_vitals"] = doses.assign(recorded_dttm=doses["recorded_dttm"].dt.normalize())
    errors = " ".join(check_source(write_tables(tmp_path, tables), {"Lactate": "absent"}).errors)
    for text in ("of Creatinine have the unknown", "of Platelets have the unknown", "statuses", "midnight", '"absent"'):
        assert text in errors


@pytest.mark.parametrize(
    ("title", "removed", "rule", "message"),
    [
        ("CLIF", CLIF_DOSES, None, CLIF_DOSES),
        ("CLIF", None, "challenge", "clif_microbiology_culture"),
        ("OMOP", "concept", None, "Add concept"),
        ("OMOP", "visit_detail", None, "lacks the OMOP table visit_detail"),
        ("MEDS", None, "challenge", "specimens: {CODE"),
    ],
)
def test_missing_table_is_named(tmp_path, title, removed, rule, message):
    source = write_tables(
        tmp_path / "source", {name: table for name, table in BUILDERS[title]().items() if name != removed}
    )
    with pytest.raises(InputError, match=message):
        label_source(source, tmp_path / "onsets.csv", rule)


def test_clif_optional_tables_and_a_current_stay(tmp_path):
    tables, ids = build_clif(), {"hospitalization_id": "07"}
    tables["clif_adt"] = build_table("@in_dttm @out_dttm location_category", (0, None, "icu"), **ids)
    tables["clif_hospitalization"]["discharge_dttm"] = pd.Timestamp("1900-01-01")
    tables["clif_medication_admin_continuous"] = build_table(
        "@admin_dttm mar_action_category med_dose med_dose_unit",
        *[(10, "start", 10, "mcg/min"), (12, "dose_change", 3, "mcg/kg/hr"), (12.5, "stop", None, None)],
        med_category="norepinephrine",
        **ids,
    )
    tables["clif_respiratory_support"] = build_table("@recorded_dttm device_category fio2_set", (8, "IMV", 0.5), **ids)
    tables["clif_patient_assessments"] = build_table(
        "@recorded_dttm numerical_value", (7, 9), (9, 9), assessment_category="gcs_total", **ids
    )
    tables["clif_output"] = build_table(
        "@recorded_dttm output_value output_unit", (7, 200, "mL"), (8, 1, "occurrences"), output_group="urine", **ids
    )
    tables["clif_microbiology_culture"] = build_table(
        "@collect_dttm fluid_category fluid_name",
        *[(28, "blood_buffy", None), (29, "woundsite", None), (5, "nasopharynx_upperairway", "MRSA screen")],
        method_category="culture",
        **ids,
    )
    events = read_source(write_tables(tmp_path, tables))
    assert (events.origin.default_rule, events.stays["hours"].item()) == ("challenge", 100)
    assert events.stays["discharge_hour"].isna().all()
    expected = {
        "Norepinephrine": [(10, 0.2), (11, 0.2), (12, 0.2), (12, 0.05), (12.5, 0.05)],
        "FiO2": [(8, 0.5)],
        "GCS": [(7, 9), (9, 15)],  # 15 while ventilated
        "Urine": [(7, 200)],
        "Culture": [(28, 1), (29, 0)],
    }
    assert {name: get_rows(events, name, columns=("hour", "value")) for name in expected} == expected


def test_time_zones_are_converted_and_may_not_be_mixed(tmp_path):
    tables = build_omop()
    times = tables["measurement"]["measurement_datetime"]
    tables["measurement"]["measurement_datetime"] = times.dt.tz_localize("Asia/Tokyo").dt.tz_convert("Asia/Kolkata")
    source = write_tables(tmp_path, tables, ".csv")
    with pytest.raises(InputError, match="measurement.csv has times with a zone"):
        read_source(source)
    assert get_rows(read_source(source, {"timezone": "Asia/Tokyo"}), "HR") == [(1, 1, 80)]


@pytest.mark.parametrize(
    ("column", "convert"),
    [
        ("measurement_datetime", lambda times: times.dt.strftime("%Y-%m-%d %I:%M:%S %p")),
        ("measurement_datetime", lambda times: times.astype("int64")),
        ("person_id", lambda ids: ids.astype(float)),
    ],
    ids=["12-hour clock", "epoch", "rounded ids"],
)
def test_column_that_would_be_misparsed_is_refused(tmp_path, column, convert):
    tables = build_omop()
    tables["measurement"][column] = convert(tables["measurement"][column])
    with pytest.raises(InputError, match=f"measurement.parquet, row 1: {column.upper()} is not"):
        read_source(write_tables(tmp_path, tables))


def test_athena_concept_file_may_have_stray_quotes(tmp_path):
    tables = build_omop()
    del tables["concept"]
    (tmp_path / "CONCEPT.csv").write_text('concept_id\tconcept_name\n5\t"Open\n11\tcefepime\n12\tIntravenous\n')
    assert read_source(write_tables(tmp_path, tables)).select("Antibiotic")["hour"].tolist() == [30]


def test_meds_reads_mimic_items_and_mapped_codes(tmp_path):
    tables = build_meds()
    tables["data/tuning/0"] = build_table(
        "@time code numeric_value route",
        *[
            (7, "LACT", 18.016, None),
            (8, "BCX", None, None),
            (9, "ABX", None, "IV"),
            (11, "LAB//50821//mm Hg", 40, None),
        ],
        subject_id=7,
    )
    write_tables(tmp_path, tables)
    (tmp_path / "metadata/dataset.json").write_text(json.dumps({"dataset_name": "MIMIC-IV"}))
    mapping = {"Lactate": {"column": "LACT", "unit": "mg/dL"}, "specimens": {"BCX": "blood"}, "Antibiotic": "ABX"}
    events = read_source(tmp_path, mapping)
    assert events.origin.default_rule == "challenge"
    assert get_rows(events, "Creatinine", "Lactate", "Culture", "PaO2") == [(3, 4, 1), (5, 6, 15), (7, 8, 2), (8, 8, 1)]
    assert events.select("Antibiotic")["hour"].tolist() == [9, 30]
