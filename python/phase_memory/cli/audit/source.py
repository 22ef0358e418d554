"""Finding the log that a command is about, and what to check it against."""

import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated

import typer

from phase_memory.audit import LogDamaged, PublicKey, Verified, verify_log
from phase_memory.audit.verify import events
from phase_memory.cli import terminal
from phase_memory.config.file import CONFIG_NAME, Config, find_config, load_config
from phase_memory.config.plugins import open_log
from phase_memory.model.errors import ConfigError, InvalidInput
from phase_memory.ports import AuditLog

Log = Annotated[
    Path | None,
    typer.Option("--log", help="A log's folder or file. Default: the config's. Needs no config."),
]
Archives = Annotated[
    list[Path] | None, typer.Option("--archive", help="Also read the segments archived here.")
]
Key = Annotated[
    str | None,
    typer.Option("--key", metavar="KEY", help="The log's public key, or a file that holds it."),
]
Kept = Annotated[
    str | None,
    typer.Option("--checkpoint", metavar="FILE", help="A checkpoint that was kept elsewhere."),
]

_MAX_TEXT_BYTES = 256 << 20


def configured(path: Path | None, remedy: str) -> Config:
    if not (found := path or find_config()):
        raise ConfigError(f"no {CONFIG_NAME} found; {remedy}")
    return load_config(found)


def find_log(config: Path | None, path: Path | None, archives: list[Path] | None) -> AuditLog:
    """The log at `path`, else that of the first sink that keeps one, optional sinks last."""
    more = {"archives": [folder.absolute() for folder in archives]} if archives else {}
    if path:
        logs = iter([open_log("jsonl", {"path": path} | more, Path())])
    else:
        loaded = configured(config, "give --config, or --log with the log's folder")
        tables = sorted(loaded.plugins["sinks"], key=lambda table: not table.required)
        folder = loaded.path.parent
        logs = (open_log(name, options | more, folder) for name, options in tables)
    for log in logs:
        if log is not None:
            return log
    raise ConfigError('no sink keeps a log that can be read; add [[sinks]] with use = "jsonl"')


def check(log: AuditLog, key: str | None, kept: str | None = None) -> Verified | LogDamaged:
    public, note = read_key(key), None if kept is None else read_note(kept)
    try:
        with terminal.progress("Verifying") as advance:
            return verify_log(log, public, note, advance)
    except LogDamaged as damage:
        return damage


@contextmanager
def answering(log: AuditLog, key: str | None) -> Iterator[int]:
    """Yields how many events are sealed. A damaged log still answers, and then fails."""
    with closing(log):
        status = check(log, key)
        yield status.sealed if isinstance(status, Verified) else 0
    if isinstance(status, LogDamaged):
        raise LogDamaged(f"do not rely on this answer, since the log is damaged: {status}")
    if status.archived:
        terminal.note(f"note: not searched without --archive: {events(status.archived)} archived")


def read_key(given: str | None) -> PublicKey | None:
    if given is None:
        return None
    is_file = given == "-" or os.path.lexists(given)
    text = read_text(given) if is_file else given
    try:
        return PublicKey.parse(text)
    except InvalidInput as error:
        # What was typed is never repeated, since it may be a part of a private key.
        raise (
            error.at(given) if is_file else InvalidInput(f"names no file, and {error}", "--key")
        ) from None


def read_note(name: str) -> bytes:
    """A checkpoint or a proof, without what saving and pasting do to line ends."""
    return "".join(line.strip() + "\n" for line in read_text(name).strip().splitlines()).encode()


def read_text(name: str) -> str:
    try:
        with sys.stdin.buffer if name == "-" else Path(name).open("rb") as file:
            saved = file.read(_MAX_TEXT_BYTES + 1)
        if len(saved) > _MAX_TEXT_BYTES:
            raise InvalidInput(f"is over {_MAX_TEXT_BYTES >> 20} MiB; give a smaller part", name)
        return saved.decode("utf-8-sig")
    except OSError as error:
        raise InvalidInput(f"cannot be read ({error.strerror})", name) from None
    except UnicodeDecodeError:
        raise InvalidInput("is not UTF-8; save the file as UTF-8", name) from None
