"""Each store has filters of its own, and runs them on stored values. None may confirm a guess."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from langchain_core.vectorstores import VectorStore

from phase_memory import InvalidInput
from phase_memory.integrations.langchain.backend import as_document, is_faiss
from phase_memory.ports import Item

_SEE_NO_CONTENT = {"fetch_k", "score_threshold"}


def split(
    store: VectorStore, arguments: Mapping[str, Any], tenant_key: str
) -> tuple[dict[str, Any], Callable[[Item], bool]]:
    """The arguments that the store may have, and the test that a scrubbed hit must then pass.

    A function is run here, on what may be read. Of another filter's hits, one is left out if the
    filter may have looked at something scrubbed in it, so that a right guess finds no more.
    """
    passed = {name: each for name, each in arguments.items() if each is not None}
    function = passed.pop("filter") if callable(passed.get("filter")) else None
    if functions := [name for name, each in passed.items() if callable(each)]:
        raise InvalidInput("would be given ungoverned documents; leave it out", functions[0])
    fields = {
        field
        for name in passed.keys() - _SEE_NO_CONTENT
        for field in _fields(passed[name] if name == "filter" else None)
    } - {tenant_key}

    def matches(item: Item) -> bool:
        shown, stored = item.value, item.native.stored
        # A name that is no key of the metadata may be the store's word for the text.
        is_plain = all(field in shown and shown[field] == stored.get(field) for field in fields)
        if not is_plain and shown != stored:
            return False
        if function is None:
            return True
        document = as_document(item.native.id, shown)
        return bool(function(document.metadata if is_faiss(store) else document))

    return passed, matches


def _fields(condition: Any) -> Iterator[str | None]:
    """The keys that a filter in the usual form of dicts looks at. None stands for any."""
    if not isinstance(condition, Mapping):
        yield None
        return
    for key, inner in condition.items():
        if key in ("$and", "$or", "$not"):
            for each in inner if isinstance(inner, list) else [inner]:
                yield from _fields(each)
        else:
            yield key
