"""Resolve the unit of each item's rows to a conversion. An unknown or ambiguous unit is never assumed."""

import re
from typing import TYPE_CHECKING

import pandas as pd

from sepsislib.ingestion.databases.formats.validation import Validator, format_mapping_line
from sepsislib.ingestion.export import names
from sepsislib.ingestion.export.mapping import Mapping
from sepsislib.variables import LABS, PRESSORS

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

# In their other unit these values are impossible, or FiO2 is a fraction, which `convert_unit` detects.
PERCENTAGES = ("O2Sat", "SaO2", "Hct", "FiO2")
BLOOD_GASES = ("pH", "PaCO2", "PaO2", "SaO2", "BaseExcess")
# Hours until a result with no stored time is known, as for MIMIC-III.
RESULT_DELAYS = dict.fromkeys(LABS, 1.0) | dict.fromkeys(BLOOD_GASES, 0.25) | {"FiO2": 0.0}
MICROGRAMS = {"ng": 1e-3, "ug": 1.0, "mg": 1e3}
NO_UNIT, IGNORED = "no unit", "ignored by the mapping"


def _get_factor(variable: str, unit: str) -> float | None:
    """Return the factor to the standard unit. A vasopressor's rate that is not per kilogram converts to µg/min."""
    rate = re.fullmatch(r"([num]g)(/kg)?/(min|minute|h|hr|hour)", names.normalize_unit(unit))
    if variable in PRESSORS and rate:
        return MICROGRAMS[rate[1]] / (60 if rate[3].startswith("h") else 1)
    return names.get_factor(variable, unit)


def _resolve_unit(variable: str, row_unit: str, item_unit: str, mapping: Mapping) -> tuple[str, str | None]:
    """Return the unit of the rows, and the reason for excluding them or None."""
    stated_unit = row_unit or item_unit
    if stated_unit and names.normalize_name(stated_unit) in mapping.ignore:
        return "", IGNORED
    factors = set(names.get_units(variable).values())
    if not factors or (stated_unit and _get_factor(variable, stated_unit)):
        return stated_unit, None
    if variable in mapping.units:
        return mapping.units[variable], None
    if stated_unit:
        return stated_unit, "an unknown unit"
    if variable in PERCENTAGES:
        return "%", None
    return "", None if len(factors) == 1 and variable not in PRESSORS else NO_UNIT


def _report_units(conversions: pd.DataFrame, validator: Validator) -> None:
    totals = conversions.groupby("variable")["value_count"].sum()
    for (variable, problem, unit), count in (
        conversions.groupby(["variable", "problem", "unit"])["value_count"].sum().items()
    ):
        units = ", ".join(names.get_units(variable))
        remedy = f"add `{variable}: {{unit: UNIT}}` to the --mapping file, where UNIT is one of {units}"
        description = f"{count:,} of {totals[variable]:,} values of {variable}"
        if problem == NO_UNIT and 2 * count > totals[variable]:
            validator.report_error(f"{description} have no unit. To read them, {remedy}.")
        elif problem == NO_UNIT and count:
            validator.report.notes.append(f"{description} have no unit and are left out. To read them, {remedy}.")
        elif problem != IGNORED and count:
            validator.report_error(
                f'{description} have the unknown unit "{unit}". To leave them out, add '
                f"{format_mapping_line('ignore', unit)} to the --mapping file. To read them, {remedy}."
            )


def create_conversions(connection: DuckDBPyConnection, rows: pd.DataFrame, validator: Validator) -> None:
    """Create `conversions` from `rows`: item, row_unit, value_count, and the item's variable, unit and sign."""
    records = []
    for row in rows.fillna("").to_dict("records"):
        variable = row["variable"]
        unit, problem = _resolve_unit(variable, row["row_unit"], row["unit"], validator.mapping)
        factor = _get_factor(variable, unit) or 1.0
        records.append(
            (
                *(row["item"], row["row_unit"], variable, unit, problem, row["value_count"]),
                -32.0 if variable == "Temp" and factor != 1 else 0.0,
                factor * float(row.get("sign") or 1),
                RESULT_DELAYS.get(variable, 0.0),
                variable in PRESSORS and "kg" not in unit.lower(),
            )
        )
    columns = [
        "item",
        "row_unit",
        "variable",
        "unit",
        "problem",
        "value_count",
        "add",
        "multiply",
        "delay",
        "needs_weight",
    ]
    conversions = pd.DataFrame(records, columns=columns)
    _report_units(conversions, validator)
    connection.register("conversion_table", conversions)
    connection.execute("INSERT INTO conversions BY NAME SELECT * EXCLUDE (unit, value_count) FROM conversion_table")
