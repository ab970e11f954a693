"""Load the sources that `--data`, `--events` and `--external` name, through a Parquet cache."""

import hashlib
import json
import os
import re
import zlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sepsislib.cohort import Cohort, compute_offsets
from sepsislib.core.code_version import compute_code_version
from sepsislib.core.files import get_cache_directory, write_atomically, write_text
from sepsislib.ingestion.challenge import list_files
from sepsislib.ingestion.events import Events, Origin, join_events
from sepsislib.ingestion.export.discovery import list_mapped_files
from sepsislib.ingestion.export.mapping import MappingSource, read_mapping
from sepsislib.ingestion.outcomes import LabeledCohort, build_labeled_cohort
from sepsislib.ingestion.pipeline import (
    OPEN_DATA,
    SIMULATED,
    HourlyBatch,
    SourceReader,
    locate_source,
    normalize_events,
)
from sepsislib.ingestion.simulate import simulate_third_hospital

EXTERNAL_MAPPING = "mapping.yaml"  # in an external export's directory, because --mapping applies to --data only


@dataclass
class SourceMetadata:
    name: str
    shareable: bool  # open or simulated, so that a report may show single patients
    flow: dict[str, int]  # the number of stays that remain after each step
    notes: list[str]
    origin: dict[str, Any] | None  # of the events, if there are any
    labelled_by: str
    checksums: dict[str, int] = field(default_factory=dict)


class Source:
    """A cached source. Its tables are read lazily."""

    def __init__(self, directory: Path, metadata: SourceMetadata):
        self._directory, self.origin = directory, Origin(**metadata.origin or {})
        self.name, self.shareable, self.flow = metadata.name, metadata.shareable, metadata.flow
        self.notes, self.labelled_by = metadata.notes, metadata.labelled_by
        self.has_events, self.simulated = metadata.origin is not None, metadata.name == SIMULATED

    def _read_table(self, name: str) -> pd.DataFrame:
        return pd.read_parquet(self._directory / f"{name}.parquet")

    @cached_property
    def cohort(self) -> Cohort:
        values, patients = self._read_table("values"), self._read_table("patients")
        label, lengths = values.pop("label").to_numpy(), patients.pop("hours").to_numpy()
        return Cohort(values, compute_offsets(lengths), label, patients)

    @cached_property
    def events(self) -> Events:
        return Events(self._read_table("events"), self._read_table("stays"), self.origin)


class ExternalSource(Source):
    """Other hospitals. Their events are read in batches, because a full database's would not fit in memory."""

    def _list_batch_names(self) -> list[str]:
        return sorted(path.stem.removeprefix("stays-") for path in self._directory.glob("stays-*.parquet"))

    def iter_event_batches(self) -> Iterator[Events]:
        for name in self._list_batch_names():
            yield Events(self._read_table(f"events-{name}"), self._read_table(f"stays-{name}"), self.origin)

    @cached_property
    def events(self) -> Events:
        return join_events(self.iter_event_batches())

    @cached_property
    def hospitals(self) -> pd.Series:
        """Each stay's hospital, by patient id. The cohort treats eICU as one hospital; its events have a `site`."""
        if not self.has_events:
            return self.cohort.patients.set_index("patient_id")["hospital"]
        stays = pd.concat(self._read_table(f"stays-{name}") for name in self._list_batch_names())
        return stays["site" if "site" in stays else "hospital"].astype("str").set_axis(stays.index.astype("str"))


def _compute_checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _read_cached_metadata(directory: Path) -> SourceMetadata | None:
    """Return the metadata of a cache entry, or None if the entry is absent, incomplete or corrupt."""
    try:
        metadata = SourceMetadata(**json.loads((directory / "about.json").read_bytes()))
        is_intact = all(
            _compute_checksum(directory / name) == checksum for name, checksum in metadata.checksums.items()
        )
    except OSError, ValueError, TypeError, AttributeError:
        return None
    return metadata if is_intact and metadata.checksums else None


def _derive_source_name(path: Path) -> str:
    name = re.sub(r"[^\w-]", "_", path.name.partition(".")[0])
    return name + ("-local" if name.startswith((*OPEN_DATA, SIMULATED)) or not name else "")


def _write_tables(directory: Path, tables: dict[str, pd.DataFrame]) -> dict[str, int]:
    """Write `tables` as Parquet, and return the checksums by file name."""
    checksums = {}
    for name, table in tables.items():
        with write_atomically(directory / f"{name}.parquet") as temporary_path:
            table.to_parquet(temporary_path)
            checksums[f"{name}.parquet"] = _compute_checksum(temporary_path)
    return checksums


def _write_cohort(
    directory: Path, name: str, reader: SourceReader, labeled: LabeledCohort, event_checksums: dict[str, int]
) -> SourceMetadata:
    """Complete the cache entry in `directory`, which already contains the events, if any."""
    cohort = labeled.cohort
    values, patients = cohort.values.assign(label=cohort.label), cohort.patients.assign(hours=cohort.lengths)
    metadata = SourceMetadata(
        name,
        shareable=bool(reader.origin.open_name),
        flow=labeled.flow,
        notes=reader.format_shareable_summary(),
        origin=asdict(labeled.events.origin if labeled.events else reader.origin) if event_checksums else None,
        labelled_by=labeled.labelled_by,
        checksums=event_checksums | _write_tables(directory, {"values": values, "patients": patients}),
    )
    write_text(directory / "about.json", json.dumps(asdict(metadata)))  # last, because it marks the entry as complete
    return metadata


def _cache_source(directory: Path, path: Path | None, mapping: MappingSource, onsets: str | None) -> SourceMetadata:
    reader = SourceReader(path or SIMULATED, mapping)
    labeled = build_labeled_cohort(reader, onsets, keep_events=True)
    events, open_name = labeled.events, reader.origin.open_name
    # An open data set with user-supplied `onsets` differs from the published one, so it loses that name.
    name = open_name if open_name and not (onsets and path) else _derive_source_name(path or Path())
    checksums = _write_tables(directory, {"events": events.table, "stays": events.stays}) if events else {}
    return _write_cohort(directory, name, reader, labeled, checksums)


class _SimulatedDatabase:
    """The third simulated hospital, with the interface of a database reader."""

    def read(self, *_: Any) -> list[Events]:
        return [replace(simulate_third_hospital(), origin=Origin(SIMULATED, SIMULATED))]


class _ExternalReader(SourceReader):
    """A reader that writes each batch's events to `directory` and retains none in memory."""

    def __init__(self, directory: Path, path: Path | None, mapping: Path | None):
        super().__init__(path or SIMULATED, mapping)
        self._directory, self.checksums = directory, dict[str, int]()
        if path is None:
            self.database = _SimulatedDatabase()

    def read_hourly(self, treatments: bool = False, outcome: bool = False) -> Iterator[HourlyBatch]:
        for index, batch in enumerate(super().read_hourly(treatments, outcome)):
            if self.has_treatments and batch.events:
                events = normalize_events(batch.events)
                tables = {f"events-{index:05}": events.table, f"stays-{index:05}": events.stays}
                self.checksums |= _write_tables(self._directory, tables)
            yield batch


def _cache_external_source(directory: Path, path: Path | None, mapping: Path | None) -> SourceMetadata:
    reader = _ExternalReader(directory, path, mapping)
    labeled = build_labeled_cohort(reader)
    name = reader.origin.open_name or _derive_source_name(path or Path())
    return _write_cohort(directory, name, reader, labeled, reader.checksums)


def _compute_cache_key(path: Path | None, mapping: MappingSource, onsets: str | None) -> str:
    digest = hashlib.sha256(f"{np.__version__} {pd.__version__} {compute_code_version(__name__)}".encode())
    # A mapping may name tables outside the directory.
    files: list[str | Path] = [*(list_files(path) if path else []), *list_mapped_files(path, read_mapping(mapping))]
    if isinstance(mapping, dict):
        digest.update(repr(mapping).encode())
    for file in [*files, *(Path(name).resolve() for name in (mapping, onsets) if isinstance(name, str | Path))]:
        # st_ctime detects an edit even if the size and st_mtime were restored.
        status = os.stat(file)
        digest.update(os.fsencode(f"{file} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}\n"))
    return digest.hexdigest()[:24]


def load_source(data: str, mapping: MappingSource = None, onsets: str | Path | None = None) -> Source:
    """Load `data`. An empty `mapping` or `onsets`, the default of a notebook parameter, means None."""
    path = locate_source(data)
    path, mapping, onsets = path and path.resolve(), mapping or None, str(onsets) if onsets else None
    directory = get_cache_directory("sources", _compute_cache_key(path, mapping, onsets))
    return Source(directory, _read_cached_metadata(directory) or _cache_source(directory, path, mapping, onsets))


def load_external(data: str) -> ExternalSource:
    """Load an `--external` source, for which "simulated" means a third hospital."""
    path = locate_source(data)
    path = path and path.resolve()
    mapping = path / EXTERNAL_MAPPING if path and (path / EXTERNAL_MAPPING).is_file() else None
    directory = get_cache_directory("sources", f"external-{_compute_cache_key(path, mapping, None)}")
    return ExternalSource(
        directory, _read_cached_metadata(directory) or _cache_external_source(directory, path, mapping)
    )


def get_default_run_directory(source: Source, profile: str) -> Path:
    root = Path.cwd().parent if Path.cwd().name == "notebooks" else Path.cwd()
    return root / "reports" / f"{source.name}-{profile}"
