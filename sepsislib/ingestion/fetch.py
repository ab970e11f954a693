"""Download the open data sets in parallel, with resumption and digest verification."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import closing
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import httpx
from tqdm import tqdm

from sepsislib.core.errors import InputError
from sepsislib.core.files import get_cache_directory, write_atomically, write_text
from sepsislib.ingestion.challenge import PUBLIC_DIGESTS, compute_set_digest
from sepsislib.ingestion.databases import DATABASES, Database
from sepsislib.ingestion.databases.tables import find_table_files, get_table_name
from sepsislib.ingestion.download import CONNECTIONS, Downloader, describe_error

BASE_URLS = {
    "physionet2019": "https://physionet-open.s3.amazonaws.com",
    "mimic-iii-demo": "https://physionet.org/files/mimiciii-demo/1.4",
    "mimic-iv-demo": "https://physionet-open.s3.amazonaws.com/mimic-iv-demo/2.2",  # physionet.org may require a login
    "eicu-demo": "https://physionet.org/files/eicu-crd-demo/2.0.1",
}
DEMOS = {database.demo_name: database for database in DATABASES}
CHALLENGE_PREFIX = "challenge-2019/1.0.0/training/"
SAFE_PATH = re.compile(r"(\w+/)?\w[\w.]*")  # excludes path traversal


class RemoteFile(NamedTuple):
    url: str
    path: Path
    algorithm: str
    digest: str

    def matches(self, content: bytes) -> bool:
        return hashlib.new(self.algorithm, content, usedforsecurity=False).hexdigest() == self.digest


def _list_challenge_files(downloader: Downloader, base_url: str, directory: Path) -> Iterator[RemoteFile]:
    query = {"list-type": "2", "prefix": CHALLENGE_PREFIX}
    while True:
        page = ElementTree.fromstring(downloader.get(f"{base_url}/", query=query))
        for entry in page.iterfind("{*}Contents"):
            key = entry.findtext("{*}Key", "")
            group, _, name = key.removeprefix(CHALLENGE_PREFIX).partition("/")
            if group in ("training_setA", "training_setB") and name.endswith(".psv") and name[:-4].isalnum():
                digest = entry.findtext("{*}ETag", "").strip('"')
                yield RemoteFile(f"{base_url}/{key}", directory / group / name, "md5", digest)
        if not (token := page.findtext("{*}NextContinuationToken")):
            return
        query["continuation-token"] = token


def _list_demo_files(downloader: Downloader, url: str, directory: Path, database: Database) -> Iterator[RemoteFile]:
    """List the tables that `database` reads, and the license file."""
    tokens = downloader.get(f"{url}/SHA256SUMS.txt").decode(errors="replace").split()
    entries = zip(tokens[::2], tokens[1::2], strict=False)
    digests = {name: digest for digest, name in entries if SAFE_PATH.fullmatch(name)}
    listed = {get_table_name(Path(name)) or name: name for name in digests}
    for required in [*(table.name.lower() for table in database.tables), "LICENSE.txt"]:
        if not (name := listed.get(required)):
            raise InputError(f"{url}/SHA256SUMS.txt does not list {required}.")
        yield RemoteFile(f"{url}/{name}", directory / name, "sha256", digests[name])


def _check_no_overwrite(directory: Path, missing: list[RemoteFile]) -> None:
    """Reject existing files at the `missing` paths. Downloads are verified and atomic, so those are the user's."""
    tables = find_table_files(directory)
    for file in missing:
        # The demo's PATIENTS.csv must not shadow the full database's PATIENTS.csv.gz either.
        existing = tables.get(get_table_name(file.path), file.path)
        if existing.exists() or existing.is_symlink():
            raise InputError(f"{existing} is not the file that would be downloaded. Move it, or pass a different --to.")


def _download_files(downloader: Downloader, missing: list[RemoteFile], name: str) -> None:
    def download_file(file: RemoteFile) -> tuple[Path, bytes]:
        return file.path, downloader.get(file.url, file.matches)

    # The threads write nothing and are not joined, so Ctrl-C works even while a server stalls.
    with ThreadPool(CONNECTIONS) as pool:
        downloads = pool.imap_unordered(download_file, missing)
        for path, content in tqdm(downloads, name, len(missing), unit="file", disable=None):
            with write_atomically(path) as scratch:
                scratch.write_bytes(content)


def _check_public_sets(directory: Path) -> None:
    for name, expected in PUBLIC_DIGESTS.items():
        set_directory = directory / f"training_set{name}"
        digests = {path.stem: hashlib.sha256(path.read_bytes()).hexdigest() for path in set_directory.glob("*.psv")}
        if compute_set_digest(name, digests) != expected:
            raise InputError(f"{set_directory} is not the published set {name}: its digest differs. Download it again.")


def fetch_dataset(name: str, output_directory: Path | None = None, base_url: str | None = None) -> Path:
    """Download the data set `name`, or resume its download, and return its directory."""
    directory, base_url = output_directory or get_cache_directory("data", name), base_url or BASE_URLS[name]
    if directory.exists() and not directory.is_dir():
        raise InputError(f"--to {directory} is a file. Pass a directory.")
    try:
        with closing(Downloader()) as downloader:
            downloader.client.head(base_url)  # no retries, to fail fast without a network
            if name in DEMOS:
                listing = _list_demo_files(downloader, base_url, directory, DEMOS[name])
            else:
                listing = _list_challenge_files(downloader, base_url, directory)
            missing = [file for file in listing if not (file.path.is_file() and file.matches(file.path.read_bytes()))]
            if output_directory:
                _check_no_overwrite(directory, missing)
            _download_files(downloader, missing, name)
    except (httpx.HTTPError, ElementTree.ParseError) as error:
        reason = describe_error(error) if isinstance(error, httpx.HTTPError) else "the response is not a file listing"
        raise InputError(
            f"Could not download {name} from {base_url}: {reason}. "
            "You can also pass the path of a copy instead of the name."
        ) from None
    if name == "physionet2019":
        _check_public_sets(directory)
    if not output_directory:
        write_text(directory / ".complete", "")
    return directory


def ensure_dataset(name: str) -> Path:
    directory = get_cache_directory("data", name)
    return directory if (directory / ".complete").exists() else fetch_dataset(name)
