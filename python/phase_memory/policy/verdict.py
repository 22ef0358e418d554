"""A node's verdict is a small integer: one bit for each reason to withhold it."""

from collections.abc import Mapping
from functools import cache
from typing import Any

REASONS = (
    "missing_required_label",
    "denied_label",
    "trust_zone",
    "secret",
    "reauthorization_required",
    "gateway",
    "denied_source",
    "unresolved_source",
    "invalid",
)

ALLOWED = 0
(
    MISSING_REQUIRED_LABEL,
    DENIED_LABEL,
    TRUST_ZONE,
    SECRET,
    REAUTHORIZATION_REQUIRED,
    GATEWAY,
    DENIED_SOURCE,
    UNRESOLVED_SOURCE,
    INVALID,  # only in a wrapped store; in any other input it is an error
    OUT_OF_SCOPE,  # another tenant's: it is not named, and has no reasons
) = (1 << bit for bit in range(len(REASONS) + 1))

REMEDIES = {
    "missing_required_label": "shorten required_labels (--require-label)",
    "denied_label": "shorten denied_labels (--deny-label)",
    "trust_zone": "add their zone to trust_zone",
    "secret": "set secrets_allowed",
    "reauthorization_required": "add their approval to approved_reauthorizations",
    "gateway": "let the gateway allow node.read to this actor",
    "denied_source": "allow the nodes they derive from",
    "unresolved_source": "include the nodes they derive from, or their source_classes",
    "invalid": "repair their policy fields",
}


def is_denied(verdict: int) -> bool:
    return ALLOWED < verdict < OUT_OF_SCOPE


@cache
def reasons(verdict: int) -> tuple[str, ...]:
    return tuple(reason for bit, reason in enumerate(REASONS) if verdict >> bit & 1)


def summarize(counts: Mapping[int, int]) -> dict[str, Any]:
    """From how many nodes had each verdict, the totals that envelopes and events report."""
    withheld, by_reason = 0, dict.fromkeys(REASONS, 0)
    for verdict, count in counts.items():
        withheld += count * is_denied(verdict)
        for reason in reasons(verdict):
            by_reason[reason] += count
    return {
        "allowed": counts.get(ALLOWED, 0),
        "withheld": withheld,
        "withheld_by_reason": {name: count for name, count in by_reason.items() if count},
        "out_of_scope": counts.get(OUT_OF_SCOPE, 0),
    }
