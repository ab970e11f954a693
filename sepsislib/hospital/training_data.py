"""Read and join the labeled sources of `sepsis train`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from sepsislib.cohort import Cohort, join
from sepsislib.core.errors import InputError
from sepsislib.hospital.model_inputs import ModelInputReader
from sepsislib.hospital.provenance import MAX_TRAINING_OVERLAP
from sepsislib.ingestion.export.discovery import Data
from sepsislib.ingestion.export.mapping import MappingSource
from sepsislib.ingestion.outcomes import build_labeled_cohort
from sepsislib.models.extra_inputs import EXTRA_INPUTS
from sepsislib.models.membership import build_membership_filter, estimate_overlap


class TrainingData(NamedTuple):
    cohort: Cohort  # `patients` also has `source`, an index into `readers`
    readers: list[ModelInputReader]


def parse_extra_inputs(names: Sequence[str]) -> list[str]:
    """Return `names` as keys of EXTRA_INPUTS, in its order and ignoring case."""
    requested = {name.lower() for name in ([names] if isinstance(names, str) else names)}
    if unknown := requested - {name.lower() for name in EXTRA_INPUTS}:
        raise InputError(f"--inputs {min(unknown)} is unknown. Use any of {', '.join(EXTRA_INPUTS)}.")
    return [name for name in EXTRA_INPUTS if name.lower() in requested]


def _list_per_source(value: Any, source_count: int, option: str, is_shareable: bool) -> list[Any]:
    values = value if isinstance(value, list) else [value]
    if len(values) == source_count:
        return values
    if len(values) == 1 and (is_shareable or values[0] is None):
        return values * source_count
    raise InputError(
        f"{option} has {len(values)} values for {source_count} sources. Give one for each source, in the same order, "
        "with - (None in Python) for a source that needs none."
    )


def _check_disjoint(cohorts: list[Cohort], readers: list[ModelInputReader]) -> None:
    """Raise InputError if two sources share stays, which would then be on both sides of a split."""
    for index, cohort in enumerate(cohorts[:-1]):
        record = {"patients_seen": build_membership_filter(cohort)}
        for other, reader in zip(cohorts[index + 1 :], readers[index + 1 :], strict=True):
            if (overlap := estimate_overlap(record, other) or 0) > MAX_TRAINING_OVERLAP:
                raise InputError(
                    f"About {overlap:.0%} of the stays of {reader.source_name} are also in "
                    f"{readers[index].source_name}. Pass each patient in one source only."
                )


def read_training_data(
    data: Data | list[Data],
    mapping: MappingSource | list[MappingSource],
    onsets: Data | None | list[Data | None],
    extra_inputs: list[str],
    note: Callable[[str], None],
) -> TrainingData:
    sources = data if isinstance(data, list) else [data]
    if not sources:
        raise InputError("`data` is an empty list. Pass at least one source.")
    mappings = _list_per_source(mapping, len(sources), "--mapping", is_shareable=True)
    # A patient who is absent from an onset table is a control, so one table cannot serve two sources.
    onset_tables = _list_per_source(onsets, len(sources), "--onsets", is_shareable=False)
    readers = [ModelInputReader(*arguments, extra_inputs) for arguments in zip(sources, mappings, strict=True)]
    cohorts = []
    for index, (reader, onset_table) in enumerate(zip(readers, onset_tables, strict=True)):
        # Only wide tables show in their headers which extra inputs they have.
        is_wide = reader.export and not any(layout.is_long for layout in reader.export.layouts)
        reader.reads_all_variables |= reader.has_treatments or not is_wide
        labeled = build_labeled_cohort(reader, onset_table)
        lines = [f"Source {index + 1}, {reader.source_name}:"] * (len(sources) > 1)
        lines += [*reader.format_summary(), *labeled.format_summary()]
        if unused := [name for name in reader.list_available_inputs() if name not in extra_inputs]:
            lines.append(f"Recorded but not used: {', '.join(unused)}. To use them, add --inputs {' '.join(unused)}.")
        for line in lines:
            note(line)
        patients = labeled.cohort.patients[["patient_id", "hospital"]]
        patients = patients.assign(hospital=f"{index} " + patients["hospital"], source=index)
        cohorts.append(replace(labeled.cohort, patients=patients))
    _check_disjoint(cohorts, readers)
    return TrainingData(join(cohorts), readers)
