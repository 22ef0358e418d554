"""Stamps tell a reader whether a graph has changed for a tenant, and often in which rows.

A stamp lists the latest commits, newest first, each with the ids of the nodes and edges that it
wrote or held. Since every recall reads it, the commits before those move on to a second row. A
commit that cannot be told so, such as a deletion, starts both anew, and so no deleted id stays.
"""

from collections.abc import Collection, Iterator, Sequence

import orjson

from phase_memory.ports import Row
from phase_memory.store.rows import STAMP, Store, body_of

LATEST, EARLIER = "", "earlier"
MOST_IDS = 100
"""Of one commit."""
_MOST_BYTES = {LATEST: 3000, EARLIER: 200_000}

_Commit = tuple[str, list[str]]


def read(store: Store, graph: str, tenants: Sequence[str] | None) -> list[Row]:
    return sorted(store.read([STAMP], graph, tenants, [LATEST]))


def graphs(store: Store, tenants: Sequence[str] | None) -> list[str]:
    """The names of those in which these tenants have ever stored anything."""
    return sorted({row.graph for row in store.read([STAMP], None, tenants, [LATEST])})


def after(
    store: Store, graph: str, tenant: str, operation_id: str, ids: Collection[str] | None
) -> list[Row]:
    """The rows to write. `ids` is None if the commit did more than add or replace a few rows."""

    def row(id: str, commits: list[_Commit]) -> Row:
        return Row(STAMP, graph, tenant, id, orjson.dumps({"commits": commits}))

    if not (ids and (old := read(store, graph, [tenant]))):
        return [row(LATEST, [(operation_id, [])]), row(EARLIER, [])]
    commits = [(operation_id, sorted(ids)), *_commits(old[0])]
    if len((latest := row(LATEST, commits)).body) <= _MOST_BYTES[LATEST]:
        return [latest]
    # The newest stands in both, with its ids in one, so that a reader can tell that they belong.
    commits += _earlier(store, old[0])
    while len((earlier := row(EARLIER, commits)).body) > _MOST_BYTES[EARLIER]:
        del commits[len(commits) * 3 // 4 :]
    return [row(LATEST, [(operation_id, [])]), earlier]


def written_between(store: Store, old: Sequence[Row], new: Sequence[Row]) -> set[str] | None:
    """The ids that were written from one set of stamps to a later one, if those can tell."""
    if [row.tenant for row in old] != [row.tenant for row in new]:
        return None
    written: set[str] = set()
    for before, since in zip(old, new, strict=True):
        if before != since:
            seen, _ = _commits(before)[0]
            for operation_id, ids in _all_commits(store, since):
                if operation_id == seen:
                    break
                written.update(ids)
            else:
                return None
    return written


def _all_commits(store: Store, stamp: Row) -> Iterator[_Commit]:
    yield from _commits(stamp)
    yield from _earlier(store, stamp)


def _earlier(store: Store, stamp: Row) -> list[_Commit]:
    """None of them if the row has moved on since `stamp` was read."""
    rows = store.read([STAMP], stamp.graph, [stamp.tenant], [EARLIER])
    commits = _commits(rows[0]) if rows else []
    return commits if commits and commits[0][0] == _commits(stamp)[-1][0] else []


def _commits(stamp: Row) -> list[_Commit]:
    """Of a stamp from 0.2.0 or earlier, which lists no holds, only that it differs is used."""
    body = body_of(stamp)
    return body["commits"] if isinstance(body, dict) else [(stamp.body.hex()[:128], [])]
