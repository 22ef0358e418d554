"""What the log keeps of a read: the same keys on every path, and no memory text."""

from collections.abc import Mapping, Sequence
from typing import Any

from phase_memory.policy.verdict import summarize
from phase_memory.recall.outlet import Outlet
from phase_memory.recall.tokens import estimate_tokens


def receipt(
    outlet: Outlet,
    selected: Sequence[Mapping[str, Any]],
    verdicts: Mapping[int, int],
    *,
    inactive: int = 0,
    unmatched: int = 0,
    over_budget: int = 0,
    tokens: int | None = None,
    query: str | None = None,
    compiled: str | None = None,
    keys: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """`selected` has the id and the scrubbed text of each node that went out.

    `verdicts` counts the nodes that had each verdict. `keys` has, by id, the key that an item's
    own system knows it by.
    """
    key = outlet.key
    ids = outlet.safe_ids([node["id"] for node in selected])
    texts = [node["text"] for node in selected]
    digests = key.text_digests(texts)
    return {
        "selected": [{"id": id, "digest": each} for id, each in zip(ids, digests, strict=True)],
        **summarize(verdicts),
        "inactive": inactive,
        "unmatched": unmatched,
        "over_budget": over_budget,
        "tokens": sum(map(estimate_tokens, texts)) if tokens is None else tokens,
        "scrubbed": outlet.scrubbed_kinds(),
        "query_digest": None if query is None else key.text_digest(query),
        "compiled_digest": None if compiled is None else key.text_digest(compiled),
        "keys": dict(zip(keys, key.opaque_ids(keys.values()), strict=True)) if keys else {},
    }
