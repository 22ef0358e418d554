"""The SDK's own tool in place of our commands, for observe mode."""

import posixpath
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from anthropic.lib.tools import ToolError
from anthropic.tools.memory import BetaAbstractMemoryTool, BetaLocalFilesystemMemoryTool

from phase_memory import InvalidInput
from phase_memory.guard import Guard, Observation
from phase_memory.integrations.anthropic.commands import Commands, key_of
from phase_memory.integrations.markdown import MarkdownBackend
from phase_memory.ports import Item, Ref


class _BareTool(BetaLocalFilesystemMemoryTool):
    """On any folder. The SDK's own constructor would make one called `memories` in it."""

    def __init__(self, folder: Path) -> None:
        BetaAbstractMemoryTool.__init__(self)
        self.base_path, self.memory_root = folder.parent, folder


class Paths:
    """The attributes of the SDK's own tool, of which each tenant has one."""

    def __init__(self, backend: MarkdownBackend, guard: Guard) -> None:
        self._backend, self._guard = backend, guard

    @property
    def base_path(self) -> Path:
        return self._backend.path.parent

    @property
    def memory_root(self) -> Path:
        return _folder(self._backend, self._guard.scope.tenant if self._backend.tenants else None)


def _folder(backend: MarkdownBackend, tenant: str | None) -> Path:
    if not backend.tenants:
        return backend.path
    if not tenant:  # the whole folder would be every tenant's files
        raise ToolError("The memory failed, since it is not known whose it is. Tell the user.")
    try:
        return backend.folder_of(tenant)
    except InvalidInput:
        raise ToolError("The memory failed, since its tenant cannot name a folder.") from None


def observe(
    seen: Observation, backend: MarkdownBackend, work: Callable[..., str], *command: Any
) -> Any:
    """`work` is the method of `Commands` that enforcing would run."""
    name = "clear_all_memory" if work is Commands.clear else work.__name__
    tenant = seen.tenant if backend.tenants else None

    def bare() -> Any:
        return getattr(_BareTool(_folder(backend, tenant)), name)(*command)

    def enforce(guard: Guard) -> None:
        try:
            work(Commands(guard, backend), *command)
        except ToolError:
            seen.refuse("tool_error")

    def before(_: Observation) -> None:
        with suppress(ToolError):  # a path that the SDK's tool refuses too
            _note(seen, backend, tenant, name, *command)
        seen.rehearse(enforce)

    def after(_: Observation, __: str) -> None:
        if name in ("view", "str_replace"):
            seen.note(returned=_shown(backend, tenant, command[0].path))

    return seen.run(bare, before, after)


def _shown(backend: MarkdownBackend, tenant: str | None, path: str) -> list[Item]:
    """The SDK's tool also shows files that are no memories of ours, such as hidden ones."""
    ref, folder = Ref(_key(path), tenant), _folder(backend, tenant)
    if not (folder / ref.key).is_file():  # a folder's listing shows no text
        return []
    with suppress(InvalidInput):
        if found := backend.get([Ref(key_of(path), tenant)]):
            return found
    return [Item(ref, {"text": _BareTool(folder)._read(path)})]


def _note(
    seen: Observation, backend: MarkdownBackend, tenant: str | None, name: str, command: Any = None
) -> None:
    """Which files the command writes and removes."""
    key = _key(command.old_path if name == "rename" else command.path) if command else ""
    if name in ("create", "str_replace", "insert"):
        seen.note(written=[Ref(key, tenant)])
    if name in ("delete", "rename", "clear_all_memory"):
        gone = _files(_folder(backend, tenant), key)
        seen.note(removed=[Ref(each, tenant) for each in gone])
        if name == "rename":
            new = _key(command.new_path)
            seen.note(written=[Ref(new + each.removeprefix(key), tenant) for each in gone])


def _key(path: str) -> str:
    """As `key_of`, and also for a name that only the SDK's tool takes."""
    try:
        return key_of(path)
    except InvalidInput:
        return posixpath.normpath(path.removeprefix("/memories").lstrip("/"))


def _files(folder: Path, key: str) -> list[str]:
    """The keys of the file at `key`, or of those below it."""
    top = folder / key
    found = sorted(top.rglob("*")) if top.is_dir() and not top.is_symlink() else [top]
    return [each.relative_to(folder).as_posix() for each in found if each.is_file()]
