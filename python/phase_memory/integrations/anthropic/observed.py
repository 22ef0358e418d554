"""The SDK's own tool in place of our commands, for observe mode."""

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
from phase_memory.ports import Item, Query, Ref


class _BareTool(BetaLocalFilesystemMemoryTool):
    """On any folder. The SDK's own constructor would make one called `memories` in it."""

    def __init__(self, folder: Path) -> None:
        BetaAbstractMemoryTool.__init__(self)
        self.base_path, self.memory_root = folder.parent, folder


def observe(
    seen: Observation, backend: MarkdownBackend, work: Callable[..., str], *command: Any
) -> Any:
    """`work` is the method of `Commands` that enforcing would run."""
    name = "clear_all_memory" if work is Commands.clear else work.__name__
    tenant = seen.tenant if backend.tenants else None

    def bare() -> Any:
        if not backend.tenants:
            return getattr(_BareTool(backend.path), name)(*command)
        if not tenant:  # the whole folder would be every tenant's files
            raise ToolError("The memory failed, since it is not known whose it is. Tell the user.")
        try:
            folder = backend.folder_of(tenant)
        except InvalidInput:
            raise ToolError("The memory failed, since its tenant cannot name a folder.") from None
        return getattr(_BareTool(folder), name)(*command)

    def enforce(guard: Guard) -> None:
        try:
            work(Commands(guard, backend), *command)
        except ToolError:
            seen.refuse("tool_error")

    def before(_: Observation) -> None:
        with suppress(ToolError, InvalidInput):  # a path that is no key of ours
            _note(seen, backend, tenant, name, *command)
        seen.rehearse(enforce)

    return seen.run(bare, before)


def _note(
    seen: Observation, backend: MarkdownBackend, tenant: str | None, name: str, command: Any = None
) -> None:
    """Which files the command shows, writes and removes. A folder's listing shows none."""
    key = key_of(command.old_path if name == "rename" else command.path) if command else ""
    found: list[Item] = backend.get([Ref(key, tenant)]) if key else []
    if name in ("view", "str_replace"):
        seen.note(returned=found)
    if name in ("create", "str_replace", "insert"):
        seen.note(written=[Ref(key, tenant)])
    if name in ("delete", "rename", "clear_all_memory"):
        listed = found or backend.list_items(Query(tenant), None).items
        own = [i.ref for i in listed if i.ref.tenant == tenant]
        gone = [ref for ref in own if not key or f"{ref.key}/".startswith(f"{key}/")]
        seen.note(removed=gone)
        if name == "rename":
            new = key_of(command.new_path)
            seen.note(written=[Ref(new + ref.key.removeprefix(key), tenant) for ref in gone])
