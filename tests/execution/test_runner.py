"""The runner, on small synthetic notebooks."""

import json
import os
import shutil

import nbformat
import pandas as pd
import pytest
from filelock import FileLock

from sepsislib import __version__, notebooks
from sepsislib.cli import main
from sepsislib.core.errors import InputError
from sepsislib.execution.executor import select_parameters
from sepsislib.execution.run_directory import EXECUTED_MARKER
from sepsislib.execution.verify import verify_run
from sepsislib.study import Entry, Study
from tests.conftest import ROOT

pytestmark = pytest.mark.slow

STUDY_NOTEBOOKS = notebooks.find_notebooks()
SETUP_CELL = """import matplotlib.pyplot as plt
import pandas as pd
from sepsislib.study import Study
study = Study("{}", data, events, profile, out, jobs, scheduler, show_patients, mapping, onsets, formats)"""
CELLS = {
    "01_data": """plt.plot([1, 2])
study.figure("line", "A rising line")
study.table(pd.DataFrame({"patients": [len(study.cohort)], "hours": 9000, "septic": 50})
    .assign(positive_hours=400), "counts")""",
    "11_model": 'study.table(pd.DataFrame(dict(model=["m"], auroc=0.8, auroc_low=0.78, auroc_high=0.82)), "t")',
    "21_needs": 'study.read_table("12_readings", "12_other")',
}


@pytest.fixture(scope="module")
def small_run(tmp_path_factory):
    root = tmp_path_factory.mktemp("study")
    (root / "notebooks").mkdir()
    for name, source in CELLS.items():
        notebook = nbformat.read(STUDY_NOTEBOOKS[0], 4)
        notebook.cells = [
            notebook.cells[1],
            *map(nbformat.v4.new_code_cell, [SETUP_CELL.format(name), source, 'study.conclude("Done.")']),
        ]
        nbformat.write(notebook, root / "notebooks" / f"{name}.ipynb")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(notebooks, "ROOT", root)
        assert main(["run", "--only", "01", "11", "--formats", "tex", "svg", "pdf", "--out", str(root / "run")]) == 0
        yield root / "run"


@pytest.fixture
def run_copy(small_run, tmp_path):
    return shutil.copytree(small_run, tmp_path / "copy")


def load_manifest(run):
    return json.loads((run / "manifest.json").read_text())


def test_a_cell_links_to_its_saved_files_and_a_figure_has_alt_text(small_run):
    figure, _, links = nbformat.read(small_run / "notebooks" / "01_data.ipynb", 4).cells[-2].outputs
    assert figure.metadata["image/png"]["alt"] == figure.data["text/plain"] == "A rising line"
    assert "[tables/01_counts.csv](../tables/01_counts.csv)" in links.data["text/markdown"]
    assert links.metadata["files"] == ["figures/01_line.png", "tables/01_counts.csv"]


def test_other_formats_are_written_on_request_and_then_kept_up_to_date(small_run, run_copy):
    assert "0.800 (0.780 to 0.820)" in (run_copy / "tables" / "11_t.tex").read_text()
    assert "<path" in (svg := (run_copy / "figures" / "01_line.svg").read_text()) and "<image" not in svg
    assert 'href="../figures/01_line.pdf"' in (run_copy / "pages" / "01_data.html").read_text()
    files = ["figures/01_line.pdf", "figures/01_line.svg", "tables/01_counts.tex"]
    for file in files:
        (run_copy / file).write_text("stale")
    (run_copy / "tables" / "11_t.tex").unlink()
    assert main(["run", "--only", "01", "--out", str(run_copy)]) == 0
    assert all((run_copy / file).read_bytes() == (small_run / file).read_bytes() for file in files)
    assert not (run_copy / "tables" / "11_t.tex").exists()


def test_a_failure_names_the_notebook_the_cell_and_the_prerequisite_and_still_writes_the_report(run_copy, capsys):
    (run_copy / "index.html").unlink()
    assert main(["run", "--only", "21", "--out", str(run_copy)]) == 1
    message = capsys.readouterr().err
    assert "21_needs failed in cell [4] (`study.read_table(" in message
    assert "Run notebook 12_other first" in message
    assert "did not finish: 21." in (run_copy / "index.html").read_text()


def test_only_updates_its_own_entry_and_repeats_its_tables(small_run, run_copy):
    assert main(["run", "--only", "11", "--out", str(run_copy)]) == 0
    assert load_manifest(run_copy)["notebooks"]["01_data"] == load_manifest(small_run)["notebooks"]["01_data"]
    result = verify_run(run_copy, small_run)
    assert {(check.table, check.status) for check in result.checks} == {("01_counts.csv", "ok"), ("11_t.csv", "ok")}


def test_the_manifest_keeps_the_cost_of_earlier_runs(run_copy):
    edit_manifest(run_copy, lambda content: content.update(seconds=1000))
    edit_manifest(
        run_copy, lambda content: content["notebooks"]["11_model"].update(longest_seconds=900, peak_memory_gb=70)
    )
    assert main(["run", "--only", "11", "--out", str(run_copy)]) == 0
    updated_manifest = load_manifest(run_copy)
    assert updated_manifest["seconds"] >= 1000 + updated_manifest["notebooks"]["11_model"]["seconds"] > 1000
    assert (updated_manifest["notebooks"]["11_model"]["longest_seconds"], updated_manifest["peak_memory_gb"]) == (
        900,
        70,
    )


def test_runs_that_would_corrupt_a_directory_are_rejected(run_copy, tmp_path, capsys):
    (tmp_path / "README.md").write_text("mine")
    with FileLock(run_copy / ".lock"):
        assert main(["run", "--out", str(run_copy)]) == 1
    assert main(["run", "--out", str(run_copy), "--profile", "standard"]) == 1
    assert main(["run", "--out", str(tmp_path)]) == 1
    assert main(["run", "--only", "99"]) == 1
    causes = ["Another run", "another profile", "not from a run", "no notebook 99"]
    assert all(cause in line for cause, line in zip(causes, capsys.readouterr().err.splitlines(), strict=True))


@pytest.mark.parametrize(
    ("parameters", "message"), [({"profle": "quick"}, "no parameter"), ({"show_patients": "false"}, "type bool")]
)
def test_unknown_or_mistyped_parameters_are_rejected(parameters, message):
    with pytest.raises(InputError, match=message):
        select_parameters(STUDY_NOTEBOOKS[0], parameters)


def edit_manifest(run, edit):
    content = load_manifest(run)
    edit(content)
    (run / "manifest.json").write_text(json.dumps(content))


@pytest.mark.parametrize("name", ["notebooks/01_data.ipynb", "tables/benchmark.csv", "index.html", "manifest.json"])
def test_a_run_overwrites_no_user_file(small_run, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text('{"mine": 1}')
    assert main(["run", "--only", "01", "--out", str(tmp_path)]) == 1
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [tmp_path / name]
    assert (tmp_path / name).read_text() == '{"mine": 1}'


def test_a_users_notebook_inside_a_run_directory_is_preserved(run_copy, capsys):
    (run_copy / "notebooks" / "21_needs.ipynb").write_text("mine")
    assert main(["run", "--only", "21", "--out", str(run_copy)]) == 1
    assert "is not from a run" in capsys.readouterr().err
    assert (run_copy / "notebooks" / "21_needs.ipynb").read_text() == "mine"


def test_a_run_may_follow_a_notebook_that_was_run_interactively(small_run, tmp_path):
    study = Study("11_model", "simulated", "simulated", "quick", str(tmp_path), 1, "", False)
    study.table(pd.DataFrame({"a": [1]}), "by_hand")
    assert main(["run", "--only", "01", "--out", str(tmp_path)]) == 0


def test_an_unreadable_external_source_is_rejected_before_any_notebook_runs(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(notebooks, "ROOT", STUDY_NOTEBOOKS[0].parents[1])  # `small_run` may have patched it
    (tmp_path / "ward.csv").write_text("patient_id,hour,HR\na,1,80\na,2,82\n")  # with no outcome
    options = ["--only", "10", "25", "--external", str(tmp_path / "ward.csv"), "--out", str(tmp_path / "run")]
    assert main(["run", *options]) == 1
    assert "ward.csv" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


@pytest.fixture
def export_options(tmp_path):
    """The options for an export that is unreadable without its mapping, and has no outcome without its onsets."""
    rows = [f"p{patient},{hour},{70 + hour}" for patient in range(3) for hour in range(1, 25)]
    (tmp_path / "ward.csv").write_text("\n".join(["patient_id,hour,zq", *rows]))
    (tmp_path / "mapping.yaml").write_text("HR: zq\n")
    (tmp_path / "onsets.csv").write_text("patient_id,onset\np1,20\n")
    return ["--data", "ward.csv", "--mapping", "mapping.yaml", "--onsets", "onsets.csv", "--out", "run"]


def write_notebook(root, source, parameters_cell=None):
    notebook = nbformat.read(STUDY_NOTEBOOKS[0], 4)
    notebook.cells = [notebook.cells[1], nbformat.v4.new_code_cell(source)]
    notebook.cells[0].source = parameters_cell or notebook.cells[0].source
    del notebook.metadata["sepsis"]
    (root / "notebooks").mkdir()
    nbformat.write(notebook, root / "notebooks" / "31_user.ipynb")


def test_mapping_and_onsets_are_parameters_and_their_paths_are_not_published(tmp_path, monkeypatch, export_options):
    conclusion = (
        """study.conclude(f"{study.source.cohort.septic.sum()} {study.source.cohort.values['HR'].max():.0f}")"""
    )
    write_notebook(tmp_path, f"{SETUP_CELL.format('31_user')}\nassert study.event_source.simulated\n{conclusion}")
    monkeypatch.setattr(notebooks, "ROOT", tmp_path)
    monkeypatch.chdir(tmp_path)
    variables = {name for name in os.environ if name.startswith("SEPSIS")}
    assert main(["run", *export_options]) == 0
    assert {name for name in os.environ if name.startswith("SEPSIS")} == variables
    assert load_manifest(tmp_path / "run")["notebooks"]["31_user"]["finding"].endswith("1 94")
    executed = (tmp_path / "run" / "notebooks" / "31_user.ipynb").read_text()
    assert EXECUTED_MARKER in executed and str(tmp_path) not in executed


def test_a_notebook_without_the_new_parameters_runs_unless_given_a_mapping(
    tmp_path, monkeypatch, capsys, export_options
):
    old_parameters = nbformat.read(STUDY_NOTEBOOKS[0], 4).cells[1].source.partition("\nmapping")[0]
    write_notebook(tmp_path, SETUP_CELL.format("31_user").replace(", mapping, onsets, formats", ""), old_parameters)
    monkeypatch.setattr(notebooks, "ROOT", tmp_path)
    monkeypatch.chdir(tmp_path)
    assert main(["run", *export_options]) == 1
    assert "31_user has no parameter `mapping`" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
    assert main(["run", "--formats", "pdf", "--out", "run"]) == 0
    assert "--formats omits its figures" in capsys.readouterr().err


@pytest.mark.parametrize("show_patients", [False, True])
def test_show_patients_is_a_keyword_of_study(tmp_path, monkeypatch, export_options, show_patients):
    monkeypatch.chdir(tmp_path)
    study = Study("31_user", "ward.csv", mapping="mapping.yaml", onsets="onsets.csv", show_patients=show_patients)
    assert study.may_show_patients() == show_patients


def test_the_version_is_printed_and_recorded(small_run, capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"sepsis {__version__}\n"
    assert f"\nversion: {__version__}\n" in (ROOT / "CITATION.cff").read_text()
    manifest = load_manifest(small_run)
    assert manifest["format_version"] == 1
    for entry in manifest["notebooks"].values():
        assert entry["sepsislib_version"] == __version__ and "sepsislib" not in entry["versions"]


def test_an_entrys_description_and_origin_reach_the_result_store(tmp_path, monkeypatch):
    study, metadata = Study("31_user", "simulated", out=str(tmp_path)), {}
    monkeypatch.setattr(study._result_store, "add_entries", lambda results, entries, _: metadata.update(entries))
    study.enter({}, {"a": Entry("HR", "none", "no"), "b": Entry("HR", "none", "no", "Heart rate", "a control")})
    actual = [(entry["description"], entry["origin"]) for entry in metadata.values()]
    assert actual == [("", "added to the study"), ("Heart rate", "a control")]
