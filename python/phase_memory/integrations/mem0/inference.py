"""Running mem0's `add` against stand-ins, to learn what it would store.

Its model then sees only the memories that we show it, and nothing is written before the guard
has checked it.
"""

import logging
from collections.abc import Callable, Mapping
from copy import copy
from types import SimpleNamespace
from typing import Any

from mem0 import Memory

from phase_memory import InvalidInput
from phase_memory.guard import Guard, HiddenValues
from phase_memory.integrations.mem0.payloads import Result, as_item, text_hash, value_of
from phase_memory.ports import Item

_FROM_MESSAGES = ("data", "attributed_to", "actor_id")
_log = logging.getLogger("phase_memory")


def infers(options: Mapping[str, Any]) -> bool:
    """Whether a model words the memories of an `add` with these options."""
    return bool(options.get("infer", True) or options.get("memory_type"))


class _Nothing:
    """A history, an index or an embedder that keeps and gives nothing.

    mem0 would also show its model the last messages, which have no labels and may be the very
    ones from which a withheld or deleted memory was made.
    """

    def __getattr__(self, name: str) -> Callable[..., list[Any]]:
        return lambda *_, **__: []


class DryRun:
    """Stands in for the vector store, and has no method that could change a stored memory.

    `items` are what `add` would store, and `results` what it is to return.
    """

    def __init__(
        self, memory: Memory, guard: Guard, messages: Any, options: Mapping[str, Any]
    ) -> None:
        self._guard = guard
        self.items: list[Item] = []
        self.vectors: dict[str, Any] = {}
        self._known: set[str] = set()
        """Only what may be read makes a duplicate, or the answer would confirm a guess."""
        has_model = infers(options)
        # Where writes are scrubbed, the embedder gets a text only after that.
        self._embeds = has_model or not guard.scrubs_writes
        memory = copy(memory)
        memory.vector_store = self
        memory.db = memory._entity_store = _Nothing()
        if not self._embeds:
            memory.embedding_model = _Nothing()
        self._values: HiddenValues
        if has_model:
            messages, self._values = guard.hide(messages)
        self.results: list[Result] = memory.add(messages, **options)["results"]
        if has_model:
            self._restore_values()

    def search(self, *, top_k: int, **query: Any) -> list[SimpleNamespace]:
        found = self._guard.search(
            limit=top_k, options={"nearest": query}, finish=self._for_the_model
        )
        texts = {item.ref.key: item.value["data"] for item in found}
        return [
            SimpleNamespace(id=id, payload={"data": text, "hash": text_hash(text)})
            for id, text in texts.items()
        ]

    def insert(self, vectors: list[Any], ids: list[str], payloads: list[dict[str, Any]]) -> None:
        for vector, id, payload in zip(vectors, ids, payloads, strict=True):
            self.items.append(as_item(id, payload, value_of(payload)))
            if self._embeds:
                self.vectors[payload["data"]] = vector

    def _for_the_model(self, page: list[Item]) -> list[Item]:
        """The receipt then names each text as the model gets it."""
        texts = [item.native["stored_text"] for item in page]
        self._known.update(texts)
        sent = zip(page, self._values.hide(texts, is_stored=True), strict=True)
        return [item._replace(value=item.value | {"data": text}) for item, text in sent]

    def _restore_values(self) -> None:
        written, self.items, self.results = zip(self.items, self.results, strict=True), [], []
        for item, result in written:
            value = item.value
            try:
                texts = [key for key in _FROM_MESSAGES if isinstance(value.get(key), str)]
                value |= {key: self._values.restore(value[key]) for key in texts}
            except InvalidInput as error:  # a model's slip loses no other memory, and ends no run
                reason = f"the memory that the model wrote {error}; add it with infer=False"
                _log.warning("%s: not stored: %s", self._guard.name, reason)
                self.results.append(result | {"id": None, "event": "REFUSED", "reason": reason})
                continue
            shown = self._values.scrub(value["data"])
            if (stored := shown if self._guard.scrubs_writes else value["data"]) not in self._known:
                self._known.add(stored)
                self.items.append(item)
                self.results.append(result | {"memory": shown})
