"""The commands `backup` and `restore`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from phase_memory.cli import options as o
from phase_memory.cli.commands import Argument, Option
from phase_memory.cli.terminal import note, print_json, progress, say


def backup(
    file: Annotated[Path, Argument(metavar="FILE", help="A new file, such as monday.tar.")],
    with_keys: Annotated[
        bool, Option("--with-keys", help="Put the keys in too. Its reader can then sign.")
    ] = False,
    config: o.ConfigFile = None,
    actor: o.Actor = None,
    as_json: o.AsJson = False,
) -> None:
    """Write the config, store and log to one file, even while in use.

    The file holds every memory, unscrubbed and unencrypted, and only its owner can read it. It also
    holds the workspace's files that a gateway, redactor or classifier reads, and any secret that is
    written in the config. It leaves out the keys, the values of variables, backends' data, archived
    segments and plugins' files outside the workspace. The command names those that apply. A config
    that holds a key itself needs --with-keys. Keys that come from variables are never in the file,
    and neither is what went to a further sink.

    The actor needs `graph.export` and `memory.reveal`, for the workspace and for each graph. A log
    that does not verify is refused, and so is a store that is behind its log or in PostgreSQL.
    Writers wait only for a moment. You need room for a second copy of the store. If the command is
    killed, remove the `.part` files that it left.

    The file is an uncompressed tar archive, laid out as a workspace. Its last member is
    `manifest.json`, in the format `phase_memory.backup.v1`, which lists the size and SHA-256 of
    every other member. The manifest's own SHA-256 is logged.
    """
    from phase_memory.runtime.backup import back_up

    path = o.require_config(config, "run it in a workspace, or give --config")
    with progress("Backing up"):
        envelope = back_up(path, file, with_keys=with_keys, actor=actor)
    if as_json:
        print_json(envelope.to_dict())
        return
    data = envelope.data
    say(f"Wrote {file} ({data['bytes']:,} bytes). It holds every memory, unscrubbed.")
    if with_keys:
        note("note: it holds the keys, so whoever can read it can sign as this workspace")
    _note_missing(f"{key}, which a restore needs; keep a copy" for key in data["keys_left_out"])
    _note_missing(data["not_included"])


def restore(
    file: Annotated[Path, Argument(metavar="FILE", help="What `backup` wrote.")],
    folder: Annotated[Path, Argument(metavar="DIR", help="A folder that is not there yet.")],
    log: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="The newest audit log, whose erasures are applied."),
    ] = None,
    keys: Annotated[
        Path | None, Option(metavar="FOLDER", help="The key files that go with the log.")
    ] = None,
    archives: Annotated[
        list[Path] | None,
        Option("--archive", metavar="DIR", help="Archived segments of that log."),
    ] = None,
    actor: o.Actor = None,
    as_json: o.AsJson = False,
) -> None:
    """Make a new workspace from a backup.

    With --log, what was erased since the backup is erased again, as by `doctor --accept-store`. A
    log that is damaged, does not continue the backup's or has no record of this backup is refused.
    After `keys rotate`, give either the newest log with the latest keys, or no log and the keys of
    the backup's time. So keep the old keys for as long as you keep their backups.

    Set the config's variables first. The backup's own gateway must allow the actor
    `store.repair.diagnostics`, `lifecycle.apply` and `memory.reveal`. The paths of the store, the
    log and the keys are rewritten to lie within DIR.

    No backend is opened, since the config may name a live one. If a person was erased since the
    backup, the command therefore exits 1 although DIR is made. Put the backends' data in place, and
    run `doctor --accept-store` there. If the command is killed, remove the `.DIR.*.part` folder
    that it left.
    """
    from phase_memory.cli.workspace import show_accepted
    from phase_memory.runtime.restore import restore

    with progress("Restoring"):
        envelope = restore(file, folder, log=log, archives=archives or (), keys=keys, actor=actor)
    data = envelope.data
    if as_json:
        print_json(envelope.to_dict())
    else:
        say(f"Restored {folder} from the backup of {data['taken_at']}.")
        say(f"Its log is verified up to event {data['events']:,}.")
        if log and data["accepted"]:
            show_accepted(data["accepted"])
        _note_missing(data["not_included"])
        note("note: it signs with the original's key, so go on with only one of the two")
    if data["backends"]:
        note(
            "warning: no backend was opened. Once they are in place, run `phase-memory doctor "
            "--accept-store` in the new workspace, to erase again what their data brings back"
        )
    if data["strays"]:
        note("note: the log has stray lines; run `phase-memory audit verify` in the new workspace")
    if log and data["later_events"]:
        note(
            f"warning: the key has signed {data['later_events']:,} more events than that log has, "
            "and erasures among them were NOT applied. Restore again with the newest log"
        )
    if not log:
        note(
            "warning: erasures since the backup were NOT applied, so what was erased may be back. "
            "To apply them, remove this folder and restore again with --log FOLDER, "
            "the folder of the newest audit log"
        )
    if data["accepted"] and not all(each["complete"] for each in data["accepted"]["erasures"]):
        raise SystemExit(1)


def _note_missing(things: Iterable[str]) -> None:
    for thing in things:
        note(f"note: not in the backup: {thing}")
