"""Trying one rule at one place."""

import re
from functools import lru_cache

from phase_memory._kernels.pure.scan import checksums
from phase_memory._kernels.pure.scan.folding import PLACEHOLDER
from phase_memory.model.scan import (
    LONG_VALUE_BYTES,
    LOOK_BACK_BYTES,
    PAYLOAD_MARGIN,
    PAYLOAD_REACH,
    Program,
    Rule,
)


@lru_cache(maxsize=4096)
def compiled(pattern: str) -> re.Pattern[bytes]:
    return re.compile(pattern.encode())


def match_backwards(
    pattern: str, text: bytes, at: int, reach: int = LOOK_BACK_BYTES
) -> re.Match[bytes] | None:
    behind = text[max(0, at - reach) : at][::-1]
    return compiled(pattern).match(behind.ljust(reach, b"\n"))


def value_span(found: re.Match[bytes]) -> tuple[int, int]:
    groups = range(1, found.re.groups + 1)
    return next((found.span(group) for group in groups if found.start(group) >= 0), found.span())


def is_chance(program: Program, rule: Rule, text: bytes, at: int) -> bool:
    """Whether a trigger lies deep inside base64, where random bytes could have spelled it."""
    if not PAYLOAD_MARGIN <= at <= len(text) - PAYLOAD_MARGIN:
        return False
    behind = match_backwards(program.payload_back, text, at, PAYLOAD_REACH)
    if not behind or not compiled(program.payload).match(text, at - behind.end()):
        return False
    return not (rule.in_payload and compiled(rule.in_payload).match(text, at))


def try_rule(rule: Rule, text: bytes, at: int) -> tuple[int, int] | None:
    """The span of the value that `rule` finds from its trigger at `at`."""
    if rule.back:
        if not (behind := match_backwards(rule.back, text, at, rule.reach)):
            return None
        at = max(0, at - behind.end())
    if rule.not_after and match_backwards(rule.not_after, text, at):
        return None
    if rule.but_not and compiled(rule.but_not).match(text, at):
        return None
    if not (found := compiled(rule.pattern).match(text, at)):
        return None
    start, end = value_span(found)
    value = text[start:end]
    if len(value) <= LONG_VALUE_BYTES and (
        not value.strip(PLACEHOLDER)
        or (rule.not_before and compiled(rule.not_before).match(text, found.end()))
        or not all(checksums.holds(checksum, value) for checksum in rule.checksums)
        or any(compiled(pattern).fullmatch(value) for pattern in rule.unless)
    ):
        return None
    return whole_characters(text, start, end)


def whole_characters(text: bytes, start: int, end: int) -> tuple[int, int]:
    """A pattern counts bytes, so it may stop inside a character."""
    while start < len(text) and 0x80 <= text[start] < 0xC0:
        start -= 1
    while end < len(text) and 0x80 <= text[end] < 0xC0:
        end += 1
    return start, end
