"""What can deny a node beside its labels: its tags, and the words within both."""

import re

from phase_memory.model.cached import Memo
from phase_memory.model.node import NodeClass

_SEPARATORS = r"""\s!"#$%&'()*+,./:;<=>?@\[\\\]^`{|}~“”‘’«»。·•–—"""
_HAS_SEPARATOR = re.compile(f"[{_SEPARATORS}]").search
_PART = f"[^{_SEPARATORS}]++"
# Each of these is one word: "non-restricted", "no_pii", "ann@example.com", ".net", "c++", "c#".
_WORD = re.compile(rf"(?:(?<!\S)\.)?{_PART}(?:[.@]{_PART})*+(?:[#+]++(?!{_PART}))?")
_LONGEST_PHRASE = 4


def deny_only(node_class: NodeClass) -> frozenset[str]:
    """The names that count as its labels for a denial, and for nothing else."""
    labels, tags = node_class.labels, node_class.tags
    names = labels | tags if tags else labels
    if not _HAS_SEPARATOR("".join(names)):
        return tags
    return tags.union(*map(_words_within, names)) - labels


def with_only(node_class: NodeClass, relevant: frozenset[str]) -> NodeClass:
    """The class without its other tags, so that many classes can share a verdict."""
    if not node_class.tags:
        return node_class
    return NodeClass(*node_class[:-1], tags=deny_only(node_class) & relevant)


def _find_words(label: str) -> tuple[str, ...]:
    """With short runs of words, since a denied label may have several, as "top secret" does."""
    words = list(_WORD.finditer(label))
    return tuple(
        label[first.start() : last.end()]
        for at, first in enumerate(words)
        for last in words[at : at + _LONGEST_PHRASE]
    )


_words_within = Memo(_find_words).__getitem__
