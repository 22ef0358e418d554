"""A page of a graph for a person to look through, with its withheld and inactive memories too."""

from datetime import datetime
from typing import Any, NamedTuple

from phase_memory.formats.values import read_field, read_string
from phase_memory.model.envelope import Outcome
from phase_memory.model.errors import InvalidInput
from phase_memory.policy.read import ALLOWED, OUT_OF_SCOPE, reasons
from phase_memory.policy.release import Release
from phase_memory.recall.activation import scrubbed_nodes, scrubbed_texts
from phase_memory.recall.receipt import receipt
from phase_memory.recall.search import check_query
from phase_memory.recall.view import INACTIVE, View


class Page(NamedTuple):
    query: str | None
    limit: int
    offset: int

    def check(self) -> None:
        if self.query is not None:
            check_query(read_field(read_string, self.query, "query"))
        for field, count in (("limit", self.limit), ("offset", self.offset)):
            if type(count) is not int or count < 0:
                raise InvalidInput("must be a whole number from 0 up", field=field)


def browse(view: View, release: Release, page: Page, now: datetime) -> tuple[Outcome, list[int]]:
    """The last in the graph come first. Also returns the positions of those in the receipt."""
    page.check()
    index, verdicts = view.index, view.verdicts()
    found = [at for at, verdict in enumerate(verdicts) if verdict != OUT_OF_SCOPE][::-1]
    if words := (page.query or "").casefold().split():
        found = _matching(view, release, found, words)
    chosen = found[page.offset : page.offset + page.limit]
    allowed = [at for at in chosen if verdicts[at] == ALLOWED]
    records = dict(zip(allowed, scrubbed_nodes(view, release, allowed), strict=True))
    hidden = view.activity(now).hidden
    # Never the id itself, which a page would put into an address.
    ids = release.pseudonymize(index.ids.take(chosen))

    def entry(at: int, id: str) -> dict[str, Any]:
        return {
            "id": id,
            "tenant": index.classes[index.class_numbers[at]].tenant,
            "reasons": [*reasons(verdicts[at])],
            "inactive": hidden[at] == INACTIVE,
            "node": records[at] | {"id": id} if at in records else None,
        }

    details = receipt(release, [*records.values()], view.counts, query=page.query)
    data = {
        "entries": [*map(entry, chosen, ids)],
        "total": len(found),
        "withheld": details["withheld"],
    }
    return Outcome(data, [], details), allowed


def _matching(view: View, release: Release, positions: list[int], words: list[str]) -> list[int]:
    """Only what could be shown is searched, so that a match tells of nothing hidden."""
    allowed = [at for at in positions if view.verdict(at) == ALLOWED]
    texts = dict(zip(allowed, scrubbed_texts(view.index, release, allowed), strict=True))
    ids = release.pseudonymize(view.index.ids.take(positions))
    shown = (f"{id} {texts.get(at, '')}".casefold() for at, id in zip(positions, ids, strict=True))
    pairs = zip(positions, shown, strict=True)
    return [at for at, text in pairs if all(word in text for word in words)]
