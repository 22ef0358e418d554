"""What the runtime relies on in a gateway."""

from collections.abc import Sequence

from phase_memory.policy import MemoryOperation
from phase_memory.policy.gateway import ask, ask_as_given
from phase_memory.ports import NodeClass, PolicyContext, PolicyGateway, Request, verify_adapter
from phase_memory.testing._trials import AWKWARD, across_a_fork, in_threads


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
