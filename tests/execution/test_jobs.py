import os
import subprocess
import sys
import time
from contextlib import contextmanager

import dask
import numpy as np
import pytest
from distributed import LocalCluster

from sepsislib import InputError
from sepsislib.execution.jobs import Jobs
from sepsislib.models.recipes import RECIPES, TrainingConfig, fit_recipe
from sepsislib.study import run_benchmark

KILLABLE_SCRIPT = """
import os, sys
from sepsislib.execution.jobs import Jobs
def fit(index):
    if index == int(os.environ["KILL_INDEX"]):
        os.kill(os.getpid(), 9)
    return [index] * 100_000
jobs = Jobs()
results = jobs.map(fit, [{"index": index} for index in range(5)])
print([sum(result) // 100_000 for result in results], jobs.computed_count)
"""


def start_run(cache, kill_index):
    environment = os.environ | {"SEPSIS_CACHE": str(cache), "KILL_INDEX": str(kill_index)}
    return subprocess.Popen([sys.executable, "-c", KILLABLE_SCRIPT], env=environment, stdout=subprocess.PIPE, text=True)


@contextmanager
def start_cluster(directory, threads=1, **options):
    """Start a cluster on ephemeral ports. With `dashboard_address=None` the scheduler still binds port 8787."""
    addresses = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set({"temporary-directory": str(directory)}),
        LocalCluster(
            threads_per_worker=threads, scheduler_kwargs={"dashboard": False}, **addresses, **options
        ) as cluster,
    ):
        yield cluster


@pytest.mark.filterwarnings("error:Port .* is already in use")
def test_concurrent_clusters_share_no_port_or_directory(tmp_path):
    with start_cluster(tmp_path / "a", n_workers=0) as first, start_cluster(tmp_path / "b", n_workers=0) as second:
        schedulers = first.scheduler, second.scheduler
        assert len({port for scheduler in schedulers for port in (scheduler.port, scheduler.http_server.port)}) == 4
        assert first.scheduler.local_directory.startswith(str(tmp_path / "a"))
        assert second.scheduler.local_directory.startswith(str(tmp_path / "b"))


@pytest.mark.slow
def test_keras_config_does_not_import_the_models_package():
    script = """
import sys
from sepsislib.execution.jobs import _get_keras_config
assert "keras" not in sys.modules
backend, device = _get_keras_config()
assert backend == sys.modules["keras"].backend.backend() and device in ("cpu", "gpu")
assert "sepsislib.models" not in sys.modules
print("stderr restored", file=sys.stderr)
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "stderr restored\n")


def test_killed_run_resumes_after_the_last_cached_fit(tmp_path):
    assert start_run(tmp_path, 3).wait() == -9
    assert start_run(tmp_path, -1).communicate()[0] == "[0, 1, 2, 3, 4] 2\n"


def test_concurrent_runs_share_a_cache(tmp_path):
    for run in [start_run(tmp_path, -1), start_run(tmp_path, -1)]:
        assert run.communicate()[0].startswith("[0, 1, 2, 3, 4]")
    assert len(list((tmp_path / "fits").iterdir())) == 5


@pytest.mark.slow
def test_pool_and_cluster_match_serial_results_even_if_a_worker_dies(cohort, tmp_path, monkeypatch):
    marker = str(tmp_path / "died")

    def fit(train, validation):
        if os.environ.get("ON_CLUSTER") and not os.path.exists(marker):
            open(marker, "w").close()
            os.kill(os.getpid(), 9)
        return fit_recipe(train, validation, "model", RECIPES["bedside"], TrainingConfig(1_000, 3, 2))

    def compute_risks(name, jobs):
        monkeypatch.setenv("SEPSIS_CACHE", str(tmp_path / name))
        results = run_benchmark(fit, cohort, ["model"], jobs)
        assert jobs.computed_count == 7
        return np.concatenate([result.risk["model"] for result in results.values()])

    expected = compute_risks("local", Jobs())
    np.testing.assert_array_equal(compute_risks("cores", Jobs(2)), expected)
    with start_cluster(tmp_path, n_workers=2, env={"ON_CLUSTER": "1"}) as cluster:
        np.testing.assert_array_equal(compute_risks("cluster", Jobs(scheduler=cluster.scheduler_address)), expected)
    assert os.path.exists(marker)


def test_cluster_with_no_worker_times_out(tmp_path, monkeypatch):
    monkeypatch.setattr("sepsislib.execution.jobs.CLUSTER_TIMEOUT_SECONDS", 0.2)
    with start_cluster(tmp_path, n_workers=0) as cluster, pytest.raises(InputError, match="no worker after 0.2 s"):
        Jobs(scheduler=cluster.scheduler_address).call(lambda value: value, value="empty cluster")


def test_multithreaded_worker_is_rejected(tmp_path):
    with (
        start_cluster(tmp_path, threads=2, n_workers=1, processes=False, protocol="tcp://") as cluster,
        pytest.raises(InputError, match="2 threads.*--nthreads 1"),
    ):
        Jobs(scheduler=cluster.scheduler_address).call(lambda value: value, value="threaded cluster")


def test_workers_in_one_process_do_not_share_a_seed(tmp_path):
    def draw(seed):
        np.random.seed(seed)
        time.sleep(0.05)
        return np.random.random()

    with start_cluster(tmp_path, n_workers=2, processes=False, protocol="tcp://") as cluster:
        actual = Jobs(scheduler=cluster.scheduler_address).map(draw, [{"seed": seed} for seed in range(6)])
    assert actual == [np.random.RandomState(seed).random() for seed in range(6)]


def test_the_runner_limits_a_notebooks_workers(tmp_path):
    (tmp_path / "worker_limit").write_text("1")
    assert Jobs(2, runner_directory=tmp_path).call(lambda name: os.getpid(), name=str(tmp_path)) == os.getpid()
