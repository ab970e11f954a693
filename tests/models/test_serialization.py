"""The versions that a model directory records, and its validation."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import sepsislib
from sepsislib.models.ensemble import Blend
from sepsislib.models.serialization import SHIPPED_MODEL_DIRECTORY, load_model, save_model
from tests.conftest import ROOT
from tests.helpers import make_cohort


@pytest.mark.parametrize("name", ["bedside_model", "challenge_model"])
def test_earlier_model_loads_and_is_saved_with_the_current_package_version(name, tmp_path):
    source_directory = ROOT / "tests" / "compatibility" / "dc5a570" / name
    assert "sepsislib_version" not in json.loads((source_directory / "model.json").read_text())
    model = load_model(source_directory)
    save_model(model, tmp_path)
    metadata = json.loads((tmp_path / "model.json").read_text())
    assert (metadata["format_version"], metadata["sepsislib_version"]) == (1, sepsislib.__version__)
    stays = make_cohort([12], HR=np.linspace(70, 140, 12))
    np.testing.assert_array_equal(load_model(tmp_path).predict_risk(stays), model.predict_risk(stays))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("members", []),
        ("threshold", 5),
        ("threshold", -0.1),
        ("threshold", float("nan")),
        ("groups", ["signs"]),
        ("calibration", {"slope": -1, "intercept": 0, "from_probability": False}),
        ("training", {}),
    ],
)
def test_invalid_model_parameter_is_refused_by_name(key, value, tmp_path):
    path = shutil.copytree(SHIPPED_MODEL_DIRECTORY, tmp_path / "model") / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {key: value}))
    with pytest.raises(sepsislib.InputError, match=f"damaged .`{key}`"):
        load_model(path.parent)


def test_infinite_threshold_is_not_saved(tmp_path):
    with pytest.raises(ValueError, match="`threshold` is inf"):
        save_model(replace(load_model(), threshold=np.inf), tmp_path)
    assert not list(tmp_path.iterdir())


def test_format_1_is_loaded_and_saved_whole(tmp_path):
    source_directory = ROOT / "tests" / "compatibility" / "598bb18" / "bedside_model"
    save_model(load_model(source_directory), tmp_path)
    expected, actual = (json.loads((path / "model.json").read_text()) for path in (source_directory, tmp_path))
    for metadata in (expected, actual):
        metadata.pop("sepsislib_version", None)
        metadata["members"] = [(member["target"], member["share"]) for member in metadata["members"]]
    assert actual == expected


@pytest.mark.parametrize("weights", [[], [0.5, 0.6], [1.5, -0.5]])
def test_invalid_component_weights_are_refused(weights, tmp_path):
    model = load_model()
    with pytest.raises(ValueError, match="`components`"):
        save_model(replace(model, ensemble=Blend([(weight, model.ensemble) for weight in weights])), tmp_path)
