"""A folder of Markdown files as a `MemoryBackend`."""

import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from phase_memory import ConfigError, InvalidInput, StoreError
from phase_memory.formats import folder as files
from phase_memory.formats import front_matter
from phase_memory.ports import Item, Page, Query, Ref, Traces

_NO_TENANT = "it is in no tenant's folder; move it, or set tenants = false if there are none"


class MarkdownBackend:
    """A folder of Markdown files. Each file is one memory, whatever its extension.

    - `path` is the folder, which must exist.
    - With `tenants` true, each subfolder is a tenant's, and a file outside them is withheld. With
      false, every caller may read every file that its front matter allows, and only a caller with
      no tenant may change one. If it is left out, it counts as true, but a file outside the
      subfolders stops start-up.

    A file's key is its path within the tenant's folder, and `derived_from` names other files by
    their keys. Its value has the keys of its front matter, and the body under `text`. Words stay as
    you typed them, so `007` and `no` are strings. Files may be UTF-8 or UTF-16. A listing reads all
    of the tenant's files, and there is no search by text.

    Each write is atomic, and leaves a UTF-8 file that only its owner can read. An unchanged file
    keeps its bytes. Changing the body keeps the front matter as it was, but changing the front
    matter drops its comments. A new name is refused if it differs from one beside it only in case.

    These files are withheld as `invalid`, and cannot be written:

    - a file whose front matter is broken, repeats a key, or has an alias or the key `text`;
    - a symbolic link, or a file with a second name through a hard link;
    - a file that is not text, is larger than 16 MiB, or cannot be opened;
    - a name that starts with a dot. `.git`, `.gitattributes`, `.gitignore`, `.gitkeep` and
      `.DS_Store` are skipped silently.

    A deletion also removes the folders that it leaves empty. Its receipt's `kept` always has
    `free disk blocks`. It has `git` if the file was in a repository, and `linked file` if it was a
    link.
    """

    name = "markdown"

    def __init__(self, path: Path, *, tenants: bool | None = None) -> None:
        self.path, self.tenants = Path(path).expanduser().absolute(), tenants is not False
        if not self.path.is_dir():
            raise ConfigError(f"there is no folder {self.path}; create it, or correct `path`")
        loose = (each for each in self.path.glob("[!.]*") if each.is_file())
        if tenants is None and any(loose):
            raise ConfigError(
                f"{self.path} has files that are in no tenant's subfolder; set tenants = false if "
                "every caller may read all of it, or tenants = true if each subfolder is a tenant's"
            )

    def get(self, refs: Sequence[Ref]) -> list[Item]:
        found = []
        for ref in refs:
            with self._opened(ref) as (names, folders):
                entry = files.status(names[-1], folders[-1]) if folders else None
                if entry and not stat.S_ISDIR(entry.st_mode):
                    found += self._read(names, folders[-1])
        return found

    def list_items(self, query: Query, cursor: None) -> Page:
        """What cannot be read is listed with its problem, so that nothing passes for absent."""
        only = query.tenant if self.tenants and not query.all_tenants else None
        if only:
            _check_tenant(only)
        with self._opened(None) as (_, [root]):
            found = (self._read(names, folder) for names, folder in files.walk(root, only))
            return Page([item for each in found for item in each])

    def beside(self, item: Item) -> dict[str, list[str]]:
        if item.problem:  # its text is the whole file
            return {}
        with self._opened(item.ref) as (names, folders), suppress(FileNotFoundError):
            data = files.read(names[-1], folders[-1]) if folders else b""
            return {"comments": front_matter.comments(front_matter.decode(data)[0])}
        return {}

    def put(self, items: Sequence[Item]) -> Sequence[str]:
        kept = self._kept(items)
        for ref, value, *_ in items:  # before any is written
            if ref.namespace or self.tenants != bool(ref.tenant):
                whose = "a tenant" if self.tenants else "no tenant"
                raise InvalidInput(f"in this folder a file has {whose}, and no namespace")
            files.check(self._names(ref))
            front_matter.encode(value, None)
        for ref, value, *_ in items:
            with self._opened(ref, create=True) as (names, folders):
                entry = files.status(names[-1], folders[-1]) if folders else None
                if not folders or (entry and stat.S_ISDIR(entry.st_mode)):
                    raise InvalidInput("is a folder, or leads through a file or link", field="path")
                old = None
                with suppress(InvalidInput):
                    old = entry and files.read(names[-1], folders[-1])
                if (data := front_matter.encode(value, old)) != old:
                    files.write(names[-1], folders[-1], data)
        return kept

    def delete(self, items: Sequence[Item]) -> Sequence[str]:
        kept = self._kept(items)
        for item in items:
            with self._opened(item.ref) as (names, folders):
                if folders:
                    files.remove(names, folders)
        return kept

    def purge(self, traces: Traces) -> Sequence[str]:
        """Mentions also stand in comments, in drafts, and in files that cannot be parsed."""
        with self._opened(None) as (_, [root]):
            for names, folder in files.walk(root):
                with suppress(InvalidInput, FileNotFoundError):  # the listing tells of these
                    data = files.read(names[-1], folder)
                    document, ending = front_matter.decode(data)
                    if (clean := traces.replace(document)) != document:
                        files.write(names[-1], folder, clean.replace("\n", ending).encode())
            has_folder = self.tenants and any(
                traces.is_subject(e.name) for e in self.path.iterdir()
            )
        has_git = any(self.path.glob("**/.git"))
        return [*self._kept([]), *["git"] * has_git, *["the tenant's folder"] * has_folder]

    def folder_of(self, tenant: str) -> Path:
        _check_tenant(tenant)
        return self.path / tenant

    def _names(self, ref: Ref) -> list[str]:
        if self.tenants and ref.tenant:
            _check_tenant(ref.tenant)
            return [ref.tenant, *ref.key.split("/")]
        # With no tenant, "alice/tea.md" must not lead into Alice's folder.
        return [ref.key] if self.tenants else ref.key.split("/")

    @contextmanager
    def _opened(
        self, ref: Ref | None, *, create: bool = False
    ) -> Iterator[tuple[files.Names, list[int]]]:
        """The names that lead to an item, and the open folders on the way."""
        names = self._names(ref) if ref else []
        try:
            with files.parents(self.path, names, create=create) as folders:
                yield names, folders
        except OSError as error:
            problem = f"the folder {self.path} cannot be used ({error.strerror})"
            raise StoreError(f"{problem}; check its path, its permissions and the disk") from None

    def _read(self, names: files.Names, folder: int) -> list[Item]:
        """Empty if the file has gone meanwhile."""
        shown = [os.fsencode(name).decode(errors="backslashreplace") for name in names]
        tenant = shown.pop(0) if self.tenants and len(names) > 1 else None
        ref, document = Ref("/".join(shown), tenant), ""
        try:
            files.check(names)
            data = files.read(names[-1], folder)
            if self.tenants and not tenant:
                raise InvalidInput(_NO_TENANT)
            document, _ = front_matter.decode(data)
            return [Item(ref, front_matter.parse(document))]
        except InvalidInput as error:
            return [Item(ref, {"text": document}, problem=str(error))]
        except FileNotFoundError:
            return []
        except OSError as error:
            return [Item(ref, {"text": ""}, problem=f"it cannot be opened ({error.strerror})")]

    def _kept(self, items: Sequence[Item]) -> list[str]:
        root = self.path.resolve()
        has_git, has_link = any((each / ".git").exists() for each in [root, *root.parents]), False
        for item in items:
            with self._opened(item.ref) as (names, folders):
                has_git = has_git or any(files.status(".git", each) for each in folders)
                entry = files.status(names[-1], folders[-1]) if folders else None
                has_link = has_link or bool(entry and files.is_link(entry))
        return ["free disk blocks", *["git"] * has_git, *["linked file"] * has_link]


def _check_tenant(tenant: str) -> None:
    try:
        files.check([tenant])
    except InvalidInput:
        remedy = "it must be printable, with no slash and no dot at its start"
        raise InvalidInput(f"cannot name a folder; {remedy}", field="tenant") from None
