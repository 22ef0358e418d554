"""Handing events to sinks: to all at once, through a queue, or in one commit for many threads."""

import atexit
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any
from weakref import WeakSet

import orjson

from phase_memory.model.envelope import Diagnostic
from phase_memory.model.errors import AuditError
from phase_memory.model.event import EVENT_SCHEMA
from phase_memory.ports import AuditEvent, AuditSink, adapter_name, verify_adapter
from phase_memory.ports.locks import reset_now_and_after_fork

_BATCH = 500
_IDLE_SECONDS = 5.0

_sinks: WeakSet["OptionalSink"] = WeakSet()


def record(sinks: Sequence[AuditSink], fields: dict[str, Any]) -> None:
    """Return once every sink has the event. One that fails does not keep it from the others."""
    events = (AuditEvent(orjson.dumps({"schema": EVENT_SCHEMA, **fields})),)
    failures: list[tuple[AuditSink, Exception]] = []
    for sink in sinks:
        try:
            if (answer := sink.write(events)) is not None:  # type: ignore[func-returns-value]
                raise TypeError(f"write() must return None, not {type(answer).__name__}")
        except Exception as error:
            failures.append((sink, error))
    if failures:
        sink, cause = failures[0]
        raise AuditError(
            f"sink {adapter_name(sink)!r} did not keep the audit event "
            f"({type(cause).__name__}: {cause}); nothing is returned until it does"
        ) from cause


class _Group:
    def __init__(self) -> None:
        self.parts: list[bytes] = []
        self.error: BaseException | None = None
        self.running = threading.Lock()
        self.running.acquire()


class GroupCommit:
    """The first thread of a group commits for all of them. `turn` is held around each commit."""

    def __init__(self, commit: Callable[[bytes], None]) -> None:
        self._commit = commit
        reset_now_and_after_fork(self, GroupCommit._start_afresh)

    def _start_afresh(self) -> None:
        self.turn = threading.Lock()
        self._joining = threading.Lock()
        self._open: _Group | None = None

    def submit(self, data: bytes) -> None:
        """Return once a commit that included `data` has."""
        mine = _Group()
        try:
            with self._joining:
                group = self._open = self._open or mine
                group.parts.append(data)
            if group is mine:
                with self.turn:
                    self._close(mine)
                    self._commit(b"".join(mine.parts))
                return
        except BaseException as error:
            mine.error = error
            self._close(mine)
            raise
        finally:
            mine.running.release()
        with group.running:
            if failure := group.error:
                raise AuditError(str(failure) or "the write was interrupted") from failure

    def _close(self, group: _Group) -> None:
        with self._joining:
            if self._open is group:
                self._open = None


class OptionalSink:
    """A sink that no operation waits for. In the config, set `required = false` in its table.

    At least one sink must be required. An optional one is written from a queue of `max_events`
    events, 10,000 by default.

    - A batch that fails, or an event that finds the queue full, is dropped and counted.
    - After a write fails or hangs for `timeout` seconds (one by default), envelopes carry the
      diagnostic `optional_sink_failed` until a write succeeds. The logger `phase_memory` warns too.
    - Closing or exiting waits that long for the queue. A forked child that leaves by `os._exit`, as
      `multiprocessing` does, must close its runtime first.
    - A sink that cannot be built, for example with a bad option, still stops start-up.
    """

    def __init__(self, sink: AuditSink, *, max_events: int = 10_000, timeout: float = 1.0) -> None:
        verify_adapter(sink, AuditSink)
        self.sink = sink
        self.name = adapter_name(sink)
        self.path = getattr(sink, "path", None)
        self._max_events, self.timeout = max_events, timeout
        # What is queued at a fork is the parent's to deliver.
        reset_now_and_after_fork(self, OptionalSink._start_afresh)
        _sinks.add(self)

    def _start_afresh(self) -> None:
        self.dropped = 0
        """How many of this process's events are not known to have reached the sink."""
        self._changed = threading.Condition()
        self._waiting: list[AuditEvent] = []
        self._sending: list[AuditEvent] = []
        self._sending_since = 0.0
        self._has_worker = False
        self._problem: str | None = None

    def write(self, events: Sequence[AuditEvent]) -> None:
        with self._changed:
            room = max(self._max_events - len(self._waiting), 0)
            self._waiting += events[:room]
            if len(events) > room:
                self._report(self._problem or "its queue is full", len(events) - room)
            if not self._has_worker:
                with suppress(RuntimeError):  # no thread can be started; the next write tries again
                    threading.Thread(target=self._deliver, daemon=True).start()
                    self._has_worker = True
            self._changed.notify_all()

    def diagnostics(self) -> list[Diagnostic]:
        """One, from a write that fails or hangs until one succeeds."""
        with self._changed:
            waited = time.monotonic() - self._sending_since
            if self._sending and waited > self.timeout and not self._problem:
                self._report("it does not answer")
            if not self._problem:
                return []
            facts = {"sink": self.name, "dropped": self.dropped, "message": self._describe()}
            return [{"code": "optional_sink_failed", **facts}]

    def close(self) -> None:
        """Wait briefly for the queue and, if that empties, for the sink to close."""
        if self._flush() and hasattr(self.sink, "close"):
            closing = threading.Thread(target=self._close_sink, daemon=True)
            with suppress(RuntimeError):  # the interpreter is exiting
                closing.start()
                closing.join(self.timeout)

    def _close_sink(self) -> None:
        try:
            self.sink.close()  # type: ignore[attr-defined]
        except Exception as error:
            _warn(f"optional sink {self.name!r} did not close ({type(error).__name__})")

    def _flush(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: not (self._waiting or self._sending), self.timeout)
            lost = len(self._waiting) + len(self._sending)
            self._waiting, self._sending = [], []
            if lost:
                self.dropped += lost
                self._problem = self._problem or "it does not answer"
                _warn(self._describe())
            return not lost

    def _deliver(self) -> None:
        while batch := self._next_batch():
            problem = None
            try:
                if self.sink.write(batch) is not None:  # type: ignore[func-returns-value]
                    problem = "its write() must return None"
            except BaseException as error:  # even SystemExit, which would end this thread unseen
                problem = f"{type(error).__name__}: {error}"
            with self._changed:
                if problem:
                    self._report(problem, len(self._sending))
                elif self._problem:
                    self._problem = None
                    _warn(f"optional sink {self.name!r} works again; {self._losses()}")
                self._sending = []
                self._changed.notify_all()

    def _next_batch(self) -> list[AuditEvent]:
        with self._changed:
            self._has_worker = bool(self._changed.wait_for(lambda: self._waiting, _IDLE_SECONDS))
            self._sending, self._waiting = self._waiting[:_BATCH], self._waiting[_BATCH:]
            self._sending_since = time.monotonic()
            return self._sending

    def _report(self, problem: str, lost: int = 0) -> None:
        """Warn once for each outage, and not for each event."""
        self.dropped += lost
        was, self._problem = self._problem, problem
        if not was:
            _warn(self._describe())

    def _describe(self) -> str:
        return f"optional sink {self.name!r} is failing ({self._problem}); {self._losses()}"

    def _losses(self) -> str:
        return f"events dropped so far: {self.dropped:,}"


def _warn(message: str) -> None:
    import logging

    logging.getLogger("phase_memory").warning("%s", message)


@atexit.register
def _flush_at_exit() -> None:
    for sink in list(_sinks):
        sink._flush()
