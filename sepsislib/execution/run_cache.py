"""Objects shared between a run's notebooks. They may hold patient data, so they stay out of the report."""

import hashlib
from pathlib import Path
from typing import Any

import cloudpickle
from filelock import FileLock

from sepsislib.core.errors import InputError
from sepsislib.core.files import get_cache_directory, write_atomically


def format_missing_message(name: str, notebook: str) -> str:
    return f"{name} is missing. Run notebook {notebook} first, with the same data and profile."


class RunCache:
    def __init__(self, output_directory: Path, profile: str, data_digest: str):
        run_key = f"{output_directory.resolve()} {profile} {data_digest}"
        self._directory = get_cache_directory("runs", hashlib.sha256(run_key.encode()).hexdigest()[:24])

    def _get_path(self, name: str) -> Path:
        return self._directory / f"{name}.pickle"

    def __contains__(self, name: str) -> bool:
        return self._get_path(name).exists()

    def save(self, name: str, value: Any) -> None:
        with write_atomically(self._get_path(name)) as temporary_path:
            temporary_path.write_bytes(cloudpickle.dumps(value))

    def load(self, name: str, notebook: str) -> Any:
        if name not in self:
            raise InputError(format_missing_message(name, notebook))
        content = self._get_path(name).read_bytes()
        try:
            return cloudpickle.loads(content)
        except Exception as error:  # unpickling can raise anything
            raise InputError(f"{name} is corrupt or from an earlier release. Rerun notebook {notebook}.") from error

    def lock(self, name: str) -> FileLock:
        """Return the lock for `name`, because a run's notebooks execute concurrently."""
        return FileLock(self._directory / f"{name}.lock")
