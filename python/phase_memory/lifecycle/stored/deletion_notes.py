"""How an exported node says that it waits for its deletion, since a file has no ledger.

A held node is exported as archived, so that every reader of the file leaves it out of recall.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from phase_memory.formats import values
from phase_memory.formats.layout import Layout
from phase_memory.lifecycle.stored import records
from phase_memory.model.errors import InvalidInput
from phase_memory.model.node import Record

KEY = "phase_memory_deletion"


class DeletionNote(NamedTuple):
    requesters: Sequence[str] = ()
    """Who asked to delete this very node. Empty if it only derives from such a node."""
    held: bool = False
    """Whether it is out of recall meanwhile."""
    was_archived: bool = False


def with_note(record: Record, note: DeletionNote, layout: Layout) -> dict[str, Any]:
    was_archived = records.read_node(record).archived
    if note.held and not was_archived:
        record = records.restate(record, {"archived": True}, layout)
        record |= dict.fromkeys(_archived_keys(layout), True)
    return {**record, KEY: note._replace(was_archived=was_archived)._asdict()}


def read_note(record: Record) -> DeletionNote | None:
    if (stated := record.get(KEY)) is None:
        return None
    if not isinstance(stated, dict) or stated.keys() != set(DeletionNote._fields):
        raise InvalidInput("is not as an export writes it; export the graph again", field=KEY)
    requesters = values.read_field(values.read_list, stated["requesters"], KEY)
    return DeletionNote(
        [values.read_field(values.read_string, each, KEY) for each in requesters],
        values.read_field(values.read_flag, stated["held"], KEY),
        values.read_field(values.read_flag, stated["was_archived"], KEY),
    )


def without_note(record: Record, note: DeletionNote, layout: Layout) -> dict[str, Any]:
    added = (KEY, *_archived_keys(layout)) if note.held and not note.was_archived else (KEY,)
    return {name: value for name, value in record.items() if name not in added}


def _archived_keys(layout: Layout) -> list[str]:
    """A reader with the same `[fields]` looks only at the mapped path, which may be one key."""
    return ["archived", *(path for field, path in layout.mapped if field == "archived")]
