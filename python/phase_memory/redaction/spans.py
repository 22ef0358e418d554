"""Replacing the spans that plugins found, in the way that the kernels replace their own."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from phase_memory._kernels.pure.scan.folding import PLACEHOLDER, Folded
from phase_memory._kernels.pure.scan.matching import whole_characters
from phase_memory._kernels.pure.scan.replacing import Finding, merge, replace
from phase_memory.model.scan import Program, Rule


def replace_spans(
    program: Program, text: str, spans: Sequence[tuple[int, int, str, bool]], counts: Counter[str]
) -> str:
    """No escape is cut in two, and a span inside an earlier placeholder changes nothing."""
    rules = {kind: Rule(kind, (), "") for _, _, kind, _ in spans}
    rules |= {rule.kind: rule for rule in program.rules}
    folded = Folded(text.encode(), program.folds, rules)
    in_bytes = {0: 0}
    for last, point in pairwise(sorted({0, *(point for span in spans for point in span[:2])})):
        in_bytes[point] = in_bytes[last] + len(text[last:point].encode())
    findings = []
    for first, last, kind, _ in spans:
        start, end = folded.fold(in_bytes[first], end=False), folded.fold(in_bytes[last], end=True)
        if folded.text[start:end].strip(PLACEHOLDER):
            findings.append(Finding(*whole_characters(folded.text, start, end), rules[kind]))
    return replace(program, folded, merge(findings), counts).decode() if findings else text
