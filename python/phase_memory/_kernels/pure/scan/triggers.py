"""The cheap first pass: the places where some rule is worth trying."""

import re
from collections.abc import Iterable
from itertools import groupby

from phase_memory.model.scan import TRIGGER_BYTES, Program


class Triggers:
    def __init__(self, program: Program) -> None:
        self._shape = program.shape
        self._rules: dict[bytes, list[int]] = {}
        for number, rule in enumerate(program.rules):
            for trigger in rule.triggers:
                self._rules.setdefault(trigger, []).append(number)
        self._not_behind = [set(rule.not_behind) for rule in program.rules]
        self._any = re.compile(b"(?=%b)" % _tree(sorted(self._rules), first=True))

    def find(self, text: bytes) -> list[tuple[int, int]]:
        """Each rule's number with each offset at which it has a trigger, in order."""
        shape = text.translate(self._shape) + b" "
        hits = {
            (number, at)
            for found in self._any.finditer(shape)
            if (at := found.start()) < len(text)
            for length in range(1, TRIGGER_BYTES + 1)
            for number in self._rules.get(shape[at : at + length], ())
            if shape[at - 1] not in self._not_behind[number]  # at 0, that is the added space
        }
        return sorted(hits)


def _tree(literals: Iterable[bytes], first: bool = False) -> bytes:
    """A pattern for sorted literals that shares their prefixes, since `re` would try each."""
    branches = []
    for head, group in groupby(literals, key=lambda literal: literal[:1]):
        if not head:
            return b""
        starts_number = b"(?<!00)" if first and head == b"0" else b""
        branches.append(re.escape(head) + starts_number + _tree(each[1:] for each in group))
    return b"(?:%b)" % (b"|".join(branches) or b"(?!)")
