"""Filling a budget with the best of the allowed nodes."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from operator import index as as_integer

from phase_memory.model.errors import InvalidInput
from phase_memory.recall.relevance import verify_query

_FIRST_BATCH, _LARGEST_BATCH = 32, 2048


@dataclass(frozen=True, slots=True)
class Budget:
    max_items: int | None
    max_tokens: int | None
    count_tokens: Callable[[str], int]
    query: str | None = None

    def __post_init__(self) -> None:
        if self.query is not None:
            verify_query(self.query)
        for name, limit in (("max_items", self.max_items), ("max_tokens", self.max_tokens)):
            if limit is not None and not _is_count(limit):
                raise InvalidInput(f"{name} must be a whole number from 0 up, or None for no limit")

    def or_else(self, max_items: int | None, max_tokens: int | None) -> "Budget":
        """With these limits where it has none."""
        return Budget(
            max_items if self.max_items is None else self.max_items,
            max_tokens if self.max_tokens is None else self.max_tokens,
            self.count_tokens,
            self.query,
        )

    def cost(self, text: str) -> int:
        if type(tokens := self.count_tokens(text)) is int and tokens >= 0:
            return tokens
        if not _is_count(tokens):
            raise InvalidInput("count_tokens must return a whole number, such as len(tokens)")
        return as_integer(tokens)


def _is_count(value: int) -> bool:
    return hasattr(value, "__index__") and not isinstance(value, bool) and value >= 0


def select(
    candidates: Iterator[int], scrubbed_texts: Callable[[list[int]], list[str]], budget: Budget
) -> list[int]:
    """Take candidates in order, skipping any whose scrubbed text does not fit what is left."""
    if (room := budget.max_tokens) is None:
        return list(islice(candidates, budget.max_items and min(budget.max_items, sys.maxsize)))
    chosen: list[int] = []
    size = _FIRST_BATCH
    # Batches grow, so that a small budget over a large graph scrubs little.
    while room and len(chosen) != budget.max_items and (batch := list(islice(candidates, size))):
        for position, text in zip(batch, scrubbed_texts(batch), strict=True):
            if (cost := budget.cost(text)) <= room:
                chosen.append(position)
                room -= cost
                if not room or len(chosen) == budget.max_items:
                    break
        size = min(size * 2, _LARGEST_BATCH)
    return chosen
