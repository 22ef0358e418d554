"""The options that commands share, declared once."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from phase_memory import Runtime
from phase_memory.cli import options as o
from phase_memory.cli import terminal
from phase_memory.model.envelope import Envelope
from phase_memory.runtime.call import Caller

GraphId = Annotated[str, typer.Option("--graph", metavar="ID", help="The stored graph.")]
AnyGraph = Annotated[str | None, typer.Option("--graph", metavar="ID", help="Only this graph.")]
NodeId = Annotated[str, typer.Argument(metavar="NODE", help="The node's id.")]
Raw = Annotated[
    bool, typer.Option("--raw", help="Withhold and scrub nothing; needs memory.reveal.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Check everything, and change nothing.")]


class Shared(NamedTuple):
    config: Path | None
    caller: Caller
    has_policy: bool
    as_json: bool


class Asking(NamedTuple):
    runtime: Runtime
    caller: Caller
    as_json: bool

    def show(self, envelope: Envelope, for_people: Callable[[dict[str, Any]], None]) -> None:
        if self.as_json:
            terminal.print_json(envelope.to_dict())
        else:
            for_people(envelope.data)

    @property
    def scope(self) -> str:
        """The options that a command which follows on from this one needs as well."""
        from shlex import quote

        context = self.caller["policy_context"] or {}
        if "tenant" in context:
            return f" --tenant {quote(context['tenant'])}"
        return " --all-tenants" if context.get("all_tenants") else ""


def asking(command: Callable[..., None]) -> Callable[..., None]:
    """For a command on the store, whose first parameter is an `Asking`."""

    @wraps(command)
    def run(shared: Shared, **own: Any) -> None:
        with o.open_workspace(shared.config) as runtime:
            command(Asking(runtime, shared.caller, shared.as_json), **own)

    return with_options(run)


def with_options(command: Callable[..., None]) -> Callable[..., None]:
    """Puts the shared options in place of the command's first parameter, a `Shared`."""

    def run(
        *,
        config: o.ConfigFile = None,
        actor: o.Actor = None,
        policy: o.PolicyFile = None,
        required: o.RequiredLabels = None,
        denied: o.DeniedLabels = None,
        tenant: o.Tenant = None,
        all_tenants: o.AllTenants = False,
        as_json: o.AsJson = False,
        **own: Any,
    ) -> None:
        context = o.policy_context(policy, required, denied, tenant, all_tenants)
        caller = Caller(policy_context=context, actor=actor)
        command(Shared(config, caller, bool(context or policy), as_json), **own)

    shared = [*inspect.signature(run).parameters.values()][:-1]
    parameters = [*inspect.signature(command).parameters.values()][1:] + shared
    wraps(command)(run)
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return run
