"""Parse the HTML tables in notebook output, and render them for a narrow viewport."""

import itertools
import re
from html import escape
from typing import NamedTuple

from bs4 import Tag

ABBREVIATIONS = re.compile(r"\b(auroc|auprc|f1|mcc)\b")  # lowercase in the CSV files


class Grid(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    label_count: int  # the number of leading columns that are row labels


def _expand_spans(rows: list[Tag]) -> list[list[str]]:
    """Return each row's cell texts, repeating a cell across its rowspan and colspan."""
    texts: list[dict[int, str]] = [{} for _ in rows]
    for row_index, row in enumerate(rows):
        for cell in row.find_all(["th", "td"]):
            start = next(column for column in itertools.count() if column not in texts[row_index])
            row_span, column_span = (int(str(cell.get(span, "1"))) for span in ("rowspan", "colspan"))
            for covered in texts[row_index : row_index + row_span]:
                covered.update(dict.fromkeys(range(start, start + column_span), cell.get_text().strip()))
    return [[row[column] for column in sorted(row)] for row in texts]


def parse_grid(table: Tag) -> Grid:
    """Parse a table from pandas, which puts the index names in a separate header row."""
    body = table.select("tbody tr")
    rows, label_count = _expand_spans(body), len(body[0].find_all("th")) if body else 1
    header = []
    for column, names in enumerate(zip(*_expand_spans(table.select("thead tr")), strict=False)):
        names = names[-1:] if column < label_count and names[-1] else names
        header.append(", ".join(filter(None, names)))
    has_numeric_index = label_count == 1 and header[:1] == [""] and all(row[0].isdigit() for row in rows)
    if has_numeric_index and len(header) > 2 and [row[0] for row in rows] == list(map(str, range(len(rows)))):
        return Grid(header[1:], [row[1:] for row in rows], 1)
    return Grid(header, rows, max(label_count, 1))


def _capitalize_abbreviations(text: str) -> str:
    return ABBREVIATIONS.sub(lambda match: match[0].upper(), text)


def render_grid(grid: Grid) -> str:
    """Render `grid` with one sticky label column. Outer label levels become row group headings."""
    outer_count = grid.label_count - 1
    groups = [(names, list(rows)) for names, rows in itertools.groupby(grid.rows, lambda row: row[:outer_count])]
    if len(groups) == len(grid.rows):
        outer_count, groups = 0, [([], grid.rows)]

    def render_row(texts: list[str], first_label: int, tag: str, scope: str) -> str:
        if tag == "th":
            texts = list(map(_capitalize_abbreviations, texts))
        label = ", ".join(filter(None, texts[first_label : grid.label_count]))
        label = _capitalize_abbreviations(label) if ABBREVIATIONS.fullmatch(label) else label
        cells = "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts[grid.label_count :])
        return f'<tr><th scope="{scope}">{escape(label)}</th>{cells}</tr>'

    html = f"<table><thead>{render_row(grid.header, 0, 'th', 'col')}</thead>"
    for names, rows in groups:
        html += "<tbody>"
        if names:
            html += f'<tr class="group"><th scope="rowgroup" colspan="{len(grid.header) - outer_count}">'
            html += f"<span>{escape(', '.join(names))}</span></th></tr>"
        html += "".join(render_row(row, outer_count, "td", "row") for row in rows) + "</tbody>"
    return html + "</table>"
