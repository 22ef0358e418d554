"""Answers from the runtime's own log, for callers who have no access to its files.

Unlike the `audit` commands, these pass the gateway, and see only the calls of the caller's scope.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import cache
from typing import Any

from phase_memory.audit import LogDamaged, Verified, tracing, verify_log
from phase_memory.audit.query import Entry
from phase_memory.audit.report import Summary, Workspace, render, reported_entries
from phase_memory.audit.waiting import Waiting
from phase_memory.model.envelope import Outcome
from phase_memory.model.errors import InvalidInput, Refusal
from phase_memory.model.review import OPEN
from phase_memory.pipeline.run import Pipeline
from phase_memory.ports import AuditLog, BookmarkingSink
from phase_memory.store import ledger
from phase_memory.store.transaction import Transaction

_NO_LOG = 'no sink keeps a log that can be read; add [[sinks]] with use = "jsonl" to the config'


def trace_node(tx: Transaction, pipeline: Pipeline, graph: str, id: str) -> Outcome:
    with _own_log(pipeline) as (log, status):
        sealed = status.sealed if isinstance(status, Verified) else 0
        question = tracing.Question(id, graph, tx.request.context.tenant)
        found, gap = tracing.trace(log, question, tx.release.key, sealed)
    events = [
        {
            name: entry.text(name)
            for name in ("operation_id", "operation_kind", "timestamp", "actor")
        }
        | {"run": entry.text("details", "run") or None}
        | {"tenant": entry.tenant or None, "parts": parts, "sealed": entry.is_proven(sealed)}
        for entry, parts in found
        if tx.all_tenants or _is_for(entry, tx.tenant)
    ]
    gaps = [f"some events could not be searched, since {gap}"] if gap else []
    if isinstance(status, LogDamaged):
        gaps.append("the log is damaged; `phase-memory audit verify` says where")
    elif status.archived:
        gaps.append("the log's archived events were not searched")
    return Outcome({"events": events, "gaps": gaps}, [], {"traced": len(events)})


def audit_report(tx: Transaction, pipeline: Pipeline, plugins: Mapping[str, Any]) -> Outcome:
    if not tx.tenant and not tx.all_tenants:
        raise InvalidInput("a report is for one tenant or for all; name a tenant")
    policy = {key: value for key, value in pipeline.floor.items() if "tenant" not in key}
    policy |= {**plugins, "scrubs_writes": tx.write_rules.scrub}
    waiting = [Waiting.of(case) for case in ledger.cases(tx, [OPEN])]
    check = _graph_check(tx)
    with _own_log(pipeline) as (log, status):
        tenant = tx.request.context.tenant
        summary = Summary(_checked(tx, reported_entries(log, tenant), check), tenant)
    for each in waiting:
        check(each.graph)
    html = render(summary, status, tx.now, Workspace(policy, waiting))
    is_intact = isinstance(status, Verified)
    return Outcome({"html": html, "intact": is_intact}, [], {"report": True, "intact": is_intact})


def _graph_check(tx: Transaction) -> Callable[[str], None]:
    """A report that quietly lacked a graph would mislead, so a closed one refuses it."""

    @cache
    def check(graph: str) -> None:
        if not all(tx.ask(tx.request.operation, graph)):
            problem = "the report covers a graph whose events the gateway keeps from this actor"
            raise Refusal("gateway_denied", problem)

    return check


def _checked(
    tx: Transaction, found: Iterator[Entry], check: Callable[[str], None]
) -> Iterator[Entry]:
    for entry in found:
        # Anyone can name any graph in a call that is refused.
        if entry.verdict != "denied" and (tx.all_tenants or _is_for(entry, tx.tenant)):
            check(entry.text("graph_id"))
        yield entry


def _is_for(entry: Entry, tenant: str) -> bool:
    """A call for all tenants is not, since an id in it may be another tenant's."""
    return entry.tenant == tenant and not entry.get("policy_decision", "context", "all_tenants")


@contextmanager
def _own_log(pipeline: Pipeline) -> Iterator[tuple[AuditLog, Verified | LogDamaged]]:
    sink = next((each for each in pipeline.sinks if isinstance(each, BookmarkingSink)), None)
    if sink is None:
        raise InvalidInput(_NO_LOG)
    with closing(sink.read_log([])) as log:
        status: Verified | LogDamaged
        try:
            status = verify_log(log)
        except LogDamaged as damage:
            status = damage
        yield log, status
