"""Read Challenge files, one .psv file per patient, from directories and archives."""

import hashlib
import io
import lzma
import os
import tarfile
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from sepsislib.cohort import LABEL_LEAD, Stays, compute_offsets
from sepsislib.core.errors import InputError
from sepsislib.features import last_value
from sepsislib.ingestion.export.batch import MAX_STAY_HOURS
from sepsislib.ingestion.export.cells import normalize_id
from sepsislib.ingestion.export.files import Chunk, Table
from sepsislib.ingestion.export.mapping import FILE_ID, MAPPED_RANK, Mapping
from sepsislib.ingestion.export.names import NameMatch, normalize_name
from sepsislib.ingestion.export.units import UnitValidator
from sepsislib.variables import COLUMNS, CONTEXT

# `sha256sum training_setX/* | sha256sum` for the two public sets.
PUBLIC_DIGESTS = {
    "A": "ef8e0184be4b5bd28b7e0a1642fdcd9c8b04cf10b5dd4bd666156a71ab05697d",
    "B": "ca9da41aa7154b5b02f4818de98fc157c03599a475abca5f63bffddacff96ca4",
}
ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2")
MAX_FILE_BYTES = 20_000_000
MAX_ARCHIVE_BYTES = 20_000_000_000
BATCH_BYTES = 30_000_000


def _is_patient_file(name: str) -> bool:
    return name.lower().endswith(".psv") and not name.rpartition("/")[2].startswith(".")  # macOS adds ._ files


def list_files(path: Path) -> list[str]:
    if not path.is_dir():
        return [str(path)]
    return sorted(f"{directory}/{name}" for directory, _, names in os.walk(path) for name in names)


def _is_challenge_file(name: str) -> bool:
    return _is_patient_file(name) or name.lower().endswith(ARCHIVES) and not name.startswith(".")


def has_challenge_files(path: Path) -> bool:
    if path.is_dir():
        return any(_is_challenge_file(name) for _, _, names in os.walk(path) for name in names)
    return _is_challenge_file(path.name)


def _check_size(name: str, size: int, limit: int = MAX_FILE_BYTES) -> None:
    if size > limit:
        raise InputError(f"{name} unpacks to {size / 1e6:,.0f} MB, but the limit is {limit / 1e6:,.0f} MB. Split it.")


def _read_archive(archive: str) -> Iterator[tuple[str, bytes]]:
    try:
        if archive.lower().endswith(".zip"):
            with zipfile.ZipFile(archive) as zip_file:
                _check_size(archive, sum(entry.file_size for entry in zip_file.infolist()), MAX_ARCHIVE_BYTES)
                for entry in zip_file.infolist():
                    if _is_patient_file(entry.filename):
                        _check_size(f"{archive}/{entry.filename}", entry.file_size)
                        yield f"{archive}/{entry.filename}", zip_file.read(entry)
        else:
            with tarfile.open(archive) as tar_file:
                for member in tar_file:
                    _check_size(archive, member.offset_data + member.size, MAX_ARCHIVE_BYTES)
                    if member.isfile() and _is_patient_file(member.name) and (file := tar_file.extractfile(member)):
                        _check_size(f"{archive}/{member.name}", member.size)
                        yield f"{archive}/{member.name}", file.read()
    except (zipfile.BadZipFile, tarfile.TarError, lzma.LZMAError, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"{archive} is corrupt, encrypted or not an archive. Extract it first.") from error


def read_patient_files(path: Path) -> Iterator[tuple[str, bytes]]:
    for name in list_files(path):
        if _is_patient_file(name):
            with open(name, "rb", buffering=0) as file:
                _check_size(name, os.fstat(file.fileno()).st_size)
                yield name, file.readall()
        elif name.lower().endswith(ARCHIVES) and not Path(name).name.startswith("."):
            yield from _read_archive(name)


def compute_set_digest(hospital: str, digests: dict[str, str]) -> str:
    listing = "".join(f"{digests[name]}  training_set{hospital}/{name}.psv\n" for name in sorted(digests))
    return hashlib.sha256(listing.encode()).hexdigest()


def identify_public_sets(digests: dict[str, str]) -> list[str]:
    """Return the names of the public sets if `digests` matches complete sets exactly, and otherwise []."""
    sets: dict[str, dict[str, str]] = defaultdict(dict)
    for patient, digest in digests.items():
        sets[get_public_set(patient)][patient] = digest
    return sorted(sets) if all(compute_set_digest(name, sets[name]) == PUBLIC_DIGESTS[name] for name in sets) else []


def get_public_set(patient: str) -> str:
    """Return the public set to which the id `patient` would belong."""
    return "B" if patient.startswith("p1") else "A"


class PatientFile(NamedTuple):
    patient: str
    name: str
    header_line: int
    body: bytes

    @property
    def directory(self) -> str:
        return self.name.rpartition("/")[0].rpartition("/")[2].removeprefix("training_set")


class FileBatch(NamedTuple):
    """Patient files with the same header, parsed as one table."""

    headers: list[str]
    cells: pa.Table
    patients: pd.DataFrame  # patient_id, and hospital: the directory name
    lengths: np.ndarray
    locate: Callable[[int], str]

    def to_table(self, name: str, mapping: Mapping) -> Table:
        """Convert to a Table for the export reader, which handles files that deviate from the Challenge format."""
        stay = np.repeat(np.arange(len(self.lengths)), self.lengths)
        cells = self.cells.append_column("id", pa.array(self.patients["patient_id"]).take(stay))
        sheet = Chunk(cells, np.arange(len(stay)))
        id_mapping = replace(
            mapping, names=mapping.names | {normalize_name(FILE_ID): NameMatch("stay_id", None, MAPPED_RANK - 1)}
        )
        return Table(name, [*self.headers, FILE_ID], lambda: iter([sheet]), self.locate, id_mapping)

    def get_column(self, name: str) -> np.ndarray:
        return self.cells.column(self.headers.index(name)).to_numpy()

    def is_challenge_format(self, labeled: bool) -> bool:
        """Return whether all columns are numeric Challenge columns, with one row per consecutive hour."""
        names = set(self.headers)
        if len(names) < len(self.headers) or not {"ICULOS"} <= names <= {*COLUMNS, "SepsisLabel"}:
            return False
        if not pa.types.is_floating(self.cells.column(0).type):
            return False
        hour, first = self.get_column("ICULOS"), compute_offsets(self.lengths)[:-1]
        step = np.diff(hour, prepend=0)
        step[first] = 1
        flags = [self.get_column(name) for name in ("Gender", "Unit1", "Unit2") if name in names]
        return bool(
            np.all(step == 1)
            and np.all((hour % 1 == 0) & (hour >= 0) & (hour <= MAX_STAY_HOURS))
            and all(np.all((flag == 0) | (flag == 1) | np.isnan(flag)) for flag in flags)
            and (not labeled or "SepsisLabel" in names and np.isin(self.get_column("SepsisLabel"), (0, 1)).all())
        )

    def to_stays(self, units: UnitValidator) -> Stays:
        """Convert files in the Challenge format, whose rows are already the hourly grid (the fast path)."""
        starts = compute_offsets(self.lengths)
        stay, hospitals = np.repeat(np.arange(len(self.lengths)), self.lengths), np.zeros(len(self.lengths), int)
        cells = np.full((len(COLUMNS), starts[-1]), np.nan, np.float32)
        for name in [name for name in self.headers if name in COLUMNS]:
            values = self.get_column(name)
            observed = np.flatnonzero(~np.isnan(values))
            cells[COLUMNS.index(name), observed] = units.clean_values(
                name, values[observed], None, stay[observed], hospitals
            )
        stays = Stays(pd.DataFrame(cells.T, columns=COLUMNS, copy=False), starts)
        stays.values[CONTEXT] = last_value(stays, stays.values[CONTEXT])
        return stays

    def compute_onset_hours(self) -> np.ndarray:
        positive = np.where(self.get_column("SepsisLabel") == 1, self.get_column("ICULOS"), np.nan)
        return np.fmin.reduceat(positive, compute_offsets(self.lengths)[:-1]) + LABEL_LEAD


def _parse_batch(header: bytes, files: list[PatientFile]) -> FileBatch:
    files = sorted(files)
    lengths = np.array([file.body.count(b"\n") for file in files])
    starts = np.cumsum(lengths) - lengths

    def locate(row: int) -> str:
        index = int(np.searchsorted(starts, row, side="right")) - 1
        return f"{files[index].name}, line {row - starts[index] + files[index].header_line + 1}"

    content = b"".join([header, b"\n", *(file.body for file in files)])
    invalid_rows: list[csv.InvalidRow] = []

    def record_invalid_row(row: csv.InvalidRow) -> str:
        invalid_rows.append(row)
        return "error"

    def parse_csv(dtype: pa.DataType, threads: bool) -> pa.Table:
        columns = [f"f{index}" for index in range(header.count(b"|") + 1)]
        return csv.read_csv(
            io.BytesIO(content),
            csv.ReadOptions(skip_rows=1, column_names=columns, use_threads=threads),
            csv.ParseOptions(delimiter="|", ignore_empty_lines=False, invalid_row_handler=record_invalid_row),
            csv.ConvertOptions(column_types=dict.fromkeys(columns, dtype), strings_can_be_null=True),
        )

    try:
        table = parse_csv(pa.float32(), threads=True)
    except pa.ArrowInvalid:
        invalid_rows.clear()
        try:
            table = parse_csv(pa.string(), threads=False)  # cells such as "<0.1" or "M" are parsed later
        except pa.ArrowInvalid:
            if not invalid_rows:
                raise InputError(f"{files[0].name}, or a file after it, is not UTF-8 text. Re-encode it.") from None
            row = invalid_rows[0]
            message = f"{locate(row.number - 2)} has {row.actual_columns} values for {row.expected_columns} columns."
            raise InputError(message) from None
    patients = pd.DataFrame([(file.patient, file.directory) for file in files], columns=["patient_id", "hospital"])
    return FileBatch(header.decode("utf-8-sig", "replace").split("|"), table, patients, lengths, locate)


def read_file_batches(path: Path, digests: dict[str, str]) -> Iterator[FileBatch]:
    """Yield batches of complete patients, and add each file's SHA-256 to `digests`."""
    pending: dict[bytes, list[PatientFile]] = defaultdict(list)
    file_names, size = dict[str, str](), 0
    for name, content in read_patient_files(path):
        patient, digest = normalize_id(name.rpartition("/")[2][:-4].strip()), hashlib.sha256(content).hexdigest()
        if patient in digests:
            if digests[patient] == digest:  # a duplicate, such as an archive and its extracted copy
                continue
            raise InputError(f"{file_names[patient]} and {name} differ but are both patient {patient}. Remove one.")
        file_names[patient], digests[patient] = name, digest
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in content else content
        start = content.rfind(b"\n", 0, max(content.find(b"|"), 0)) + 1
        header, _, body = content[start:].rstrip().partition(b"\n")
        if b"|" not in header or not body:
            raise InputError(f"{name} needs a header and at least one row, with values separated by |.")
        pending[header].append(PatientFile(patient, name, content.count(b"\n", 0, start) + 1, body + b"\n"))
        size += len(body)
        if size > BATCH_BYTES:
            yield from (_parse_batch(*group) for group in pending.items())
            pending, size = defaultdict(list), 0
    if not file_names:
        raise InputError(f"{path} has no .psv files. For a single table of all patients, pass that file's path.")
    yield from (_parse_batch(*group) for group in pending.items())
