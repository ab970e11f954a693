"""A terminated command leaves no copy of patient data and prints no traceback."""

import os
import signal
import stat
import subprocess
import sys
import tempfile
import time

import psutil
import pytest

from sepsislib.cli import main
from sepsislib.scratch import remove_abandoned_scratch, scratch_folder
from tests.conftest import ROOT

# `predict`, blocked after it has read its input and written its first results to scratch space.
STALLED_SCRIPT = """
import sys, time
from sepsislib import cli
from sepsislib.ingestion import output_files

def block_write(*arguments):
    print("waiting", flush=True)
    time.sleep(100)

output_files.update_directory = block_write
sys.exit(cli.main(sys.argv[1:]))
"""

# Replaces 1.psv to 3.psv and deletes 4.psv, and sends itself a signal before the given call of a function.
SIGNALED_SCRIPT = """
import os, pathlib, shutil, sys
from sepsislib import scratch

directory, function_name, call_number, signal_number = pathlib.Path(sys.argv[1]), sys.argv[2], *map(int, sys.argv[3:])
module = shutil if function_name == "copyfile" else scratch
function, calls = getattr(module, function_name), []

def send_signal(*arguments):
    calls.append(arguments)
    if len(calls) == call_number:
        os.kill(os.getpid(), signal_number)
    return function(*arguments)

setattr(module, function_name, send_signal)
with scratch.handle_stop_signals(), scratch.scratch_folder() as source:
    for number in (1, 2, 3):
        (source / f"{number}.psv").write_text("new")
    scratch.update_directory(directory, list(source.iterdir()), ["4.psv"])
"""


@pytest.fixture
def temporary_root(tmp_path, monkeypatch):
    """Redirect every directory in which a command can leave files to this test's `tmp_path`."""
    for variable in ("SEPSIS_CACHE", "TMPDIR"):
        (tmp_path / variable).mkdir()
        monkeypatch.setenv(variable, str(tmp_path / variable))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "TMPDIR"))  # tempfile caches $TMPDIR for the process
    return tmp_path


def start_process(*arguments):
    def restore_default_handlers():  # a background test run inherits SIG_IGN
        for signal_number in (signal.SIGINT, signal.SIGHUP):
            signal.signal(signal_number, signal.SIG_DFL)

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)], cwd=ROOT, process_group=0, preexec_fn=restore_default_handlers, **pipes
    )


def list_files(directory):
    return [path for path in directory.rglob("*") if path.is_file()]


@pytest.mark.slow
@pytest.mark.parametrize(
    "signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL], ids=lambda value: value.name
)
def test_terminated_command_leaves_no_files(temporary_root, signal_number):
    command = start_process(
        "-c",
        STALLED_SCRIPT,
        "predict",
        "tests/compatibility/dc5a570/patients.csv",
        "--out",
        temporary_root / "risks.csv",
    )
    assert command.stdout.readline() == "waiting\n"
    assert list_files(temporary_root / "SEPSIS_CACHE" / "scratch")
    command.send_signal(signal_number)
    assert "Traceback" not in command.communicate()[1]
    if signal_number == signal.SIGKILL:
        main(["verify", str(temporary_root)])  # any later command cleans up
    else:
        assert command.returncode == 128 + signal_number
    assert not list_files(temporary_root)


@pytest.mark.slow
def test_sigint_stops_a_run_and_its_kernels(temporary_root):
    run = start_process("run_all.py", "--only", "10", "--jobs", "2", "--out", temporary_root / "run")
    while not list((temporary_root / "SEPSIS_CACHE" / "scratch").glob("*/*/common.pickle")):
        assert run.poll() is None, run.communicate()
        time.sleep(0.05)
    descendants = psutil.Process(run.pid).children(recursive=True)
    os.killpg(run.pid, signal.SIGINT)
    assert "Traceback" not in run.communicate()[1]
    assert run.returncode == 130
    survivors = psutil.wait_procs(descendants, timeout=5)[1]
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in survivors)
    assert not list_files(temporary_root / "SEPSIS_CACHE" / "scratch")


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL], ids=lambda value: value.name)
@pytest.mark.parametrize(
    ("function", "call_number", "expected"),
    [("copyfile", 2, ["old"] * 4), ("replace_file", 1, ["new"] * 3), ("replace_file", 3, ["new"] * 3)],
)
def test_interrupted_update_leaves_old_or_new_files(temporary_root, signal_number, function, call_number, expected):
    (directory := temporary_root / "risks").mkdir()
    for number in (1, 2, 3, 4):
        (directory / f"{number}.psv").write_text("old")
    command = start_process("-c", SIGNALED_SCRIPT, directory, function, call_number, int(signal_number))
    command.communicate()
    assert command.returncode < 0
    if signal_number == signal.SIGKILL:
        assert list(directory.glob(".*.partial"))
        remove_abandoned_scratch()
    assert [path.read_text() for path in directory.iterdir()] == expected
    assert not list_files(temporary_root / "SEPSIS_CACHE")


def test_scratch_is_private_and_cleanup_ignores_other_directories(tmp_path, monkeypatch):
    monkeypatch.setenv("SEPSIS_SCRATCH", str(tmp_path))
    (tmp_path / "unrelated").mkdir()
    with scratch_folder() as first:
        (first / "rows").touch()
        with scratch_folder():
            assert (first / "rows").exists()
        assert stat.S_IMODE(first.parent.stat().st_mode) == 0o700
    assert list(tmp_path.iterdir()) == [tmp_path / "unrelated"]
