"""A few kept sessions, shared by threads and never by a fork."""

import os
import select
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from threading import Semaphore, local
from weakref import WeakSet

import psycopg
from psycopg.pq import TransactionStatus

from phase_memory import ConfigError, PhaseMemoryError
from phase_memory.ports import on_fork
from phase_memory_postgres.lock import commit_and_continue, keeping_lock
from phase_memory_postgres.server import Server, Session, Timeout, is_timeout

_BRIEF_WAIT_SECONDS = 1.0
_REST_SECONDS = 0.5
_resting_until: dict[str, float] = {}
"""By server. After a timeout, the rest of that operation fails at once instead of waiting anew."""

_pools: WeakSet["Pool"] = WeakSet()
_inherited: list[Session] = []


class Busy(Exception):
    """A caller that would not wait got no session, as when a pooler has lent out all of them."""


class Pool:
    """Connects on first use, runs `prepare` once, and raises each failure as a `failure`."""

    def __init__(
        self,
        server: Server,
        size: int,
        prepare: Callable[[Session], None],
        failure: type[PhaseMemoryError],
    ) -> None:
        self._idle: list[Session] = []
        if size < 1:
            raise ConfigError("max_connections must be at least 1")
        self._server, self._size, self._failure = server, size, failure
        self._prepare: Callable[[Session], None] | None = prepare
        self._address = repr([server.parameters.get(key) for key in ("host", "hostaddr", "port")])
        self._start_afresh()
        _pools.add(self)

    def _start_afresh(self) -> None:
        self._idle = []
        self._sessions: WeakSet[Session] = WeakSet()
        self._seats = Semaphore(self._size)
        self._thread = local()

    @contextmanager
    def transaction(self, *, wait: bool = True) -> Iterator[Session]:
        """Commits at the end. Within the block, the thread gets the same one, even once broken."""
        with self._describing_failures():
            if (own := getattr(self._thread, "session", None)) is None:
                yield from self._lend(wait)
                return
            was_in_use, own.in_use = own.in_use, True
            try:
                yield own
            finally:
                own.in_use = was_in_use

    @contextmanager
    def borrow(self, holder: Session, *, writes: bool) -> Iterator[Session]:
        """Like `transaction`, in another pool's session that holds a lock, and keeps it."""
        differs = self._server.settings != holder.server.settings
        with self._describing_failures(), holder.waiting(self._server.timeout):
            with keeping_lock(holder):
                if differs:
                    holder.execute(self._server.settings)
                if prepare := self._prepare:
                    prepare(holder)
                yield holder
                if differs:
                    holder.execute(holder.server.settings)
            if writes or prepare:
                commit_and_continue(holder)
            self._prepare = None

    @contextmanager
    def _describing_failures(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            if is_timeout(error):
                _resting_until[self._address] = time.monotonic() + _REST_SECONDS
            raise self.error(self._server.describe(error)) from None

    def error(self, problem: str) -> PhaseMemoryError:
        return self._failure(f"PostgreSQL, schema {self._server.schema}: {problem}")

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    __del__ = close

    def _lend(self, wait: bool) -> Iterator[Session]:
        seats, idle, thread = self._seats, self._idle, self._thread
        if not seats.acquire(timeout=self._server.timeout):
            raise self.error("no connection came free; check the server, or add `max_connections`")
        session = None
        try:
            if time.monotonic() < _resting_until.get(self._address, 0):
                raise self.error("no answer a moment ago; check the server, and try again")
            session = thread.session = self._kept() or self._open()
            if prepare := self._prepare:
                with self._committing(session, wait):
                    prepare(session)
                self._prepare = None
            with self._committing(session, wait):
                yield session
        finally:
            thread.session = None
            if session and session.pgconn.transaction_status == TransactionStatus.IDLE:
                idle.append(session)
            elif session:
                session.close()
            seats.release()

    @contextmanager
    def _committing(self, session: Session, wait: bool) -> Iterator[None]:
        try:
            # Behind a pooler, this is where a client waits for one of the server's sessions.
            with session.waiting(self._server.timeout if wait else _BRIEF_WAIT_SECONDS):
                session.execute(f"BEGIN ISOLATION LEVEL READ COMMITTED; {self._server.settings}")
        except Timeout:
            if wait:
                raise
            raise Busy from None
        try:
            yield
        except Exception:
            with suppress(psycopg.Error):
                session.rollback()
            raise
        if not session.closed:
            session.commit()

    def _kept(self) -> Session | None:
        with suppress(IndexError):
            while True:
                session, watch = self._idle.pop(), select.poll()
                watch.register(session.fileno(), select.POLLIN)
                if not watch.poll(0):  # all that an idle session ever hears is the server's goodbye
                    return session
                session.close()
        return None

    def _open(self) -> Session:
        session = self._server.connect()
        self._sessions.add(session)
        return session


def _after_fork() -> None:
    # Closing would end the parent's sessions, and keeping the sockets would keep its locks
    # after it has died. So the child's descriptors are pointed at nothing.
    with open(os.devnull, "rb") as nothing:  # noqa: PTH123
        for pool in _pools:
            for session in pool._sessions:
                with suppress(psycopg.Error):
                    os.dup2(nothing.fileno(), session.fileno(), inheritable=False)
                _inherited.append(session)
            pool._start_afresh()


on_fork(after_in_child=_after_fork)
