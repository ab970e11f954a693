"""Built-in and site-defined subgroups for the validation page. Groups small enough to be identifying are pooled."""

import numpy as np
import pandas as pd

from sepsislib.cohort import Cohort
from sepsislib.core.errors import InputError
from sepsislib.ingestion.export import cells, names
from sepsislib.ingestion.export.files import ID_ROLES
from sepsislib.ingestion.export.layout import Field, Layout
from sepsislib.ingestion.outcomes import get_sites
from sepsislib.ingestion.pipeline import SourceReader
from sepsislib.metrics.subgroups import find_subgroups

MIN_GROUP_SIZE, MAX_GROUP_COUNT, MAX_NAME_LENGTH = 20, 12, 60
POOLED, NOT_RECORDED, MULTIPLE = "all others", "not recorded", "more than one"
PHI_ROLES = (*ID_ROLES, "born", "admitted", "discharged", "hospital_admitted", "time", "date", "known", "onset")
BUILTIN_GROUPS = {
    "Unit": ("medical ICU", "surgical ICU"),
    "Sex": ("female", "male"),
    "Age": ("under 50", "50 to 69", "70 or over"),
}

SubgroupColumns = dict[str, list[tuple[Layout, Field]]]
Grouping = tuple[str, pd.Series]  # title, and each patient's group name


def _pool_small_groups(groups: pd.Series) -> pd.Series:
    """Return `groups` as a categorical in display order, with the small ones merged into POOLED.

    A remainder under MIN_GROUP_SIZE would be derivable from the total, so it joins the largest group, which it
    distorts least. That group's name says so.
    """
    sizes = groups.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    group_count = min(int((sizes >= MIN_GROUP_SIZE).sum()), MAX_GROUP_COUNT)
    kept, remainder = sizes.index[:group_count], sizes.iloc[group_count:]
    display_names = {name: name if name in kept else POOLED for name in _sort_group_names(set(sizes.index))}
    if group_count and 0 < remainder.sum() < MIN_GROUP_SIZE:
        merged_name = f"{kept[0]} or {NOT_RECORDED if list(remainder.index) == [NOT_RECORDED] else 'other'}"
        display_names |= dict.fromkeys([kept[0], *remainder.index], merged_name)
    order = sorted(dict.fromkeys(display_names.values()), key=lambda name: name == POOLED)
    return groups.map(display_names).astype(pd.CategoricalDtype(order))


def _sort_group_names(present: set[str]) -> list[str]:
    builtin = [name for group_names in BUILTIN_GROUPS.values() for name in group_names]
    residual = [MULTIPLE, NOT_RECORDED, POOLED]
    return [name for name in [*builtin, *sorted(present - {*builtin, *residual}), *residual] if name in present]


def find_subgroup_columns(reader: SourceReader, headers: list[str]) -> SubgroupColumns:
    """Locate `headers` in the source's tables. This reads no rows, so an invalid --subgroup fails early."""
    columns: SubgroupColumns = {}
    for header in headers:
        if not reader.export:
            raise InputError(
                f"--subgroup {header} requires a table export, which {reader.source_name} is not. Omit it."
            )
        columns[header] = [
            (layout, Field(index, text, names.NameMatch(header)))
            for layout in reader.export.layouts
            for index, text in enumerate(layout.table.headers)
            if text
            and names.normalize_name(text) == names.normalize_name(header)
            and ("stay_id" in layout or "person_id" in layout)
        ]
        if not columns[header]:
            raise InputError(f"--subgroup: {reader.source_name} has no column {header}. Pass an existing column name.")
        meanings = [layout.table.mapping.resolve_name(field.header) for layout, field in columns[header]]
        if any(meaning and meaning.name in PHI_ROLES for meaning in meanings):
            raise InputError(f"--subgroup {header} contains ids or dates, which identify patients. Use another column.")
    return columns


def _map_stays_to_persons(reader: SourceReader) -> pd.DataFrame:
    assert reader.export
    statistics = reader.export.scan_result.attributes
    codes = np.nan_to_num(statistics.get_min("person_id"), nan=-1).astype(int)
    person_ids = np.array([*statistics.persons.texts, None], object)[codes]
    return pd.DataFrame({"stay_id": statistics.ids.texts, "person_id": person_ids}, dtype="str").dropna()


def _read_stay_values(reader: SourceReader, layout: Layout, field: Field) -> pd.DataFrame:
    """Return the distinct (stay_id, value) pairs of the column `field`."""
    key, pairs = "stay_id" if "stay_id" in layout else "person_id", []
    for sheet in layout.table.read_chunks():
        id_codes, ids = cells.factorize_text(layout.get_column(sheet, key))
        value_codes, values = cells.factorize_text(layout.peek_column(sheet, field))
        codes = pd.DataFrame({"id": id_codes, "value": value_codes}).drop_duplicates().to_numpy()
        pairs += [(cells.normalize_id(ids[i]), " ".join(values[j].split())) for i, j in codes]
    table = pd.DataFrame(pairs, columns=[key, "value"], dtype="str")
    return table if key == "stay_id" else table.merge(_map_stays_to_persons(reader), on=key)


def _build_custom_groups(
    reader: SourceReader, cohort: Cohort, header: str, fields: list[tuple[Layout, Field]]
) -> pd.Series:
    table = pd.concat([_read_stay_values(reader, *field) for field in fields], ignore_index=True)
    table["folded"] = table["value"].str.casefold()
    table = table[~table["folded"].isin(cells.MISSING - {"none"})]  # "none" can be a valid category
    display_names = table.groupby("folded")["value"].agg(lambda values: values.mode().iloc[0][:MAX_NAME_LENGTH])
    by_stay = table.groupby("stay_id")["folded"]
    groups = by_stay.first().map(display_names).astype("str").mask(by_stay.nunique() > 1, MULTIPLE)
    groups = _pool_small_groups(
        groups.reindex(cohort.patients["patient_id"]).fillna(NOT_RECORDED).reset_index(drop=True)
    )
    if groups.nunique() < 2 or groups.isin([POOLED, NOT_RECORDED, MULTIPLE]).all():
        raise InputError(
            f"--subgroup {header} does not divide the patients into groups of {MIN_GROUP_SIZE} or more. Use a "
            "categorical column that is constant within a stay: bin numeric values, and pass no identifier."
        )
    return groups


def build_groupings(reader: SourceReader, cohort: Cohort, columns: SubgroupColumns) -> list[Grouping]:
    """Return the built-in groupings and those of `columns`, omitting any with a single group."""
    members, groupings = find_subgroups(cohort), [("Hospital", _pool_small_groups(get_sites(cohort)))]
    for title, group_names in BUILTIN_GROUPS.items():
        groups = pd.Series(NOT_RECORDED, range(len(cohort)))
        for name in group_names:
            groups.iloc[members.get(name, [])] = name
        groupings.append((title, _pool_small_groups(groups)))
    groupings += [(header, _build_custom_groups(reader, cohort, header, fields)) for header, fields in columns.items()]
    return [(title, groups) for title, groups in groupings if groups.nunique() > 1]
