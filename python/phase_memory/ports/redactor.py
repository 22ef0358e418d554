"""Finding what must not be read in a text."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from phase_memory.model.scan import Rule


class Span(NamedTuple):
    """`text[start:end]` is a value of this kind. Offsets count code points."""

    start: int
    end: int
    kind: str
    """Up to 32 ASCII letters, digits, `_` and `-`, starting with a letter."""
    credential: bool = False
    """Whether `secrets_allowed` lets it through. Personal data is always replaced."""


@runtime_checkable
class Redactor(Protocol):
    def find(self, texts: Sequence[str]) -> Sequence[Iterable[Span]]:
        """The spans of each text, in the order of the texts.

        Spans may overlap and come in any order. Several threads may call at once. Raising
        stops the operation, and only the exception's type is reported.
        """
        ...


@runtime_checkable
class RuleSource(Protocol):
    """A redactor that the kernel can stand in for, which is many times faster than `find`."""

    def kernel_rules(self) -> Sequence[Rule]:
        """Asked once. Make them with `phase_memory.redaction.pattern_rule` and `term_rule`."""
        ...
