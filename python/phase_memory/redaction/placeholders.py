"""Putting scrubbed values back into what was written by someone who saw only placeholders.

`with_originals` serves an edit of a record that was read scrubbed, and `HiddenValues` a model that
rewrites texts freely. Each placeholder turns back into the span that it replaced. The write is
refused if it is unclear which span that is, or if the value would no longer be scrubbed.
"""

import re
import secrets
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from phase_memory import _kernels
from phase_memory.formats.json_text import dump_json
from phase_memory.formats.plain import take_apart
from phase_memory.model.errors import InvalidInput
from phase_memory.model.node import NodeClass
from phase_memory.ports.adapter import Span
from phase_memory.redaction.scrubber import REDACTED, Scrubber, joined

# With its quotes, since the scrubber adds those where a number stood in a text of JSON.
_PLACEHOLDER = re.compile(r'(?P<quote>\\{0,7}"|)(?P<bare>\[REDACTED:[\w:-]+\])(?P=quote)')
_BARE = re.compile(r"(\[REDACTED:[\w:-]+\])")
# A model may drop the brackets of a placeholder, or change its case.
NAMED = re.compile(r"(?i:\[?REDACTED:[\w-]+:(?P<name>[0-9a-f]{12})\]?)|\[REDACTED[:\]]")
_MOST_WORDS = 6
_CONTEXT = 200
_UNCLEAR = (
    "has a [REDACTED] placeholder that does not stand for one stored value; leave the words next "
    "to each placeholder as they were, or give the real value"
)
_EXPOSES = (
    "would expose what a [REDACTED] placeholder stands for; keep each placeholder beside the "
    "words that name it, and a blanked hash or embedding beside what was scrubbed, or leave it out"
)
_ZEROS = (
    "changes a list whose numbers were hidden as zeros, since it may be a vector of scrubbed text; "
    "leave the zeros as they were and add to the end, or give the real numbers"
)

_Pair = tuple[str, str]
"""A text as it was shown, and as it is stored."""


class _Value(NamedTuple):
    """What a placeholder stands for."""

    text: str
    span: Span
    before: str
    """The text since the value before it."""

    def spellings(self) -> list[tuple[str, str]]:
        """What to write around it: nothing, or else words by which the scrubber may know it."""
        words = self.before.split()[-_MOST_WORDS:]
        leads = [" ".join(words[at:]) for at in reversed(range(len(words)))]
        leads.append(self.span.kind.replace("_", " ") + ":")
        return [("", ""), *((f"({lead} ", ")") for lead in leads)]

    def is_covered(self, start: int, spans: list[Span]) -> bool:
        """Personal data may not pass for a credential, which `secrets_allowed` lets through."""
        end = start + len(self.text)
        covering = (span for span in spans if span.start <= start and end <= span.end)
        return any(self.span.credential or not span.credential for span in covering)


def _values(text: str, spans: list[Span]) -> Iterator[_Value]:
    copied = 0
    for span in spans:
        yield _Value(text[span.start : span.end], span, text[copied : span.start])
        copied = span.end


class HiddenValues:
    """Serves one call of a model. Each distinct value has a placeholder of its own, so that the
    model can tell a new address from an old one."""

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
        # Nothing goes out that has not passed the scrubber itself.
        return _kernels.active.rebuild(plain, self._scrubber.scrub(hidden, keys)[0])[0]

    def scrub(self, text: str) -> str:
        """As a reader will see it."""
        return self._scrubber.scrub([text])[0][0]

    def restore(self, text: str) -> str:
        """Raises if a placeholder stands for nothing, or if its value would become readable."""
        found = list(NAMED.finditer(text))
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
            spans = self._scrubber.spans(restored) if values else []
            exposed = [at for at, v in enumerate(values) if not v.is_covered(starts[at], spans)]
            if not exposed:
                return restored
            for at in exposed:
                del spellings[at][0]
        raise InvalidInput("has a scrubbed value in a place where the scrubber would not find it")

    def _hide(self, text: str, key: str, scrubbed: str, is_stored: bool) -> str:
        spans = self._scrubber.spans(text, key)
        if not spans or (is_stored and all(span.credential for span in spans)):
            return scrubbed
        parts = []
        for value in _values(text, spans):
            name = "" if is_stored and value.span.credential else ":" + self._name(value)
            parts.append(f"{value.before}[REDACTED:{value.span.kind}{name}]")
        return "".join(parts) + text[spans[-1].end :]

    def _name(self, value: _Value) -> str:
        """In the form of a pseudonym, which the scrubber leaves alone. It has no digit, so that
        no plugin takes it for a number."""
        new = "".join(secrets.choice("abcdef") for _ in range(12))
        name = self._names.setdefault(value.text, new)
        # A value that is personal data anywhere must be kept from more readers.
        if name == new or not value.span.credential:
            self._values[name] = value
        return name


def hidden_in(shown: str, stored: str, key: str, scrubber: Scrubber) -> tuple[list[str], list[str]]:
    """`shown` in parts, of which every second is a placeholder, and what each of those stands for.

    There are no values if that is unclear.
    """
    parts = _BARE.split(shown)
    if len(parts) == 1:
        return parts, []
    if (values := _between(parts[::2], stored)) is not None:
        return parts, values
    try:
        return parts, [
            each.text for each in _values_behind(shown, stored, [key], scrubber).values()
        ]
    except InvalidInput:
        return parts, []


def _between(pieces: list[str], text: str) -> list[str] | None:
    """What stands between these pieces of `text`, if there is just one answer. It spares a scan."""
    first, *inner, last = pieces
    if not (text.startswith(first) and text.endswith(last)):
        return None
    rest, values = text[len(first) : len(text) - len(last)], []
    for piece in inner:
        at = rest.find(piece)
        if at < 0 or at != rest.rfind(piece):
            return None
        values.append(rest[:at])
        rest = rest[at + len(piece) :]
    return [*values, rest]


class _Placeholder(NamedTuple):
    text: int
    """The number of the text that has it."""
    start: int
    bare: str
    quote: str
    above: str
    before: str
    after: str

    def clues(self) -> list[tuple[str, ...]]:
        """What it can be recognised by after an edit, the surest first."""
        above, before, after = self.above, self.before, self.after
        word = "".join(before.split()[-1:])
        return [(above, before, after), (before, after), (above, before), (before,), (word,), ()]


def with_originals(
    new: dict[str, Any],
    original: dict[str, Any],
    scrub: Callable[[list[Any]], list[Any]],
    scrubber: Scrubber,
) -> dict[str, Any]:
    """`new` as it is to be stored, where its writer reads `original` through `scrub`.

    `scrub` runs `scrubber` over records, and blanks their derived fields.
    """
    (shown,) = scrub([original])
    if shown == original:
        return new
    unchanged: Counter[_Pair] = Counter()
    restored = _restore_unchanged(new, shown, original, unchanged)
    restored = _restore_edited(restored, shown, original, unchanged, scrubber)
    # The whole record is compared, since keys and derived fields can expose a value too.
    if not _shows_no_more(*scrub([restored, new])):
        raise InvalidInput(_EXPOSES)
    return dict(restored)


def _restore_unchanged(new: Any, shown: Any, original: Any, unchanged: Counter[_Pair]) -> Any:
    """`new`, with the original back wherever it has just what was shown there."""

    def restore(value: Any, at: Any, stored_at: Any) -> Any:
        return _restore_unchanged(value, shown[at], original[stored_at], unchanged)

    if shown == original:
        return new
    if new in (shown, original):
        unchanged.update(_pairs(shown, original))
        return original
    if isinstance(new, dict) and isinstance(shown, dict):
        keys = dict(zip(shown, original, strict=True))
        unchanged.update(pair for pair in keys.items() if pair[0] in new)
        return {keys.get(k, k): restore(v, k, keys[k]) if k in keys else v for k, v in new.items()}
    if isinstance(new, list) and isinstance(shown, list):
        is_blanked = all(each == 0 for each in shown)
        if is_blanked and 0 in new and (new[: len(shown)] != shown or 0 in new[len(shown) :]):
            raise InvalidInput(_ZEROS)
        # Two values can be scrubbed alike, and then only the unchanged start tells them apart.
        if new[: len(shown)] == shown:
            return [restore(v, at, at) if at < len(shown) else v for at, v in enumerate(new)]
        places = [shown.index(v) if shown.count(v) == 1 else None for v in new]
        return [v if at is None else restore(v, at, at) for v, at in zip(new, places, strict=True)]
    return new


def _restore_edited(
    new: Any, shown: Any, original: Any, unchanged: Counter[_Pair], scrubber: Scrubber
) -> Any:
    """`new`, with the values back in the texts that were edited or moved."""
    plain, texts, _ = take_apart([new], str)
    pairs = list(_pairs(shown, original))
    done = {stored for _, stored in (*unchanged, *(p for p in pairs if p[0] == p[1]))}
    keys = defaultdict(list)
    for text, key in zip(*take_apart([original], str)[1:], strict=True):
        keys[text].append(key)
    values = {}
    for at, pair in enumerate(pairs):
        unchanged[pair] -= 1
        if unchanged[pair] < 0:
            values[at] = _values_behind(*pair, keys[pair[1]], scrubber)
    kept = [each for each in _placeholders(texts) if texts[each.text] not in done]
    offered = [each for each in _placeholders(text for text, _ in pairs) if each.text in values]
    in_order = _is_in_order([text for text, _ in pairs], texts)
    for each, source in sorted(_match(kept, offered, in_order).items(), reverse=True):
        value, text = values[source.text][source.start], texts[each.text]
        was_bare_number = each.quote == source.quote and not value.before.endswith(each.quote)
        quote = "" if was_bare_number else each.quote
        end = each.start + len(each.bare) + 2 * len(each.quote)
        texts[each.text] = text[: each.start] + quote + value.text + quote + text[end:]
    return _kernels.active.rebuild(plain, texts)[0]


def _pairs(shown: Any, original: Any) -> Iterator[_Pair]:
    if isinstance(shown, str):
        yield shown, f"{original:.0f}" if isinstance(original, float) else str(original)
    elif isinstance(shown, dict):
        yield from _pairs([*shown.items()], [*original.items()])
    elif isinstance(shown, list | tuple):
        for members in zip(shown, original, strict=True):
            yield from _pairs(*members)


def _values_behind(
    shown: str, stored: str, keys: list[str], scrubber: Scrubber
) -> dict[int, _Value]:
    """What each placeholder stands for, by where it starts. `stored` is under one of `keys`."""
    starts = [each.start() for each in _PLACEHOLDER.finditer(shown)]
    if not starts:
        return {}
    # One text can be scrubbed differently under two keys.
    key = max(keys, key=lambda key: scrubber.scrub([stored], [key])[0] == [shown], default="")
    # A placeholder that was stored stands for itself.
    literal = [Span(*each.span("bare"), "") for each in _PLACEHOLDER.finditer(stored)]
    spans = joined(scrubber.spans(stored, key) + literal)
    if len(spans) != len(starts):
        raise InvalidInput(_UNCLEAR)
    return dict(zip(starts, _values(stored, spans), strict=True))


def _placeholders(texts: Iterable[str]) -> Iterator[_Placeholder]:
    above = ""
    for at, text in enumerate(texts):
        offset = 0
        for line in text.split("\n"):
            for found in _PLACEHOLDER.finditer(line):
                start, end = found.span()
                around = above, line[max(start - _CONTEXT, 0) : start], line[end : end + _CONTEXT]
                yield _Placeholder(at, offset + start, found["bare"], found["quote"], *around)
            above, offset = line if line.strip() else above, offset + len(line) + 1


def _is_in_order(old: list[str], new: list[str]) -> bool:
    """Whether the lines that stand once in each still follow one another as they did."""
    before, after = (Counter("\n".join(texts).split("\n")) for texts in (old, new))
    once = {line for line in before if before[line] == after[line] == 1 and line.strip()}
    return [line for line in before if line in once] == [line for line in after if line in once]


def _match(
    kept: list[_Placeholder], offered: list[_Placeholder], in_order: bool
) -> dict[_Placeholder, _Placeholder]:
    """For each placeholder of the edit, the one that was shown. Their values play no part."""
    matched: dict[_Placeholder, _Placeholder] = {}
    for clue in range(len(kept[0].clues()) if kept else 0):
        alike: dict[object, list[list[_Placeholder]]] = defaultdict(lambda: [[], []])
        taken = set(matched.values())
        for each in (each for each in kept if each not in matched):
            alike[each.bare, each.clues()[clue]][0].append(each)
        for each in (each for each in offered if each not in taken):
            alike[each.bare, each.clues()[clue]][1].append(each)
        for news, olds in alike.values():
            # Where whole lines are unchanged and nothing has moved, look-alikes keep their order.
            if len(news) == len(olds) and ((in_order and clue < 2) or len(news) == 1):
                matched.update(zip(news, olds, strict=True))
    if len(matched) < len(kept):
        raise InvalidInput(_UNCLEAR)
    return matched


def _shows_no_more(restored: Any, written: Any) -> bool:
    """Whether, of two scrubbed values, the first differs only by what is blanked in it."""
    if isinstance(restored, dict) and isinstance(written, dict):
        return _shows_no_more([*restored.items()], [*written.items()])
    if isinstance(restored, list | tuple) and isinstance(written, list | tuple):
        return all(map(_shows_no_more, restored, written))
    return restored in (written, REDACTED, 0)


_ANY_PLACEHOLDER = re.compile(rb"\[REDACTED\]|(?i:\[REDACTED:)")
_FOR_A_VALUE = re.compile(rb'(?i)\[REDACTED:[\w:-]+\]|(?<!\\)"\[REDACTED\]"')


def count_placeholders(content: Any) -> int:
    return len(_ANY_PLACEHOLDER.findall(dump_json(content)))


def stands_for_a_value(content: Any) -> bool:
    """Whether it has a placeholder, other than a bare one that a text may quote from elsewhere."""
    return bool(_FOR_A_VALUE.search(dump_json(content)))


def is_redacted(node_class: NodeClass) -> bool:
    labels, zone, tenant, _, approval, *_ = node_class
    words = [f"{zone} {tenant} {approval}"]
    words += (f"[{each}" for each in labels if ":" in each)  # reading a label takes off brackets
    joined = " ".join(words)
    return "[" in joined and bool(_ANY_PLACEHOLDER.search(joined.upper().encode()))
