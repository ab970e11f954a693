import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from sepsislib import papers
from sepsislib.benchmark.prediction_files import read_predictions
from sepsislib.metrics.bootstrap import average_over_seeds
from sepsislib.papers import Ablation, ProtocolVariant
from sepsislib.protocols import Predictions
from sepsislib.splits import derive_seeds
from sepsislib.study import Study

SUFFIXES = ("", "_low", "_high")


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.setattr(plt, "show", plt.close)
    return Study("11_paper", "simulated", "simulated", "quick", str(tmp_path / "run"), 1, "", False)


def make_predictions(signal, seed=0, patients=range(200)):
    """Return three examples per patient. A larger `signal` gives a higher AUROC."""
    patient = np.repeat(patients, 3)
    label = patient % 4 == 0
    return Predictions(label, signal * label + np.random.default_rng(seed).normal(size=len(label)), patient)


def compute_auroc(fit):
    return roc_auc_score(fit.label, fit.score)


def test_summary_has_the_mean_and_standard_deviation_of_seeds(study):
    seeds = [make_predictions(1, seed) for seed in range(3)]
    summary, aurocs = papers.summarize_auroc(study, seeds), list(map(compute_auroc, seeds))
    expected = [np.mean(aurocs), np.std(aurocs, ddof=1), 3]
    assert [summary[name] for name in ("auroc", "auroc_seed_sd", "seeds")] == pytest.approx(expected)
    assert summary["auroc_low"] < summary["auroc"] < summary["auroc_high"]
    folds = [make_predictions(1, patients=range(100)), make_predictions(1, patients=range(100, 200))]
    assert np.isnan(papers.summarize_auroc(study, folds)["auroc_seed_sd"])


def test_interval_covers_the_variation_between_seeds():
    estimates = np.array([0.70, 0.75, 0.80, 0.85, 0.90])
    draws = np.repeat(estimates[:, None], 4001, axis=1)  # no variation between resamples of the patients
    assert average_over_seeds(draws)[1:].std() == pytest.approx(estimates.std(ddof=1) / np.sqrt(5), rel=0.05)
    summary = papers.summarize_seeds("auroc", draws)
    assert summary["auroc"] == pytest.approx(0.8) and summary["auroc_high"] - summary["auroc_low"] > 0.1


def test_consecutive_values_of_seed_share_no_training_seed():
    assert len({*derive_seeds(1, 5), *derive_seeds(2, 5)}) == 10


def test_pairing_finds_a_gain_that_is_smaller_than_either_interval(study):
    better, worse = make_predictions(1.05), make_predictions(1)
    gain, unpaired = papers.compare_aurocs(study, [better], [worse]), papers.summarize_auroc(study, [worse])
    assert gain["difference"] == pytest.approx(compute_auroc(better) - compute_auroc(worse))
    assert 0 < gain["difference_low"] < gain["difference_high"] < unpaired["auroc_high"] - unpaired["auroc"]


def test_three_seeds_pair_with_one_and_folds_with_the_same_folds(study):
    seeds, single = [make_predictions(2, seed) for seed in range(3)], make_predictions(1)
    expected = np.mean(list(map(compute_auroc, seeds))) - compute_auroc(single)
    assert papers.compare_aurocs(study, seeds, [single])["difference"] == pytest.approx(expected)
    folds = [make_predictions(1, patients=range(100)), make_predictions(1, patients=range(100, 200))]
    expected = {"difference": 0, "difference_low": 0, "difference_high": 0, "seeds": 2}
    assert papers.compare_aurocs(study, folds, folds) == expected
    with pytest.raises(ValueError, match="different test sets"):
        papers.compare_aurocs(study, folds, folds[:1])


@pytest.mark.parametrize(
    "other",
    [make_predictions(1, patients=range(4, 204)), make_predictions(1)._replace(label=~make_predictions(1).label)],
)
def test_pairing_rejects_different_patients_or_labels(study, other):
    with pytest.raises(ValueError, match="different test sets"):
        papers.compare_aurocs(study, [make_predictions(1)], [other])


def test_a_change_of_task_gets_no_difference(study):
    on, off, other_cohort = make_predictions(3), make_predictions(1), make_predictions(1, patients=range(500, 600))
    ablations = [Ablation("rows", "leak", [on], [off]), Ablation("cohort", "change of task", [on], [other_cohort])]
    papers.report_ablations(study, ablations)
    saved = study.read_table("11_ablations", "11").set_index("ablation")
    assert saved.loc["rows", "difference"] == pytest.approx(compute_auroc(on) - compute_auroc(off))
    expected = [compute_auroc(on), compute_auroc(other_cohort)]
    assert saved.loc["cohort", ["on", "off"]].tolist() == pytest.approx(expected)
    assert np.isnan(saved.loc["cohort", "difference"])


def test_variants_table_marks_noise_seeds_and_contradictions(study):
    described, noise = ([make_predictions(signal, seed) for seed in range(5)] for signal in (1, 0))
    variants = [
        ProtocolVariant("as described", described, noise),
        ProtocolVariant("by row", [make_predictions(3)], [make_predictions(2)], "it says by patient"),
    ]
    papers.report_variants(study, "zhao", variants)
    table = study.read_table("11_variants", "11")
    assert table[["seeds", "contradicts_text"]].to_numpy().tolist() == [[5, "no"], [1, "it says by patient"]]
    expected = [np.mean(list(map(compute_auroc, noise))), compute_auroc(make_predictions(2))]
    assert table["noise"].tolist() == pytest.approx(expected)


@pytest.mark.parametrize(("is_as_described", "expected"), [(True, "reproduced"), (False, "descriptive")])
def test_only_the_run_as_described_gets_a_verdict(study, monkeypatch, is_as_described, expected):
    monkeypatch.setattr(papers, "is_challenge_cohort", lambda cohort: True)
    row = papers.report_headline(study, "zhao", [make_predictions(5, seed) for seed in range(5)], is_as_described)
    assert row["verdict"].partition(":")[0] == expected


def test_headline_can_be_recomputed_from_its_published_predictions(study):
    row = papers.report_headline(study, "zhao", [make_predictions(1, seed, range(2000)) for seed in range(5)])
    stored = [Predictions(*columns) for columns in read_predictions(study.out, "11_as_described")]
    recomputed = papers.summarize_auroc(study, stored)
    expected = [row["as_described" + suffix] for suffix in SUFFIXES]
    assert [recomputed["auroc" + suffix] for suffix in SUFFIXES] == pytest.approx(expected, abs=1e-4)
    assert row["verdict"].startswith("not comparable")  # the study's patients are simulated


def test_claims_cover_only_the_experiments_and_metrics_in_the_results(study):
    result = {"auroc": 0.9, "auroc_low": 0.88, "auroc_high": 0.92, "seeds": 5}
    table = papers.report_claims(study, "zhao", {"feature generation, LightGBM": result})
    assert table.index.tolist() == [("feature generation, LightGBM", "auroc")]
    assert table.iloc[0][["paper", "ours"]].tolist() == ["0.979", "0.900 (0.880 to 0.920)"]


@pytest.mark.parametrize(("profile", "expected"), [("quick", 0.003), ("standard", 0.003), ("paper", 0.001)])
def test_only_the_paper_profile_repeats_a_recorded_search(profile, expected, tmp_path):
    def run_search(candidates):
        return pd.DataFrame({"auroc": [1 - candidate for candidate in candidates]})

    study = Study("12_trial", "simulated", profile=profile, out=str(tmp_path))
    recorded = pd.DataFrame({"auroc": [0.7, 0.8]}, pd.Index([0.001, 0.003], name="rate"))
    selected, table = papers.select_hyperparameter(study, "tuning", recorded, run_search, "auroc")
    assert selected == expected
    assert study.read_table("12_tuning", "12")["auroc"].tolist() == table["auroc"].tolist()
