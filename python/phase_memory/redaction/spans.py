"""Replacing the spans that plugins found, in the way that the kernels replace their own."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from phase_memory._kernels.pure.scan import (
    PLACEHOLDER,
    Finding,
    Folded,
    compiled,
    in_code_points,
    is_chance,
    merge,
    replace,
    whole_characters,
)
from phase_memory.model.scan import Program, Rule
from phase_memory.redaction.program import BASE64, LINE_BREAK

Spans = Sequence[tuple[int, int, str, bool]]

_RUN = rf"{BASE64}{{60,}}+(?:{LINE_BREAK}{BASE64}{{60,}}+)*+(?:{LINE_BREAK}{BASE64}++)?"
_SHORTEST_PAYLOAD = 320


def replace_spans(
    program: Program, text: str, own: Spans, from_plugins: Spans, counts: Counter[str]
) -> str:
    folded, findings = _findings(program, text, own, from_plugins)
    # A kind that the rules know keeps its pseudonyms, whoever found the value.
    known = {rule.kind: rule for rule in program.rules}
    findings = [each._replace(rule=known.get(each.rule.kind, each.rule)) for each in findings]
    return replace(program, folded, findings, counts).decode() if findings else text


def replaced_spans(program: Program, text: str, own: Spans, from_plugins: Spans) -> Spans:
    return in_code_points(*_findings(program, text, own, from_plugins))


def _findings(
    program: Program, text: str, own: Spans, from_plugins: Spans
) -> tuple[Folded, list[Finding]]:
    """No escape is cut in two, and a span inside an earlier placeholder changes nothing."""
    spans = [*own, *from_plugins]
    kinds = {kind for _, _, kind, _ in spans} | {rule.kind for rule in program.rules}
    folded = Folded(text.encode(), program.folds, kinds)
    in_bytes = {0: 0}
    for last, point in pairwise(sorted({0, *(point for span in spans for point in span[:2])})):
        in_bytes[point] = in_bytes[last] + len(text[last:point].encode())
    payloads = _Payloads(program, folded.text)
    findings = []
    for number, (first, last, kind, credential) in enumerate(spans):
        start, end = folded.fold(in_bytes[first], end=False), folded.fold(in_bytes[last], end=True)
        if number >= len(own) and payloads.explain(start, end, credential=credential):
            continue
        if folded.text[start:end].strip(PLACEHOLDER):
            rule = Rule(kind, (), "", credential=credential)
            findings.append(Finding(*whole_characters(folded.text, start, end), rule))
    return folded, merge(findings)


class _Payloads:
    """The long runs of base64 in a folded text."""

    def __init__(self, program: Program, text: bytes) -> None:
        self._program, self._text = program, text
        runs = (found.span() for found in compiled(_RUN).finditer(text))
        self._runs = [(start, end) for start, end in runs if end - start >= _SHORTEST_PAYLOAD]

    def explain(self, start: int, end: int, *, credential: bool) -> bool:
        """Whether a plugin's span is a piece of a payload, which it has matched by chance."""
        before = bisect_right(self._runs, (start, len(self._text)))
        if not before or end > self._runs[before - 1][1]:
            return False
        # A loose pattern, such as four digits, also matches near the ends of a payload.
        text = self._text
        splits_word = text[start - 1 : start].isalnum() or text[end : end + 1].isalnum()
        if splits_word and not credential:
            return True
        return is_chance(self._program, Rule("", (), ""), text, start)
