"""A LangChain vector store as a `MemoryBackend`. An item's value is its metadata and its text."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple
from uuid import uuid4

from langchain_core.documents import Document
from langchain_core.vectorstores import InMemoryVectorStore, VectorStore

from phase_memory import StoreError
from phase_memory.ports import Item, Page, Query, Ref

Hits = Sequence[tuple[Document, Any]]

_GROWTH = 8
_OWN_TEXT = "metadata.text"
"""Where a value has its document's metadata key `text`."""
_new_keys: ContextVar[Collection[str]] = ContextVar("new_keys", default=())
_is_searching: ContextVar[bool] = ContextVar("is_searching", default=False)


class Found(NamedTuple):
    """An item's `native`."""

    id: str | None
    score: Any
    stored: dict[str, Any]


def as_value(document: Document) -> dict[str, Any]:
    metadata = {_OWN_TEXT if key == "text" else key: v for key, v in document.metadata.items()}
    return metadata | {"text": document.page_content}


def as_document(id: str | None, value: Mapping[str, Any]) -> Document:
    metadata = {"text" if key == _OWN_TEXT else key: v for key, v in value.items() if key != "text"}
    return Document(value["text"], id=id, metadata=metadata)


def is_faiss(store: VectorStore) -> bool:
    """By name, since its package need not be installed."""
    return any(each.__name__ == "FAISS" for each in type(store).__mro__)


@contextmanager
def adding(new_keys: Collection[str]) -> Iterator[None]:
    """Keys that were just made need no look-up, so that any store can take their documents."""
    token = _new_keys.set(new_keys)
    try:
        yield
    finally:
        _new_keys.reset(token)


@contextmanager
def searching(ask: Callable[[str, int], Hits]) -> Iterator[dict[str, Any]]:
    """The options for a search by `ask`. If a source cannot be fetched, it counts as missing."""
    token = _is_searching.set(True)
    try:
        yield {"ask": ask, "stand_ins": {}}
    finally:
        _is_searching.reset(token)


class VectorStoreBackend:
    has_global_keys = True

    def __init__(self, store: VectorStore, name: str, tenant_key: str) -> None:
        self.name, self._store, self._tenant_key = name, store, tenant_key
        # Any other keeps deleted text in its files, its logs or its index.
        self._copies = [] if type(store) is InMemoryVectorStore else ["vector_store"]

    def get(self, refs: Sequence[Ref]) -> list[Item]:
        ids = [key for key in dict.fromkeys(ref.key for ref in refs) if key not in _new_keys.get()]
        try:
            documents = self._store.get_by_ids(ids) if ids else []
        except NotImplementedError:
            if _is_searching.get():
                return []
            raise self._lacks("get_by_ids", "get, replace or delete a document") from None
        return [self.item(document, str(document.id)) for document in documents]

    def list_items(self, query: Query, cursor: None) -> Page:
        if not isinstance(self._store, InMemoryVectorStore):
            raise self._lacks("listing", "go through its documents; name them by their ids")
        return Page(self.get([*map(Ref, [*self._store.store])]))

    def search(self, query: Query, cursor: int | None) -> Page:
        """Each page starts over with a larger `k`, since LangChain has no offset."""
        size, stand_ins = cursor or query.limit, query.options.get("stand_ins", {})
        if ask := query.options.get("ask"):
            hits = ask(query.text, size)
        else:
            hits = [(each, None) for each in self._store.similarity_search(query.text or "", size)]
        items = []
        for document, score in hits:
            key = document.id or stand_ins.setdefault(repr(document), uuid4().hex)
            items.append(self.item(document, key, score))
        return Page(items, size * _GROWTH if len(hits) >= size else None)

    def put(self, items: Sequence[Item]) -> Sequence[str]:
        # FAISS raises too, but only once it has put its index out of step with its documents.
        if is_faiss(self._store) and self.get([item.ref for item in items]):
            raise self._lacks("overwrite", "replace a document; delete it, and add a new one")
        documents = [as_document(item.ref.key, item.value) for item in items]
        for item, document in zip(items, documents, strict=True):
            if item.ref.tenant is not None and self.tenant_of(document) != item.ref.tenant:
                document.metadata[self._tenant_key] = item.ref.tenant
        self._store.add_documents(documents, ids=[item.ref.key for item in items])
        return self._copies

    def delete(self, items: Sequence[Item]) -> Sequence[str]:
        self.check_deletes()
        # Some stores fail on an id that is gone, and some take no ids to mean all.
        if present := self.get([item.ref for item in items]):
            self._store.delete([item.ref.key for item in present])
        return self._copies

    def check_deletes(self) -> None:
        if type(self._store).delete is VectorStore.delete:
            raise self._lacks("delete", "delete a document")

    def tenant_of(self, document: Document) -> str | None:
        tenant = document.metadata.get(self._tenant_key)
        return None if tenant is None else str(tenant)

    def item(self, document: Document, key: str, score: Any = None) -> Item:
        value, tenant = as_value(document), self.tenant_of(document)
        ref, found = Ref(key, tenant), Found(document.id, score, value)
        if tenant == "":  # more likely a lost user than a document for everyone
            return Item(Ref(key), value, native=found, problem=f"its {self._tenant_key} is empty")
        return Item(ref, value, native=found)

    def _lacks(self, what: str, purpose: str) -> StoreError:
        return StoreError(f"{type(self._store).__name__} has no {what}, so nothing can {purpose}")
