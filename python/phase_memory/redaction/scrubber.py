"""Running redactors over texts: a runtime's own, or only the built-in rules."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from blake3 import blake3

from phase_memory import _kernels
from phase_memory.formats.json_text import dump_json
from phase_memory.model.errors import InvalidInput
from phase_memory.model.scan import MAX_ROUNDS
from phase_memory.ports.adapter import Redactor, RuleSource, Span
from phase_memory.redaction import plugins, program
from phase_memory.redaction.rulebook import builtin_rules

REDACTED = "[REDACTED]"

_PSEUDONYMS = "phase-memory pseudonyms v1"


class Scrubber:
    """Replaces what any of the redactors finds. It is safe across threads and forks.

    `key` is the workspace's, for pseudonyms. With `keep_credentials`, only personal data goes.
    """

    def __init__(
        self, redactors: Sequence[Redactor], key: bytes, *, keep_credentials: bool = False
    ) -> None:
        self.redactors = tuple(redactors)
        self._keep_credentials = keep_credentials
        self._finders = [each for each in self.redactors if not isinstance(each, RuleSource)]
        rules = tuple(
            rule
            for each in self.redactors
            if isinstance(each, RuleSource)
            for rule in plugins.rules_of(each)
            if not (keep_credentials and rule.credential)
        )
        subkey = blake3(key, derive_key_context=_PSEUDONYMS).digest()
        self._program = program.program(rules, subkey)
        self._kernel = program.scanner(rules, subkey) if self.redactors else None
        self.scanner = None if self._finders else self._kernel
        """The kernel, if it alone does the whole job."""

    def scrub(
        self, texts: list[str], keys: list[str] | None = None
    ) -> tuple[list[str], dict[str, int]]:
        """The scrubbed texts, and counts by kind. An unchanged text is the same object.

        `keys[i]` names the JSON key that holds `texts[i]`, or is empty.
        """
        if self._kernel is None or not texts:
            return texts, {}
        if not self._finders:
            return self._kernel.scrub(texts, keys)

        # The rules go first, so that a text which they refuse reaches no plugin.
        if keys is not None and len(keys) != len(texts):
            raise InvalidInput("there must be one key for each text")
        named = zip(texts, keys or [""] * len(texts), strict=True)
        spans = [self._kernel.find(text, key) for text, key in named]
        guesses = self._ask_plugins(texts)
        from phase_memory.redaction.spans import replace_spans  # loads the pure twin

        counts: Counter[str] = Counter()
        replaced = [
            replace_spans(self._program, text, own, guessed, counts) if own or guessed else text
            for text, own, guessed in zip(texts, spans, guesses, strict=True)
        ]
        scrubbed, exposed = self._kernel.scrub(replaced, keys)
        return scrubbed, dict(sorted((counts + Counter(exposed)).items()))

    def spans(self, text: str, key: str = "") -> list[Span]:
        """What `scrub` replaces in `text`, in order: one span for each new placeholder."""
        if self._kernel is None:
            return []
        found: Sequence[tuple[int, int, str, bool]] = self._kernel.find(text, key)
        if self._finders:
            from phase_memory.redaction.spans import replaced_spans

            found = replaced_spans(self._program, text, found, *self._ask_plugins([text]))
        spans = [Span(*each) for each in found]
        # Some values are found only once their neighbours are gone.
        for _ in range(MAX_ROUNDS):
            masked, origins = _masked(text, spans)
            if not (found := self._kernel.find(masked, key)):
                return spans
            for start, end, kind, credential in found:
                spans.append(Span(origins[start], origins[end], kind, credential))
            spans = joined(spans)
        return [Span(0, len(text), "text")]

    def may_hold_derived(self, record: Any) -> bool:
        """A quick test of a scrubbed record, which is the one that the fast path makes."""
        return self._kernel is not None and self._kernel.may_hold_derived(dump_json(record))

    def _ask_plugins(self, texts: list[str]) -> list[list[Span]]:
        spans: list[list[Span]] = [[] for _ in texts]
        for finder in self._finders:
            for known, found in zip(spans, plugins.spans_of(finder, texts), strict=True):
                known += [s for s in found if not (self._keep_credentials and s.credential)]
        return spans


def joined(spans: list[Span]) -> list[Span]:
    """In order. Of those that overlap, the first names the whole."""
    result: list[Span] = []
    for span in sorted(spans, key=lambda each: (each.start, -each.end)):
        if result and span.start < result[-1].end:
            result[-1] = result[-1]._replace(end=max(span.end, result[-1].end))
        else:
            result.append(span)
    return result


def _masked(text: str, spans: list[Span]) -> tuple[str, list[int]]:
    """`text` with a placeholder for each span, and where each offset in that lies in `text`."""
    parts: list[str] = []
    origins: list[int] = []
    copied = 0
    for start, end, _, _ in spans:
        parts += [text[copied:start], REDACTED]
        origins += [*range(copied, start), *[start] * len(REDACTED)]
        copied = end
    return "".join([*parts, text[copied:]]), [*origins, *range(copied, len(text) + 1)]


def scrub(text: str) -> str:
    """`text` with `[REDACTED:kind]` in place of each credential and personal value.

    It uses the built-in rules, with no policy and no audit.
    """
    return _scanner(_kernels.active).scrub([text])[0][0]


def scrub_many(texts: Iterable[str]) -> list[str]:
    """The same for each of `texts`, on every core."""
    if isinstance(texts, str):
        raise InvalidInput("scrub_many takes several texts; for one, call scrub")
    return _scanner(_kernels.active).scrub(texts if isinstance(texts, list) else list(texts))[0]


@cache
def _scanner(twin: object) -> "_kernels.active.Scanner":
    """Kept for each twin, so that a call does not pay for hashing the rules."""
    return program.scanner(builtin_rules())
