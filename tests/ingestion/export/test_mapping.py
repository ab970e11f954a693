"""Validation of the mapping file."""

import subprocess
import sys
import traceback

import pytest

from sepsislib.core.errors import InputError
from sepsislib.ingestion.export.mapping import read_mapping

PATIENT_VALUE = "Doe 1954-03-01"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"label_shifted": PATIENT_VALUE}, "`label_shifted` must be true or false"),
        ({"label_shifted": None}, "`label_shifted` must be true or false"),
        ({"decimal": PATIENT_VALUE}, '`decimal` must be "." or ","'),
        ({"duplicates": PATIENT_VALUE}, "`duplicates` must be mean"),
        ({"long_gaps": PATIENT_VALUE}, "`long_gaps` must be cut"),
        ({"encoding": PATIENT_VALUE}, "`encoding` must be utf-8"),
        ({"timezone": PATIENT_VALUE}, "`timezone` must be a name such as Europe/London"),
        ({"date_format": PATIENT_VALUE}, '`date_format` must be like "%d'),
        ({"accept": [PATIENT_VALUE]}, "`accept` must be a list from late start"),
        ({"missing": [0, PATIENT_VALUE]}, "`missing` must be a list of numbers"),
        ({"missing": "999"}, "`missing` must be a list of numbers"),
        ({"HR": None}, "`HR` must be a standard name, followed by a `column`"),
        ({"HR": {}}, "`HR` must be a standard name"),
        ({"HR": {"colum": PATIENT_VALUE}}, "`HR` must be a standard name"),
        ({"Laktat": PATIENT_VALUE}, "`Laktat` must be a standard name.* Did you mean Lactate"),
        ({"Temp": {"unit": PATIENT_VALUE}}, "`unit` of `Temp` must be one of .*F"),
        ({"tables": [f"/{PATIENT_VALUE}"]}, "`tables` must be file names, relative"),
        ({"tables": {"labs.csv": {"decimal": PATIENT_VALUE}}}, "table labs.csv: `decimal` must be"),
        ({"tables": {"labs.csv": PATIENT_VALUE}}, "table labs.csv must hold lines such as"),
    ],
)
def test_error_names_the_key_and_remedy_but_not_the_value(content, message):
    with pytest.raises(InputError, match=message) as raised:
        read_mapping(content)
    assert PATIENT_VALUE not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize("text", [f"id,name\n1,{PATIENT_VALUE}\n", f"- {PATIENT_VALUE}", f'"{PATIENT_VALUE}",: ['])
def test_data_file_given_as_mapping_is_not_quoted(tmp_path, text):
    (path := tmp_path / "data.csv").write_text(text)
    with pytest.raises(InputError, match="data.csv") as raised:
        read_mapping(path)
    assert PATIENT_VALUE not in "".join(traceback.format_exception(raised.value))


def test_table_inherits_settings_and_overrides_them():
    labs = {"decimal": ".", "ignore": "Ward", "HR": "ecg"}
    mapping = read_mapping({"decimal": ",", "missing": 999, "ignore": "Bed", "HR": "p1", "tables": {"labs": labs}})
    table = mapping.tables["labs"]
    assert (mapping.decimal, table.decimal, table.missing) == (",", ".", (999,))
    assert (set(table.ignore), list(table.names)) == ({"bed", "ward"}, ["ecg"])


def test_pydantic_is_not_imported_without_a_mapping():
    code = "import sys, sepsislib.ingestion.export.mapping as m; m.read_mapping(None); print('pydantic' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
