"""The commands on a config: `init`, `doctor`, `plugins` and `policy diff`."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Annotated, Any

from phase_memory import Envelope, Runtime
from phase_memory.cli import options as o
from phase_memory.cli import terminal
from phase_memory.cli.commands import Argument, Group, Option
from phase_memory.cli.options import AnyGraph, Caller, Invocation
from phase_memory.cli.terminal import note, print_json, print_table, progress, say
from phase_memory.config.file import PluginTable, find_config, load_config
from phase_memory.config.plugins import PORTS, installed, options_of
from phase_memory.model.errors import ConfigError, InvalidInput, StoreError
from phase_memory.pipeline.events import login_name


def init(
    folder: Annotated[Path, Argument(metavar="[DIR]", help="Default: here.")] = Path(),
    actor: Annotated[
        str | None, Option(help="Who may do everything. Default: the login name.")
    ] = None,
    as_json: o.AsJson = False,
) -> None:
    """Write a commented config, keys and a .gitignore.

    No file is replaced. The config lets you do everything, and lets actors named `agent:*` recall,
    add, edit and ask for deletions.
    """
    from phase_memory.config.workspace import create_workspace

    written = create_workspace(folder, actor or login_name())
    if as_json:
        print_json({"folder": str(folder.absolute()), "written": written})
        return
    for name, is_new in written.items():
        say(f"{'wrote' if is_new else 'kept '} {folder / name}")


def doctor(
    graph: AnyGraph = None,
    config: o.ConfigFile = None,
    actor: o.Actor = None,
    policy: o.PolicyFile = None,
    tenant: o.Tenant = None,
    all_tenants: o.AllTenants = False,
    accept_store: Annotated[
        bool,
        Option(
            "--accept-store",
            help="Go on from a restored or empty store, with the log's erasures applied to it.",
        ),
    ] = False,
    archives: Annotated[
        list[Path] | None,
        Option("--archive", metavar="DIR", help="Archived segments, for --accept-store."),
    ] = None,
    as_json: o.AsJson = False,
) -> None:
    """Check the workspace, and say how to mend it.

    It tries each plugin, which writes one event to each sink. Then it finishes interrupted work,
    and checks the store and the backends. Exits 1 on a failure or damage. What it creates when run
    as root belongs to the workspace's owner.

    In a backend it checks every tenant's items unless you name one, which needs `memory.reveal`. A
    wrapped store with no table in the config is named as not checked.

    --accept-store acts for all tenants, and needs `store.repair.diagnostics`, `lifecycle.apply` and
    `memory.reveal`. It erases again what was erased since the store was copied. Deletions that were
    requested wait again, and approvals count as spent. A memory that was restricted since is
    withheld until you ask for that change again and apply it; then reject the stale action. If an
    event of release 0.2.0 leaves open which memory was erased, each candidate is held for a review.
    To start afresh with the same log, remove the store first.

    It also removes, without a review, erased items and mentions that came back with a backend's
    older data, which `doctor` reports as `erased_items_returned`. It knows an item by its key
    together with its text. It cannot know texts that were written around the wrapper, expired
    revisions or items that 0.2.0 deleted, so run `subject erase` again for an erased person.

    An older store is noticed only beside a required `jsonl` or `postgres` sink that has the later
    changes. A store that was put back together with its log, or beside a new log, is not refused,
    and what was erased since is back.
    """
    from phase_memory.runtime.checkup import check_adapters

    path = o.require_config(config)
    context = o.policy_context(policy, None, None, tenant, all_tenants)
    loaded = load_config(path)
    if loaded.backends and "tenant" not in context:  # whose shared items alone would say little
        context.setdefault("all_tenants", True)
    caller = Caller(policy_context=context, actor=actor)
    with progress("Trying the adapters"):
        checked = [*check_adapters(loaded, **caller)]
    report: dict[str, Any] = {"adapters": [each._asdict() for each in checked]}
    healthy = not any(each.problem for each in checked)
    if not as_json:
        rows = ((c.port, c.name, f"failed: {c.problem}" if c.problem else "works") for c in checked)
        print_table(("PORT", "NAME", "STATE"), rows, whole=True)
    try:
        if not any(each.problem and each.required for each in checked):
            with progress("Checking"), Runtime.from_config(path) as runtime:
                if accept_store:
                    accepted = runtime.accept_store(archives=archives or (), **caller).data
                    report["accepted"] = accepted
                    healthy &= all(each["complete"] for each in accepted["erasures"])
                    healthy &= not accepted["unreached"]
                    if not as_json:
                        show_accepted(accepted)
                        for failure in accepted["unreached"]:
                            note(f"error: {failure}")
                envelope = loaded.plugins["stores"] and runtime.diagnose_store(graph, **caller)
            if envelope:
                report |= envelope.to_dict()
                healthy &= envelope.data["healthy"]
            if envelope and not as_json:
                _show_store(envelope)
            if not envelope:
                report["diagnostics"] = _observing_by_the_log(path)
                for finding in () if as_json else report["diagnostics"]:
                    say(f"{finding['code']}: {finding['message']}")
    except StoreError as error:
        report["problem"] = str(error)
        raise
    finally:
        if as_json:
            print_json(report)
    if not healthy:
        raise SystemExit(1)


def _observing_by_the_log(config: Path) -> list[Any]:
    """For a workspace that has no store to know of them."""
    from phase_memory.audit.query import last_observed
    from phase_memory.cli.audit_options import LogSource
    from phase_memory.store.doctor import only_observes

    with suppress(ConfigError), LogSource(config=config) as source:  # it may keep no log either
        return [*map(only_observes, last_observed(source.log))]
    return []


def show_accepted(data: Mapping[str, Any]) -> None:
    from phase_memory.cli.changes import show_erasure

    for stated in data["erasures"]:
        say(f"Erased a person again, as in {stated['action_id']}:")
        show_erasure(stated)
    mended = [each for each in data["backends"] if each["deleted"] or each["rewritten"]]
    for each in mended:
        counts = ", ".join(f"{key} {each[key]:,}" for key in ("deleted", "rewritten", "left"))
        kept = f" Copies may stay in: {', '.join(each['kept'])}." if each["kept"] else ""
        say(f"Erased items that {each['name']} had again: {counts}.{kept}")
    if not data["accepted"]:
        unchanged = "" if data["erasures"] or mended else ", so nothing was changed"
        say(f"The store is not behind its log{unchanged}.")
        return
    say(
        f"Accepted the store. Logged changes that it lacked: {data['missed']:,}. "
        f"Nodes erased again: {len(data['deleted']):,}. Held for review: {len(data['held']):,}."
    )
    note("note: what those changes wrote is lost; `audit log` lists them")


def _show_store(envelope: Envelope) -> None:
    data = envelope.data
    for finding in envelope.diagnostics[: data["findings"]]:
        say(f"{finding['code']}: {finding['message']}")
    verdict = "is sound" if data["healthy"] else "needs attention"
    codes = {each["code"] for each in envelope.diagnostics}
    if codes & {"invalid", "backend_failed", "partly_checked", "erased_items_returned"}:
        verdict = "or a backend needs attention"
    elif "not_checked" in codes:
        verdict += ", but not every backend was checked"
    say(f"The {data['store']} store {verdict}; {data['checked']:,} records checked.")
    if not envelope.policy_decision.context.all_tenants:
        note("note: --all-tenants checks every tenant's records")


def plugins(config: o.ConfigFile = None, as_json: o.AsJson = False) -> None:
    """List the installed plugins, their options, and which are in use.

    This is the only command that imports plugins which the config does not name. It leaves unused
    backends alone, so their options are not listed.
    """
    path = config or find_config()
    loaded = path and load_config(path, expand=False)
    tables = loaded.plugins | {"backends": [*loaded.backends.values()]} if loaded else {}
    listed = [row for port in PORTS for row in _describe_plugins(port, tables.get(port, []))]
    if as_json:
        print_json({"plugins": listed})
        return
    rows = (
        (
            row["port"],
            row["name"],
            row["distribution"] or "",
            row["version"] or "",
            "yes" if row["active"] else "",
            row["problem"] or ", ".join(n + "*" * (n in row["set"]) for n in row["options"]),
        )
        for row in listed
    )
    headings = ("PORT", "NAME", "DISTRIBUTION", "VERSION", "ACTIVE", "OPTIONS (* = SET)")
    print_table(headings, rows, whole=True)


def _describe_plugins(port: str, tables: list[PluginTable]) -> Iterator[dict[str, Any]]:
    """Options go by name only, since any value or default may be a secret."""
    found = [plugin._asdict() for plugin in installed(port)]
    for name in sorted({table.name for table in tables} - {row["name"] for row in found}):
        found.append({"port": port, "name": name, "distribution": None, "version": None})
    for row in found:
        options, problem = [], None
        given = [table.options for table in tables if table.name == row["name"]]
        try:
            with redirect_stdout(sys.stderr):  # an import may print
                # A backend loads its whole framework, which takes seconds and may write files.
                options = options_of(port, row["name"]) if given or port != "backends" else []
        except ConfigError as error:
            problem = str(error)
        stated = sorted({option for each in given for option in each})
        yield row | {"active": bool(given), "options": options, "set": stated, "problem": problem}


policy_app = Group(help="Try a policy.")

_HEADINGS = {
    "newly_exposed": "WAS WITHHELD FOR",
    "no_longer_scrubbed": "VALUES",
    "newly_withheld": "WHY",
    "newly_scrubbed": "VALUES",
}
_ROWS_SHOWN = 20


@policy_app.add()
def diff(
    cli: Invocation,
    candidate: Annotated[Path, Argument(metavar="CANDIDATE", help="The config to try.")],
    file: Annotated[
        str | None, Argument(metavar="[FILE]", help="Memories to try it on; - for a pipe.")
    ] = None,
    graph: Annotated[str | None, Option(help="A stored graph or a backend.")] = None,
    reader: Annotated[
        str | None, Option(help="Whose view to compare, as in agent:a. Default: the actor's.")
    ] = None,
) -> None:
    """Show what a candidate config would newly withhold or expose. No memory text is shown.

    It compares `[policy]`, the gateways, the redactors, the classifiers and, for a file,
    `[fields]`. The log records it as a dry run of a raw `graph.export`.
    """
    if (file is None) == (graph is None):
        raise InvalidInput("give the candidate config, and then either FILE or --graph ID")
    runtime = cli.any_runtime()
    with terminal.progress("Comparing"):
        source = o.input_file(file) if file is not None else graph or ""
        envelope = runtime.diff_policy(candidate, source, reader=reader, **cli.caller)
    if cli.as_json:
        terminal.print_json(envelope.to_dict())
    else:
        _show_diff(envelope.data)
        terminal.note_diagnostics(envelope.diagnostics)


def _show_diff(data: Mapping[str, Any]) -> None:
    for change, heading in _HEADINGS.items():
        if nodes := data[change]:
            say(f"{change.replace('_', ' ').capitalize()}:")
            rows = [(n["id"], n["kind"], ", ".join(n["reasons"])) for n in nodes[:_ROWS_SHOWN]]
            terminal.print_some(("ID", "KIND", heading), rows, len(nodes))
    for verdict in ("allowed", "refused"):
        if operations := data[f"operations_newly_{verdict}"]:
            say(f"Operations newly {verdict}: {', '.join(operations)}")
    changes = ", ".join(f"{len(data[name]):,} {name.replace('_', ' ')}" for name in _HEADINGS)
    kept = f"{data['still_allowed']:,} still allowed, {data['still_withheld']:,} still withheld"
    say(f"For {data['reader']}: {changes}; {kept}.")
    if data["unnamed"]:
        say(f"Also newly exposed: {data['unnamed']:,} of other tenants, which cannot be named.")
    if data["out_of_scope"]:
        note(
            f"note: {data['out_of_scope']:,} of other tenants were not compared; see --all-tenants"
        )
