"""The options that commands share, and the runtime and policy context that they add up to."""

import sys
from pathlib import Path
from typing import Annotated, Any, BinaryIO

import typer

from phase_memory import Runtime
from phase_memory.cli.terminal import note
from phase_memory.config.file import CONFIG_NAME, find_config
from phase_memory.formats.json_text import parse_json
from phase_memory.formats.settings_file import parse_toml, read_small
from phase_memory.model.errors import ConfigError, InvalidInput
from phase_memory.policy.context import Policy, read_policy

File = Annotated[
    str, typer.Argument(metavar="FILE", help="A JSON graph, a JSON array or JSONL; - for a pipe.")
]
ConfigFile = Annotated[
    Path | None,
    typer.Option("--config", help=f"Default: PHASE_MEMORY_CONFIG, else the nearest {CONFIG_NAME}."),
]
Actor = Annotated[str | None, typer.Option("--actor", help="Who asks. Default: the login name.")]
PolicyFile = Annotated[
    list[Path] | None,
    typer.Option("--policy", metavar="FILE", help="A policy context, as JSON or as a .toml file."),
]
RequiredLabels = Annotated[
    list[str] | None,
    typer.Option("--require-label", metavar="LABEL", help="Withhold nodes without this label."),
]
DeniedLabels = Annotated[
    list[str] | None,
    typer.Option("--deny-label", metavar="LABEL", help="Withhold nodes with this label."),
]
Tenant = Annotated[
    str | None, typer.Option("--tenant", help="See this tenant's nodes beside the shared ones.")
]
AllTenants = Annotated[bool, typer.Option("--all-tenants", help="See every tenant's nodes.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]


def input_file(name: str) -> Path | BinaryIO:
    return sys.stdin.buffer if name == "-" else Path(name)


def open_runtime(config: Path | None) -> Runtime:
    if path := config or find_config():
        return Runtime.from_config(path)
    note(f"note: no {CONFIG_NAME} found, so no audit log is kept; `phase-memory init` makes one")
    return Runtime()


def open_workspace(config: Path | None) -> Runtime:
    """For commands on the store, which a runtime without a config would forget on exit."""
    if path := config or find_config():
        return Runtime.from_config(path)
    raise ConfigError(f"no {CONFIG_NAME} found, and so no store; `phase-memory init` makes one")


def policy_context(
    files: list[Path] | None,
    required_labels: list[str] | None,
    denied_labels: list[str] | None,
    tenant: str | None,
    all_tenants: bool,
) -> Policy:
    """The policy file with the options added to it."""
    file = files[0] if files else None
    # Keeping only the last, as is usual, would drop the first one's restrictions.
    if files and files[1:]:
        raise InvalidInput("--policy is given more than once; merge the files")
    policy = read_policy(_read_policy_file(file), str(file)) if file else {}
    for key, labels in (("required_labels", required_labels), ("denied_labels", denied_labels)):
        if labels and not all(map(str.strip, labels)):  # as from an unset shell variable
            raise InvalidInput("--require-label and --deny-label need a label that is not empty")
        if labels:
            policy[key] = [*policy.get(key, ()), *labels]
    if tenant is not None and policy.setdefault("tenant", tenant) != tenant:
        raise InvalidInput("differs from --tenant; keep one of the two", str(file), "tenant")
    if all_tenants:
        if "tenant" in policy:
            raise InvalidInput("--all-tenants cannot go with one tenant; keep one of the two")
        policy.setdefault("all_tenants", True)
    return policy


def _read_policy_file(path: Path) -> Any:
    parse = parse_toml if path.suffix.lower() == ".toml" else parse_json
    stated = parse(read_small(path), str(path))
    if stated is None or (parse is parse_toml and not stated):  # as from a failed download
        problem = "states nothing; for no restrictions, write {} in JSON or [policy] in TOML"
        raise InvalidInput(problem, str(path))
    # As in the config, the keys may stand under a heading.
    return stated["policy"] if isinstance(stated, dict) and [*stated] == ["policy"] else stated
