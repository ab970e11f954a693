"""Thread, memory and worker limits for fits."""

from pathlib import Path

# Results are bitwise reproducible only at a fixed thread count and oneDNN setting.
FIT_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "TF_NUM_INTRAOP_THREADS": "1",
    "TF_NUM_INTEROP_THREADS": "1",
    "TF_ENABLE_ONEDNN_OPTS": "1",
    "TF_CPP_MIN_LOG_LEVEL": "3",
    # Otherwise the first worker preallocates most of the GPU's memory.
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}
BYTES_PER_PROCESS = 2.5e9  # peak memory of a notebook or one of its workers on 40,000 patients
GPU_WORKER_COUNT = 2  # one prepares a batch while the other uses the GPU; more only queue for it
PROCESS_CGROUPS, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def get_memory_limit() -> float:
    """Return the physical memory in bytes, or the cgroup limit of a container or scheduler if that is lower."""
    import psutil

    limits = [psutil.virtual_memory().total]
    for line in PROCESS_CGROUPS.read_text().splitlines() if PROCESS_CGROUPS.exists() else []:
        cgroup = Path(line.split(":", 2)[2].lstrip("/"))
        for ancestor in (cgroup, *cgroup.parents):  # a scheduler limits the job, and runs each step below it
            for name in (f"{ancestor}/memory.max", f"memory/{ancestor}/memory.limit_in_bytes"):
                if (file := CGROUP_ROOT / name).exists() and (limit := file.read_text().strip()).isdigit():
                    limits.append(int(limit))
    return float(min(limits))


def get_default_worker_count() -> int:
    """Return one worker per available core, capped by the memory limit."""
    import joblib  # unlike os.cpu_count, it respects a scheduler's or container's allocation

    return max(1, min(joblib.cpu_count(), int(get_memory_limit() // BYTES_PER_PROCESS) - 1))
