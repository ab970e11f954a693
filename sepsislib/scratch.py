"""Private temporary directories for patient data, removed however the process exits."""

import json
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sepsislib.core.files import PARTIAL_GLOB, create_partial_name, get_cache_directory, replace_file, write_text

if TYPE_CHECKING:
    from filelock import BaseFileLock

DIRECTORY_PREFIX = "sepsis-scratch-"
STAGING_POINTER = "staging-path"  # in a scratch directory: the path of a staging directory outside it
COMMIT_RECORD = ".commit"  # in a staging directory: marks it as complete, and lists the files to delete


def _get_scratch_root() -> Path:
    return Path(os.environ.get("SEPSIS_SCRATCH") or get_cache_directory() / "scratch")


def _create_lock(directory: Path) -> BaseFileLock:
    """Create the lock that marks `directory` as in use. The OS releases it on process exit, even after SIGKILL."""
    from filelock import FileLock

    return FileLock(directory / ".in-use", timeout=0, thread_local=False)


def _finish_update(staging: Path) -> None:
    """Apply a committed staging directory to its parent, and remove it in any case. This is safe to repeat."""
    if (staging / COMMIT_RECORD).exists():
        for path in set(staging.iterdir()) - {staging / COMMIT_RECORD}:
            replace_file(path, staging.parent / path.name)
        for name in json.loads((staging / COMMIT_RECORD).read_bytes()):
            (staging.parent / Path(name).name).unlink(missing_ok=True)
    shutil.rmtree(staging, ignore_errors=True)


def remove_abandoned_scratch() -> None:
    """Remove the scratch directories of killed processes, and finish or discard their `update_directory`."""
    for directory in _get_scratch_root().glob(f"{DIRECTORY_PREFIX}*"):
        try:
            # A directory is locked before any other entry is created in it.
            if any(path.name != ".in-use" for path in directory.iterdir()):
                with _create_lock(directory):  # raises Timeout, an OSError, if the lock is held
                    if (pointer := directory / "work" / STAGING_POINTER).exists():
                        staging = Path(os.fsdecode(pointer.read_bytes()))
                        if staging.match(PARTIAL_GLOB):
                            _finish_update(staging)
                shutil.rmtree(directory)
        except OSError:  # in use, another user's, or removed concurrently
            continue


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield a directory that only its owner can read, and remove it on exit."""
    remove_abandoned_scratch()
    (root := _get_scratch_root()).mkdir(mode=0o700, parents=True, exist_ok=True)
    # Another process may start to remove this directory as soon as it is unlocked.
    directory = tempfile.TemporaryDirectory(prefix=DIRECTORY_PREFIX, dir=root, ignore_cleanup_errors=True)
    with directory as name, _create_lock(Path(name)):
        (Path(name) / "work").mkdir()
        yield Path(name) / "work"


def update_directory(directory: Path, files: Iterable[Path], deleted_names: Iterable[str] = ()) -> None:
    """Copy `files` into `directory` and delete `deleted_names` from it: all of these changes, or none.

    An interrupt discards or completes the update at once. After SIGKILL, `remove_abandoned_scratch` does.
    """
    directory.mkdir(parents=True, exist_ok=True)
    staging = directory.resolve() / create_partial_name()
    with scratch_folder() as scratch:
        (scratch / STAGING_POINTER).write_bytes(os.fsencode(staging))
        try:
            staging.mkdir(0o700)
            for path in files:
                shutil.copyfile(path, staging / path.name)
            write_text(staging / COMMIT_RECORD, json.dumps(list(deleted_names)))
            _finish_update(staging)
        except BaseException:
            try:
                _finish_update(staging)
            finally:
                shutil.rmtree(staging, ignore_errors=True)
            raise


@contextmanager
def handle_stop_signals() -> Iterator[list[int]]:
    """Raise KeyboardInterrupt on SIGINT, SIGTERM or SIGHUP, and yield the list of signals received."""
    received: list[int] = []

    def raise_interrupt(signum: int, frame: Any) -> None:
        received.append(signum)
        if len(received) == 1:  # a second signal must not interrupt the cleanup
            raise KeyboardInterrupt

    signals = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    signals = [signum for signum in signals if signal.getsignal(signum) is not signal.SIG_IGN]  # nohup ignores SIGHUP
    in_main_thread = threading.current_thread() is threading.main_thread()
    previous_handlers = {signum: signal.signal(signum, raise_interrupt) for signum in signals if in_main_thread}
    try:
        yield received
    finally:
        for signum, handler in previous_handlers.items():
            signal.signal(signum, handler)
