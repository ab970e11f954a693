"""Install a built site. Only files that an earlier build listed in FILE_LIST are replaced or removed."""

import shutil
from pathlib import Path, PurePosixPath

from sepsislib.core.errors import InputError
from sepsislib.core.files import check_replaceable, write_atomically, write_text
from sepsislib.reporting.findings import TITLE

FILE_LIST = ".sepsis-site"  # one relative path per line
LEGACY_INDEX_TITLE = f"<title>{TITLE}</title>".encode()  # release 0.1.0 wrote only index.html, and no FILE_LIST


def _read_owned_files(site_directory: Path) -> set[str]:
    file_list, index = site_directory / FILE_LIST, site_directory / "index.html"
    lines = file_list.read_text(encoding="utf-8").splitlines() if file_list.is_file() else []
    owned_files = {line for line in lines if line and _is_inside(site_directory, line)}
    if index.is_file() and LEGACY_INDEX_TITLE in index.read_bytes():
        owned_files.add("index.html")
    return owned_files


def _is_inside(directory: Path, file: str) -> bool:
    """Return whether `file` is under `directory` without a symlink, which could point to unrelated files."""
    expected = directory.resolve().joinpath(*PurePosixPath(file).parts)
    return (directory / file).resolve() == expected and not file.startswith("/")


def _check_destination(directory: Path, file: str, owned_files: set[str]) -> None:
    conflicts = [directory / parent for parent in PurePosixPath(file).parents if (directory / parent).is_file()]
    if conflicts or not _is_inside(directory, file) or ((directory / file).exists() and file not in owned_files):
        raise InputError(
            f"{[*conflicts, directory / file][0]} is not from a site build and would be overwritten. Move it, or give "
            "`sepsis report` another --out."
        )
    check_replaceable(directory / file)


def install_site(files: dict[str, Path], site_directory: Path) -> None:
    """Copy `files` (relative destination to source) into `site_directory`. On a conflict, raise before writing."""
    owned_files = _read_owned_files(site_directory)
    for file in files:
        _check_destination(site_directory, file, owned_files)
    write_text(site_directory / FILE_LIST, "\n".join(sorted(owned_files | files.keys())))  # in case of interruption
    for file, source in files.items():
        with write_atomically(site_directory / file) as temporary_path:
            shutil.copyfile(source, temporary_path)
    for file in owned_files - files.keys():
        (site_directory / file).unlink(missing_ok=True)
    write_text(site_directory / FILE_LIST, "\n".join(sorted(files)))
