"""Keyword relevance (BM25), for callers who have no retriever.

It is given only the scrubbed texts of visible nodes. So neither a match nor a word's rarity can
tell of anything withheld.
"""

import math
import re
import unicodedata

from phase_memory.model.errors import InvalidInput

MAX_QUERY_LENGTH = 10_000

_SATURATION, _LENGTH_WEIGHT = 1.2, 0.75
# Scripts that put no spaces between words: Thai, Lao, kana and ideographs. And Hangul, which
# joins particles to them.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_LETTER = rf"(?:[^\W_{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])"  # \w lacks the Indic vowel signs
_TERM = rf"([{_UNSPACED}]+)|{_LETTER}+"  # compiled on first use, which saves 2 ms at each start
_ENDING = "(?:e|es|y?(?:s|ed|ing)|y|ies|ied)"
_STEM = re.compile(rf"([a-z]{{3,}}?){_ENDING}")
_PLACEHOLDER = re.compile(r"\[REDACTED[^\]\s]*\]")
_FILLER = re.compile(
    "a|about|an|and|are|at|be|by|did|do|does|for|from|how|i|in|is|it|me|my|of|on|or|s|that|the"
    "|this|to|was|we|what|when|where|which|who|why|with|you"
)


def searchable(texts: list[str]) -> list[str]:
    return [_fold(_PLACEHOLDER.sub(" ", text)) for text in texts]


def relevances(query: str, texts: list[str]) -> list[float]:
    """For each `searchable` text, how well it answers `query`; 0 if it has none of its words."""
    mean_length = sum(map(len, texts)) / max(len(texts), 1)
    scores = [0.0] * len(texts)
    for stem, pattern in _terms(query).items():
        counts = {at: len(pattern.findall(text)) for at, text in enumerate(texts) if stem in text}
        counts = {at: count for at, count in counts.items() if count}
        rarity = math.log(1 + (len(texts) - len(counts) + 0.5) / (len(counts) + 0.5))
        for at, count in counts.items():
            length = 1 - _LENGTH_WEIGHT + _LENGTH_WEIGHT * len(texts[at]) / mean_length
            scores[at] += rarity * count / (count + _SATURATION * length)
    return scores


def verify_query(query: object) -> None:
    if not isinstance(query, str) or len(query) > MAX_QUERY_LENGTH:
        raise InvalidInput(f"query must be a string of at most {MAX_QUERY_LENGTH:,} characters")


def _fold(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _terms(query: str) -> dict[str, re.Pattern[str]]:
    """Each stem, and the pattern of its forms. Unspaced text is searched by pairs of characters."""
    found = list(re.finditer(_TERM, _fold(query)))
    terms: dict[str, re.Pattern[str]] = {}
    for term in [term for term in found if not _FILLER.fullmatch(term[0])] or found:
        if run := term[1]:
            pairs = [run[at : at + 2] for at in range(max(len(run) - 1, 1))]
            terms |= {pair: re.compile(pair) for pair in pairs}
        else:
            stem = inflected[1] if (inflected := _STEM.fullmatch(term[0])) else term[0]
            # The stem leads, so that the search can skip to it; it then looks back past it.
            terms[stem] = re.compile(f"{stem}(?<!{_LETTER}{stem}){_ENDING}?(?!{_LETTER})")
    return terms
