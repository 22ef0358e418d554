"""Finding the log that a command is about, and what to check it against."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated

import typer

from phase_memory.audit import LogDamaged, Verified, verify_log
from phase_memory.audit.verify import count_events
from phase_memory.cli import terminal
from phase_memory.cli.audit.typed import read_key, read_note
from phase_memory.config.file import CONFIG_NAME, Config, find_config, load_config
from phase_memory.config.plugins import open_log
from phase_memory.model.errors import ConfigError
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
        terminal.note(
            f"note: not searched without --archive: {count_events(status.archived)} archived"
        )
