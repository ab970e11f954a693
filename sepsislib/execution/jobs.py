"""Run independent single-threaded fits on local cores or a Dask cluster, caching each result on completion."""

import hashlib
import os
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import as_completed
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
from threadpoolctl import threadpool_limits

from sepsislib.core.errors import InputError
from sepsislib.core.files import get_cache_directory, write_atomically, write_text
from sepsislib.core.fingerprint import Fingerprint
from sepsislib.core.resources import FIT_ENVIRONMENT, GPU_WORKER_COUNT, get_default_worker_count
from sepsislib.execution.worker_pool import WorkerPool
from sepsislib.scratch import scratch_folder

DIGEST_BYTES = 32
CLUSTER_TIMEOUT_SECONDS = 120  # for the first worker to connect
_FIT_LOCK = threading.Lock()  # Keras's seed is process-wide, so two fits must not run in one process at once


class TaskResult(NamedTuple):
    result: Any
    cpu_seconds: float
    device: str


def _get_keras_config() -> tuple[str, str]:
    """Return this process's Keras backend and device."""
    from sepsislib.core.keras_backend import DEVICE, keras

    return keras.backend.backend(), DEVICE


def _read_cache_entry(path: Path) -> TaskResult | None:
    """Return the result cached at `path`, or None if the entry is missing or corrupt."""
    try:
        entry = memoryview(path.read_bytes())
        digest, content = entry[:DIGEST_BYTES], entry[DIGEST_BYTES:]
        return cloudpickle.loads(content) if hashlib.sha256(content).digest() == digest else None
    except Exception:  # unpickling can raise anything
        return None


def _run_task(function: Callable[..., Any], uses_keras: bool, arguments: dict[str, Any]) -> bytes:
    os.environ.update(FIT_ENVIRONMENT)
    device = _get_keras_config()[1] if uses_keras else "cpu"
    # Ignore warnings, so that notebook output is the same for local, remote and cached results.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        start_time = time.process_time()
        result = function(**arguments)
    return cloudpickle.dumps(TaskResult(result, time.process_time() - start_time, device))


def _run_pickled_task(common: bytes | Path, task: bytes) -> bytes:
    os.environ.update(FIT_ENVIRONMENT)  # before unpickling imports TensorFlow
    with _FIT_LOCK:
        function, uses_keras, shared = cloudpickle.loads(common.read_bytes() if isinstance(common, Path) else common)
        return _run_task(function, uses_keras, cloudpickle.loads(task) | shared)


@contextmanager
def _connect_to_cluster(scheduler: str) -> Iterator[Any]:
    """Yield a Dask client. Raise InputError if the cluster has no worker, or one whose threads would stand idle."""
    import dask
    import distributed

    remedy = f"Start workers with `dask worker {scheduler} --nthreads 1 --nworkers CORE_COUNT`."
    config = {"distributed.admin.large-graph-warning-threshold": "1 TB"}
    with dask.config.set(config), distributed.Client(scheduler, set_as_default=False) as client:
        try:
            client.wait_for_workers(1, CLUSTER_TIMEOUT_SECONDS)
        except TimeoutError:
            raise InputError(f"--scheduler has no worker after {CLUSTER_TIMEOUT_SECONDS} s. {remedy}") from None
        if (thread_count := max(client.nthreads().values())) > 1:
            raise InputError(f"--scheduler has a worker with {thread_count} threads; a fit needs a process. {remedy}")
        yield client


@dataclass
class Jobs:
    worker_count: int = 1  # 0 selects a count from the cores and memory
    scheduler: str | None = None
    runner_directory: Path | None = None  # holds `progress` for the runner, and `worker_limit` from it
    computed_count: int = 0
    cpu_seconds: dict[str, float] = field(default_factory=dict)  # by cache key, including cache hits
    devices: set[str] = field(default_factory=set)  # the devices that computed the results
    backends: set[str] = field(default_factory=set)  # Keras backends that computed the results
    _pool: WorkerPool | None = None
    _pool_digests: dict[str, str] = field(default_factory=dict)  # digests of the modules that the workers imported

    def map(self, function: Callable[..., Any], tasks: Sequence[dict[str, Any]], /, **shared: Any) -> list[Any]:
        """Return `function(**task, **shared)` for each of `tasks`, using cached results where possible."""
        common = Fingerprint(function, shared, FIT_ENVIRONMENT)
        fingerprints = [common, *map(Fingerprint, tasks)]
        uses_keras = any(fingerprint.libraries & {"keras", "tensorflow"} for fingerprint in fingerprints)
        keras_configs = self._get_worker_keras_configs() if uses_keras else []
        keys = [f"{common.digest} {fingerprint.digest} {keras_configs}".encode() for fingerprint in fingerprints[1:]]
        paths = [get_cache_directory("fits") / f"{hashlib.sha256(key).hexdigest()}.pickle" for key in keys]
        results = {path: entry for path in paths if (entry := _read_cache_entry(path))}
        pending = {path: task for path, task in zip(paths, tasks, strict=True) if path not in results}
        self._stop_stale_workers(fingerprints)
        on_gpu = any(device == "gpu" for _, device in keras_configs)
        for count, (path, content) in enumerate(self._run_tasks((function, uses_keras, shared), pending, on_gpu), 1):
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(hashlib.sha256(content).digest() + content)
            results[path] = cloudpickle.loads(content)
            self.computed_count += 1
            if self.runner_directory:
                progress = f"{getattr(function, '__name__', 'fit')} {count}/{len(pending)}"
                write_text(self.runner_directory / "progress", progress)
        self.cpu_seconds |= {path.stem: entry.cpu_seconds for path, entry in results.items()}
        self.devices |= {entry.device for entry in results.values()}
        self.backends |= {backend for backend, _ in keras_configs}
        return [results[path].result for path in paths]

    def call(self, function: Callable[..., Any], **arguments: Any) -> Any:
        return self.map(function, [arguments])[0]

    def _get_worker_keras_configs(self) -> list[tuple[str, str]]:
        """Return the workers' distinct (backend, device) pairs, which on a cluster may differ from this process's."""
        if not self.scheduler:
            return [_get_keras_config()]
        with _connect_to_cluster(self.scheduler) as client:
            return sorted(set(client.run(_get_keras_config).values()))

    def _stop_stale_workers(self, fingerprints: list[Fingerprint]) -> None:
        """Stop the workers if a module has changed since they imported it."""
        digests = {name: digest for key in fingerprints for name, digest in key.module_digests.items()}
        if any(self._pool_digests.get(name, digest) != digest for name, digest in digests.items()):
            self._stop_workers()
        self._pool_digests |= digests

    def _stop_workers(self) -> None:
        if self._pool:
            self._pool.kill()
        self._pool = None

    def _run_tasks(self, common: tuple, tasks: dict[Path, dict], on_gpu: bool) -> Iterator[tuple[Path, bytes]]:
        if not tasks:
            return
        worker_count = self.worker_count or get_default_worker_count()
        if on_gpu and not self.worker_count:
            worker_count = min(worker_count, GPU_WORKER_COUNT)
        if self.runner_directory and (limit_file := self.runner_directory / "worker_limit").exists():
            worker_count = min(worker_count, int(limit_file.read_text()))
        if self.scheduler:
            yield from self._run_on_cluster(cloudpickle.dumps(common), tasks)
        elif worker_count > 1:
            # Passing the cohort through the pool's queue would retain an extra copy per worker.
            with scratch_folder() as directory:
                (common_file := directory / "common.pickle").write_bytes(cloudpickle.dumps(common))
                yield from self._run_on_pool(common_file, tasks, worker_count)
        else:
            self._stop_workers()
            function, uses_keras, shared = common
            for path, task in tasks.items():
                yield path, _run_task(function, uses_keras, task | shared)

    def _run_on_pool(self, common: Path, tasks: dict[Path, dict], worker_count: int) -> Iterator[tuple[Path, bytes]]:
        # The pool is reused for the notebook's lifetime, so workers retain their traced networks.
        if self._pool is None or self._pool.size != worker_count:
            self._stop_workers()
            self._pool = WorkerPool(worker_count)
        submit = self._pool.submit
        futures = {submit(_run_pickled_task, common, cloudpickle.dumps(task)): path for path, task in tasks.items()}
        try:
            for future in as_completed(futures):
                yield futures.pop(future), future.result()
        except BaseException:
            self._stop_workers()
            raise

    def _run_on_cluster(self, common: bytes, tasks: dict[Path, dict]) -> Iterator[tuple[Path, bytes]]:
        import distributed

        with _connect_to_cluster(str(self.scheduler)) as client:
            # A task, unlike scattered data, can be run again if the worker that holds its result dies.
            shared = client.submit(bytes, common)
            futures = {
                client.submit(_run_pickled_task, shared, cloudpickle.dumps(task), key=path.stem): path
                for path, task in tasks.items()
            }
            for future in distributed.as_completed(futures, loop=client.loop):
                yield futures[future], future.result()
