"""`review list`, `show`, `approve` and `reject`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import click

from phase_memory.cli import terminal
from phase_memory.cli.changes import apply_all, summary, without_overlaps
from phase_memory.cli.commands import Argument, Group, Option
from phase_memory.cli.options import AnyGraph, Invocation, Raw
from phase_memory.cli.terminal import note, say
from phase_memory.model.envelope import Envelope
from phase_memory.model.errors import Denied, InvalidInput
from phase_memory.model.review import ERASE_SUBJECT, age
from phase_memory.policy.review import explain, short

if TYPE_CHECKING:
    from phase_memory.policy.review_records import SigningKey

app = Group(help="See, approve and reject pending actions.")

_PAGE, _LONGEST_TEXT = 50, 80
_ACTION_HELP = "An action's id, or its first four or more digits."
ActionId = Annotated[str | None, Argument(metavar="[ACTION]", help=_ACTION_HELP)]
All = Annotated[bool, Option("--all", help="Every pending action in scope.")]
Reason = Annotated[str, Option("--reason", help="Kept with the review, and not in the log.")]
KeyFile = Annotated[Path | None, Option("--key", help="Sign with this OpenSSH Ed25519 key.")]


@app.add("list")
def list_reviews(
    cli: Invocation,
    graph: AnyGraph = None,
    settled: Annotated[bool, Option("--settled", help="Also the closed ones.")] = False,
    kind: Annotated[str | None, Option(help="Only this kind, such as delete.")] = None,
    requester: Annotated[str | None, Option(help="Only what this actor asked for.")] = None,
    limit: Annotated[
        int | None, Option(min=1, help=f"The oldest N. Default: {_PAGE}; --json: all.")
    ] = None,
    after: Annotated[str | None, Option(metavar="ACTION", help="Start after this.")] = None,
) -> None:
    """List the open actions, oldest first. They wait for a review, or to be applied."""

    def for_people(data: dict[str, Any]) -> None:
        if data["actions"]:
            headings = ("ACTION", "STATUS", "AGE", "ASKED BY", "WHAT", "TEXT")
            terminal.print_table(headings, (_row(action, data) for action in data["actions"]))
        elif kind or requester or after:
            say("No action matches.")
        else:
            say(f"Nothing is pending{'' if cli.scope else '; --all-tenants shows tenants too'}.")
        if data["next"]:
            say(f"There are more; add --after {short(data['next'])} for the next page.")

    listed = cli.runtime.list_reviews(
        graph,
        settled=settled,
        kind=kind,
        requester=requester,
        limit=limit or (None if cli.as_json else _PAGE),
        after=after,
        changes=not cli.as_json,
        **cli.caller,
    )
    cli.show(listed, for_people)


def _row(action: dict[str, Any], data: dict[str, Any]) -> list[str]:
    case = data["cases"][action["id"]]
    texts = (str((each["after"] or each["before"]).get("text", "")) for each in case["changes"])
    text = " ".join(next(texts, "").split())
    return [
        short(action["id"]),
        case["status"],
        age(case["requested_at"]),
        ", ".join(case["requesters"]) or "the lifecycle",
        summary(action, data),
        text if len(text) <= _LONGEST_TEXT else f"{text[: _LONGEST_TEXT - 1]}…",
    ]


@app.add()
def show(
    cli: Invocation,
    action: Annotated[str, Argument(metavar="ACTION", help=_ACTION_HELP)],
    raw: Raw = False,
) -> None:
    """Show exactly what an action would change, as a diff."""

    def for_people(data: dict[str, Any]) -> None:
        say(data["action"]["id"])
        say(f"What:    {summary(data['action'], data)}")
        say(f"Status:  {data['status']}")
        say(f"Asked:   {data['requested_at'][:19]}Z by {', '.join(data['requesters']) or 'no one'}")
        origin = data["origin"] or {}
        if "run" in origin:
            say(f"Run:     {origin['run']}")
        for source in origin.get("sources", ()):
            say(f"Source:  {source}")
        if data["reasons"]:
            say(f"Why:     {explain(data['reasons'])}")
        for review in data["reviews"]:
            verdict = "approved" if review["approved"] else "rejected"
            say(f"Review:  {verdict} by {review['reviewer']}. {review['reason']}".rstrip())
        for line in data["diff"]:
            if line.startswith(("--- ", "=== ")):
                say()
            say(line)
        # The first change of an erasure is the person, and the others are their memories.
        if (
            data["action"]["kind"] == ERASE_SUBJECT
            and len(data["changes"]) == 1
            and not data["gaps"]
        ):
            note("note: no memory of this tenant was found; check its name")
        if data["status"] == "stale":
            note(
                "note: its nodes have changed since; reject it, and ask again if it is still wanted"
            )
        for gap in data["gaps"]:
            note(f"note: {gap}")
        if not data["exact"]:
            note("note: parts are scrubbed or withheld, and may differ; --raw shows them")

    cli.show(cli.runtime.show_review(action, raw=raw, **cli.caller), for_people)


@app.add()
def approve(
    cli: Invocation,
    action: ActionId = None,
    every: All = False,
    graph: AnyGraph = None,
    reason: Reason = "",
    obligations: Annotated[
        list[str] | None, Option("--obligation", help="Passed on to whoever applies it.")
    ] = None,
    key: KeyFile = None,
    apply: Annotated[bool, Option("--apply", help="Then apply it.")] = False,
) -> None:
    """Approve an action on its present content, for one use.

    An action whose memories have changed since it was requested is stale. Reject it, and ask again.
    With --all and --json, and without --apply, the output is a list of envelopes.
    """
    verdict = {"approved": True, "reason": reason, "obligations": obligations or ()}
    chosen = _chosen(cli, action, every, graph, ("pending",))
    recorded = _record(cli, chosen, key, verdict)
    if not apply:
        _print_json(cli, recorded, every)
        return
    approved = [each.data["actions"][0] for each in recorded]
    if every:
        approved = _chosen(cli, None, every, graph, ("approved",))
    apply_all(cli, together := without_overlaps(approved))
    if left := len(approved) - len(together):
        note(f"note: {left:,} not applied, as they overlap others; run this again")


@app.add()
def reject(
    cli: Invocation,
    action: ActionId = None,
    every: All = False,
    graph: AnyGraph = None,
    reason: Reason = "",
    key: KeyFile = None,
) -> None:
    """Reject an action. Nodes that waited for their deletion come back into recall."""
    chosen = _chosen(cli, action, every, graph, ("pending", "approved", "stale", "rejected"))
    _print_json(cli, _record(cli, chosen, key, {"approved": False, "reason": reason}), every)


def _chosen(
    cli: Invocation, action: str | None, every: bool, graph: str | None, statuses: tuple[str, ...]
) -> list[Any]:
    if (action is not None) == every:
        raise InvalidInput("name one action, or give --all")
    if action is not None:
        return [action]
    listed = cli.runtime.list_reviews(graph, **cli.caller).data
    return [each for each in listed["actions"] if listed["status"][each["id"]] in statuses]


def _record(
    cli: Invocation, actions: list[Any], key: Path | None, verdict: dict[str, Any]
) -> list[Envelope]:
    """One refusal, as of the reviewer's own request, does not stop the others."""
    signing_key = _load_key(key) if key else None
    options: dict[str, Any] = {"signing_key": signing_key, **verdict, **cli.caller}
    recorded, refusals = [], []
    for action in actions:
        try:
            recorded.append(cli.runtime.record_review(action, **options))
        except Denied as refusal:
            refusals.append(refusal)
            continue
        if not cli.as_json:
            (reviewed,) = recorded[-1].data["actions"]
            verb = "Approved" if verdict["approved"] else "Rejected"
            say(f"{verb} {short(reviewed['id'])}: {summary(reviewed, recorded[-1].data)}.")
    if refusals and not recorded:
        raise refusals[0]
    for each in refusals:
        note(f"note: one was left out, {each}")
    if not actions:
        note("note: nothing is pending in this scope")
    return recorded


def _print_json(cli: Invocation, recorded: list[Envelope], every: bool) -> None:
    if cli.as_json:
        envelopes = [each.to_dict() for each in recorded]
        terminal.print_json(envelopes if every else envelopes[0])


def _load_key(path: Path) -> "SigningKey":
    from phase_memory.policy.review_records import PassphraseNeeded, load_signing_key

    try:
        return load_signing_key(path)
    except PassphraseNeeded:
        return load_signing_key(path, click.prompt("Passphrase", hide_input=True, err=True))
