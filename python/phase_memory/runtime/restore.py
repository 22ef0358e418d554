"""Making a new workspace from a backup, with the erasures of a newer log applied to it.

All of it happens in a hidden folder, which takes the workspace's name only once it is sound.
"""

import glob
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from phase_memory.audit import LogDamaged, Verified, verify_log
from phase_memory.audit.checkpoint import stated_size
from phase_memory.audit.query import entries
from phase_memory.config import relocating
from phase_memory.config.file import CONFIG_NAME, Config, load_config, variables_in
from phase_memory.config.plugins import load_factory
from phase_memory.config.workspace import ignore_private_files
from phase_memory.formats.backup_file import BackupReader, Manifest
from phase_memory.formats.output import (
    create_file,
    draft_beside,
    has_draft_name,
    make_folder,
    sync_folder,
)
from phase_memory.model.envelope import Envelope, Outcome
from phase_memory.model.errors import ConfigError, InvalidInput
from phase_memory.model.operations import MemoryOperation
from phase_memory.pipeline.events import Call
from phase_memory.ports import AuditLog
from phase_memory.runtime import Runtime


def restore(
    file: Path,
    folder: Path,
    *,
    log: Path | None = None,
    archives: Sequence[Path] = (),
    keys: Path | None = None,
    actor: str | None = None,
) -> Envelope:
    """`log` is the newest log's folder, and `archives` hold its archived segments.

    `keys` is a folder of key files, which count in place of any in the backup.
    """
    if os.path.lexists(folder):
        problem = "is there already, and a restore replaces nothing; name a new folder"
        raise InvalidInput(problem, str(folder))
    if not file.is_file():
        raise InvalidInput("is no file; give one that `phase-memory backup` wrote", str(file))
    if has_draft_name(file):  # it may look whole, although the log has no record of it
        problem = "is left over from a backup that did not finish; remove it, and give another"
        raise InvalidInput(problem, str(file))
    if archives and not log:
        raise InvalidInput("--archive goes with --log; give the newest log's folder too")
    with file.open("rb") as stream:
        backup = BackupReader(stream, str(file))
        manifest = backup.manifest
        key_files = _find_keys(manifest, keys)
        signed = _signed_so_far(key_files)  # before the log is read, which may still be growing
        with _draft_of(folder) as draft:
            backup.extract(draft)
            _place_keys(key_files, draft)
            stated = load_config(draft / CONFIG_NAME, expand=False)
            _check_variables(stated)
            verified = _verify(draft / manifest.log)
            if log:
                verified = _catch_up(draft / manifest.log, verified, backup.sha256, log, archives)
            final, meanwhile = relocating.relocate(stated, manifest)
            _replace(stated.path, meanwhile.encode())
            facts = {"sha256": backup.sha256, "with_log": log is not None}
            data = {
                "folder": str(folder),
                "taken_at": manifest.taken_at,
                "events": verified.sealed,
                "later_events": max(signed - verified.sealed, 0),
                "strays": len(verified.strays),
                "backends": manifest.backends,
                "not_included": manifest.not_included,
            }
            envelope = _accept(stated.path, manifest, facts, data, archives, actor)
            _replace(stated.path, final.encode())
            ignore_private_files(draft / ".gitignore", _private_files(manifest))
    return envelope


@contextmanager
def _draft_of(folder: Path) -> Iterator[Path]:
    if not folder.absolute().parent.is_dir():
        raise InvalidInput("is in no folder that exists; make that one first", str(folder))
    target = folder.resolve()
    draft = draft_beside(target)
    make_folder(draft)
    try:
        yield draft
        draft.rename(target)  # which fails if something was put there meanwhile
        sync_folder(target.parent)
    except ConfigError as error:
        raise ConfigError(str(error).replace(f"{draft}{os.sep}", "")) from error.__cause__
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _find_keys(manifest: Manifest, folder: Path | None) -> dict[str, Path]:
    """The files to copy from `folder`, by their names in the workspace."""
    if manifest.with_keys and not folder:
        return {}
    found: dict[str, Path] = {}
    missing = []
    for role, name in manifest.key_files.items():
        names = (name, Path(relocating.KEY_FILES[role]).name)
        if path := next((folder / n for n in names if folder and (folder / n).is_file()), None):
            found |= relocating.files_of_key(path, role)
        else:
            missing.append(f"the {role} key, {name}")
    if missing and folder:
        raise InvalidInput(f"lacks {', and '.join(missing)}; copy the keys into it", str(folder))
    if missing:
        raise InvalidInput(
            f"the backup was taken without the keys, and needs {', and '.join(missing)}. "
            "Name the folder that holds the workspace's keys with --keys FOLDER"
        )
    return found


def _signed_so_far(key_files: dict[str, Path]) -> int:
    """The size of the last checkpoint that lies beside the signing key; 0 if there is none."""
    if not (key := key_files.get(relocating.KEY_FILES["signing"])):
        return 0
    notes = key.parent.glob(f"{glob.escape(key.stem)}.*.checkpoint")
    return max((stated_size(note.read_bytes()) for note in notes), default=0)


def _place_keys(files: dict[str, Path], draft: Path) -> None:
    for name, path in files.items():
        _replace(draft / name, path.read_bytes())


def _replace(path: Path, content: bytes) -> None:
    make_folder(path.parent)
    path.unlink(missing_ok=True)
    create_file(path, content)


def _private_files(manifest: Manifest) -> list[bytes]:
    store = [f"/{manifest.store}*"] if manifest.store else []
    return [each.encode() for each in ("/keys/", f"/{manifest.log.rpartition('/')[0]}/", *store)]


def _check_variables(stated: Config) -> None:
    needed = variables_in(stated._replace(server={}))  # only the service reads its tokens
    if unset := [name for name in needed if not os.environ.get(name)]:
        raise ConfigError(
            f"the backup's config reads {', '.join(unset)} from the environment, and a backup "
            "does not hold their values; set them, and restore again"
        )


def _open_log(path: Path) -> closing[AuditLog]:
    sink: Any = load_factory("sinks", "jsonl")
    return closing(sink.open_log(path))


def _verify(path: Path) -> Verified:
    try:
        with _open_log(path) as log:
            return verify_log(log)
    except (LogDamaged, InvalidInput) as error:
        problem = error.problem if isinstance(error, InvalidInput) else error
        raise LogDamaged(f"the log in the backup is damaged: {problem}; use another") from None


def _catch_up(
    restored: Path, old: Verified, sha256: str, newer: Path, archives: Sequence[Path]
) -> Verified:
    """Put the newer log in the restored one's place, if it continues that and knows the backup."""
    source = newer / restored.name if newer.is_dir() else newer
    if source.name != restored.name or not Path(f"{source}.hashes").is_file():
        raise InvalidInput(f"holds no log {restored.name}; give the log's folder", str(newer))
    for folder in archives:
        if not folder.is_dir():
            raise InvalidInput("is no folder; give one that `audit archive` filled", str(folder))
    try:
        with _open_log(source) as log:
            archived = verify_log(log, old.key, old.checkpoint).archived
    except LogDamaged as error:
        problem = f"is not an intact log that continues the backup's ({error})"
        remedy = "give the newest log of the same workspace"
        raise InvalidInput(f"{problem}; {remedy}", str(newer)) from None
    sink: Any = load_factory("sinks", "jsonl")
    sink.catch_up(restored, source, archives)
    with _open_log(restored) as log:
        try:
            verified = verify_log(log, old.key, old.checkpoint)
        except LogDamaged as error:
            if archived <= old.archived:
                raise
            raise InvalidInput(
                f"events since the backup are in archived segments ({error}); "
                "name each folder that holds some with --archive DIR"
            ) from None
        # Checksums show only accidents. The signed log shows that nobody wrote new ones.
        found = (entry for entry in entries(log, [sha256]) if not entry.stray)
        if not any(entry.text("details", "backup", "sha256") == sha256 for entry in found):
            raise InvalidInput(
                "has no record of this backup, so the backup was edited, or the log was copied "
                "before the backup was finished; give the newest log, or another backup",
                str(newer),
            )
    return verified


def _accept(
    config: Path,
    manifest: Manifest,
    facts: dict[str, Any],
    data: dict[str, Any],
    archives: Sequence[Path],
    actor: str | None,
) -> Envelope:
    """Open the workspace, bring its store up to its log, and log that it was restored."""
    try:
        runtime = Runtime.from_config(config)
    except ConfigError as error:
        if "key" not in str(error):
            raise
        # The usual remedies would have the user change a folder that is about to be removed.
        problem = re.split(r"; |\. ", str(error))[0]
        raise ConfigError(
            f"{problem}. A restore needs the keys that go with the log, in --keys FOLDER: "
            "with --log the latest ones, and without it those from the time of the backup"
        ) from error.__cause__
    with runtime:
        accepted = None
        if manifest.store:
            accepted = runtime.accept_store(archives=archives, actor=actor).data
        outcome = Outcome(data | facts | {"accepted": accepted}, [], {"backup": facts})
        call = Call(MemoryOperation.STORE_REPAIR_DIAGNOSTICS, actor, None, None, raw=True)
        return runtime._pipeline.run(call, lambda _: outcome)
