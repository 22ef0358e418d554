"""Several gateways as one: all must allow."""

from collections import Counter
from collections.abc import Sequence

from phase_memory.model.errors import ConfigError
from phase_memory.policy.gate import Veto, ask_as_given
from phase_memory.ports import Decision, PolicyGateway, Request, adapter_name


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
