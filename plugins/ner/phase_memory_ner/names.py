"""Joining the words that a model picked into whole names."""

from collections.abc import Iterator, Sequence

import regex

from phase_memory_ner.words import Word

# Beside a word that is surely part of a name, this probability is enough.
_LIKELY_ENOUGH = 0.1

_LETTER = regex.compile(r"[\p{L}\p{N}]")
# What may stand between the words of a name. Quotes and line ends may not, so JSON stays JSON.
_SPACE = regex.compile(r"\p{Zs}{0,3}")
_JOINER = regex.compile(r"[-‐'’_]")
_SURNAME = regex.compile(
    r"(?:(?:van|von|de[lnr]?|d[aiou]|dos|te[nr]|l[ae]|bin|ibn|al) ){1,2}\p{Lu}"
)


def names(
    text: str, words: Sequence[Word], scores: Sequence[float], threshold: float
) -> Iterator[tuple[int, int]]:
    """The start and end of each name. `scores` has the probability that each word is in one."""
    scored = [
        (word, score)
        for word, score in zip(words, scores, strict=True)
        if _LETTER.search(text, word.start, word.end)
    ]
    likely = [score >= min(_LIKELY_ENOUGH, threshold) for _, score in scored]

    def joins(known: int, other: int) -> bool:
        if not 0 <= other < len(scored):
            return False
        left, right = scored[min(known, other)][0], scored[max(known, other)][0]
        gap = text[left.end : right.start]
        if _JOINER.fullmatch(gap):
            return likely[other] or text[scored[other][0].start].isupper()
        if _SPACE.fullmatch(gap):
            return likely[other] or (other > known and _has_particle(text, left, right))
        after_an_initial = left.end - left.start == 1 and gap in (".", ". ")
        return likely[other] and after_an_initial

    last = -1
    for at, (_, score) in enumerate(scored):
        if score >= threshold and at > last:
            earliest, first, last = last + 1, at, at
            while first > earliest and joins(first, first - 1):
                first -= 1
            while joins(last, last + 1):
                last += 1
            yield scored[first][0].start, scored[last][0].end


def _has_particle(text: str, left: Word, right: Word) -> bool:
    """Whether either starts a surname like "van der Berg", where models often stop."""
    return any(_SURNAME.match(text, word.start) for word in (left, right))
