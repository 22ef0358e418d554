"""Answers from the receipts in a log: which recall made a text, and where a memory has been."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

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


def trace(log: AuditLog, ids: Collection[str], sealed: int) -> list[tuple[Entry, list[str]]]:
    """The last event of each operation that names one of `ids`, and the memory's parts in it.

    An event that is not proven never hides one that is.
    """
    found = {}
    for entry in entries(log, ids):
        if parts := _parts(entry, ids):
            found[entry.text("operation_id"), entry.is_proven(sealed)] = entry, parts
    return sorted(found.values(), key=lambda each: each[0].number)


def _parts(entry: Entry, ids: Collection[str]) -> list[str]:
    def names(values: Any) -> bool:
        return isinstance(values, list) and any(isinstance(v, str) and v in ids for v in values)

    def records(name: str) -> list[dict[str, Any]]:
        return [each for each in entry.items("details", name) if isinstance(each, dict)]

    parts = [_fate(entry, each) for each in records("actions") if names(each.get("nodes"))]
    if names([each.get("id") for each in records("selected")]):
        parts.append("recalled")
    for change in ("created", "deleted"):
        if names(entry.items("details", change)):
            parts.append(change)
    subject = entry.text("subject_id")
    is_subject = subject in ids and subject not in map(entry.text, ("graph_id", "profile_id"))
    if not parts and (is_subject or names(entry.items("details", "nodes"))):
        parts.append("named")
    return list(dict.fromkeys(parts))


def _fate(entry: Entry, action: dict[str, Any]) -> str:
    """An action's kind, and what became of it in this event."""
    kind, approved = action.get("kind"), entry.get("details", "approved")
    if entry.text("stage") != "done":
        return f"{kind} attempted"
    if isinstance(approved, bool):
        return f"{kind} {'approved' if approved else 'rejected'}"
    if entry.get("dry_run"):
        return f"{kind} planned"
    states = (s for s in ("pending", "applied") if action.get("id") in entry.items("details", s))
    return f"{kind} {next(states, 'named')}"
