"""Parse free-form cells to text and numbers, and locate invalid cells in error messages."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute

from sepsislib.core.errors import InputError

MISSING = {"", "na", "n/a", "n.a.", "nan", "nat", "null", "none", "#n/a", "<na>", "\\n", "-", "--", "–", "—", ".", "?"}
MISSING |= {"missing", "unknown"}
YES_NO: dict[str, float] = {"true": 1, "false": 0, "yes": 1, "no": 0, "y": 1, "n": 0, "t": 1, "f": 0}
SEXES = {"m": 1, "male": 1, "man": 1, "f": 0, "female": 0, "woman": 0}
UNSPECIFIED_SEXES = dict.fromkeys(["u", "x", "o", "other", "nonbinary", "non-binary", "indeterminate"], np.nan)
FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}  # as East Asian keyboards type ASCII
NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
THOUSANDS_PATTERNS = {sep: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{sep}\d{{3}})+(\{dec}\d+)?") for sep, dec in (",.", ".,")}
NUMBER_WITH_SUFFIX = re.compile(r"([-+]?[\d.,]*\d\.?(?:e[-+]?\d+)?)\s*(.*)", re.DOTALL)
LABORATORY_FLAG = re.compile(r"(^|\s)\(?(hh?|ll?|high|low|a|crit(ical)?)\)?$|\s*[*!↑↓]+$")


@dataclass
class Column:
    header: str
    cells: pa.Array
    rows: np.ndarray
    locate_row: Callable[[int], str]

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def is_text(self) -> bool:
        return bool(pa.types.is_string(self.cells.type))

    def take(self, indices: np.ndarray, header: str | None = None) -> Column:
        return Column(header or self.header, self.cells.take(indices), self.rows[indices], self.locate_row)

    def format_error(self, invalid: np.ndarray, problem: str, quote: bool = False) -> str:
        """Locate the first `invalid` cell and append `problem`. With `quote`, `problem` must start with a verb."""
        index = int(np.argmax(invalid))
        text = str(self.cells[index].as_py())[:30] if quote else ""
        # A cell that begins with a word may be a name from a shifted column, so it is never quoted.
        cell = f"{text!r} " if re.match(r"\W*\d", text) else "it " * quote
        return f"{self.locate_row(int(self.rows[index]))}, column {self.header}: {cell}{problem}"


def build_column(header: str, cells: pa.ChunkedArray, rows: np.ndarray, locate_row: Callable[[int], str]) -> Column:
    """Cast `cells` to strings unless they are numbers, timestamps or durations."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    type_checks = (pa.types.is_integer, pa.types.is_floating, pa.types.is_timestamp, pa.types.is_duration)
    try:
        dtype = cells.type if any(is_type(cells.type) for is_type in type_checks) else pa.string()
        return Column(header, cells.cast(dtype).combine_chunks(), rows, locate_row)
    except pa.ArrowException:
        message = f"{locate_row(int(rows[0]))}, column {header}: unsupported type. Export it as text, numbers or times."
        raise InputError(message) from None


def dictionary_encode(cells: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Return each row's code and the distinct cells that the codes index."""
    encoding = cells.dictionary_encode("encode")
    return encoding.indices.to_numpy(), encoding.dictionary


def format_cell(cell: object) -> str:
    is_integer = isinstance(cell, float) and cell.is_integer()
    return "" if cell is None or cell != cell else str(int(cell) if is_integer else cell).strip()  # type: ignore[call-overload]


def factorize_text(column: Column) -> tuple[np.ndarray, list[str]]:
    codes, cells = dictionary_encode(column.cells)
    return codes, [format_cell(cell) for cell in cells.to_pylist()]


def flag_missing(column: Column) -> np.ndarray:
    is_missing = column.cells.is_null(nan_is_null=True)
    if column.is_text:
        texts = compute.utf8_lower(compute.utf8_trim_whitespace(column.cells))
        is_missing = compute.or_(is_missing, compute.is_in(texts, pa.array(MISSING)))
    return is_missing.to_numpy(zero_copy_only=False)


def normalize_id(text: str) -> str:
    """Return an id in NFC form, without the `.0` that a conversion to float appends."""
    if text.endswith("0") and "." in text:
        text = re.sub(r"^(\d+)\.0+$", r"\1", text)
    return "" if text.casefold() in ("nan", "null", "\\n", "<na>", "#n/a") else unicodedata.normalize("NFC", text)


def match_regex(cells: pa.Array, pattern: str) -> np.ndarray:
    return compute.match_substring_regex(cells, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def detect_decimal(columns: Iterable[Column]) -> str | None:
    """Return the decimal separator of `columns`, or None if it is mixed or could be a thousands separator."""
    texts = [column.cells.unique() for column in columns if column.is_text]
    cells = pa.concat_arrays([pa.array([], pa.string()), *texts])
    pattern = r"^\s*-?(\d+\SEP(\d\d?|\d{4,})|0\SEP\d+)\s*$"
    separators = [separator for separator in ".," if match_regex(cells, pattern.replace("SEP", separator)).any()]
    return separators[0] if len(separators) == 1 else None


def _parse_number(cell: str, decimal: str | None) -> tuple[float, str]:
    """Split `cell` into its leading number and the remaining text. Raise ValueError for an ambiguous separator."""
    # A result past the assay's limit, such as "<0.1", is taken as the limit.
    cell = re.sub(r"^'?[<>≤≥]?=?\s*|(?<=\d)[\s'’](?=\d{3}\b)", "", cell).replace("−", "-")
    parts = NUMBER_WITH_SUFFIX.fullmatch(cell)
    if parts is None:
        return np.nan, cell
    digits = parts[1]
    if THOUSANDS_PATTERNS[","].fullmatch(digits) and decimal != ",":
        if decimal is None and "." not in digits:
            raise ValueError('has a decimal comma or a thousands comma. Add `decimal: ","` or `"."` to --mapping.')
        digits = digits.replace(",", "")
    elif THOUSANDS_PATTERNS["."].fullmatch(digits) and (decimal == "," or "," in digits):
        if "," not in digits:
            raise ValueError("has a point in a file of decimal commas. Save it without thousands separators.")
        digits = digits.replace(".", "")
    digits = digits.replace(",", ".")
    return (float(digits), LABORATORY_FLAG.sub("", parts[2])) if re.fullmatch(NUMBER, digits) else (np.nan, cell)


class ParsedNumbers(NamedTuple):
    values: np.ndarray
    # Cell indices by unparsed text: a unit after a number, or the whole of a non-numeric cell.
    unparsed: dict[str, np.ndarray]


def parse_numbers(column: Column, decimal: str | None, keywords: dict[str, float] | None = None) -> ParsedNumbers:
    if pa.types.is_timestamp(column.cells.type) or pa.types.is_duration(column.cells.type):
        raise InputError(column.format_error(np.ones(1), "expected numbers, got times. Check the column's type."))
    if not column.is_text or decimal != ",":
        try:
            return ParsedNumbers(column.cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False), {})
        except pa.ArrowInvalid:
            pass
    codes, cells = dictionary_encode(column.cells)
    is_plain = match_regex(cells, r"^-?\d+$" if decimal == "," else f"^{NUMBER}$".replace("[-+]?", "-?", 1))
    values, text_codes, unparsed = np.full(len(cells), np.nan), np.full(len(cells), -1), dict[str, int]()
    values[is_plain] = cells.filter(is_plain).cast(pa.float64()).to_numpy()
    for code, cell in zip(np.flatnonzero(~is_plain), cells.filter(~is_plain).to_pylist(), strict=True):
        cell = format_cell(cell).translate(FULL_WIDTH).casefold()
        if cell in MISSING or cell in (keywords or {}):
            values[code] = (keywords or {}).get(cell, np.nan)
            continue
        try:
            values[code], suffix = _parse_number(cell, decimal)
        except ValueError as error:
            raise InputError(column.format_error(codes == code, str(error), quote=True)) from None
        if suffix or np.isnan(values[code]):
            text_codes[code] = unparsed.setdefault(suffix or cell, len(unparsed))
    indices = np.flatnonzero(text_codes[codes] >= 0)
    groups = {text_code: indices[members] for text_code, members in group_indices(text_codes[codes[indices]]).items()}
    return ParsedNumbers(values[codes], {text: groups[text_code] for text, text_code in unparsed.items()})


def parse_strict(column: Column, decimal: str | None, problem: str, keywords: dict | None = None) -> np.ndarray:
    """Parse numbers and `keywords`. Raise InputError with `problem` for any other text."""
    values, unparsed = parse_numbers(column, decimal, keywords)
    if unparsed:
        invalid = np.isin(np.arange(len(column)), np.concatenate(list(unparsed.values())))
        raise InputError(column.format_error(invalid, problem, quote=True))
    return values


def parse_flags(column: Column, keywords: dict[str, float], missing: tuple[float, ...] = ()) -> np.ndarray:
    values = parse_strict(column, None, f"is not 0, 1 or one of {', '.join(keywords)}.", keywords)
    values = np.where(np.isin(values, list({*missing} - {0, 1})), np.nan, values)
    if (invalid := (values != 0) & (values != 1) & ~np.isnan(values)).any():
        raise InputError(column.format_error(invalid, "it must be 0 or 1."))
    return values


def group_indices(codes: np.ndarray) -> dict[int, np.ndarray]:
    """Map each code to the ascending indices at which it occurs."""
    order = np.argsort(codes, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
    return {int(codes[group[0]]): group for group in groups if len(group)}
