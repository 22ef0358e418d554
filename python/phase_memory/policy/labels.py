"""Tags, the words within labels, and owner keys: what restricts beside the policy fields.

Sharing a record with an owner key could give one customer's memory to all. So a call that names a
tenant gets it only once the config's `[fields]` says whether that key is the tenant.
"""

import json
import re
from collections.abc import Collection
from operator import attrgetter

from phase_memory.formats.layout import Layout
from phase_memory.model.cached import Memo
from phase_memory.model.errors import InvalidInput
from phase_memory.model.node import SCRUBBED_LABEL, NodeClass, Record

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


def denying(classes: Collection[NodeClass], denied: frozenset[str]) -> frozenset[str]:
    """The labels and tags that withhold one of these classes from a reader who denies `denied`."""
    if not denied:
        return denied
    names = set[str]().union(*map(attrgetter("labels"), classes), *map(attrgetter("tags"), classes))
    phrases = filter(_HAS_SEPARATOR, names if _HAS_SEPARATOR("".join(names)) else ())
    found = [each for each in phrases if not denied.isdisjoint(_words_within(each))]
    return denied.union(found, [SCRUBBED_LABEL])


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


def settle(node_class: NodeClass, layout: Layout) -> NodeClass:
    """Apply `[fields]` to the owner keys. For those that remain, the config does not say."""
    for key, name in node_class.owners:
        if key in layout.tenant_keys:
            return node_class._replace(tenant=name, owners=())
    owners = tuple(each for each in node_class.owners if each[0] not in layout.not_tenant)
    return node_class._replace(owners=owners)


def check_owner(node_class: NodeClass, layout: Layout, record: Record | None = None) -> None:
    """Raise if an owner is in doubt. With the record, the error has the key's whole path."""
    keys = [key for key, _ in settle(node_class, layout).owners]
    if not keys:
        return
    stated = layout.find(record or {}).get(keys[0])
    path = stated[0][0] if stated else keys[0]
    others = [*layout.not_tenant, *keys]
    raise InvalidInput(
        "may name an owner, but the record has no tenant; under [fields] in the config, "
        f'add tenant = "{path}" if that is its tenant, '
        f"or not_tenant = {json.dumps(others if others[1:] else others[0])} if it is shared",
        field=path,
    )
