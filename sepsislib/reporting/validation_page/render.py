"""Render template.html, which contains all of the validation page's text, and write it as index.html."""

import math
from datetime import date
from pathlib import Path
from typing import Any

import jinja2

from sepsislib.core.errors import InputError
from sepsislib.core.files import check_replaceable, write_text
from sepsislib.reporting.validation_page import charts, formatting
from sepsislib.tables import with_interval

TITLE, OVERLAP_TITLE = "Local validation", "Not a validation"


def check_output_directory(output_directory: Path) -> None:
    """Raise InputError unless index.html in `output_directory` is absent or is an earlier validation page."""
    if output_directory.exists() and not output_directory.is_dir():
        raise InputError(f"--report {output_directory} is a file. Pass a directory.")
    check_replaceable(path := output_directory / "index.html")
    if path.exists():
        content = path.read_bytes()
        has_title = any(f"<title>{title}</title>".encode() in content for title in (TITLE, OVERLAP_TITLE))
        if not (has_title and b"not a medical device" in content):
            raise InputError(f"--report would overwrite {path}, which is not a validation page. Use another directory.")


def write_validation_page(output_directory: Path, summary: dict[str, Any]) -> None:
    loader = jinja2.PackageLoader("sepsislib.reporting", "validation_page")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["format_integer"] = "{:,.0f}".format
    environment.filters["format_expected_count"] = formatting.format_expected_count
    environment.filters["format_threshold"] = formatting.format_threshold
    environment.filters["format_patient_share"] = formatting.format_patient_share
    environment.tests["finite"] = math.isfinite
    environment.globals |= {"format_interval": with_interval, "charts": charts}
    title, today = OVERLAP_TITLE if summary["provenance"].training_overlap else TITLE, date.today()
    page = environment.get_template("template.html").render(summary, title=title, today=f"{today.day} {today:%B %Y}")
    write_text(output_directory / "index.html", page.lstrip())
