"""The two classes that the SDK's tool runners take. `Commands` does the work for both."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from anthropic.lib.tools import ToolError
from anthropic.tools.memory import BetaAbstractMemoryTool, BetaAsyncAbstractMemoryTool
from anthropic.types.beta import BetaCacheControlEphemeralParam

from phase_memory import ConfigError, PhaseMemoryError, Runtime
from phase_memory.guard import Actor, Context, for_model, run_in_thread
from phase_memory.integrations.anthropic.commands import Commands
from phase_memory.integrations.anthropic.observed import Paths, observe
from phase_memory.integrations.forwarding import Forwarding
from phase_memory.integrations.markdown import MarkdownBackend

_NO_TENANT = (
    "each tenant has a subfolder, so name one in the policy_context, or set tenants=False if "
    "there are none"
)


class _Governed(Forwarding):
    def __init__(
        self,
        runtime: Runtime,
        policy_context: Context = None,
        *,
        base_path: str | Path | None = None,
        tenants: bool | None = None,
        actor: Actor = "agent:anthropic",
        name: str = "anthropic",
        mode: str | None = None,
        cache_control: BetaCacheControlEphemeralParam | None = None,
    ) -> None:
        if not isinstance(runtime, Runtime):
            raise ConfigError("give a Runtime first, and the folder as base_path=")
        super().__init__(cache_control=cache_control)  # type: ignore[call-arg]
        self._backend = _open(runtime, name, base_path, tenants)
        caller: dict[str, Any] = {"policy_context": policy_context, "actor": actor}
        self._observer = observer = runtime.observe(self._backend, mode, **caller)
        self._guard = observer.guard if observer else runtime.govern(self._backend, **caller)
        if not callable(policy_context):
            self._commands()  # a missing tenant stops start-up
        self._bare = Paths(self._backend, self._guard) if observer else None

    def _commands(self) -> Commands:
        guard = self._guard.bind()
        if self._backend.tenants and not guard.scope.tenant:
            raise ConfigError(_NO_TENANT)
        return Commands(guard, self._backend)

    def _run(self, work: Callable[..., str], *arguments: Any) -> str:
        if self._observer:
            return str(observe(self._observer.call(), self._backend, work, *arguments))
        try:
            return work(self._commands(), *arguments)
        except PhaseMemoryError as error:
            raise ToolError(str(for_model(error))) from error


def _blocking(work: Callable[..., str]) -> Callable[..., str]:
    return lambda self, *command: str(self._run(work, *command))


def _awaited(work: Callable[..., str]) -> Callable[..., Any]:
    async def call(self: _Governed, *command: Any) -> str:
        return await run_in_thread(self._run, work, *command)

    return call


class GovernedMemoryTool(_Governed, BetaAbstractMemoryTool):
    """Takes the place of `BetaLocalFilesystemMemoryTool`.

    `policy_context`, `actor`, `name` and `mode` are described in `phase_memory.guard`. The files
    are in the folder of `[backends.NAME]`, or else in `base_path`/memories. `tenants` is as in
    `MarkdownBackend`.

    A change that waits or is refused reaches the model as an error result. The commands differ from
    the SDK's in these ways:

    - `view` gives the sizes of the scrubbed text, and shows front matter without its comments.
    - `create` refuses broken front matter and names that start with a dot. A path is taken even
      while its file is withheld, archived or waiting for deletion. If two callers create one path
      at the same moment, the later file wins.
    - `str_replace` and `insert` work on the scrubbed text, and keep the hidden values. Of two edits
      at the same moment, the later one is refused.
    - `delete` and `clear_all_memory` leave withheld files in place.
    - `rename` copies each readable file with its hidden values and restrictions, and then deletes
      the original. It drops comments in front matter. It does not update `derived_from` in other
      files, which are then withheld. A later rename of the same text waits, since it brings back
      deleted text.

    In observe mode, a command still fails if the context function does, unless `tenants` is false.
    `base_path` and `memory_root` cannot be set then, and `memory_root` is the tenant's subfolder. A
    command may read the folder more than once, and its counts add up those reads.
    """

    view = _blocking(Commands.view)
    create = _blocking(Commands.create)
    str_replace = _blocking(Commands.str_replace)
    insert = _blocking(Commands.insert)
    delete = _blocking(Commands.delete)
    rename = _blocking(Commands.rename)
    clear_all_memory = _blocking(Commands.clear)

    def apply_approved(
        self, policy_context: Context = None, *, actor: str | None = None
    ) -> dict[str, list[Any]]:
        """Carry out the approved actions in scope, as `Guard.apply_approved` does."""
        return self._guard.apply_approved(policy_context, actor=actor)


class AsyncGovernedMemoryTool(_Governed, BetaAsyncAbstractMemoryTool):
    """As `GovernedMemoryTool`, in place of `BetaAsyncLocalFilesystemMemoryTool`."""

    view = _awaited(Commands.view)
    create = _awaited(Commands.create)
    str_replace = _awaited(Commands.str_replace)
    insert = _awaited(Commands.insert)
    delete = _awaited(Commands.delete)
    rename = _awaited(Commands.rename)
    clear_all_memory = _awaited(Commands.clear)

    async def apply_approved(
        self, policy_context: Context = None, *, actor: str | None = None
    ) -> dict[str, list[Any]]:
        return await self._guard.aio.apply_approved(policy_context, actor=actor)


def _open(
    runtime: Runtime, name: str, base_path: str | Path | None, tenants: bool | None
) -> MarkdownBackend:
    path = Path(base_path or "memory", "memories").expanduser()
    if not runtime.backend_options(name, "markdown"):
        path.mkdir(0o700, parents=True, exist_ok=True)  # as the SDK's own tool does
        backend = MarkdownBackend(path, tenants=tenants)
        backend.name = name
        return backend
    configured = runtime.backend(name)
    assert isinstance(configured, MarkdownBackend)
    is_elsewhere = base_path is not None and path.resolve() != configured.path.resolve()
    if is_elsewhere or tenants not in (None, configured.tenants):
        keyword = "base_path" if is_elsewhere else "tenants"
        raise ConfigError(f"{keyword} disagrees with [backends.{name}]; leave it out")
    return configured
