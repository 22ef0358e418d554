"""The rules of `match` classifiers, all tried in one pass over a batch."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from fnmatch import translate
from itertools import compress, count
from operator import is_not
from typing import NamedTuple

from phase_memory import _kernels
from phase_memory.formats.json_text import dump_json
from phase_memory.model.limits import MAX_DEPTH
from phase_memory.model.node import NodeClass
from phase_memory.model.scan import Rule
from phase_memory.ports import Memory
from phase_memory.redaction.program import scanner

# Otherwise a term such as "secret" would match every record in which a store has put that key.
_OWN_KEYS = frozenset(
    [*NodeClass._fields, "id", "text", "kind", "score", "phase", "archived", "expires_at"]
).union(["derived_from", "source_classes", "record", "namespace", "key", "value", "user_id"])
FORMER_ID_KEYS = ("entry_key", "original_id")
"""Where a record keeps its key in a JSON object, and an id that an import has replaced."""
_ALIAS_KEYS = ("name", "namespace", *FORMER_ID_KEYS)


class Match(NamedTuple):
    """A memory gets `label` if a rule finds something in it, or a name of it is among `ids`."""

    label: str
    rules: tuple[Rule, ...]
    ids: tuple[str, ...]


class Matcher:
    """A scanner reports only the first of overlapping finds. So the scanner of all rules only
    picks the strings that are worth showing to the scanner of each."""

    def __init__(self, matches: Sequence[Match]) -> None:
        self._any = scanner(tuple(dict.fromkeys(rule for each in matches for rule in each.rules)))
        self._scanners = {n: scanner(each.rules) for n, each in enumerate(matches) if each.rules}
        self._ids = {
            number: re.compile("|".join(map(translate, each.ids))).match
            for number, each in enumerate(matches)
            if each.ids
        }
        each = [
            (dump_json([match.label]), self._scanners.get(number), match.ids)
            for number, match in enumerate(matches)
        ]
        is_simple = len(matches) <= 64 and not any("[" in id for m in matches for id in m.ids)
        self.kernel_rules = (
            (self._any, each, _ALIAS_KEYS if self._ids else ()) if is_simple else None
        )
        """For the fast path, if it can do the same."""

    def find(self, memories: Sequence[Memory]) -> set[tuple[int, int]]:
        """Pairs of a memory's position and the number of a match. The records must be plain."""
        found = {
            (at, number)
            for number, fits in self._ids.items()
            for at, memory in enumerate(memories)
            if memory.id and any(map(fits, (memory.id, *memory.aliases)))
        }
        texts, keys, ends = _strings(memories if self._scanners else ())
        # A key can be context for one match and not for another, so try with and without it.
        picked = {*_hits(self._any, texts, keys), *_hits(self._any, texts, None)}
        suspects = [at for at in picked if keys[at] or texts[at] not in _OWN_KEYS]
        texts, keys = [texts[at] for at in suspects], [keys[at] for at in suspects]
        for number, own in self._scanners.items() if suspects else ():
            hits = (suspects[at] for at in _hits(own, texts, keys))
            found.update((bisect_right(ends, at), number) for at in hits)
        return found


def _strings(memories: Sequence[Memory]) -> tuple[list[str], list[str], list[int]]:
    """Every key, value and text, the key above each, and where those of each memory end."""
    texts: list[str] = []
    keys: list[str] = []
    ends = []
    for memory in memories:
        leaves = _kernels.active.leaves([{"record": memory.record}], MAX_DEPTH + 1)
        if leaves is None:
            raise ValueError("a record must hold only JSON values")
        texts += leaves[0]
        keys += leaves[1]
        if memory.text not in leaves[0]:  # it was joined from parts, and a phrase may span them
            texts.append(memory.text)
            keys.append("text")
        ends.append(len(texts))
    return texts, keys, ends


def _hits(own: "_kernels.active.Scanner", texts: list[str], keys: list[str] | None) -> list[int]:
    return [*compress(count(), map(is_not, texts, own.scrub(texts, keys)[0]))]
