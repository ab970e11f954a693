"""A table gives the same arrays however it was saved, or an error that names the cause."""

import numpy as np
import pandas as pd
import pytest

from sepsislib import InputError
from sepsislib.audit.reading import read_table
from tests.audit.helpers import KEYS, make_table, run_checks


def read_panel(source, **options):
    return read_table(source, **KEYS | {"split": "set"} | options).panel


def write_with_title(table, path):
    path.write_text("Relapse study\n\n" + table.to_csv(index=False) + "," * (table.shape[1] - 1) + "\n")


WRITERS = {
    "index.csv": lambda table, path: table.to_csv(path),
    "european.csv": lambda table, path: table.to_csv(path, sep=";", decimal=",", index=False, encoding="utf-8-sig"),
    "r.tsv": lambda table, path: table.assign(relapse=table["relapse"] == 1).to_csv(path, sep="\t", na_rep="NA"),
    "title.csv": write_with_title,
    "shuffled.parquet": lambda table, path: table.sample(frac=1, random_state=0).to_parquet(path),
    "upper.csv.gz": lambda table, path: table.assign(set=table["set"].str.upper()).to_csv(path, index=False),
    "workbook.xlsx": lambda table, path: table.to_excel(path, index=False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_file_formats_give_the_same_panel(name, tmp_path):
    table = make_table(8)
    WRITERS[name](table, tmp_path / name)
    actual = read_panel(tmp_path / name)
    pd.testing.assert_frame_equal(actual.features, table.drop(columns=[*KEYS.values(), "set"]).astype(np.float32))
    assert np.array_equal(actual.label, table["relapse"]) and np.array_equal(actual.time, table["day"])
    assert np.array_equal(actual.is_test, table["set"] == "test") and actual.patient_count == 8


def test_dates_become_elapsed_hours_and_a_discharge_date_reveals_the_end(tmp_path):
    table = make_table(100)
    days, admission = table["day"], pd.Timestamp("2020-01-01") + pd.to_timedelta(table["height"] * 7, "D")
    table["day"] = admission + pd.to_timedelta(days, "D")
    table.assign(discharged=table.groupby("mrn")["day"].transform("max")).to_csv(tmp_path / "dates.csv")
    assert np.array_equal(read_panel(tmp_path / "dates.csv").elapsed_time, 24 * days)
    assert run_checks(tmp_path / "dates.csv").checks["record_end_in_feature"].columns == ("discharged",)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["train", "test", "validation"], "test"),
        (["train", "val"], "val"),
        (["train", "external"], "external"),
        ([1, 1, 0], 0),
        ([False, False, True], True),
        ([1, 2, 3], 3),
    ],
)
def test_test_partition_is_chosen_by_name_then_by_size(values, expected):
    table = make_table(8)
    table["set"] = np.resize(values, len(table))
    assert np.array_equal(read_panel(table).is_test, table["set"] == expected)


def test_dropped_rows_and_cells_are_reported():
    table = make_table(8).astype({"pulse": object, "relapse": float})
    table.loc[0, "pulse"], table.loc[[1, 2], "relapse"] = "refused", np.nan
    parsed = read_table(table, **KEYS)
    assert len(parsed.panel) == len(table) - 2 and np.isnan(parsed.panel.features["pulse"][0])
    assert "without a label were left out: 2" in parsed.notes[0] and "pulse were read as missing: 1" in parsed.notes[1]


@pytest.mark.parametrize(
    ("modify", "options", "message"),
    [
        (None, {"label": "Relapse"}, "`label` is 'Relapse', but .* Give one of its columns: relapse, "),
        (lambda table: table.set_axis(range(100, 110), axis=1), {}, "no header with any of the columns mrn, day"),
        (None, {"time": "mrn"}, "`id` and `time` both name the column 'mrn'"),
        (None, {"ignore": ["weight"]}, "`ignore` is 'weight'"),
        (None, {"label": "age"}, "line 2, column age: .*0 or 1"),
        (lambda table: table.assign(relapse=0), {}, "`label` is 'relapse', which is never 1"),
        (lambda table: table.assign(set="train"), {}, "`split` is 'set', whose number of distinct values is 1"),
        (lambda table: table.assign(mrn=table["mrn"].mask(table.index == 3)), {}, "line 5, column mrn: it is empty"),
        (lambda table: table.assign(day=table["day"].mask(table.index == 3)), {}, "line 5, column day: it is empty"),
        (lambda table: table.rename(columns={"age": "pulse"}), {}, "two columns named 'pulse'"),
        (lambda table: table[:0], {}, "has no rows"),
    ],
)
def test_invalid_table_is_explained(modify, options, message, tmp_path):
    (modify or pd.DataFrame)(make_table(8)).to_csv(tmp_path / "table.csv", index=False)
    with pytest.raises(InputError, match=message):
        read_panel(tmp_path / "table.csv", **options)


def test_unmatched_predictions_and_unknown_check_are_rejected():
    table = make_table(8)
    with pytest.raises(InputError, match="only 0 of .* scores match a row"):
        run_checks(table, predictions=table.assign(mrn=table["mrn"].str[3:], risk=0.5))
    with pytest.raises(InputError, match="`skip` has 'overlap'"):
        run_checks(table, skip=["overlap"])
