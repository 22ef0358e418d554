"""Canonical JSON, action ids and keyed digests of content."""

from phase_memory.digest.actions import action_id, action_ids, canonical_json
from phase_memory.digest.key import Key

__all__ = ["Key", "action_id", "action_ids", "canonical_json"]
