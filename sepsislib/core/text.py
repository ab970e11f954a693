"""Text formatting for generated prose."""

from collections.abc import Iterable


def format_list(items: Iterable[str], conjunction: str = "and") -> str:
    """Join `items` as in "a, b and c"."""
    *leading, last = items
    return f"{', '.join(leading)} {conjunction} {last}" if leading else last
