"""An HTTP client that retries transient failures, honors Retry-After and describes errors."""

import ssl
import threading
import time
from collections.abc import Callable
from email.utils import parsedate_to_datetime
from urllib.request import getproxies, proxy_bypass

import httpx
from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential

CONNECTIONS, ATTEMPTS, TIMEOUT = 32, 5, httpx.Timeout(20, connect=4)
MAX_RETRY_AFTER = 300  # seconds. A longer Retry-After is an error that tells the user when to retry
TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
PROXY_FAILED = "the proxy that HTTPS_PROXY or your system names could not be used, so check its address and login"


class Downloader:
    """One client shared by threads. A Retry-After response to any thread pauses all of them."""

    def __init__(self) -> None:
        limits = httpx.Limits(max_connections=CONNECTIONS, max_keepalive_connections=CONNECTIONS)
        try:
            self.client = httpx.Client(timeout=TIMEOUT, limits=limits, follow_redirects=True)
        except ValueError, ImportError, httpx.InvalidURL:  # a proxy scheme that httpx does not support
            raise httpx.ProxyError("") from None
        self._closed, self._paused_until = threading.Event(), 0.0

    def close(self) -> None:
        """Close the client and interrupt any sleeping thread."""
        self._closed.set()
        self.client.close()

    def get(
        self, url: str, is_valid: Callable[[bytes], bool] = lambda content: True, query: dict | None = None
    ) -> bytes:
        def send() -> bytes:
            self._sleep(self._paused_until - time.monotonic())
            response = self.client.get(url, params=query)
            if (delay := parse_retry_after(response)) <= MAX_RETRY_AFTER:
                self._paused_until = max(self._paused_until, time.monotonic() + delay)
            if not is_valid(response.raise_for_status().content):
                raise httpx.DecodingError(f"{url.rpartition('/')[2]} does not match its digest")
            return response.content

        retry, stop = retry_if_exception(_is_transient), stop_after_attempt(ATTEMPTS)
        return Retrying(sleep=self._sleep, stop=stop, wait=wait_exponential(0.2), retry=retry, reraise=True)(send)

    def _sleep(self, seconds: float) -> None:
        if self._closed.wait(max(seconds, 0)):
            raise InterruptedError


def parse_retry_after(response: httpx.Response) -> float:
    """Return the delay in seconds from an error response's Retry-After header, a number or a date."""
    header = response.headers.get("Retry-After", "").strip() if response.is_error else ""
    try:
        return float(header) if header.isdecimal() else parsedate_to_datetime(header).timestamp() - time.time()
    except ValueError:
        return 0


def _is_certificate_error(error: BaseException | None) -> bool:
    if error is None or isinstance(error, ssl.SSLCertVerificationError):
        return error is not None
    return _is_certificate_error(error.__cause__ or error.__context__)


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, httpx.HTTPStatusError):
        return error.response.status_code in TRANSIENT_STATUSES and parse_retry_after(error.response) <= MAX_RETRY_AFTER
    return isinstance(error, httpx.HTTPError) and not _is_certificate_error(error)


def _uses_proxy(url: httpx.URL) -> bool:
    return bool({url.scheme, "all"} & set(getproxies())) and not proxy_bypass(url.host)


def describe_error(error: httpx.HTTPError) -> str:
    """Describe `error` and its remedy in one sentence with no final period."""
    if _is_certificate_error(error):
        return (
            "the server's certificate is not trusted, so if your network inspects HTTPS, "
            "set SSL_CERT_FILE to your organisation's certificate file"
        )
    is_connect_error = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
    if isinstance(error, httpx.ProxyError) or (is_connect_error and _uses_proxy(error.request.url)):
        return PROXY_FAILED
    if not isinstance(error, httpx.HTTPStatusError):
        return f"{str(error).partition(chr(10))[0] or 'no response'}, so run again to resume"
    status, delay = error.response.status_code, parse_retry_after(error.response)
    if status == 407:
        return PROXY_FAILED
    if status == 401 or error.response.headers.get("X-Download-Denied") == "login-required":
        return f"the server requires a login (HTTP {status}), so sign in and download the files with a browser"
    if status == 403:
        return "the server denies access (HTTP 403), so download the files with a browser"
    if status in (404, 410):
        return f"the server has no {error.request.url.path} (HTTP {status}), so the data set may have moved"
    if delay > MAX_RETRY_AFTER:
        return f"the server is busy (HTTP {status}), so run again in {delay / 60:.0f} minutes"
    return f"the request failed (HTTP {status}), so run again later to resume"
