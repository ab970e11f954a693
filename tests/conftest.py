import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def is_gpu_run(config):
    """Those need only Keras, NumPy and pandas, so then nothing else may be imported."""
    return config.getoption("markexpr") == "gpu"


def pytest_ignore_collect(collection_path, config):
    return (is_gpu_run(config) and collection_path.name not in ("tests", "models", "test_gpu.py")) or None


def pytest_configure(config):
    if not is_gpu_run(config):
        from hypothesis import HealthCheck, settings

        options = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
        settings.register_profile("seeded", derandomize=True, max_examples=25, **options)
        settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["SEPSIS_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ.pop("SEPSIS_SCRATCH", None)


@pytest.fixture(scope="session")
def real_data():
    directory = Path(os.environ.get("SEPSIS_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not directory.exists():
        pytest.skip("The real data are not here. Set SEPSIS_TEST_DATA to their directory.")
    return directory


@pytest.fixture(scope="session")
def physionet(real_data, private_cache):
    from sepsislib.ingestion.load import load_source

    return load_source(str(real_data / "physionet2019"))


@pytest.fixture(scope="session")
def cohort(private_cache):
    from sepsislib.ingestion.load import load_source

    return load_source("simulated").cohort
