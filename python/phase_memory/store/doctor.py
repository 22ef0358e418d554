"""Finding damage in a store, and saying how to mend it. Nothing here changes anything."""

from collections.abc import Callable, Collection, Iterator, Mapping

from phase_memory.model.envelope import Diagnostic, Outcome
from phase_memory.model.errors import InvalidInput, PhaseMemoryError, StoreError
from phase_memory.model.node import Node
from phase_memory.ports import Row
from phase_memory.store import nodes, records, stamps
from phase_memory.store.nodes import Stored
from phase_memory.store.rows import (
    BACKEND,
    CASE,
    EDGE,
    HOLD,
    NODE,
    OBSERVES,
    SHARED,
    UNERASED,
    body_of,
)
from phase_memory.store.snapshots import rows_in_scope
from phase_memory.store.transaction import Transaction, with_shared

_RESTORE = "restore the store from a backup, or import a raw export into a new one"


Check = Callable[[], tuple[int, list[Diagnostic]]]
"""Gives the number of a backend's items, and what is wrong with them."""


def diagnose_store(
    tx: Transaction,
    graph: str | None,
    backends: Mapping[str, Check],
    observing: Collection[str] = (),
) -> Outcome:
    """`observing` has the backends whose table says so. The store knows of the others."""
    store = tx.store
    found: list[Diagnostic] = [{"code": "store_damaged", "message": each} for each in store.check()]
    if store.read([UNERASED]):
        message = (
            "deleted text may still be on disk; close the store's other readers, and run this again"
        )
        found.append({"code": "not_erased", "message": message})
    graphs = [graph] if graph else stamps.graphs(store, tx.readable)
    wrapped = {*backends} if graph else {*backends, *(row.id for row in store.read([BACKEND]))}
    graphs = [each for each in graphs if each not in wrapped or store.groups(NODE, each, None)]
    checked = 0
    for backend in sorted(wrapped):
        count, findings = _check_backend(tx.pseudonymize([backend])[0], backends.get(backend))
        checked, found = checked + count, found + findings
    observing = {*observing, *(row.id for row in store.read([BACKEND]) if row.body == OBSERVES)}
    found += map(only_observes, tx.pseudonymize(sorted(n for n in observing if graph in (None, n))))
    for each in graphs:
        rows = [row for row in rows_in_scope(tx, each) if row.shelf != HOLD]
        checked += len(rows)
        found += _check_graph(tx, each, rows)
    for row in store.read([CASE], tenants=tx.writable):
        try:
            body_of(row)
        except StoreError:
            found.append({"code": "unreadable_case", "message": f"{row.id} is damaged; {_RESTORE}"})
    healthy = all(
        each["code"] in ("unresolved_source", "not_checked", "observing") for each in found
    )
    counts = {"healthy": healthy, "checked": checked, "findings": len(found)}
    return Outcome(
        {"store": store.name, "graphs": tx.pseudonymize([*graphs, *sorted(backends)]), **counts},
        found,
        counts,
    )


def only_observes(name: str) -> Diagnostic:
    remedy = 'to enforce, take out mode = "observe" and restart its application'
    message = f"the backend {name!r} only observes, so nothing in it is protected; {remedy}"
    return {"code": "observing", "graph_id": name, "message": message}


def _check_backend(name: str, check: Check | None) -> tuple[int, list[Diagnostic]]:
    if check is None:
        code, problem = "not_checked", "is not under [backends] in the config, and was not checked"
    else:
        try:
            return check()
        except Exception as error:  # another system's own words may quote a memory
            cause = error if isinstance(error, PhaseMemoryError) else type(error).__name__
            code, problem = "backend_failed", f"could not be checked: {cause}"
    return 0, [{"code": code, "graph_id": name, "message": f"the backend {name!r} {problem}"}]


def _check_graph(tx: Transaction, graph: str, rows: list[Row]) -> Iterator[Diagnostic]:
    def finding(code: str, row: Row, problem: str) -> Diagnostic:
        name, id = tx.pseudonymize([graph, row.id])
        message = f"{row.shelf} {id!r} of graph {name!r} {problem}"
        return {"code": code, "graph_id": name, "node_id": id, "message": message}

    present = {(row.tenant, row.id) for row in rows if row.shelf == NODE}
    for row in rows:
        try:
            if row.shelf == EDGE:
                records.PARSER.read_edge(body_of(row))
                continue
            node = Stored.of(row).node
        except (StoreError, InvalidInput):
            yield finding("unreadable_record", row, f"cannot be read; {_RESTORE}")
            continue
        if (node.node_class.tenant or SHARED, node.id) != (row.tenant, row.id):
            yield finding("misfiled_node", row, f"was changed outside phase-memory; {_RESTORE}")
        elif not _is_filed_under(node, row.group):
            problem = "has a restriction that it was not stored under; if that is right, refresh it"
            yield finding("misfiled_node", row, f"{problem}, else {_RESTORE}")
        for source in node.sources:
            if not source.saved and all(
                (t, source.id) not in present for t in with_shared(row.tenant)
            ):
                problem = (
                    "is withheld, as a source of it is unknown; import that, or delete this node"
                )
                yield finding("unresolved_source", row, problem)
                break


def _is_filed_under(node: Node, group: str) -> bool:
    """Classes are compared, and not their text, which an earlier release may have folded less."""
    if node.sources or group == nodes.DERIVED:
        return bool(node.sources) and group == nodes.DERIVED
    try:
        return nodes.class_of(group) == node.node_class.basic()
    except (ValueError, AttributeError, InvalidInput):
        return False
