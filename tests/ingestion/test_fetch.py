import hashlib
import os
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import threading
import time
from collections import Counter
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import httpx
import pytest

from sepsislib.core.errors import InputError
from sepsislib.ingestion import download, fetch
from sepsislib.ingestion.challenge import PUBLIC_DIGESTS, compute_set_digest
from sepsislib.ingestion.load import load_source

SETS = {
    name: {f"p{first}0000{number}": f"HR|ICULOS\n8{number}|1\n".encode() for number in range(4)}
    for name, first in {"A": 0, "B": 1}.items()
}
FILES = {
    f"{fetch.CHALLENGE_PREFIX}training_set{name}/{stem}.psv": body for name in SETS for stem, body in SETS[name].items()
}
DEMO_PATHS = {"mimic-iii-demo": "{}.csv", "mimic-iv-demo": "hosp/{}.csv.gz", "eicu-demo": "{}.csv.gz"}


def build_demo_files(name):
    paths = [DEMO_PATHS[name].format(table.name.replace("Drug", "drug")) for table in fetch.DEMOS[name].tables]
    return {path: path.encode() for path in [*paths, "LICENSE.txt"]}


class UnreliableHandler(BaseHTTPRequestHandler):
    """Lists three files per page. The first request stalls for one file, is corrupt for one and fails for one."""

    def log_message(self, *_):
        pass

    def do_GET(self):
        url = urlsplit(self.path)
        key = url.path[1:]
        self.server.request_counts[key] += 1
        is_first_request, body = self.server.request_counts[key] == 1, (FILES | self.server.demo_files).get(key)
        if self.server.responders.get(key):
            return self.server.responders[key].pop(0)(self)
        if not key:
            start = int(parse_qs(url.query).get("continuation-token", [0])[0])
            page = "".join(
                f'<Contents><Key>{name}</Key><ETag>"{hashlib.md5(FILES[name]).hexdigest()}"</ETag></Contents>'
                for name in list(FILES)[start : start + 3]
            )
            page += f"<NextContinuationToken>{start + 3}</NextContinuationToken>" * (start + 3 < len(FILES))
            body = f'<ListBucketResult xmlns="urn:s3">{page}</ListBucketResult>'.encode()
        elif key == "SHA256SUMS.txt":
            listed = self.server.demo_files | {"note.csv.gz": b"not needed", "../PATIENTS.csv": b"outside"}
            body = "".join(f"{hashlib.sha256(body).hexdigest()} {name}\n" for name, body in listed.items()).encode()
        elif is_first_request and key.endswith("p000000.psv"):
            threading.Event().wait(1)
            return
        elif key in self.server.corrupt_keys or (is_first_request and key.endswith("p000001.psv")):
            body = b"damaged"
        self.send_response(503 if is_first_request and key.endswith("p000002.psv") else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(download, "TIMEOUT", httpx.Timeout(0.7))
    monkeypatch.setattr(download, "ATTEMPTS", 3)
    for name, files in SETS.items():
        monkeypatch.setitem(
            PUBLIC_DIGESTS,
            name,
            compute_set_digest(name, {stem: hashlib.sha256(body).hexdigest() for stem, body in files.items()}),
        )
    with ThreadingHTTPServer(("127.0.0.1", 0), UnreliableHandler) as server:
        server.request_counts, server.corrupt_keys, server.base_url = (
            Counter(),
            set(),
            f"http://127.0.0.1:{server.server_port}",
        )
        server.demo_files, server.responders = build_demo_files("mimic-iii-demo"), {}
        server.socket.listen(64)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_download_retries_transient_errors_and_resumes(server, tmp_path):
    server.corrupt_keys.add(list(FILES)[-1])
    with pytest.raises(InputError, match="p100003.psv does not match its digest"):
        fetch.fetch_dataset("physionet2019", tmp_path, server.base_url)
    server.corrupt_keys.clear()
    before, downloaded = server.request_counts.copy(), {path.stem for path in tmp_path.glob("*/*")}
    assert downloaded
    fetch.fetch_dataset("physionet2019", tmp_path, server.base_url)
    assert {Path(key).stem for key in server.request_counts - before} == {"", *SETS["A"], *SETS["B"]} - downloaded
    assert {path.stem: path.read_bytes() for path in tmp_path.glob("*/*")} == SETS["A"] | SETS["B"]


def test_set_digest_mismatch_is_rejected(server, tmp_path, monkeypatch):
    monkeypatch.setitem(PUBLIC_DIGESTS, "B", "0" * 64)
    with pytest.raises(InputError, match="not the published set B"):
        fetch.fetch_dataset("physionet2019", tmp_path, server.base_url)


def read_files(directory):
    return {
        path.relative_to(directory).as_posix(): path.read_bytes() for path in directory.rglob("*") if path.is_file()
    }


@pytest.mark.parametrize("name", DEMO_PATHS)
def test_demo_directory_layout_is_preserved(server, tmp_path, name):
    server.demo_files = build_demo_files(name)
    fetch.fetch_dataset(name, tmp_path / "demo", server.base_url)
    assert read_files(tmp_path) == {f"demo/{path}": body for path, body in server.demo_files.items()}


@pytest.mark.parametrize("file_name", ["PATIENTS.csv", "PATIENTS.csv.gz", "patients.csv", "LICENSE.txt"])
def test_existing_file_is_not_overwritten_or_shadowed(server, tmp_path, file_name):
    (tmp_path / file_name).write_bytes(b"mine")
    with pytest.raises(InputError, match=f"(?i){file_name} is not the file"):
        fetch.fetch_dataset("mimic-iii-demo", tmp_path, server.base_url)
    assert read_files(tmp_path) == {file_name: b"mine"}


def test_corrupt_cached_file_is_replaced(server, tmp_path, monkeypatch):
    monkeypatch.setenv("SEPSIS_CACHE", str(tmp_path))
    directory = fetch.fetch_dataset("mimic-iii-demo", base_url=server.base_url)
    (directory / "PATIENTS.csv").write_bytes(b"damaged")
    assert read_files(fetch.fetch_dataset("mimic-iii-demo", base_url=server.base_url)) == server.demo_files | {
        ".complete": b""
    }


def make_error_responder(status, retry_after=None, denial=None):
    def responder(handler):
        handler.send_response(status)
        if denial:
            handler.send_header("X-Download-Denied", denial)
        if retry_after:
            handler.send_header("Retry-After", retry_after)
        handler.end_headers()

    return responder


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_delays_all_requests(server, tmp_path, monkeypatch, as_date):
    delays = []
    monkeypatch.setattr(download.Downloader, "_sleep", lambda _, seconds: delays.append(seconds))
    retry_after = formatdate(time.time() + 200, usegmt=True) if as_date else "200"
    server.responders["SHA256SUMS.txt"] = [make_error_responder(429, retry_after)]
    fetch.fetch_dataset("mimic-iii-demo", tmp_path, server.base_url)
    # Sleep is mocked, so the retry and every file's request are all still delayed.
    assert sum(100 < pause <= 200 for pause in delays) == 1 + len(server.demo_files)


@pytest.mark.parametrize(
    ("responder", "message"),
    [
        (make_error_responder(404), "has no /PATIENTS.csv .HTTP 404."),
        (make_error_responder(503, "3600"), "run again in 60 minutes"),
        (make_error_responder(403, denial="login-required"), "requires a login .HTTP 403.*path of a copy"),
        (make_error_responder(403), "denies access .HTTP 403.*path of a copy"),
    ],
)
def test_permanent_error_is_reported_without_retry(server, tmp_path, responder, message):
    server.responders["PATIENTS.csv"] = [responder]
    with pytest.raises(InputError, match=message):
        fetch.fetch_dataset("mimic-iii-demo", tmp_path, server.base_url)
    assert server.request_counts["PATIENTS.csv"] == 1


@pytest.mark.parametrize("proxy", ["closed", "refusing", "of an unknown kind"])
def test_proxy_error_omits_the_password(server, tmp_path, monkeypatch, proxy):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        port = closed_socket.getsockname()[1] if proxy == "closed" else server.server_port
        monkeypatch.setenv("HTTPS_PROXY", f"{'ftp' if 'kind' in proxy else 'http'}://me:secret@127.0.0.1:{port}")
        with pytest.raises(InputError, match="the proxy that HTTPS_PROXY") as raised:
            fetch.fetch_dataset("eicu-demo", tmp_path, server.base_url.replace("http", "https"))
    assert "secret" not in str(raised.value)


def test_certificate_error_names_ssl_cert_file(tmp_path, monkeypatch):
    if not shutil.which("openssl"):
        pytest.skip("Creating a certificate requires openssl.")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=127.0.0.1 -keyout key.pem -out certificate.pem"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "certificate.pem", tmp_path / "key.pem")
    with ThreadingHTTPServer(("127.0.0.1", 0), UnreliableHandler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.handle_request, daemon=True).start()
        with pytest.raises(InputError, match="certificate is not trusted.*SSL_CERT_FILE"):
            fetch.fetch_dataset("eicu-demo", tmp_path / "demo", f"https://127.0.0.1:{server.server_port}")


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="Windows cannot send Ctrl-C to one process.")
def test_sigint_exits_while_the_server_stalls(server, tmp_path):
    stalled, released = threading.Event(), threading.Event()
    server.responders["PATIENTS.csv"] = [lambda _: (stalled.set(), released.wait())]
    program = f"""
import signal
from sepsislib.cli import main
from sepsislib.ingestion import download
from sepsislib.ingestion import fetch
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job inherits an ignored Ctrl-C
download.TIMEOUT, fetch.BASE_URLS["mimic-iii-demo"] = None, "{server.base_url}"
raise SystemExit(main(["fetch", "mimic-iii-demo", "--to", {str(tmp_path)!r}]))
"""
    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.PIPE) as process:
        try:
            assert stalled.wait(120)
            process.send_signal(signal.SIGINT)
            assert (process.communicate(timeout=60)[1], process.returncode) == (b"", 130)
        finally:
            released.set()
            process.kill()
    assert read_files(tmp_path).items() < server.demo_files.items()


def test_connection_error_suggests_a_local_copy_and_does_not_simulate(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        monkeypatch.setitem(fetch.BASE_URLS, "physionet2019", f"http://127.0.0.1:{closed_socket.getsockname()[1]}")
        with pytest.raises(InputError, match="Could not download.*path of a copy"):
            load_source("physionet2019")
