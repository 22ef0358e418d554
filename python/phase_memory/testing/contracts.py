"""What the runtime relies on in a gateway, a sink and a redactor."""

import json
from collections.abc import Callable, Iterable, Sequence

from phase_memory import AuditError, Runtime
from phase_memory.policy import MemoryOperation
from phase_memory.policy.gateway import ask, ask_as_given
from phase_memory.ports import (
    AuditEvent,
    AuditSink,
    NodeClass,
    PolicyContext,
    PolicyGateway,
    Redactor,
    Request,
    verify_adapter,
)
from phase_memory.redaction.plugins import spans_of
from phase_memory.testing._trials import AWKWARD, THREADS, across_a_fork, in_threads
from phase_memory.testing.doubles import RecordingSink


class PolicyGatewayContract:
    """Give it a fixture `gateway`, which allows the request `allowed` and refuses `refused`.

    By default those are a recall by `agent:test` and one by `stranger`. A gateway that refuses
    nothing sets `refused` to None.
    """

    allowed = Request(MemoryOperation.GRAPH_ACTIVATION_PLAN, "agent:test", PolicyContext())
    refused: Request | None = allowed._replace(actor="stranger")

    def test_it_has_the_shape_of_the_port(self, gateway: PolicyGateway) -> None:
        verify_adapter(gateway, PolicyGateway)

    def test_it_allows_and_refuses(self, gateway: PolicyGateway) -> None:
        assert _verdicts(gateway, [self.allowed]) == [True], "it refused the request `allowed`"
        if self.refused:
            assert _verdicts(gateway, [self.refused]) == [False], "it allowed the request `refused`"

    def test_an_empty_batch_has_no_answers(self, gateway: PolicyGateway) -> None:
        assert ask_as_given(gateway, []) == []

    def test_answers_keep_the_order_of_the_requests(self, gateway: PolicyGateway) -> None:
        self._check_batch(gateway, 0, size=300)

    def test_any_request_gets_the_same_answer_alone_as_in_a_batch(
        self, gateway: PolicyGateway
    ) -> None:
        requests = [self.allowed._replace(operation=operation) for operation in MemoryOperation]
        for word in AWKWARD:
            words = frozenset({word})
            read = self.allowed._replace(operation=MemoryOperation.NODE_READ)
            requests += [
                self.allowed._replace(actor=word, graph_id=word, subject_id=word),
                self.allowed._replace(context=PolicyContext(words, words, words, tenant=word)),
                read._replace(node_class=NodeClass(words, word, word, True, word)),
                read._replace(node_class=NodeClass(words)),
            ]
        together = _verdicts(gateway, requests)
        alone = [_verdicts(gateway, [request])[0] for request in requests]
        assert together == alone, "an answer depends on the other requests of its batch"

    def test_threads_get_their_own_answers(self, gateway: PolicyGateway) -> None:
        in_threads(lambda number: self._check_batches(gateway, number))

    def test_it_works_on_both_sides_of_a_fork(self, gateway: PolicyGateway) -> None:
        across_a_fork(lambda number: self._check_batches(gateway, number))

    def _check_batches(self, gateway: PolicyGateway, number: int) -> None:
        for _ in range(10):
            self._check_batch(gateway, number, size=12 + number)

    def _check_batch(self, gateway: PolicyGateway, number: int, size: int) -> None:
        refused = [self.refused if at % (number + 3) == 0 else None for at in range(size)]
        verdicts = _verdicts(gateway, [request or self.allowed for request in refused])
        assert verdicts == [not request for request in refused], "answers went to other requests"


def _verdicts(gateway: PolicyGateway, requests: Sequence[Request]) -> list[bool]:
    """Asked as the runtime asks, which raises on anything but one sound decision each."""
    return [decision.allowed for decision in ask(gateway, requests)]


Kept = Callable[[], Iterable[bytes | str]]


class AuditSinkContract:
    """Give it three fixtures:

    - `sink` is new and empty.
    - `kept` is a function without arguments that reads the sink's events back from where they are
      stored. It returns one JSON text for each event, as `bytes` or `str`, oldest first.
    - `failing_sink` has started, but cannot store anything.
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


_HARMLESS = "nothing to see here"


class RedactorContract:
    """Give it a fixture `redactor`, a `text`, and the one `value` in it that must be found."""

    text: str
    value: str

    def test_it_has_the_shape_of_the_port(self, redactor: Redactor) -> None:
        verify_adapter(redactor, Redactor)

    def test_the_value_does_not_leave_the_runtime(self, redactor: Redactor) -> None:
        envelope = Runtime(redactors=[redactor]).plan_activation([{"id": "1", "text": self.text}])
        (node,) = envelope.data["selected"]
        assert "[REDACTED:" in node["text"] and self.value not in node["text"], "it was not found"

    def test_an_empty_batch_has_no_results(self, redactor: Redactor) -> None:
        assert _values(redactor, []) == []

    def test_results_keep_the_order_of_the_texts(self, redactor: Redactor) -> None:
        self._check_batch(redactor, 0)

    def test_every_occurrence_is_found(self, redactor: Redactor) -> None:
        found = _values(redactor, [f"{self.text}\n\n{self.text}"])
        assert found == [[self.value] * 2], "a value that occurs twice needs two spans"

    def test_offsets_count_code_points(self, redactor: Redactor) -> None:
        (found,) = _values(redactor, [f"naïve café 🙂🙂.\n\n{self.text}"])
        assert self.value in found, "offsets must count code points, not bytes or UTF-16 units"

    def test_the_end_of_a_long_text_is_read(self, redactor: Redactor) -> None:
        (found,) = _values(redactor, [f"{_HARMLESS}.\n" * 1500 + self.text])
        assert self.value in found, "a long text was cut short"

    def test_any_text_gets_sound_spans(self, redactor: Redactor) -> None:
        assert _values(redactor, ["", *AWKWARD, self.text])[-1] == [self.value]

    def test_threads_get_their_own_results(self, redactor: Redactor) -> None:
        in_threads(lambda number: self._check_batch(redactor, number))

    def test_it_works_on_both_sides_of_a_fork(self, redactor: Redactor) -> None:
        across_a_fork(lambda number: self._check_batch(redactor, number))

    def _check_batch(self, redactor: Redactor, number: int) -> None:
        holds = [at % (number + 3) == 0 for at in range(20)]
        found = _values(redactor, [self.text if each else _HARMLESS for each in holds])
        expected = [[self.value] if each else [] for each in holds]
        assert found == expected, "spans must cover `value` exactly, in the texts that hold it"


def _values(redactor: Redactor, texts: Sequence[str]) -> list[list[str]]:
    """Asked as the runtime asks, which raises on an unsound span. Equal spans count once."""
    return [
        [text[start:end] for start, end in sorted({span[:2] for span in spans})]
        for text, spans in zip(texts, spans_of(redactor, texts), strict=True)
    ]
