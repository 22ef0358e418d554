"""What came of a source or a run, from the log alone: the runs' operations, the fate of what they
wrote, and who recalled that afterwards. A run that recalled it is followed from then on.

The log has no texts, so it cannot tell whether a later edit kept what was written. Such a memory
is followed until it is deleted or undone.
"""

from collections.abc import Collection, Iterator
from itertools import chain
from typing import Any, NamedTuple

from phase_memory.audit.query import Entry, Watchlist, entries
from phase_memory.audit.tracing import NO_DIGEST_KEY, Found, fate, parts_in, strings
from phase_memory.digest import Key
from phase_memory.model.origin import has_source
from phase_memory.ports import AuditLog

_UNNAMED = "a large import names none of its memories; `undo --dry-run` finds them in the store"
_PLACEHOLDER = "[REDACTED"
_ANYONE = ""


class RunQuestion(NamedTuple):
    """Either `source` or `run` is set."""

    source: str | None = None
    run: str | None = None


def trace_runs(
    log: AuditLog, question: RunQuestion, key: Key | None, sealed: int
) -> tuple[Found, str | None]:
    """As `tracing.trace`."""
    if question.run is not None:
        runs = {question.run}
        runs |= {each.opaque_id(question.run) for each in (key.history if key else ())}
    else:
        writes = (each for each in entries(log, ["sources"]) if _has_read(each, question.source))
        runs = {run for each in writes for run in _runs(each)}
    trail, found = _Trail(question, runs), {}
    for entry in entries(log, trail.watched):
        if parts := trail.follow(entry):
            found[entry.text("operation_id"), entry.is_proven(sealed)] = entry, parts
    may_be_digest = question.run is not None and key is None and not found
    gap = NO_DIGEST_KEY if may_be_digest else _UNNAMED if trail.has_unnamed else None
    return sorted(found.values(), key=lambda each: each[0].number), gap


class _Trail:
    def __init__(self, question: RunQuestion, runs: Collection[str]) -> None:
        self._question, self._runs = question, runs
        self._reached: set[str] = set()
        """The runs that have recalled one of the memories."""
        self._actions: set[str] = set()
        self._undos: set[str] = set()
        self._owners: dict[tuple[str, str], set[str]] = {}
        """By graph and name, the tenants who have one of the memories."""
        self._edited: set[tuple[str, str]] = set()
        self.has_unnamed = False
        self.watched = Watchlist([*runs, "undo", "graph.export"])
        """An event that has a part holds one of these, or one of the names in the sets above."""

    def follow(self, entry: Entry) -> list[str]:
        """Describe the event's parts in the trace. Call it for each `watched` event, in order."""
        runs, source = _runs(entry), self._question.source
        is_asked = any(run in self._runs for run in runs)
        is_reached = not self._reached.isdisjoint(runs)
        is_suspect = is_reached or (is_asked and (source is None or _has_read(entry, source)))
        parts = [*self._recalls(entry), *self._changes(entry, is_suspect)]
        if is_suspect:
            parts += self._writes(entry)
        if runs and (parts or is_asked or is_reached):
            parts.append(f"in run {runs[0]}")
        return [*dict.fromkeys(parts)]

    def _recalls(self, entry: Entry) -> Iterator[str]:
        graph = entry.text("graph_id")
        names = strings([each.get("id") for each in entry.records("details", "selected")])
        recalled = [name for name in names if self._is_followed(entry, name)]
        for name in recalled:
            since = " after a later edit" if (graph, name) in self._edited else ""
            yield f"{name} recalled{since}"
        is_export = entry.text("operation_kind") == "graph.export" and _is_made(entry)
        is_exported = is_export and any(
            self._is_followed(entry, name) for each, name in self._owners if each == graph
        )
        if is_exported:
            yield "exported with its graph"
        if recalled or is_exported:
            self._reached.update(_runs(entry))
            self.watched.add(_runs(entry))

    def _changes(self, entry: Entry, is_suspect: bool) -> Iterator[str]:
        """What an event does to the actions and the memories that are followed."""
        graph, applied = entry.text("graph_id"), strings(entry.get("details", "applied"))
        is_undone = entry.text("details", "part_of") in self._undos
        for action in entry.records("details", "actions"):
            id, kind = str(action.get("id")), action.get("kind")
            names = strings(action.get("nodes"))
            followed = [name for name in names if self._is_followed(entry, name)]
            if self._is_our_undo(entry.get("details", "undo")):
                self._undos.add(id)
                self.watched.add([id])
            elif is_suspect and not entry.get("dry_run") and id in _requested(entry):
                self._actions.add(id)
                self.watched.add([id])
            is_own = id in self._actions
            if is_own or is_suspect or followed or id in self._undos:
                yield f"{' '.join(names if is_own else followed)} {fate(entry, action)}".strip()
            if id not in applied or not _is_made(entry):
                continue
            if kind == "compact" and (is_own or followed):
                yield from self._add(entry, strings(entry.get("details", "created")), "created")
            elif is_own and kind in ("add", "refresh"):
                self._add(entry, names, "written")
            elif kind == "refresh" and not is_undone:
                self._edited.update((graph, name) for name in followed)
            elif kind in ("refresh", "delete"):
                self._drop(entry, followed, is_undone)
        if not self._actions.isdisjoint(strings(entry.get("details", "withdrawn"))):
            yield "withdrew a request"
        if entry.is_observed and not is_suspect:
            changed = (strings(entry.get("details", each)) for each in ("written", "removed"))
            for name in chain(*changed):
                if self._is_followed(entry, name):
                    self._edited.add((graph, name))
                    yield from (f"{name} {part}" for part in parts_in(entry, {name}))

    def _writes(self, entry: Entry) -> list[str]:
        """What needed no action: new memories, and whatever a wrapper only observed."""
        if not _is_made(entry):
            return []
        if entry.is_observed:
            removed = [f"{n} removed unchecked" for n in strings(entry.get("details", "removed"))]
            written = strings(entry.get("details", "written"))
            return self._add(entry, written, "written unchecked") + removed
        names = strings(entry.get("details", "created"))
        if isinstance(added := entry.get("details", "added"), int) and added:
            actions = entry.records("details", "actions")
            named = strings(entry.get("details", "nodes"))
            self.has_unnamed |= added > len(named)
            decided = {name for each in actions for name in strings(each.get("nodes"))}
            names += [name for name in named if name not in decided]
        return self._add(entry, names, "created")

    def _add(self, entry: Entry, names: list[str], verb: str) -> list[str]:
        for place in ((entry.text("graph_id"), name) for name in names):
            self._owners.setdefault(place, set()).add(entry.tenant)
            self._edited.discard(place)
        self.watched.add(names)
        return [f"{name} {verb}" for name in names]

    def _drop(self, entry: Entry, names: list[str], is_undone: bool) -> None:
        """A deletion for all tenants may be of another tenant's memory, so the trace goes on."""
        for name in names if not entry.stray else ():
            owners = self._owners[entry.text("graph_id"), name]
            if entry.tenant:
                owners.discard(entry.tenant)
            elif is_undone:
                owners.clear()

    def _is_followed(self, entry: Entry, name: str) -> bool:
        owners = self._owners.get((entry.text("graph_id"), name))
        for_all = entry.get("policy_decision", "context", "all_tenants") is True
        return bool(owners and (for_all or not owners.isdisjoint({entry.tenant, _ANYONE})))

    def _is_our_undo(self, asked: Any) -> bool:
        if not isinstance(asked, dict):
            return False
        if (source := self._question.source) is None:
            return str(asked.get("run")) in self._runs
        return isinstance(prefix := asked.get("source"), str) and _starts_with(source, prefix)


def _runs(entry: Entry) -> list[str]:
    run = entry.text("details", "run")
    return [run, *strings(entry.get("details", "outer_runs"))] if run else []


def _requested(entry: Entry) -> list[str]:
    return strings(entry.get("details", "pending")) + strings(entry.get("details", "applied"))


def _is_made(entry: Entry) -> bool:
    return entry.text("stage") == "done" and not entry.get("dry_run")


def _has_read(entry: Entry, prefix: str | None) -> bool:
    """A source was scrubbed before it was logged, so anything may follow its first placeholder."""
    if prefix is None:
        return False
    sources = strings(entry.get("details", "sources"))
    known = (each.partition(_PLACEHOLDER)[0] for each in sources if _PLACEHOLDER in each)
    return has_source(sources, prefix) or any(_starts_with(prefix, each) for each in known)


def _starts_with(asked: str, logged: str) -> bool:
    """Whether the source asked about starts with a logged one. Either may lack a URL's scheme."""
    return has_source([asked], logged if "://" in asked else logged.split("://", 1)[-1])
