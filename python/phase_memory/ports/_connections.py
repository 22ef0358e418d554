"""urllib3's kept connections, with one deadline over a whole exchange.

A socket's timeout bounds each read, so a server that trickles bytes outlasts it, and a name's
look-up has none. So the exchange runs in a thread, which the caller stops waiting for.
"""

import logging
import os
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from http.client import HTTPException, IncompleteRead
from queue import Empty, SimpleQueue
from threading import Thread, current_thread
from typing import Any, cast

import urllib3
from urllib3.connection import HTTPConnection, HTTPSConnection

from phase_memory.ports.endpoint import EndpointError

Answer = tuple[urllib3.BaseHTTPResponse, bytes]


class _Exchange(Thread):
    def __init__(self, work: Callable[["_Exchange"], Answer]) -> None:
        super().__init__(daemon=True)
        self._work = work
        self.socket: socket.socket | None = None
        self.reused = self.abandoned = False
        self.outcome: Answer | BaseException = TimeoutError()

    def run(self) -> None:
        try:
            self.outcome = self._work(self)
        except Exception as error:
            self.outcome = _cause(error)

    def wait(self, seconds: float) -> Answer | BaseException:
        try:
            self.join(seconds)
            return self.outcome
        finally:
            self.abandoned = True
            if self.socket and self.is_alive():
                with suppress(OSError):  # beneath TLS, whose state the thread is still using
                    socket.socket.shutdown(self.socket, socket.SHUT_RDWR)


class _Plain(HTTPConnection):
    """Hands its socket to the exchange, and sends nothing once that is abandoned."""

    _used_socket: object = None

    def request(self, *arguments: Any, **options: Any) -> None:
        exchange = cast("_Exchange", current_thread())
        if self.sock is None:
            self.connect()
        exchange.reused = self.sock is self._used_socket
        exchange.socket = self._used_socket = self.sock
        if exchange.abandoned:
            raise TimeoutError
        super().request(*arguments, **options)


class _Secure(_Plain, HTTPSConnection):
    pass


# It would log a malformed header in full, and a server's words may echo the token.
logging.getLogger("urllib3.connection").addFilter(
    lambda _: not isinstance(current_thread(), _Exchange)
)


class Connections:
    def __init__(self, origin: str, tls: ssl.SSLContext | None, timeout: float, limit: int) -> None:
        self._origin, self._timeout, self._limit = origin, timeout, limit
        self._pid = os.getpid()
        # Unlike urllib3's own queue, it has no lock for a fork to copy while it is held.
        self._idle: SimpleQueue[HTTPConnection | None] = SimpleQueue()
        secure = {"ssl_context": tls} if tls else {}
        self._pool = urllib3.connection_from_url(origin, timeout=timeout, **secure)
        self._pool.ConnectionCls = _Secure if tls else _Plain
        self._pool.pool = self._idle  # type: ignore[assignment]

    def post(self, path: str, body: bytes, headers: dict[str, str], seconds: float) -> Answer:
        """Every failure, and a wait of more than `seconds`, raises `EndpointError`."""
        if self._pid != os.getpid():
            self.close()  # our copies only: the parent's connections stay open
            self._pid = os.getpid()

        def work(exchange: _Exchange) -> Answer:
            try:
                return self._send(path, body, headers)
            except urllib3.exceptions.HTTPError as error:
                dropped = isinstance(_cause(error), ConnectionError | ssl.SSLEOFError)
                if exchange.abandoned or not (exchange.reused and dropped):
                    raise
            self.close()  # the server closed one while it lay idle, and so probably the others
            return self._send(path, body, headers)

        exchange = _Exchange(work)
        exchange.start()
        outcome = exchange.wait(seconds)
        if isinstance(outcome, BaseException):
            lasting = isinstance(outcome, ssl.SSLError) and not isinstance(outcome, ssl.SSLEOFError)
            transient = isinstance(outcome, OSError) and not lasting
            raise EndpointError(f"{self._origin} {self._describe(outcome)}", transient=transient)
        return outcome

    def close(self) -> None:
        with suppress(Empty):
            while True:
                if connection := self._idle.get_nowait():
                    connection.close()

    def _send(self, path: str, body: bytes, headers: dict[str, str]) -> Answer:
        with self._pool.urlopen(
            "POST", path, body, headers, retries=False, redirect=False, preload_content=False
        ) as response:
            answer = response.read(self._limit + 1, decode_content=False)
            if response.length_remaining or len(answer) > self._limit:
                raise IncompleteRead(b"")
            return response, answer

    def _describe(self, error: BaseException) -> str:
        if isinstance(error, TimeoutError):
            return f"did not answer within {self._timeout:g} s; check it, or raise timeout"
        if isinstance(error, ssl.SSLCertVerificationError):
            return f"is not trusted ({error.verify_message}); check the url and ca_file"
        if isinstance(error, HTTPException):
            limit = f"{self._limit / 2**20:g} MiB"
            return f"gave no whole HTTP reply of at most {limit} ({type(error).__name__})"
        cause = isinstance(error, OSError) and error.strerror
        return f"cannot be reached ({cause or type(error).__name__}); check the url and the server"


def _cause(error: BaseException) -> BaseException:
    """The standard library's error, inside urllib3's."""
    while isinstance(error, urllib3.exceptions.HTTPError) and error.__context__:
        error = error.__context__
    return error
