"""An inverted index of texts by position, and BM25 over those that a reader is shown."""

import math
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence

Terms = Sequence[Sequence[str]]
"""Each term is a list of word forms that count as one."""


class Postings:
    """A word is a run of ASCII letters, digits and any non-ASCII characters.

    In the `unspaced` ranges, the terms are instead each character and each pair of neighbours.
    If there are `initials`, a term that begins with another character is left out.
    """

    def __init__(
        self,
        unspaced: Sequence[tuple[str, str]],
        saturation: float,
        length_weight: float,
        initials: str = "",
    ) -> None:
        ranges = "".join(f"{first}-{last}" for first, last in unspaced)
        self._find_words = re.compile(f"[^\0-/:-@\\[-`{{-\x7f{ranges}]+").findall
        self._find_runs = re.compile(f"[{ranges}]+").findall
        self._saturation, self._length_weight = saturation, length_weight
        self._initials = {*initials}
        self._lists: defaultdict[str, dict[int, int]] = defaultdict(dict)
        self._words: dict[str, None] = {}
        self._texts: dict[int, tuple[int, list[str]]] = {}
        """By position, the text's length and its terms."""

    def add(self, positions: Sequence[int], texts: Sequence[str]) -> None:
        """Each takes the place of any text that its position has had."""
        for at, text in zip(positions, texts, strict=False):
            self.forget([at])
            counts = Counter(self._kept(self._find_words(text)))
            self._words.update(dict.fromkeys(counts))
            for run in self._find_runs(text):
                counts.update(self._kept([*run, *map(str.__add__, run, run[1:])]))
            for term, times in counts.items():
                self._lists[term][at] = times
            self._texts[at] = len(text), [*counts]

    def forget(self, positions: Sequence[int]) -> None:
        for at in positions:
            for term in self._texts.pop(at, (0, ()))[1]:
                del self._lists[term][at]

    def missing(self, hidden: "array[int]") -> list[int]:
        """The positions that have no text, and a zero in `hidden`."""
        return [at for at, each in enumerate(hidden) if not each and at not in self._texts]

    def words(self, start: str) -> list[str]:
        """The words that begin with `start`, among all texts that were ever added."""
        return [word for word in self._words if word.startswith(start)]

    def best(
        self, terms: tuple[Terms, Terms], hidden: "array[int]", scores: "array[float]", count: int
    ) -> tuple[int, list[int]]:
        """How many texts match, and the first `count` positions by relevance and then by score.

        The second terms are weak: they count for less than any match of the first. What is
        `hidden` counts for nothing, in the statistics either.
        """
        shown = {at: n for at, (n, _) in self._texts.items() if at < len(hidden) and not hidden[at]}
        found, weak = (self._bm25(each, shown) for each in terms)
        least = min(found.values(), default=1.0)
        for at, relevance in weak.items():
            found[at] += least * relevance / (1 + relevance)
        return len(found), sorted(found, key=lambda at: (-found[at], -scores[at], at))[:count]

    def _kept(self, terms: list[str]) -> list[str]:
        return [each for each in terms if each[0] in self._initials] if self._initials else terms

    def _bm25(self, terms: Terms, lengths: dict[int, int]) -> defaultdict[int, float]:
        mean_length = sum(lengths.values()) / max(len(lengths), 1) or 1
        base = self._saturation * (1 - self._length_weight)
        per_character = self._saturation * self._length_weight / mean_length
        relevances: defaultdict[int, float] = defaultdict(float)
        for forms in terms:
            counts: Counter[int] = Counter()
            for form in forms:
                counts.update(
                    {at: n for at, n in self._lists.get(form, {}).items() if at in lengths}
                )
            rarity = math.log(1 + (len(lengths) - len(counts) + 0.5) / (len(counts) + 0.5))
            for at, times in counts.items():
                relevances[at] += rarity * times / (times + base + per_character * lengths[at])
        return relevances
