"""What earlier releases wrote or documented still works. Each directory here is from its commit, on simulated data."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sepsislib
from sepsislib.cli import main
from sepsislib.execution.executor import execute_notebook
from sepsislib.execution.manifest import read_manifest

RELEASES = Path(__file__).parent
COMMITS = ["dc5a570", "598bb18"]


@pytest.mark.parametrize(
    ("commit", "recipe"),
    [("dc5a570", "bedside"), ("dc5a570", "challenge"), ("598bb18", "bedside"), ("598bb18", "shipped")],
)
def test_released_model_gives_the_same_risks(commit, recipe):
    model_directory = None if recipe == "shipped" else RELEASES / commit / f"{recipe}_model"
    actual = sepsislib.predict(RELEASES / "dc5a570" / "patients.csv", model_directory)
    expected = pd.read_csv(RELEASES / commit / "risks.csv", dtype={"patient_id": str})
    assert actual[["patient_id", "hour"]].to_numpy().tolist() == expected[["patient_id", "hour"]].to_numpy().tolist()
    np.testing.assert_allclose(actual["risk"], expected[recipe], rtol=0, atol=2e-7)


@pytest.mark.slow
@pytest.mark.parametrize(("commit", "notebook"), [("dc5a570", "01_data"), ("598bb18", "10_baselines")])
def test_released_run_directory_can_be_continued_verified_and_reported(commit, notebook, tmp_path):
    released = RELEASES / commit / "run"
    run = shutil.copytree(released, tmp_path / "run")
    assert main(["run", "--only", "00", "--out", str(run)]) == 0
    assert read_manifest(run)["notebooks"][notebook] == read_manifest(released)["notebooks"][notebook]
    assert (run / "pages" / f"{notebook}.html").exists()
    assert main(["verify", str(run), "--against", str(released)]) == 0


@pytest.mark.slow
@pytest.mark.parametrize("commit", COMMITS)
def test_released_notebook_30_runs_unchanged(commit, tmp_path, monkeypatch):
    monkeypatch.setenv("SEPSIS_RUNNER", "")  # restores the variable, which `execute_notebook` sets
    parameters = {"profile": "quick", "out": str(tmp_path / "run"), "jobs": 1}
    assert main(["run", "--only", "10", "--jobs", "1", "--out", parameters["out"]]) == 0
    entry = execute_notebook(RELEASES / commit / "30_your_data_and_model.ipynb", parameters, "simulated", tmp_path)
    assert entry["finding"] and "Too few cases" not in entry["finding"]
    assert "example_model" in set(pd.read_csv(tmp_path / "run" / "tables" / "benchmark.csv")["model"])
