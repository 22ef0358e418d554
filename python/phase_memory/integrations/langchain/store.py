"""A vector store's methods, each as one operation of the guard.

The async methods and the retriever are LangChain's own, which call the ones here.
"""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Any, NoReturn
from uuid import uuid4

from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.vectorstores import VectorStore
from langchain_core.vectorstores.utils import maximal_marginal_relevance

from phase_memory import ConfigError, InvalidInput, Runtime, StoreError
from phase_memory.guard import Actor, Context, run_in_thread
from phase_memory.integrations.forwarding import Forwarding
from phase_memory.integrations.langchain import backend, filters
from phase_memory.integrations.langchain.observed import observed_methods
from phase_memory.ports import Item, Ref

Scored = list[tuple[Document, float]]
Finish = Callable[[list[Item]], list[Item]]


class GovernedVectorStore(Forwarding, VectorStore):
    """A vector store that finds only what the policy allows, and holds risky changes for review.

    `policy_context`, `actor`, `name` and `mode` are described in `phase_memory.guard`. `tenant_key`
    is the metadata key that names a document's tenant. It is set on what a tenant adds, and a
    document without it is shared.

    When too few hits are allowed, the store is asked again for eight times as many, and embeds the
    query again. A store that returns fewer hits than were asked for is taken to have no more.

    An operation that needs something the store lacks raises `StoreError`. Getting, deleting and
    adding under your own id need `get_by_ids`, and without it a search withholds documents that
    have sources. FAISS cannot overwrite an id. Async calls need the store's blocking methods.

    The store's other methods are not passed on, nor are its own arguments for adding and deleting.
    In observe mode, the bare store's methods replace these, including any that a subclass
    overrides.
    """

    def __init__(
        self,
        store: VectorStore,
        runtime: Runtime,
        policy_context: Context = None,
        *,
        tenant_key: str = "tenant",
        actor: Actor = "agent:langchain",
        name: str = "langchain",
        mode: str | None = None,
    ) -> None:
        if not isinstance(store, VectorStore) or not isinstance(runtime, Runtime):
            raise ConfigError("give a LangChain vector store and then a Runtime")
        self._store, self._tenant_key = store, tenant_key
        self._backend = backend.VectorStoreBackend(store, name, tenant_key)
        caller: dict[str, Any] = {"policy_context": policy_context, "actor": actor}
        observer = runtime.observe(self._backend, mode, **caller)
        self._guard = observer.guard if observer else runtime.govern(self._backend, **caller)
        if observer:
            vars(self).update(observed_methods(observer, copy(self)))
            self._bare = store

    @classmethod
    def from_texts(cls, *arguments: Any, **keywords: Any) -> NoReturn:
        raise ConfigError("make the inner store, wrap it, and then call add_texts")

    @property
    def embeddings(self) -> Embeddings | None:
        return self._store.embeddings

    def add_documents(
        self, documents: list[Document], ids: Sequence[str | None] | None = None, **kwargs: Any
    ) -> list[str]:
        """Add documents and return all their ids, even of those that wait for a review.

        A write that waits logs a warning, and `collect_notices` gives the words for a model. A
        refused write raises `Denied`.
        """
        _refuse(kwargs.keys() - {"batch_size"})
        given = ids or [document.id for document in documents]
        if len(given) != len(documents):
            raise InvalidInput("must be as many as the documents", "ids")
        guard, keys = self._guard.bind(), [id or str(uuid4()) for id in given]
        items, own = [], guard.scope.tenant
        for key, document in zip(keys, documents, strict=True):
            tenant, value = self._backend.tenant_of(document), backend.as_value(document)
            if own and tenant and tenant.startswith("[REDACTED"):  # as it was read back
                tenant = value[self._tenant_key] = own
            items.append(Item(Ref(key, own if tenant is None else tenant), value))
        with backend.adding({*keys}.difference(given)):
            guard.put_many(items)
        return keys

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        return _documents([*filter(None, self._guard.get_many(_refs(ids)))])

    def delete(self, ids: list[str] | None = None, **kwargs: Any) -> bool | None:
        """Ask for the deletion of documents by their ids.

        Returns None if a deletion waits for its review, and True if nothing is left to delete.
        Returns False if a document may still be read, as when its tenant is under another key than
        `tenant_key`. A receipt has `vector_store` in `kept`, except with `InMemoryVectorStore`.
        """
        _refuse(kwargs)
        self._backend.check_deletes()
        guard, refs = self._guard.bind(), _refs(ids)
        changed = guard.delete_many(refs).data
        if len(changed["actions"]) < len(refs) and any(guard.get_many(refs)):
            return False
        return None if changed["pending"] else True

    def apply_approved(
        self, policy_context: Context = None, *, actor: str | None = None
    ) -> dict[str, list[Any]]:
        """Carry out the approved actions in scope, as `Guard.apply_approved` does."""
        return self._guard.apply_approved(policy_context, actor=actor)

    async def aapply_approved(
        self, policy_context: Context = None, *, actor: str | None = None
    ) -> dict[str, list[Any]]:
        return await self._guard.aio.apply_approved(policy_context, actor=actor)

    def similarity_search(self, query: str, k: int = 4, **kwargs: Any) -> list[Document]:
        """Return the `k` best documents that may be read.

        A store runs a filter on stored values, so a hit could confirm a guess at a scrubbed one.
        All searches therefore treat filters in this way:

        - A function is run by the wrapper, on scrubbed documents.
        - With a dict of metadata keys, also under `$and`, `$or` and `$not`, a hit with something
          scrubbed is left out unless it has each of those keys unscrubbed.
        - With any other filter, or an argument such as `where_document`, a hit with anything
          scrubbed is left out.
        """
        return _documents(self._search(self._store.similarity_search, query, k, kwargs))

    def similarity_search_by_vector(
        self, embedding: list[float], k: int = 4, **kwargs: Any
    ) -> list[Document]:
        method = self._store.similarity_search_by_vector
        return _documents(self._search(method, embedding, k, kwargs))

    def similarity_search_with_score(self, query: str, k: int = 4, **kwargs: Any) -> Scored:
        return _scored(self._search(self._store.similarity_search_with_score, query, k, kwargs))

    def similarity_search_with_relevance_scores(
        self, query: str, k: int = 4, *, score_threshold: float | None = None, **kwargs: Any
    ) -> Scored:
        def relevant(items: list[Item]) -> list[Item]:
            return [
                i for i in items if score_threshold is None or i.native.score >= score_threshold
            ]

        # The public method quotes every hit in a warning, if one's score is out of range.
        method = self._store._similarity_search_with_relevance_scores
        return _scored(self._search(method, query, k, kwargs, relevant))

    async def asimilarity_search_with_relevance_scores(
        self, query: str, k: int = 4, **kwargs: Any
    ) -> Scored:
        return await run_in_thread(self.similarity_search_with_relevance_scores, query, k, **kwargs)

    def max_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **kwargs: Any
    ) -> list[Document]:
        """Choose among `fetch_k` allowed documents. This embeds their scrubbed texts."""

        def diverse(items: list[Item]) -> list[Item]:
            vector = self._embedder().embed_query(self._guard.scrub(query))
            return self._diverse(items, vector, k, lambda_mult)

        method = self._store.similarity_search
        return _documents(self._search(method, query, max(k, fetch_k), kwargs, diverse))

    def max_marginal_relevance_search_by_vector(
        self,
        embedding: list[float],
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        **kwargs: Any,
    ) -> list[Document]:
        def diverse(items: list[Item]) -> list[Item]:
            return self._diverse(items, embedding, k, lambda_mult)

        method = self._store.similarity_search_by_vector
        return _documents(self._search(method, embedding, max(k, fetch_k), kwargs, diverse))

    def _search(
        self,
        method: Callable[..., Sequence[Any]],
        query: str | list[float],
        k: int,
        arguments: dict[str, Any],
        finish: Finish = list,
    ) -> list[Item]:
        passed, matches = filters.split(self._store, arguments, self._tenant_key)
        is_text = isinstance(query, str)

        def ask(scrubbed: str, size: int) -> backend.Hits:
            hits = method(scrubbed if is_text else query, k=size, **passed)
            return [(hit, None) if isinstance(hit, Document) else hit for hit in hits]

        with backend.searching(ask) as options:
            text = str(query) if is_text else ""
            return self._guard.search(
                text, matches=matches, limit=k, options=options, finish=finish
            )

    def _diverse(self, items: list[Item], query: list[float], k: int, weight: float) -> list[Item]:
        """Chosen here, since in the store a withheld document would push its neighbours out."""
        import numpy  # which LangChain needs only for this too

        texts = [item.value["text"] for item in items]
        vectors = self._embedder().embed_documents(texts) if texts else []
        return [
            items[n] for n in maximal_marginal_relevance(numpy.array(query), vectors, weight, k)
        ]

    def _embedder(self) -> Embeddings:
        if self.embeddings is None:
            kind = type(self._store).__name__
            raise StoreError(f"{kind} has no `embeddings`, which MMR needs; use a plain search")
        return self.embeddings


def _documents(items: Sequence[Item]) -> list[Document]:
    return [backend.as_document(item.native.id, item.value) for item in items]


def _scored(items: Sequence[Item]) -> Scored:
    return [(backend.as_document(i.native.id, i.value), i.native.score) for i in items]


def _refs(ids: Sequence[str] | None) -> list[Ref]:
    if ids is None or isinstance(ids, str):
        raise InvalidInput("must be a list of the documents' ids", "ids")
    return [Ref(id) for id in dict.fromkeys(ids)]


def _refuse(arguments: Any) -> None:
    for name in arguments:
        raise InvalidInput("could reach documents that the guard has not seen; leave it out", name)
