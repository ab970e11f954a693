"""The networks work with JAX where TensorFlow is not installed."""

import json
import subprocess
import sys

import pytest

from tests.conftest import ROOT
from tests.models.backends import make_environment_without


def run_with_jax(directory, *arguments):
    environment = make_environment_without(["tensorflow"], directory, KERAS_BACKEND="jax")
    process = subprocess.run([sys.executable, *arguments], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr


@pytest.mark.slow
def test_trainer_and_shap_values(tmp_path):
    tests = ["tests/models/test_networks.py", "tests/models/test_attribution.py"]
    run_with_jax(tmp_path, "-m", "pytest", "-p", "no:cacheprovider", *tests, "-k", "train_on_batch or seeds or shap")


@pytest.mark.jax
def test_network_notebooks(tmp_path):
    network_numbers, run = ["12", "13", "14", "15", "17", "18", "42", "43", "44", "45"], tmp_path / "run"
    run_with_jax(tmp_path, "run_all.py", "--only", "16", *network_numbers, "--out", run)
    notebooks = json.loads((run / "manifest.json").read_text())["notebooks"]
    assert [name[:2] for name, entry in notebooks.items() if entry["backend"] == "jax"] == network_numbers
    assert not [name for name, entry in notebooks.items() if not entry["finding"] or "Too few" in entry["finding"]]
