"""mem0's methods that read, each as one of our operations."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from mem0 import Memory

from phase_memory.integrations._governor import Governor, narrows_safely
from phase_memory.integrations.mem0.filters import plain_filters, read_filters
from phase_memory.integrations.mem0.items import Items, Result, as_result, from_row, ids_of
from phase_memory.integrations.mem0.vector_store import IncompleteListing
from phase_memory.model.envelope import Outcome
from phase_memory.model.errors import InvalidInput
from phase_memory.policy.release import REDACTED
from phase_memory.recall.screen import Screen, Shown
from phase_memory.recall.wrapped import Item

Filters = Mapping[str, Any] | None


class Reads:
    _memory: Memory
    _items: Items
    _governor: Governor

    def get(self, memory_id: str) -> Result | None:
        found: Result | None = self._read_one(memory_id, lambda shown: as_result(*shown))
        return found

    def history(self, memory_id: str) -> list[Result]:
        """Only of a memory that may be read. Earlier texts are redacted, since mem0 does not keep
        the labels that they had."""

        def changes(shown: Shown) -> list[Result]:
            value = shown.value
            rows = [
                row
                | {key: row[key] and REDACTED for key in ("old_memory", "new_memory")}
                | {key: row[key] and value.get(key) for key in ("actor_id", "role", "created_at")}
                for row in self._memory.history(memory_id)
            ]
            # By place: showing each text that equals the present one would confirm a guess.
            if rows:
                rows[-1]["new_memory"] = value["data"]
            return rows

        return self._read_one(memory_id, changes) or []

    def get_all(
        self, *, filters: Filters = None, top_k: int | None = None, show_expired: bool = False
    ) -> Result:
        """Without `top_k`, all of them."""

        def work(screen: Screen) -> Outcome:
            page = self._page(screen, self._items.first, filters, top_k, show_expired)
            return screen.outcome(page, [as_result(*each) for each in page])

        return {"results": self._governor.read(self._governor.caller(), work)}

    def search(
        self,
        /,
        query: str,
        *,
        top_k: int = 20,
        filters: Filters = None,
        rerank: bool = False,
        show_expired: bool = False,
        **options: Any,
    ) -> Result:
        def work(screen: Screen) -> Outcome:
            first = partial(self._items.search, asked := screen.query(query), options)
            page = self._page(screen, first, filters, top_k, show_expired)
            return screen.outcome(page, (asked, [as_result(*each) for each in page]))

        asked, results = self._governor.read(self._governor.caller(), work)
        # A reranker is a model too, and so gets only what the receipt names.
        if rerank and results and self._memory.reranker:
            results = self._memory.reranker.rerank(asked, results, top_k)
        return {"results": results}

    def _read_one(self, memory_id: str, present: Callable[[Shown], Any]) -> Any:
        def work(screen: Screen) -> Outcome:
            item = self._items.fetch({"id": memory_id})
            page = _show_one(screen, item) if item else []
            return screen.outcome(page, present(page[0]) if page else None)

        return self._governor.read(self._governor.caller(), work, one=True)

    def _page(
        self,
        screen: Screen,
        first: Callable[[Mapping[str, Any], int], list[Item]],
        filters: Filters,
        limit: int | None,
        expired: bool,
    ) -> list[Shown]:
        if limit is not None and (type(limit) is not int or limit < 0):
            raise InvalidInput("must be a whole number from 0 up", field="top_k")
        filters = plain_filters(filters or {})
        matches = read_filters(filters)
        narrowing = self._narrowing(screen, filters)
        cut_short: list[IncompleteListing] = []

        def candidates(size: int) -> list[Item]:
            try:
                return first(narrowing, size)
            except IncompleteListing as listing:  # its rows may yet fill the page
                cut_short.append(listing)
                return list(map(from_row, listing.rows))

        def wanted(shown: Shown) -> bool:
            return matches(shown.value | ids_of(shown.item))

        page = screen.page(candidates, 0, limit, wanted, expired=expired)
        if cut_short and len(page) != limit:
            raise cut_short[0]
        return page

    def _narrowing(self, screen: Screen, filters: Mapping[str, Any]) -> dict[str, Any]:
        """The conditions that mem0 itself may apply. It insists on one of its ids among them."""
        narrowing = {k: v for k, v in filters.items() if narrows_safely(k, v) and v != "*"}
        if "user_id" in narrowing:
            screen.verify_reach(self._items.owner(narrowing))
        if ids_of(narrowing):
            return narrowing
        tenant = screen.context.tenant
        return narrowing | ({"user_id": tenant} if tenant else ids_of(filters))


def _show_one(screen: Screen, item: Item) -> list[Shown]:
    """mem0's `get` overlooks mem0's own `expiration_date`. Every other expiry counts."""
    value = dict(item["value"])
    own = {key: value.pop(key) for key in ["expiration_date"] if key in value}
    page = screen.show([item | {"value": value}])
    return [Shown(item, shown.value | screen.scrub(own)) for shown in page]
