"""`sepsis check`: summarize a source, list all its errors, and draft a mapping."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from sepsislib.core.errors import InputError, TooFewCases
from sepsislib.ingestion.export import names
from sepsislib.ingestion.export.discovery import Data
from sepsislib.ingestion.export.files import ID_ROLES
from sepsislib.ingestion.export.mapping import MappingSource, load_mapping_content
from sepsislib.ingestion.export.names import QUANTITIES
from sepsislib.ingestion.export.reader import ExportReader
from sepsislib.ingestion.outcomes import NoOutcomeError, build_labeled_cohort
from sepsislib.ingestion.pipeline import SourceReader
from sepsislib.ingestion.report import format_count
from sepsislib.splits import require_cases

MAX_UNKNOWN_NAMES = 300  # limit on the unknown names searched for near matches
MAPPING_LINE = re.compile(r"`(\w+): ([^`]+)`")  # a mapping entry in an error message


@dataclass
class CheckResult:
    lines: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    known: dict[str, str] = field(default_factory=dict)  # source name -> variable
    unknown: dict[str, str | None] = field(default_factory=dict)  # unrecognized source name -> near match

    def __str__(self) -> str:
        matches = [f"{alias} may be {variable}" for alias, variable in self.unknown.items() if variable]
        numbered = [f"{number}. {error}" for number, error in enumerate(self.errors, 1)]
        verdict = [f"{format_count(len(numbered), 'problem')}:", *numbered] if numbered else ["No problems."]
        hints = [f"Near matches, not used: {'; '.join(matches)}."] if matches else []
        return "\n".join([*self.lines, *hints, *verdict])


def _describe_tables(export: ExportReader) -> Iterator[str]:
    for reader in export.readers:
        layout, meanings = reader.layout, dict[str, str]()
        for name, fields in layout.candidates.items():
            meanings |= {column.header: name for column in fields if column.position in layout.used_indices}
        meanings |= reader.value_reader.known_names
        names_used = [alias if alias == variable else f"{alias} as {variable}" for alias, variable in meanings.items()]
        yield f"{Path(reader.name).name}, {format_count(reader.row_count, 'row')}: {', '.join(names_used)}."


def _collect_names(export: ExportReader, result: CheckResult) -> None:
    headers = [
        field.header
        for layout in export.layouts
        for field in layout.list_unused_fields()
        if not layout.table.mapping.resolve_name(field.header)
    ]
    for text in list(dict.fromkeys([*headers, *export.count_unknown_names()]))[:MAX_UNKNOWN_NAMES]:
        match = names.suggest_name(text)
        result.unknown[text] = match if text in headers or match in QUANTITIES else None
    for reader in export.readers:
        result.known |= reader.value_reader.known_names


def _describe_usability(reader: SourceReader, onsets: Data | None) -> list[str]:
    """Run the whole pipeline, and describe which commands can use the data."""
    try:
        labeled = build_labeled_cohort(reader, onsets)
    except NoOutcomeError:
        return ["There is no outcome and no medication, so `predict` can use these data, and no other command."]
    try:
        require_cases(labeled.cohort)
    except TooFewCases as error:
        return [*labeled.format_summary(), str(error)]
    return labeled.format_summary()


def check_source(data: Data, mapping: MappingSource = None, onsets: Data | None = None) -> CheckResult:
    """Read all of `data`, continuing past each recoverable error."""
    result, usability, fatal_errors = CheckResult(), [], []
    reader = SourceReader(data, mapping, collect_errors=True)
    try:
        usability = _describe_usability(reader, onsets)
    except InputError as error:
        fatal_errors = [str(error)]
    result.errors = list(dict.fromkeys([*reader.report.errors.values(), *fatal_errors]))
    result.lines = reader.format_summary() if reader.stay_count else []
    if reader.export:
        result.lines[1:1] = _describe_tables(reader.export)
        _collect_names(reader.export, result)
    result.lines += [] if result.errors else usability
    return result


def _suggest_entries(result: CheckResult) -> dict[str, Any]:
    """Build mapping entries from the near matches and from the first remedy in each error message."""
    columns = defaultdict(list)
    for alias, variable in result.unknown.items():
        if variable:
            columns["patient_id" if variable in ID_ROLES and variable != "person_id" else variable].append(alias)
    # Mapping a column disables automatic matching, so the recognized names are listed too.
    entries: dict[str, Any] = {
        variable: {"column": [*(text for text, name in result.known.items() if name == variable), *aliases]}
        for variable, aliases in columns.items()
    }
    for error in result.errors:
        if (match := MAPPING_LINE.search(error)) and match[1] != "accept":
            key, value = match[1], match[2]
            if unit := re.fullmatch(r'\{unit: "?(.+?)"?\}', value):
                entries[key] = entries.get(key, {}) | {"unit": unit[1]}
            else:
                entries.setdefault(key, value)
    return entries


def draft_mapping(result: CheckResult, mapping: MappingSource = None) -> str:
    """Format `mapping` as YAML, with suggestions as comments, so that none applies until the user confirms it."""
    current, lines = dict(load_mapping_content(mapping) or {}), []
    for key, entry in _suggest_entries(result).items():
        if isinstance(entry, dict) and (existing := current.get(key)) is not None:
            entry = (existing if isinstance(existing, dict) else {"column": existing}) | entry
        if not isinstance(entry, str):
            entry = yaml.safe_dump(entry, default_flow_style=True, width=10**9, allow_unicode=True)
        suffix = "  # in place of the line above" if key in current else ""
        lines.append(f"# {key}: {' '.join(entry.splitlines())}{suffix}")
    unmatched = [f"#   {json.dumps(text)}" for text, match in result.unknown.items() if not match]
    sections = [
        [yaml.safe_dump(current, sort_keys=False, allow_unicode=True).rstrip()] if current else [],
        ["# These are guesses. Remove the # from each line that is right.", *lines] if lines else [],
        ["# These names are not read. To read one, add a line such as `HR: NAME`.", *unmatched] if unmatched else [],
    ]
    text = "\n\n".join("\n".join(section) for section in sections if section)
    return f"{text}\n" if text else "# No mapping is needed.\n"


def check_draft_path(path: Path) -> None:
    """Reject an existing `path`, because a mapping is written by hand and must never be overwritten."""
    if path.exists() or path.is_symlink():
        raise InputError(f"{path} already exists and is never overwritten. Pass a new path to --draft-mapping.")
    if path.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"--draft-mapping {path} is not a YAML file name. Use the extension .yaml.")
