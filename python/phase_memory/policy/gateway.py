"""Asking a gateway, and taking anything but a clear yes for a no."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial

from phase_memory.model.errors import ConfigError, PhaseMemoryError, Refusal
from phase_memory.model.node import NodeClass
from phase_memory.model.operations import MemoryOperation
from phase_memory.policy.labels import deny_only
from phase_memory.ports import Decision, PolicyGateway, Request, adapter_name

UNDERSTOOD_OBLIGATIONS = frozenset({"audit"})
"""`audit` asks for an event, which every operation writes anyway."""

REVIEWABLE = frozenset(
    {
        MemoryOperation.PROFILE_IMPORT,
        MemoryOperation.GRAPH_IMPORT,
        MemoryOperation.LIFECYCLE_APPLY,
        MemoryOperation.MEMORY_STABILIZE,
        MemoryOperation.MEMORY_COMPACT,
        MemoryOperation.MEMORY_REFRESH,
        MemoryOperation.MEMORY_ARCHIVE,
        MemoryOperation.MEMORY_DELETE_REQUEST,
        MemoryOperation.MEMORY_UNDO,
        MemoryOperation.SUBJECT_ERASE,
    }
)
"""Where the obligation `review` is enforced, and so is understood as well."""

_request = partial(tuple.__new__, Request)  # as `Request._make`, in half the time


class GatewayFailure(Refusal):
    """The gateway raised an exception or gave a malformed answer."""

    def __init__(self, name: str, problem: str) -> None:
        super().__init__("gateway_error", f"gateway {name!r} {problem}", gateway=name)


class Veto(Decision):
    """A denial that names which of several gateways made it."""

    gateway: str

    def __init__(self, gateway: str, refusal: Decision) -> None:
        reason = f"{gateway}: {refusal.reason or 'the gateway said no'}"
        super().__init__(False, reason, refusal.obligations, refusal.decision_id)
        object.__setattr__(self, "gateway", gateway)


def decider(gateway: PolicyGateway, decision: Decision) -> str:
    return decision.gateway if isinstance(decision, Veto) else adapter_name(gateway)


def ignores_labels(gateway: PolicyGateway) -> bool:
    """Whether its class says so. A subclass may decide otherwise, and so does not inherit this."""
    return vars(type(gateway)).get("ignores_labels") is True


def ignores_tenants(gateway: PolicyGateway) -> bool:
    """As `ignores_labels`, for the tenant of a node."""
    return vars(type(gateway)).get("ignores_tenants") is True


def about_classes(request: Request, classes: Iterable[NodeClass]) -> list[Request]:
    """The same question, once for each class."""
    operation, actor, context, graph, subject, _ = request
    return [_request((operation, actor, context, graph, subject, each)) for each in classes]


def ask(gateway: PolicyGateway, requests: Sequence[Request]) -> list[Decision]:
    """A class with tags must be allowed both without them and with them among its labels.

    So a rule against a label holds for a tag too, and a rule for a label is not met by one.
    """
    if ignores_labels(gateway):
        return ask_as_given(gateway, requests)
    if not requests:
        return []
    plain, tagged = list(requests), {}
    for at, request in enumerate(requests):
        node_class = request.node_class
        if node_class is not None and ((extra := deny_only(node_class)) or node_class.owners):
            call, basic = request[:-1], node_class.basic()
            plain[at] = Request(*call, basic)
            if extra:
                tagged[at] = Request(*call, NodeClass(basic.labels | extra, *basic[1:]))
    if not tagged:
        return ask_as_given(gateway, plain)
    distinct = list(dict.fromkeys([*plain, *tagged.values()]))
    answers = dict(zip(distinct, ask_as_given(gateway, distinct), strict=True))
    decisions = [answers[request] for request in plain]
    for at, request in tagged.items():
        decisions[at] = _both(decisions[at], answers[request])
    return decisions


def require(gateway: PolicyGateway, requests: Sequence[Request]) -> list[Decision]:
    """As `ask`, but raises unless each is allowed."""
    answers = ask(gateway, requests) if requests else []
    for answer in answers:
        if not answer.allowed:
            by = {"gateway": decider(gateway, answer), "decision_id": answer.decision_id}
            raise Refusal("gateway_denied", answer.reason or "the gateway said no", **by)
    return answers


def _both(first: Decision, second: Decision) -> Decision:
    if not first.allowed or (second.allowed and not second.obligations):
        return first
    if not second.allowed:
        return second
    obligations = tuple(dict.fromkeys([*first.obligations, *second.obligations]))
    return Decision(True, first.reason, obligations, first.decision_id)


def ask_as_given(
    gateway: PolicyGateway, requests: Sequence[Request], name: str = ""
) -> list[Decision]:
    decisions = _decide(gateway, requests, name)
    # Gateways tend to answer a batch with the same few objects.
    distinct = dict(zip(map(id, decisions), decisions, strict=True))
    if len(decisions) != len(requests) or not all(map(_is_sound, distinct.values())):
        problem = "did not answer each request with one Decision(bool, str, obligations)"
        raise GatewayFailure(name or adapter_name(gateway), problem)
    if any(decision.obligations for decision in distinct.values()):
        return list(map(_enforceable, requests, decisions))
    return decisions


def _decide(gateway: PolicyGateway, requests: Sequence[Request], name: str) -> list[Decision]:
    try:
        return list(gateway.decide(tuple(requests)))
    except GatewayFailure:  # of one among several, which it names already
        raise
    except Exception as error:
        name, problem = name or adapter_name(gateway), f"raised {type(error).__name__}"
        if isinstance(error, PhaseMemoryError) or all(r.node_class is None for r in requests):
            raise GatewayFailure(name, f"{problem}: {error}") from error
    # Any other exception, such as a KeyError, can quote the labels of a withheld node.
    raise GatewayFailure(name, f"{problem} for a class of nodes, whose labels it could quote")


def _is_sound(decision: object) -> bool:
    return (
        isinstance(decision, Decision)
        and isinstance(decision.allowed, bool)
        and isinstance(decision.reason, str)
        and isinstance(decision.obligations, list | tuple)
        and isinstance(decision.decision_id, str | None)
    )


def _enforceable(request: Request, decision: Decision) -> Decision:
    if isinstance(decision, Veto):
        return decision
    names = tuple(map(str, decision.obligations))
    understood = UNDERSTOOD_OBLIGATIONS | ({"review"} if request.operation in REVIEWABLE else set())
    if decision.allowed and (unknown := sorted(set(names) - understood)):
        reason = f"allowed only under obligations that are not understood: {', '.join(unknown)}"
        return Decision(False, reason, names, decision.decision_id)
    return Decision(decision.allowed, decision.reason, names, decision.decision_id)


class AllOf:
    """Asks each gateway in turn, about the requests that those before it have allowed."""

    def __init__(self, gateways: Sequence[PolicyGateway]) -> None:
        self._gateways = dict(zip(_distinct_names(gateways), gateways, strict=True))
        self.name = "+".join(self._gateways)

    def decide(self, requests: Sequence[Request]) -> list[Decision]:
        answers: list[dict[str, Decision]] = [{} for _ in requests]
        undecided = list(range(len(requests)))
        for name, gateway in self._gateways.items():
            if undecided:
                decisions = ask_as_given(gateway, [requests[at] for at in undecided], name)
                for at, decision in zip(undecided, decisions, strict=True):
                    answers[at][name] = decision
                undecided = [at for at in undecided if answers[at][name].allowed]
        return [*map(_merge, answers)]


def all_of(gateways: Sequence[PolicyGateway]) -> PolicyGateway:
    if not gateways:
        raise ConfigError("a runtime needs at least one gateway")
    return AllOf(gateways) if gateways[1:] else gateways[0]


def _merge(answers: dict[str, Decision]) -> Decision:
    name, last = next(reversed(answers.items()))
    if not last.allowed:
        return Veto(name, last)
    return Decision(
        True,
        "; ".join(f"{name}: {each.reason or 'allowed'}" for name, each in answers.items()),
        tuple({duty: None for each in answers.values() for duty in each.obligations}),
        " ".join(each.decision_id for each in answers.values() if each.decision_id) or None,
    )


def _distinct_names(gateways: Sequence[PolicyGateway]) -> list[str]:
    """Gateways that share a name get their place in the list, as in `opa#2`."""
    names = [*map(adapter_name, gateways)]
    counts = Counter(names)
    return [f"{name}#{at}" if counts[name] > 1 else name for at, name in enumerate(names, 1)]
