"""How many requests each sender has left in this minute."""

import time
from collections import Counter
from collections.abc import Hashable
from math import ceil

from phase_memory.server.errors import HttpError


class Rate:
    """For the event loop alone. All senders share one window, so none is remembered for longer."""

    def __init__(self, per_minute: int, problem: str, remedy: str) -> None:
        self._per_minute, self._problem, self._remedy = per_minute, problem, remedy
        self._sent = Counter[Hashable]()
        self._ends = float("-inf")

    def count(self, sender: Hashable) -> None:
        """Raises if this request is one too many."""
        if (now := time.monotonic()) >= self._ends:
            self._sent.clear()
            self._ends = now + 60
        self._sent[sender] += 1
        if self._sent[sender] > self._per_minute:
            wait = min(ceil(self._ends - now), 60)
            problem = f"over {self._per_minute:,} requests in a minute came {self._problem}"
            message = f"{problem}; wait {wait} seconds, or {self._remedy}"
            raise HttpError(429, "too_many_requests", message, {"Retry-After": str(wait)})
