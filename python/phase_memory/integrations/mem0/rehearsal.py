"""Running mem0's `add` against stand-ins, to learn what it would store.

Its model then sees only the memories that we show it, and nothing is written before a ruling.
"""

from collections.abc import Callable, Mapping
from copy import copy
from functools import partial
from types import SimpleNamespace
from typing import Any

from mem0 import Memory

from phase_memory.integrations.mem0.items import from_row, ids_of, text_hash, value_of
from phase_memory.integrations.mem0.vector_store import VectorStore
from phase_memory.recall.wrapped import Item

Recall = Callable[[Callable[[int], list[Item]], int], Mapping[str, str]]
"""From a way to ask for candidates and a limit, the texts that the model may see, by id."""


class _Nothing:
    """A history, an index or an embedder that keeps and gives nothing.

    mem0 would also show its model the last messages, which have no labels and may be the very
    ones from which a withheld or deleted memory was made.
    """

    def __getattr__(self, name: str) -> Callable[..., list[Any]]:
        return lambda *_, **__: []


class Rehearsal:
    """Stands in for the vector store. It has no method that could change a stored memory."""

    def __init__(self, memory: Memory, recall: Recall, *, embeds: bool) -> None:
        self._real, self._recall = VectorStore(memory.vector_store), recall
        self._embeds = embeds
        self.memory = copy(memory)
        self.memory.vector_store = self
        self.memory.db = self.memory._entity_store = _Nothing()
        if not embeds:
            self.memory.embedding_model = _Nothing()
        self.items: list[Item] = []
        self.vectors: dict[str, Any] = {}

    def search(self, *, top_k: int, **query: Any) -> list[SimpleNamespace]:
        return [
            SimpleNamespace(id=id, payload={"data": text, "hash": text_hash(text)})
            for id, text in self._recall(partial(self._nearest, query), top_k).items()
        ]

    def insert(self, vectors: list[Any], ids: list[str], payloads: list[dict[str, Any]]) -> None:
        for vector, id, payload in zip(vectors, ids, payloads, strict=True):
            self.items.append({"id": id, **ids_of(payload), "value": value_of(payload)})
            if self._embeds:
                self.vectors[payload["data"]] = vector

    def _nearest(self, query: dict[str, Any], size: int) -> list[Item]:
        return list(map(from_row, self._real.search(**query, top_k=size)))
