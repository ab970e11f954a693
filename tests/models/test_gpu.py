"""`pytest -m gpu` checks each network on the local GPU against the CPU. KERAS_BACKEND selects the backend."""

import pytest

from tests.benchmarks.networks import CPU_ENVIRONMENT, DEVICE, NETWORKS, compare_checks, read_check, start_check
from tests.models.backends import make_environment_without

UNNEEDED_MODULES = ["lightgbm", "xgboost", "miceforest", "shap", "sklearn", "imblearn"]
UNNEEDED_MODULES += ["duckdb", "joblib", "cloudpickle", "platformdirs"]


@pytest.mark.gpu
@pytest.mark.skipif(DEVICE != "gpu", reason="Keras finds no GPU.")
@pytest.mark.parametrize("name", NETWORKS)
def test_gpu_results_match_cpu_results(name):
    expected, actual = map(read_check, [start_check([name], CPU_ENVIRONMENT), start_check([name], {})])
    assert (expected["device"], actual["device"]) == ("cpu", "gpu")
    print(compare_checks(name, actual[name], expected[name]))


@pytest.mark.slow
def test_every_network_learns_with_only_keras_numpy_and_pandas(tmp_path):
    results = read_check(start_check(NETWORKS, make_environment_without(UNNEEDED_MODULES, tmp_path, **CPU_ENVIRONMENT)))
    assert results["device"] == "cpu"
    assert [name for name in NETWORKS if not results[name]["auroc"] > 0.9] == []
