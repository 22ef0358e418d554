"""Getting the memories out of a store whose digest key is lost.

The store is not encrypted, and a raw export looks nothing up by a digest that it needs. So this is
that export, gated and audited as ever, under a key that the store takes for its own.
"""

import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from phase_memory.config.file import Config
from phase_memory.config.keys import stored_fingerprint
from phase_memory.digest import Key
from phase_memory.formats.json_text import dump_json
from phase_memory.formats.output import create_file, create_key_folder
from phase_memory.model.envelope import Diagnostic, Outcome
from phase_memory.model.errors import ConfigError, InvalidInput
from phase_memory.model.operations import MemoryOperation
from phase_memory.model.review import ERASE_SUBJECT, OPEN, Case
from phase_memory.pipeline.events import Call
from phase_memory.runtime import Runtime
from phase_memory.store import ledger, nodes, origins
from phase_memory.store.rows import LABELS, NODE, ORIGIN, RUN, STAMP, TOMBSTONE, body_of
from phase_memory.store.transaction import Transaction

SOURCE_REF = "keys salvage"
LABELS_FILE = "backend-labels.json"


class _StandIn(Key):
    """Its digests match nothing in the store, so nothing may be written under it."""

    def __init__(self, fingerprint: str) -> None:
        super().__init__(os.urandom(32))
        self._lost = fingerprint

    @property
    def fingerprint(self) -> str:
        return self._lost


def salvage(
    config: Config,
    folder: Path,
    *,
    policy_context: Mapping[str, Any] | None = None,
    actor: str | None = None,
) -> dict[str, Any]:
    """Write each stored graph to a file in `folder`, and say what could not come along."""
    if not (fingerprint := stored_fingerprint(config)):
        raise ConfigError("there is no store, and so nothing to salvage")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InvalidInput("is in use; name a new folder", str(folder))
    caller: dict[str, Any] = {"policy_context": policy_context, "actor": actor}
    graphs = []
    with Runtime.from_config(config, key=_StandIn(fingerprint)) as runtime:
        call = Call(MemoryOperation.GRAPH_EXPORT, source_ref=SOURCE_REF, raw=True, **caller)
        found = runtime._pipeline.run(call, lambda ctx: _take_stock(runtime._storage.tx(ctx)))
        create_key_folder(folder)  # raw memories are as private as keys
        diagnostics = [*found.diagnostics]
        for number, graph in enumerate(found.data["graphs"], 1):
            # The number keeps apart ids that differ only in case, or after many characters.
            file = folder / f"{number}-{quote(graph, safe='')[:100]}.jsonl"
            export = runtime.export_graph(graph, file, raw=True, source_ref=SOURCE_REF, **caller)
            graphs.append({"graph": graph, "file": str(file), "nodes": export.data["allowed"]})
            diagnostics += export.diagnostics
    if labels := found.data["labels"]:
        create_file(folder / LABELS_FILE, dump_json(labels) + b"\n")
    return {"graphs": graphs, "complete": found.data["complete"], "diagnostics": diagnostics}


def _take_stock(tx: Transaction) -> Outcome:
    store, tenants = tx.store, tx.readable
    stamped = {row.graph for row in store.read([STAMP], None, tenants)}
    graphs = sorted(graph for graph in stamped if store.groups(NODE, graph, tenants))
    labels = [
        {"backend": row.graph, "tenant": row.tenant or None, "id": row.id, **body_of(row)}
        for row in store.read([LABELS], None, tenants)
    ]
    left = Counter(_left_behind(tx, case) for case in ledger.cases(tx, [OPEN]) if case.requesters)
    stamps = map(origins.read, store.read([ORIGIN], None, tenants))
    untrusted = sum(each.untrusted for each in stamps if each)
    counts = {
        "backend_labels": len(labels),
        "pending_deletions": left["pending_deletions"],
        "pending_erasures": left["pending_erasures"],
        "pending_changes": left["pending_changes"],
        "untrusted_origins": untrusted + len(store.read([RUN])),
        "tombstones": len(store.read([TOMBSTONE], None, tenants)),
    }
    diagnostics: list[Diagnostic] = [
        {"code": code, "count": count, "message": _LOSSES[code].format(f"{count:,}")}
        for code, count in counts.items()
        if count
    ]
    is_complete = not any(count for code, count in counts.items() if code != "tombstones")
    if not tx.all_tenants:
        message = "[policy] fixes the tenant, so the memories of all others are left out"
        diagnostics.append({"code": "one_tenant", "message": message})
    data = {"graphs": graphs, "labels": labels, "complete": is_complete and tx.all_tenants}
    return Outcome(data, diagnostics, {"graphs": tx.pseudonymize(graphs), "left_behind": counts})


def _left_behind(tx: Transaction, case: Case) -> str | None:
    """What kind of loss a request is, unless the export carries it."""
    action = case.action
    if action["kind"] == ERASE_SUBJECT:
        return "pending_erasures"
    if action["kind"] != "delete":
        return "pending_changes"
    is_stored = "outside" not in action["parameters"]
    if is_stored and nodes.resolve(tx, action["graph_id"], [case.tenant], action["nodes"][:1]):
        return None
    return "pending_deletions"


_LOSSES = {
    "backend_labels": (
        f"items of backends with restrictions that only this store has: {{}}. {LABELS_FILE} "
        "lists them; label those items again before agents read"
    ),
    "pending_deletions": (
        "requests to delete that name their memory by a digest, or a backend's item: {}. "
        "Ask for them again before agents read"
    ),
    "pending_erasures": (
        "erasures of a person that were not finished: {}. The files keep their nodes out of "
        "recall, but not their items in backends; run `subject erase` again before agents read"
    ),
    "pending_changes": "changes that waited for a review, and are not in the files: {}",
    "untrusted_origins": (
        "memories and runs that are marked as untrusted: {}. The files hold no origins, so "
        "review the trust zone `untrusted`, and do not resume those runs"
    ),
    "tombstones": (
        "tombstones that no other key can use: {}. What was deleted is in no file, but "
        "writing it again will not wait for a review"
    ),
}
