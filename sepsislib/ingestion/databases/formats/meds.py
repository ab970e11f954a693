"""The Medical Event Data Standard (MEDS). Its codes are the data set's own, so each is resolved to an item."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from sepsislib.ingestion.databases.formats.reader import (
    STAY_ROLES,
    Files,
    StandardFormat,
    count_codes,
    report_unread_codes,
)
from sepsislib.ingestion.databases.formats.terms import get_mapped_cultures
from sepsislib.ingestion.databases.formats.units import BLOOD_GASES
from sepsislib.ingestion.databases.reader import LabelSupport, read_csv_resource
from sepsislib.ingestion.databases.tables import Table, create_empty_table, load_file
from sepsislib.ingestion.events import EVENT_VARIABLES
from sepsislib.ingestion.export import names
from sepsislib.ingestion.export.mapping import Mapping
from sepsislib.ingestion.report import IngestionReport

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

DATA = Table(
    "data",
    """subject_id:id time:time code:text numeric_value:number text_value:text? unit:text? route:text? poe_id:key?
    order_id:key?""",
    "code",
)
CODES = Table("codes", "code:text parent_codes:text?", if_absent="no code has a LOINC parent")
MIMIC_CODE = re.compile(r"(LAB|SUBJECT_FLUID_OUTPUT|INFUSION_START|INFUSION_END)//(\d+)(//.*)?")
MIMIC_SOURCES = {"LAB": ("CHARTEVENTS", "LABEVENTS"), "SUBJECT_FLUID_OUTPUT": ("OUTPUTEVENTS",)}
LOINC_CODE = re.compile(r"LOINC/+(\d+-\d)")


class Item(NamedTuple):
    variable: str  # or one of STAY_ROLES, which meds.sql tells by their lower case
    unit: str | None = None
    sign: int = 1  # 0 for the end of an infusion
    needs_specimen: bool = False  # a blood gas that is arterial only if the specimen item says so
    specimen: str | None = None  # of a culture


class CodeResolver:
    """Resolve a code by the first of: the mapping, a conventional name, a MIMIC item id, and a LOINC parent."""

    def __init__(self, mapping: Mapping, parents: dict[str, str], is_mimic: bool):
        self.mapping, self.parents, self.cultures = mapping, parents, get_mapped_cultures(mapping)
        roles = read_csv_resource("formats/meds_items.csv")
        self.roles = [(re.compile(row.pattern), row.variable) for row in roles.itertuples()]
        mimic_items = read_csv_resource("mimic_items.csv").itertuples() if is_mimic else ()
        self.mimic_items = {(row.source, str(row.item)): row for row in mimic_items}

    def _resolve_mimic_item(self, prefix: str, item_id: str, unit: str | None) -> Item | None:
        for source in MIMIC_SOURCES.get(prefix, ("INPUTEVENTS",)):
            if row := self.mimic_items.get((source, item_id)):
                sign = 0 if prefix == "INFUSION_END" else -1 if row.multiply < 0 else 1
                return Item(row.variable, unit or row.unit, sign, row.variable in BLOOD_GASES)
        return None

    def _resolve_loinc(self, code: str, unit: str | None) -> Item | None:
        matches = map(names.load_loinc_codes().get, LOINC_CODE.findall(f"{code} {self.parents.get(code)}"))
        meanings = {(match.name, match.unit) if match else ("", None) for match in matches}
        if len(meanings) != 1:
            return None
        [(variable, loinc_unit)] = meanings
        return Item(variable, unit or loinc_unit) if variable in EVENT_VARIABLES.categories else None

    def resolve_code(self, code: str) -> Item | None:
        normalized, parts = names.normalize_name(code), code.split("//", 2)
        unit = parts[2] if len(parts) == 3 and parts[2] != "UNK" else None  # as in LAB//50813//mmol/L
        if normalized in self.mapping.ignore:
            return None
        if (mapped := self.mapping.names.get(normalized)) and mapped.name in (
            *EVENT_VARIABLES.categories,
            *STAY_ROLES,
        ):
            return Item(mapped.name, mapped.unit or unit)
        if normalized in self.cultures:
            return Item("Culture", specimen=self.cultures[normalized])
        if role := next((role for pattern, role in self.roles if pattern.fullmatch(code)), None):
            return Item(role)
        # MIMIC's LOINC parents are not used: they give "Required O2" as FiO2, and no specimen for a blood gas.
        if self.mimic_items and (match := MIMIC_CODE.fullmatch(code)):
            return self._resolve_mimic_item(match[1], match[2], unit)
        return self._resolve_loinc(code, unit)


class MedsFormat(StandardFormat):
    antibiotic_remedy = "Name the codes of doses with a line such as `Antibiotic: [CODE]` in the --mapping file."
    icu_remedy = (
        "An ICU stay runs from a code ICU_ADMISSION to a code ICU_DISCHARGE. To name your own codes, add lines such as "
        "`admitted: [ICU_IN]` and `discharged: [ICU_OUT]` to the --mapping file."
    )

    def find_tables(self, directory: Path) -> list[Table]:
        """Require a directory of shards, since a single data.csv with these columns is an export."""
        return super().find_tables(directory) if (directory / DATA.name).is_dir() else []

    def describe_label_support(self, directory: Path, mapping: Mapping) -> LabelSupport:
        if "blood" in get_mapped_cultures(mapping).values():
            return LabelSupport("challenge")
        reason = "MEDS has no code for them. Add a line such as `specimens: {CODE: blood}` to the --mapping file."
        return LabelSupport("antibiotics", missing_cultures=reason)

    def _build_items(
        self, connection: DuckDBPyConnection, directory: Path, files: Files, mapping: Mapping, report: IngestionReport
    ) -> pd.DataFrame:
        create_empty_table(connection, CODES)
        for path in files.get(CODES, ()):
            load_file(connection, CODES, path, [], False)
        parents = dict(connection.sql("FROM all_codes WHERE contains(parent_codes, 'LOINC')").fetchall())
        connection.execute("DROP TABLE all_codes")
        metadata = directory / "metadata" / "dataset.json"
        is_mimic = metadata.is_file() and re.search(rb'(?i)"dataset_name"\s*:\s*"[^"]*mimic', metadata.read_bytes())
        resolver, row_counts = CodeResolver(mapping, parents, bool(is_mimic)), count_codes(connection, files)
        items = {code: item for code in sorted(row_counts) if (item := resolver.resolve_code(code.strip()))}
        report_unread_codes(row_counts, items, report)
        return pd.DataFrame([(code, *item) for code, item in items.items()], columns=["item", *Item._fields])


MEDS = MedsFormat(
    "MEDS", (DATA, CODES), scripts=("formats/meds.sql", "formats/standard.sql"), item_file="formats/meds_items.csv"
)
