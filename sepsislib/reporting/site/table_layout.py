"""Lay out a table so that it is whole at desktop width, and scrolls in a narrower viewport."""

import copy
import re

from bs4 import BeautifulSoup, Tag

NUMBER = r"[-+−]?\d[\d,]*(?:\.\d+)?(?:e-\d+)?%?"
BOUNDS = rf"\({NUMBER} to {NUMBER}\)"
INTERVAL = re.compile(rf"(?<![\d.,])({NUMBER}) ({BOUNDS})")
UNBREAKABLE_TEXT = re.compile(rf"{BOUNDS}|\S+")
MAX_UNWRAPPED_LENGTH = 18  # characters; a cell with more has the class `wordy`

# Widths in em, which must agree with site.css. Those of glyphs are for DejaVu Sans, the widest common system font.
MAX_TABLE_WIDTH = 75  # the article in a 1280 px viewport
WORDY_WIDTH, CELL_PADDING = 12, 1
GLYPH_WIDTHS = dict.fromkeys(" .,:;'ijl", 0.32) | dict.fromkeys("()-/frt", 0.4) | dict.fromkeys("mw%MW", 0.97)
BOLD_FACTOR = 1.15


def _estimate_min_width(cell: Tag, is_header: bool) -> float:
    """Return the width of `cell` with every possible line break."""
    glyph_widths = {} if cell.code else GLYPH_WIDTHS
    word_widths = [
        sum(glyph_widths.get(glyph, 0.75 if glyph.isupper() else 0.64) for glyph in word)
        for word in UNBREAKABLE_TEXT.findall(cell.get_text())
    ]
    width = max(word_widths, default=0) * (BOLD_FACTOR if is_header else 1) + CELL_PADDING
    return max(width, WORDY_WIDTH) if cell.get("class") == "wordy" else width


def _get_rows(table: Tag) -> list[list[Tag]]:
    """Return the cells of each row, except for the headings of row groups."""
    rows = [list(row.find_all(recursive=False)) for row in table.find_all("tr")]
    return [cells for cells in rows if not cells[0].has_attr("colspan")]


def _partition_columns(table: Tag) -> list[list[int]]:
    """Partition the column indices after 0 so that each part fits MAX_TABLE_WIDTH together with column 0."""
    widths = [
        max(_estimate_min_width(cell, is_header=row_index == 0) for row_index, cell in enumerate(cells))
        for cells in zip(*_get_rows(table), strict=False)
    ]
    parts: list[list[int]] = [[]]
    for column in range(1, len(widths)):
        if parts[-1] and sum(widths[index] for index in [0, *parts[-1], column]) > MAX_TABLE_WIDTH:
            parts.append([])
        parts[-1].append(column)
    return parts


def _keep_columns(table: Tag, columns: list[int]) -> None:
    for row in _get_rows(table):
        for column in set(range(1, len(row))) - set(columns):
            row[column].decompose()
    for group_heading in table.find_all(colspan=True):
        group_heading["colspan"] = str(len(columns) + 1)


def lay_out_table(table: Tag, soup: BeautifulSoup) -> None:
    """Put `table` in a scroll container. Columns that do not fit continue in another, which repeats the row labels."""
    for cell in table.find_all(["th", "td"]):
        if len(INTERVAL.sub("", cell.get_text())) > MAX_UNWRAPPED_LENGTH and cell.find_parent("tbody"):
            cell["class"] = "wordy"
    container = table.wrap(soup.new_tag("div", attrs={"class": "wide", "tabindex": "0"}))
    first_columns, *other_parts = _partition_columns(table)
    for columns in reversed(other_parts):
        container.insert_after(continuation := copy.copy(container))
        _keep_columns(continuation, columns)
        continuation.find_all("table")[0].insert(0, soup.new_tag("caption", string="The same rows, continued"))
    if other_parts:
        _keep_columns(table, first_columns)
