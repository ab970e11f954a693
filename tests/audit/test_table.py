"""Each check fails on a planted leak, passes on sound tables, and says when it cannot run."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from sepsislib.audit import TABLE_CHECKS, audit_table
from tests.audit.helpers import (
    KEYS,
    MEASURED,
    fill_backward,
    fill_forward,
    fill_medians,
    interpolate_gaps,
    make_table,
    run_check,
    run_checks,
    split_by_row,
)


def get_last_day(table):
    return table.groupby("mrn")["day"].transform("max")


def get_is_case(table):
    return table.groupby("mrn")["relapse"].transform("max") == 1


def add_copies(table, query="relapse == 1", new_ids=False):
    copies = table.query(query)
    copies = copies.assign(mrn=[f"copy{index}" for index in range(len(copies))]) if new_ids else copies
    return pd.concat([table, copies], ignore_index=True)


def add_blends(table, partition):
    """Add rows between pairs of positive training rows, as SMOTE does."""
    table, random = fill_medians(fill_forward(table)), np.random.default_rng(0)
    positives = table.query("relapse == 1 and set == 'train'").select_dtypes("number").to_numpy()
    start = random.integers(len(positives) - 1, size=1500)
    blends = positives[start] + random.random((1500, 1)) * (positives[start + 1] - positives[start])
    blends = pd.DataFrame(blends, columns=table.select_dtypes("number").columns)
    return pd.concat([table, blends.assign(mrn=[f"new{index}" for index in range(1500)], set=partition)])


def add_causal_features(table):
    filled = fill_forward(table)
    groups = filled.groupby("mrn")[MEASURED]
    features = {
        "mean": groups.rolling(6, min_periods=1).mean().droplevel(0),
        "change": groups.diff(),
        "peak": groups.cummax(),
        "count": table[MEASURED].notna().groupby(table["mrn"]).cumsum(),
    }
    return filled.join([frame.add_suffix(f" {name}") for name, frame in features.items()])


SOUND_TABLES = {
    "raw": lambda table: table,
    "forward": fill_forward,
    "medians": fill_medians,
    "forward, then medians": lambda table: fill_medians(fill_forward(table)),
    "forward with a limit, then zeros": lambda table: fill_forward(table, limit=4).fillna(0),
    "causal features": add_causal_features,
    "copies of training rows": lambda table: add_copies(table, "relapse == 1 and set == 'train'"),
    "blends of training rows": lambda table: add_blends(table, "train"),
}
LEAKS = [
    ("patient_overlap", split_by_row),
    ("patient_overlap", lambda table: table.assign(set=table["set"].mask(table.index == 0, "test"))),
    (
        "duplicate_patients",
        lambda table: pd.concat([table, table[:600].assign(mrn=table["mrn"] + "b", set="test")]).drop(columns="age"),
    ),
    (
        "duplicate_patients",
        lambda table: table.assign(mrn=table["mrn"] + np.where(table["day"] < 9, "a", "b")).assign(
            set=np.where(table["day"] < 9, "train", "test")
        ),
    ),
    ("duplicate_rows", add_copies),
    ("duplicate_rows", lambda table: add_copies(fill_forward(table), new_ids=True)),
    ("synthetic_rows", lambda table: add_blends(table, "test")),
    ("backward_filling", fill_backward),
    ("backward_filling", lambda table: fill_backward(table, limit=2)),
    ("backward_filling", lambda table: fill_backward(fill_forward(table))),
    ("backward_filling", lambda table: fill_medians(fill_forward(fill_backward(table)))),
    ("backward_filling", lambda table: table.fillna(table.groupby("mrn")[MEASURED].transform("mean"))),
    ("interpolation", interpolate_gaps),
    ("interpolation", lambda table: fill_forward(interpolate_gaps(table)).round(2)),
    ("label_in_feature", lambda table: table.assign(code=np.where(table["relapse"], "C92", "none given"))),
    ("label_in_feature", lambda table: table.assign(drug=get_is_case(table) & (table["age"] > 60))),
    ("label_in_feature", lambda table: table.assign(onset=get_last_day(table).where(get_is_case(table)))),
    ("record_end_in_feature", lambda table: table.assign(length=get_last_day(table))),
    ("record_end_in_feature", lambda table: table.assign(progress=table["day"] / get_last_day(table))),
    ("record_end_in_feature", lambda table: table.assign(is_last=table["day"] == get_last_day(table))),
    ("observation_time", lambda table: table[get_is_case(table) | (table["day"] < 8)]),
    ("observation_time", lambda table: table[(table["relapse"] == 1) | ~get_is_case(table)]),
    ("cases_only", lambda table: table[get_is_case(table)]),
]


@pytest.mark.parametrize("name", SOUND_TABLES)
def test_sound_table_passes_every_check(name):
    checks = run_checks(SOUND_TABLES[name](make_table())).checks
    assert {name: checks[name] for name in TABLE_CHECKS if checks[name].status != "pass"} == {}


@pytest.mark.parametrize(("name", "plant_leak"), LEAKS)
def test_planted_leak_fails_its_check(name, plant_leak):
    check = run_check(plant_leak(make_table()), name)
    assert check.status == "fail" and check.size > 0


def test_failure_names_only_the_leaking_column():
    table = fill_forward(make_table()).assign(albumin=fill_backward(make_table())["albumin"])
    check = run_check(table, "backward_filling")
    assert check.columns == ("albumin",) and check.size == 1 / len(MEASURED)
    assert run_check(table, "backward_filling", ignore=["albumin"]).status == "pass"


def test_interpolation_in_time_is_found_at_irregular_times():
    table = make_table()
    table["day"] = np.random.default_rng(0).uniform(0.1, 3, len(table)).cumsum()
    interpolated = table.set_index("day")[MEASURED].interpolate("index").reset_index(drop=True)
    assert run_check(table.assign(**interpolated), "interpolation").status == "fail"


def test_checks_that_cannot_run_do_not_pass():
    one_row_each = make_table().drop(columns="set").groupby("mrn").tail(1).assign(day=0)
    result = run_checks(one_row_each, split=None)
    expected = {"patient_overlap", "backward_filling", "interpolation", "record_end_in_feature", "observation_time"}
    assert expected | {"duplicate_patients", "too_good"} <= set(result.select_checks("not_checked"))
    without_features = run_checks(make_table()[[*KEYS.values(), "set"]])
    assert without_features.select_checks("pass") == ["patient_overlap", "observation_time", "cases_only"]


@pytest.mark.parametrize("row_count", [1, 3, 40])
def test_tiny_table_gets_no_baseline(row_count):
    result = audit_table(make_table().query("relapse == 1 or day == 3")[1:][:row_count].drop(columns="set"), **KEYS)
    assert not any(result.baselines.values()) and "interpolation" in result.select_checks("not_checked")


def test_baselines_attribute_the_score_of_a_row_split_to_the_split():
    table = split_by_row(fill_forward(make_table()))
    baselines = audit_table(table, **KEYS, split="set", tree_count=60).baselines
    aurocs = {name: baseline["auroc"] for name, baseline in baselines.items()}
    assert aurocs["as_split"] > 0.95 and aurocs["noise"] > 0.93
    assert baselines["split_by_patient"]["auroc_high"] < aurocs["as_split"]
    assert aurocs["missingness_only"] < aurocs["time_only"] < aurocs["split_by_patient"]


def test_noise_scores_no_more_than_time_under_a_patient_split():
    baselines = audit_table(fill_forward(make_table()), **KEYS, split="set", tree_count=30).baselines
    assert baselines["as_split"] == baselines["split_by_patient"]
    assert baselines["noise"]["auroc"] < baselines["time_only"]["auroc_high"]
    assert baselines["noise"]["auroc"] < baselines["as_split"]["auroc_low"]


def test_predictions_are_scored_on_held_out_rows_only():
    table = fill_medians(make_table())
    predictions = table[["mrn", "day"]].assign(output=table["pulse"].where(table["set"] == "test", table["relapse"]))
    result = run_checks(table, predictions=predictions.sample(frac=1, random_state=0), skip=TABLE_CHECKS)
    test_rows = table.query("set == 'test'")
    expected = roc_auc_score(test_rows["relapse"], test_rows["pulse"])
    assert result.baselines["predictions"]["auroc"] == pytest.approx(expected)
    assert result.select_checks("pass") == ["too_good", "follows_record_end", "reversed"]


@pytest.mark.parametrize(
    ("name", "compute_score"),
    [
        ("too_good", lambda table: table["relapse"] + table["pulse"] / 1000),
        ("follows_record_end", lambda table: table["day"] - get_last_day(table)),
        ("reversed", lambda table: -table["pulse"]),
    ],
)
def test_implausible_predictions_fail(name, compute_score):
    table = fill_medians(make_table())
    predictions = table.assign(risk=compute_score(table))
    assert run_checks(table, predictions=predictions, skip=TABLE_CHECKS).failed == [name]
