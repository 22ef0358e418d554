"""A value that was read scrubbed and is written back must not lose what was scrubbed from it.

Each placeholder that the writer kept turns back into the value that it stood for. The write is
refused if it is unclear which value that is, or if the value would no longer be scrubbed.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from phase_memory import _kernels
from phase_memory.formats.plain import take_apart
from phase_memory.model.errors import InvalidInput
from phase_memory.policy import write
from phase_memory.policy.release import REDACTED, Release

# With its quotes, since the scrubber adds those where a number stood in a text of JSON.
_PLACEHOLDER = re.compile(r'(?P<quote>\\{0,7}"|)(?P<bare>\[REDACTED:[\w:-]+\])(?P=quote)')
_CONTEXT = 200
_UNCLEAR = (
    "has a [REDACTED] placeholder that does not stand for one stored value; leave the words next "
    "to each placeholder as they were, or give the real value"
)
_EXPOSES = (
    "would expose what a [REDACTED] placeholder stands for; keep each placeholder beside the "
    "words that name it, and a blanked hash or embedding beside what was scrubbed, or leave it out"
)

_Pair = tuple[str, str]
"""A text as it was shown, and as it is stored."""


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
    new: dict[str, Any], original: dict[str, Any], release: Release
) -> dict[str, Any]:
    """`new` as it is to be stored, where its writer reads `original` through `outlet`."""
    uncounted = release.uncounted()
    (shown,) = uncounted.scrub([original], str)
    restored = new
    if shown != original:
        unchanged: Counter[_Pair] = Counter()
        restored = _restore_unchanged(new, shown, original, unchanged)
        restored = _restore_edited(restored, [*_pairs(shown, original)], unchanged)
        if not _shows_no_more(*uncounted.scrub([restored, new], str)):
            raise InvalidInput(_EXPOSES)
    write.verify_no_new_placeholder(original, restored)
    return restored


def _restore_unchanged(new: Any, shown: Any, original: Any, unchanged: Counter[_Pair]) -> Any:
    """`new`, with the original back wherever it has just what was shown there."""

    def restore(value: Any, at: Any, stored_at: Any) -> Any:
        return _restore_unchanged(value, shown[at], original[stored_at], unchanged)

    if shown == original:
        return new
    if new == shown:
        unchanged.update(_pairs(shown, original))
        return original
    if isinstance(new, dict) and isinstance(shown, dict):
        keys = dict(zip(shown, original, strict=True))
        unchanged.update(pair for pair in keys.items() if pair[0] in new)
        return {keys.get(k, k): restore(v, k, keys[k]) if k in keys else v for k, v in new.items()}
    if isinstance(new, list) and isinstance(shown, list):
        # Two values can be scrubbed alike, and then only the unchanged start tells them apart.
        if new[: len(shown)] == shown:
            return [restore(v, at, at) if at < len(shown) else v for at, v in enumerate(new)]
        places = [shown.index(v) if shown.count(v) == 1 else None for v in new]
        return [v if at is None else restore(v, at, at) for v, at in zip(new, places, strict=True)]
    return new


def _restore_edited(new: Any, pairs: list[_Pair], unchanged: Counter[_Pair]) -> Any:
    """`new`, with the values back in the texts that were edited or moved."""
    plain, texts, _ = take_apart([new], str)
    done = {stored for _, stored in (*unchanged, *(p for p in pairs if p[0] == p[1]))}
    values = {}
    for at, pair in enumerate(pairs):
        unchanged[pair] -= 1
        if unchanged[pair] < 0:
            values[at] = _hidden_values(*pair)
    kept = [each for each in _placeholders(texts) if texts[each.text] not in done]
    offered = [each for each in _placeholders(shown for shown, _ in pairs) if each.text in values]
    for each, source in sorted(_match(kept, offered).items(), reverse=True):
        value, text = values[source.text][source.start], texts[each.text]
        if not (each.quote and each.quote == source.quote):
            value = each.quote + value.removeprefix(source.quote).removesuffix(source.quote)
            value += each.quote
        end = each.start + len(each.bare) + 2 * len(each.quote)
        texts[each.text] = text[: each.start] + value + text[end:]
    return _kernels.active.rebuild(plain, texts)[0]


def _pairs(shown: Any, original: Any) -> Iterator[_Pair]:
    if isinstance(shown, str):
        yield shown, str(original)
    elif isinstance(shown, dict):
        yield from _pairs([*shown.items()], [*original.items()])
    elif isinstance(shown, list | tuple):
        for members in zip(shown, original, strict=True):
            yield from _pairs(*members)


def _hidden_values(shown: str, stored: str) -> dict[int, str]:
    """What each placeholder stands for, by where it starts. The text between them is the same."""
    found = list(_PLACEHOLDER.finditer(shown))
    values, start = {}, found[0].start() if found else 0
    for each, following in zip(found, [*found[1:], None], strict=False):
        between = shown[each.end() : following.start() if following else None]
        end = stored.find(between, start + 1) if following else len(stored) - len(between)
        if end < 0:
            raise InvalidInput(_UNCLEAR)
        values[each.start()], start = stored[start:end], end + len(between)
    return values


def _placeholders(texts: Iterable[str]) -> Iterator[_Placeholder]:
    above = ""
    for at, text in enumerate(texts):
        offset = 0
        for line in text.split("\n"):
            for found in _PLACEHOLDER.finditer(line):
                start, end = found.span()
                around = above, line[max(start - _CONTEXT, 0) : start], line[end : end + _CONTEXT]
                yield _Placeholder(at, offset + start, found["bare"], found["quote"], *around)
            above, offset = line, offset + len(line) + 1


def _match(
    kept: list[_Placeholder], offered: list[_Placeholder]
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
            # Where whole lines are unchanged, several that look alike keep their order.
            if len(news) == len(olds) and (clue < 2 or len(news) == 1):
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
