"""Scrubbing with the built-in rules, for callers who need no policy and no audit."""

from collections.abc import Iterable
from functools import cache

from phase_memory import _kernels
from phase_memory.model.errors import InvalidInput
from phase_memory.redaction.program import scanner
from phase_memory.redaction.rulebook import builtin_rules


def scrub(text: str) -> str:
    """`text` with `[REDACTED:kind]` in place of each credential and personal value."""
    return _scanner(_kernels.active).scrub([text])[0][0]


def scrub_many(texts: Iterable[str]) -> list[str]:
    """The same for each of `texts`, on every core."""
    if isinstance(texts, str):
        raise InvalidInput("scrub_many takes several texts; for one, call scrub")
    return _scanner(_kernels.active).scrub(texts if isinstance(texts, list) else list(texts))[0]


@cache
def _scanner(twin: object) -> "_kernels.active.Scanner":
    """Kept for each twin, so that a call does not pay for hashing the rules."""
    return scanner(builtin_rules())
