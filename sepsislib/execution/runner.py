"""Execute notebooks in dependency order, and keep the run's manifest up to date."""

import platform
import re
import shlex
import sys
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AbstractContextManager, suppress
from graphlib import TopologicalSorter
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
import pyarrow
from filelock import FileLock, Timeout
from tqdm import tqdm

from sepsislib import __version__
from sepsislib.core.errors import InputError
from sepsislib.core.files import write_text
from sepsislib.core.fingerprint import get_library_versions
from sepsislib.core.resources import get_default_worker_count
from sepsislib.execution.executor import execute_notebook, select_parameters
from sepsislib.execution.manifest import write_manifest
from sepsislib.execution.options import split_source_names
from sepsislib.execution.run_directory import check_inputs_outside_outputs, find_manifest, prepare_run_directory
from sepsislib.execution.worker_pool import WorkerPool
from sepsislib.ingestion.load import get_default_run_directory, load_external, load_source
from sepsislib.ingestion.pipeline import OPEN_DATA
from sepsislib.notebooks import build_dependency_graph, find_notebooks, read_declaration
from sepsislib.scratch import scratch_folder
from sepsislib.splits import SEED

CPU_INFO = Path("/proc/cpuinfo")


class RunOptions(NamedTuple):
    """The options of `sepsis run`."""

    data: str = "simulated"
    mapping: Path | None = None
    onsets: Path | None = None
    events: str = "simulated"
    external: str = "simulated"
    profile: str = "quick"
    out: Path | None = None
    jobs: int = 0
    scheduler: str = ""
    show_patients: bool = False
    formats: Sequence[str] = ()
    seed: int = SEED
    only: list[str] | None = None

    def format_command(self) -> str:
        arguments = ["sepsis", "run"]
        for name, value in self._asdict().items():
            if value not in (self._field_defaults[name], []):
                values = [] if value is True else value if isinstance(value, list | tuple) else [str(value)]
                arguments += [f"--{name.replace('_', '-')}", *values]
        return shlex.join(arguments)


def _check_prerequisites(paths: list[Path], completed: Collection[str], options: RunOptions) -> None:
    """Raise InputError if a direct or indirect prerequisite is neither in `paths` nor `completed`."""
    required = list(paths)
    for path in required:  # grows during iteration
        required += [
            other for other in read_declaration(path).requires if other not in required and other.stem not in completed
        ]
    if absent := sorted(required[len(paths) :]):
        command = options._replace(only=[*(path.name[:2] for path in absent), *(options.only or [])]).format_command()
        raise InputError(
            f"--only omits prerequisites that have not run: {', '.join(path.stem for path in absent)}. Run: {command}"
        )


def _measure_memory_gb() -> float:
    total_bytes = 0
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with suppress(psutil.Error):
            total_bytes += process.memory_info().rss
    return round(total_bytes / 1e9, 2)


def _execute_graph(
    graph: dict[Path, set[Path]], parameters: dict[str, Any], source_name: str, core_count: int
) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Execute each notebook after its predecessors in `graph`, and yield its path and manifest entry.

    The running notebooks divide `core_count` between them. One with a single core fits in its own process, which saves
    a worker's memory, imports and tracing. Quick fits are mostly such start-up, so that profile starts no workers.
    """
    is_quick = parameters["profile"] == "quick"
    concurrency = min(core_count, len(graph), 4 if is_quick else 2)
    exclusive = {path for path in graph if not is_quick and read_declaration(path).heavy}
    ready, running, peak_gb = list[Path](), dict[Future, Path](), dict.fromkeys(graph, 0.0)
    sorter = TopologicalSorter(graph)
    sorter.prepare()
    with (
        scratch_folder() as scratch,
        WorkerPool(concurrency) as pool,
        tqdm(total=len(graph), unit="notebook", disable=None) as bar,
    ):
        while sorter.is_active():
            ready = sorted([*ready, *sorter.get_ready()])
            active = list(running.values())
            while ready and len(active) < concurrency and not (active and exclusive & {ready[0], *active}):
                active.append(ready.pop(0))
            for path in active:
                worker_limit = 1 if is_quick and concurrency > 1 else core_count // len(active)
                write_text(Path(scratch, path.stem, "worker_limit"), str(worker_limit))
            for path in active[len(running) :]:
                running[pool.submit(execute_notebook, path, parameters, source_name, Path(scratch, path.stem))] = path
            finished, memory_gb, statuses = wait(running, 1, FIRST_COMPLETED).done, _measure_memory_gb(), []
            for path in running.values():
                peak_gb[path], progress = max(peak_gb[path], memory_gb), Path(scratch, path.stem, "progress")
                statuses.append(f"{path.name[:2]} {progress.read_text() if progress.exists() else ''}".strip())
            bar.set_postfix_str(", ".join(statuses))
            for future in finished:
                path, entry = running.pop(future), future.result()
                sorter.done(path)
                yield path, entry | {"peak_memory_gb": peak_gb[path]}
                bar.write(f"{path.stem}: {entry['seconds']} s")
                bar.update()


def _lock_run_directory(directory: Path) -> AbstractContextManager:
    try:
        return FileLock(directory / ".lock").acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another run is writing to --out {directory}. Wait for it, or use another --out.") from None


def _describe_processor() -> str:
    """Describe what selects the arithmetic kernels, which determine whether training is bitwise reproducible."""
    simd_extensions = np.show_config("dicts")["SIMD Extensions"].get("found", [])
    # Processors with the same extensions can still sum in another order, as kernels are tuned to vendor and cache.
    cpu_info = CPU_INFO.read_text().partition("\n\n")[0] if CPU_INFO.exists() else ""
    model = re.findall(r"(?m)^(?:vendor_id|cpu family|model|cache size|CPU part)\s*: (.*)$", cpu_info)
    return " ".join([platform.system(), platform.machine(), *model, *simd_extensions])


def _resolve_source(source: str) -> str:
    """Make `source` absolute if it is a path, because notebooks have another working directory."""
    return str(Path(source).resolve()) if source != "simulated" and Path(source).exists() else source


def _record_notebook(manifest: dict[str, Any], name: str, entry: dict[str, Any]) -> None:
    """Keep the maximum time and memory, so that a rerun from cached fits does not hide their cost."""
    previous = manifest["notebooks"].get(name, {})
    entry["longest_seconds"] = max(entry["seconds"], previous.get("longest_seconds", 0))
    entry["peak_memory_gb"] = max(entry["peak_memory_gb"], previous.get("peak_memory_gb", 0))
    manifest["notebooks"][name] = entry
    manifest["peak_memory_gb"] = max(notebook["peak_memory_gb"] for notebook in manifest["notebooks"].values())


def run_study(options: RunOptions, write_report: Callable[[Path], None]) -> Path:
    """Execute the notebooks and return the run directory. Call `write_report` on it even if a notebook fails."""
    start_time, profile, core_count = time.monotonic(), options.profile, options.jobs or get_default_worker_count()
    paths, event_names = find_notebooks(options.only), split_source_names(options.events)
    graph = build_dependency_graph(paths)
    for option, name in [*(("--events", name) for name in event_names), ("--external", options.external)]:
        if name not in ("simulated", *OPEN_DATA) and not (name and Path(name).exists()):
            raise InputError(f"{option} {name} does not exist. Pass a path, simulated, or {', '.join(OPEN_DATA)}.")
    if sys.platform == "darwin":  # report a missing dependency now, not from inside a notebook
        import_module("sepsislib.trees")
        import_module("sepsislib.models.networks")
    source = load_source(options.data, options.mapping, options.onsets)
    directory = (options.out or get_default_run_directory(source, profile)).resolve()
    check_inputs_outside_outputs(directory, [options.data, *event_names, options.external])
    _check_prerequisites(paths, find_manifest(directory).get("notebooks", {}), options)
    parameters = {
        "data": _resolve_source(options.data),
        "events": ",".join(map(_resolve_source, event_names)),
        "external": _resolve_source(options.external),
        "profile": profile,
        "out": str(directory),
        "jobs": options.jobs,
        "scheduler": options.scheduler,
        "show_patients": options.show_patients,
        "mapping": str(options.mapping.resolve()) if options.mapping else "",
        "onsets": str(options.onsets.resolve()) if options.onsets else "",
        "formats": list(options.formats),
        "seed": options.seed,
    }
    # Report a rejected parameter or an unreadable --external now, not after hours of training.
    for path in paths:
        if "external" in (accepted := select_parameters(path, parameters)):
            load_external(options.external)
        if options.formats and "formats" not in accepted:
            print(f"{path.stem} has no parameter `formats`, so --formats omits its figures.", file=sys.stderr)
    prepare_run_directory(directory, is_default=options.out is None)
    digest = source.cohort.digest
    identity = {"data": source.name, "data_digest": digest, "profile": profile, "simulated": source.simulated}
    del source  # each notebook loads its own copy
    pyarrow.default_memory_pool().release_unused()
    environment: dict[str, Any] = {"data_digest": digest, "sepsislib_version": __version__}
    environment |= {"versions": get_library_versions(), "processor": _describe_processor()}
    environment |= {"seed": options.seed, "threads": 1, "jobs": core_count}
    with _lock_run_directory(directory):
        manifest: dict[str, Any] = find_manifest(directory) or identity | {"notebooks": {}}
        if any(manifest[key] != value for key, value in identity.items()):
            raise InputError(
                f"--out {directory} has a run of other data or another profile. Delete it, or change --out."
            )
        write_manifest(directory, manifest)
        previous_seconds = manifest.get("seconds", 0)
        try:
            for path, entry in _execute_graph(graph, parameters, manifest["data"], core_count):
                _record_notebook(manifest, path.stem, environment | entry)
                manifest["seconds"] = round(previous_seconds + time.monotonic() - start_time, 1)
                write_manifest(directory, manifest)
        except Exception:
            with suppress(InputError, OSError):  # do not mask the notebook's error
                write_report(directory)
            raise
        write_report(directory)
    return directory
