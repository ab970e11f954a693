import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

from sepsislib import InputError
from sepsislib.audit import audit_pipeline
from tests.audit.helpers import KEYS, MEASURED, fill_backward, fill_forward, make_table, split_by_row


def fit_and_predict(table, model=None, columns=MEASURED):
    train, test = (table[table["set"] == name].fillna(80) for name in ("train", "test"))
    model = (model or LogisticRegression()).fit(train[columns], train["relapse"])
    return test[["mrn", "day"]].assign(risk=model.predict_proba(test[columns])[:, 1])


def run_audit(pipeline):
    return audit_pipeline(pipeline, make_table(), **KEYS, keep=["set"])


def add_jitter(pipeline):
    """Return a pipeline whose predictions differ between calls, like those of an unseeded model."""
    random = np.random.default_rng(0)
    return lambda table: pipeline(table).assign(risk=lambda rows: rows["risk"] + random.normal(0, 1e-4, len(rows)))


def predict_causally(table):
    return fit_and_predict(fill_forward(table))


def predict_from_later_rows(table):
    return fit_and_predict(fill_backward(table))


def test_causal_pipeline_passes_and_scores_chance_on_noise():
    result = run_audit(predict_causally)
    assert result.select_checks("pass") == list(result.checks)
    assert result.baselines["noise"]["auroc_low"] < 0.5 < result.baselines["noise"]["auroc_high"]
    assert result.baselines["predictions"]["auroc"] > 0.7


@pytest.mark.parametrize(
    "pipeline",
    [
        predict_from_later_rows,
        add_jitter(predict_from_later_rows),
        lambda table: fit_and_predict(
            table.assign(peak=table.groupby("mrn")["pulse"].transform("max")), None, ["peak"]
        ),
    ],
)
def test_reading_later_rows_fails(pipeline):
    assert "future_rows" in run_audit(pipeline).failed


def test_unseeded_causal_pipeline_neither_fails_nor_passes():
    check = run_audit(add_jitter(predict_causally)).checks["future_rows"]
    assert check.status == "not_checked" and "Seed the pipeline" in check.evidence


def test_row_split_fails_the_negative_control():
    def memorize_patients(table):
        return fit_and_predict(split_by_row(table), KNeighborsClassifier(15), ["age", "height"])

    assert "negative_control" in run_audit(memorize_patients).failed


def test_predictions_of_last_rows_cannot_be_checked_for_later_rows():
    result = run_audit(lambda table: predict_causally(table).groupby("mrn").tail(1))
    assert result.checks["future_rows"].status == "not_checked"


def test_pipeline_cannot_modify_the_callers_table():
    table = make_table()

    def overwrite_input(rows):
        rows.loc[:, "pulse"] = 0.0
        return predict_causally(rows)

    audit_pipeline(overwrite_input, table, **KEYS, keep="set")
    assert table.equals(make_table())


@pytest.mark.parametrize(
    ("pipeline", "message"),
    [
        (lambda table: np.zeros(3), "`pipeline` returned ndarray"),
        (lambda table: table[["mrn", "pulse"]], "`time` is 'day', but the pipeline's output has no such column"),
        (lambda table: table, "needs one column of scores"),
        ("model.pkl", "`pipeline` must be a function"),
    ],
)
def test_invalid_pipeline_is_explained(pipeline, message):
    with pytest.raises(InputError, match=message):
        run_audit(pipeline)
