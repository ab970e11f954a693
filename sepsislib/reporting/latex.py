"""Convert a run's tables to LaTeX."""

from pathlib import Path

import pandas as pd

from sepsislib.core.files import write_text
from sepsislib.execution.options import should_write_format
from sepsislib.tables import readable

LATEX_ESCAPES = str.maketrans(
    {character: rf"\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # at the start of a row, these parse as options of \\
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}", "\n": " "}
    | {"<": "$<$", ">": "$>$", "≤": r"$\leq$", "≥": r"$\geq$", "−": "$-$", "≈": r"$\approx$"}
)
FORMULA_ESCAPE = r"^'(?='*[=+\-@])"  # the apostrophe that escapes a spreadsheet formula in a CSV file
NUMBER = r"(-?\d.*)?"
MAX_UNWRAPPED_LENGTH = 30  # characters; an estimate with its interval is shorter
LINE_LENGTH, COLUMN_GAP = 69, 2.5  # characters, in LaTeX's default article
MIN_WRAPPED_WIDTH = 0.2  # of the line


def _format_columns(table: pd.DataFrame) -> str:
    """Return the column specification. Columns of long text wrap, and share the width that the others leave."""
    lengths = {name: max(map(len, [name, *table[name]])) for name in table}
    wrapped = [name for name in table if any(len(text) > MAX_UNWRAPPED_LENGTH for text in table[name])]
    used_length = sum(COLUMN_GAP + length * (name not in wrapped) for name, length in lengths.items())
    width = max((1 - used_length / LINE_LENGTH) / max(len(wrapped), 1), MIN_WRAPPED_WIDTH)
    alignments = {name: "r" if table[name].str.fullmatch(NUMBER).all() else "l" for name in table}
    return "".join(rf"p{{{width:.2f}\linewidth}}" if name in wrapped else alignments[name] for name in table)


def format_latex_table(table: pd.DataFrame) -> str:
    """Return a booktabs `tabular`, with each interval next to its estimate."""
    formatted = readable(table, missing="").astype(str).replace(FORMULA_ESCAPE, "", regex=True)
    escaped = formatted.rename(columns=lambda text: text.translate(LATEX_ESCAPES))
    escaped = escaped.map(lambda text: text.translate(LATEX_ESCAPES))
    return escaped.to_latex(index=False, escape=False, column_format=_format_columns(formatted))


def write_latex_tables(run_directory: Path, formats: list[str]) -> None:
    for csv_path in (run_directory / "tables").glob("*.csv"):
        if should_write_format(path := csv_path.with_suffix(".tex"), formats):
            write_text(path, format_latex_table(pd.read_csv(csv_path, dtype={"year": str})))
