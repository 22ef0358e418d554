"""A program of rules, ready to run."""

from collections import Counter
from collections.abc import Sequence

from phase_memory._kernels.pure.scan.folding import KEY_END, Folded
from phase_memory._kernels.pure.scan.matching import compiled, is_chance, try_rule
from phase_memory._kernels.pure.scan.replacing import Finding, in_code_points, merge, replace
from phase_memory._kernels.pure.scan.triggers import Triggers
from phase_memory.model.errors import InvalidInput
from phase_memory.model.scan import MAX_ROUNDS, Program


class Scanner:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._kinds = {rule.kind for rule in program.rules}
        self._triggers = Triggers(program)

    def scrub(
        self, texts: Sequence[str], keys: Sequence[str] | None = None
    ) -> tuple[list[str], dict[str, int]]:
        """The texts with placeholders for their values, and how many there were of each kind.

        `keys[i]` names the JSON key that holds `texts[i]`. An unchanged text is the same object.
        """
        for each in (*texts, *(keys or ())):
            utf8(each)
        if keys is not None and len(keys) != len(texts):
            raise InvalidInput("there must be one key for each text")
        counts: Counter[str] = Counter()
        scrubbed = [
            self._scrub(text, key, counts)
            for text, key in zip(texts, keys or [""] * len(texts), strict=True)
        ]
        return scrubbed, dict(sorted(counts.items()))

    def find(self, text: str, key: str = "") -> list[tuple[int, int, str, bool]]:
        """Each value's start and end in code points, its kind, and whether it is a credential."""
        folded = Folded(utf8(text), self._program.folds, self._kinds)
        return in_code_points(folded, self._find(folded.text, self._context(key)))

    def may_hold_derived(self, record: bytes) -> bool:
        """Whether a record's JSON has any of the program's `derived_signs`."""
        signs = compiled("{}|({})".format(*self._program.derived_signs))
        return any(found[1] for found in signs.finditer(record))

    def _scrub(self, text: str, key: str, counts: Counter[str]) -> str:
        current, context = utf8(text), self._context(key)
        for rounds in range(MAX_ROUNDS):
            folded = Folded(current, self._program.folds, self._kinds)
            if not (findings := self._find(folded.text, context)):
                return current.decode() if rounds else text
            current = replace(self._program, folded, findings, counts)
        return "[REDACTED]"

    def _context(self, key: str) -> bytes:
        """What to put before a text: its key, if that could mean something to a rule."""
        name = utf8(key)
        hits = self._triggers.find(name) if name else ()
        return name + KEY_END if any(self._program.rules[n].keyed for n, _ in hits) else b""

    def _find(self, text: bytes, context: bytes) -> list[Finding]:
        whole, skip = context + text, len(context)
        findings = []
        found_up_to = (0, 0)  # a rule is not tried again inside a value that it has found
        for number, at in self._triggers.find(whole):
            rule = self._program.rules[number]
            if (number, at) < found_up_to or is_chance(self._program, rule, whole, at):
                continue
            if span := try_rule(rule, whole, at):
                start, end = span
                found_up_to = (number, end)
                if end > skip:
                    findings.append(Finding(max(0, start - skip), end - skip, rule))
        return merge(findings)


def utf8(text: str) -> bytes:
    if not isinstance(text, str):
        raise InvalidInput("only strings can be scrubbed")
    try:
        return text.encode()
    except UnicodeEncodeError:
        pass  # raised below, since this exception holds the text
    raise InvalidInput("a string holds a lone surrogate; decode its source as valid Unicode")
