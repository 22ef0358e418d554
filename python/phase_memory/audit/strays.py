"""Stray lines: those in a log that no holder of its key is known to have written.

A crash can leave them, and so can anyone with write access. Signing them as they are would forge
events, and dropping them could lose some. So they are sealed as one line that is no JSON.
"""

SEPARATOR = b"\x1e"
"""Stands for each of their LFs, so that they keep their length. No JSON text holds it."""
LABEL = b"(stray: no writer vouches for this line)"
ENDING = SEPARATOR + LABEL + b"\n"


def join(lines: bytes) -> bytes:
    return lines.replace(b"\n", SEPARATOR)


def split(line: bytes) -> list[bytes]:
    return [part for part in line.split(SEPARATOR) if part not in (b"", LABEL)]


def positions(lines: bytes) -> list[int]:
    """Which of these whole lines, counted from 0, hold strays."""
    if SEPARATOR not in lines:
        return []
    return [at for at, line in enumerate(lines.split(b"\n")[:-1]) if SEPARATOR in line]
