"""Reading what people type or paste: keys, notes, names and times."""

import os
import re
import sys
from collections.abc import Iterable
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from pathlib import Path

from phase_memory.audit import PublicKey
from phase_memory.model.errors import InvalidInput, choices

_MAX_TEXT_BYTES = 256 << 20
TIME_FORMS = "2027-01-31, 2027-01-31T09:00 (UTC unless it has an offset), or an age: 15m, 24h, 7d"
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def read_key(given: str | None) -> PublicKey | None:
    if given is None:
        return None
    is_file = given == "-" or os.path.lexists(given)
    text = read_text(given) if is_file else given
    try:
        return PublicKey.parse(text)
    except InvalidInput as error:
        # What was typed is never repeated, since it may be a part of a private key.
        if is_file:
            raise error.at(given) from None
        raise InvalidInput(f"names no file, and {error}", "--key") from None


def read_note(name: str) -> bytes:
    """A checkpoint or a proof, without what saving and pasting do to line ends."""
    return "".join(line.strip() + "\n" for line in read_text(name).strip().splitlines()).encode()


def read_text(name: str) -> str:
    try:
        with nullcontext(sys.stdin.buffer) if name == "-" else Path(name).open("rb") as file:
            saved = file.read(_MAX_TEXT_BYTES + 1)
        if len(saved) > _MAX_TEXT_BYTES:
            raise InvalidInput(f"is over {_MAX_TEXT_BYTES >> 20} MiB; give a smaller part", name)
        return saved.decode("utf-8-sig")
    except OSError as error:
        raise InvalidInput(f"cannot be read ({error.strerror})", name) from None
    except UnicodeDecodeError:
        raise InvalidInput("is not UTF-8; save the file as UTF-8", name) from None


def read_names(option: str, patterns: list[str] | None, names: Iterable[str]) -> set[str]:
    """A mistyped name is an error: an empty list would read as "this never happened"."""
    chosen: set[str] = set()
    for pattern in patterns or ():
        if not (matches := {str(name) for name in names if fnmatchcase(name, pattern.lower())}):
            raise InvalidInput(f"{pattern!r} is unknown; {choices(pattern, names)}", option)
        chosen |= matches
    return chosen


def read_time(option: str, typed: str | None, into_a_day: timedelta) -> datetime | None:
    """A date with no time stands for the moment `into_a_day` after its midnight."""
    if typed is None:
        return None
    try:
        if age := re.fullmatch(r"([0-9]+) ?([smhdw])", typed := typed.strip()):
            return datetime.now(UTC) - timedelta(**{_UNITS[age[2]]: int(age[1])})
        time = datetime.fromisoformat(typed.upper())
        time += into_a_day if len(typed) <= len("2027-01-31") else timedelta()
    except (ValueError, OverflowError):
        raise InvalidInput(f"is no time; write {TIME_FORMS}", option) from None
    return time if time.tzinfo else time.replace(tzinfo=UTC)
