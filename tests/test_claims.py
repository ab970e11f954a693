from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from sepsislib import claims
from sepsislib.benchmark import Fit
from sepsislib.study import Entry, Study


def make_stub_study(difference, half_width, seed_counts):
    """Stub two entries whose AUROC difference is `difference` ± `half_width`."""
    aurocs = {"new": 0.8 + difference + np.r_[0, np.linspace(-half_width, half_width, 99)], "old": np.full(100, 0.8)}
    return SimpleNamespace(
        last_fold_draws=lambda model: pd.DataFrame({"auroc": aurocs[model]}),
        seed_spread=lambda model, metric: np.nan,
        count_seeds=dict(zip(aurocs, seed_counts, strict=True)).get,
    )


@pytest.mark.parametrize(
    ("difference", "half_width", "seed_counts", "verdict"),
    [
        (0.02, 0.01, (5, 5), "beats"),
        (0.02, 0.01, (5, np.inf), "beats"),
        (-0.02, 0.01, (np.inf, np.inf), "is beaten by"),
        (0.02, 0.03, (5, 5), "cannot be said to beat"),
        (0.02, 0.01, (5, 4), "descriptive"),
        (0.02, 0.01, (1, np.inf), "descriptive"),
    ],
)
def test_verdict_needs_five_seeds_and_an_interval_without_zero(difference, half_width, seed_counts, verdict):
    study = make_stub_study(difference, half_width, seed_counts)
    assert claims.contest(study, "new", "old", "auroc")["verdict"] == verdict
    assert verdict in claims.describe_contest(study, "new", "old", "auroc")


def fit_seed_dependent(train, validation, seed):
    """Score by heart rate plus a multiple of age that depends on `seed`."""
    weight = np.random.default_rng(seed).normal()
    return Fit(
        lambda stays: (stays.values["HR"].fillna(80) + weight * stays.values["Age"]).to_numpy(), parts={"seed": seed}
    )


@pytest.mark.slow
def test_every_fit_has_its_own_seed_and_the_last_fold_averages_them(tmp_path, monkeypatch):
    study, entry = Study("16_trial", "simulated", out=str(tmp_path)), Entry("heart rate", "none", "no")
    monkeypatch.setattr(Study, "seeds", list(range(5)))
    results = study.benchmark(fit_seed_dependent, {"seeded": entry}, seed=7)
    study.benchmark(lambda train, validation: lambda stays: -stays.hour, {"fixed": entry})
    assert np.isnan(study.seed_spread("seeded", "auroc"))
    assert claims.contest(study, "seeded", "fixed", "auroc")["verdict"] == "descriptive"
    one_seed = study.last_fold_draws("seeded")["auroc"]
    reseeded = study.reseed(fit_seed_dependent, ["seeded"], seed=7)
    assert len({result.fit.parts["seed"] for result in [*results.values(), *reseeded]}) == 11
    aurocs = study.read_table("seeds", "16")["auroc"]
    assert aurocs[0] == pytest.approx(one_seed[0]) and study.seed_spread("seeded", "auroc") == np.ptp(aurocs) > 0
    assert study.last_fold_draws("seeded")["auroc"][0] == pytest.approx(aurocs.mean())
    result = claims.contest(study, "seeded", "fixed", "auroc")
    assert result["seeds"] == 5 and result["verdict"] == "beats"
