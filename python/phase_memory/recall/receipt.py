"""What the log is told of a read: counts, and digests of just the texts that left."""

from collections.abc import Mapping, Sequence
from typing import Any

from phase_memory.policy.read import ALLOWED, OUT_OF_SCOPE, REASONS, reasons
from phase_memory.policy.release import Release
from phase_memory.recall.tokens import estimate_tokens


def summarize(counts: Mapping[int, int]) -> dict[str, Any]:
    """From how many nodes had each verdict, the totals that envelopes and events report."""
    withheld, by_reason = 0, dict.fromkeys(REASONS, 0)
    for verdict, count in counts.items():
        if why := reasons(verdict):
            withheld += count
            for reason in why:
                by_reason[reason] += count
    return {
        "allowed": counts.get(ALLOWED, 0),
        "withheld": withheld,
        "withheld_by_reason": {name: count for name, count in by_reason.items() if count},
        "out_of_scope": counts.get(OUT_OF_SCOPE, 0),
    }


def receipt(
    release: Release,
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
    key = release.key
    ids = release.pseudonymize([node["id"] for node in selected])
    texts = [node["text"] for node in selected]
    digests = key.current.text_digests(texts)
    return {
        "selected": [{"id": id, "digest": each} for id, each in zip(ids, digests, strict=True)],
        **summarize(verdicts),
        "inactive": inactive,
        "unmatched": unmatched,
        "over_budget": over_budget,
        "tokens": sum(map(estimate_tokens, texts)) if tokens is None else tokens,
        "scrubbed": release.scrubbed_kinds(),
        "query_digest": None if query is None else key.current.text_digest(query),
        "compiled_digest": None if compiled is None else key.current.text_digest(compiled),
        "keys": dict(zip(keys, key.opaque_ids(keys.values()), strict=True)) if keys else {},
    }
