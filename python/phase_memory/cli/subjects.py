"""`subject export`, `erase`, `certificate` and `verify`."""

from pathlib import Path
from typing import Annotated, Any

from phase_memory.audit import LogDamaged, verify_certificate
from phase_memory.cli import terminal
from phase_memory.cli.audit_options import Archives, OutputFile, read_key, read_text, save
from phase_memory.cli.changes import Marker, show_erasure, show_outcome
from phase_memory.cli.commands import Argument, Group, Option
from phase_memory.cli.options import AsJson, Invocation
from phase_memory.cli.terminal import note, say
from phase_memory.model.errors import ConfigError, InvalidInput, StoreError

app = Group(help="Export or erase one person, in every store.")

Person = Annotated[str, Argument(metavar="TENANT", help="The person's tenant.")]
MentionValues = Annotated[
    list[str] | None,
    Option("--mentions", metavar="VALUE", help="A name, address or number to look for in others'."),
]

_PLACES_SHOWN = 20


@app.add()
def export(
    cli: Invocation,
    person: Person,
    output: Annotated[
        str,
        Option("--output", "-o", metavar="FILE", help="JSONL, or the page if it is .html."),
    ],
    mentions: MentionValues = None,
    html: Annotated[Path | None, Option(metavar="FILE", help="Also write the page.")] = None,
    archives: Archives = None,
) -> None:
    """Write all that is kept of a person, unscrubbed.

    The actor needs `subject.export` and `memory.reveal`. Exits 1 if a store or the log could not be
    searched in full.

    Each line of the JSONL has a `type`. The first is `export`, with the `stores`, the `counts`,
    whether it is `complete` and what was `unreached`. A `memory` has its `text`, `record`,
    `restrictions` and `origin`, and how often the log shows that it was `recalled`. That count
    misses reads that bypassed phase-memory. The other types are `revision`, `pending` (a write that
    waits or was rejected), `relation` (an edge) and `mention` (the graph and id of someone else's
    memory).
    """
    cli.check_output(output)
    is_page = output.lower().endswith((".html", ".htm"))
    if html and (is_page or html.resolve() == Path(output).resolve()):
        raise InvalidInput("with --html, -o is for the JSONL; name another file for it")
    lines = None if is_page else terminal.output_stream() if output == "-" else output
    envelope = cli.runtime.export_subject(
        person,
        lines,
        mentions=mentions or (),
        html=output if is_page else html,
        archives=archives or (),
        **cli.caller,
    )

    def for_people(data: dict[str, Any]) -> None:
        counts = [f"{kind} {number:,}" for kind, number in data["counts"].items() if number]
        note(f"Searched {', '.join(data['stores']) or 'no store'}.")
        note(f"Records exported: {', '.join(counts) or 'none; check the name of the tenant'}.")
        for each in data["mentions"][:_PLACES_SHOWN]:
            whose = f"of tenant {each['tenant']}" if each["tenant"] else "(shared)"
            note(f"Mentioned in {each['graph']}: {each['in']} {each['id']} {whose}.")
        if more := len(data["mentions"][_PLACES_SHOWN:]):
            note(f"And in {more:,} more; --json lists them all.")

    cli.show(envelope, for_people)
    for each in envelope.data["unreached"]:
        note(f"note: {each['store']} was not searched in full: {each['reason']}")
    if not envelope.data["complete"]:
        raise StoreError("the export is incomplete, and says so; mend the above, and run it again")


@app.add()
def erase(
    cli: Invocation,
    person: Person,
    mentions: MentionValues = None,
    case: Annotated[
        str | None, Option(metavar="REFERENCE", help="Your ticket, for the certificate.")
    ] = None,
    without: Annotated[
        list[str] | None,
        Option(metavar="BACKEND", help="Leave out one that can never be reached."),
    ] = None,
    marker: Marker = None,
) -> None:
    """Ask to erase a person from every store.

    Their memories leave recall at once, and come back if the request is rejected. The actor needs
    `subject.erase`, and the right to delete each memory. The tenant can store new memories
    afterwards. Our store holds the tenant's name and the mentions in plain text until the erasure
    ends, and only their keyed digests after that.

    A mention needs at least 3 letters, 5 digits, or 2 Chinese or Japanese characters. Give a phone
    number with its `+`, or as it is dialled within its country. Mentions are found in every key and
    value of a record. One in an id or a file name is replaced by a made-up name. One in a label is
    replaced too, and that memory is then withheld, since the label may have denied it. A waiting
    write that had a mention needs a new approval.
    """
    cli.default_to_all_tenants()
    envelope = cli.runtime.erase_subject(
        person,
        mentions=mentions or (),
        case=case,
        without=without or (),
        approval_marker=marker,
        **cli.caller,
    )
    if not mentions:
        note("note: without --mentions, other people's memories are not searched")
    show_outcome(cli, envelope)


@app.add()
def certificate(
    cli: Invocation,
    action: Annotated[str, Argument(metavar="ACTION", help="The erasure's action.")],
    output: OutputFile = "-",
) -> None:
    """Write the signed certificate of an erasure.

    Exits 1 if the erasure is not complete.
    """
    envelope = cli.runtime.erasure_certificate(action, **cli.caller)
    if cli.as_json:
        terminal.print_json(envelope.to_dict())
    if (signed := envelope.data["certificate"]) is None:
        raise ConfigError(envelope.diagnostics[0]["message"])
    if not cli.as_json or output != "-":
        save(output, signed.encode())
    if not envelope.data["erasure"]["complete"]:
        raise StoreError("the certificate says that the erasure is not complete")


@app.add()
def verify(
    file: Annotated[str, Argument(metavar="FILE", help="A certificate; - for a pipe.")],
    key: Annotated[str, Option("--key", metavar="KEY", help="The log's public key, or its file.")],
    as_json: AsJson = False,
) -> None:
    """Check a certificate with the public key alone.

    A key from before a rotation works too. Exits 1 if the file was edited, if another key signed
    it, or if it says that the erasure is not complete.
    """
    public = read_key(key)
    assert public is not None
    try:
        stated = verify_certificate(read_text(file), public)
    except LogDamaged as damage:
        if as_json:
            terminal.print_json({"verified": False, "problem": str(damage)})
        raise LogDamaged(f"verification failed: {damage}") from None
    if as_json:
        terminal.print_json({"verified": True, "erasure": stated})
    else:
        say(f"Verified: {public.name} signed this on {stated['issued_at']}.")
        say(f"Case {stated['case'] or '(none)'}, approved by {', '.join(stated['reviewers'])}.")
        show_erasure(stated)
    if not stated["complete"]:
        raise SystemExit(1)
