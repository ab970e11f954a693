"""Parse glossary.md and match its terms in text."""

import re
from functools import cache
from importlib import resources
from typing import NamedTuple

from sepsislib.reporting.site.anchors import make_anchor


class Term(NamedTuple):
    anchor: str
    definition: str


def read_glossary() -> str:
    return resources.files(__package__).joinpath("glossary.md").read_text(encoding="utf-8")


@cache
def parse_terms() -> dict[str, Term]:
    """Return the terms by name. A heading is a comma-separated list of one term's names."""
    entries = re.findall(r"^## (.+)\n\n((?:.+\n)+)", read_glossary(), flags=re.MULTILINE)
    return {
        name: Term(make_anchor(heading), " ".join(definition.replace("*", "").split()))
        for heading, definition in entries
        for name in heading.split(", ")
    }


@cache
def compile_term_pattern() -> re.Pattern[str]:
    """Return a pattern that matches a term (group 1) or its plural.

    Only the first letter is case-insensitive, so "news" does not match NEWS.
    """
    names = sorted(parse_terms(), key=len, reverse=True)
    pattern = "|".join(f"[{name[0].upper()}{name[0].lower()}]{re.escape(name[1:])}" for name in names)
    return re.compile(rf"(?<![\w-])({pattern.replace(r'\ ', r'\s')})s?(?![\w-])")


def get_term(text: str) -> Term:
    """Look up `text`, which is group 1 of a match of `compile_term_pattern()`."""
    name = " ".join(text.split())
    return parse_terms().get(name) or parse_terms()[name[0].swapcase() + name[1:]]
