import io
import os
import shutil
import tarfile

import numpy as np
import pandas as pd
import pytest

from sepsislib.core.errors import InputError
from sepsislib.ingestion import challenge
from sepsislib.ingestion.export import files, names, spill
from sepsislib.ingestion.export import reader as export_reader
from sepsislib.ingestion.export.names import QUANTITIES
from sepsislib.ingestion.load import load_source
from sepsislib.ingestion.pipeline import SourceReader
from sepsislib.splits import sample_patients
from sepsislib.variables import MEASUREMENTS, VARIABLES
from tests.helpers import make_hourly_table, write_challenge_files
from tests.ingestion.helpers import read_cohort


@pytest.fixture(scope="module")
def table(cohort):
    return make_hourly_table(sample_patients(cohort, 30))


def read_text(tmp_path, text, mapping=None, labels=False):
    (tmp_path / "export.csv").write_text(text, encoding="utf-8")
    return read_cohort(tmp_path / "export.csv", mapping, labels=labels)


def assert_cohorts_equal(actual, expected):
    assert actual.patients["patient_id"].tolist() == expected.patients["patient_id"].tolist()
    np.testing.assert_allclose(actual.values, expected.values, rtol=1e-5)
    np.testing.assert_array_equal(actual.label, expected.label)


CSV_VARIANTS = {
    "semicolons and decimal commas": lambda table: table.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": lambda table: table.to_csv(index=False, decimal=","),
    "byte-order mark and CRLF": lambda table: "\ufeff" + table.to_csv(index=False, lineterminator="\r\n"),
    "mixed line ends and spaces": lambda table: table.to_csv(index=False).replace("\n", "\r\n  \n", 9),
    "a footer and a rule": lambda table: (
        table.to_csv(index=False).replace("\n", "\n" + "----," * 41 + "----\n", 1) + "(9 rows)"
    ),
    "a separator after each row": lambda table: table.to_csv(index=False).replace("\n", ",\n").replace(",\n", "\n", 1),
    "a row of totals": lambda table: table.to_csv(index=False) + "Total" + ",40" * 41,
    "full-width digits": lambda table: table.to_csv(index=False).replace(".5,", "．５,"),
    "tabs": lambda table: table.to_csv(index=False, sep="\t"),
    "headers": lambda table: table.rename(columns=lambda name: f" {name.upper().replace('_', ' ')} ").to_csv(
        index=False
    ),
    "empty rows": lambda table: table.to_csv(index=False).replace("\n", "\n\n" + "," * 41 + "\n", 9),
    "a title": lambda table: "ICU export\nMarch\n\n" + table.to_csv(index=False),
    "a padded title": lambda table: "ICU export" + "," * 41 + "\n" + table.to_csv(index=False),
    "NA spellings": lambda table: table.to_csv(index=False, na_rep="N/A").replace("N/A", "null", 50),
    "M and F": lambda table: table.assign(Gender=table["Gender"].map({1: "M", 0: "f"})).to_csv(index=False),
    "repeated rows": lambda table: pd.concat([table, table[:20]]).to_csv(index=False),
    "Kaggle": lambda table: (
        table.assign(Hour=table["ICULOS"] - 1).rename(columns={"patient_id": "Patient_ID"}).to_csv()
    ),
    "Fahrenheit and percent": lambda table: table.assign(
        Temp=table["Temp"] * 1.8 + 32, FiO2=table["FiO2"] * 100
    ).to_csv(),
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variants_give_the_same_cohort(table, tmp_path, variant):
    assert_cohorts_equal(read_text(tmp_path, CSV_VARIANTS[variant](table), labels=True), read_cohort(table))


def test_parquet_xlsx_directories_and_archives_give_the_same_cohort(table, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "CHUNK_CELLS", 12_000)
    monkeypatch.setattr(export_reader, "BATCH_CELLS", 20_000)
    monkeypatch.setattr(spill, "MAX_MEMORY_BYTES", 60_000)
    monkeypatch.setattr(challenge, "BATCH_BYTES", 50_000)
    table.to_parquet(tmp_path / "t[1].parquet")
    table.to_excel(tmp_path / "t.xlsx", index=False, startrow=2)
    directory = write_challenge_files(table, tmp_path / "files")
    first = next(directory.iterdir())
    first.write_bytes(b"\xef\xbb\xbf" + first.read_bytes().replace(b"\n", b"\r\n\r\n").replace(b"NaN", b"na"))
    archives = [shutil.make_archive(tmp_path / "packed" / "set", kind, directory) for kind in ("zip", "xztar")]
    for path in [tmp_path / "t[1].parquet", tmp_path / "t.xlsx", directory, *archives, tmp_path / "packed"]:
        assert_cohorts_equal(read_cohort(path), read_cohort(table))


def test_text_ids_assay_limits_and_skipped_hours_are_parsed(tmp_path):
    actual = read_text(tmp_path, "id,hour,Lactate,Age,HR\n007,1,<0.5,60,80\n007,4,2,,\n7,1,>15,70,\nZoë,0,1,50,\n")
    assert actual.patients["patient_id"].tolist() == ["007", "7", "Zoë"]
    assert actual.hour.tolist() == [1, 2, 3, 4, 1, 0]
    np.testing.assert_array_equal(
        actual.values[["Lactate", "Age"]].T, [[0.5, np.nan, np.nan, 2, 15, 1], [60, 60, 60, 60, 70, 50]]
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "id,time,HR\na,01/02/2024 10:00,80\na,01/02/2024 11:00,82",
            "export.csv, line 2, column time: .* day or the month",
        ),
        ("id,hour,HR\na,1,80\n\na,1,90", "export.csv, line 4, column HR: .* different value"),
        ("id,hour,HR,sepsis\na,1,80,0", "line 2, column sepsis: .* at onset, or six hours before"),
        ("id,hour,HR\na,1,80\na,2,8O", "line 3, column HR: '8O' is not a number"),
        ("id,hour,HR\n" + "".join(f"a,{hour},fast\n" for hour in range(5)), "line 2, column HR: it holds words"),
        ('id,hour,HR,note\na,1,80,"12 inch\na,2,81,\na,3,82,x"', "line 2 opens a quote"),
        ("a,1,80\nid,hour,HR\na,2,81", "line 1 looks like a row of data"),
        ("id,hour,HR,Temp\na,1,80,37\nid,hour,Temp,HR\nb,1,37,80", "line 3 starts a table with other columns"),
        ("id,hour,HR\n1.23457E+11,1,80", "a spreadsheet has rounded these ids"),
        ("id,hour,HR\na,22,80\na,23,80\na,0,80", "hours of the day"),
        ("id,time,HR\na,0800,80\na,0801,80", "looks like a time of day"),
        ("id,time,HR\na,08:00,80\na,09:00,80", "a time of day with no date"),
        ("id,time,HR\na,2024-03-01,80\na,2024-03-02,80", "a date and no time of day"),
        ("id,time,HR\na,15,80\na,30,80\na,45,80", "it has no unit"),
        ("id,time,HR\na,1709280000,80\na,1709283600,80", "it has no unit"),
        ("id,time,HR\na,2024-03-01 08:00Z,80\na,2024-03-01 09:00,80", "line 3, column time: it has no zone"),
        ("id,hour,Glucose (kPa),HR\na,1,100,80", "Glucose cannot be in 'kPa'"),
        ("id,hour,HR\na,1,80\n,2,81", "line 3, column id: it is empty"),
        ("id,hour,HR\na,,80", "line 2, column hour: the time is missing"),
        ("id,hour,Gender,HR\na,1,2,80", "column Gender: it must be 0 or 1"),
        ('id,hour,AST\na,1,"1,250"', "decimal comma or a thousands comma"),
        (
            "id,time,HR\na,2024-01-01 10:00,80\na,2024-01-01 11:00,80\na,2204-01-01 12:00,80",
            "line 4: this row comes over a year after",
        ),
        ("id,hour,HR,pulse\na,1,80,80", "both mean HR"),
        ("id,hour,HR\na,1,80\na,2\na,3,81", "line 3 has . values for 3 columns"),
        ("id,hour,HR\na,1,80\na,2,80,5\na,3,81", "line 3 has . values for 3 columns"),
        ("case,hour,HR\na,1,80", "no patient_id column"),
        ("id,hour,weight,SepsisLabel\na,1,80,0", "no vital sign or test"),
        ("id,hour,HR\n", "no rows"),
        ("", "no patient_id column"),
    ],
)
def test_invalid_table_error_names_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_text(tmp_path, text, labels=True)


def test_first_quote_late_in_the_file_is_parsed(tmp_path):
    rows = "".join(f"{index},1,80\n" for index in range(30_000))
    assert read_text(tmp_path, f'patient_id,hour,HR\n{rows}"Doe, J",1,80').patients["patient_id"].iloc[-1] == "Doe, J"


def test_date_order_comes_from_the_column_or_date_format(tmp_path):
    text = "id,time,HR\na,12/03/2024 23:10,80\na,{}/03/2024 01:00,82"
    assert read_text(tmp_path, text.format(13)).hour.tolist() == [1, 2, 3]
    assert read_text(tmp_path, text.format(13).replace("/03/", " Mar ")).hour.tolist() == [1, 2, 3]
    assert len(read_text(tmp_path, text.format(12), {"date_format": "%d/%m/%Y %H:%M"}).hour) == 23


@pytest.mark.parametrize(
    ("name", "factor", "unit"),
    [
        ("Creatinine", 88.42, "umol/L"),
        ("Glucose", 1 / 18.016, "mmol/L"),
        ("Bilirubin_total", 17.1, "umol/L"),
        ("Hct", 0.01, "fraction"),
    ],
)
def test_unit_error_gives_the_mapping_entry_that_fixes_it(table, name, factor, unit):
    export = table.assign(**{name: table[name] * factor})
    with pytest.raises(InputError, match=f'`{name}: {{unit: "{unit}"}}`'):
        read_cohort(export)
    assert_cohorts_equal(read_cohort(export, {name: {"unit": unit}}), read_cohort(table))
    assert_cohorts_equal(
        read_cohort(export.rename(columns={name: f"{name} ({unit.replace('u', 'µ')})"})), read_cohort(table)
    )


def test_unambiguous_conversions_and_impossible_values_are_counted(table):
    export = table.assign(Hgb=table["Hgb"] * 10, HR=table["HR"].mask(table.index == 3, 9_999))
    reader = SourceReader(export)
    assert_cohorts_equal(read_cohort(reader), read_cohort(table.assign(HR=table["HR"].mask(table.index == 3))))
    assert reader.format_summary()[1:3] == [
        f"Converted {table['Hgb'].count()} Hgb values from g/L.",
        "Impossible values were treated as missing: HR 1.",
    ]


def test_all_outcome_formats_give_the_same_labels():
    stay = pd.DataFrame({"id": "a", "hour": range(1, 13), "HR": 80})
    dated = stay.drop(columns="hour").assign(time=pd.date_range("2024-01-01 01:00", periods=12, freq="h"))
    actual = [
        read_cohort(stay.assign(sepsis=stay["hour"] >= 10), {"label_shifted": False}),
        read_cohort(stay.assign(sepsis=stay["hour"] >= 4), {"label_shifted": True}),
        read_cohort(stay.assign(onset=10)),
        read_cohort(stay, onsets=pd.DataFrame({"id": ["a"], "onset": [9.5]})),
        read_cohort(dated, onsets=pd.DataFrame({"id": ["a"], "onset": ["2024-01-01 10:20"]})),
    ]
    assert [cohort.label.tolist() for cohort in actual] == [[False] * 3 + [True] * 9] * 5
    with pytest.raises(InputError, match="row 1: this patient has an onset but is not in"):
        read_cohort(stay, onsets=pd.DataFrame({"id": ["b"], "onset": [3]}))


def test_invalid_challenge_file_error_names_file_and_line(tmp_path):
    (tmp_path / "a.psv").write_text("HR|ICULOS\n80|1\n")
    (tmp_path / "b.psv").write_text("HR|ICULOS\n80|1\n80|2|0\n")
    with pytest.raises(InputError, match="b.psv, line 3 has 3 values"):
        read_cohort(tmp_path, labels=False)


def test_an_oversized_archive_is_rejected_before_it_is_unpacked(tmp_path):
    with tarfile.open(tmp_path / "big.tar.gz", "w:gz") as archive:
        member = tarfile.TarInfo("a.psv")
        member.size = 21_000_000
        archive.addfile(member, io.BytesIO(bytes(member.size)))
    with pytest.raises(InputError, match="the limit is 20 MB"):
        read_cohort(tmp_path / "big.tar.gz")


def test_changed_file_invalidates_the_cache_despite_restored_mtime(table, tmp_path):
    directory = write_challenge_files(table, tmp_path / "physionet2019")
    before, path = load_source(str(directory)), next(directory.iterdir())
    assert not before.shareable
    stat = path.stat()
    path.write_text(path.read_text().replace("|0\n", "|1\n"))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert load_source(str(directory)).cohort.digest != before.cohort.digest


@pytest.mark.parametrize(
    "corrupt", [lambda content: content[:100], lambda content: content[:300] + b"xx" + content[302:]]
)
@pytest.mark.parametrize("name", ["values.parquet", "about.json"])
def test_corrupt_cache_entry_is_rebuilt(table, tmp_path, monkeypatch, name, corrupt):
    monkeypatch.setenv("SEPSIS_CACHE", str(tmp_path / "cache"))
    table[:300].to_csv(tmp_path / "export.csv", index=False)
    digest = load_source(str(tmp_path / "export.csv")).cohort.digest
    entry = next((tmp_path / "cache").rglob(name))
    entry.write_bytes(corrupt(entry.read_bytes()) if name.endswith("parquet") else entry.read_bytes()[:50])
    assert load_source(str(tmp_path / "export.csv")).cohort.digest == digest


def test_loinc_codes_have_valid_check_digits_names_and_units():
    for code, meaning in names.load_loinc_codes().items():
        digits = [int(digit) * (1 + index % 2) for index, digit in enumerate(code.replace("-", "")[::-1])]
        assert sum(digit // 10 + digit % 10 for digit in digits) % 10 == 0, code
        assert meaning.name in QUANTITIES
        assert meaning.unit is None or names.get_factor(meaning.name, meaning.unit)
    assert [name for name in MEASUREMENTS if names.get_factor(name, VARIABLES[name].unit) != 1] == []
