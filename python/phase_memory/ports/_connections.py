"""Kept HTTP connections, and one deadline over a whole exchange.

A socket's timeout bounds each read, so a server that trickles bytes outlasts it, and a name's
look-up has none. So the exchange runs in a thread, which the caller stops waiting for.
"""

import os
import socket
import ssl
import threading
from contextlib import suppress
from http.client import HTTPConnection, HTTPException, HTTPMessage, HTTPSConnection, IncompleteRead
from queue import Empty, SimpleQueue

Answer = tuple[int, HTTPMessage, bytes]
"""The status, the headers and the body."""


class Unanswered(Exception):
    """Worded to follow the server's name. It is `transient` if the connection failed or broke."""

    def __init__(self, problem: str, transient: bool) -> None:
        super().__init__(problem)
        self.transient = transient


class _Exchange:
    """What the caller and its thread share."""

    def __init__(self, path: str, body: bytes, headers: dict[str, str], limit: int) -> None:
        self._request = (path, body, headers)
        self._limit = limit
        self._socket: socket.socket | None = None
        self.abandoned = False
        self.outcome: SimpleQueue[Answer | Exception] = SimpleQueue()

    def over(self, connection: HTTPConnection) -> Answer:
        try:
            if connection.sock is None:
                connection.connect()
            self._socket = connection.sock
            if self.abandoned:
                raise TimeoutError
            connection.request("POST", *self._request)
            with connection.getresponse() as response:
                body = response.read(self._limit + 1)
                if response.length or len(body) > self._limit:
                    raise IncompleteRead(b"")
                return response.status, response.headers, body
        except BaseException:
            connection.close()
            raise
        finally:
            self._socket = None

    def abandon(self) -> None:
        self.abandoned = True
        if waiting := self._socket:
            with suppress(OSError):  # beneath TLS, whose state the thread is still using
                socket.socket.shutdown(waiting, socket.SHUT_RDWR)


class Connections:
    def __init__(
        self,
        host: str,
        port: int | None,
        tls: ssl.SSLContext | None,
        timeout: float,
        max_reply_bytes: int,
    ) -> None:
        self._address = (host, port or (443 if tls else 80))
        self._tls = tls
        self._timeout = timeout
        self._max_reply_bytes = max_reply_bytes
        self._pool: tuple[int, list[HTTPConnection]] = (os.getpid(), [])

    def post(self, path: str, body: bytes, headers: dict[str, str], seconds: float) -> Answer:
        """Every failure, and a wait of more than `seconds`, raises `Unanswered`."""
        if self._pool[0] != os.getpid():
            self.close()  # our copies only: the parent's connections stay open
        exchange = _Exchange(path, body, headers, self._max_reply_bytes)
        threading.Thread(target=self._run, args=(exchange,), daemon=True).start()
        try:
            outcome = exchange.outcome.get(timeout=seconds)
        except Empty:
            outcome = TimeoutError()
        finally:
            exchange.abandon()
        if isinstance(outcome, Exception):
            lasting = isinstance(outcome, ssl.SSLError) and not isinstance(outcome, ssl.SSLEOFError)
            raise Unanswered(self._describe(outcome), isinstance(outcome, OSError) and not lasting)
        return outcome

    def close(self) -> None:
        (_, idle), self._pool = self._pool, (os.getpid(), [])
        while connection := _take(idle):
            connection.close()

    def _run(self, exchange: _Exchange) -> None:
        try:
            exchange.outcome.put(self._answer(exchange))
        except Exception as error:
            exchange.outcome.put(error)

    def _answer(self, exchange: _Exchange) -> Answer:
        if kept := _take(self._pool[1]):
            try:
                return self._use(kept, exchange)
            except (ConnectionError, ssl.SSLEOFError):  # the server closed it while it lay idle
                if exchange.abandoned:
                    raise
        if self._tls:
            secure = HTTPSConnection(*self._address, timeout=self._timeout, context=self._tls)
            return self._use(secure, exchange)
        return self._use(HTTPConnection(*self._address, timeout=self._timeout), exchange)

    def _use(self, connection: HTTPConnection, exchange: _Exchange) -> Answer:
        answer = exchange.over(connection)
        if exchange.abandoned:
            connection.close()
        else:
            self._pool[1].append(connection)
        return answer

    def _describe(self, error: Exception) -> str:
        if isinstance(error, TimeoutError):
            return f"did not answer within {self._timeout:g} s; check it, or raise timeout"
        if isinstance(error, ssl.SSLCertVerificationError):
            return f"is not trusted ({error.verify_message}); check the url and ca_file"
        if isinstance(error, HTTPException):
            limit = f"{self._max_reply_bytes / 2**20:g} MiB"
            return f"gave no whole HTTP reply of at most {limit} ({type(error).__name__})"
        cause = isinstance(error, OSError) and error.strerror
        return f"cannot be reached ({cause or type(error).__name__}); check the url and the server"


def _take(idle: list[HTTPConnection]) -> HTTPConnection | None:
    """`pop` is atomic, so there is no lock for a fork to copy while it is held."""
    try:
        return idle.pop()
    except IndexError:
        return None
