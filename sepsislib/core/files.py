"""The cache directory, atomic writes and versioned JSON files."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from sepsislib.core.errors import InputError

PARTIAL_GLOB = f".{'[0-9a-f]' * 32}.partial"


def get_cache_directory(*parts: str) -> Path:
    """Create `parts` under $SEPSIS_CACHE or the user's cache, with mode 0700 because it holds patient rows."""
    directory = Path(os.environ.get("SEPSIS_CACHE") or user_cache_path("sepsislib"))
    for part in parts:
        directory /= part
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return directory


def check_replaceable(path: Path) -> None:
    """Raise InputError unless `path` is absent or a writable regular file."""
    if path.is_symlink():
        raise InputError(f"{path} is a link, and writing would replace it. Pass its target or a new path.")
    if path.is_dir():
        raise InputError(f"{path} is a directory. Pass a file path.")
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a pipe or a device. Pass the path of a regular file.")
    if path.exists() and not os.access(path, os.W_OK):
        raise InputError(f"{path} is read-only. Pass a writable path.")


def create_partial_name() -> str:
    return f".{uuid.uuid4().hex}.partial"


def replace_file(source: Path, path: Path) -> None:
    """Rename `source` to `path`, preserving the permissions of an existing `path`."""
    if path.exists():
        with suppress(AttributeError, OSError):  # Windows has no groups, and a user may not be a member
            os.chown(source, -1, path.stat().st_gid)
        shutil.copymode(path, source)
    source.replace(path)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path`, preserving its permissions, if the block succeeds."""
    check_replaceable(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(create_partial_name())
    try:
        if path.exists():
            temporary_path.touch(0o600)
        yield temporary_path
        replace_file(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def read_versioned_json(path: Path, *supported_versions: int) -> dict[str, Any]:
    """Read a JSON file written by sepsislib, whose `format_version` must be one of `supported_versions`."""
    try:
        content = json.loads(path.read_bytes())
        actual_version = content["format_version"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is missing, corrupt or not written by sepsislib. Check the path.") from error
    if actual_version not in supported_versions:
        expected = " or ".join(map(str, supported_versions))
        raise InputError(f"{path} has format version {actual_version}, expected {expected}. Upgrade sepsislib.")
    return content
