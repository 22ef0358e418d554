"""`audit verify`, `checkpoint`, `prove` and `archive`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, NoReturn

from phase_memory.audit import LogDamaged, prove_event, verify_event
from phase_memory.audit.query import entries, read_entry
from phase_memory.audit.verify import count_events
from phase_memory.cli import options as o
from phase_memory.cli.audit_options import (
    Kept,
    Key,
    Log,
    LogSource,
    OutputFile,
    read_key,
    read_note,
    save,
)
from phase_memory.cli.commands import Argument, Option
from phase_memory.cli.terminal import note, print_json, say
from phase_memory.config.file import load_config
from phase_memory.config.plugins import activate, close_adapter
from phase_memory.model.errors import AuditError, ConfigError, InvalidInput
from phase_memory.ports import ArchivingSink


def verify(
    source: LogSource,
    kept: Kept = None,
    proof: Annotated[
        str | None, Option(metavar="FILE", help="Check a proof of one event, and no log.")
    ] = None,
    as_json: o.AsJson = False,
) -> None:
    """Check that the log is whole and as it was signed.

    Without --key, it trusts the key in the log's own folder. It counts the events that are unsealed
    or archived, and lists each hand-over to a new key. Archived events are checked only with
    --archive; without it, even a retired key can claim that events were archived. With --proof, a
    newer key accepts no proof that an older one signed, so make that proof again.

    Exits 1 if the log is damaged, and names the file and the line.
    """
    if proof is not None:
        if kept is not None or source.path or source.archives:
            raise InvalidInput("--proof is checked by itself; give it with --key alone")
        return _verify_proof(proof, source.key, as_json)
    status = source.verify(kept)
    if isinstance(status, LogDamaged):
        _fail(status, as_json)
    if as_json:
        shown = {"key": str(status.key), "checkpoint": status.checkpoint.decode()}
        handovers = [
            {"size": each.size, "old": str(each.old), "new": str(each.new)}
            for each in status.handovers
        ]
        return print_json({"verified": True, **status._asdict(), **shown, "handovers": handovers})
    for line in (status.headline(), *status.remarks(), f"Key: {status.key}"):
        say(line)
    return None


def checkpoint(
    output: OutputFile = "-",
    key: Key = None,
    kept: Kept = None,
    log: Log = None,
    config: o.ConfigFile = None,
    as_json: o.AsJson = False,
) -> None:
    """Verify the log and print its checkpoint.

    Keep it on another machine. `audit verify --checkpoint` then exposes a rollback or a rewrite of
    the events that it covers.
    """
    with LogSource(key, log, None, config) as source:
        status = source.intact(kept)
    if as_json:
        print_json({"checkpoint": status.checkpoint.decode(), "sealed": status.sealed})
    if not as_json or output != "-":
        save(output, status.checkpoint)
    if status.unsealed:
        note(f"note: not yet sealed, and so not covered: {count_events(status.unsealed)}")


def prove(
    source: LogSource,
    operation_id: Annotated[str, Argument(metavar="OPERATION_ID")],
    output: OutputFile = "-",
    stage: Annotated[
        str | None, Option(help="intent, done or aborted. Default: its last event.")
    ] = None,
) -> None:
    """Write a proof of one event.

    `audit verify --proof` checks it without the log.
    """
    status = source.intact()
    found = [
        entry
        for entry in entries(source.log, [operation_id])
        if entry.text("operation_id") == operation_id and stage in (None, entry.text("stage"))
        if not entry.stray
    ]
    if not found:
        more = ", and --archive reads archived ones" if status.archived else ""
        raise AuditError(f"the log vouches for no such event; `audit log` lists them{more}")
    proof = prove_event(source.log, found[-1].number - 1, found[-1].line)
    verify_event(proof, status.key)
    save(output, proof)
    note(f"Proves event {found[-1].number:,}; check it with `audit verify --proof FILE --key KEY`.")


def archive(
    folder: Annotated[Path, Argument(metavar="DIR", help="Where the segments go.")],
    config: o.ConfigFile = None,
    as_json: o.AsJson = False,
) -> None:
    """Move the log's closed segments to another folder.

    The log is verified first, and what remains still verifies. This needs the signing key. On
    Windows it fails while a program reads a segment; nothing is lost, and you can run it again.
    """
    loaded = load_config(o.require_config(config, "archiving needs the config that names the sink"))
    with ExitStack() as stack:
        for name, options in loaded.plugins["sinks"]:
            sink = activate("sinks", name, options | {"required": True}, loaded.path.parent)
            stack.callback(close_adapter, sink)
            if isinstance(sink, ArchivingSink):
                moved = sink.archive(folder)
                break
        else:
            raise ConfigError("none of the config's sinks can archive")
    if as_json:
        print_json({"archived": [str(path) for path in moved]})
        return
    if not moved:
        say("Nothing to archive: a segment closes when the log's file reaches max_bytes.")
    for path in moved:
        say(f"archived {path}")


def _verify_proof(name: str, key: str | None, as_json: bool) -> None:
    if (public := read_key(key)) is None:
        raise InvalidInput("--proof needs --key, with the public key of the log")
    try:
        entry = read_entry(*verify_event(read_note(name), public))
    except LogDamaged as damage:
        _fail(damage, as_json)
    if as_json:
        print_json({"verified": True, "number": entry.number, "event": entry.event})
    else:
        say(f"Verified: this is event {entry.number:,} of {public.name}.")
        say(entry.line.decode(errors="replace"))


def _fail(damage: LogDamaged, as_json: bool) -> NoReturn:
    if as_json:
        print_json({"verified": False, "problem": str(damage)})
    raise LogDamaged(f"verification failed: {damage}")
