"""Whatever is not known to be safe is rejected or listed, and never given a default that changes a result."""

import shutil

import numpy as np
import pandas as pd
import pytest
import yaml

import sepsislib
from sepsislib.core.errors import InputError
from sepsislib.ingestion import labels
from sepsislib.ingestion.check import check_source, draft_mapping
from sepsislib.ingestion.events import join_events
from sepsislib.ingestion.export import names
from sepsislib.ingestion.pipeline import SourceReader
from sepsislib.variables import VARIABLES
from tests.ingestion.example_export import EXAMPLE_DIRECTORY
from tests.ingestion.helpers import CASES_DIRECTORY, read_cohort

NAN = np.nan
EXAMPLE_MAPPING = EXAMPLE_DIRECTORY / "mapping.yaml"


def load_case(name):
    return {path.stem: pd.read_csv(path, dtype=str) for path in sorted((CASES_DIRECTORY / name).glob("*.csv"))}


def change_case(name, table, **columns):
    """Load a case, and set `columns` of one table. A column set to None is dropped."""
    tables = load_case(name)
    tables[table] = tables[table].assign(**columns).drop(columns=[key for key in columns if columns[key] is None])
    return tables


def read_events(data, mapping=None):
    return join_events(SourceReader(data, mapping).read_events())


def find_onsets(data, mapping=None):
    events = read_events(data, mapping)
    return labels.find_onsets(events, labels.RULES[events.origin.default_rule])


def get_onset(data, mapping=None):
    """Return the first stay's onset hour, or None for a control."""
    onset, reason = find_onsets(data, mapping).iloc[0][["onset_hour", "not_labelled"]]
    assert reason == ""
    return None if np.isnan(onset) else onset


def read_values(data, *variables, mapping=None):
    return read_cohort(data, mapping, labels=False).values[list(variables)].T.to_numpy()


def build_stay(**columns):
    return pd.DataFrame({"patient_id": "a", **columns})


@pytest.mark.parametrize(
    ("name", "mapping", "expected"),
    [
        ("doses_missed", None, None),
        ("order_end_date", None, 13),
        ("pao2_kpa", {"PaO2": {"unit": "kPa"}}, None),
        ("fio2_one_litre", None, None),
        ("infusion_changes", None, None),
        ("urine_two_sites", {"repeated_urine": "sum"}, None),
        ("irrigant", None, None),
    ],
)
def test_case_has_the_expected_onset(name, mapping, expected):
    assert get_onset(CASES_DIRECTORY / name, mapping) == expected


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("pao2_kpa", '`PaO2: {unit: "kPa"}`'),
        ("urine_two_sites", "output.csv, line 18, .* `repeated_urine: sum`"),
        ("mrn_lost_zero", "labs.csv: .* but for leading zeros"),
        ("midnight_dates", "labs.csv, line 2, column collected: it has a date and no time of day"),
        ("monitor_minutes.csv", "column time: it has no unit"),
        ("hospital_not_icu", "adt.csv, line 2, column location_category: this location is not an ICU"),
        ("stray_far_cell.xlsx", "extend a sheet to XFD1048576"),
    ],
)
def test_case_is_rejected(name, message):
    mapping = (CASES_DIRECTORY / name).with_suffix(".yaml")
    with pytest.raises(InputError, match=message):
        list(SourceReader(CASES_DIRECTORY / name, mapping if mapping.exists() else None).read_hourly(treatments=True))


@pytest.mark.parametrize(
    ("name", "mapping", "variable", "expected"),
    [
        ("urine_in_brackets.csv", None, "Creatinine", [0.8, NAN, NAN]),
        ("urine_in_brackets.csv", None, "Resp", [NAN] * 3),
        ("labs_txt_skipped", None, "WBC", [28, NAN, NAN]),
        ("resulted_at_single_table.csv", None, "WBC", [NAN] * 4 + [28, NAN]),
        ("dummy_date.csv", None, "ICULOS", range(1, 35)),
        ("second_stay_offsets", None, "ICULOS", [1, 2, 3, 4] * 2),
        ("monitor_minutes.csv", {"time": {"unit": "min"}}, "ICULOS", [1, 2]),
        ("ward_labs_extend_stay", None, "ICULOS", range(1, 11)),
        ("sas_stata_times.csv", None, "HR", [90, 91]),
        ("elapsed_clock.csv", None, "ICULOS", range(29)),
        ("clocks_go_back.csv", {"timezone": "America/New_York"}, "HR", [80, 82, 95, 90]),
        ("file_per_patient", CASES_DIRECTORY / "file_per_patient.yaml", "ICULOS", [*range(1, 10)] * 2),
        ("near_names.csv", None, "Glucose", [130] * 3),
        ("near_names.csv", None, "pH", [7.38] * 3),
    ],
)
def test_case_has_the_expected_values(name, mapping, variable, expected):
    np.testing.assert_allclose(read_values(CASES_DIRECTORY / name, variable, mapping=mapping), [expected], rtol=1e-6)


def test_check_lists_all_unknown_terms_and_the_mapping_defines_them():
    tables = change_case("doses_missed", "medications", status=["Given", "Erteilt", "Erteilt", "Ja"], route="Hickman")
    tables["medications"].loc[4] = ["A", "Lokalomycin", "IV", "2024-03-01 13:00", "Given"]
    tables["medications"].loc[5] = ["A", "Heparin", "Elsewhere", "2024-03-01 13:00", "Irrelevant"]
    tables["cultures"] = pd.DataFrame({"stay_id": ["A"], "time": "2024-03-01 13:00", "specimen": "Blutkultur"})
    tables["flowsheet"] = tables["flowsheet"].rename(columns={"Platelets": "Platelets (citrate)"})
    draft = draft_mapping(check_source(tables))
    assert '# statuses: {"Erteilt": MEANING, "Ja": MEANING}' in draft
    meanings = {"statuses": "given", "routes": "intravenous", "specimens": "blood", "qualifiers": "same"}
    mapping = {}
    for vocabulary, meaning in (meanings | {"drugs": "none"}).items():
        line = next(line for line in draft.splitlines() if line.startswith(f"# {vocabulary}:"))
        mapping |= yaml.safe_load(line[2:].replace("MEANING", meaning))
    assert mapping["routes"] == {"Hickman": "intravenous"}
    assert get_onset(tables, mapping) == 13
    assert get_onset(tables, mapping | {"statuses": {"erteilt": "void", "ja": "void"}}) is None


def test_free_text_is_not_quoted_as_unknown_terms():
    stay = build_stay(hour=range(60), variable="HR", value=80, status=[f"seen by Zzq {index}" for index in range(60)])
    with pytest.raises(InputError, match="look like free text") as raised:
        read_values(stay)
    assert "Zzq" not in str(raised.value)


def test_specimens_and_void_flags_apply_to_wide_tables():
    stay = build_stay(hour=[1, 2], HR=80, Creatinine=[1, 18], specimen=["Serum", "Urine"])
    np.testing.assert_array_equal(read_values(stay, "Creatinine"), [[1, NAN]])
    with pytest.raises(InputError, match="`specimen: source_of_sample`"):
        read_values(stay.rename(columns={"specimen": "source_of_sample"}))
    flagged = build_stay(hour=[1, 1, 2], HR=[80, 200, 90], is_deleted=[0, 1, 0])
    with pytest.raises(InputError, match="`status: is_deleted`"):
        read_values(flagged, mapping={"duplicates": "mean"})
    mapping = {"status": "is_deleted", "statuses": {0: "valid", 1: "void"}}
    assert read_values(flagged, "HR", mapping=mapping).tolist() == [[80, 90]]


def test_a_drug_with_an_oral_form_needs_a_route():
    tables = change_case("order_end_date", "medications", route=None)
    assert get_onset(tables) == 13
    tables["medications"]["drug"] = "Vancomycin"
    with pytest.raises(InputError, match='`routes: {"": MEANING}`'):
        get_onset(tables)
    assert get_onset(tables, {"routes": {"": "intravenous"}}) == 13


@pytest.mark.parametrize("end", [None, NAN, "1900-01-01 00:00", "9999-12-31 00:00", "2024-02-01 10:00"])
def test_an_order_with_no_known_end_is_rejected(end):
    tables = change_case("order_end_date", "medications", end_date=end)
    with pytest.raises(InputError, match="no known end"):
        get_onset(tables)
    assert get_onset(tables, {"open_orders": "until_discharge"}) == 13
    assert get_onset(tables, {"open_orders": "single_dose"}) is None


def test_rows_that_never_repeat_are_not_taken_for_doses():
    stays = pd.DataFrame({"stay_id": range(10), "hour": 1})
    with pytest.raises(InputError, match="no known end"):
        read_events({"vitals": stays.assign(HR=80), "drugs": stays.assign(drug="Meropenem")})


def test_a_rate_holds_until_the_next_row_or_the_end_of_the_stay():
    def get_rates(tables):
        return read_events(tables).select("Norepinephrine")["value"].astype(float).round(2).tolist()

    tables = load_case("infusion_changes")
    renamed = tables["medications"].replace({"norepinephrine": "Inj. noradrenaline 4 mg"})
    assert get_rates(tables | {"medications": renamed}) == get_rates(tables)
    assert get_rates(tables) == [0.2] * 54 + [0.15] * 15
    charted = (
        tables["medications"][:3]
        .rename(columns={"drug": "variable", "dose": "value"})
        .drop(columns=["route", "status"])
    )
    assert get_rates(tables | {"medications": tables["medications"][3:], "rates": charted}) == [0.2] * 54 + [
        0.15
    ] * 15 + [0]
    tables["medications"] = tables["medications"][:1].assign(stop="9999-12-31 00:00")
    assert get_rates(tables) == [0.2] * 119  # the stay has 119 hours


def test_a_vasopressor_with_no_unit_is_rejected():
    tables = change_case("infusion_changes", "medications", unit=None)
    with pytest.raises(InputError, match=r"no rate in a known unit.* `accept: \[vasopressor rates\]`"):
        read_events(tables)
    assert get_onset(tables, {"dose": {"unit": "ug/kg/min"}}) is None


def test_a_hospital_with_no_medication_records_is_not_labeled():
    assert find_onsets(CASES_DIRECTORY / "hospital_without_drugs")["not_labelled"].tolist() == [
        "",
        "no medication records",
    ]
    assert (
        find_onsets(change_case("hospital_without_drugs", "stays", hospital=["North", "NORTH"]))["not_labelled"]
        .eq("")
        .all()
    )


def test_an_outcome_flag_must_agree_with_the_onsets():
    with pytest.raises(InputError, match="in 5 stays, the sepsis flag is 1 with no onset"):
        read_cohort(EXAMPLE_DIRECTORY, EXAMPLE_MAPPING, onsets=CASES_DIRECTORY / "onsets_flag_without_time.csv")
    for flag, onset in ((1, NAN), (0, 10)):
        with pytest.raises(InputError, match="the sepsis flag"):
            read_cohort(build_stay(hour=range(1, 13), HR=80, sepsis=flag, onset=onset))
    errors = check_source(EXAMPLE_DIRECTORY, EXAMPLE_MAPPING, CASES_DIRECTORY / "onsets_flag_without_time.csv").errors
    assert len(errors) == 1


def test_spreadsheet_serial_onsets_and_unnamed_drugs_are_rejected():
    with pytest.raises(InputError, match="'45364.7' is over a year after admission"):
        read_cohort(build_stay(hour=range(1, 13), HR=80), onsets=build_stay(onset=[45364.7]))
    with pytest.raises(InputError, match="column drug: it is empty"):
        read_events(change_case("doses_missed", "medications", drug=["Meropenem", "", "", ""]))


def test_onsets_saved_again_by_r_give_the_same_cohort():
    path = CASES_DIRECTORY / "onsets_resaved_NA.csv"
    actual, expected = (
        read_cohort(EXAMPLE_DIRECTORY, EXAMPLE_MAPPING, onsets=data) for data in (path, pd.read_csv(path))
    )
    assert (len(actual), actual.septic.sum(), actual.digest) == (77, 12, expected.digest)


def test_dates_stored_as_midnight_are_rejected_in_typed_columns_and_onsets():
    tables = load_case("midnight_dates")
    tables["labs"]["collected"] = pd.to_datetime(tables["labs"]["collected"])
    with pytest.raises(InputError, match="no time of day"):
        read_values(tables)
    assert read_values(tables, "WBC", mapping={"accept": ["midnight"]})[0, 2] == 28
    onsets = pd.DataFrame({"stay_id": ["A"], "onset": pd.Timestamp("2024-03-02")})
    with pytest.raises(InputError, match="column onset: it has a date and no time of day"):
        read_cohort(tables["flowsheet"], onsets=onsets)
    times = pd.date_range("2024-03-01", periods=240, freq="h")
    rows = [build_stay(time=times, variable="HR", value=80), build_stay(time=times[::24], variable="WBC", value=9)]
    with pytest.raises(InputError, match="no time of day"):
        read_values(pd.concat(rows))


def test_an_empty_discharge_date_keeps_a_current_patient():
    actual = sepsislib.predict(CASES_DIRECTORY / "discharged_1900", latest=True, as_of="2024-03-01 05:30")
    assert actual[["patient_id", "hour"]].to_numpy().tolist() == [["A", 5], ["B", 5]]
    with pytest.raises(InputError, match="`discharged` precedes `admitted`"):
        read_values(change_case("discharged_1900", "stays", discharged="1970-01-01 00:00"))


def test_tests_extend_a_stay_by_at_most_a_day_unless_its_discharge_is_known():
    tables = change_case("ward_labs_extend_stay", "labs", test="WBC", result=9)
    assert len(read_values(tables, "HR")[0]) == 30
    tables["stays"]["discharged"] = "2024-03-04 08:00"
    assert len(read_values(tables, "HR")[0]) == 78


def test_a_stay_has_the_same_hours_for_labels_and_risks():
    tables = change_case("order_end_date", "flowsheet", GCS="15")
    tables["flowsheet"].loc[6, ["stay_id", "time", "GCS"]] = ["A", "2024-03-01 23:00", "14"]
    assert read_events(tables).stays["hours"].tolist() == [len(read_values(tables, "HR")[0])] == [24]


@pytest.mark.parametrize(
    ("times", "mapping"),
    [
        (["01:00:00", "23:30:00", "1 day 02:00:00"], None),
        (["1:00", "23:30", "26:00"], None),
        (["PT1H", "PT23H30M", "P1DT2H"], None),
        (["01:00", "23:30", "26:00"], {"time": {"unit": "h"}}),
    ],
)
def test_intervals_and_top_coded_ages_are_parsed(times, mapping):
    hour, heart_rate, age = read_values(
        build_stay(time=times, HR=80, Age="90+"), "ICULOS", "HR", "Age", mapping=mapping
    )
    assert (hour[heart_rate == 80].tolist(), set(age)) == ([1, 24, 26], {90})


def test_a_repeated_clock_hour_is_rejected_if_rows_are_not_in_order():
    with pytest.raises(InputError, match="different value at the same time"):
        read_values(pd.read_csv(CASES_DIRECTORY / "clocks_go_back.csv")[::-1], mapping={"timezone": "America/New_York"})


def test_saturation_code_needs_a_mapping_unless_pulse_oximetry_is_present():
    stay = build_stay(hour=1, loinc=["8867-4", "2708-6", "59408-5"], value=[80, 91, 97])
    assert read_values(stay, "SaO2", "O2Sat").tolist() == [[91], [97]]
    with pytest.raises(InputError, match='`O2Sat: "2708-6"`'):
        read_values(stay[:2])
    assert read_values(stay[:2], "O2Sat", mapping={"O2Sat": "2708-6"}).tolist() == [[91]]


def test_another_test_is_never_suggested_for_a_variable():
    others = ["crp", "pt", "troponin_t", "pO2 venous", "lactate dehydrogenase", "bilirubin indirect", "urine_glucose"]
    assert [name for name in others if names.suggest_name(name)] == []
    assert list(map(names.suggest_name, ["Laktat", "heart_rte", "fio2_setting"])) == ["Lactate", "HR", "FiO2"]


NORMAL_VALUES = {name: VARIABLES[name].normal for name in list(VARIABLES)[:34]} | {"PaO2": 95, "Urine": 60}
SECOND_UNITS = {  # those of the SI system or of common use that a value of another size reveals
    **dict.fromkeys(["PaO2", "PaCO2", "EtCO2"], "kPa"),
    **dict.fromkeys(["O2Sat", "SaO2", "Hct"], "fraction"),
    **dict.fromkeys(["AST", "Alkalinephos"], "ukat/L"),
    **dict.fromkeys(["BUN", "Calcium", "Glucose", "Magnesium", "Phosphate"], "mmol/L"),
    **dict.fromkeys(["Creatinine", "Bilirubin_total"], "umol/L"),
    **dict.fromkeys(["WBC", "Platelets"], "/uL"),
    **{"Lactate": "mg/dL", "TroponinI": "ng/L", "Fibrinogen": "g/L", "Urine": "L"},
}


def test_every_variable_in_an_unstated_second_unit_is_reported():
    scale = np.linspace(1, 1.02, 30)
    columns = {name: scale * NORMAL_VALUES[name] / names.get_factor(name, unit) for name, unit in SECOND_UNITS.items()}
    vitals = pd.DataFrame({"stay_id": range(30), "hour": 1, "HR": 80, **columns})
    drugs = pd.DataFrame({"stay_id": [0], "hour": 1, "drug": "Meropenem", "status": "given"})
    errors = "\n".join(check_source({"vitals": vitals, "drugs": drugs}).errors)
    assert [name for name in SECOND_UNITS if f"`{name}: {{unit" not in errors] == []


def test_every_file_column_and_mapping_entry_is_read_or_listed(tmp_path):
    directory = shutil.copytree(CASES_DIRECTORY / "labs_txt_skipped", tmp_path / "export")
    (directory / "README.txt").write_text("Exported in March.")
    (directory / "archive").mkdir()
    (directory / "gcs.csv").write_text("stay_id,time,GCS,bed\nA,2024-03-01 01:10,15,7\n")
    read_values(reader := SourceReader(directory, {"Lactate": "Laktat"}))
    assert reader.format_summary()[-4:] == [
        "Files that were not read: README.txt, archive.",
        "Mapping entries that match nothing that was read: Lactate: laktat.",
        "Columns that this command did not need: GCS.",
        "Ignored variables: bed. `sepsis check` suggests meanings.",
    ]
    (directory / "more.sas7bdat").touch()
    with pytest.raises(InputError, match="more.sas7bdat has an unsupported format"):
        SourceReader(directory)


def test_a_mapping_entry_that_cannot_be_applied_is_rejected():
    with pytest.raises(InputError, match="`duplicates` applies to the whole export"):
        SourceReader(load_case("doses_missed"), {"tables": {"flowsheet": {"duplicates": "mean"}}})
    with pytest.raises(InputError, match="has hours of the stay"):
        read_values(change_case("discharged_1900", "stays", admitted=5))
    with pytest.raises(InputError, match="column left: it is mapped as `discharged`, but cannot be applied"):
        read_values(build_stay(hour=[1, 2], HR=80, left="2024-03-01 10:00"), mapping={"discharged": "left"})


def test_files_are_stays_only_if_no_column_can_be_an_id(tmp_path):
    for name in ("a1", "b1"):
        (tmp_path / f"{name}.csv").write_text(f"hour,HR,Temp,case\n1,80,37,7\n2,{'8O' if name == 'b1' else 81},37,7\n")
    with pytest.raises(InputError, match="`patient_id: name of the file`"):
        SourceReader(tmp_path)
    with pytest.raises(InputError, match="b1.csv, line 3, column HR"):
        read_values(tmp_path, mapping={"patient_id": "name of the file"})
    (tmp_path / "b1.csv").write_text("hour,HR,Temp,case\n1,90,37,7\n1,95,37,7\n")
    with pytest.raises(InputError, match="b1.csv, line 3, column HR: another row"):
        read_values(tmp_path, mapping={"patient_id": "name of the file"})
    (tmp_path / "b1.csv").write_text("hour,HR,Temp,case\n1,90,37,7\n")
    actual = read_cohort(tmp_path, {"patient_id": "name of the file"}, labels=False)
    assert (actual.patients["patient_id"].tolist(), actual.lengths.tolist()) == (["a1", "b1"], [2, 1])
