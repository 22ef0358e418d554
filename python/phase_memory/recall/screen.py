"""The read rule and scrubbing for a wrapped system, whose items arrive a page at a time."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import islice
from typing import Any, NamedTuple

from phase_memory.formats.layout import Layout
from phase_memory.model.envelope import Diagnostic, Outcome
from phase_memory.model.errors import InvalidInput, Refusal
from phase_memory.model.node import Source
from phase_memory.model.operations import PolicyContext
from phase_memory.policy.read import ALLOWED, INVALID, OUT_OF_SCOPE, Lineage, Link, Reader
from phase_memory.policy.release import Release
from phase_memory.recall.wrapped import Item, Terms, Wrapped, read_terms

_GROWTH, _LARGEST_BATCH = 8, 2048
_ADDRESS = ("namespace", "key", "id")


class Shown(NamedTuple):
    item: Item
    """As the system has it, for its address."""
    value: dict[str, Any]
    """A scrubbed copy of its content."""


class Screen:
    """Serves one operation. `held` has the tenant and id of each item that awaits its deletion."""

    def __init__(
        self,
        wrapped: Wrapped,
        layout: Layout,
        reader: Reader,
        release: Release,
        context: PolicyContext,
        now: datetime,
        held: Collection[tuple[str, str]] = (),
        restrictions: Mapping[tuple[str, str], tuple[Source, ...]] | None = None,
    ) -> None:
        self.context = context
        self.now = now
        self._wrapped, self._layout, self._reader = wrapped, layout, reader
        self._release, self._held, self._restrictions = release, held, restrictions
        # What is scrubbed only to be looked at does not count in the receipt.
        self._trial = release.uncounted()
        self._counts: Counter[int] = Counter()
        self._inactive = 0
        self._problems: dict[str, None] = {}
        self._unmatched = 0
        self._query: str | None = None

    def reaches(self, owner: str | None) -> bool:
        return owner is None or owner == self.context.tenant or self.context.all_tenants

    def verify_reach(self, owner: str | None) -> None:
        if not self.reaches(owner):
            remedy = "name that tenant in the wrapper's policy_context"
            raise Refusal("out_of_scope", f"the call names a tenant that is out of scope; {remedy}")

    def scrub(self, value: Any) -> Any:
        return self._trial.scrub([value], lambda _: "input")[0]

    def query(self, query: str) -> str:
        """Scrubbed, or a retriever would confirm a guess at a scrubbed value by its score."""
        self._query = query
        return str(self.scrub(query))

    def show(self, items: Sequence[Item], *, expired: bool = False) -> list[Shown]:
        """Those that may be read, in order. An item that cannot be understood fails no other."""
        read = [(item, terms) for item in items if (terms := self._terms(item))]
        verdicts = self._reader.class_verdicts([terms.node_class for _, terms in read])
        allowed = []
        for (item, (node_class, sources, expiry)), verdict in zip(read, verdicts, strict=True):
            if sources:
                verdict = self._derived(item, Terms(node_class, sources))
            if verdict != ALLOWED:
                self._counts[verdict] += verdict != OUT_OF_SCOPE
            elif (expiry and expiry <= self.now and not expired) or (
                self._held and (node_class.tenant or "", self._id(item)) in self._held
            ):
                self._inactive += 1
            else:
                allowed.append(item)
        shown = self._scrubbed(allowed)
        self._counts[ALLOWED] += len(shown)
        return shown

    def page(
        self,
        first: Callable[[int], Sequence[Item]],
        offset: int,
        limit: int | None,
        matches: Callable[[Shown], bool] | None = None,
        *,
        expired: bool = False,
    ) -> list[Shown]:
        """`offset` and `limit` count what is allowed and matches. `first(n)` gives n candidates."""
        end = None if limit is None else offset + limit
        size = _LARGEST_BATCH if end is None else end
        # Asking for a few more than are needed mostly spares a second search.
        candidates = self._candidates(first, size + size // 2 + 2)
        found: list[Shown] = []
        dropped = 0
        while size > 0 and (batch := list(islice(candidates, size))):
            shown = self.show(batch, expired=expired)
            kept = list(filter(matches, shown))
            self._unmatched += len(shown) - len(kept)
            found += kept
            dropped += len(batch) - len(kept)
            if end is not None:
                size = max(end - len(found), 0)
                size = size and max(size, min(dropped, _LARGEST_BATCH))
        return found[offset:end]

    def outcome(self, page: Sequence[Shown], result: Any) -> Outcome:
        """The receipt names exactly `page`, of which `result` is the system's own form."""
        release = self._release
        release.scrub([s.item["value"] for s in page if s.value != s.item["value"]], str)
        shown = [{"id": self._id(s.item), "text": self._wrapped.text(s.value)} for s in page]
        ids = [each["id"] for each in shown]
        details = release.receipt(
            shown,
            self._counts + Counter({ALLOWED: self._inactive}),
            inactive=self._inactive,
            unmatched=self._unmatched,
            over_budget=self._counts[ALLOWED] - self._unmatched - len(page),
            query=self._query,
            keys={id: s.item["key"] for id, s in zip(ids, page, strict=True) if "key" in s.item},
        )
        problems: list[Diagnostic] = [{"code": "invalid", "message": m} for m in self._problems]
        return Outcome({"result": result}, problems, details)

    def _candidates(self, first: Callable[[int], Sequence[Item]], size: int) -> Iterator[Item]:
        """Each round starts over, since few systems keep an order from one offset to the next."""
        earlier: Sequence[Item] = ()
        seen: set[str] = set()
        while True:
            items = first(size)
            seen.update(self._id(item) for item in earlier if self._is_near(item))
            near = filter(self._is_near, items)
            yield from (item for item in near if not seen or self._id(item) not in seen)
            if len(items) < size:
                return
            earlier, size = items, size * _GROWTH

    def _is_near(self, item: Item) -> bool:
        try:
            return self.reaches(self._wrapped.owner(item))
        except InvalidInput:
            return True

    def _id(self, item: Item) -> str:
        return self._wrapped.id(item, self._release.key)

    def _terms(self, item: Item) -> Terms | None:
        try:
            if self.reaches(owner := self._wrapped.owner(item)):
                terms = self._read_terms(item, owner)
                self._reader.check_owner(terms.node_class)
                return terms
        except InvalidInput as error:
            self._withhold(item, error)
        return None

    def _read_terms(self, item: Item, owner: str | None) -> Terms:
        terms = read_terms(self._wrapped.fields(item, self._layout), owner)
        if self._restrictions and (more := self._restrictions.get((owner or "", self._id(item)))):
            return terms._replace(sources=terms.sources + more)
        return terms

    def _withhold(self, item: Item, error: InvalidInput) -> None:
        self._counts[INVALID] += 1
        self._report(item, error)

    def _report(self, item: Item, error: InvalidInput) -> None:
        place = ", ".join(f"{part} {item[part]!r}" for part in _ADDRESS if part in item)
        (place,), _ = self._release.strict.scrub([place])
        self._problems[f"the item with {place} is withheld as invalid: {error}"] = None

    def _scrubbed(self, items: Sequence[Item]) -> list[Shown]:
        try:
            values = self._trial.scrub([item["value"] for item in items], lambda _: "value")
        except InvalidInput as error:
            if len(items) > 1:
                return [shown for item in items for shown in self._scrubbed([item])]
            self._withhold(items[0], error)
            return []
        return list(map(Shown, items, values))

    def _derived(self, item: Item, terms: Terms) -> int:
        """Its verdict, with its sources fetched as they are now."""
        links: list[Link] = []
        asked: set[str] = set()
        wanted: list[Item] = []

        def by_id(child: Item, sources: tuple[Source, ...]) -> tuple[Source, ...]:
            addresses = {s.id: self._wrapped.source(child, s.id) for s in sources if s.id}
            wanted.extend(addresses.values())
            return tuple(s._replace(id=s.id and self._id(addresses[s.id])) for s in sources)

        own = by_id(item, terms.sources)
        while wanted:
            if (id := self._id(address := wanted.pop())) in asked:
                continue
            asked.add(id)
            if source := self._wrapped.fetch(address):
                try:
                    node_class, sources, _ = self._read_terms(source, self._wrapped.owner(source))
                except InvalidInput as error:
                    self._report(source, error)
                    return INVALID
                links.append(Link(id, node_class, by_id(source, sources)))
        return Lineage(links, self._reader).verdict(terms.node_class, own)
