"""What a scan can find, and the findings that follow from a memory's policy fields alone."""

import re
from difflib import get_close_matches

from phase_memory.formats.layout import Layout
from phase_memory.model.cached import Memo
from phase_memory.model.errors import InvalidInput
from phase_memory.model.node import NodeClass, Record
from phase_memory.policy import labels

FINDINGS = {
    "credential": "hold a credential",
    "personal": "hold personal data",
    "unreadable": "cannot be read",
    "near_label": "have a label that is nearly a denied one",
    "unclear_owner": "name an owner, but no tenant",
    "duplicate_id": "repeat an earlier id",
    "shared": "are shared with every tenant",
    "unlabelled": "have no label",
    "expired": "have expired",
    "duplicate": "repeat an earlier text",
}
"""Each finding and the words that complete "Records that…", the most serious first."""

MOST_LISTED = 100
OF_A_CLASS = ("near_label", "unclear_owner", "shared", "unlabelled")

_USUALLY_DENIED = frozenset({"restricted"})  # as in the config that `init` writes
_NEGATION = re.compile(r"(?:un|non?|not)[\W_]*")
_NO_LETTER = re.compile(r"[\W\d_]+")
_NO_LETTER_OR_DIGIT = re.compile(r"[\W_]+")
_MOST_OTHER_LETTERS = 4  # as many as two typos can cause
_LEAST_LIKENESS = 0.8  # one typo in five letters


class ClassRules:
    def __init__(self, layout: Layout, denied: frozenset[str]) -> None:
        self._layout = layout
        self._denied = denied or _USUALLY_DENIED
        self._bare_denied = [(each, _bare(each)) for each in sorted(self._denied)]
        self._resembled = Memo(self._find_resembled)

    def tenant(self, node_class: NodeClass) -> str | None:
        return self._settled(node_class).tenant

    def findings(self, node_class: NodeClass) -> list[bool]:
        """Whether each of `OF_A_CLASS` holds."""
        settled = self._settled(node_class)
        return [
            bool(self._near_labels(node_class)),
            bool(settled.owners),
            settled.tenant is None and not settled.owners,
            not node_class.labels and not node_class.tags,
        ]

    def detail(self, finding: str, node_class: NodeClass, record: Record) -> str:
        if finding == "near_label":
            return "; ".join(self._near_labels(node_class))
        if finding == "unclear_owner":
            try:
                labels.check_owner(node_class, self._layout, record)
            except InvalidInput as error:
                return f"'{error.field}' may be its tenant"
        return ""

    def _settled(self, node_class: NodeClass) -> NodeClass:
        return labels.settle(node_class, self._layout) if node_class.owners else node_class

    def _near_labels(self, node_class: NodeClass) -> list[str]:
        names = node_class.labels | labels.deny_only(node_class)
        if not self._denied.isdisjoint(names):  # it is already withheld
            return []
        near = sorted(filter(self._resembled.__getitem__, names))
        return [f"'{name}' is not '{self._resembled[name]}'" for name in near]

    def _find_resembled(self, label: str) -> str | None:
        """The denied label that this may be a typo for."""
        ours = _bare(label)
        for denied, theirs in self._bare_denied:
            if ours and ours == theirs:
                return denied
            if not _is_close(ours, theirs):
                continue
            # "unrestricted" and "tier-2" are meant to differ from "restricted" and "tier-1".
            is_opposite = _NEGATION.fullmatch(label.removesuffix(denied))
            is_sibling = _NO_LETTER.sub("", label) == _NO_LETTER.sub("", denied)
            if not (is_opposite or is_sibling):
                return denied
        return None


def _bare(label: str) -> str:
    return _NO_LETTER_OR_DIGIT.sub("", label)


def _is_close(ours: str, theirs: str) -> bool:
    if len(set(ours) ^ set(theirs)) > _MOST_OTHER_LETTERS:  # a quick test that most fail
        return False
    return bool(get_close_matches(ours, [theirs], cutoff=_LEAST_LIKENESS))
