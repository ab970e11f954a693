import os
import subprocess
import sys

import joblib
import pytest

from sepsislib.core import platforms, resources
from sepsislib.core.errors import InputError
from sepsislib.execution import jobs


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="sched_setaffinity is Linux-only")
def test_worker_count_respects_cpu_affinity():
    script = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\n"
    script += "from sepsislib.core.resources import get_default_worker_count; print(get_default_worker_count())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1\n"


@pytest.mark.parametrize(
    ("cgroups", "file", "limit", "worker_count"),
    [
        ("0::/job/step", "job/memory.max", 8e9, 2),
        ("0::/", "memory.max", 2e9, 1),
        ("4:memory:/job", "memory/job/memory.limit_in_bytes", 6e9, 1),
    ],
)
def test_worker_count_respects_the_cgroup_memory_limit(tmp_path, monkeypatch, cgroups, file, limit, worker_count):
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text(f"{limit:.0f}\n")
    (tmp_path / "groups").write_text(cgroups)
    monkeypatch.setattr(resources, "PROCESS_CGROUPS", tmp_path / "groups")
    monkeypatch.setattr(resources, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(joblib, "cpu_count", lambda: 64)
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"total": 512e9}))
    assert resources.get_default_worker_count() == worker_count


def test_gpu_defaults_to_two_workers_unless_overridden(monkeypatch, tmp_path):
    def fit_network():
        import keras  # noqa: F401

    pool_sizes = []

    def record_pool_size(self, common, tasks, worker_count):
        pool_sizes.append(worker_count)
        raise InterruptedError

    monkeypatch.setattr(jobs, "get_default_worker_count", lambda: 16)
    monkeypatch.setattr(jobs, "_get_keras_config", lambda: ("jax", "gpu"))
    monkeypatch.setattr(jobs.Jobs, "_run_on_pool", record_pool_size)
    for requested_count, fit in [(0, fit_network), (0, os.getcwd), (6, fit_network)]:
        with pytest.raises(InterruptedError):
            jobs.Jobs(requested_count).call(fit)
    assert pool_sizes == [2, 16, 6]


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (OSError("dlopen(lib_lightgbm.dylib): Library not loaded: @rpath/libomp.dylib"), "brew install libomp"),
        (ModuleNotFoundError("No module named 'tensorflow'", name="tensorflow"), "no build for Intel Macs"),
    ],
)
def test_library_load_failure_raises_an_actionable_input_error(monkeypatch, error, message):
    monkeypatch.setattr(platforms, "_is_intel_mac", lambda: True)
    with pytest.raises(InputError, match=message), platforms.translate_import_errors():
        raise error
