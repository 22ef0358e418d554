"""A value that was read scrubbed and is written back must not lose what was scrubbed from it."""

from typing import Any

from phase_memory.lifecycle.stored import placeholders, records
from phase_memory.model.errors import InvalidInput
from phase_memory.recall.screen import Screen, Shown


def with_originals(screen: Screen, value: dict[str, Any], shown: Shown) -> dict[str, Any]:
    """Raises if a placeholder would still be stored in place of an original."""
    original = records.plain(shown.item["value"], "value")
    if shown.value == original:
        return value
    restored: dict[str, Any] = _restored(value, shown.value, original)
    placeholders.verify_no_placeholder_in_new_text(original, restored)
    # An old hash is hidden only beside something scrubbed, so it cannot come back alone.
    if restored != value and screen.scrub(restored) == restored:
        raise InvalidInput(
            "keeps the placeholder of a hash or an embedding, and nothing that was scrubbed; "
            "give a new one, or leave that field out"
        )
    return restored


def _restored(new: Any, shown: Any, original: Any) -> Any:
    """`new`, with the original back wherever it still has what the reader was shown."""
    if shown == original:
        return new
    if new == shown:
        return original
    if isinstance(new, dict) and isinstance(shown, dict) and len(shown) == len(original):
        keys = dict(zip(shown, original, strict=True))
        return {
            keys.get(key, key): _restored(v, shown[key], original[keys[key]]) if key in keys else v
            for key, v in new.items()
        }
    if isinstance(new, list) and isinstance(shown, list):
        # Two values can be scrubbed alike, and then only the unchanged start tells them apart.
        if new[: len(shown)] == shown:
            return original + new[len(shown) :]
        return [original[shown.index(each)] if shown.count(each) == 1 else each for each in new]
    return new
