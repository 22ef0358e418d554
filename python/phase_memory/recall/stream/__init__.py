"""Redacting JSONL of any size.

For each chunk the sieve finds the classes, `actions` decides the new ones, and the sieve writes
from those verdicts. The records that it hands back go to `leftovers`.
"""

from phase_memory.recall.stream.redaction import StreamRedaction

__all__ = ["StreamRedaction"]
