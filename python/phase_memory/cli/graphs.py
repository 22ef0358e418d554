"""The commands on a stored graph: `import`, `export`, `show`, `explain`, `events` and `mcp`."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from phase_memory import Runtime
from phase_memory.cli import options as o
from phase_memory.cli import terminal
from phase_memory.cli.changes import first_ids, show_pending
from phase_memory.cli.commands import Argument, Option
from phase_memory.cli.options import GraphId, Invocation, NodeId, Raw
from phase_memory.cli.recall import print_notices, totals
from phase_memory.cli.terminal import note, say
from phase_memory.config.file import CONFIG_NAME, find_config
from phase_memory.formats.json_text import dump_json
from phase_memory.model.errors import ConfigError, how_to_install

if TYPE_CHECKING:
    from phase_memory.integrations.mcp import MemoryTools


def import_graph(
    cli: Invocation,
    file: o.File,
    graph: Annotated[
        str | None, Option("--graph", metavar="ID", help="Default: the file's own id.")
    ] = None,
    skip_invalid: Annotated[
        bool,
        Option("--skip-invalid", help="Leave out bad records, and what may refer to them."),
    ] = False,
) -> None:
    """Add a file's memories to a stored graph.

    A memory that is stored already is replaced, but keeps the restrictions that the new record does
    not mention. Write `"labels": []` to remove its labels. A record without a tenant gets the
    caller's, and one without an id gets a keyed digest. An edge without a tenant belongs to the
    tenant of its ends. An edge between two tenants shows only with --all-tenants. A field that
    [fields] maps is also stored under its usual name, so that it outlives the mapping.

    A new memory waits for a review if it has the id or the text of a deleted one, derives from one
    that is deleted or waiting, or would take the place of another memory's missing source.

    One bad or redacted record stops the whole import. With --skip-invalid it is left out, together
    with the records that it names and those that refer to a missing memory. Mend them and import
    the file again. Another tenant's record still stops the import, and so does a placeholder in a
    new memory; to load such a copy, give --all-tenants.

    A large import needs two to six times the size of its file in RAM.
    """
    runtime, source = cli.runtime, o.input_file(file)
    with terminal.progress("Importing"):
        envelope = runtime.import_graph(source, graph, skip_invalid=skip_invalid, **cli.caller)

    def for_people(data: dict[str, Any]) -> None:
        counts = {
            "updated": data["updated"],
            "unchanged": data["unchanged"],
            "edges added": data["edges_added"],
            "values scrubbed": sum(data["scrubbed"].values()),
            "pending": len(data["pending"]),
            "lines skipped": data.get("skipped"),
        }
        parts = [f"{count:,} {what}" for what, count in counts.items() if count]
        say(", ".join([f"Graph {data['graph_id']}: {data['added']:,} added", *parts]) + ".")
        show_pending(cli, envelope)
        terminal.note_diagnostics(each for each in envelope.diagnostics if "action_id" not in each)

    cli.show(envelope, for_people)


def export(
    cli: Invocation,
    graph: GraphId,
    output: Annotated[
        str | None, Option("--output", "-o", help="Default: standard output.")
    ] = None,
    raw: Raw = False,
) -> None:
    """Write a stored graph as JSONL, as the policy allows.

    Allowed memories are scrubbed, and withheld ones become redacted records. To move a graph to
    another workspace, export it with --raw and import it with --all-tenants and no [fields].
    Restrictions and lineage come along, but history, reviews and the digests of deleted texts do
    not.

    A memory that waits for its deletion is exported as archived, and an import asks for the
    deletion again. A restriction that waits for a review is written into the memory's
    `derived_from` and `source_classes`; edit those to lift it.

    A backend's export can be imported into a stored graph too. There, --raw refuses while an item
    cannot be read.
    """
    cli.check_output(output)
    piped = None if cli.as_json else terminal.output_stream()
    target = piped if output in (None, "-") else output
    envelope = cli.runtime.export_graph(graph, target, raw=raw, **cli.caller)

    def for_people(data: dict[str, Any]) -> None:
        note(totals(f"{data['allowed']:,} exported{' raw' if raw else ''}", data))
        if not data["allowed"] and not data["withheld"]:
            note("note: the graph has no memories in scope; check --graph and --tenant")
        print_notices(envelope)

    cli.show(envelope, for_people)


def show(
    cli: Invocation,
    node: NodeId,
    graph: GraphId,
    revision: Annotated[int | None, Option(min=1, help="An earlier version.")] = None,
    raw: Raw = False,
) -> None:
    """Show one stored memory, or its redacted record if it is withheld.

    A backend item's earlier revisions are kept for `revisions_expire_after`, under [writes]. After
    that they are never shown, and the next change to a backend, or `doctor`, removes them. A stored
    graph keeps a memory's revisions until the memory is deleted.
    """

    def for_people(data: dict[str, Any]) -> None:
        fields = data["node"].items()
        width = max(len(name) for name, _ in fields)
        for name, value in fields:
            say(
                f"{name:<{width}}  {value if isinstance(value, str) else dump_json(value).decode()}"
            )
        if data["allowed"]:
            states = (state.replace("_", " ") for state in data["inactive"])
            origin = data.get("origin")
            by = [f"last written by {origin['actor']} at {origin['at'][:19]}Z"] if origin else []
            note(", ".join([f"Revision {data['revision']}", *by, *states]) + ".")
        else:
            note("It is withheld; `phase-memory explain` says what would change that.")

    cli.show(
        cli.runtime.read_node(graph, node, revision=revision, raw=raw, **cli.caller), for_people
    )


def explain(cli: Invocation, node: NodeId, graph: GraphId) -> None:
    """Say whether a recall could select a memory.

    If it could not, this says what would change that.
    """

    def for_people(data: dict[str, Any]) -> None:
        if data["recallable"]:
            say(f"{data['node_id']} can be recalled, if it fits the budget.")
        else:
            say(f"{data['node_id']} is {'out of recall' if data['allowed'] else 'withheld'}:")
            terminal.print_table(("WHY", "TO CHANGE THAT"), data["remedies"].items())
        if data["scrubbed"]:
            say(f"Scrubbed from it: {', '.join(data['scrubbed'])}.")

    cli.show(cli.runtime.explain_node(graph, node, **cli.caller), for_people)


def events(
    cli: Invocation,
    graph: GraphId,
    node: Annotated[str | None, Argument(metavar="[NODE]", help="Only this memory's.")] = None,
) -> None:
    """List a graph's changes and deletion receipts, oldest first."""

    def row(event: dict[str, Any], data: dict[str, Any]) -> tuple[str, ...]:
        state = {None: "", True: ", erased", False: ", not yet erased"}[event.get("erased")]
        state = ", copies left" if event.get("kept") else state
        return (
            event["timestamp"][:19] + "Z",
            event["kind"] + state,
            event["actor"],
            ", ".join(event.get("reviewers", ())),
            first_ids(event["nodes"], data) if "nodes" in event else f"{event['count']:,} nodes",
        )

    def for_people(data: dict[str, Any]) -> None:
        if data["events"]:
            headings = ("WHEN", "WHAT", "BY", "APPROVED BY", "NODES")
            terminal.print_table(headings, (row(event, data) for event in data["events"]))
        else:
            say("There are no changes in scope; check --graph and --tenant.")

    cli.show(cli.runtime.read_events(graph, node, **cli.caller), for_people)


def mcp(
    graph: Annotated[str, Option("--graph", metavar="ID", help="A stored graph.")] = "memory",
    file: Annotated[
        Path | None,
        Option(
            "--import",
            envvar="MEMORY_FILE_PATH",
            help="The reference server's file. It is imported once for each graph and tenant.",
        ),
    ] = None,
    max_tokens: Annotated[int, Option(min=1, help="The most tokens that `recall` gives.")] = 2000,
    labels: Annotated[
        list[str] | None, Option("--write-label", help="Put this label on what is written.")
    ] = None,
    zone: Annotated[
        str | None, Option("--write-zone", help="The trust zone of what is written.")
    ] = None,
    untrusted: Annotated[
        bool,
        Option(
            "--untrusted",
            help="Treat every write and deletion as untrusted, for a model that reads the web.",
        ),
    ] = False,
    config: o.ConfigFile = None,
    actor: Annotated[
        str, Option(help="Who the model is, to the gateway and in the log.")
    ] = "agent:mcp",
    policy: o.PolicyFile = None,
    required: o.RequiredLabels = None,
    denied: o.DeniedLabels = None,
    tenant: o.Tenant = None,
) -> None:
    """Serve a stored graph to an MCP client.

    It takes the place of the reference memory server, and needs a workspace. Without --tenant, what
    the model writes is shared with every tenant. The policy options can only tighten the config's.

    A graph takes one --import for each tenant, so import a second file into another --graph. A
    missing file is only noted, so you can delete yours once it is imported.
    """
    if find_spec("mcp") is None:
        raise ConfigError(f"the MCP server needs an extra; {how_to_install('mcp')}")
    if (config := config or find_config()) is None:
        raise ConfigError(
            "the MCP server needs a workspace; make one with `phase-memory init DIR`, and pass "
            f"--config with the full path of DIR/{CONFIG_NAME}"
        )
    from phase_memory.integrations.mcp import MemoryTools
    from phase_memory.integrations.mcp.server import serve_stdio

    context = o.policy_context(policy, required, denied, tenant, False)
    fields = {name: value for name, value in (("labels", labels), ("trust_zone", zone)) if value}
    with Runtime.from_config(config) as runtime:
        _ = runtime.store  # a config without one stops start-up
        tools = MemoryTools(
            runtime,
            graph,
            policy_context=context,
            actor=actor,
            max_tokens=max_tokens,
            fields=fields,
            untrusted=untrusted,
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
