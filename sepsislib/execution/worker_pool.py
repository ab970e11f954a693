"""A process pool whose workers discard stderr and exit with their parent."""

import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
import threading
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import suppress
from typing import Any

import psutil


def _initialize_worker() -> None:
    # TensorFlow logs to stderr at startup, which would appear in the notebook. Exceptions still reach the caller.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())

    def exit_with_parent() -> None:
        multiprocessing.connection.wait([parent.sentinel] if (parent := multiprocessing.parent_process()) else [])
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()


class WorkerPool(ProcessPoolExecutor):
    def __init__(self, size: int):
        super().__init__(size, multiprocessing.get_context("spawn"), _initialize_worker)
        self.size = size

    def submit(self, *args: Any, **kwargs: Any) -> Future:
        """Submit with SIGINT blocked. A new worker inherits the mask, so only the parent handles Ctrl-C."""
        if sys.platform == "win32":
            return super().submit(*args, **kwargs)
        previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            return super().submit(*args, **kwargs)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)

    def kill(self) -> None:
        """Kill the workers and their descendant processes."""
        workers, descendants = list((self._processes or {}).values()), list[psutil.Process]()
        for worker in workers:
            with suppress(psutil.Error):
                descendants += psutil.Process(worker.pid).children(recursive=True)
        for process in (*workers, *descendants):
            with suppress(psutil.Error):
                process.kill()
        self.shutdown()
        psutil.wait_procs(descendants, timeout=5)  # their scratch directories stay locked until they exit

    def __exit__(self, exc_type: Any, exc_value: Any, traceback: Any) -> None:
        if exc_value is not None:
            self.kill()
        self.shutdown()
