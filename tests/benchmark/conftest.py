import numpy as np
import pytest

from sepsislib import features
from sepsislib.study import Entry, Study

STUB_ENTRY = Entry("some values", "none", "no")


def create_study(run_directory, data="simulated", profile="quick", show_patients=False):
    return Study("30_trial", str(data), profile=profile, out=str(run_directory), jobs=1, show_patients=show_patients)


def get_last_values(stays, name):
    return features.last_value(stays, stays.values[[name]])[name].fillna(0).to_numpy()


def fit_rules(train, validation, seed=0):
    """Return three fixed scoring rules. `seed` slightly changes the weights of `best_predictor`."""

    def predict(stays):
        heart_rate, respiratory_rate = get_last_values(stays, "HR"), get_last_values(stays, "Resp")
        blend = heart_rate + (3 + seed % 5) * respiratory_rate
        return {"clock": np.log1p(stays.hour), "pulse": heart_rate, "best_predictor": blend}

    return predict


@pytest.fixture(scope="session")
def first_run(tmp_path_factory, private_cache):
    """A run on simulated patients with three entries."""
    study = create_study(tmp_path_factory.mktemp("first") / "run")
    study.benchmark(fit_rules, dict.fromkeys(["clock", "pulse", "best_predictor"], STUB_ENTRY))
    study.reseed(fit_rules, ["best_predictor"])
    return study


@pytest.fixture
def published(first_run, monkeypatch):
    """Substitute `first_run` for the published run."""
    for module in ("benchmark.result_store", "scoreboard.compare"):
        monkeypatch.setattr(f"sepsislib.{module}.PUBLISHED", first_run.out)
    return first_run
