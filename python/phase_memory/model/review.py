"""A person's verdict on one action."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime
from typing import Any


@dataclass(frozen=True, slots=True, kw_only=True)
class ReviewRecord:
    """Approves or rejects the action with this id, on the content with these digests, once."""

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
