"""`sepsis train`: its threshold, its record of training patients, adaptation, several sources and extra inputs."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import sepsislib
from sepsislib.cli import main
from sepsislib.hospital import train
from sepsislib.hospital.model_inputs import ModelInputReader
from sepsislib.hospital.provenance import estimate_training_overlap
from sepsislib.hospital.recalibrate import recalibrate
from sepsislib.models import adaptation, fitting
from sepsislib.models.guarantees import describe_guarantees
from sepsislib.models.recipes import RECIPES, TRAINING_CONFIGS, TrainingConfig
from sepsislib.models.serialization import SHIPPED_MODEL_DIRECTORY, load_model
from sepsislib.splits import sample_patients, split_patients
from tests.helpers import make_cohort, make_hourly_table


@pytest.fixture(autouse=True)
def small_fits(monkeypatch):
    for recipe in TRAINING_CONFIGS:
        monkeypatch.setitem(TRAINING_CONFIGS, recipe, TrainingConfig(3_000, 15, 2))
    monkeypatch.setattr(train, "ADAPTATION_RESAMPLES", 20)


@pytest.fixture(scope="module")
def table(cohort):
    return make_hourly_table(sample_patients(cohort, 300))


def test_infinite_threshold_is_replaced_with_a_warning(table, tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "find_best_threshold", lambda gain, risk: np.inf)
    notes = []
    sepsislib.train(table, tmp_path, note=notes.append)
    assert any(note.startswith("Warning: no threshold has a positive utility") for note in notes)
    assert load_model(tmp_path).threshold < 1 and sepsislib.predict(table, tmp_path)["alert"].any()


def test_training_patients_are_not_reported_as_new_if_age_is_ignored(table, tmp_path):
    sepsislib.train(table, model := tmp_path / "model")
    mapping, subset = {"ignore": ["Age"]}, table[table["patient_id"] != table["patient_id"][0]]
    predictions = sepsislib.predict(table, model, mapping)
    assert sepsislib.evaluate(table, predictions, mapping, model=model)["share_trained_on"] == 1
    with pytest.raises(sepsislib.InputError, match="trained on these patients"):
        recalibrate(table, tmp_path / "local", model, mapping=mapping)
    notes = []
    assert "share_trained_on" not in sepsislib.evaluate(subset, predictions, mapping, model=model, note=notes.append)
    assert any(note.startswith("We cannot tell") for note in notes)


@pytest.fixture(scope="module")
def sites(cohort):
    """Three disjoint cohorts."""
    return [split_patients(sample_patients(cohort, 750), 3, fold)[1] for fold in range(3)]


def run_cli(*arguments):
    return main([str(argument) for argument in arguments])


def read_format_version(directory):
    return json.loads((directory / "model.json").read_text())["format_version"]


def test_adapted_model_works_in_every_command_and_records_both_parents(sites, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(adaptation, "LOCAL_WEIGHTS", np.array([0.3]))
    home, local, new = map(make_hourly_table, sites)
    parent = sepsislib.train(home, tmp_path / "home")
    local.to_csv(source := tmp_path / "local.csv", index=False)
    assert run_cli("train", source, "--from", tmp_path / "home", "--out", directory := tmp_path / "adapted") == 0
    printed = capsys.readouterr().err
    assert all(text in printed for text in (*adaptation.VARIANTS, "0.3 local", "guarantees kept: none"))
    assert (read_format_version(tmp_path / "home"), read_format_version(directory)) == (1, 2)

    model, local_only = load_model(directory), sepsislib.train(local, recipe="challenge")
    expected = 0.7 * parent.ensemble(sites[2]) + 0.3 * local_only.ensemble(sites[2])
    np.testing.assert_allclose(model.ensemble(sites[2]), expected)
    assert [estimate_training_overlap(model, site) for site in sites] == [1, 1, 0]
    latest = sepsislib.predict(new, directory, explain=True, latest=True)
    assert len(latest) == len(sites[2]) and latest["reasons"].str.contains("(now ", regex=False).any()
    assert sepsislib.evaluate(home, sepsislib.predict(home, directory), model=directory)["share_trained_on"] == 1
    with pytest.raises(sepsislib.InputError, match="trained on these patients"):
        recalibrate(home, tmp_path / "recalibrated", directory)
    recalibrate(new, tmp_path / "recalibrated", directory)
    np.testing.assert_allclose(load_model(tmp_path / "recalibrated").ensemble(sites[2]), expected)

    adapted_twice = sepsislib.train(new, recipe="bedside", from_model=directory)
    assert [weight for weight, _ in adapted_twice.ensemble.components] == pytest.approx([0.49, 0.21, 0.3])
    assert [estimate_training_overlap(adapted_twice, site) for site in sites] == [1, 1, 1]


def test_adaptation_refuses_the_parents_patients_and_directory(table, tmp_path):
    sepsislib.train(table, tmp_path)
    with pytest.raises(sepsislib.InputError, match="trained on these patients"):
        sepsislib.train(table, from_model=tmp_path)
    for parent, out in ((tmp_path, tmp_path), ("shipped", SHIPPED_MODEL_DIRECTORY)):
        with pytest.raises(sepsislib.InputError, match="would overwrite"):
            sepsislib.train(table[:0], out, from_model=parent)


def test_bedside_adaptation_of_the_shipped_model_keeps_its_guarantees(table, monkeypatch):
    monkeypatch.setattr(adaptation, "LOCAL_WEIGHTS", np.array([0.5]))
    notes = []
    model = sepsislib.train(table, recipe="bedside", from_model="shipped", note=notes.append)
    assert "Reyna" in model.training["credit"] and not any("guarantees lost" in note for note in notes)
    heart_rates = np.arange(60, 180, 5)
    stays = make_cohort([2] * len(heart_rates), HR=np.column_stack([heart_rates * 0 + 80, heart_rates]).ravel())
    risk = model.predict_risk(stays)[1::2]
    assert (np.diff(risk) >= 0).all() and risk[-1] > risk[0]


@pytest.mark.parametrize(("parent_signal", "local_signal", "expected"), [(2, 0, 0), (0, 2, 1), (1, 1, 0.5)])
def test_local_weight_follows_the_more_informative_score(sites, parent_signal, local_signal, expected):
    label, noise = sites[0].label, np.random.default_rng(0).normal(size=(2, len(sites[0].label)))
    weight = adaptation.select_local_weight(label, parent_signal * label + noise[0], local_signal * label + noise[1])
    assert weight == pytest.approx(expected, abs=0.11)


def test_held_out_results_do_not_use_a_patients_own_label_to_select_the_weight(sites, monkeypatch):
    cohort, selections = sites[0], []
    monkeypatch.setattr(adaptation, "select_local_weight", lambda label, rows, _: selections.append(rows) or 0.5)
    rows = np.arange(len(cohort.label), dtype=float)
    adaptation.cross_validate_adaptation(fitting.CohortFit(None, cohort, rows), rows, rows > 0, 2)
    assert (np.bincount(np.concatenate(selections).astype(int)) == len(selections) - 1).all()


def test_guarantees_follow_the_feature_groups():
    bedside = RECIPES["bedside"].groups
    assert len(describe_guarantees([*bedside, "GCS"])) == 1
    assert (
        describe_guarantees([*bedside, "Urine"])[1] == "Bedside guarantees lost: carrying gaps forward changes no risk."
    )
    assert describe_guarantees([*bedside, *RECIPES["challenge"].groups])[0] == "Bedside guarantees kept: none."


def test_several_sources_are_joined_even_if_their_ids_collide(sites, tmp_path, capsys):
    paths = [tmp_path / "first.csv", tmp_path / "second.csv"]
    for site, path, column in zip(sites, paths, ("HR", "beats"), strict=False):
        table = make_hourly_table(
            replace(site, patients=site.patients.assign(patient_id=site.patients.index.astype(str)))
        )
        table.rename(columns={"HR": column}).to_csv(path, index=False)
    (mapping := tmp_path / "mapping.yaml").write_text("HR: beats")
    assert run_cli("train", *paths, "--mapping", "-", "--mapping", mapping, "--out", tmp_path / "model") == 0
    assert "AUROC within source 2" in capsys.readouterr().err
    model = load_model(tmp_path / "model")
    assert model.training["patients"] == len(sites[0]) + len(sites[1]) and read_format_version(tmp_path / "model") == 1
    assert [estimate_training_overlap(model, site) for site in sites] == [1, 1, 0]


def test_several_sources_may_not_share_patients_or_an_onset_table(table):
    with pytest.raises(sepsislib.InputError, match="100% of the stays of .* are also in"):
        sepsislib.train([table, table])
    with pytest.raises(sepsislib.InputError, match="--onsets has 1 values for 2 sources"):
        sepsislib.train([table, table], onsets=pd.DataFrame({"patient_id": ["1"], "onset": [9]}))


def add_informative_gcs(cohort):
    return make_hourly_table(cohort).assign(GCS=np.where(cohort.label, 8, 15))


def test_extra_input_is_used_only_on_request(sites, tmp_path):
    training, new, notes = add_informative_gcs(sites[0]), add_informative_gcs(sites[1]), []
    assert not sepsislib.train(training, note=notes.append).extra_inputs
    assert "Recorded but not used: GCS. To use them, add --inputs GCS." in notes
    sepsislib.train(training, model := tmp_path / "model", inputs=["gcs"])
    assert read_format_version(model) == 2

    predictions = sepsislib.predict(new, model, explain=True)
    assert predictions["alarm"].to_numpy(bool).tolist() == sites[1].label.tolist()
    assert predictions["reasons"][sites[1].label].str.startswith("Glasgow Coma Scale (now 8)").all()
    assert recalibrate(new, tmp_path / "local", model).training["recalibration"]["before"]["false_alarms_per_day"] == 0
    assert not sepsislib.predict(new.drop(columns="GCS"), model, note=notes.append)["alarm"].any()
    assert any(note.startswith("Warning: the model uses GCS") for note in notes)

    export = pd.DataFrame({"id": "A", "time": ["2024-03-01 03:10", "2024-03-01 03:40"], "HR": 80, "GCS": [15, 8]})
    rows = [sepsislib.predict(export, model, latest=True, as_of=f"2024-03-01 03:{minute}") for minute in (30, 50)]
    assert pd.concat(rows)["alarm"].tolist() == [0, 1]


@pytest.mark.parametrize(("name", "message"), [("Urine", "no eligible stay has a value"), ("Sodium", "is unknown")])
def test_unavailable_input_is_refused(table, name, message):
    with pytest.raises(sepsislib.InputError, match=message):
        sepsislib.train(table, inputs=[name])


def test_extra_inputs_count_from_when_they_were_known():
    rows = [("HR", 80, 0.5, 0.5), ("HR", 80, 3.5, 3.5), ("GCS", 14, 0.2, 0.2), ("GCS", 9, 0.6, 2.5)]
    rows += [("Urine", 900, -3, -3), ("Urine", 30, 1.2, 1.2), ("Urine", 20, 1.7, 1.7), ("Ventilated", 1, 3.2, 3.2)]
    flowsheet = pd.DataFrame(rows, columns=["variable", "value", "time", "resulted_at"]).assign(stay_id="A")
    admitted = pd.Timestamp("2024-03-01")
    for name in ("time", "resulted_at"):
        flowsheet[name] = admitted + pd.to_timedelta(flowsheet[name], unit="h")
    infusion = {"drug": "Norepinephrine", "route": "IV", "rate": 0.1, "unit": "mcg/kg/min"}
    tables = {
        "stays": pd.DataFrame({"stay_id": ["A"], "admitted": admitted}),
        "flowsheet": flowsheet,
        "medications": pd.DataFrame(
            {"stay_id": ["A"], "start": "2024-03-01 01:30", "stop": "2024-03-01 02:45"} | infusion
        ),
    }
    names = ["GCS", "Urine", "Ventilated", "Vasopressors"]
    [batch] = ModelInputReader(tables, None, names).read_hourly()
    expected = [[14, -1, 9, -1], [-1, 50, -1, -1], [-1, -1, -1, 1], [-1, 1, 1, -1]]
    assert batch.stays.values[names].fillna(-1).T.to_numpy().tolist() == expected
