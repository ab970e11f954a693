"""`evaluate` recognizes what `predict` writes for a model with extra inputs, and for stale vital signs."""

import numpy as np

import sepsislib
from sepsislib.models.recipes import TRAINING_CONFIGS, TrainingConfig
from sepsislib.splits import sample_patients
from tests.helpers import make_hourly_table


def test_model_with_extra_inputs_is_matched_with_its_threshold(cohort, tmp_path, monkeypatch):
    monkeypatch.setitem(TRAINING_CONFIGS, "bedside", TrainingConfig(3_000, 15, 2))
    patients = sample_patients(cohort, 250)
    table = make_hourly_table(patients).assign(GCS=np.where(patients.label, 8, 15))
    is_stale = (patients.patient == (patients.septic * patients.lengths).argmax()) & (patients.position > 0)
    table.loc[is_stale, ["HR", "O2Sat", "Temp", "SBP", "MAP", "DBP", "Resp"]] = np.nan
    model = sepsislib.train(table, inputs=["GCS"])
    predictions = sepsislib.predict(table, model)
    assert ((predictions["risk"] >= model.threshold) & (predictions["alarm"] == 0)).any()
    assert sepsislib.evaluate(table, predictions, model=model, report=tmp_path)["share_trained_on"] == 1
    assert "no single threshold" not in (tmp_path / "index.html").read_text()
