"""A backup as a file: a plain tar archive whose last member, the manifest, lists all the others.

Nothing in the archive is trusted. Members are copied out by the manifest's checked names, so its
links, modes and owners are never used.
"""

import io
import os
import re
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import IO, Annotated, BinaryIO, Literal, cast

from pydantic import AfterValidator, BaseModel, ValidationError

from phase_memory.formats.output import inherit_owner, make_folder, sync_folder
from phase_memory.model.errors import InvalidInput

MANIFEST = "manifest.json"
_CHUNK_BYTES = 1 << 20
_LARGEST_MANIFEST = 64 << 20
_PLAIN_PART = re.compile(r"(?!~)[^\\:$\0-\x1f]*[^\\:$\0-\x1f. ]")


def is_plain(name: str) -> bool:
    """Whether it is a path that stays within its folder, on any system and in a config."""
    return all(map(_PLAIN_PART.fullmatch, name.split("/")))


def _plain(name: str) -> str:
    if not is_plain(name):
        raise ValueError("must be a relative path that stays within the workspace")
    return name


Name = Annotated[str, AfterValidator(_plain)]


class Checksum(BaseModel):
    size: int
    sha256: str


class Manifest(BaseModel):
    format: Literal["phase_memory.backup.v1"] = "phase_memory.backup.v1"
    release: str
    taken_at: str
    workspace: str
    """The folder that the config was in."""
    store: Name | None
    log: Name
    key_files: dict[Literal["digest", "signing"], Name]
    """What each key's file was called. A key that the config gives as a string has none."""
    with_keys: bool
    backends: list[str] = []
    not_included: list[str]
    files: dict[Name, Checksum] = {}
    checksum: str = ""
    """The SHA-256 of the manifest's own bytes, with this string empty."""

    def to_bytes(self) -> bytes:
        return self.model_dump_json(indent=1).encode() + b"\n"


class _Hashing:
    """Hashes what is read through it."""

    def __init__(self, source: IO[bytes]) -> None:
        self._source, self.hash = source, sha256()

    def read(self, size: int = -1) -> bytes:
        self.hash.update(data := self._source.read(size))
        return data


class BackupWriter:
    def __init__(self, stream: BinaryIO, seconds: int) -> None:
        self._tar = tarfile.TarFile(fileobj=stream, mode="w", copybufsize=_CHUNK_BYTES)
        self._seconds = seconds
        self._files: dict[str, Checksum] = {}

    def add(self, name: str, source: IO[bytes], size: int) -> None:
        if name in self._files or not is_plain(name):
            raise InvalidInput("cannot go into a backup under that name; rename it", name)
        member = tarfile.TarInfo(name)
        member.size, member.mode, member.mtime = size, 0o600, self._seconds
        self._tar.addfile(member, hashing := _Hashing(source))
        self._files[name] = Checksum(size=size, sha256=hashing.hash.hexdigest())

    def finish(self, manifest: Manifest) -> str:
        """Returns the manifest's SHA-256, which stands for the whole backup."""
        manifest.files = dict(self._files)
        manifest.checksum = sha256(manifest.to_bytes()).hexdigest()
        content = manifest.to_bytes()
        self.add(MANIFEST, io.BytesIO(content), len(content))
        self._tar.close()
        return self._files[MANIFEST].sha256


class BackupReader:
    def __init__(self, stream: BinaryIO, name: str) -> None:
        self._name = name
        with self._reading():
            self._tar = tarfile.TarFile(fileobj=stream)
            members = self._tar.getmembers()
        self._members = {member.name: member for member in members}
        if MANIFEST not in self._members:
            raise self._damaged(f"it has no {MANIFEST}, so it is cut off or is another archive")
        if len(self._members) < len(members) or any(m.type != tarfile.REGTYPE for m in members):
            raise self._damaged("it holds a link, a folder or one name twice")
        with self._reading():
            content = self._open(MANIFEST).read(_LARGEST_MANIFEST)
        self.manifest = self._parse(content)
        checksum = self.manifest.checksum
        if sha256(content.replace(checksum.encode(), b"")).hexdigest() != checksum:
            raise self._damaged(f"{MANIFEST} does not have the checksum that it gives")
        self.sha256 = sha256(content).hexdigest()
        listed = {name: each.size for name, each in self.manifest.files.items()}
        has_store = self.manifest.store is None or self.manifest.store in listed
        if not has_store or listed != {m.name: m.size for m in members if m.name != MANIFEST}:
            raise self._damaged("its files are not those that its manifest lists")

    def extract(self, folder: Path) -> None:
        """Into a new folder, which the caller removes if this raises."""
        for name, checksum in self.manifest.files.items():
            with self._reading():
                hashing = _Hashing(self._open(name))
                write_new(folder / name, cast("IO[bytes]", hashing), checksum.size)
            if hashing.hash.hexdigest() != checksum.sha256:
                raise self._damaged(f"{name} does not have the checksum that the manifest gives")

    def _open(self, name: str) -> IO[bytes]:
        return cast("IO[bytes]", self._tar.extractfile(self._members[name]))

    def _parse(self, content: bytes) -> Manifest:
        try:
            return Manifest.model_validate_json(content)
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
        if first["loc"] == ("format",):
            raise InvalidInput("has a format of a later release; upgrade phase-memory", self._name)
        place = ".".join(map(str, first["loc"][:2]))
        raise self._damaged(f"{' '.join([MANIFEST, place]).strip()}: {first['msg']}")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (tarfile.TarError, ValueError, OverflowError):
            raise self._damaged("it is no tar archive, or is cut off or compressed") from None

    def _damaged(self, problem: str) -> InvalidInput:
        remedy = "give a whole file as `phase-memory backup` wrote it"
        return InvalidInput(f"is no sound backup: {problem}; {remedy}", self._name)


def write_new(path: Path, source: IO[bytes], size: int) -> None:
    """A private, durable file of the first `size` bytes. It follows no link, and replaces none."""
    make_folder(path.parent)
    with open(path, "xb", opener=partial(os.open, mode=0o600)) as target:
        inherit_owner(target.fileno(), path.parent)
        while size and (data := source.read(min(size, _CHUNK_BYTES))):
            size -= target.write(data)
        target.flush()
        os.fsync(target.fileno())
    sync_folder(path.parent)
