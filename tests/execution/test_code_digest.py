import shutil

from sepsislib import notebooks
from sepsislib.core.code_version import hash_reachable_modules
from tests.conftest import ROOT

PACKAGE = ROOT / "sepsislib"


def test_the_digest_changes_with_any_file_in_any_directory(tmp_path, monkeypatch):
    package_copy = shutil.copytree(PACKAGE, tmp_path / "sepsislib", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(notebooks, "PACKAGE", package_copy)
    notebook = notebooks.find_notebooks()[0]
    sample_files = {(path.parent, path.suffix): path for path in package_copy.rglob("*.*")}.values()
    digests = {notebooks.compute_code_digest(notebook)}
    for path in sample_files:
        path.write_bytes(path.read_bytes() + b" ")
        digests.add(notebooks.compute_code_digest(notebook))
    assert len(digests) == len(sample_files) + 1


def test_the_source_cache_key_covers_every_reader_and_its_tables():
    covered_modules = set(hash_reachable_modules(["sepsislib.ingestion.load"])[0])
    files = [path.relative_to(ROOT).with_suffix("") for path in (PACKAGE / "ingestion").rglob("[!_]*.py")]
    consumers = {"rule_variants", "check", "label_command", "output_files"}  # these cannot affect a cached source
    files = [path for path in files if path.name not in consumers]
    assert {".".join(path.parts) for path in files} | {"sepsislib.ingestion data"} <= covered_modules


def test_the_digest_covers_model_cells_that_are_loaded_from_another_notebook(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "notebooks", tmp_path / "notebooks")
    monkeypatch.setattr(notebooks, "ROOT", tmp_path)
    paper, dependent, unrelated = notebooks.find_notebooks(["12", "42", "43"])
    before = [notebooks.compute_code_digest(path) for path in (dependent, unrelated)]
    paper.write_text(paper.read_text().replace("import numpy as np", "import numpy"))
    assert notebooks.compute_code_digest(dependent) != before[0]
    assert notebooks.compute_code_digest(unrelated) == before[1]
