"""`keys rotate` and `keys salvage`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from phase_memory.cli import options as o
from phase_memory.cli.commands import Argument, Group, Option
from phase_memory.cli.terminal import note, print_json, print_table, progress, say
from phase_memory.config.file import load_config

app = Group(help="Rotate the workspace's keys, or go on without a lost one.")


@app.add()
def rotate(
    signing: Annotated[bool, Option("--signing", help="Only the log's key.")] = False,
    digest: Annotated[bool, Option("--digest", help="Only the digest key.")] = False,
    save: Annotated[
        Path | None,
        Option(metavar="DIR", help="Write the new keys here, to put them in variables."),
    ] = None,
    prepare: Annotated[
        bool, Option("--prepare", help="Save the new keys, and hand nothing over yet.")
    ] = False,
    config: o.ConfigFile = None,
    actor: o.Actor = None,
    as_json: o.AsJson = False,
) -> None:
    """Replace the signing key and the digest key.

    Nothing in the store or the log is rewritten. The actor needs `keys.rotate`. Each sink that
    signs a log gets a new key, and the command exits 1 if one cannot. A running process picks up a
    new signing key file at its next write, and a new digest key when it restarts.

    The digest key grows by 64 hex digits each time, because it keeps its old secrets. Never shorten
    it. Pseudonyms change unless `[writes] scrub` is on, so read a memory again before you edit it.

    The new public key is written to `signing.latest.pub`. The file `signing.pub` stays the log's
    first key, so after a leak, give your auditors the new one. Whoever gets the new digest key gets
    its old secrets too.

    Use --save for keys that are in variables or in a read-only folder. Keys that are already in DIR
    are used, so name a new folder for each rotation. A second log's key is saved as
    `signing-2.key`.

    If the command is killed, run it again. Do not delete a `signing.key.next` that it left, since
    the log may have been handed over to that key.
    """
    from phase_memory.runtime.rotation import Rotation, rotate_keys

    rotation = Rotation(signing or not digest, digest or not signing, save, prepare)
    envelope = rotate_keys(load_config(o.require_config(config)), rotation, actor=actor)
    if as_json:
        print_json(envelope.to_dict())
    else:
        for each in envelope.data["keys"]:
            say(_describe(each))
        if not save:
            note("note: back up the key files now, and keep the earlier copies for earlier backups")
        for diagnostic in envelope.diagnostics:
            note(f"note: {diagnostic['message']}")
    if any(each["code"] == "not_rotated" for each in envelope.diagnostics):
        raise SystemExit(1)


def _describe(key: Mapping[str, Any]) -> str:
    file, state = key["file"], key["state"]
    if state == "unchanged":
        return f"{file} is in force already. To rotate again, save to another folder."
    if key["key"] == "digest":
        if file:
            return f"Saved the next digest key as {file}. Put it in every host's [keys]."
        return "Rotated the digest key. Running processes use it once they are restarted."
    if state == "prepared":
        return (
            f"Saved the next signing key as {file}. Add it to every host's signing_key, after a "
            "space, and then run this again without --prepare."
        )
    done = f"Handed the {key['sink']} log over to the public key in {key['public_file']}."
    return f"{done} Only writers that have {file} can go on." if file else done


@app.add()
def salvage(
    folder: Annotated[Path, Argument(metavar="DIR", help="A new folder for the graphs.")],
    config: o.ConfigFile = None,
    actor: o.Actor = None,
    as_json: o.AsJson = False,
) -> None:
    """Export every stored graph without the digest key.

    The files are not scrubbed, and the actor needs `graph.export` and `memory.reveal`. A store that
    is behind its log is refused. A memory whose deletion waits stays out of recall. After the
    import that deletion is listed twice, and approving the later one settles both.

    The command exits 1 if there is something to redo before agents read. Label backends' items
    again from `backend-labels.json`. An item with a namespace is listed there only by its old
    digest, so you have to know which it was. Ask again for their deletions, for unfinished erasures
    and for other changes that were waiting. Review the trust zone `untrusted`, and resume none of
    the old runs.

    Profiles, origins, revisions and the digests of deleted texts are lost. The log still verifies,
    but `audit match` cannot check old recalls, and `audit trace` cannot find old events by a name.
    """
    from phase_memory.runtime.salvage import salvage

    loaded = load_config(o.require_config(config), with_keys=False)
    with progress("Exporting"):
        report = salvage(loaded, folder, actor=actor)
    if as_json:
        print_json(report)
    else:
        rows = [(each["graph"], f"{each['nodes']:,}", each["file"]) for each in report["graphs"]]
        print_table(("GRAPH", "NODES", "FILE"), rows, whole=True)
        for diagnostic in report["diagnostics"]:
            note(f"note: {diagnostic['message']}")
        note(
            "note: to go on, move the store aside, and run `phase-memory init`, then "
            "`doctor --accept-store`, then `import FILE --graph ID --all-tenants` for each file"
        )
    if not report["complete"]:
        raise SystemExit(1)
