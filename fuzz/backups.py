"""Damaged backups. An input is a list of edits to the latest release's backup."""

import io
import sqlite3
import struct
import tarfile
from contextlib import closing
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from phase_memory import PhaseMemoryError
from phase_memory.runtime.restore import restore
from released.test_workspaces import CONFIGURED, write_keys

WHOLE = (CONFIGURED[-1] / "backup.tar").read_bytes()
with tarfile.open(fileobj=io.BytesIO(WHOLE)) as tar:
    MEMBERS = tar.getmembers()
EDIT = struct.Struct("BBHB")
"""The kind of edit, the member, a place within that, and a byte."""
KINDS = FLIP, SET, IN_HEADER, ZERO, INSERT, REMOVE, CUT = range(7)


def damage(data):
    file = bytearray(WHOLE)
    edits = data[: len(data) // EDIT.size * EDIT.size]
    for kind, number, place, byte in [*EDIT.iter_unpack(edits)][:4]:
        kind, member = kind % len(KINDS), MEMBERS[number % len(MEMBERS)]
        span = member.size + tarfile.BLOCKSIZE  # to reach the padding too
        at = member.offset_data + place * (1 + (span >> 16)) % span
        if kind == IN_HEADER:
            set_in_header(file, member.offset, place % tarfile.BLOCKSIZE, byte)
        elif kind == FLIP:
            file[at : at + 1] = bytes(old ^ 1 << byte % 8 for old in file[at : at + 1])
        elif kind == SET:
            file[at : at + 1] = [byte]
        elif kind == ZERO:
            file[at : at + 4 * byte] = bytes(4 * byte)
        elif kind == INSERT:
            file[at:at] = [byte]
        else:
            del file[at : at + 1 if kind == REMOVE else None]
    return bytes(file)


def set_in_header(file, start, place, byte):
    """With a checksum that fits, since few edits would get past that."""
    header = file[start : start + tarfile.BLOCKSIZE].ljust(tarfile.BLOCKSIZE, b"\0")
    header[place], header[148:156] = byte, b" " * 8
    header[148:155] = b"%06o\0" % sum(header)
    file[start : start + tarfile.BLOCKSIZE] = header


def restored(content):
    """All that a restore says and makes, but for its own new events. None if it refuses."""
    with TemporaryDirectory() as scratch:
        root = Path(scratch)
        (file := root / "backup.tar").write_bytes(content)
        keys, folder = write_keys(root / "keys"), root / "new"
        try:
            said = restore(file, folder, keys=keys, actor="ops").data
        except PhaseMemoryError:
            assert {*root.iterdir()} == {file, keys}, "a refused restore left something behind"
            return None
        paths = (each for each in folder.rglob("*") if each.is_file())
        files = {str(each.relative_to(folder)): each.read_bytes() for each in paths}
        with closing(sqlite3.connect(folder / "memory.db")) as database:
            rows = [*database.iterdump()]
        log = files["audit/events.jsonl"].splitlines()[: said["events"]]
        lasting = {name: None if is_rewritten(name) else each for name, each in files.items()}
        return said | {"folder": None}, rows, log, lasting


def is_rewritten(name):
    return name.startswith(("audit/", "memory.db")) or name.endswith(".checkpoint")


@cache
def expected():
    outcome = restored(WHOLE)
    assert outcome
    return outcome


def backup(data):
    """A restore refuses the file, or says and makes exactly what it does with the whole one."""
    assert restored(damage(data)) in (None, expected())


SEEDS = [EDIT.pack(kind, at, 100, 49) for kind in KINDS for at in (0, 1, len(MEMBERS) - 1)]
TARGETS = {"backup": (backup, SEEDS)}
