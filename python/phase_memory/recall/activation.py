"""Planning an activation: which memories enter a prompt, and the receipt for it."""

from array import array
from collections.abc import Iterator
from datetime import datetime
from itertools import filterfalse
from operator import itemgetter
from typing import Any

from phase_memory import _kernels
from phase_memory.formats.plain import among, take_apart
from phase_memory.model.envelope import Outcome
from phase_memory.model.node import DEFAULT_KIND
from phase_memory.policy.verdict import ALLOWED, REMEDIES, summarize
from phase_memory.recall import receipts
from phase_memory.recall.diagnostics import Diagnostics
from phase_memory.recall.outlet import Outlet
from phase_memory.recall.relevance import relevances, searchable
from phase_memory.recall.selection import Budget, select
from phase_memory.recall.view import View


def activate(view: View, outlet: Outlet, budget: Budget, now: datetime) -> Outcome:
    index, inactive = view.index, inactive_nodes(view, now)

    def scrubbed_texts(positions: list[int]) -> list[str]:
        texts = [index.reader.as_node(index.record(at))["text"] for at in positions]
        texts, _, _ = take_apart(texts, among(positions, index.place))
        return outlet.scrubber.scrub(texts, ["text"] * len(texts))[0]

    summary = summarize(view.counts)
    candidates: Iterator[int] = filterfalse(inactive.__contains__, view.best_first())
    active = matching = summary["allowed"] - len(inactive)
    if budget.query is not None:
        positions = list(candidates)
        # The kernel always scrubs a text alike, which a plugin need not.
        basis = positions, outlet.scrubber.scanner or object()
        texts = index.searched.get(basis, lambda: searchable(scrubbed_texts(positions)))
        scores = relevances(budget.query, texts)
        matching = len(scores) - scores.count(0)
        candidates = map(positions.__getitem__, _kernels.active.rank(array("d", scores), matching))
    chosen = select(candidates, scrubbed_texts, budget)
    nodes, edges = scrubbed_nodes(view, outlet, chosen), scrubbed_edges(view, outlet, chosen, now)
    counts: dict[str, Any] = {
        "inactive": len(inactive),
        "unmatched": active - matching,
        "over_budget": matching - len(chosen),
        "tokens": sum(map(budget.cost, map(itemgetter("text"), nodes))),
    }
    summary |= {**counts, "scrubbed": outlet.scrubbed_kinds()}
    # A LangGraph item is traced by its key, which its id does not give away.
    items = (
        (node["id"], at) for node, at in zip(nodes, chosen, strict=True) if "namespace" in node
    )
    keys = {id: str(index.record(at).get("key")) for id, at in items if id.startswith("id:")}
    empty_reason = None if nodes else _why_empty(summary, budget)
    return Outcome(
        data={"selected": nodes, "edges": edges, **summary, "empty_reason": empty_reason},
        diagnostics=Diagnostics(view, outlet),
        details=receipts.receipt(
            outlet, nodes, view.counts, query=budget.query, keys=keys, **counts
        ),
    )


def inactive_nodes(view: View, now: datetime) -> set[int]:
    """The positions of the allowed nodes that are expired or archived."""
    expired = {position for position, expiry in view.index.expiries.items() if expiry <= now}
    return {at for at in expired | view.index.archived if view.verdict(at) == ALLOWED}


def scrubbed_nodes(view: View, outlet: Outlet, positions: list[int]) -> list[dict[str, Any]]:
    """Scrubbed copies. The id is the caller's handle on a node, and so is left as it is."""
    index = view.index
    records = [{**index.reader.as_node(index.record(at)), "id": None} for at in positions]
    for record, kind in zip(records, index.kinds.take(positions), strict=True):
        if kind != DEFAULT_KIND:  # the record may have it under another key
            record["kind"] = kind
    nodes = outlet.scrub(records, among(positions, index.place))
    for node, id in zip(nodes, index.ids.take(positions), strict=True):
        node["id"] = id
    return nodes


def scrubbed_edges(
    view: View, outlet: Outlet, chosen: list[int], now: datetime
) -> list[dict[str, Any]]:
    """The edges between selected nodes, unless they are expired or archived."""
    index, edges = view.index, view.index.edges
    if not edges:
        return []
    positions = view.edges_among({index.link(position) for position in chosen})
    positions = [at for at in positions if view.is_current(at, now)]
    unnamed = {"source": None, "target": None}
    records = [{**index.reader.as_edge(index.record(at)), **unnamed} for at in positions]
    scrubbed = outlet.scrub(records, among(positions, index.place))
    return [
        record | {"source": edges[at].source, "target": edges[at].target}
        for record, at in zip(scrubbed, positions, strict=True)
    ]


def _why_empty(summary: dict[str, Any], budget: Budget) -> str:
    limit = "max_items (--max-items)" if budget.max_items == 0 else "max_tokens (--max-tokens)"
    causes = [
        (summary["over_budget"], f"over the budget: raise {limit}"),
        (summary["unmatched"], "without a word of the query: reword it (--query)"),
        (summary["inactive"], "expired or archived: renew them"),
        *(
            (count, f"withheld for {reason}: {REMEDIES[reason]}")
            for reason, count in summary["withheld_by_reason"].items()
        ),
        (summary["out_of_scope"], "out of scope: name their tenant (--tenant)"),
    ]
    found = "; ".join(f"{count} {cause}" for count, cause in causes if count)
    return found or "there are no memories in scope"
