"""Asking a gateway, and taking anything but a clear yes for a no."""

from collections.abc import Sequence

from phase_memory.ports import Decision, PolicyGateway, Request, adapter_name

UNDERSTOOD_OBLIGATIONS = frozenset({"audit"})
"""`audit` asks for an event, which every operation writes anyway."""


class GatewayFailure(Exception):
    """The gateway raised or talked nonsense. The pipeline turns this into a refusal."""


def ask(gateway: PolicyGateway, requests: Sequence[Request]) -> list[Decision]:
    try:
        decisions = list(gateway.decide(tuple(requests)))
    except Exception as error:
        problem = f"raised {type(error).__name__}: {error}"
        raise GatewayFailure(f"gateway {adapter_name(gateway)!r} {problem}") from error
    # Gateways tend to answer a batch with the same few objects.
    distinct = {id(decision): decision for decision in decisions}
    if len(decisions) != len(requests) or not all(map(_is_sound, distinct.values())):
        problem = "did not answer each request with one Decision(bool, str, obligations)"
        raise GatewayFailure(f"gateway {adapter_name(gateway)!r} {problem}")
    if any(decision.obligations for decision in distinct.values()):
        return list(map(_enforceable, decisions))
    return decisions


def _is_sound(decision: object) -> bool:
    return (
        isinstance(decision, Decision)
        and isinstance(decision.allowed, bool)
        and isinstance(decision.reason, str)
        and isinstance(decision.obligations, list | tuple)
        and isinstance(decision.decision_id, str | None)
    )


def _enforceable(decision: Decision) -> Decision:
    names = tuple(map(str, decision.obligations))
    if decision.allowed and (unknown := sorted(set(names) - UNDERSTOOD_OBLIGATIONS)):
        reason = f"allowed only under obligations that are not understood: {', '.join(unknown)}"
        return Decision(False, reason, names, decision.decision_id)
    return Decision(decision.allowed, decision.reason, names, decision.decision_id)
