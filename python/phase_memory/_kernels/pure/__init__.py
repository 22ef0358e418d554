"""The readable definition of every kernel. `phase_memory._native` does the same, faster."""

from phase_memory._kernels.pure.canonical import action_id, action_ids, canonical_json
from phase_memory._kernels.pure.scan import Scanner

__all__ = [
    "Scanner",
    "action_id",
    "action_ids",
    "canonical_json",
]
