"""A command overwrites only its own output, or a regular result file that is not part of an input."""

import os
import shutil
import stat

import pandas as pd
import pytest

from sepsislib.cli import main
from sepsislib.core.errors import InputError
from sepsislib.ingestion.output_files import open_result_file
from sepsislib.models import serialization
from tests.conftest import ROOT
from tests.helpers import write_challenge_files

RELEASED = ROOT / "tests" / "compatibility" / "dc5a570"
ROWS = pd.DataFrame({"stay_id": [1], "onset_hour": [5]})


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(RELEASED / "bedside_model", "model")
    table = pd.read_csv(RELEASED / "patients.csv", dtype={"patient_id": str})
    write_challenge_files(table.assign(patient_id="p" + table["patient_id"]), tmp_path / "ward")


def run_predict(*options):
    return main(["predict", "ward", "--model", "model", *map(str, options)])


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_no_input_and_no_model_file_is_overwritten(tmp_path):
    before = read_files(tmp_path)
    for path in before:
        assert run_predict("--out", path) == 1
    assert run_predict("--challenge-format", "ward") == run_predict("--challenge-format", "ward/risks") == 1
    assert read_files(tmp_path) == before


@pytest.mark.parametrize("name", ["LABEVENTS.csv.gz", "labevents.csv"])
def test_table_in_input_directory_is_not_overwritten_or_shadowed(tmp_path, name):
    pd.DataFrame({"itemid": [1]}).to_csv("ward/LABEVENTS.csv.gz")
    with pytest.raises(InputError, match="also an input"), open_result_file(tmp_path / "ward" / name, ["ward"]):
        pass


def test_result_file_in_input_directory_can_be_overwritten(tmp_path):
    for _ in range(2):
        with open_result_file(tmp_path / "ward" / "onsets.csv", ["ward"]) as write:
            write(ROWS)
    assert pd.read_csv("ward/onsets.csv").equals(ROWS)


def test_permissions_are_preserved(tmp_path):
    (tmp_path / "risks.csv").touch(0o600)
    assert run_predict("--out", "risks.csv") == 0
    assert stat.S_IMODE(os.stat("risks.csv").st_mode) == 0o600
    assert len(pd.read_csv("risks.csv")) == 94


def test_symlinks_and_fifos_are_not_overwritten(tmp_path, capsys):
    (tmp_path / "target.csv").write_text("mine")
    os.symlink("target.csv", "link.csv")
    os.mkfifo("pipe.csv")
    assert run_predict("--out", "link.csv") == run_predict("--out", "pipe.csv") == 1
    assert (os.readlink("link.csv"), (tmp_path / "target.csv").read_text()) == ("target.csv", "mine")
    assert stat.S_ISFIFO(os.stat("pipe.csv").st_mode)
    errors = capsys.readouterr().err
    assert "is a link" in errors and "is a pipe" in errors


def test_the_format_follows_the_extension():
    readers = {
        "a.csv": pd.read_csv,
        "a.csv.gz": pd.read_csv,
        "a.tsv": lambda name: pd.read_csv(name, sep="\t"),
        "a.parquet": pd.read_parquet,
    }
    for name, read in readers.items():
        assert run_predict("--out", name) == 0
        pd.testing.assert_frame_equal(read(name), pd.read_csv("a.csv"), check_dtype=False)
    assert run_predict("--out", "a.xlsx") == 1
    assert not os.path.exists("a.xlsx")


def test_challenge_format_deletes_stale_results_and_preserves_other_files(tmp_path):
    assert run_predict("--challenge-format", "risks") == 0
    (tmp_path / "risks" / "notes.txt").write_text("mine")
    removed = sorted((tmp_path / "ward").iterdir())[0]
    removed.unlink()
    assert run_predict("--challenge-format", "risks") == 0
    assert set(os.listdir("risks")) == {*os.listdir("ward"), "notes.txt"}
    (tmp_path / "risks" / removed.name).write_text("PredictedProbability|PredictedLabel\n0.5|1\n")  # another model's
    assert run_predict("--challenge-format", "risks") == 1


def test_the_report_replaces_only_a_validation_page(tmp_path):
    evaluate = ["evaluate", "ward", "risks.csv", "--report"]
    assert run_predict("--out", "risks.csv") == main([*evaluate, "page"]) == main([*evaluate, "page"]) == 0
    (tmp_path / "index.html").write_text("<title>Our intranet</title>")
    assert main([*evaluate, "."]) == 1
    assert (tmp_path / "index.html").read_text() == "<title>Our intranet</title>"


@pytest.mark.parametrize("content", ['{"format_version": 1, "layers": []}', "[1]", "not JSON"])
def test_unrelated_model_json_is_not_overwritten(tmp_path, content, capsys):
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs" / "model.json").write_text(content)
    assert main(["train", "ward", "--out", "theirs"]) == 1
    assert "not a sepsislib model directory" in capsys.readouterr().err


def test_a_failed_save_does_not_block_the_next(tmp_path, monkeypatch):
    model = serialization.load_model("model")

    def raise_disk_full(*_):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(serialization, "write_text", raise_disk_full)
        serialization.save_model(model, tmp_path / "new")
    serialization.save_model(model, tmp_path / "new")
    assert serialization.load_model("new").threshold == model.threshold
