"""mem0's own methods in place of the wrapper's, for observe mode."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from mem0 import AsyncMemory, Memory

from phase_memory import InvalidInput
from phase_memory.guard import Observation, Observer
from phase_memory.integrations.forwarding import rehearse
from phase_memory.integrations.mem0.filters import plain_filters, read_filters
from phase_memory.integrations.mem0.inference import infers
from phase_memory.integrations.mem0.payloads import (
    Result,
    as_item,
    from_result,
    from_row,
    ids_of,
    own_ids,
    value_of,
)
from phase_memory.integrations.mem0.tool_messages import ToolMessages
from phase_memory.integrations.mem0.vector_store import working_through
from phase_memory.ports import Item, Ref

if TYPE_CHECKING:
    from phase_memory.integrations.mem0.memory import GovernedMemory

FindTools = Callable[[Any], ToolMessages]


def observed_methods(
    observer: Observer, memory: Memory | AsyncMemory, wrapper: "GovernedMemory"
) -> dict[str, Callable[..., Any]]:
    """`wrapper` is a copy that still has its own methods, with which changes are rehearsed."""

    def update(seen: Observation, memory_id: str, *args: Any, **keywords: Any) -> None:
        seen.note(written=[Ref(str(memory_id))])
        rehearse(wrapper, "update", seen, memory_id, *args, **keywords)

    def delete(seen: Observation, memory_id: str) -> None:
        seen.note(removed=[Ref(str(memory_id))])
        rehearse(wrapper, "delete", seen, memory_id)

    def delete_all(
        seen: Observation, user_id: Any = None, agent_id: Any = None, run_id: Any = None
    ) -> None:
        if ids := ids_of({"user_id": user_id, "agent_id": agent_id, "run_id": run_id}):
            seen.note(removed=[item.ref for item in wrapper._list_all(ids)[0]])
        rehearse(wrapper, "delete_all", seen, **ids)

    def reset(seen: Observation) -> None:
        seen.note(removed=[item.ref for item in wrapper._list_all({})[0]])
        rehearse(wrapper, "reset", seen)

    def history(seen: Observation, rows: list[Result], memory_id: str) -> None:
        ref = Ref(str(memory_id))
        texts = dict.fromkeys(row[key] for row in rows for key in ("old_memory", "new_memory"))
        present = wrapper._backend.get([ref]) if rows else []
        current = [item for item in present if item.value.get("data") in texts]
        earlier = [t for t in texts if t and all(t != item.value["data"] for item in current)]
        ref = present[0].ref if present else ref  # mem0 forgets whose a deleted memory was
        seen.got_earlier([Item(ref, {"data": text}) for text in earlier])
        seen.note(returned=current)
        seen.rehearse(lambda guard: guard.get_many([i.ref for i in present]), among=present)

    hooks: dict[str, tuple[Any, Any]] = {
        "get": (None, lambda seen, found, *_, **__: seen.got(_items([found] if found else []))),
        "history": (None, history),
        "get_all": (None, _found),
        "search": (None, _found),
        "update": (update, None),
        "delete": (delete, None),
        "delete_all": (delete_all, None),
        "reset": (reset, None),
    }
    methods = {name: observer.forward(getattr(memory, name), *hooks[name]) for name in hooks}
    return methods | {"add": _add(observer, memory, wrapper._tool_messages)}


def _items(results: list[Result]) -> list[Item]:
    return [from_result({"metadata": None} | each) for each in results]


def _found(
    seen: Observation,
    found: Result,
    query: str | None = None,
    *,
    filters: Mapping[str, Any] | None = None,
    show_expired: bool = False,
    **_: Any,
) -> None:
    user = (filters or {}).get("user_id")
    tenant = user if isinstance(user, str) and user != "*" else None
    items = _items(found["results"])
    seen.note(returned=items)
    try:
        fits = read_filters(plain_filters(filters or {}))
    except InvalidInput as refusal:
        seen.refuse(refusal.code)
        return

    def matches(item: Item) -> bool:
        return fits(item.value | own_ids(item))

    seen.found(items, query, tenant=tenant, matches=matches, expired=show_expired)


def _add(observer: Observer, memory: Memory | AsyncMemory, tools: FindTools) -> Callable[..., Any]:
    """Only mem0's model knows what an `add` will store, so this one is rehearsed afterwards."""

    def blocking(*args: Any, **keywords: Any) -> Any:
        tap = _Tap(memory, tools, args, keywords)
        with working_through(tap, memory) as tapped:
            return observer.call().run(lambda: tapped.add(*args, **keywords), after=tap.report)

    async def awaited(*args: Any, **keywords: Any) -> Any:
        tap = _Tap(memory, tools, args, keywords)
        with working_through(tap, memory) as tapped:
            call = observer.call()
            return await call.arun(lambda: tapped.add(*args, **keywords), after=tap.report)

    return awaited if isinstance(memory, AsyncMemory) else blocking


class _Tap:
    """The vector store during one `add`. It keeps what the model is shown, and what is stored."""

    def __init__(
        self, memory: Memory | AsyncMemory, tools: FindTools, args: Any, keywords: dict[str, Any]
    ) -> None:
        self._tools = tools
        self._store = memory.vector_store
        self._messages = args[0] if args else keywords.get("messages")
        self._infers = keywords.get("infer", True)
        self._are_inferred = infers(keywords)
        self._shown: list[Any] = []
        self._stored: list[tuple[str, dict[str, Any]]] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    def search(self, *args: Any, **keywords: Any) -> Any:
        self._shown = rows = self._store.search(*args, **keywords)
        return rows

    def insert(self, *, ids: list[str], payloads: list[dict[str, Any]], **keywords: Any) -> Any:
        result = self._store.insert(ids=ids, payloads=payloads, **keywords)
        self._stored += zip(ids, payloads, strict=False)
        return result

    def report(self, seen: Observation, _: Result) -> None:
        items = [as_item(id, payload, value_of(payload)) for id, payload in self._stored]
        seen.note(written=(refs := [item.ref for item in items]))
        if self._infers:
            seen.found([*map(from_row, self._shown)], self._messages)
        tools = self._tools(self._messages)
        own, others = tools.split(items, are_inferred=self._are_inferred)
        if own:
            seen.rehearse(lambda guard: guard.put_many(own), new=refs)
        with tools.read():
            if others:
                seen.rehearse(lambda guard: guard.put_many(others), new=refs)
