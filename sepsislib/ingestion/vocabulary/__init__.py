"""Classify drugs, routes, specimens, statuses and qualifiers for every source.

Each CSV file in this package is an allow-list: ordered, case-insensitive patterns, of which the first match applies.
A row with a `scope` applies only to those variables or kinds of table.
"""

import csv
import re
import unicodedata
from functools import cache, lru_cache
from importlib import resources

import numpy as np
import pandas as pd

from sepsislib.variables import LABS

# The value of an "Antibiotic" or a "Culture" event.
INTRAVENOUS = BLOOD = 1.0
OTHER = 0.0
ROUTE_VALUES = {"intravenous": INTRAVENOUS, "other": OTHER}
SPECIMEN_VALUES = {"blood": BLOOD, "other": OTHER}
BLOOD_TESTS = (*LABS, "PaO2")
# The meanings that a mapping file may give to a term, by vocabulary.
MEANINGS = {
    "statuses": ("given", "valid", "stopped", "void"),
    "routes": ("intravenous", "other", "local"),
    "specimens": ("blood", "other", "none"),
    "qualifiers": ("same", "different"),
    "drugs": ("antibiotic", "none"),
}


@cache
def _load_patterns(vocabulary: str) -> list[tuple[re.Pattern[str], str, set[str]]]:
    lines = resources.files(__package__).joinpath(f"{vocabulary}.csv").read_text(encoding="utf-8").splitlines()
    return [
        (re.compile(row["pattern"], re.IGNORECASE), row["meaning"], set(row.get("scope", "").split()))
        for row in csv.DictReader(lines)
    ]


def normalize_term(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")


@lru_cache(4096)
def classify_term(vocabulary: str, text: str, scope: str = "") -> str | None:
    """Return the meaning of `text` in the file `vocabulary`.csv, or None if it is unknown."""
    scopes = {scope, "laboratory"} if scope in BLOOD_TESTS else {scope}
    text = normalize_term(text)
    for pattern, meaning, row_scopes in _load_patterns(vocabulary):
        if (not row_scopes or scopes & row_scopes) and pattern.search(text):
            return meaning
    if vocabulary == "qualifiers" and scope in BLOOD_TESTS and classify_term("specimens", text) in ("other", "none"):
        return "different"
    return None


def infer_route(drug: str) -> str | None:
    """Return the route that the name `drug` implies, as "Ciprofloxacin IV" or an injection-only drug does."""
    return classify_term("routes", drug) or ("intravenous" if classify_term("drugs", drug) == "injected" else None)


def classify_antibiotic(drug: str, route: str) -> float | None:
    """Return INTRAVENOUS or OTHER for a systemic antibiotic, and None for any other drug. An unknown route is OTHER."""
    if classify_term("drugs", drug) not in ("antibiotic", "injected"):
        return None
    return ROUTE_VALUES.get(classify_term("routes", route) or infer_route(drug) or "other")


def classify_culture(specimen: str) -> float | None:
    """Return BLOOD or OTHER for a diagnostic culture, and None for a screen or serology. An unknown one is OTHER."""
    return SPECIMEN_VALUES.get(classify_term("specimens", specimen) or ("other" if specimen.strip() else "none"))


def classify_antibiotics(drugs: pd.Series, routes: pd.Series) -> np.ndarray:
    """Apply `classify_antibiotic` to each row, with NaN for None."""
    classify = cache(classify_antibiotic)
    return np.array([classify(*row) for row in zip(_to_strings(drugs), _to_strings(routes), strict=True)], float)


def classify_cultures(specimens: pd.Series) -> np.ndarray:
    """Apply `classify_culture` to each row, with NaN for None."""
    return np.array(list(map(cache(classify_culture), _to_strings(specimens))), float)


def _to_strings(column: pd.Series) -> list[str]:
    return column.astype("str").fillna("").tolist()
