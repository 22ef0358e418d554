"""`import`, `export`, `show`, `explain` and `events`."""

from typing import Annotated, Any

import typer

from phase_memory.cli import options as o
from phase_memory.cli import terminal
from phase_memory.cli.actions import show_pending, some
from phase_memory.cli.asking import Asking, GraphId, NodeId, Raw, asking
from phase_memory.cli.recall import note_oddities, totals
from phase_memory.cli.terminal import note, say
from phase_memory.formats.json_text import dump_json
from phase_memory.model.errors import InvalidInput


@asking
def import_graph(
    ask: Asking,
    file: o.File,
    graph: Annotated[
        str | None, typer.Option("--graph", metavar="ID", help="Default: the file's own id.")
    ] = None,
    skip_invalid: Annotated[
        bool,
        typer.Option("--skip-invalid", help="Leave out bad records, and what may refer to them."),
    ] = False,
) -> None:
    """Add a file's memories to a stored graph. What needs a review is left pending."""
    with terminal.progress("Importing"):
        envelope = ask.runtime.import_graph(
            o.input_file(file), graph, skip_invalid=skip_invalid, **ask.caller
        )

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
        show_pending(ask, envelope)
        terminal.note_diagnostics(each for each in envelope.diagnostics if "action_id" not in each)

    ask.show(envelope, for_people)


@asking
def export(
    ask: Asking,
    graph: GraphId,
    output: Annotated[
        str | None, typer.Option("--output", "-o", help="Default: standard output.")
    ] = None,
    raw: Raw = False,
) -> None:
    """Write a stored graph as JSONL: scrubbed, with withheld nodes as redacted records."""
    if ask.as_json and output == "-":
        raise InvalidInput("--json and -o - would share standard output; write to a file")
    piped = None if ask.as_json else terminal.output_stream()
    target = piped if output in (None, "-") else output
    envelope = ask.runtime.export_graph(graph, target, raw=raw, **ask.caller)

    def for_people(data: dict[str, Any]) -> None:
        note(totals(f"{data['allowed']:,} exported{' raw' if raw else ''}", data))
        if not data["allowed"] and not data["withheld"]:
            note("note: the graph has no memories in scope; check --graph and --tenant")
        note_oddities(envelope)

    ask.show(envelope, for_people)


@asking
def show(
    ask: Asking,
    node: NodeId,
    graph: GraphId,
    revision: Annotated[int | None, typer.Option(min=1, help="An earlier version.")] = None,
    raw: Raw = False,
) -> None:
    """Show one stored node, or its redacted record if it is withheld."""

    def for_people(data: dict[str, Any]) -> None:
        fields = data["node"].items()
        width = max(len(name) for name, _ in fields)
        for name, value in fields:
            say(
                f"{name:<{width}}  {value if isinstance(value, str) else dump_json(value).decode()}"
            )
        if data["allowed"]:
            states = (state.replace("_", " ") for state in data["inactive"])
            note(", ".join([f"Revision {data['revision']}", *states]) + ".")
        else:
            note("It is withheld; `phase-memory explain` says what would change that.")

    ask.show(
        ask.runtime.read_node(graph, node, revision=revision, raw=raw, **ask.caller), for_people
    )


@asking
def explain(ask: Asking, node: NodeId, graph: GraphId) -> None:
    """Say whether a recall could select a node and, if not, what would change that."""

    def for_people(data: dict[str, Any]) -> None:
        if data["recallable"]:
            say(f"{data['node_id']} can be recalled, if it fits the budget.")
        else:
            say(f"{data['node_id']} is {'out of recall' if data['allowed'] else 'withheld'}:")
            terminal.print_table(("WHY", "TO CHANGE THAT"), data["remedies"].items())
        if data["scrubbed"]:
            say(f"Scrubbed from it: {', '.join(data['scrubbed'])}.")

    ask.show(ask.runtime.explain_node(graph, node, **ask.caller), for_people)


@asking
def events(
    ask: Asking,
    graph: GraphId,
    node: Annotated[str | None, typer.Argument(metavar="[NODE]", help="Only this node's.")] = None,
) -> None:
    """List a graph's changes, oldest first, with the receipts of its deletions."""

    def row(event: dict[str, Any]) -> tuple[str, ...]:
        state = {None: "", True: ", erased", False: ", not yet erased"}[event.get("erased")]
        state = ", copies left" if event.get("kept") else state
        return (
            event["timestamp"][:19] + "Z",
            event["kind"] + state,
            event["actor"],
            ", ".join(event.get("reviewers", ())),
            some(event["nodes"]) if "nodes" in event else f"{event['count']:,} nodes",
        )

    def for_people(data: dict[str, Any]) -> None:
        if data["events"]:
            headings = ("WHEN", "WHAT", "BY", "APPROVED BY", "NODES")
            terminal.print_table(headings, map(row, data["events"]))
        else:
            say("There are no changes in scope; check --graph and --tenant.")

    ask.show(ask.runtime.read_events(graph, node, **ask.caller), for_people)
