"""Write the case review, a self-contained page and a table of stays, with permissions for their owner only."""

import base64
import gzip
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import jinja2
import pandas as pd

from sepsislib.core.errors import InputError
from sepsislib.core.files import check_replaceable, write_atomically
from sepsislib.tables import spreadsheet_safe

TITLE = "Case review: patient data"
PAGE_NAME, TABLE_NAME = "index.html", "eligible_stays.csv"
STAYS_PER_BLOCK = 200  # the browser decompresses only the block of the stay that it shows


@dataclass
class Review:
    """In `hours`, `treatments` and `reasons`, `stay` is a row position in `listed_stays`."""

    eligible_stays: pd.DataFrame
    listed_stays: pd.DataFrame
    hours: pd.DataFrame  # stay, hour, risk, alert and the vital signs
    treatments: pd.DataFrame  # stay, hour, variable
    reasons: pd.DataFrame  # stay, hour, text
    settings: dict[str, object]  # for the script
    warnings: list[str]


def check_review_directory(output_directory: Path, report_directory: Path | None, source: Path | None) -> None:
    """Raise InputError if the review would be shared with the report, read as input, or overwrite other files."""
    if output_directory.exists() and not output_directory.is_dir():
        raise InputError(f"--review {output_directory} is a file. Pass a directory.")
    for directory, risk in ((report_directory, "shared with the --report"), (source, "read as part of the source")):
        if directory and output_directory.resolve().is_relative_to(directory.resolve()):
            raise InputError(
                f"--review {output_directory} is patient data, and could be {risk} in {directory}. "
                "Pass a directory outside it."
            )
    page = output_directory / PAGE_NAME
    for path in (page, output_directory / TABLE_NAME):
        check_replaceable(path)
        if path.exists() and not (page.exists() and f"<title>{TITLE}</title>".encode() in page.read_bytes()):
            raise InputError(f"--review would overwrite {path}, which is not a case review. Use another directory.")


def _encode_blocks(review: Review) -> Iterator[str]:
    """Yield the hours, treatments and reasons of each STAYS_PER_BLOCK stays, as base64 of gzipped JSON."""
    tables = {name: getattr(review, name) for name in ("hours", "treatments", "reasons")}
    for start in range(0, len(review.listed_stays), STAYS_PER_BLOCK):
        members = []
        for name, table in tables.items():
            rows = table[slice(*table["stay"].searchsorted([start, start + STAYS_PER_BLOCK]))]
            members.append(f'"{name}":{rows.to_json(orient="split", index=False)}')
        yield base64.b64encode(gzip.compress(("{" + ",".join(members) + "}").encode(), compresslevel=1)).decode()


@contextmanager
def _write_privately(path: Path) -> Iterator[Path]:
    if path.exists():
        path.chmod(0o600)  # `write_atomically` preserves the mode
    with write_atomically(path) as temporary_path:
        temporary_path.touch(0o600)
        yield temporary_path


def write_review(output_directory: Path, review: Review) -> None:
    loader = jinja2.PackageLoader("sepsislib", "reporting")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    listed_stays = review.listed_stays.astype(object).where(review.listed_stays.notna(), None)
    page = environment.get_template("review_page/template.html").render(
        title=TITLE,
        today=date.today().isoformat(),
        table_name=TABLE_NAME,
        review=review,
        settings=review.settings | {"stays_per_block": STAYS_PER_BLOCK},
        stays=listed_stays.to_dict("split", index=False),
        blocks=_encode_blocks(review),
    )
    output_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    with _write_privately(output_directory / PAGE_NAME) as path:
        path.write_text(page, encoding="utf-8")
    with _write_privately(output_directory / TABLE_NAME) as path:
        spreadsheet_safe(review.eligible_stays).to_csv(path, index=False, float_format="%.7g", lineterminator="\n")
