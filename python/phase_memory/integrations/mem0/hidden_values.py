"""Keeping scrubbed values from mem0's model, and putting them back into what it writes.

Within one `add`, each distinct value has a placeholder of its own, so that the model can tell a
new address from an old one. A value goes back only where the scrubber will find it again.
"""

import re
import secrets
from typing import Any, NamedTuple

from phase_memory import _kernels
from phase_memory.formats.plain import take_apart
from phase_memory.model.errors import InvalidInput
from phase_memory.ports import Span
from phase_memory.redaction import Scrubber, plugins

# A model may drop the brackets of a placeholder, or change its case.
_PLACEHOLDER = re.compile(r"(?i:\[?REDACTED:[\w-]+:(?P<name>[0-9a-f]{12})\]?)|\[REDACTED[:\]]")
_MOST_WORDS = 6


class _Value(NamedTuple):
    text: str
    kind: str
    credential: bool
    words_before: list[str]

    def spellings(self) -> list[tuple[str, str]]:
        """What to write around it: nothing, or else words by which the scrubber may know it."""
        words = self.words_before
        leads = [" ".join(words[at:]) for at in reversed(range(len(words)))]
        leads.append(self.kind.replace("_", " ") + ":")
        return [("", ""), *((f"({lead} ", ")") for lead in leads)]


class HiddenValues:
    """Serves one `add`."""

    def __init__(self, scrubber: Scrubber) -> None:
        self._scrubber = scrubber
        self._names: dict[str, str] = {}
        self._values: dict[str, _Value] = {}

    def hide(self, content: Any, *, is_stored: bool = False) -> Any:
        """A scrubbed copy, with placeholders that `restore` knows.

        A stored credential gets an ordinary placeholder. So the model can neither copy it, nor
        say which of a message's guesses at it is right.
        """
        plain, texts, keys = take_apart([content], lambda _: "input")
        scrubbed, _ = self._scrubber.scrub(texts, keys)
        hidden = [
            text if text == clean else self._hide(text, key, clean, is_stored)
            for text, key, clean in zip(texts, keys, scrubbed, strict=True)
        ]
        # Some values are found only once their neighbours are gone.
        return _kernels.active.rebuild(plain, self._scrubber.scrub(hidden, keys)[0])[0]

    def scrub(self, text: str) -> str:
        """As a reader will see it."""
        return self._scrubber.scrub([text])[0][0]

    def restore(self, text: str) -> str:
        """Raises if a placeholder stands for nothing, or if its value would become readable."""
        found = list(_PLACEHOLDER.finditer(text))
        names = [(each["name"] or "").lower() for each in found]
        if not all(name in self._values for name in names):
            raise InvalidInput("has a [REDACTED] placeholder that stands for no known value")
        values = [self._values[name] for name in names]
        spellings = [value.spellings() for value in values]
        while all(spellings):
            restored, copied, starts = "", 0, []
            for placeholder, value, untried in zip(found, values, spellings, strict=True):
                before, after = untried[0]
                restored += text[copied : placeholder.start()] + before
                starts.append(len(restored))
                restored += value.text + after
                copied = placeholder.end()
            restored += text[copied:]
            spans = self._find(restored) if values else []
            exposed = [at for at, v in enumerate(values) if not _is_covered(v, starts[at], spans)]
            # The scrubber has the last word: it overrules a plugin inside base64, for one.
            shown = _PLACEHOLDER.sub("", self.scrub(restored))
            exposed = exposed or [
                at for at, v in enumerate(values) if shown.count(v.text) > text.count(v.text)
            ]
            if not exposed:
                return restored
            for at in exposed:
                del spellings[at][0]
        raise InvalidInput("has a scrubbed value in a place where the scrubber would not find it")

    def _hide(self, text: str, key: str, scrubbed: str, is_stored: bool) -> str:
        spans = self._find(text, key)
        if is_stored and all(span.credential for span in spans):
            return scrubbed
        parts, copied = [], 0
        for start, end, kind, credential in spans:
            before, label = text[copied:start], kind
            if not (is_stored and credential):
                words = before.split()[-_MOST_WORDS:] if before in scrubbed else []
                label += ":" + self._name(_Value(text[start:end], kind, credential, words))
            parts += [before, f"[REDACTED:{label}]"]
            copied = end
        return "".join([*parts, text[copied:]])

    def _name(self, value: _Value) -> str:
        """In the form of a pseudonym, which the scrubber leaves alone. It has no digit, so that
        no plugin takes it for a number."""
        new = "".join(secrets.choice("abcdef") for _ in range(12))
        name = self._names.setdefault(value.text, new)
        # A value that is personal data anywhere must be kept from more readers.
        if name == new or not value.credential:
            self._values[name] = value
        return name

    def _find(self, text: str, key: str = "") -> list[Span]:
        """In order, with those that overlap joined."""
        scrubber = self._scrubber
        spans = (
            [Span(*each) for each in scrubber._kernel.find(text, key)] if scrubber._kernel else []
        )
        for finder in scrubber._finders:
            (found,) = plugins.spans_of(finder, [text])
            spans += [
                each for each in found if not (scrubber._keep_credentials and each.credential)
            ]
        joined: list[Span] = []
        for span in sorted(spans, key=lambda each: (each.start, -each.end)):
            if joined and span.start < joined[-1].end:
                joined[-1] = joined[-1]._replace(end=max(span.end, joined[-1].end))
            else:
                joined.append(span)
        return joined


def _is_covered(value: _Value, start: int, spans: list[Span]) -> bool:
    """Personal data may not pass for a credential, which `secrets_allowed` would let through."""
    end = start + len(value.text)
    return any(
        span.start <= start and end <= span.end and (value.credential or not span.credential)
        for span in spans
    )
