"""Rotating a workspace's digest key and the signing key of each of its logs.

A new key is on the disk before anything depends on it, and one write then puts it in force. So
wherever a rotation is stopped, each key is either the old one or the new one.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from phase_memory.audit import OptionalSink, RotatingSink, SigningKey
from phase_memory.audit.keys import read_signing_key
from phase_memory.config.file import Config, PluginTable, key_file, load_key
from phase_memory.digest import Key
from phase_memory.formats.output import create_file, create_key_folder, sync_folder
from phase_memory.model.envelope import Diagnostic, Envelope, Outcome
from phase_memory.model.errors import ConfigError, InvalidInput
from phase_memory.model.operations import MemoryOperation
from phase_memory.pipeline.events import Call
from phase_memory.ports import AuditSink, adapter_name
from phase_memory.runtime import Runtime

ROTATED, PREPARED, UNCHANGED = "rotated", "prepared", "unchanged"


class Rotation(NamedTuple):
    signing: bool = True
    digest: bool = True
    save: Path | None = None
    """A folder for the new keys, which then replace no file. One that is there already is used."""
    prepare: bool = False
    """Only save them, so that hosts can be given the next signing key before it takes over."""


def rotate_keys(
    config: Config,
    rotation: Rotation,
    *,
    policy_context: Mapping[str, Any] | None = None,
    actor: str | None = None,
) -> Envelope:
    """`data["keys"]` says what became of each key, in public keys and fingerprints."""
    if rotation.prepare and not rotation.save:
        raise InvalidInput("--prepare needs --save DIR, for the new keys")
    call = Call(
        MemoryOperation.KEYS_ROTATE,
        actor,
        None,
        policy_context,
        dry_run=rotation.prepare,
        announced=True,
    )
    with Runtime.from_config(_with_saved_keys(config, rotation.save)) as runtime:
        sinks = [each.sink if isinstance(each, OptionalSink) else each for each in runtime.sinks]
        return runtime._pipeline.run(call, lambda _: _rotate(config, sinks, rotation))


def _with_saved_keys(config: Config, folder: Path | None) -> Config:
    """A run that was stopped may have handed a log over to a key that no variable has yet."""
    saved = [read_signing_key(at).secret for at in folder.glob("signing*.key")] if folder else []

    def extended(table: PluginTable) -> PluginTable:
        if not isinstance(given := table.options.get("signing_key"), str):
            return table
        return table._replace(options=table.options | {"signing_key": " ".join([given, *saved])})

    sinks = [*map(extended, config.plugins["sinks"])]
    return config._replace(plugins=config.plugins | {"sinks": sinks})


def _rotate(config: Config, sinks: Sequence[AuditSink], rotation: Rotation) -> Outcome:
    signers = [each for each in sinks if rotation.signing and isinstance(each, RotatingSink)]
    if not (signers or rotation.digest):
        raise ConfigError("none of the config's sinks has a signing key that can be rotated")
    digest_has_no_file = rotation.digest and "digest_hex" in config.keys
    if rotation.save:
        _make_folder(rotation.save, sinks)
    elif digest_has_no_file or not all(each.key_file for each in signers):
        raise InvalidInput(
            "a key comes from a variable, which cannot be set from here; "
            "give --save DIR for the new keys, and then put them in the variables"
        )
    keys = [_rotate_digest_key(config, rotation)] if rotation.digest else []
    for number, sink in enumerate(signers, 1):
        name = "signing.key" if number == 1 else f"signing-{number}.key"
        keys.append(_rotate_signing_key(sink, name, rotation))
    left_out: list[Diagnostic] = [
        {"code": "not_rotated", "message": f"sink {adapter_name(each)!r} cannot change its key"}
        for each in sinks
        if rotation.signing and hasattr(each, "open_log") and not isinstance(each, RotatingSink)
    ]
    logged = [{name: each[name] for name in each if "file" not in name} for each in keys]
    return Outcome({"keys": keys}, left_out, {"rotation": logged})


def _make_folder(folder: Path, sinks: Sequence[AuditSink]) -> None:
    logs = (path for each in sinks if isinstance(path := getattr(each, "path", None), Path))
    if any(folder.resolve().is_relative_to(log.parent) for log in logs):
        raise InvalidInput("is in the log's folder, which auditors get; use another", str(folder))
    create_key_folder(folder)


def _rotate_digest_key(config: Config, rotation: Rotation) -> dict[str, Any]:
    def present() -> Key:
        return load_key(config.keys, config.path.parent, create=False)

    in_force = key_file(config.keys, config.path.parent).resolve()
    saved = rotation.save / "digest.key" if rotation.save else Path(f"{in_force}.next")
    create_file(saved, f"{present().rotated().hex()}\n".encode())
    # In this order, two rotations at once cannot drop a key that one of them has put in force.
    new, old = load_key({"digest_file": str(saved)}, Path()), present()
    if old.history not in (new.history, new.history[1:]):
        raise InvalidInput("does not follow the digest key in force; move it aside", str(saved))
    if not rotation.save:
        with suppress(FileNotFoundError):  # the other of two rotations has done it
            saved.replace(in_force)
        sync_folder(in_force.parent)
    return {
        "key": "digest",
        "state": UNCHANGED if new == old else PREPARED if rotation.save else ROTATED,
        "old": old.current.fingerprint,
        "new": new.current.fingerprint,
        "file": rotation.save and str(saved),
    }


def _rotate_signing_key(sink: RotatingSink, name: str, rotation: Rotation) -> dict[str, Any]:
    old = sink.current_key()
    new, saved = SigningKey.generate(old.public.name), rotation.save and rotation.save / name
    if saved:
        create_file(saved, f"{new.secret}\n".encode())
        new = read_signing_key(saved)
    state = UNCHANGED if new.public == old.public else PREPARED if rotation.prepare else ROTATED
    if state == ROTATED:
        sink.hand_over(new, keep=not saved)
    # The first key's `.pub` stays, since only it verifies what was signed before the hand-over.
    public = Path(saved or sink.key_file or name).resolve().with_suffix(".latest.pub")
    public.unlink(missing_ok=True)
    create_file(public, f"{new.public}\n".encode())
    return {
        "key": "signing",
        "sink": adapter_name(sink),
        "state": state,
        "old": str(old.public),
        "new": str(new.public),
        "file": saved and str(saved),
        "public_file": str(public),
    }
