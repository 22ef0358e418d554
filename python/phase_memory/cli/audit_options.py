"""What the `audit` commands are given: a log, keys, checkpoints, times and files to write."""

import os
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Annotated

from phase_memory.audit import LogDamaged, PublicKey, Verified, verify_log
from phase_memory.audit.verify import count_events
from phase_memory.cli import options as o
from phase_memory.cli import terminal
from phase_memory.cli.commands import Option, OptionGroup
from phase_memory.cli.terminal import write
from phase_memory.config.file import PluginTable, load_config
from phase_memory.config.plugins import open_log
from phase_memory.formats.output import Output, check_unowned
from phase_memory.model.errors import ConfigError, InvalidInput, choices
from phase_memory.policy.profile import read_duration
from phase_memory.ports import AuditLog

Log = Annotated[
    Path | None,
    Option("--log", help="A log's folder or file. Default: the config's. Needs no config."),
]
Archives = Annotated[
    list[Path] | None, Option("--archive", help="Also read the segments archived here.")
]
Key = Annotated[
    str | None,
    Option("--key", metavar="KEY", help="The log's public key, or a file that holds it."),
]
Kept = Annotated[
    str | None,
    Option("--checkpoint", metavar="FILE", help="A checkpoint that was kept elsewhere."),
]


class LogSource(OptionGroup):
    """The log that a command is about, and the key to check it against."""

    def __init__(
        self,
        key: Key = None,
        path: Log = None,
        archives: Archives = None,
        config: o.ConfigFile = None,
    ) -> None:
        super().__init__()
        self.key, self.path, self.archives, self.config = key, path, archives, config
        self.unsearched = 0
        """While `answering`, how many events are archived in folders that were not named."""

    @cached_property
    def log(self) -> AuditLog:
        """The log at `path`, else that of the first sink that keeps one, optional sinks last."""
        archives = [folder.absolute() for folder in self.archives or ()]
        more = {"archives": archives} if archives else {}
        if self.path:
            tables, folder = [PluginTable("jsonl", {"path": self.path})], Path()
        else:
            remedy = "give --config, or --log with the log's folder"
            loaded = load_config(o.require_config(self.config, remedy))
            tables = sorted(loaded.plugins["sinks"], key=lambda table: not table.required)
            folder = loaded.path.parent
        for name, options in tables:
            if (log := open_log(name, options | more, folder)) is not None:
                return self.enter_context(closing(log))
        raise ConfigError('no sink keeps a log that can be read; add [[sinks]] with use = "jsonl"')

    def verify(self, kept: str | None = None) -> Verified | LogDamaged:
        log, public = self.log, read_key(self.key)
        checkpoint = None if kept is None else read_note(kept)
        try:
            with terminal.progress("Verifying") as advance:
                return verify_log(log, public, checkpoint, advance)
        except LogDamaged as damage:
            return damage

    def intact(self, kept: str | None = None) -> Verified:
        if isinstance(status := self.verify(kept), LogDamaged):
            raise status
        return status

    @contextmanager
    def answering(self) -> Iterator[int]:
        """Yields how many events are sealed. A damaged log still answers, and then fails."""
        status = self.verify()
        self.unsearched = status.archived if isinstance(status, Verified) else 0
        yield status.sealed if isinstance(status, Verified) else 0
        if isinstance(status, LogDamaged):
            raise LogDamaged(f"do not rely on this answer, since the log is damaged: {status}")
        if status.archived:
            archived = count_events(status.archived)
            terminal.note(f"note: not searched without --archive: {archived} archived")


_MAX_TEXT_BYTES = 256 << 20
TIME_FORMS = "2027-01-31, 2027-01-31T09:00 (UTC unless it has an offset), or an age: 15m, 24h, 7d"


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
    with o.open_input(o.input_file(name), name) as file:
        saved = file.read(_MAX_TEXT_BYTES + 1)
    if len(saved) > _MAX_TEXT_BYTES:
        raise InvalidInput(f"is over {_MAX_TEXT_BYTES >> 20} MiB; give a smaller part", name)
    try:
        return saved.decode("utf-8-sig")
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
    with suppress(InvalidInput, OverflowError):
        if (age := read_duration(typed)) is not None:
            return datetime.now(UTC) - age
    typed = typed.strip()
    try:
        time = datetime.fromisoformat(typed.upper())
        time += into_a_day if len(typed) <= len("2027-01-31") else timedelta()
    except (ValueError, OverflowError):
        raise InvalidInput(f"is no time; write {TIME_FORMS}", option) from None
    return time if time.tzinfo else time.replace(tzinfo=UTC)


OutputFile = Annotated[
    str, Option("--output", "-o", metavar="FILE", help="Where to write; - for a pipe.")
]


def save(output: str, content: bytes) -> None:
    """Replaces only a file that starts alike, so that a slip cannot cost a log or a key."""
    if output == "-":
        return write(content)
    check_unowned(
        output, (at.with_suffix("") for at in Path(output).resolve().parent.glob("*.hashes"))
    )
    if Path(output).is_file():
        with Path(output).open("rb") as present:
            if present.readline(1024) not in (b"", content[: content.index(b"\n") + 1]):
                raise InvalidInput("holds something else; write to another file", output)
    with Output(output) as file:
        file.stream.write(content)
        file.sync()
        return file.publish()
