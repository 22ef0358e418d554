"""A vector store's own methods in place of the wrapper's, for observe mode."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from langchain_core.documents import Document

from phase_memory import InvalidInput
from phase_memory.guard import Observation, Observer
from phase_memory.integrations.forwarding import rehearse
from phase_memory.integrations.langchain import backend, filters
from phase_memory.ports import Item, Ref

if TYPE_CHECKING:
    from phase_memory.integrations.langchain.store import GovernedVectorStore

_SEARCHES = (
    "similarity_search",
    "similarity_search_by_vector",
    "similarity_search_with_score",
    "similarity_search_with_relevance_scores",
    "max_marginal_relevance_search",
    "max_marginal_relevance_search_by_vector",
)
_PARAMETERS = {"query", "embedding", "k", "fetch_k", "lambda_mult"}


def observed_methods(
    observer: Observer, wrapper: "GovernedVectorStore"
) -> dict[str, Callable[..., Any]]:
    """`wrapper` is a copy that still has its own methods, with which changes are rehearsed."""

    def items(hits: Sequence[Any]) -> list[Item]:
        documents = (hit if isinstance(hit, Document) else hit[0] for hit in hits)
        return [wrapper._backend.item(each, each.id or uuid4().hex) for each in documents]

    def found(
        name: str, seen: Observation, hits: Sequence[Any], /, *args: Any, **keywords: Any
    ) -> None:
        query = args[0] if args else keywords.get("query")
        own = _PARAMETERS | {"score_threshold"} if "relevance_scores" in name else _PARAMETERS
        others = {key: each for key, each in keywords.items() if key not in own}
        seen.note(returned=(returned := items(hits)))
        try:
            _, matches = filters.split(wrapper._store, others, wrapper._tenant_key)
        except InvalidInput as refusal:
            seen.refuse(refusal.code)
            return
        with backend.searching(lambda *_: []):
            seen.found(returned, query if isinstance(query, str) else None, matches=matches)

    def added(seen: Observation, ids: list[str], /, *_: Any, **__: Any) -> None:
        seen.note(written=[Ref(str(id)) for id in ids or ()])

    def delete(seen: Observation, ids: list[str] | None = None, **keywords: Any) -> None:
        seen.note(removed=(refs := [Ref(str(id)) for id in ids or ()]))
        rehearse(wrapper, "delete", seen, ids, **keywords)
        # Enforcing passes over the documents that are not the tenant's, and raises nothing.
        if seen.actions < len(wrapper._backend.get(refs)):
            seen.refuse("out_of_scope")

    hooks: dict[str, tuple[Any, Any]] = {
        "add_documents": (partial(rehearse, wrapper, "add_documents"), added),
        "add_texts": (partial(rehearse, wrapper, "add_texts"), added),
        "delete": (delete, None),
        "get_by_ids": (None, lambda seen, hits, *_, **__: seen.got(items(hits))),
        **{name: (None, partial(found, name)) for name in _SEARCHES},
    }
    return {
        name: observer.forward(getattr(wrapper._store, name), *hooks[blocking])
        for blocking in hooks
        for name in (blocking, f"a{blocking}")
    }
