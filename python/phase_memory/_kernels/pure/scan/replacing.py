"""Merging what was found, and writing placeholders over it."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from blake3 import blake3

from phase_memory._kernels.pure.scan.folding import QUOTES, Folded
from phase_memory._kernels.pure.scan.matching import compiled, match_backwards, value_span
from phase_memory.model.scan import Program, Rule


class Finding(NamedTuple):
    """A value, in bytes of folded text."""

    start: int
    end: int
    rule: Rule


def merge(findings: Iterable[Finding]) -> list[Finding]:
    """Join findings that overlap. The first names the whole, and of those the longest."""
    merged: list[Finding] = []
    for finding in sorted(findings, key=lambda each: (each.start, -each.end)):
        if merged and finding.start < merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(finding.end, merged[-1].end))
        else:
            merged.append(finding)
    return merged


def in_code_points(folded: Folded, findings: list[Finding]) -> list[tuple[int, int, str, bool]]:
    """Where merged findings lie in the original text."""
    spans, counted, end = [], 0, 0
    for finding in findings:
        first, last = folded.unfold(finding.start), folded.unfold(finding.end)
        start = end + len(folded.original[counted:first].decode())
        counted, end = last, start + len(folded.original[first:last].decode())
        spans.append((start, end, finding.rule.kind, finding.rule.credential))
    return spans


def replace(
    program: Program, folded: Folded, findings: list[Finding], counts: Counter[str]
) -> bytes:
    parts, copied = [], 0
    for start, end, rule in findings:
        label = rule.kind
        if rule.pseudonym:
            label += ":" + _pseudonym(program.key, rule, folded.text[start:end])
        quote = _json_quote(program, folded.text, start, end)
        parts += [folded.original[copied : folded.unfold(start)], quote]
        parts += [f"[REDACTED:{label}]".encode(), quote]
        copied = folded.unfold(end)
        counts[rule.kind] += 1
    return b"".join([*parts, folded.original[copied:]])


def _pseudonym(key: bytes, rule: Rule, value: bytes) -> str:
    if not rule.credential:  # an address or a number is the same however it is laid out
        value = value.lower() if b"@" in value else value.lower().translate(None, b" -()")
    return blake3(rule.kind.encode() + b":" + value, key=key).hexdigest(6)


def _json_quote(program: Program, text: bytes, start: int, end: int) -> bytes:
    """The quote that keeps JSON valid where a placeholder takes the place of a number."""
    if text[start:end].strip(b"0123456789.+-eE") or not compiled(program.json_after).match(
        text, end
    ):
        return b""
    if not (before := match_backwards(program.json_before, text, start)):
        return b""
    return QUOTES.get(before.string[slice(*value_span(before))], b'"')
