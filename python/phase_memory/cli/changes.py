"""`profile`, `lifecycle` and `forget`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from phase_memory.cli.actions import print_actions, show_outcome
from phase_memory.cli.asking import AnyGraph, Asking, DryRun, GraphId, NodeId, asking
from phase_memory.cli.choosing import applicable, matching, only
from phase_memory.cli.terminal import note, note_diagnostics, print_table, say
from phase_memory.model.errors import InvalidInput

profile_app = typer.Typer(
    help="Lifecycle rules, budgets and what needs review.", no_args_is_help=True
)
lifecycle_app = typer.Typer(help="Plan and apply what the profile calls for.", no_args_is_help=True)

Marker = Annotated[
    str | None, typer.Option("--marker", help="Approve it yourself; needs [review] allow_marker.")
]


@profile_app.command("import")
@asking
def import_profile(
    ask: Asking,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A profile, as TOML or JSON.")],
    graph: AnyGraph = None,
    dry_run: DryRun = False,
) -> None:
    """Put a profile in force. One that weakens review is left pending."""
    show_outcome(ask, ask.runtime.import_profile(file, graph, dry_run=dry_run, **ask.caller))


@profile_app.command("plan")
@asking
def plan_profile(
    ask: Asking,
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="Default: the profile in force.")
    ] = None,
    graph: AnyGraph = None,
) -> None:
    """Say what a profile enforces, and which adapters it needs that the config lacks."""
    envelope = ask.runtime.plan_profile(file, graph, **ask.caller)

    def for_people(data: dict[str, Any]) -> None:
        profile = data["profile"]
        settings = profile["lifecycle"] | profile["budget"]
        rows = [(k, "no limit" if v is None else str(v).lower()) for k, v in settings.items()]
        rows += [("needs review", ", ".join(data["reviewed"]) or "nothing")]
        rows += [("needs none", ", ".join(data["unreviewed"]) or "nothing")]
        say(f"Profile {profile['id']}:")
        print_table(("SETTING", "VALUE"), rows)
        note_diagnostics(envelope.diagnostics)

    ask.show(envelope, for_people)


@lifecycle_app.command("plan")
@asking
def plan_lifecycle(ask: Asking, graph: GraphId) -> None:
    """List the actions that the profile calls for now. No memory is changed."""
    envelope = ask.runtime.plan_lifecycle(graph, **ask.caller)

    def for_people(data: dict[str, Any]) -> None:
        if data["actions"]:
            print_actions(data["actions"], data["status"])
        else:
            say("The profile calls for nothing in this scope.")
        if data["withheld"]:
            note(f"note: {data['withheld']:,} withheld nodes were left out of the plan")
        note_diagnostics(envelope.diagnostics)

    ask.show(envelope, for_people)


@lifecycle_app.command("apply")
@asking
def apply_lifecycle(
    ask: Asking,
    actions: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[ACTION]...", help="Default: all that are approved or need no review."
        ),
    ] = None,
    graph: AnyGraph = None,
    marker: Marker = None,
    dry_run: DryRun = False,
) -> None:
    """Apply actions, all or nothing."""
    if not actions and graph is None:
        raise InvalidInput("name the actions to apply, or their graph (--graph)")
    runtime, caller = ask.runtime, ask.caller
    filed = runtime.list_reviews(graph, settled=bool(actions), **caller).data
    chosen = [matching(name, filed["actions"]) for name in actions or ()]
    # Actions that need no review are in no ledger, so the plan is made again.
    planned: dict[str, Any] = {"actions": [], "status": {}}
    if graph is not None and not (actions and all(chosen)):
        planned = runtime.plan_lifecycle(graph, **caller).data
    known = list({each["id"]: each for each in filed["actions"] + planned["actions"]}.values())
    if actions:
        ready = [only(name, matching(name, known)) for name in actions]
    else:
        ready = applicable(known, filed["status"] | planned["status"], marked=marker is not None)
    outcome = runtime.apply_lifecycle(ready, approval_marker=marker, dry_run=dry_run, **caller)
    show_outcome(ask, outcome)
    if not actions and len(known) > len(ready):
        note(f"note: {len(known) - len(ready):,} more must wait; see `phase-memory review list`")


@asking
def forget(
    ask: Asking, node: NodeId, graph: GraphId, marker: Marker = None, dry_run: DryRun = False
) -> None:
    """Ask for a node, and all that derives from it, to be erased."""
    runtime, caller = ask.runtime, ask.caller
    envelope = runtime.request_delete(
        graph, node, approval_marker=marker, dry_run=dry_run, **caller
    )
    show_outcome(ask, envelope)
