"""Where a memory has been, asked by its id or by the name that its own system gives it.

Events hold ids. Those that name a LangGraph item or an MCP entity also have `keys`, with a digest
of its name. If the log gives the name an id that we could not derive, a second pass looks for that.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from phase_memory.audit.query import Entry, entries
from phase_memory.digest import Key
from phase_memory.formats import mcp
from phase_memory.formats.langgraph import item_name, read_path
from phase_memory.ports import AuditLog

Found = list[tuple[Entry, list[str]]]
"""The last event of each operation that names the memory, and the memory's parts in it."""

NO_DIGEST_KEY = "they may hold this name as a digest; give --config, for the workspace's digest key"
_NO_KEYS = (
    "they may know a LangGraph item only by a digest of its namespace and key, as up to release "
    "0.2.0; give each part of the namespace, as in --namespace memories --namespace alice"
)
_NO_NAMES = (
    "they know entities or observations only by their ids, as up to release 0.2.0 or after a large "
    "import; trace the ids that `phase-memory export` shows for this entity"
)


class Question(NamedTuple):
    name: str
    graph: str | None = None
    tenant: str | None = None
    namespace: Sequence[str] = ()
    """If given, `name` is the key of a LangGraph item in it."""


def trace(
    log: AuditLog, question: Question, key: Key | None, sealed: int
) -> tuple[Found, str | None]:
    """The memory's events and, if there may be more that could not be searched, why."""
    name = question.name
    if key is None:
        named = () if question.namespace else entries(log, [name])
        found = _events(named, question, key, {name}, sealed)
        return found, None if found else NO_DIGEST_KEY
    if question.namespace:
        id = key.opaque_id(item_name({"namespace": question.namespace}, name))
        return _events(entries(log, [id]), question, key, {id}, sealed), None
    namespace, own_key = read_path(name)
    own_ids = {name, *key.opaque_ids([name, item_name({"namespace": namespace}, own_key)])}
    by_name = _IdsForName(name, key)
    read = map(by_name.note, entries(log, [*own_ids, *by_name.digests, *by_name.text_digests]))
    found = _events(read, question, key, own_ids, sealed)
    if (ids := own_ids | by_name.ids) != own_ids:
        found = _events(entries(log, ids), question, key, ids, sealed)
    if any(parts_in(entry, own_ids) for entry, _ in found):
        return found, None
    return found, _gap(log, question, key, {entry.text("graph_id") for entry, _ in found})


def _events(
    read: Iterable[Entry], question: Question, key: Key | None, ids: Collection[str], sealed: int
) -> Found:
    """An event that is not proven never hides one that is."""
    found = {}
    for entry in read:
        if _is_in_scope(entry, question, key) and (parts := parts_in(entry, ids)):
            found[entry.text("operation_id"), entry.is_proven(sealed)] = entry, parts
    return sorted(found.values(), key=lambda each: each[0].number)


def _is_in_scope(entry: Entry, question: Question, key: Key | None) -> bool:
    def is_named(logged: str, name: str | None) -> bool:
        return name is None or logged == name or (key is not None and logged == key.opaque_id(name))

    context = ("policy_decision", "context")
    for_all = entry.get(*context, "all_tenants") is True
    for_tenant = for_all or is_named(entry.text(*context, "tenant"), question.tenant)
    return for_tenant and is_named(entry.text("graph_id"), question.graph)


class _IdsForName:
    """Collects the ids that events associate with a name."""

    def __init__(self, name: str, key: Key) -> None:
        # The text of an MCP entity is its name on one line, so its receipts give its id away too.
        one_line = " ".join(name.split())
        self.digests = key.opaque_ids([name, one_line])
        self.text_digests = [each.text_digest(one_line) for each in key.history]
        self.ids: set[str] = set()

    def note(self, entry: Entry) -> Entry:
        self.ids.update(id for id, digest in _keys(entry).items() if digest in self.digests)
        for each in entry.records("details", "selected"):
            id = str(each.get("id"))
            if each.get("digest") in self.text_digests and id.startswith(mcp.ENTITY_PREFIX):
                self.ids.add(id)
        return entry


def _gap(log: AuditLog, question: Question, key: Key, graphs: set[str]) -> str | None:
    """Whether an id that no event gives the name of may be the memory's.

    `graphs` are those in which it was found. Others then count only if they are wrapped stores.
    """
    named: set[str] = set()
    unnamed: dict[str, str] = {}
    for entry in entries(log):
        if not isinstance(details := entry.event.get("details"), dict):
            continue
        if isinstance(keys := details.get("keys"), dict):
            named.update(keys)
        for id, why, in_any_graph in _opaque_ids(details):
            if id in named:
                continue
            is_suspect = in_any_graph or not graphs or entry.text("graph_id") in graphs
            if is_suspect and _is_in_scope(entry, question, key):
                unnamed[id] = why
    return next((why for id, why in unnamed.items() if id not in named), None)


def _opaque_ids(details: dict[str, Any]) -> Iterator[tuple[str, str, bool]]:
    """Each id in an event that hides a name, why it may, and whether it is a wrapped store's.

    This runs for every event of the log, so it reads the fields directly.
    """
    # Up to 0.2.0, only the read of a wrapped store had neither of these in its receipt.
    is_old_read = "unmatched" not in details and "compiled_digest" not in details
    for each in _listed(details.get("selected")):
        id = str(each.get("id")) if isinstance(each, dict) else ""
        if id.startswith(mcp.NAMED_PREFIXES):
            yield id, _NO_NAMES, False
        elif is_old_read and id.startswith("id:"):
            yield id, _NO_KEYS, True
    for each in _listed(details.get("actions")):
        for id in strings(each.get("nodes")) if isinstance(each, dict) else ():
            if id.startswith("id:"):
                yield id, _NO_KEYS, False
    for id in _listed(details.get("nodes")):
        if isinstance(id, str) and id.startswith(mcp.NAMED_PREFIXES):
            yield id, _NO_NAMES, False


def _listed(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list) else ()


def _keys(entry: Entry) -> dict[str, Any]:
    return keys if isinstance(keys := entry.get("details", "keys"), dict) else {}


def strings(values: Any) -> list[str]:
    return [each for each in values if isinstance(each, str)] if isinstance(values, list) else []


def parts_in(entry: Entry, ids: Collection[str]) -> list[str]:
    def names(values: Any) -> bool:
        return any(each in ids for each in strings(values))

    parts = [
        fate(entry, each)
        for each in entry.records("details", "actions")
        if names(each.get("nodes"))
    ]
    if names([each.get("id") for each in entry.records("details", "selected")]):
        parts.append("recalled in full, unprotected" if entry.is_observed else "recalled")
    for change in ("written", "removed") if entry.is_observed else ():
        if names(entry.items("details", change)):
            is_made = entry.text("stage") == "done"
            parts.append(f"{change} unchecked" if is_made else "change attempted")
    for change in ("created", "deleted"):
        if names(entry.items("details", change)):
            parts.append(change)
    subject = entry.text("subject_id")
    is_subject = subject in ids and subject not in map(entry.text, ("graph_id", "profile_id"))
    if not parts and (is_subject or names(entry.items("details", "nodes"))):
        parts.append("named")
    return list(dict.fromkeys(parts))


def fate(entry: Entry, action: dict[str, Any]) -> str:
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
