"""Opening a session that cannot hang, and saying what went wrong without quoting a secret.

The driver's messages are never passed on. They can hold a row, or the part of a password that a
badly escaped URL put in place of the host.
"""

import math
import os
import re
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict

from phase_memory import ConfigError

T = TypeVar("T")

# These last for one transaction, since a pooler may then give the session to another program.
# The server gives up first, so that a slow statement is not taken for a server that hangs. Every
# statement names rows by key, and must use the index even if the statistics call the table empty.
_SETTINGS = """
SET LOCAL statement_timeout = {limit}; SET LOCAL idle_in_transaction_session_timeout = {limit};
SET LOCAL tcp_user_timeout = 25000; SET LOCAL enable_seqscan = off; SET LOCAL jit = off;
SET LOCAL search_path = "{schema}";
SELECT set_config('synchronous_commit', 'on', true)
WHERE current_setting('synchronous_commit') = 'off'
"""
_BY_STATE = {
    "25P02": "a statement failed, which ended this writer's turn; try again",
    "42501": "the role lacks a privilege; grant it the schema and its tables",
    "42P01": "a table is missing; check `url` and `schema`, or restore it",
    "42P07": "the schema holds another program's table; choose another `schema`",
    "23505": "a row is in the way that we did not write; run `phase-memory audit verify`",
    "53100": "the server's disk is full; make room",
    "57014": "a statement took too long; try again, or raise `timeout`",
}
_BY_WORDS = {
    "password|authentication|pg_hba": "the login was refused; check the user and the password",
    "does not exist": "there is no such database or role; check `url`",
    "certificate|support SSL": "TLS cannot be verified; check sslrootcert and sslmode in `url`",
    "read-only": "the server is read-only; name the primary in `url`",
    "too many|slots are reserved": "the server has no connection left; lower `max_connections`",
}
_LOCAL = re.compile(r"|[/@].*|localhost|127(\.\d+){3}|::1")


class Timeout(psycopg.OperationalError):
    """The server has not answered in time."""


class Unusable(psycopg.Error):
    """A failure in our own words, which are safe to show."""


class Session(psycopg.Connection[tuple[Any, ...]]):
    """Waits at most `timeout` seconds to hear from the server. TCP alone would wait for ever."""

    timeout = math.inf
    server: "Server"
    holds_lock = False
    in_use = False
    """Whether a call is under way in the transaction that holds the lock."""

    @contextmanager
    def waiting(self, timeout: float) -> Iterator[None]:
        usual, self.timeout = self.timeout, timeout
        try:
            yield
        finally:
            self.timeout = usual

    def wait(self, gen: Generator[Any, Any, T], *arguments: Any, **options: Any) -> T:
        return super().wait(self._with_timeout(gen), *arguments, **options)

    def _with_timeout(self, steps: Generator[Any, Any, T]) -> Generator[Any, Any, T]:
        heard = time.monotonic()
        try:
            wanted = next(steps)
            while True:
                if ready := (yield wanted):
                    heard = time.monotonic()
                elif time.monotonic() - heard > self.timeout:
                    self.close()
                    raise Timeout
                wanted = steps.send(ready)
        except StopIteration as finished:
            result: T = finished.value
            return result


class Server:
    """Where to connect, and how."""

    def __init__(self, url: str, password: str | None, schema: str, timeout: float) -> None:
        if not re.fullmatch(r"(?!pg_)[a-z_][a-z0-9_]{0,62}", schema):
            raise ConfigError("schema must be a name of at most 63 small letters, digits and _")
        if not 0 < timeout <= 86_400:
            raise ConfigError("timeout must be above 0 seconds, and at most 86400")
        self.schema, self.timeout = schema, timeout
        self.parameters = _parse(url)
        if password is not None:
            self.parameters["password"] = password
        self.settings = _SETTINGS.format(limit=math.ceil(timeout * 900), schema=schema)

    def connect(self) -> Session:
        # A prepared statement would stay behind in a session that a pooler has taken back.
        options: dict[str, Any] = self.parameters | {"connect_timeout": math.ceil(self.timeout)}
        session = Session.connect(autocommit=True, prepare_threshold=None, **options)
        session.server, session.timeout = self, self.timeout
        return session

    def describe(self, error: psycopg.Error) -> str:
        if isinstance(error, Unusable):
            return str(error)
        if is_timeout(error):
            remedy = "check the server and the size of any pooler's pool, or raise `timeout`"
            return f"no answer within {self.timeout:g} s; {remedy}"
        if error.sqlstate:
            unknown = f"{type(error).__name__} (SQLSTATE {error.sqlstate}); see the server's log"
            return _BY_STATE.get(error.sqlstate, unknown)
        known = (remedy for words, remedy in _BY_WORDS.items() if re.search(words, str(error)))
        return next(known, "the server cannot be reached; check that it runs, and `url`")


def is_timeout(error: psycopg.Error) -> bool:
    return isinstance(error, Timeout | psycopg.errors.ConnectionTimeout)


def _parse(url: str) -> dict[str, Any]:
    try:
        given: dict[str, Any] = conninfo_to_dict(url.strip())
    except (psycopg.Error, UnicodeError):
        given = {}
    if not given:
        raise ConfigError(
            "url must read postgresql://USER@HOST/DATABASE; "
            "give a password that has special characters as the option `password`"
        )
    # A replica would answer with the past.
    defaults = {"target_session_attrs": "read-write", "fallback_application_name": "phase-memory"}
    places = (given.get(key) or os.getenv(f"PG{key.upper()}", "") for key in ("host", "hostaddr"))
    if not all(map(_LOCAL.fullmatch, ",".join(places).split(","))):
        # libpq's own default checks no certificate, and falls back to clear text.
        defaults["sslmode"] = os.getenv("PGSSLMODE") or "verify-full"
    return defaults | given
