"""Blanking the derived fields of a scrubbed record: the digests and vectors of its original.

A digest lets its reader test guesses at a scrubbed value, and a vector can be turned back into
text. A value counts as derived by its key, by its shape, or because computing shows that it is.
Ids and prose are often shaped like digests, so in them only the last counts.
"""

import re
from collections.abc import Callable, Collection
from functools import lru_cache
from typing import Any, Literal

from phase_memory.formats.json_text import parse_json, rewrite
from phase_memory.formats.layout import RESTRICTIONS, TEXT_FIELDS, fold, is_derived_key
from phase_memory.model.errors import InvalidInput
from phase_memory.model.limits import MAX_DEPTH
from phase_memory.redaction.digests import UUID_PATTERN, Digests
from phase_memory.redaction.program import DIGEST_ABBREVIATIONS, DIGEST_WORDS, TIME_WORDS
from phase_memory.redaction.scrubber import REDACTED as REDACTED

Role = Literal["policy", "derived", "hinted", "id_or_text", "other"]
"""What a key says of its value. A hinted one may describe a digest instead, as `hash_type` does."""

_POLICY_KEYS = {*map(fold, RESTRICTIONS), "tenantid"}
_TEXT_KEYS = {*TEXT_FIELDS, "observations"}
_WORD = re.compile(r"[A-Z]?[a-z]+\d*|[A-Z]{1,32}\d*(?![a-z])")
_DIGEST_WORD = re.compile(
    rf"(?:.*(?:{DIGEST_WORDS})(?:e?s|ed|tized)?|(?:{DIGEST_ABBREVIATIONS})s?)\d*"
)
_ABOUT_WORD = re.compile(
    rf"{TIME_WORDS}|model|dim(?:ension)?s?|size|length|count|version|type|algo(?:rithm)?|score"
    "|provider|store|name|url|distance|similarity|cost|tokens"
)
_NAME_WORD = re.compile(
    r"(?:o?id|uuid|guid|name|source|target|parent|link|reference|tag|label|namespace|tenant|owner"
    r"|user|author|org|account|workspace|session|thread)s?|from|to|by|children|related"
)

_PLAIN_WORD = r"(?:[A-Za-z0-9]{1,5}|(?=[A-Z]?[a-f]*[g-z])[A-Z]?[a-z]{3,20})(?![A-Za-z0-9])"
# A stretch of prose or placeholders is passed over in one match.
_TOKEN = re.compile(
    rf"(?:[^A-Za-z0-9\[]|{_PLAIN_WORD}|\[REDACTED:[\w:-]{{1,45}}\]){{1,999}}"
    rf"|(?P<token>{UUID_PATTERN}|[A-Za-z0-9]{{6,}})"
)
# Such as `weekly` under the key `digest`, a UUID under `vector_id`, a date or a placeholder.
_ORDINARY = re.compile(
    rf"(?=.*[g-z])[A-Z]?[a-z_-]+\d{{0,3}}|{UUID_PATTERN}|\d{{4}}-\d\d-\d\d[\dT:.Z+-]*|\[REDACTED[\w:-]*\]|"
)
# Most keys, labels, times and random ids, which are spared every other test.
_NO_DIGEST = re.compile(
    r"(?=.*[g-z])(?:[a-z]{1,7}(?:[_-][a-z]{1,7})*|[a-z]{8,20})"
    r"|\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d{1,6})?(?:Z|[+-]\d\d:\d\d)?"
    r"|[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}"
)
_HEX_DIGEST = re.compile(r"(?!\d*$)[0-9A-Fa-f]{16,}|(?=.*\d)(?=.*[a-f])[0-9a-f]{8,15}")
_HEX_PAIRS = re.compile(r"(?:\w+[:=])?(?:[0-9A-Fa-f]{2}[: ]){15,}[0-9A-Fa-f]{2}")
_ENCODED = re.compile(
    r"""(?:W/)?["':]?(?:[A-Za-z][\w-]{0,15}[:=]:?|(?i:sha|md|blake)\w{1,4}-"""
    r"""|data:application/octet-stream;base64,)?([\w+/-]{6,}+={0,6})["':]?""",
    re.ASCII,
)
_WORDS = re.compile(
    r"(?:[A-Z]?[a-z]{2,}+|By|I[dns]|To|O[fnr]|A[st]|[A-Z]{2,}(?![a-z])|[A-Za-z]?\d++|[_/+-])++"
)
_BASE32 = re.compile(r"(?=.*\d)(?:[a-z2-7]{26,}|[A-Z2-7]{26,})")
# How images, documents, sound, video and archives start in base64.
_FILE = re.compile(
    r"iVBORw0K|[/_]9j[/_]|R0lGOD|UklGR|Qk[0-3]|SUkq|TU0A|PHN2Zy|PD94bW|JVBERi|0M8R4K|SUQz"
    r"|[/_]{2}[uMv]|T2dnUw|ZkxhQw|GkXfo|AAAA..Z0eXB|UEsDB|H4sI|Qlpo|[/_]Td6WF|N3q8ry|KLUv|UmFyI"
)
_LONGEST_PACKED = 1 << 16
"""Characters of base64, which hold 6,144 numbers of eight bytes."""

_NUMBER = re.compile(r"-?\d{1,40}(?:\.\d+)?(?:[eE][-+]?\d{1,3})?")
_ONLY_NUMBERS = re.compile(r"[\d\s,;:./eE+\[\](){}-]+")
_BRACKETED = re.compile(r"\[[\d\s,.eE+-]+\]")
_SHORTEST_VECTOR, _SHORTEST_UNIT_VECTOR, _SHORTEST_SPARSE = 16, 8, 4


def without_derived(
    scrubbed: Any,
    digests: Digests,
    policy_keys: Collection[str] = (),
    ids: Collection[str] = (),
    *,
    for_storing: bool = False,
) -> Any:
    """A scrubbed record with each derived field blank, and still of its shape.

    What stands under one of the folded `policy_keys` stays, and so do the `ids`. What is blanked
    `for_storing` is lost for good, so there a series of counts or amounts stays too.
    """
    return _Search(digests, policy_keys, ids, for_storing).clean(scrubbed, "other", MAX_DEPTH)


def without_stale(
    new: dict[str, Any], old: dict[str, Any], scrub: Callable[[list[Any]], list[Any]]
) -> dict[str, Any]:
    """An edited record, without the sure digests of `old` that `scrub` would no longer blank."""
    was, becomes = scrub([old, new])
    digests = Digests(old, was)

    def clean(key: str, value: Any, before: Any, hidden: Any, shown: Any) -> Any:
        if before == hidden:
            return value
        if all(isinstance(each, dict) for each in (value, before, hidden, shown)):
            common = value.keys() & before.keys() & hidden.keys() & shown.keys()
            return value | {k: clean(k, value[k], before[k], hidden[k], shown[k]) for k in common}
        if not value == before == shown:
            return value
        is_sure = is_derived_key(key) or (isinstance(value, str) and is_digest_id(value, digests))
        return hidden if is_sure else value

    return dict(clean("", new, old, was, becomes))


def is_digest_id(id: str, digests: Digests) -> bool:
    """Whether an id is a plain digest of what was scrubbed, or has one in it."""
    return bool(_Search(digests).clean(id, "id_or_text", 0) != id)


class _Search:
    def __init__(
        self,
        digests: Digests,
        policy_keys: Collection[str] = (),
        ids: Collection[str] = (),
        keeps_series: bool = False,
    ) -> None:
        self._keeps_series = keeps_series
        self._digests, self._policy_keys, self._ids = digests, policy_keys, ids

    def clean(self, value: Any, role: Role, levels_left: int) -> Any:
        if role == "policy":
            return value
        if isinstance(value, str) and role != "derived":
            return value if value in self._ids else self._string(value, role, levels_left)
        may_be_ids = role == "id_or_text" and isinstance(value, list) and _are_whole(value)
        if role == "derived" or (not may_be_ids and _is_vector(value)):
            return _blank(value)
        if isinstance(value, dict):
            return self._object(value, role, levels_left - 1)
        if isinstance(value, list):
            return [self.clean(item, role, levels_left - 1) for item in value]
        if type(value) is float and role == "hinted":
            return 0
        if type(value) is int:
            # Nothing else that a record holds is as large as a 64-bit hash.
            is_huge = role == "other" and 10**16 <= abs(value) < 2**64 and not _is_time(value)
            is_computed = abs(value) >= 10**7 and self._digests.include(str(value))
            return 0 if role == "hinted" or is_huge or is_computed else value
        return value

    def _object(self, members: dict[str, Any], outer: Role, levels_left: int) -> dict[str, Any]:
        is_sparse = "indices" in members and "values" in members
        if is_sparse or (outer == "hinted" and _are_weights(members)):
            return dict(_blank(members))
        name = members.get("key", members.get("name"))
        values = []
        for key, value in members.items():
            key = name if key == "value" and isinstance(name, str) else key
            role = "policy" if fold(key) in self._policy_keys else _role(key, outer == "hinted")
            is_series = self._keeps_series and role == "other" and _is_series(key, value)
            values.append(value if is_series else self.clean(value, role, levels_left))
        return _numbered([self._string(key, "id_or_text", 0) for key in members], values)

    def _string(self, text: str, role: Role, levels_left: int) -> str:
        if role != "hinted" and _NO_DIGEST.fullmatch(text):
            return text
        if levels_left > 0 and text.lstrip().startswith(("{", "[", '"')):
            try:
                inner = parse_json(text.encode(), "")
            except InvalidInput:
                pass
            else:
                cleaned = self.clean(inner, role, levels_left - 1)
                return rewrite(text.encode(), inner, cleaned).decode()
        is_prose = " " in text or not text.isascii()
        if role == "hinted" and not is_prose and not _ORDINARY.fullmatch(text):
            return REDACTED
        if encoded := _ENCODED.fullmatch(text if is_prose else "".join(text.split())):
            is_packed = _is_packed(encoded[1])
            if is_packed and (_FILE.match(encoded[1]) or len(text) > _LONGEST_PACKED):
                return text
            if (is_packed and role != "id_or_text") or self._digests.include(encoded[1]):
                return REDACTED
        if role == "id_or_text":
            return self._tokens(text, by_shape=False)
        if _is_written_vector(text):
            return REDACTED
        text = _BRACKETED.sub(
            lambda each: REDACTED if _is_written_vector(each[0]) else each[0], text
        )
        is_bare = not is_prose and not text.startswith(("http://", "https://", "data:"))
        is_named = role == "hinted" or (is_prose and any(map(_DIGEST_WORD.fullmatch, _words(text))))
        return self._tokens(text, by_shape=is_bare or is_named)

    def _tokens(self, text: str, *, by_shape: bool) -> str:
        def replace(found: re.Match[str]) -> str:
            if not found["token"]:
                return found[0]
            token = found[0].removeprefix("0x")
            has_shape = by_shape and _HEX_DIGEST.fullmatch(token)
            # Fewer characters would match by chance somewhere in a long text.
            is_long = len(token) >= 8 or found[0] == text
            return REDACTED if has_shape or (is_long and self._digests.include(token)) else found[0]

        return _TOKEN.sub(replace, text)


@lru_cache(maxsize=1024)
def _role(key: str, inside_hinted: bool) -> Role:
    if is_derived_key(key):
        return "derived"
    if fold(key) in _POLICY_KEYS:
        return "policy"
    words = _words(key) or [""]
    if not _ABOUT_WORD.fullmatch(words[-1]):
        if any(word.startswith("lemma") for word in words):
            return "derived"
        if inside_hinted or any(map(_DIGEST_WORD.fullmatch, words)):
            return "hinted"
    is_id = _NAME_WORD.fullmatch(words[-1]) or words == ["key"]
    return "id_or_text" if is_id or fold(key) in _TEXT_KEYS else "other"


def _words(text: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(text.replace("ETag", "Etag"))]


def _is_packed(token: str) -> bool:
    """Whether this is bytes in base64 or base32, at least as many as the shortest usual digest."""
    if len(token) < 22 or re.search(UUID_PATTERN, token):
        return False
    has_both_cases = token not in (token.lower(), token.upper())
    is_wordy = _WORDS.fullmatch(token) and 3 * sum(map(str.isupper, token)) < len(token)
    is_random = has_both_cases and not is_wordy
    return token.endswith("=") or is_random or bool(_BASE32.fullmatch(token))


def _is_time(number: float) -> bool:
    """From 2001 to 2039, in seconds or any thousandth of them."""
    return any(10**power <= number < 22 * 10 ** (power - 1) for power in (9, 12, 15, 18))


def _numbers(values: Collection[Any]) -> list[float]:
    """Empty unless all are numbers, which may be in strings."""
    numbers = []
    for value in values:
        if isinstance(value, str) and _NUMBER.fullmatch(value):
            value = float(value)
        if type(value) not in (int, float):
            return []
        numbers.append(value)
    return numbers


def _are_whole(values: Collection[Any]) -> bool:
    numbers = _numbers(values)
    return bool(numbers) and not any(each % 1 for each in numbers)


def _is_vector(value: Any) -> bool:
    if isinstance(value, dict):
        return bool(_numbers(value)) and _is_sparse(list(value.items()))
    if not isinstance(value, list):
        return False
    if numbers := _numbers(value):
        is_unit = all(abs(each) <= 1 for each in numbers) and not _are_whole(numbers)
        shortest = _SHORTEST_UNIT_VECTOR if is_unit else _SHORTEST_VECTOR
        return len(numbers) >= shortest and not all(map(_is_time, numbers))
    return _is_sparse([[*each.values()] if isinstance(each, dict) else each for each in value])


def _is_series(key: str, value: Any) -> bool:
    """Embeddings have negative or only small numbers, and a text's tokens are named as such."""
    numbers = _numbers(value) if isinstance(value, list) else []
    is_measured = bool(numbers) and min(numbers) >= 0 and 1 < max(numbers) < 10**7
    return is_measured and "token" not in key.lower()


def _is_sparse(pairs: list[Any]) -> bool:
    """Whether these are tokens' numbers with weights, and not coordinates, years or times."""
    are_pairs = all(isinstance(each, list | tuple) and len(each) == 2 for each in pairs)
    if len(pairs) < _SHORTEST_SPARSE or not are_pairs:
        return False
    indices, weights = map(_numbers, zip(*pairs, strict=True))
    if not weights or not _are_whole(indices) or all(map(_is_time, indices)):
        return False
    is_wide = max(indices) > 2100 or len(pairs) >= _SHORTEST_VECTOR
    return is_wide and not _are_whole(weights) and max(map(abs, weights)) < 10


def _is_written_vector(text: str) -> bool:
    """As databases and NumPy print one. Dates and times have signs that numbers do not."""
    if _HEX_PAIRS.fullmatch(text):
        return True
    if not _ONLY_NUMBERS.fullmatch(text) or re.search(r"\d-\d|\d/\d+/", text):
        return False
    numbers = _NUMBER.findall(text)
    if ":" in text:
        return _is_sparse(list(zip(numbers[::2], numbers[1::2], strict=False)))
    return _is_vector(numbers)


def _are_weights(members: dict[str, Any]) -> bool:
    """Whether this is a sparse vector, whose keys are the tokens."""
    return len(members) > 1 and all(type(each) in (int, float) for each in members.values())


def _numbered(keys: list[str], values: list[Any]) -> dict[str, Any]:
    """Keys that have become equal are numbered, as scrubbed ones are."""
    members: dict[str, Any] = {}
    for key, value in zip(keys, values, strict=True):
        while key in members:
            key = f"{key} #{len(members) + 1}"
        members[key] = value
    return members


def _blank(value: Any, *, in_list: bool = False) -> Any:
    """A value of the same shape that says nothing."""
    if isinstance(value, dict):
        is_entry = in_list and len(value) == 2  # an index and its weight
        are_tokens = _are_weights(value) and not is_entry
        keys = [REDACTED if are_tokens or key.isdigit() else key for key in value]
        return _numbered(keys, [*map(_blank, value.values())])
    if isinstance(value, list):
        return [_blank(item, in_list=True) for item in value]
    return REDACTED if isinstance(value, str) else value and 0
