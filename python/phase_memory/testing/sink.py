"""What the runtime relies on in a sink."""

import json
from collections.abc import Callable, Iterable

from phase_memory import AuditError, Runtime
from phase_memory.ports import AuditEvent, AuditSink, verify_adapter
from phase_memory.testing._trials import AWKWARD, THREADS, across_a_fork, in_threads
from phase_memory.testing.doubles import RecordingSink

Kept = Callable[[], Iterable[bytes | str]]


class AuditSinkContract:
    """Give it three fixtures.

    `sink` is new and empty. `kept` is a function that reads back the JSON of its events, oldest
    first, from where they are stored. `failing_sink` has started, but cannot store anything.
    """

    def test_it_has_the_shape_of_the_port(self, sink: AuditSink) -> None:
        verify_adapter(sink, AuditSink)

    def test_an_event_is_kept_before_the_operation_returns(
        self, sink: AuditSink, kept: Kept
    ) -> None:
        envelope = Runtime(sinks=[sink]).plan_activation([])
        found = [event["operation_id"] for event in _read(kept)]
        assert found == [envelope.operation_id], "write() returned before the event was stored"

    def test_batches_are_kept_whole_and_in_order(self, sink: AuditSink, kept: Kept) -> None:
        events = _events(str(-number) for number in range(40))
        for batch in (events[:1], [], events[1:]):
            sink.write(batch)
        assert _read(kept) == events, "events were lost, repeated, changed or reordered"

    def test_any_text_is_kept_as_it_is(self, sink: AuditSink, kept: Kept) -> None:
        events = _events([*AWKWARD, "long " * 20_000])
        sink.write(events)
        assert _read(kept) == events, "an event was changed or cut short"

    def test_a_failure_stops_the_operation(self, failing_sink: AuditSink) -> None:
        try:
            Runtime(sinks=[failing_sink]).plan_activation([])
        except AuditError:
            return
        raise AssertionError("write() must raise when it cannot store an event")

    def test_threads_lose_nothing(self, sink: AuditSink, kept: Kept) -> None:
        _check_writers(sink, kept, THREADS, in_threads)

    def test_both_sides_of_a_fork_lose_nothing(self, sink: AuditSink, kept: Kept) -> None:
        _check_writers(sink, kept, 3, across_a_fork)


def _check_writers(
    sink: AuditSink, kept: Kept, count: int, run: Callable[[Callable[[int], None]], object]
) -> None:
    batches = [_events([str(writer)] * 10) for writer in range(count)]

    def write(writer: int) -> None:
        for event in batches[writer]:
            sink.write([event])

    run(write)
    found = sorted(_read(kept), key=lambda event: event["actor"])
    expected = [event for batch in batches for event in batch]
    assert found == expected, "a writer's events were lost, repeated or reordered"


def _events(actors: Iterable[str]) -> list[AuditEvent]:
    """Real events, one for each actor."""
    recorder = RecordingSink()
    runtime = Runtime(sinks=[recorder])
    for actor in actors:
        runtime.plan_activation([{"id": "n1", "text": "a memory"}], actor=actor)
    return recorder.events


def _read(kept: Kept) -> list[AuditEvent]:
    # Events compare as mappings, so a sink may store other JSON text for the same value.
    return [AuditEvent(json.dumps(json.loads(line)).encode()) for line in kept()]
