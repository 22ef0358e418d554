"""Where a log's signing key comes from. It is never kept in the folder that an auditor gets."""

import os
from pathlib import Path

from phase_memory.adapters.jsonl_sink import disk
from phase_memory.adapters.jsonl_sink.files import LogFiles
from phase_memory.adapters.jsonl_sink.signer import Signer
from phase_memory.audit import LogDamaged
from phase_memory.audit.key_file import SIGNING_KEY_FILE, create_signing_key, read_signing_key
from phase_memory.model.errors import ConfigError


def find_signer(files: LogFiles, named: Path | None, config_folder: Path | None) -> Signer:
    """A key is made only for a log that is new. Call it with the log locked."""

    def signer(path: Path) -> Signer:
        return Signer(files, read_signing_key(path), path.absolute())

    note = disk.read(files.checkpoint)
    if named:
        if named.resolve().is_relative_to(files.folder):
            raise ConfigError(
                f"{named} is inside the log's folder, which auditors get; "
                "give the log a folder of its own, or keep the key elsewhere"
            )
        if note is None:
            create_signing_key(named)
            if signer(named).has_signed():
                raise LogDamaged(
                    f"there is no log at {files.active}, but {named} has signed one. Restore that "
                    "log; or move the key and its .pub aside, and a new log starts with a new key"
                )
        return signer(named)
    usual = _usual_file(files, config_folder)
    if note is None:
        if usual.with_suffix(".pub").exists():  # its key may have been moved aside with a log
            create_signing_key(usual)
        if not usual.exists() or signer(usual).has_signed():  # `init` made it, for one log
            usual = usual.with_stem(f"{usual.stem}-{os.urandom(8).hex()}")
            create_signing_key(usual)
        return signer(usual)
    origin = note.partition(b"\n")[0]
    for path in sorted(usual.parent.glob(f"{usual.stem}*{usual.suffix}")):
        if b"+%s+" % origin in (disk.read(path) or b""):
            return signer(path)
    raise ConfigError(
        f"the key that signs {files.active} is not in {usual.parent}; "
        "restore it there, or name it with signing_key_file or signing_key"
    )


def _usual_file(files: LogFiles, config_folder: Path | None) -> Path:
    if config_folder:
        beside_config = (config_folder / SIGNING_KEY_FILE).resolve()
        if not beside_config.is_relative_to(files.folder):
            return beside_config
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    return Path(state) / "phase-memory" / SIGNING_KEY_FILE
