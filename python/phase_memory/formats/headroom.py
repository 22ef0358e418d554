"""Running out of memory as a `MemoryError`.

Rust ends the process when an allocation fails, in our extension and in the JSON libraries alike.
So before each large step we ask the system for the memory, and give it back untouched.
"""

import mmap
from contextlib import ExitStack

OUT_OF_MEMORY = (
    "out of memory; allow the process more, or split the input "
    "(`redact` from JSONL to a file needs the least)"
)

_BETWEEN_CHECKS = 4 << 20  # small steps are too many to ask about each
_MARGIN = 24 << 20  # for those steps
# With no limit set, Linux refuses only a single request for more than the machine has.
_LARGEST_REQUEST = 256 << 20
_unchecked = 0


def has_room(size: int) -> bool:
    global _unchecked
    _unchecked += size
    if _unchecked < _BETWEEN_CHECKS:
        return True
    with ExitStack() as held:
        try:
            for left in range(size + _MARGIN, 0, -_LARGEST_REQUEST):
                block = mmap.mmap(-1, min(left, _LARGEST_REQUEST), access=mmap.ACCESS_COPY)
                held.enter_context(block)
        except OSError:
            return False
    _unchecked = 0
    return True


def verify_room(size: int) -> None:
    if not has_room(size):
        raise MemoryError(OUT_OF_MEMORY)
