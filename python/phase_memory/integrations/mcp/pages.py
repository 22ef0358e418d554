"""Entities and relations in pages that a client accepts.

A cursor holds the place of the next item and a checksum of its visible text. So the server keeps
nothing for it, and a write between two pages makes the second skip nothing.
"""

import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate, groupby
from typing import Any, NamedTuple
from zlib import crc32

import orjson

from phase_memory.integrations.mcp.graph import RELATION_KEYS, Entity, Observation, Relation
from phase_memory.model.errors import InvalidInput
from phase_memory.recall.presenting import Node, Presentation
from phase_memory.recall.tokens import estimate_tokens

MAX_TOKENS = 11_000
"""Clients accept about 25,000, and a result has its content twice: as text and as a structure."""

_CHARACTERS_PER_TOKEN = 4  # what clients without a tokenizer assume
_MAX_CHARACTERS = MAX_TOKENS * _CHARACTERS_PER_TOKEN
_NEVER_CUT = 400  # characters; three such texts fit in a page, however they are escaped
_CURSOR = re.compile(r"([0-9]{1,12})-([0-9]{1,12})-([0-9a-f]{8})")


class _Item(NamedTuple):
    """A relation, an observation with its entity, or an entity that has none."""

    texts: tuple[str, ...]
    owner: Entity | Relation
    observation: Observation | None = None

    @property
    def checksum(self) -> str:
        return f"{crc32(orjson.dumps(self.texts)):08x}"

    def cut(self, start: int, stop: int) -> "_Item":
        texts = (text if len(text) <= _NEVER_CUT else text[start:stop] for text in self.texts)
        return self._replace(texts=tuple(texts))


def tokens(text: str) -> int:
    return max(estimate_tokens(text), -(-len(text) // _CHARACTERS_PER_TOKEN))


def presented(result: dict[str, Any], nodes: Iterable[Node | None]) -> Presentation:
    """As on the reference server, a result that is one list has just that list for its text."""
    bare = next(iter(result.values())) if len(result) == 1 else result
    text = orjson.dumps(bare, option=orjson.OPT_INDENT_2).decode()
    return Presentation(text, [node for node in nodes if node], value=result)


def listed(key: str, parts: Iterable[Entity | Relation]) -> Presentation:
    """All of them, under the key `entities` or `relations`."""
    whole = _render(_items(parts), {})
    return presented({key: whole.value[key]}, whole.nodes)


def page(tool: str, parts: Sequence[Entity | Relation], cursor: str | None) -> Presentation:
    """As much as fits, from the cursor on."""
    items = _items(parts)
    start, offset = _find(items, cursor) if cursor else (0, 0)
    shown = _fill(tool, items, start, offset)
    matching = sum(part.node is not None for part in parts)
    matching += sum(item.observation.node is not None for item in items if item.observation)
    return shown._replace(over_budget=matching - len(shown.nodes))


def _fill(tool: str, items: list[_Item], start: int, offset: int) -> Presentation:
    # A first guess that spares rendering much more than can fit. Each item takes a token or more.
    lengths = [*accumulate(len(item.texts[-1]) for item in items[start : start + MAX_TOKENS])]
    count = max(bisect_right(lengths, _MAX_CHARACTERS), 1)
    while count and not offset:
        whole = _render(items[start : start + count], _rest(tool, items, start + count))
        if tokens(whole.text) <= MAX_TOKENS:
            return whole
        count = count * 9 // 10
    return _piece(tool, items, start, offset)


def _items(parts: Iterable[Entity | Relation]) -> list[_Item]:
    items = []
    for part in parts:
        if isinstance(part, Relation):
            items.append(_Item(part.key, part))
        else:
            head = (part.name, part.kind)
            own = [_Item((*head, each.content), part, each) for each in part.observations]
            items += own or [_Item(head, part)]
    return items


def _find(items: list[_Item], cursor: str) -> tuple[int, int]:
    """The item's place, which writes may have moved, and how much of it has been shown."""
    if parts := _CURSOR.fullmatch(cursor):
        was = int(parts[1])
        for at in sorted(range(len(items)), key=lambda at: abs(at - was)):
            if items[at].checksum == parts[3]:
                return at, int(parts[2])
    problem = "is not from this call, or the memory at it has changed; start again without it"
    raise InvalidInput(problem, field="cursor")


def _piece(tool: str, items: list[_Item], at: int, offset: int) -> Presentation:
    """The next piece of an item that is too long for a page."""
    item, size = items[at], _MAX_CHARACTERS
    while True:
        stop = offset + size
        is_last = stop >= max(map(len, item.texts))
        rest = _rest(tool, items, at + 1) if is_last else _rest(tool, items, at, stop)
        note = f"This is a piece of a long text, from character {offset}. {rest.get('note', '')}"
        piece = _render([item.cut(offset, stop)], rest | {"note": note.strip()})
        if tokens(piece.text) <= MAX_TOKENS or size == 1:
            return piece
        size = size * 3 // 4


def _rest(tool: str, items: list[_Item], at: int, offset: int = 0) -> dict[str, str]:
    """What a page says of the items from `at` on, which it leaves out."""
    if not (left := items[at:]):
        return {}
    cursor = f"{at}-{offset}-{left[0].checksum}"
    entities = len({id(item.owner) for item in left if isinstance(item.owner, Entity)})
    observations = sum(item.observation is not None for item in left)
    relations = sum(isinstance(item.owner, Relation) for item in left)
    note = (
        f"Left out to fit the size limit: {observations} observations, all or part of {entities} "
        f"entities, and {relations} relations. For the next page, call `{tool}` with the same "
        f'arguments and "cursor": "{cursor}".'
    )
    return {"note": note, "nextCursor": cursor}


def _render(items: list[_Item], rest: dict[str, str]) -> Presentation:
    entities, relations, nodes = [], [], []
    for _, group in groupby(items, key=lambda item: id(item.owner)):
        own = list(group)
        texts, owner, _ = own[0]
        nodes += [owner.node, *(item.observation.node for item in own if item.observation)]
        if isinstance(owner, Relation):
            relations.append(dict(zip(RELATION_KEYS, texts, strict=True)))
        else:
            contents = [item.texts[2] for item in own if item.observation]
            entities.append({"name": texts[0], "entityType": texts[1], "observations": contents})
    return presented({"entities": entities, "relations": relations, **rest}, nodes)
