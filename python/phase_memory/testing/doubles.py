"""Stand-ins to pass to `Runtime`, which remember what they were given."""

import re
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime, timedelta

from phase_memory.ports import AuditEvent, Decision, Request, Span


class FixedClock:
    """A clock that moves only when told to."""

    def __init__(self, now: datetime = datetime(2030, 1, 1, tzinfo=UTC)) -> None:
        self.now = now

    def __call__(self) -> datetime:
        return self.now

    def advance(self, **duration: float) -> None:
        """Takes the keywords of `timedelta`, as in `advance(days=30)`."""
        self.now += timedelta(**duration)


class RecordingGateway:
    """Answers each request with `answer(request)`, by default a yes, and keeps the `batches`."""

    def __init__(self, answer: Callable[[Request], Decision] = lambda _: Decision(True)) -> None:
        self.answer = answer
        self.batches: list[list[Request]] = []

    def decide(self, requests: Sequence[Request]) -> list[Decision]:
        self.batches.append(list(requests))
        return [self.answer(request) for request in requests]


class RecordingSink:
    """Keeps the `events`. While `error` is set it raises that, like a sink that is down."""

    def __init__(self, error: Exception | None = None) -> None:
        self.error = error
        self.events: list[AuditEvent] = []

    def write(self, events: Sequence[AuditEvent]) -> None:
        if self.error:
            raise self.error
        self.events.extend(events)


class RecordingRedactor:
    """Finds the values of `kinds`, as in `{"Dana": "person"}`, and keeps the `texts` it saw."""

    def __init__(self, kinds: Mapping[str, str] | None = None) -> None:
        self.kinds = dict(kinds or {})
        self.texts: list[str] = []

    def find(self, texts: Sequence[str]) -> list[list[Span]]:
        self.texts.extend(texts)
        return [
            [
                Span(*found.span(), kind)
                for value, kind in self.kinds.items()
                for found in re.finditer(re.escape(value), text)
            ]
            for text in texts
        ]
