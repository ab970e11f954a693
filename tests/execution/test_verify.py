"""`sepsis verify` on synthetic run directories, and on a network with a planted fault."""

import shutil
from itertools import count

import numpy as np
import pandas as pd
import pytest

from sepsislib import papers
from sepsislib.cli import main
from sepsislib.core.errors import InputError
from sepsislib.execution.verify import verify_run
from sepsislib.protocols import Predictions
from sepsislib.scoreboard import recompute
from sepsislib.splits import derive_seeds
from sepsislib.study import Study
from tests.reporting.synthetic_run import add_intervals, make_benchmark_row, write_run

OTHER_SEED = {"seed": 7}


@pytest.fixture
def make_run(tmp_path):
    numbers = count()

    def make(tables, notebook="12_model", **record):
        number = next(numbers)
        return write_run(tmp_path / f"run{number}", {notebook: record}, tables, seconds=number)

    return make


def list_failures(run, reference):
    return [check.describe() for check in verify_run(run, reference).select_checks("failed")]


def make_demo_tables(demo_count=1, cohort_count=1):
    entry = make_benchmark_row("m", 0.3, notebook="12_model")
    return {"12_demo": [{"n": demo_count}], "12_cohort": [{"n": cohort_count}], "benchmark": [entry]}


@pytest.mark.parametrize("key", ["events", "external"])
def test_changed_source_digest_skips_only_the_dependent_tables(make_run, key):
    def make_demo_run(digest, **counts):
        record = {key: "first-demo,second-demo", f"{key}_digest": f"same,{digest}"}
        return make_run(make_demo_tables(**counts), tables_from_other_sources=["12_demo.csv"], **record)

    published = make_demo_run("original")
    result = verify_run(make_demo_run("official", demo_count=2), published)
    assert result.notes == [f"Unchecked in 12_model ({key}_digest differs for second-demo): 12_demo.csv."]
    assert not result.select_checks("failed")
    assert list_failures(make_demo_run("official", cohort_count=2), published)[0].startswith("12_cohort.csv")
    assert list_failures(make_demo_run("original", demo_count=2), published)[0].startswith("12_demo.csv")


def test_changed_source_option_is_reported(make_run):
    published = make_run(make_demo_tables(), external="eicu-demo")
    assert verify_run(make_run(make_demo_tables(2), external="simulated"), published).notes == [
        "Unchecked in 12_model (--external is simulated, expected eicu-demo): 12_cohort.csv, 12_demo.csv."
    ]


@pytest.mark.parametrize(("device", "margin"), [("cpu", ""), ("gpu", " ± 0.02")])
def test_report_has_every_figure_and_every_difference(make_run, capsys, device, margin):
    def make_auroc_run(*aurocs):
        rows = [
            {"model": model, **add_intervals(auroc=0.838), "auroc": auroc}
            for model, auroc in zip("abc", aurocs, strict=True)
        ]
        return str(make_run({"12_scores": rows}, device=device))

    assert main(["verify", make_auroc_run(0.81, 0.838, 0.9), "--against", make_auroc_run(0.838, 0.838, 0.838)]) == 1
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == f"ok       12_scores.csv: auroc of b is 0.838, expected 0.838{margin}."
    assert lines[-3:] == [
        f"FAILED   12_scores.csv: auroc of a is 0.81, expected 0.838{margin}.",
        f"FAILED   12_scores.csv: auroc of c is 0.9, expected 0.838{margin}.",
        "Failed: 1 figures agree, and 2 do not.",
    ]


def test_a_run_is_not_compared_with_itself_or_its_copy(make_run, tmp_path):
    run = make_run(make_demo_tables())
    for reference in (run, shutil.copytree(run, tmp_path / "copy")):
        with pytest.raises(InputError, match="is the same run as"):
            verify_run(run, reference)


@pytest.mark.parametrize(("actual", "exit_status"), [(0.8004, 0), (0.801, 1), (np.nan, 1)])
def test_recompute_fails_outside_its_tolerance(monkeypatch, capsys, actual, exit_status):
    table = pd.DataFrame([["t.csv", "m", "auroc", actual, 0.8, 0.0005]], columns=recompute.COLUMNS)
    monkeypatch.setattr(recompute, "recompute_front_page", lambda run_directory, data: table)
    assert main(["verify", "--recompute"]) == exit_status
    assert f"t.csv: auroc of m is {actual}, expected 0.8 ± 0.0005." in capsys.readouterr().out


@pytest.mark.parametrize("arguments", [[], ["run", "--data", "simulated"]])
def test_verify_needs_a_run_or_recompute(arguments, capsys):
    assert main(["verify", *arguments]) == 1
    assert "or --recompute" in capsys.readouterr().err


def test_other_data_are_refused(make_run, tmp_path):
    other = write_run(tmp_path / "other", {"12_model": {}}, data_digest="other")
    with pytest.raises(InputError, match="data_digest is other"):
        verify_run(other, make_run(make_demo_tables()))


def test_cohort_tables_must_be_identical_on_any_machine(make_run):
    published = make_run({"01_counts": [{"set": "A", "patients": 10}]}, "01_data")
    run = make_run({"01_counts": [{"set": "A", "patients": 11}]}, "01_data", processor="other")
    assert list_failures(run, published) == ["01_counts.csv: patients of A is 11, expected 10."]


@pytest.mark.parametrize(
    ("metric", "columns", "shift", "expected"),
    [
        ("auroc", {}, 0.019, "ok"),
        ("auroc", {}, 0.021, "failed"),
        ("caught", {}, 0.09, "ok"),
        ("caught", {}, 0.11, "failed"),
        ("auroc", {"seeds": 5, "auroc_seed_sd": 0.001}, 0.005, "ok"),  # t(4) at 0.0005 is 8.61
        ("auroc", {"seeds": 5, "auroc_seed_sd": 0.001}, 0.006, "failed"),
        ("auroc", {"seeds": 5, "auroc_seed_sd": 0.01}, 0.021, "failed"),  # never wider than the interval
        ("auroc", {"seeds": 5, "auroc_seed_sd": 0.0}, 0.001, "ok"),
        ("auroc", {"seeds": 5, "auroc_seed_sd": np.nan}, 0.021, "failed"),
        ("auroc", {"seeds": 1}, 0.1, "changed"),
    ],
)
def test_tolerance_with_another_seed(make_run, metric, columns, shift, expected):
    published = make_run({"12_scores": [{"model": "m", **add_intervals(**{metric: 0.7}), **columns}]})
    run = make_run({"12_scores": [{"model": "m", **add_intervals(**{metric: 0.7 + shift}), **columns}]}, **OTHER_SEED)
    assert verify_run(run, published).checks[0].status == expected


@pytest.mark.parametrize(
    ("metric", "verdicts", "expected"),
    [
        ("auroc", ("reproduced", "inconclusive: ours is lower"), "failed"),
        ("auroc", ("inconclusive: one reason", "inconclusive: another"), "ok"),
        ("difference", ("supported", "inconclusive"), "changed"),
        ("difference", ("supported", "contradicted"), "failed"),
    ],
)
def test_verdicts_are_compared(make_run, metric, verdicts, expected):
    published, run = (
        make_run({"12_verdicts": [{"claim": "c", **add_intervals(**{metric: 0.5}), "verdict": verdict}]}, seed=seed)
        for seed, verdict in enumerate(verdicts)
    )
    assert verify_run(run, published).checks[-1].status == expected


def test_a_headline_over_folds_is_paired_by_fold(make_run):
    def run_folds(seed, signal):
        label, patient = np.arange(2000) % 4 == 0, np.arange(2000)
        score = signal * label + np.random.default_rng(0).normal(size=2000)
        score += np.random.default_rng(seed).normal(0, 0.1, 2000)
        fits = [Predictions(label[rows], score[rows], patient[rows]) for rows in np.split(patient, 10)]
        run = make_run({}, seed=seed)
        return run, papers.report_headline(Study("12_model", "simulated", out=str(run)), "sakri", fits)

    published, headline = run_folds(1, signal=1)
    assert not list_failures(run_folds(2, signal=1)[0], published)
    weaker, weaker_headline = run_folds(2, signal=0.93)
    assert weaker_headline["as_described"] > headline["as_described_low"] and list_failures(weaker, published)


def test_a_row_with_no_interval_is_unchecked_only_in_another_environment(make_run):
    def make_tables(value):
        return {"12_t": [{"metric": "a", **add_intervals(ours=0.8)}, {"metric": "b", "ours": value}]}

    published = make_run(make_tables(0.55))
    assert list_failures(make_run(make_tables(0.56)), published) == ["12_t.csv: ours of b is 0.56, expected 0.55."]
    result = verify_run(make_run(make_tables(0.56), **OTHER_SEED), published)
    assert not result.select_checks("failed") and result.notes[0].endswith("no interval: some rows of ours.")


@pytest.mark.parametrize(("utility", "is_accepted"), [(0.01, True), (0.2, False)])
def test_an_interval_with_no_width_is_not_a_tolerance_of_zero(make_run, utility, is_accepted):
    def make_tables(value):
        silent = dict.fromkeys(add_intervals(utility=0), value)
        return {"12_t": [{"model": "m", **add_intervals(utility=0.3)}, {"model": "silent", **silent}]}

    assert (not list_failures(make_run(make_tables(utility), backend="jax"), make_run(make_tables(0.0)))) == is_accepted


@pytest.mark.parametrize("directory", ["resamples", "risks"])
def test_entry_files_are_compared(make_run, directory):
    published, same, other, without = (make_run(make_demo_tables()) for _ in range(4))
    for run, last_value in ((published, 0.5), (same, 0.5), (other, 0.6)):
        (run / directory).mkdir()
        pd.DataFrame({"value": [0.1, last_value]}).to_parquet(run / directory / "m.parquet")
    assert not list_failures(same, published)
    assert list_failures(other, published)[0].startswith(f"{directory}/m.parquet")
    with pytest.raises(InputError, match="m.parquet is missing"):
        verify_run(without, published)


@pytest.mark.slow
def test_a_network_passes_with_other_seeds_and_fails_with_a_leak_or_too_little_training(make_run):
    from sepsislib.models.networks import keras, train_on_examples

    def build_network():
        model = keras.Sequential([keras.Input((9,)), keras.layers.Dense(8, "relu"), keras.layers.Dense(1, "sigmoid")])
        model.compile(keras.optimizers.Adam(0.01), "binary_crossentropy")
        return model

    def run_paper(seed, epochs=20, epoch_rows=4096, leak=0.0):
        random = np.random.default_rng(0)
        label = random.random(7000) < 0.3
        inputs = random.normal(size=(7000, 9)) + np.outer(label, [*[0.4] * 8, leak])
        train, validation, test = ((inputs[rows], label[rows]) for rows in np.split(np.arange(7000), [4096, 5000]))
        networks = [
            train_on_examples(build_network, train, validation, epochs, 64, epoch_rows, seed=training_seed)
            for training_seed in derive_seeds(seed, 5)
        ]
        run = make_run({}, seed=seed)
        study = Study("12_model", "simulated", out=str(run), seed=seed)
        fits = [Predictions(test[1], network.predict(test[0]), np.arange(2000)) for network in networks]
        papers.report_headline(study, "sakri", fits)
        return run

    published = run_paper(1)
    assert not list_failures(run_paper(2), published)
    for fault in ({"leak": 0.6}, {"epochs": 1, "epoch_rows": 1024}):
        (failure,) = list_failures(run_paper(2, **fault), published)
        assert failure.startswith("12_headline.csv: as_described of sakri")
