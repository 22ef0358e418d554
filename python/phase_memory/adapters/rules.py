"""A gateway that needs no policy engine: a table from actors to operations."""

import re
from collections.abc import Sequence
from functools import lru_cache

from phase_memory.model.errors import ConfigError, choices
from phase_memory.policy import MemoryOperation
from phase_memory.ports import Decision, Request


class RulesGateway:
    """Allows the operations that are listed for an actor, and refuses all else.

    `allow` maps actors to lists of operations. In both, `*` stands for any text.
    `phase_memory.policy.MemoryOperation` lists the operations, and the calls that need each. An
    actor that recalls needs `node.read` as well as the operation itself, or every memory is
    withheld.
    """

    name = "rules"
    ignores_labels = True
    ignores_tenants = True

    def __init__(self, allow: dict[str, list[str]]) -> None:
        self._rules = [
            (actors, _compile(actors), _operations(patterns)) for actors, patterns in allow.items()
        ]
        self._decide = lru_cache(maxsize=4096)(self._look_up)

    def decide(self, requests: Sequence[Request]) -> list[Decision]:
        return [self._decide(request.actor, request.operation) for request in requests]

    def _look_up(self, actor: str, operation: MemoryOperation) -> Decision:
        for actors, pattern, operations in self._rules:
            if operation in operations and pattern.fullmatch(actor):
                return Decision(True, f"allowed by the rule for {actors!r}")
        return Decision(
            False, f"no rule allows {actor!r} to do {operation}; add one to `allow` in [gateway]"
        )


def _compile(pattern: str) -> re.Pattern[str]:
    # Not fnmatch, for which the brackets in an actor such as "deploy[bot]" are special.
    return re.compile(".*".join(map(re.escape, pattern.split("*"))))


def _operations(patterns: list[str]) -> set[str]:
    operations: set[str] = set()
    for pattern in patterns:
        matches = set(filter(_compile(pattern).fullmatch, MemoryOperation))
        if not matches:
            raise ConfigError(f"{pattern!r} is no operation; {choices(pattern, MemoryOperation)}")
        operations |= matches
    return operations
