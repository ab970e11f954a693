"""Look up the column names, LOINC codes and units listed in names.csv, loinc.csv and units.csv."""

import csv
import difflib
import re
import unicodedata
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from sepsislib.ingestion.events import EVENT_VARIABLES
from sepsislib.ingestion.vocabulary import classify_term
from sepsislib.variables import CONTEXT, VARIABLES

QUANTITIES = {*EVENT_VARIABLES.categories, *CONTEXT, "BP"}
# These may be numbers, in a unit of time.
TIME_ROLES = ("ICULOS", "hour", "time", "known", "stopped", "onset", "admitted", "discharged", "hospital_admitted")
FILLER_WORDS = {"setting", "value", "level", "result", "reading", "measurement", "count"}


class NameMatch(NamedTuple):
    name: str
    unit: str | None = None
    rank: int = 0  # among columns with the same role, the lowest rank wins
    qualifiers: tuple[str, ...] = ()  # bracketed text that is no unit, as in "Glucose (urine)"


def _read_csv(file: str) -> list[dict[str, str]]:
    with Path(__file__).with_name(file).open(encoding="utf-8", newline="") as lines:
        return list(csv.DictReader(lines))


def normalize_name(name: Any) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", str(name))).casefold()


@cache
def load_spellings() -> dict[str, NameMatch]:
    lookup = {normalize_name(text): NameMatch(name) for name in VARIABLES for text in (name, VARIABLES[name].words)}
    for row in _read_csv("names.csv"):
        for text in [row["name"], *row["spellings"].split(";")]:
            if text:
                lookup.setdefault(normalize_name(text), NameMatch(row["name"], None, int(row["rank"])))
    return lookup


@cache
def load_loinc_codes() -> dict[str, NameMatch]:
    return {row["code"]: NameMatch(row["name"], row["unit"] or None, 1) for row in _read_csv("loinc.csv")}


@lru_cache(4096)
def normalize_unit(unit: str) -> str:
    """Return one canonical spelling for a unit's UCUM and free-text forms."""
    unit = re.sub(r"10([³⁶⁹])", r"10^\1", unit)
    unit = unicodedata.normalize("NFKC", unit.replace("º", "°")).casefold().replace("μ", "u")
    unit = re.sub(r"\{[^}]*\}|[\s\[\]°]", "", unit) or "1"  # UCUM's braces hold a comment
    unit = re.sub(r"^deg(rees?)?\.?|^[x×*]", "", unit)
    return re.sub(r"mc(?=[gl]|mol)", "u", re.sub(r"^10(\*\*?|e)", "10^", unit))


@cache
def _load_units() -> dict[str, dict[str, tuple[str, float]]]:
    """Map each variable and unit spelling to the unit's name and conversion factor."""
    lookup: dict[str, dict[str, tuple[str, float]]] = {}
    for row in _read_csv("units.csv"):
        entry = (row["unit"], float(row["multiply"]) / float(row["divide"]))
        for name in row["names"].split():
            texts = filter(None, [row["unit"], *row["spellings"].split(";")])
            lookup.setdefault(name, {}).update(dict.fromkeys(map(normalize_unit, texts), entry))
    return lookup | dict.fromkeys(TIME_ROLES, lookup["time"])


def get_units(name: str) -> dict[str, float]:
    return dict(_load_units().get(name, {}).values())


def get_factor(name: str, unit: str) -> float | None:
    return _load_units().get(name, {}).get(normalize_unit(unit), (None, None))[1]


def is_known_unit(unit: str) -> bool:
    """Return whether `unit` is valid for any variable."""
    return any(normalize_unit(unit) in units for units in _load_units().values())


def split_unit_suffix(text: str, name: str) -> tuple[str, str] | None:
    """Split a header such as `crea_umol_l` into its prefix and a valid unit of `name`."""
    for separator in re.finditer(r"[\s_,]+", text):
        suffix = normalize_name(text[separator.end() :])
        # HR_min is a minimum, and FiO2_1 a first reading.
        if suffix.isdigit() or (suffix == "min" and name not in TIME_ROLES):
            continue
        for spelling, (unit, _) in _load_units().get(name, {}).items():
            if suffix and normalize_name(spelling) == suffix:
                return text[: separator.start()], unit
    return None


def split_brackets(text: str) -> tuple[str, str | None]:
    bracketed = re.fullmatch(r"(.+?)\s*[(\[](.+)[)\]]\s*", text)
    return (bracketed[1], bracketed[2]) if bracketed else (text, None)


def extract_unit(text: str, name: str) -> str | None:
    """Return the unit of `name` that the header `text` gives, in brackets or as a word."""
    bracketed = split_brackets(text)[1]
    if bracketed and get_factor(name, bracketed):
        return bracketed
    if name in TIME_ROLES and (word := re.search(r"minute|second|hour|days", text, re.IGNORECASE)):
        return word[0]
    split = split_unit_suffix(text, name)
    return split[1] if split else None


def parse_brackets(text: str, match: NameMatch) -> NameMatch:
    """Add to `match` the unit and the qualifiers in the brackets of `text`, as in "Temp (oral, F)"."""
    bracketed = split_brackets(text)[1]
    if not bracketed or match.name in TIME_ROLES or is_known_unit(bracketed):
        return match._replace(unit=extract_unit(text, match.name) or bracketed or match.unit)
    parts = [part.strip() for part in re.split(r"[,;]|[)\]]\s*[(\[]", bracketed)]
    unit = next(filter(is_known_unit, parts), match.unit)
    synonyms = [part for part in parts if load_spellings().get(normalize_name(part), ("",))[0] == match.name]
    return match._replace(unit=unit, qualifiers=tuple(part for part in parts if part not in (unit, *synonyms)))


@lru_cache(4096)
def lookup_name(text: str) -> NameMatch | None:
    """Resolve a header or a long-format variable name by exact match, or return None."""
    text = text.strip()
    prefix = split_brackets(text)[0]
    if loinc := load_loinc_codes().get(re.sub(r"(?i)^(loinc\W*|https?://loinc.org\W)", "", prefix)):
        return loinc._replace(unit=extract_unit(text, loinc.name) or loinc.unit)
    if match := load_spellings().get(normalize_name(prefix)):
        return parse_brackets(text, match)
    for separator in re.finditer(r"[\s_,]+", prefix):
        head, tail = prefix[: separator.start()], prefix[separator.end() :]
        for name, qualifier in ((head, tail), (tail, head)):
            match = load_spellings().get(normalize_name(name))
            if match and name is head and (split := split_unit_suffix(f" {tail}", match.name)) and not split[0]:
                return parse_brackets(text, NameMatch(match.name, split[1], match.rank + 1))
            if match and match.name in QUANTITIES and classify_term("qualifiers", qualifier, match.name) == "same":
                return parse_brackets(text, match._replace(rank=match.rank + 1))
    return None


def resolve_key(key: str) -> str:
    """Return the standard name of a mapping key. Raise KeyError if it has none."""
    name = load_spellings()[normalize_name(key)].name
    return "stay_id" if name in ("patient_id", "id") else name


def suggest_name(text: str) -> str | None:
    """Return a standard name that resembles `text`. It is only a suggestion and is never applied."""
    prefix, spellings = split_brackets(text)[0], load_spellings()
    words = [normalize_name(word) for word in re.split(r"[\W_]+|(?<=[a-z])(?=[A-Z])", prefix)]
    # One letter distinguishes abbreviations (PT, PTT) and related tests (troponin T), so those are never corrected.
    is_spelled_out = len(key := normalize_name(prefix)) > 4 and all(len(word) != 1 for word in words)
    candidates = [spelling for spelling in spellings if len(spelling) > 4 and abs(len(spelling) - len(key)) < 2]
    similar = difflib.get_close_matches(key, candidates, 1, 0.76) if is_spelled_out else []
    if classify_term("qualifiers", text.replace("_", " "), "PaO2") == "different":
        similar, words = [], [*words, "different"]
    for name in (spellings[word].name for word in [*similar, *words] if len(word) > 1 and word in spellings):
        if similar or name not in QUANTITIES or len(set(words) - FILLER_WORDS) == 1:
            return name
    return None
