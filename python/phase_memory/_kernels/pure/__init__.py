"""The readable definition of every kernel. `phase_memory._native` does the same, faster."""

from phase_memory._kernels.pure.canonical import action_id, action_ids, canonical_json

__all__ = [
    "action_id",
    "action_ids",
    "canonical_json",
]
