"""The options that commands share, and the runtime and policy context that they add up to."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, BinaryIO, TypedDict

from phase_memory import Runtime
from phase_memory.cli import terminal
from phase_memory.cli.commands import Argument, Option, OptionGroup
from phase_memory.cli.terminal import note
from phase_memory.config.file import CONFIG_NAME, find_config
from phase_memory.formats.input import parse_toml, read_small
from phase_memory.formats.json_text import parse_json
from phase_memory.model.envelope import Envelope
from phase_memory.model.errors import ConfigError, InvalidInput
from phase_memory.policy.context import Policy, read_policy

_RUN_INIT = "`phase-memory init` makes one"

File = Annotated[
    str, Argument(metavar="FILE", help="A JSON graph, a JSON array or JSONL; - for a pipe.")
]
ConfigFile = Annotated[
    Path | None,
    Option("--config", help=f"Default: PHASE_MEMORY_CONFIG, else the nearest {CONFIG_NAME}."),
]
Actor = Annotated[str | None, Option("--actor", help="Who asks. Default: the login name.")]
PolicyFile = Annotated[
    list[Path] | None,
    Option("--policy", metavar="FILE", help="A policy context, as JSON or as a .toml file."),
]
RequiredLabels = Annotated[
    list[str] | None,
    Option("--require-label", metavar="LABEL", help="Withhold memories without LABEL. Repeatable."),
]
DeniedLabels = Annotated[
    list[str] | None,
    Option("--deny-label", metavar="LABEL", help="Withhold memories with LABEL. Repeatable."),
]
Tenant = Annotated[
    str | None, Option("--tenant", help="See this tenant's memories beside the shared ones.")
]
AllTenants = Annotated[bool, Option("--all-tenants", help="See every tenant's memories.")]
GraphId = Annotated[str, Option("--graph", metavar="ID", help="A stored graph or a backend.")]
AnyGraph = Annotated[str | None, Option("--graph", metavar="ID", help="Only this graph.")]
NodeId = Annotated[str, Argument(metavar="NODE", help="The memory's id.")]
Raw = Annotated[bool, Option("--raw", help="Withhold and scrub nothing; needs memory.reveal.")]
DryRun = Annotated[bool, Option("--dry-run", help="Check everything, and change nothing.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON, for programs.")]


def input_file(name: str) -> Path | BinaryIO:
    return sys.stdin.buffer if name == "-" else Path(name)


def open_input(source: Path | BinaryIO, name: str) -> AbstractContextManager[BinaryIO]:
    try:
        return source.open("rb") if isinstance(source, Path) else nullcontext(source)
    except OSError as error:
        raise InvalidInput(f"cannot be read ({error.strerror})", name) from None


def require_config(path: Path | None, remedy: str = _RUN_INIT) -> Path:
    if not (found := path or find_config()):
        raise ConfigError(f"no {CONFIG_NAME} found; {remedy}")
    return found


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


class Caller(TypedDict):
    """The keywords that a command passes to each operation."""

    policy_context: Policy
    actor: str | None


class Invocation(OptionGroup):
    """Most commands take these options, which go after the command's name. They say who runs it, on
    which workspace, and in what form they want the answer."""

    def __init__(
        self,
        config: ConfigFile = None,
        actor: Actor = None,
        policy: PolicyFile = None,
        required: RequiredLabels = None,
        denied: DeniedLabels = None,
        tenant: Tenant = None,
        all_tenants: AllTenants = False,
        as_json: AsJson = False,
    ) -> None:
        super().__init__()
        context = policy_context(policy, required, denied, tenant, all_tenants)
        self.config = config or find_config()
        self.caller = Caller(policy_context=context, actor=actor)
        self.has_policy = bool(context or policy or self.config)
        self.as_json = as_json

    @cached_property
    def runtime(self) -> Runtime:
        """For commands on the store, which a runtime without a config would forget on exit."""
        if not self.config:
            raise ConfigError(f"no {CONFIG_NAME} found, and so no store; {_RUN_INIT}")
        return self.enter_context(Runtime.from_config(self.config))

    def any_runtime(self) -> Runtime:
        """For commands on a file, which work without a config too."""
        if self.config:
            return self.runtime
        note(f"note: no {CONFIG_NAME} found, so no audit log is kept; {_RUN_INIT}")
        return self.enter_context(Runtime())

    def show(self, envelope: Envelope, for_people: Callable[[dict[str, Any]], None]) -> None:
        if self.as_json:
            terminal.print_json(envelope.to_dict())
        else:
            for_people(envelope.data)

    def default_to_all_tenants(self) -> None:
        if "tenant" not in (context := self.caller["policy_context"]):
            context.setdefault("all_tenants", True)

    def check_output(self, output: str | None) -> None:
        if self.as_json and output == "-":
            raise InvalidInput("--json and -o - would share standard output; write to a file")

    @property
    def scope(self) -> str:
        """The options that a command which follows on from this one needs as well."""
        from shlex import quote

        context = self.caller["policy_context"]
        if "tenant" in context:
            return f" --tenant {quote(context['tenant'])}"
        return " --all-tenants" if context.get("all_tenants") else ""
