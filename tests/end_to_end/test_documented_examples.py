"""Run the Python examples of today's docs and of the released ones, on simulated patients."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sepsislib import features
from sepsislib.cli import main
from sepsislib.splits import sample_patients
from sepsislib.study import Entry, Study
from tests.conftest import ROOT
from tests.helpers import make_hourly_table

pytestmark = pytest.mark.slow

DOCS = {"current": ROOT / "docs", "598bb18": ROOT / "tests" / "compatibility" / "598bb18" / "docs"}


def read_examples(page):
    return re.findall(r"(?s)```python\n(.*?)```", page.read_text(encoding="utf-8"))


def run_examples(page, **namespace):
    """Run a page's examples in order, with the quick profile on simulated data, and return their namespace."""
    for example in read_examples(page):
        exec(example.replace('"physionet2019"', '"simulated"').replace('"standard"', '"quick"'), namespace)
    return namespace


@pytest.fixture(params=DOCS)
def docs(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return DOCS[request.param]


def test_every_page_with_an_example_is_tested():
    pages = [page.name for page in [ROOT / "README.md", *DOCS["current"].glob("*.md")] if read_examples(page)]
    assert sorted(pages) == ["add-a-model.md", "audit.md", "library.md", "your-data.md"]


def test_library_example_enters_a_model(docs):
    study = Study("31_my_model", "simulated", show_patients=True)
    run_examples(docs / "library.md", study=study, features=features, Entry=Entry)
    assert study.results().loc["heart_rate", "auroc"] > 0.5


def test_benchmark_examples_compare_a_function_and_a_file(docs, capsys):
    def fit_references(train, validation):
        return lambda stays: {"clock": np.log1p(stays.hour), "best_predictor": np.sqrt(stays.hour)}

    study = Study("10_baselines", "simulated")
    study.benchmark(fit_references, dict.fromkeys(["clock", "best_predictor"], Entry("the hour", "none", "yes")))
    assert main(["folds", "simulated", "--profile", "quick", "--out", "folds.csv", "--hours", "hours.parquet"]) == 0
    run_examples(docs / ("add-a-model.md" if docs == DOCS["current"] else "benchmark.md"))
    assert capsys.readouterr().out.count("the paired difference is") == 2
    assert len(pd.read_csv("predictions.csv")) == len(study.cohort.label)


def test_your_data_example_predicts_evaluates_and_trains(docs, cohort):
    table = make_hourly_table(sample_patients(cohort, 400)).rename(columns={"HR": "pulse_rate"})
    table["ward"] = np.where(table["patient_id"].factorize()[0] % 2, "north", "south")
    vendor = pd.DataFrame({"patient_id": table["patient_id"], "hour": table["ICULOS"]})
    vendor["score"] = table["pulse_rate"].fillna(80)
    namespace = run_examples(docs / "your-data.md", table=table, vendor=vendor)
    assert len(namespace["risks"]) == len(table)
    assert "north" in Path("validation", "index.html").read_text(encoding="utf-8")
    assert Path("my_model", "model.json").exists()


def test_audit_examples_check_a_table_and_a_pipeline(cohort, tmp_path, monkeypatch):
    def fit_and_predict(rows):
        test_rows = rows[rows["split"] == "test"]
        return test_rows[["patient", "hour"]].assign(score=test_rows["HR"].fillna(80))

    monkeypatch.chdir(tmp_path)
    names = {"patient_id": "patient", "ICULOS": "hour", "SepsisLabel": "outcome"}
    table = make_hourly_table(sample_patients(cohort, 400))[[*names, "HR", "Temp", "Resp"]].rename(columns=names)
    table["split"] = np.where(table["patient"].factorize()[0] % 3, "train", "test")
    page = DOCS["current"] / "audit.md"
    namespace = run_examples(page, table=table, raw_table=table, fit_and_predict=fit_and_predict)
    assert namespace["result"].to_dict()["checks"]["future_rows"]["status"] == "pass"
    assert namespace["noise"].shape == table.shape
    assert Path("audit", "index.html").exists()
