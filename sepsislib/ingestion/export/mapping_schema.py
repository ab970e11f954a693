"""The pydantic model of a mapping file. Errors never echo the input, which may be patient data given by mistake."""

import zoneinfo
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pandas as pd
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, InstanceOf, ValidationError, model_validator

from sepsislib.core.errors import InputError
from sepsislib.ingestion.export import names
from sepsislib.ingestion.report import ANOMALY_KINDS
from sepsislib.ingestion.vocabulary import MEANINGS, normalize_term

ENTRY_REQUIREMENT = "a standard name, followed by a `column`, a `unit` or both"
GLOBAL_SETTINGS = {"accept", "duplicates", "long_gaps", "repeated_urine", "label_shifted", "tables"}
TABLES_REQUIREMENT = "file names, relative to the export's directory"


def _to_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _to_entries(value: Any) -> list[Any]:
    if value is None or {} in _to_list(value):
        raise ValueError("empty entry")
    return [entry if isinstance(entry, dict) else {"column": entry} for entry in _to_list(value)]


def _to_tables(value: Any) -> dict[str, Any]:
    paths = list(value) if isinstance(value, dict) else _to_list(value or [])
    if any(not isinstance(path, str) or path.startswith(("/", "\\")) or Path(path).is_absolute() for path in paths):
        raise ValueError("not a relative path")
    return {path: (value[path] or {}) if isinstance(value, dict) else {} for path in paths}


def _check_date_format(value: str) -> str:
    with suppress(Exception):  # pandas raises several types, including `re.error`
        pd.to_datetime(["x"], format=value, errors="coerce")
        if "%d" in value or "%j" in value:
            return value
    raise ValueError("invalid date format")


def _check_timezone(value: str) -> str:
    if value not in zoneinfo.available_timezones():
        raise ValueError("unknown time zone")
    return value


def _define_setting(requirement: str) -> Any:
    """Return a field that may be omitted but not null. `requirement` completes "`key` must be ..." in errors."""
    return Field(None, description=requirement)


def _define_terms(vocabulary: str) -> Any:
    return _define_setting(f"terms, each with one of {', '.join(MEANINGS[vocabulary])}")


type OneOrMany[T] = Annotated[tuple[T, ...], BeforeValidator(_to_list)]
type Text = Annotated[str, BeforeValidator(str)]
type Terms[T] = dict[Annotated[Text, AfterValidator(normalize_term)], T]


class ColumnEntry(BaseModel, extra="forbid", hide_input_in_errors=True, defer_build=True):
    column: OneOrMany[Text] = ()
    unit: Text = _define_setting("a unit")


class TableSchema(BaseModel, extra="allow", hide_input_in_errors=True, defer_build=True):
    """Settings are fields. Every other key is a standard name with its column entries."""

    __pydantic_extra__: dict[str, Annotated[list[ColumnEntry], BeforeValidator(_to_entries)]]
    ignore: OneOrMany[Annotated[Text, AfterValidator(names.normalize_name)]] = ()
    missing: OneOrMany[InstanceOf[int] | InstanceOf[float]] = _define_setting("a list of numbers, such as [0, 999]")
    accept: OneOrMany[Literal[*ANOMALY_KINDS]] = _define_setting(f"a list from {', '.join(ANOMALY_KINDS)}")  # type: ignore[valid-type]
    label_shifted: Literal[True, False] = _define_setting("true or false")
    date_format: Annotated[Text, AfterValidator(_check_date_format)] = _define_setting('like "%d/%m/%Y %H:%M"')
    timezone: Annotated[Text, AfterValidator(_check_timezone)] = _define_setting("a name such as Europe/London or UTC")
    decimal: Literal[".", ","] = _define_setting('"." or ","')
    duplicates: Literal["mean"] = _define_setting("mean")
    long_gaps: Literal["cut"] = _define_setting("cut")
    encoding: Literal["utf-8", "utf-16", "latin-1", "cp1252"] = _define_setting("utf-8, utf-16, latin-1 or cp1252")
    open_orders: Literal["single_dose", "until_discharge"] = _define_setting("single_dose or until_discharge")
    repeated_urine: Literal["sum", "drop"] = _define_setting("sum or drop")
    statuses: Terms[Literal[*MEANINGS["statuses"]]] = _define_terms("statuses")  # type: ignore[valid-type]
    routes: Terms[Literal[*MEANINGS["routes"]]] = _define_terms("routes")  # type: ignore[valid-type]
    specimens: Terms[Literal[*MEANINGS["specimens"]]] = _define_terms("specimens")  # type: ignore[valid-type]
    qualifiers: Terms[Literal[*MEANINGS["qualifiers"]]] = _define_terms("qualifiers")  # type: ignore[valid-type]
    drugs: Terms[Literal[*MEANINGS["drugs"]]] = _define_terms("drugs")  # type: ignore[valid-type]
    tables: Any = None

    @property
    def settings(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in self.model_fields_set - {"tables", *self.entries}}

    @property
    def entries(self) -> dict[str, list[ColumnEntry]]:
        return self.__pydantic_extra__

    @model_validator(mode="after")
    def check_entries(self) -> Self:
        if type(self) is TableSchema and (misplaced := sorted(self.model_fields_set & GLOBAL_SETTINGS)):
            raise ValueError(f"`{misplaced[0]}` applies to the whole export. Move it to the top level.")
        for key, entries in self.entries.items():
            if names.normalize_name(key) not in names.load_spellings():
                hint = f" Did you mean {suggestion}?" if (suggestion := names.suggest_name(key)) else ""
                raise ValueError(f"`{key}` must be {ENTRY_REQUIREMENT}.{hint}")
            units = names.get_units(name := names.resolve_key(key))
            if units and any(entry.unit and not names.get_factor(name, entry.unit) for entry in entries):
                raise ValueError(f"the `unit` of `{key}` must be one of {', '.join(units)}.")
        return self


class MappingSchema(TableSchema):
    tables: Annotated[dict[str, TableSchema], BeforeValidator(_to_tables)] = Field({}, description=TABLES_REQUIREMENT)


def validate_mapping(content: Any, source_name: str) -> MappingSchema:
    """Validate parsed YAML. Raise InputError with the first invalid key and its requirement."""
    try:
        return MappingSchema.model_validate(content or {})
    except ValidationError as error:
        detail = error.errors(include_input=False)[0]
    location = detail["loc"]
    if len(location) > 1 and location[0] == "tables":
        source_name, location = f"{source_name}, table {location[1]}", location[2:]
    if location:
        field = MappingSchema.model_fields.get(str(location[0]))
        raise InputError(f"{source_name}: `{location[0]}` must be {field.description if field else ENTRY_REQUIREMENT}.")
    if detail["type"] == "value_error":
        raise InputError(f"{source_name}: {detail['ctx']['error']}")
    raise InputError(f"{source_name} must hold lines such as `Temp: {{column: temp_f, unit: F}}`.")
