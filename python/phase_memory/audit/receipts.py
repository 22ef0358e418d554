"""Finding the recall that made a text, from the receipts in a log."""

from collections.abc import Sequence
from typing import NamedTuple

from phase_memory.audit.query import Entry, entries
from phase_memory.ports import AuditLog


class Match(NamedTuple):
    entry: Entry
    exact: bool
    """The text holds this recall's fenced memories, unchanged and in order."""
    found: list[str]
    """The ids of its memories that are in the text."""
    selected: int


def match(log: AuditLog, packages: Sequence[set[str]], memories: set[str]) -> list[Match]:
    """The recalls that fit a text best.

    `packages` has the possible digests of each compiled text in it, and `memories` those of its
    other pieces.
    """
    compiled = memories.union(*packages)  # a presented graph has no fences, and is one piece
    best: list[Match] = []
    best_fit = (False, 1, False)
    for entry in entries(log, ["selected"]):
        receipt = [each for each in entry.items("details", "selected") if isinstance(each, dict)]
        found = [str(each.get("id")) for each in receipt if str(each.get("digest")) in memories]
        exact = entry.text("details", "compiled_digest") in compiled
        fit = (True, 0, True) if exact else (False, len(found), len(found) == len(receipt))
        if fit > best_fit:
            best, best_fit = [], fit
        if fit == best_fit:
            best.append(Match(entry, exact, found, len(receipt)))
    return best


def accounts_for(matches: Sequence[Match], packages: Sequence[set[str]]) -> bool:
    """A compiled text that no recall made is never accounted for by its memories."""
    if not packages:
        return any(each.exact or len(each.found) == each.selected for each in matches)
    made = {each.entry.text("details", "compiled_digest") for each in matches}
    return all(made & package for package in packages)
