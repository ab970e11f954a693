"""`sepsis folds`."""

from dataclasses import replace

import numpy as np
import pandas as pd

from sepsislib.benchmark.folds import build_fold_table
from sepsislib.cli import main
from sepsislib.splits import benchmark_splits, sample_patients
from tests.helpers import make_hourly_table


def run_cli(*arguments):
    return main([str(word) for word in arguments])


def test_exported_folds_and_hours_match_the_benchmark(cohort, tmp_path):
    assert run_cli("folds", "simulated", "--out", tmp_path / "folds.csv", "--hours", tmp_path / "hours.parquet") == 0
    folds, hourly_table = pd.read_csv(tmp_path / "folds.csv", dtype=str), pd.read_parquet(tmp_path / "hours.parquet")
    assert list(folds) == ["patient_id", "fold", "hospital"]
    for fold in "12345":
        test_patients = cohort.patients.iloc[benchmark_splits(cohort)[f"fold_{fold}"][1]]
        assert folds[folds["fold"] == fold].drop(columns="fold").equals(test_patients)
        assert set(hourly_table["patient_id"][hourly_table["fold"] == int(fold)]) == set(test_patients["patient_id"])
    np.testing.assert_array_equal(
        hourly_table[["hour", "HR", "SepsisLabel"]].T, [cohort.hour, cohort.values["HR"], cohort.label]
    )


def test_folds_rejects_output_paths_that_conflict_with_the_source(cohort, tmp_path, capsys):
    (tmp_path / "export").mkdir()
    make_hourly_table(sample_patients(cohort, 40)).to_csv(source := tmp_path / "export" / "ward.csv", index=False)
    before = source.read_bytes()
    arguments_by_error = {
        "is also an input": [source, "--out", source],
        "could be read as input": [source.parent, "--out", source.parent / "folds.csv"],
        "the same file": [source, "--out", tmp_path / "a.csv", "--hours", tmp_path / "a.csv"],
        "Cannot tell which format": [source, "--out", tmp_path / "a.csv", "--hours", tmp_path / "a.xyz"],
    }
    for cause, arguments in arguments_by_error.items():
        assert run_cli("folds", *arguments) == 1 and cause in capsys.readouterr().err
    assert list(tmp_path.rglob("*.*")) == [source] and source.read_bytes() == before


def test_hospital_folds_keep_each_site_together_and_balance_cases(cohort):
    sites = np.random.default_rng(0).integers(40, size=len(cohort)).astype(str)
    table = build_fold_table(replace(cohort, patients=cohort.patients.assign(site=sites)), "hospital")
    assert (table["hospital"] == sites).all() and (table.groupby("hospital")["fold"].nunique() == 1).all()
    case_counts = np.bincount(table["fold"], cohort.septic)[1:]
    assert len(case_counts) == 5 and np.ptp(case_counts) <= 2


def test_hospital_folds_need_two_hospitals(cohort, tmp_path, capsys):
    assert run_cli("folds", "simulated", "--by", "hospital", "--out", tmp_path / "folds.csv") == 0
    assert set(pd.read_csv(tmp_path / "folds.csv").groupby(["hospital", "fold"]).groups) in (
        {("A", 1), ("B", 2)},
        {("A", 2), ("B", 1)},
    )
    make_hourly_table(sample_patients(cohort, 40)).to_csv(source := tmp_path / "ward.csv", index=False)
    assert run_cli("folds", source, "--by", "hospital", "--out", tmp_path / "folds.csv") == 1
    assert "needs two hospitals" in capsys.readouterr().err
