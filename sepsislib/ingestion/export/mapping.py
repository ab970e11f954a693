"""A site's mapping of its tables, columns and names to standard names. It always overrides inference."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from sepsislib.core.errors import InputError
from sepsislib.ingestion import vocabulary
from sepsislib.ingestion.export import names
from sepsislib.ingestion.export.names import QUANTITIES, NameMatch, normalize_name

type MappingSource = str | Path | dict[str, Any] | None

MAPPED_RANK = -1  # the rank of a name that the mapping gives
FILE_ID = "name of the file"  # the id column of a source that has one file per stay
# Mapping one role of a group disables inference for the whole group.
EXCLUSIVE_ROLES = ({"ICULOS", "hour", "time"}, {"stay_id", "id"})


@dataclass
class Mapping:
    names: dict[str, NameMatch] = field(default_factory=dict)  # by normalized source name
    units: dict[str, str] = field(default_factory=dict)
    terms: dict[tuple[str, str], str] = field(default_factory=dict)  # meanings, by vocabulary and normalized term
    explicit_only: frozenset[str] = frozenset()  # roles that only the mapping may assign
    ignore: tuple[str, ...] = ()
    missing: tuple[float, ...] = ()
    accept: tuple[str, ...] = ()
    label_shifted: bool | None = None
    date_format: str | None = None
    timezone: str | None = None
    decimal: str | None = None
    duplicates: str | None = None
    long_gaps: str | None = None
    open_orders: str | None = None
    repeated_urine: str | None = None
    encoding: str = "utf-8"
    tables: dict[str, Mapping] = field(default_factory=dict)  # by file name or pattern

    def classify_term(self, table: str, text: str, scope: str = "") -> str | None:
        return self.terms.get((table, vocabulary.normalize_term(text))) or vocabulary.classify_term(table, text, scope)

    def resolve_name(self, text: str) -> NameMatch | None:
        """Resolve a header or variable name, or return None. Any `qualifiers` in the result are unknown."""
        if normalize_name(text) in self.ignore:
            return None
        if mapped := self.names.get(normalize_name(text)):
            return mapped._replace(unit=mapped.unit or names.extract_unit(text, mapped.name))
        mapped = self.names.get(normalize_name(names.split_brackets(text)[0]))
        match = names.parse_brackets(text, mapped) if mapped else names.lookup_name(text)
        if match is None or not mapped and match.name in self.explicit_only:
            return None
        qualifiers = match.qualifiers if match.name in QUANTITIES else ()
        meanings = {part: self.classify_term("qualifiers", part, match.name) for part in qualifiers}
        unknown = tuple(part for part in qualifiers if not meanings[part])
        return None if "different" in meanings.values() else match._replace(qualifiers=unknown)

    def derive_table_mapping(self) -> Mapping:
        """Return a copy that may infer id and time columns, whose names differ between tables."""
        return replace(self, explicit_only=self.explicit_only & QUANTITIES, tables={})


def _merge_section(base: Mapping, settings: dict[str, Any], entries: dict[str, list[Any]]) -> Mapping:
    """Return `base` overridden by one validated section: the top level, or an entry of `tables`."""
    columns, units, explicit = {}, dict(base.units), frozenset[str]()
    for key, group in entries.items():
        name = names.resolve_key(key)
        for entry in group:
            if entry.unit and len(group) == 1:
                units[name] = entry.unit
            for column in entry.column:
                columns[normalize_name(column)] = NameMatch(name, entry.unit if len(group) > 1 else None, MAPPED_RANK)
                explicit |= next((roles for roles in EXCLUSIVE_ROLES if name in roles), {name})
    inherited = {text: meaning for text, meaning in base.names.items() if meaning.name not in explicit}
    settings["ignore"] = tuple({*base.ignore, *settings.get("ignore", ())})
    terms = {(key, text): meaning for key in vocabulary.MEANINGS for text, meaning in settings.pop(key, {}).items()}
    settings["terms"] = base.terms | terms
    explicit |= base.explicit_only
    return replace(base, **settings, names=inherited | columns, units=units, explicit_only=explicit)


def load_mapping_content(source: MappingSource) -> Any:
    if source is None or isinstance(source, dict):
        return source
    import yaml  # deferred, to keep the start-up of `predict` short

    try:
        text = Path(source).read_bytes()
        content, root = yaml.safe_load(text), yaml.compose(text, yaml.SafeLoader)
    except (OSError, yaml.YAMLError) as error:
        # YAML's own message quotes the line, which is a patient's row if the wrong file was given.
        mark = getattr(error, "problem_mark", None)
        cause = f"Line {mark.line + 1} is not valid YAML" if mark else getattr(error, "strerror", "It is not text")
        raise InputError(f"{source} cannot be read as a mapping. {cause}.") from None
    keys = [key.value for key, _ in root.value] if isinstance(root, yaml.MappingNode) else []
    if repeated := [key for index, key in enumerate(keys) if key in keys[:index]]:
        raise InputError(f"{source} has two lines for `{repeated[0]}`. Make them one, as in `HR: [pulse, ecg_rate]`.")
    return content


def read_mapping(source: MappingSource) -> Mapping:
    """Load and validate a YAML or JSON file, or a dict of the same shape."""
    if source is None:
        return Mapping()
    from sepsislib.ingestion.export.mapping_schema import validate_mapping  # deferred: pydantic is slow to import

    schema = validate_mapping(load_mapping_content(source), "The mapping" if isinstance(source, dict) else str(source))
    mapping = _merge_section(Mapping(), schema.settings, schema.entries)
    base = mapping.derive_table_mapping()
    tables = {name: _merge_section(base, table.settings, table.entries) for name, table in schema.tables.items()}
    return replace(mapping, tables=tables)
