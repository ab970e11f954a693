"""Database detection, and errors for invalid files that quote no patient row."""

import gzip
import shutil
import traceback

import pytest

from sepsislib.core.errors import InputError
from sepsislib.ingestion.databases import DATABASES, MIMIC3, MIMIC4, find_database
from sepsislib.ingestion.export.mapping import read_mapping
from tests.ingestion.databases.helpers import (
    CASES,
    build_mimic4_tables,
    format_time,
    get_rows,
    read_events,
    write_database,
)

SECRET = "987654"


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(CASES / "mimic_censored_lab", tmp_path / "o'brien [1]")


@pytest.mark.parametrize("database", DATABASES, ids=lambda database: database.title)
def test_each_database_is_detected(tmp_path, database):
    assert find_database(write_database(database, tmp_path)) is database


def test_hospital_export_is_not_detected_as_a_database(tmp_path):
    (tmp_path / "patients.csv").write_text("subject_id,gender,dob\n")
    (tmp_path / "lab.csv").write_text("stay,time,test,result\n")
    assert find_database(tmp_path) is None


def test_mimic_iv_subdirectories_are_searched(tmp_path):
    write_database(MIMIC4, tmp_path / "hosp", **build_mimic4_tables())
    (tmp_path / "icu").mkdir()
    for name in ["icustays", "chartevents", "inputevents", "outputevents"]:
        shutil.move(tmp_path / "hosp" / f"{name}.csv", tmp_path / "icu")
    assert read_events(tmp_path).stays.index.tolist() == [1]
    with pytest.raises(InputError, match="lacks the MIMIC-IV table icustays, chartevents"):
        read_events(tmp_path / "hosp")


@pytest.mark.parametrize(
    "reformat",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", ";"),
        lambda text: text.lower().replace("ceftriaxone", '"Ceftriaxone, 1 g"'),
        lambda text: text.replace(",", " , ") + "\n\n",
    ],
    ids=["Windows", "semicolons", "lower case", "spaces"],
)
def test_csv_dialects_give_the_same_events(directory, reformat):
    expected = read_events(directory).table
    for path in directory.iterdir():
        path.write_bytes(reformat(path.read_text()).encode())
    assert read_events(directory).table.equals(expected)


def test_first_quoted_cell_late_in_a_file_is_parsed(directory):
    with (directory / "LABEVENTS.csv").open("a") as file:
        file.write(f"1,1,{format_time(1)},1,1\n" * 30_000 + f'1,50912,{format_time(2)},"2, ""checked""",2\n')
    assert get_rows(read_events(directory), "Creatinine") == [(2, 3, 2)]


def test_mapping_of_a_variable_is_refused(directory):
    with pytest.raises(InputError, match="items are fixed"):
        list(MIMIC3.read(directory, mapping=read_mapping({"HR": "pulse"})))


def test_a_missing_column_is_named(directory):
    (directory / "PATIENTS.csv").write_text("subject_id,gender\n1,F\n")
    with pytest.raises(InputError, match="PATIENTS.csv lacks the column DOB"):
        read_events(directory)


@pytest.mark.parametrize(
    ("table", "line", "message"),
    [
        ("LABEVENTS", f"{SECRET},50912,03/01/2150 {SECRET},1,1", "LABEVENTS.csv, row 3: CHARTTIME is not a time"),
        ("LABEVENTS", f"{SECRET},50912,{format_time(1)},1,x{SECRET}", "row 3: VALUENUM is not a number"),
        ("LABEVENTS", f"{SECRET},x{SECRET},{format_time(1)},1,1", "row 3: ITEMID is not a whole number"),
        ("LABEVENTS", f"{SECRET},50912,{format_time(1)}", "line 3 has too few or too many cells"),
        (
            "LABEVENTS",
            f'{SECRET},50912,{format_time(1)},"1,1',
            "line 3 has too few or too many cells, or a stray quote",
        ),
        ("LABEVENTS", f"{SECRET},50912,{format_time(1)},\xb5{SECRET},1", "line 3 is not UTF-8"),
        ("PATIENTS", f"1,{SECRET},{format_time(0)}", "one row for each id"),
    ],
)
def test_invalid_row_is_located_but_not_quoted(directory, table, line, message):
    with (directory / f"{table}.csv").open("a", encoding="latin-1") as file:
        file.write(f"{line}\n")
    with pytest.raises(InputError, match=message) as raised:
        read_events(directory)
    assert SECRET not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    ("original", "rewritten", "column"),
    [("51265", "51.265", "ITEMID"), ("\n1,", "\n1.00E+07,", "SUBJECT_ID"), ("2150-01-03", "03-01-50", "CHARTTIME")],
)
def test_spreadsheet_reformatted_column_is_rejected(directory, original, rewritten, column):
    (directory / "LABEVENTS.csv").write_text((directory / "LABEVENTS.csv").read_text().replace(original, rewritten))
    with pytest.raises(InputError, match=f"LABEVENTS.csv, row 2: {column} is not"):
        read_events(directory)


@pytest.mark.parametrize("removed_bytes", [4, 8, 9, 500, 20_000])
def test_truncated_gzip_is_rejected(directory, removed_bytes):
    lines = [f"1,220045,{format_time(0)},{format_time(0)},{number},80,0\n" for number in range(20_000)]
    compressed = gzip.compress(((directory / "CHARTEVENTS.csv").read_text() + "".join(lines)).encode())
    (directory / "CHARTEVENTS.csv").unlink()
    (directory / "CHARTEVENTS.csv.gz").write_bytes(compressed[:-removed_bytes])
    with pytest.raises(InputError, match="CHARTEVENTS.csv.gz"):
        list(MIMIC3.read(directory))
