"""Asking a redactor, and believing nothing it says unchecked.

A plugin's exception may quote the text, so only its type is passed on, with no cause or context.
"""

import re
from collections.abc import Callable, Sequence
from operator import index
from typing import TypeVar

from phase_memory.model.errors import RedactorError
from phase_memory.model.scan import CheckedRule, Rule
from phase_memory.ports.adapter import Redactor, RuleSource, Span

KIND = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,31}")

T = TypeVar("T")


def rules_of(source: RuleSource) -> list[Rule]:
    rules = _ask(source, lambda: list(source.kernel_rules()))
    if not all(isinstance(rule, CheckedRule) for rule in rules):
        raise _failure(source, "gave a rule that is not as pattern_rule or term_rule made it")
    return rules


def spans_of(redactor: Redactor, texts: Sequence[str]) -> list[list[Span]]:
    found = _ask(redactor, lambda: [list(map(_span, row)) for row in redactor.find(list(texts))])
    if len(found) != len(texts):
        raise _failure(redactor, f"gave {len(found)} results for {len(texts)} texts")
    for text, spans in zip(texts, found, strict=True):
        if not all(0 <= span.start < span.end <= len(text) for span in spans):
            raise _failure(redactor, "gave a span that is empty or lies outside its text")
        if not all(isinstance(span.kind, str) and KIND.fullmatch(span.kind) for span in spans):
            raise _failure(redactor, "gave a kind that is not a word of at most 32 characters")
    return found


def _span(given: Span) -> Span:
    start, end, kind, credential = Span(*given)
    return Span(index(start), index(end), kind, credential is True)


def _ask(plugin: object, question: Callable[[], T]) -> T:
    try:
        return question()
    except Exception as error:
        problem = f"failed with {type(error).__name__}"
    raise _failure(plugin, problem)


def _failure(plugin: object, problem: str) -> RedactorError:
    name = type(plugin).__name__
    return RedactorError(f"the redactor {name} {problem}; mend it, or take it out of the config")
