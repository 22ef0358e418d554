"""The `patterns` redactor: the built-in rules, as the config adjusts them."""

from collections.abc import Sequence

from phase_memory.model.scan import Rule
from phase_memory.ports.redactor import Span
from phase_memory.redaction.program import scanner
from phase_memory.redaction.rulebook import builtin_rules


class PatternsRedactor:
    """Finds credentials and personal data by their form."""

    def __init__(self) -> None:
        self._rules = builtin_rules()

    def rules(self) -> Sequence[Rule]:
        return self._rules

    def find(self, texts: Sequence[str]) -> list[list[Span]]:
        kernel = scanner(self._rules)
        return [[Span(*span) for span in kernel.find(text)] for text in texts]
