"""A remote adapter's HTTP endpoint, with the care that every such adapter needs.

It follows no redirect and uses no proxy, so a token reaches the configured host alone. No message
quotes a header or the server's words, which may echo one.
"""

import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import SplitResult, urlsplit

from phase_memory.model.errors import ConfigError, PhaseMemoryError
from phase_memory.model.version import VERSION

if TYPE_CHECKING:
    from ssl import SSLContext

_TRANSIENT = (429, 502, 503, 504)
_REMEDIES = {
    **dict.fromkeys((301, 302, 303, 307, 308), "redirects are not followed, so correct the url"),
    **dict.fromkeys((401, 403), "check the token"),
    **dict.fromkeys((404, 405), "check the url"),
    413: "raise its limit on the size of a request",
}


class Reply(NamedTuple):
    status: int
    content_type: str
    body: bytes


class EndpointError(PhaseMemoryError):
    """The server gave no success in time. `status` and `body` are what it answered, if anything.

    It is `transient` if the connection failed or the status was 429, 502, 503 or 504, and then
    `retry_after` has the seconds for which the server asked to be left alone.
    """

    code = "endpoint_failed"

    def __init__(
        self,
        problem: str,
        body: bytes = b"",
        *,
        transient: bool = False,
        retry_after: float = 0,
        status: int | None = None,
    ) -> None:
        super().__init__(problem)
        self.body, self.transient, self.retry_after = body, transient, retry_after
        self.status = status


class Endpoint:
    """An HTTP client for plugins. It connects on first use, and is safe across threads and forks.

    It makes no retries, follows no redirect and uses no proxy. No error quotes a token or the
    server's reply.

    - `url` starts with `http://` or `https://`, and has no password or query.
    - `timeout` is in seconds, for a whole exchange from the name's look-up to the last byte.
    - `token` is sent as a bearer token. It and `headers` count as secrets, which travel beyond
      loopback only under TLS, unless `allow_cleartext` is set.
    - `ca_file` is the authority to trust in place of the system's, in PEM.
    - `client_cert_file` is a client certificate in PEM, with its key unless that is in
      `client_key_file`.
    """

    def __init__(
        self,
        url: str,
        *,
        timeout: float,
        token: str | None = None,
        headers: Mapping[str, str] | None = None,
        ca_file: Path | None = None,
        client_cert_file: Path | None = None,
        client_key_file: Path | None = None,
        allow_cleartext: bool = False,
        max_reply_bytes: int = 64 << 20,
    ) -> None:
        from phase_memory.ports._connections import Connections  # loads urllib3

        address = _read_url(url)
        if not 0 < timeout <= 3600:
            raise ConfigError("timeout is in seconds, above 0 and at most 3600")
        self._headers = _read_headers(token, headers or {})
        host, tls = address.hostname or "", None
        if address.scheme == "https":
            tls = _tls(ca_file, client_cert_file, client_key_file)
        elif ca_file or client_cert_file or client_key_file:
            raise ConfigError("certificates are given, but the url has no TLS; use https://")
        elif self._headers and not allow_cleartext and not is_loopback(host):
            raise ConfigError(
                f"the token or headers would travel to {host} unencrypted; "
                "use https://, or set allow_cleartext = true"
            )
        self.origin = f"{address.scheme}://{address.netloc}"
        self.path = address.path.rstrip("/")
        self._timeout = timeout
        self._connections = Connections(self.origin, tls, timeout, max_reply_bytes)

    def post(
        self,
        path: str,
        body: bytes,
        content_type: str,
        *,
        encoding: str | None = None,
        headers: Mapping[str, str] | None = None,
        deadline: float | None = None,
    ) -> Reply:
        """Post to `path` below the url. Anything but a 2xx in time raises `EndpointError`.

        `encoding` names the body's compression. A `deadline`, by `time.monotonic`, takes the place
        of the timeout. A kept connection that turns out dead is replaced, so a server may get a
        body twice.
        """
        headers = {"User-Agent": f"phase-memory/{VERSION}", **self._headers, **(headers or {})}
        headers["Content-Type"] = content_type
        if encoding:
            headers["Content-Encoding"] = encoding
        seconds = self._timeout if deadline is None else max(deadline - time.monotonic(), 0)
        response, answer = self._connections.post(self.path + path or "/", body, headers, seconds)
        status, fields = response.status, response.headers
        if status // 100 != 2:
            raise EndpointError(
                f"{self.origin} answered {status}; {_REMEDIES.get(status, 'see its log')}",
                answer,
                transient=status in _TRANSIENT,
                retry_after=_read_retry_after(fields.get("Retry-After", "")),
                status=status,
            )
        media_type = fields.get("Content-Type", "").partition(";")[0]
        return Reply(status, media_type.strip().lower(), answer)

    def close(self) -> None:
        self._connections.close()


def _read_url(url: str) -> SplitResult:
    try:
        address = urlsplit(url.strip())
        sound = address.scheme in ("http", "https") and address.hostname and address.port != 0
    except ValueError:
        sound = False
    if not sound or not re.fullmatch("[!-~]+", url.strip()):
        raise ConfigError("url must be like https://host:port, in ASCII and without spaces")
    if "@" in address.netloc or address.query or address.fragment:
        raise ConfigError("url may hold no password, query or fragment; use the token option")
    return address


def _read_headers(token: str | None, given: Mapping[str, str]) -> dict[str, str]:
    headers = {name.title(): value.strip() for name, value in given.items()}
    if token is not None:
        if "Authorization" in headers or not token.strip():
            raise ConfigError("give either a token that is not empty, or an Authorization header")
        headers["Authorization"] = f"Bearer {token.strip()}"
    for name, value in headers.items():
        if not re.fullmatch(r"[\w-]+", name, re.ASCII) or not re.fullmatch("[ -~]+", value):
            raise ConfigError("a token or header must be one line of ASCII; copy it again")
    return headers


def _read_retry_after(value: str) -> float:
    """Seconds or a date, as in RFC 9110. Anything else asks for no wait."""
    from email.utils import mktime_tz, parsedate_tz

    try:
        date = parsedate_tz(value)
        return max(mktime_tz(date) - time.time() if date else float(int(value)), 0)
    except (ValueError, OverflowError):
        return 0


def is_loopback(host: str) -> bool:
    from ipaddress import ip_address

    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _tls(
    ca_file: Path | None, client_cert_file: Path | None, client_key_file: Path | None
) -> "SSLContext":
    import ssl

    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError:
        raise ConfigError(f"ca_file {ca_file} must be a readable PEM certificate") from None
    try:
        if client_cert_file:
            # Without a password, OpenSSL would prompt for one.
            context.load_cert_chain(client_cert_file, client_key_file, password=b"")
    except OSError:
        wanted = (
            "a readable PEM file with a certificate and its unencrypted key (or client_key_file)"
        )
        raise ConfigError(f"client_cert_file {client_cert_file} must be {wanted}") from None
    return context
