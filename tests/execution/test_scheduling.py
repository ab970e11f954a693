"""The notebooks' dependency graph, and which notebooks run concurrently."""

import json
import shlex
from concurrent.futures import Future
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from sepsislib import notebooks
from sepsislib.cli import main
from sepsislib.core.errors import InputError
from sepsislib.execution import runner
from sepsislib.execution.manifest import write_manifest
from sepsislib.notebooks import build_dependency_graph, find_notebooks


@pytest.fixture
def write_notebooks(tmp_path, monkeypatch):
    monkeypatch.setattr(notebooks, "ROOT", tmp_path)
    (tmp_path / "notebooks").mkdir()

    def write(declarations):
        for name, declaration in declarations.items():
            metadata = {} if declaration is None else {"sepsis": declaration}
            (tmp_path / "notebooks" / f"{name}.ipynb").write_text(json.dumps({"metadata": metadata, "cells": []}))
        return find_notebooks()

    return write


def simulate_schedule(monkeypatch, paths, profile):
    """Return the notebook numbers in submission order, with `|` between concurrent groups."""
    events = []

    def complete_immediately(function, path, *arguments):
        events.append(path.name[:2])
        future = Future()
        future.set_result({"seconds": 0})
        return future

    monkeypatch.setattr(runner, "WorkerPool", lambda size: nullcontext(SimpleNamespace(submit=complete_immediately)))
    for _ in runner._execute_graph(build_dependency_graph(paths), {"profile": profile}, "ward", core_count=2):
        events += ["|"] * (events[-1] != "|")
    return " ".join(events[:-1])


@pytest.mark.parametrize(
    ("profile", "expected"),
    [
        ("quick", "00 01 | 02 10 | 16 | 17 | 30 | 20 25"),
        ("standard", "00 01 | 02 | 10 | 16 | 17 | 30 | 20 | 25"),
    ],
)
def test_notebooks_follow_their_predecessors_and_heavy_ones_run_exclusively(monkeypatch, profile, expected):
    paths = find_notebooks(["00", "01", "02", "10", "16", "17", "20", "25", "30"])
    assert simulate_schedule(monkeypatch, paths, profile) == expected


def test_the_schedule_follows_declarations_and_not_file_names(write_notebooks, monkeypatch):
    paths = write_notebooks({"01_a": {"requires": ["20_b"]}, "20_b": {}, "21_c": {}})
    assert simulate_schedule(monkeypatch, paths, "standard") == "20 21 | 01"


def test_undeclared_notebooks_run_between_the_models_and_the_comparison(write_notebooks, monkeypatch):
    declarations = {"10_a": {"adds_entries": True}, "20_b": {"reads_entries": True}, "31_c": None, "32_d": None}
    paths = write_notebooks(declarations)
    assert simulate_schedule(monkeypatch, paths, "quick") == "10 | 31 32 | 20"
    assert simulate_schedule(monkeypatch, paths, "standard") == "10 | 31 | 32 | 20"


@pytest.mark.parametrize(
    ("declaration", "message"),
    [
        ({"requires": ["99_absent"]}, "01_a.*no notebook 99_absent"),
        ({"requires": ["02_b"]}, "cycle: 01_a -> 02_b -> 01_a"),
        ({"needs": ["02_b"]}, "01_a.*unexpected keyword argument 'needs'"),
    ],
)
def test_invalid_declarations_are_rejected(write_notebooks, declaration, message):
    paths = write_notebooks({"01_a": declaration, "02_b": {"requires": ["01_a"]}})
    with pytest.raises(InputError, match=message):
        build_dependency_graph(paths)


@pytest.mark.parametrize("only", ["30", "12", "24", "01 11", "10 16", "10 20", "16 22", "10 16 25"])
def test_self_contained_selections_need_no_other_notebook(only):
    runner._check_prerequisites(find_notebooks(only.split()), [], runner.RunOptions())


def test_indirect_prerequisites_are_reported_unless_the_direct_one_has_run(write_notebooks):
    paths = write_notebooks({"01_a": {}, "02_b": {"requires": ["01_a"]}, "03_c": {"requires": ["02_b"]}})
    with pytest.raises(InputError, match="Run: sepsis run --only 01 02 03$"):
        runner._check_prerequisites(paths[2:], [], runner.RunOptions(only=["03"]))
    runner._check_prerequisites(paths[2:], ["02_b"], runner.RunOptions(only=["03"]))


def test_missing_prerequisites_are_reported_with_a_command_before_anything_runs(tmp_path, capsys):
    directory = tmp_path / "my run"
    arguments = [
        "run",
        "--profile",
        "standard",
        "--out",
        str(directory),
        "--show-patients",
        "--formats",
        "pdf",
        "--only",
    ]
    assert main([*arguments, "21"]) == 1
    problem, _, command = capsys.readouterr().err.partition("Run: ")
    assert "11_zhao_boosted_trees" in problem and "15_duan_dfsp" in problem
    assert shlex.split(command) == [
        "sepsis",
        *arguments,
        *["11", "12", "13", "14", "15", "18", "41", "42", "43", "44", "45", "21"],
    ]
    assert not directory.exists()

    directory.mkdir()
    write_manifest(directory, {"data_digest": "", "profile": "standard", "notebooks": {"12_zargoush_bilstm": {}}})
    assert main([*arguments, "21"]) == 1
    assert capsys.readouterr().err.endswith("--only 11 13 14 15 18 41 42 43 44 45 21\n")
