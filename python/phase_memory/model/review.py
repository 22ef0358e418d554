"""An action that waits for a review, and people's verdicts on it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime
from typing import Any

Action = dict[str, Any]
OPEN, REJECTED, APPLIED, WITHDRAWN = STATES = ("open", "rejected", "applied", "withdrawn")
ERASE_SUBJECT = "erase_subject"
"""The kind of the action that erases a person."""
_UNDO = "undo:"


@dataclass(frozen=True, slots=True, kw_only=True)
class ReviewRecord:
    """Approves or rejects the action with this id, on the content with these digests, once.

    `Runtime.record_review` makes one. A record that you pass to `apply_lifecycle` yourself counts
    if the gateway allows `review.record` to its reviewer and, unless it is signed, to the caller.
    Its `obligations` reach the policy decision of whoever applies the action.

    `signature` is Ed25519, in base64. It covers `phase-memory review v1`, a line feed, and the RFC
    8785 form of the record without `signature`.
    """

    review_id: str = field(default_factory=lambda: f"review:{os.urandom(16).hex()}")
    reviewed_action_id: str
    reviewer: str
    approved: bool
    timestamp: str = field(default_factory=lambda: datetime.now(UTC).isoformat())
    reason: str = field(default="", repr=False)
    obligations: Sequence[str] = ()
    source_digests: Mapping[str, str] = field(default_factory=dict)
    signature: str | None = None

    def to_dict(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)} | {
            "obligations": list(self.obligations),
            "source_digests": dict(self.source_digests),
        }


@dataclass
class Case:
    """An action in the ledger, with its requesters and reviews."""

    action: Action
    position: int = 0
    state: str = OPEN
    requesters: list[str] = field(default_factory=list)
    requested_at: str | None = None
    reasons: list[str] = field(default_factory=list)
    planned: bool = True
    """Whether only a profile has called for it, so that a later profile can waive its review."""
    content: Any = None
    present: Any = None
    """The item of a backend as it was, since the reviewer may have no way to fetch it."""
    spans_tenants: bool = False
    marks: list[str] = field(default_factory=list)
    """Digests of the ids and new texts that it concerns, by which a deletion finds it."""
    holds: list[list[str]] = field(default_factory=list)
    """The memories that it holds, as `[tenant, id]`, or `[graph, tenant, id]` across graphs."""
    reviews: list[dict[str, Any]] = field(default_factory=list)
    used: list[str] = field(default_factory=list)
    origin: dict[str, Any] | None = None
    """The `Origin` of the request."""
    links: dict[str, Any] | None = None
    """The revision that it restores, the items that it builds on, or the runs that it marks."""

    @property
    def id(self) -> str:
        return str(self.action["id"])

    @property
    def holder(self) -> str:
        """Its name in its holds. An undo's has a prefix, since an overwrite may lift its holds."""
        return self.id.replace("action:", _UNDO) if self.action["kind"] == "undo" else self.id

    @property
    def held(self) -> list[tuple[str, str, str]]:
        """The graph, tenant and id of each hold."""
        places = ([self.action["graph_id"], *each][-3:] for each in self.holds)
        return [(graph, tenant, id) for graph, tenant, id in places]

    @property
    def records(self) -> list[ReviewRecord]:
        return [ReviewRecord(**review) for review in self.reviews]

    @property
    def item(self) -> Any:
        """The backend's item as it was, or else as it would be added, while the ledger has it."""
        is_added = self.action["kind"] == "add" and "outside" in self.action["parameters"]
        return self.content["nodes"][0] if is_added and self.content else self.present

    @property
    def tenant(self) -> str:
        return self.action["tenant"] or ""


def short(action_id: str) -> str:
    return action_id.rpartition(":")[2][:12]


def is_undo(holder: str) -> bool:
    return holder.startswith(_UNDO)


def age(since: str) -> str:
    """How long ago a time was, in its largest whole unit, as in `3 hours`."""
    seconds = (datetime.now(UTC) - datetime.fromisoformat(since)).total_seconds()
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if (count := int(seconds // length)) > 0:
            return f"{count:,} {unit}{'' if count == 1 else 's'}"
    return "seconds"
