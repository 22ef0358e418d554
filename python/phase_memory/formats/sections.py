"""The parts of a file that are not its records. Ignoring one gives a notice or an error."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from phase_memory.formats.layout import TEXT_FIELDS, fold
from phase_memory.model.errors import InvalidInput
from phase_memory.model.limits import MAX_DEPTH

ABOUT_THE_FILE = {
    *("metadata", "meta", "exportmetadata", "info", "graph", "schema", "context", "config"),
    *("settings", "stats", "pagination", "tags", "keywords", "authors", "warnings", "errors"),
}
_LISTS_OF_MEMORIES = {
    *("memories", "facts", "episodes", "messages", "observations", "summaries", "records"),
    *("items", "documents", "nodes", "entities", "edges", "relations"),
}
_TEXT_KEYS = {*TEXT_FIELDS, "fact", "summary", "body"}


def unread_sections(sections: Mapping[str, Any], remedy: Callable[[], str]) -> tuple[str, ...]:
    """The keys of the lists and objects that deserve a notice. Raises if any holds memories."""
    containers = {key: value for key, value in sections.items() if _members(value)}
    if refused := [key for key, value in containers.items() if _holds_memories(fold(key), value)]:
        others = "".join(f", as does '{key}'" for key in refused[1:])
        problem = f"seems to hold memories that would not be read{others}; {remedy()}"
        raise InvalidInput(problem, field=refused[0])
    return tuple(key for key in containers if fold(key) not in ABOUT_THE_FILE)


def _holds_memories(key: str, section: Any) -> bool:
    if key in _LISTS_OF_MEMORIES:
        return True
    if key not in ABOUT_THE_FILE:
        is_list = not isinstance(section, Mapping)
        if _has_text(section) or (is_list and any(map(is_object_or_sentence, section))):
            return True
    level = [section]
    for _ in range(MAX_DEPTH):
        if any(map(_has_list_of_memories, level)):
            return True
        # By identity, since a caller's objects may contain themselves.
        level = [
            *{id(each): each for v in level for each in _members(v) if _members(each)}.values()
        ]
        if any(map(_has_text, level)):
            return True
    return False


def _members(value: Any) -> Iterable[Any]:
    if isinstance(value, Mapping):
        return value.values()
    return value if isinstance(value, list | tuple) else ()


def is_object_or_sentence(value: Any) -> bool:
    return isinstance(value, Mapping) or (isinstance(value, str) and " " in value.strip())


def _has_text(value: Any) -> bool:
    items = value.items() if isinstance(value, Mapping) else ()
    return any(fold(str(key)) in _TEXT_KEYS and isinstance(item, str) for key, item in items)


def _has_list_of_memories(value: Any) -> bool:
    items = value.items() if isinstance(value, Mapping) else ()
    return any(
        fold(str(key)) in _LISTS_OF_MEMORIES and isinstance(item, list | tuple) and len(item) > 0
        for key, item in items
    )
