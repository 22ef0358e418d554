"""Stamps tell a reader whether a graph has changed for a tenant, and often in which rows.

A stamp lists the latest commits, newest first, each with the ids of the nodes and edges that it
wrote. A commit that cannot be told so, such as a deletion, starts the list anew, and so no
deleted id stays in it.
"""

from collections.abc import Collection, Sequence

import orjson

from phase_memory.lifecycle.stored.shelves import body_of
from phase_memory.ports import Row

MOST_IDS = 100
"""Of one commit."""
_MOST_BYTES = 3000  # as every recall reads the stamp

_Commit = tuple[str, list[str]]


def next_stamp(old: Row | None, operation_id: str, ids: Collection[str] | None) -> bytes:
    """`ids` is None if the commit did more than add or replace a few rows."""
    commits = [(operation_id, sorted(ids)), *_commits(old)] if old and ids else []
    while len(orjson.dumps(commits)) > _MOST_BYTES:
        commits.pop()
    return orjson.dumps(commits or operation_id)


def written_between(old: Sequence[Row], new: Sequence[Row]) -> set[str] | None:
    """The ids that were written from one set of stamps to a later one, if those can tell."""
    if [row.tenant for row in old] != [row.tenant for row in new]:
        return None
    written: set[str] = set()
    for before, after in zip(old, new, strict=True):
        if before != after:
            seen, _ = _commits(before)[0]
            for operation_id, ids in _commits(after):
                if operation_id == seen:
                    break
                written.update(ids)
            else:
                return None
    return written


def _commits(stamp: Row) -> list[_Commit]:
    body = body_of(stamp)
    return body if isinstance(body, list) else [(body, [])]
