"""Keyword relevance (BM25), for callers who have no retriever.

The index is given only scrubbed texts, and a query counts only those that its reader is shown. So
neither a match nor a word's rarity can tell of anything withheld.

Stemming every word of every text would take seconds. Instead the index has the words as they are,
and only those that begin like a stem of the query are stemmed.
"""

import re
import unicodedata
from array import array
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import chain
from threading import Lock

from phase_memory import _kernels
from phase_memory.model.cached import Memo
from phase_memory.model.errors import InvalidInput
from phase_memory.recall.index import FIRST_RANKED, GraphIndex, in_rank_order

MAX_QUERY_LENGTH = 10_000

Texts = Callable[[list[int]], list[str]]
"""Gives the scrubbed texts of the nodes at these positions."""

_BATCH = 4096
_SATURATION, _LENGTH_WEIGHT = 1.2, 0.75
_IDEOGRAPHS, _HANGUL = "\u3005-\u3005\u3400-\u9fff\U00020000-\U0003ffff", "\uac00-\ud7af"
# Scripts that put no spaces between words: Thai, Lao, Burmese, Khmer, kana and ideographs. And
# Hangul, which joins particles to them.
_UNSPACED = f"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff{_IDEOGRAPHS}{_HANGUL}"
_UNSPACED_RANGES = [*zip(_UNSPACED[::3], _UNSPACED[2::3], strict=True)]
_INDIC = "\u0900-\u0963\u0966-\u0dff"  # \w lacks its vowel signs
_LETTER = rf"(?:[^\W_{_UNSPACED}]|[{_INDIC}])"
# These are compiled on first use, which saves 2 ms at each start.
_TERM = rf"([{_UNSPACED}]+)|{_LETTER}+"
_OTHER_SIGN = rf"[^\w\0-\x7f{_UNSPACED}{_INDIC}]"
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
_WIDE_SIGNS = [(each, unicodedata.normalize("NFKC", each)) for each in "，！？：；（）…\u3000"]
_ACCENTED_BLOCKS = (range(0xAD, 0x74B), range(0x1E00, 0x2000))
# The letters that Unicode does not take apart, and three that are letters of their own in Cyrillic.
_PLAIN_LETTERS = {"\u0131": "i", "ø": "o", "ł": "l", "đ": "d", "ð": "d", "ħ": "h", "æ": "ae"}
_PLAIN_LETTERS |= {"œ": "oe", "þ": "th", "й": "й", "ї": "ї", "ў": "ў"}


class SearchIndex:
    """The scrubbed texts of a graph's nodes. Each comes in when a reader is first shown it.

    Most graphs are asked only once. So the first query indexes just the terms that begin like one
    of its own, and that is not kept.
    """

    def __init__(self, index: GraphIndex) -> None:
        import snowballstemmer

        self._postings: _kernels.active.Postings | None = None
        self._stems = Memo(snowballstemmer.stemmer("english").stemWord)
        self._scores, self._changes, self._seen = index.scores, index.changes, len(index.changes)
        self._complete_for: array[int] | None = None
        self._lock = Lock()

    def find(self, query: str, hidden: "array[int]", texts_of: Texts) -> tuple[int, Iterator[int]]:
        """How many nodes have a word of the query, and their positions, the best first."""
        with self._lock:
            stems, pairs, weak = self._terms(query)
            if (postings := self._postings) is None:
                postings = _new_postings("".join(term[0] for term in (*stems, *pairs, *weak)))
                _add_missing(postings, hidden, texts_of)
                self._postings = _new_postings()
            elif hidden is not self._complete_for:  # each change brings a new array
                postings.forget(self._changes[self._seen :])
                self._seen, self._complete_for = len(self._changes), None
                _add_missing(postings, hidden, texts_of)
                self._complete_for = hidden
            words = [self._words_with(stem, postings) for stem in stems]
            terms = [*words, *([each] for each in pairs)], [[each] for each in weak]
            best = partial(postings.best, terms, hidden, self._scores)
            matching, first = best(FIRST_RANKED)

        def more(count: int) -> list[int]:
            with self._lock:
                return best(count)[1]

        return matching, in_rank_order(first, matching, more)

    def _terms(self, query: str) -> tuple[list[str], list[str], list[str]]:
        """In a script without spaces there is no telling where a word ends, so the terms are pairs.

        One character is often only part of a word, so it is a weak term.
        """
        found = list(re.finditer(_TERM, _fold(query)))
        terms = [term for term in found if not _FILLER.fullmatch(term[0])] or found
        stems = dict.fromkeys(self._stems[term[0]] for term in terms if not term[1])
        runs = [term[0] for term in terms if term[1]]
        pairs = dict.fromkeys(r[at : at + 2] for r in runs for at in range(max(len(r) - 1, 1)))
        singles = dict.fromkeys(each for run in runs for each in re.findall(_SHORT_WORD, run))
        weak = [each for each in singles if each not in pairs and each not in _FILLER_CHARACTERS]
        return [*stems], [*pairs], weak

    def _words_with(self, stem: str, postings: "_kernels.active.Postings") -> list[str]:
        end = next((end for end in _REWRITTEN_ENDS if stem[1:].endswith(end)), "")
        start = stem.removesuffix(end)
        may_follow = re.compile(_REWRITTEN_ENDS.get(end, "") + "[a-z]{0,20}").fullmatch
        words = (word for word in postings.words(start) if may_follow(word, len(start)))
        return [word for word in words if self._stems[word] == stem]


def _new_postings(initials: str = "") -> "_kernels.active.Postings":
    return _kernels.active.Postings(_UNSPACED_RANGES, _SATURATION, _LENGTH_WEIGHT, initials)


def _add_missing(
    postings: "_kernels.active.Postings", hidden: "array[int]", texts_of: Texts
) -> None:
    missing = postings.missing(hidden)
    for start in range(0, len(missing), _BATCH):
        batch = missing[start : start + _BATCH]
        postings.add(batch, [*map(_searchable, texts_of(batch))])


def check_query(query: object) -> None:
    if not isinstance(query, str) or len(query) > MAX_QUERY_LENGTH:
        raise InvalidInput(f"query must be a string of at most {MAX_QUERY_LENGTH:,} characters")


def _searchable(text: str) -> str:
    """The kernel takes any character beyond ASCII for a letter."""
    text = _fold(_PLACEHOLDER.sub(" ", text) if "[" in text else text)
    return text if text.isascii() else re.sub(_OTHER_SIGN, " ", text)


def _fold(text: str) -> str:
    if text.isascii():
        return text.lower()
    for wide, narrow in _WIDE_SIGNS:  # any one of them makes normalizing ten times as slow
        text = text.replace(wide, narrow)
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
