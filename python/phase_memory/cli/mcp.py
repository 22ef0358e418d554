"""`mcp`: the memory server, on standard input and output."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from phase_memory.cli import options as o
from phase_memory.cli.asking import GraphId
from phase_memory.cli.terminal import note
from phase_memory.config.file import CONFIG_NAME, find_config
from phase_memory.model.errors import ConfigError

if TYPE_CHECKING:
    from phase_memory.integrations.mcp import MemoryTools


def mcp(
    graph: GraphId = "memory",
    file: Annotated[
        Path | None,
        typer.Option(
            "--import",
            envvar="MEMORY_FILE_PATH",
            help="The reference server's file, to take in once.",
        ),
    ] = None,
    max_tokens: Annotated[int, typer.Option(min=1, help="The most that `recall` gives.")] = 2000,
    labels: Annotated[
        list[str] | None, typer.Option("--write-label", help="Put this label on what is written.")
    ] = None,
    zone: Annotated[
        str | None, typer.Option("--write-zone", help="The trust zone of what is written.")
    ] = None,
    config: o.ConfigFile = None,
    actor: Annotated[
        str, typer.Option(help="Who the model is, to the gateway and in the log.")
    ] = "agent:mcp",
    policy: o.PolicyFile = None,
    required: o.RequiredLabels = None,
    denied: o.DeniedLabels = None,
    tenant: o.Tenant = None,
) -> None:
    """Serve a stored graph to an MCP client, in place of the reference memory server."""
    if find_spec("mcp") is None:
        raise ConfigError("the MCP server needs an extra: in a clone, pip install '.[mcp]'")
    if (config := config or find_config()) is None:
        raise ConfigError(
            "the MCP server needs a workspace; make one with `phase-memory init DIR`, and pass "
            f"--config with the full path of DIR/{CONFIG_NAME}"
        )
    from phase_memory.integrations.mcp import MemoryTools
    from phase_memory.integrations.mcp.server import serve_stdio

    context = o.policy_context(policy, required, denied, tenant, False)
    fields = {name: value for name, value in (("labels", labels), ("trust_zone", zone)) if value}
    with o.open_workspace(config) as runtime:
        _ = runtime.store  # a config without one stops start-up
        tools = MemoryTools(
            runtime,
            graph,
            policy_context=context,
            actor=actor,
            max_tokens=max_tokens,
            fields=fields,
        )
        if file:
            _import(tools, file.expanduser())
        serve_stdio(tools)


def _import(tools: "MemoryTools", file: Path) -> None:
    # The client's settings may well outlive the file, which holds everything unscrubbed.
    if not file.exists() or (envelope := tools.import_file(file)) is None:
        note(f"note: {file.absolute()} is missing or has no memories, so nothing is imported")
    elif envelope.data["repeated"]:
        note(f"note: this graph has had its import, so {file} is left out")
    else:
        waiting = "; more wait in `review list`" if envelope.data["pending"] else ""
        note(f"note: imported {envelope.data['added']:,} memories from {file}{waiting}")
