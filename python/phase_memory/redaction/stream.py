"""Scrubbing a text that arrives in pieces, with the result of scrubbing it whole."""

from collections.abc import Callable, Iterable, Iterator

_HELD_BACK = 8 << 10
"""More than any rule looks ahead or behind, apart from the inside of a long value."""

_BATCH = 256 << 10


def scrub_stream(pieces: Iterable[str], scrub: Callable[[str], str]) -> Iterator[str]:
    """Memory stays flat, unless a single value is longer than a batch.

    No place is safe to cut in itself: a name may stand on the line before its value, and a key
    runs over many lines. So each batch is scrubbed whole, and its tail is kept for the next
    batch only if, scrubbed alone, it comes out as it did in place.
    """
    waiting: list[str] = []
    length, enough = 0, _BATCH
    for piece in pieces:
        waiting.append(piece)
        length += len(piece)
        if length >= enough:
            done, tail = _settle("".join(waiting), scrub)
            yield done
            waiting, length = [tail], len(tail)
            enough = max(_BATCH, 2 * length)  # doubling keeps a long wait linear
    yield scrub("".join(waiting))


def _settle(text: str, scrub: Callable[[str], str]) -> tuple[str, str]:
    """The scrubbed head of `text`, and the tail that is still to do."""
    whole = scrub(text)
    for held in range(_HELD_BACK, 8 * _HELD_BACK, _HELD_BACK):
        latest = len(text) - held
        breaks = (text.rfind(gap, latest - _HELD_BACK, latest) + 1 for gap in "\n ")
        tail = text[next(filter(None, breaks), latest) :]
        scrubbed = scrub(tail)
        # A tail that shrank so far lies inside one long value, which may go on.
        if whole.endswith(scrubbed) and len(scrubbed) > _HELD_BACK // 8:
            return whole.removesuffix(scrubbed), tail
    return "", text
