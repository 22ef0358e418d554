"""Keyword relevance (BM25), for callers who have no retriever.

It is given only the scrubbed texts of visible nodes, and keeps nothing of them. So neither a match
nor a word's rarity can tell of anything withheld.

Stemming every word of every text would take seconds. Instead the texts are searched for the words
that begin like a stem of the query, and only those are stemmed.
"""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from itertools import chain

from phase_memory.model.cached import Memo
from phase_memory.model.errors import InvalidInput

MAX_QUERY_LENGTH = 10_000

Counts = dict[int, int]
"""How often a term occurs, by the positions of the texts that have it."""

_SATURATION, _LENGTH_WEIGHT = 1.2, 0.75
_IDEOGRAPHS, _HANGUL = "\u3005\u3400-\u9fff\U00020000-\U0003ffff", "\uac00-\ud7af"
# Scripts that put no spaces between words: Thai, Lao, Burmese, Khmer, kana and ideographs. And
# Hangul, which joins particles to them.
_UNSPACED = f"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff{_IDEOGRAPHS}{_HANGUL}"
_LETTER = rf"(?:[^\W_{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])"  # \w lacks the Indic vowel signs
_TERM = rf"([{_UNSPACED}]+)|{_LETTER}+"  # compiled on first use, which saves 2 ms at each start
# Any ideograph can be a word, and so can the syllable that a Korean word starts with.
_SHORT_WORD = rf"[{_IDEOGRAPHS}]|(?<![{_HANGUL}])[{_HANGUL}]"
_PLACEHOLDER = re.compile(r"\[REDACTED[^\]\s]*\]")
_FILLER = re.compile(
    "a|about|an|and|are|at|be|by|did|do|does|for|from|how|i|in|is|it|me|my|of|on|or|s|that|the"
    "|this|to|was|we|what|when|where|which|who|why|with|you"
)
_FILLER_CHARACTERS = "的了是在我你他她它们們吗嗎呢什么麼这這那个個一不有和私何"
# The ends that Snowball may give a stem, each with what the word can have had in its place:
# "dying" becomes "die", "ability" "abl", "hoping" "hope", and "policy" "polici".
_REWRITTEN_ENDS = {
    "ie": "[iy]",
    "ble": "b[il]",
    "bl": "b[il]",
    "e": "[aeioy]",
    "i": "[iy]",
    "y": "[iy]",
}

# Marks that writers leave out at will: accents, the points of Hebrew, Arabic and Syriac, the Arabic
# stretching stroke and the soft hyphen. In Indic scripts, Thai and kana a mark makes another word.
_OPTIONAL_MARKS = (
    "\xad\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7"
    "\u0610-\u061a\u0640\u064b-\u065f\u0670\u06d6-\u06dc\u06df-\u06e8\u06ea-\u06ed\u0730-\u074a"
)
_ACCENTED_BLOCKS = (range(0xAD, 0x74B), range(0x1E00, 0x2000))
# The letters that Unicode does not take apart, and three that are letters of their own in Cyrillic.
_PLAIN_LETTERS = {"\u0131": "i", "ø": "o", "ł": "l", "đ": "d", "ð": "d", "ħ": "h", "æ": "ae"}
_PLAIN_LETTERS |= {"œ": "oe", "þ": "th", "й": "й", "ї": "ї", "ў": "ў"}


def searchable(texts: list[str]) -> list[str]:
    return [_fold(_PLACEHOLDER.sub(" ", text) if "[" in text else text) for text in texts]


def relevances(query: str, texts: list[str]) -> list[float]:
    """For each `searchable` text, how well it answers `query`; 0 if it has none of its words."""
    found = list(re.finditer(_TERM, _fold(query)))
    terms = [term for term in found if not _FILLER.fullmatch(term[0])] or found
    words = [term[0] for term in terms if not term[1]]
    runs = [term[0] for term in terms if term[1]]
    pairs, characters = _count_unspaced(runs, texts)
    mean_length = sum(map(len, texts)) / max(len(texts), 1) or 1
    scores = [0.0] * len(texts)
    _add_bm25(scores, chain(_count_words(words, texts), pairs), texts, mean_length)
    if characters:
        # One character is often only part of a word, so it counts for less than any longer match.
        least = min(filter(None, scores), default=1.0)
        weak: defaultdict[int, float] = defaultdict(float)
        _add_bm25(weak, characters, texts, mean_length)
        for at, score in weak.items():
            scores[at] += least * score / (1 + score)
    return scores


def check_query(query: object) -> None:
    if not isinstance(query, str) or len(query) > MAX_QUERY_LENGTH:
        raise InvalidInput(f"query must be a string of at most {MAX_QUERY_LENGTH:,} characters")


def _add_bm25(
    scores: list[float] | dict[int, float],
    terms: Iterable[Counts],
    texts: list[str],
    mean_length: float,
) -> None:
    base = _SATURATION * (1 - _LENGTH_WEIGHT)
    per_character = _SATURATION * _LENGTH_WEIGHT / mean_length
    for counts in terms:
        rarity = math.log(1 + (len(texts) - len(counts) + 0.5) / (len(counts) + 0.5))
        for at, times in counts.items():
            scores[at] += rarity * times / (times + base + per_character * len(texts[at]))


def _holding(part: str, texts: list[str]) -> list[int]:
    return [at for at, text in enumerate(texts) if part in text]


def _count_unspaced(runs: list[str], texts: list[str]) -> tuple[list[Counts], list[Counts]]:
    """There is no telling where a word ends, so the terms are pairs, and single characters."""
    pairs = dict.fromkeys(run[at : at + 2] for run in runs for at in range(max(len(run) - 1, 1)))
    singles = dict.fromkeys(each for run in runs for each in re.findall(_SHORT_WORD, run))
    short = [each for each in singles if each not in pairs and each not in _FILLER_CHARACTERS]
    holding = {each: _holding(each, texts) for each in short}

    def counts(term: str) -> Counts:
        known = [holding[each] for each in term if each in holding]
        positions = known[0] if known else _holding(term, texts)
        return {at: times for at in positions if (times := texts[at].count(term))}

    return list(map(counts, pairs)), list(map(counts, short))


def _count_words(words: list[str], texts: list[str]) -> Iterable[Counts]:
    """For each stem of `words`, the words of the texts that have it."""
    if not words:
        return
    import snowballstemmer

    stems = Memo(snowballstemmer.stemmer("english").stemWord)  # threads cannot share a stemmer
    for stem in dict.fromkeys(stems[word] for word in words):
        start, find = _candidates(stem)
        counts: Counts = {}
        for at in _holding(start, texts):
            for word in find(texts[at]):
                if stems[word] == stem:
                    counts[at] = counts.get(at, 0) + 1
        yield counts


def _candidates(stem: str) -> tuple[str, Callable[[str], list[str]]]:
    """What every word with this stem starts with, and a search for the words that may have it."""
    end = next((end for end in _REWRITTEN_ENDS if stem[1:].endswith(end)), "")
    start, rest = stem.removesuffix(end), _REWRITTEN_ENDS.get(end, "")
    # The start leads, so that the search can skip to it; it then looks back past it.
    pattern = f"{start}(?<!{_LETTER}{start}){rest}[a-z]{{0,20}}+(?!{_LETTER})"
    return start, re.compile(pattern).findall


def _fold(text: str) -> str:
    if text.isascii():
        return text.lower()
    text = unicodedata.normalize("NFKC", text).casefold()
    find, plain = _plain_forms()
    for accented in set(find(text)):  # several times as fast as `translate`
        text = text.replace(accented, plain[accented])
    return text


@cache
def _plain_forms() -> tuple[Callable[[str], list[str]], dict[str, str]]:
    """A search for the characters that have a plainer form, and the form of each."""
    marks, plain = re.compile(f"[{_OPTIONAL_MARKS}]"), {}
    for character in map(chr, chain(*_ACCENTED_BLOCKS)):
        bare = marks.sub("", unicodedata.normalize("NFD", character))
        bare = _PLAIN_LETTERS.get(character) or _PLAIN_LETTERS.get(bare, bare)
        if bare != character:
            plain[character] = bare
    return re.compile(f"[{''.join(plain)}]").findall, plain
