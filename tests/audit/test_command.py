"""`sepsis audit`, and its HTML report."""

import json

import pytest
from bs4 import BeautifulSoup

from sepsislib.cli import main
from tests.audit.helpers import fill_backward, fill_forward, make_table, run_checks, split_by_row

MARKUP = "<img src=x onerror=alert(1)>"


def run_audit(table, directory, *options):
    table.to_csv(directory / "table.csv", index=False)
    arguments = ["audit", directory / "table.csv", "--id", "mrn", "--time", "day", "--label", "relapse", *options]
    return main([str(argument) for argument in arguments])


def test_sound_table_exits_with_0_and_prints_json(tmp_path, capsys):
    assert run_audit(fill_forward(make_table(120)).drop(columns="set"), tmp_path, "--json") == 0
    result = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    assert {check["status"] for check in result["checks"].values()} == {"pass", "not_checked"}
    assert result["checks"]["patient_overlap"]["status"] == "not_checked"
    assert [name for name, baseline in result["baselines"].items() if baseline is None] == ["as_split"]
    assert "It could not check for: patients on both sides of the split" in result["methods"]


def test_leaking_table_exits_with_1_and_writes_a_report_without_ids(tmp_path, capsys):
    table = split_by_row(fill_backward(make_table(120))).rename(columns={"albumin": MARKUP})
    table.assign(risk=table["relapse"]).query("set == 'test'").to_parquet(tmp_path / "scores.parquet")
    options = "--split", "set", "--predictions", tmp_path / "scores.parquet", "--report", tmp_path / "report"
    assert run_audit(table, tmp_path, *options) == 1
    (path,) = (tmp_path / "report").iterdir()
    page, output = BeautifulSoup(path.read_text(encoding="utf-8"), "html.parser"), capsys.readouterr().out
    failures = {section.h3.text: section.text for section in page.select(".failure")}
    assert list(failures) == [
        "patients on both sides of the split",
        "gaps filled backward from later rows",
        "an implausibly high score",
    ]
    assert all("Remedy." in text for text in failures.values())
    assert MARKUP in failures["gaps filled backward from later rows"]
    assert [image["src"][:18] for image in page.select("[src]")] == ["data:image/svg+xml"]
    assert "Our model's AUROC was 1.000" in page.blockquote.text
    assert "MRN7" not in str(page) + output and str(tmp_path) not in str(page)


def test_report_replaces_only_an_audit_report(tmp_path, capsys):
    result = run_checks(make_table(40))
    assert result.write_report(tmp_path / "report") == result.write_report(tmp_path / "report")
    (tmp_path / "index.html").write_text("my site")
    assert run_audit(make_table(40), tmp_path, "--report", tmp_path) == 1
    assert "is not an audit report" in capsys.readouterr().err and (tmp_path / "index.html").read_text() == "my site"
