"""`doctor`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from phase_memory import Envelope, Runtime
from phase_memory.cli import options as o
from phase_memory.cli.asking import AnyGraph
from phase_memory.cli.terminal import note, print_json, print_table, progress, say
from phase_memory.config.file import CONFIG_NAME, find_config, load_config
from phase_memory.model.errors import ConfigError, StoreError
from phase_memory.runtime.call import Caller


def doctor(
    graph: AnyGraph = None,
    config: o.ConfigFile = None,
    actor: o.Actor = None,
    policy: o.PolicyFile = None,
    tenant: o.Tenant = None,
    all_tenants: o.AllTenants = False,
    accept_store: Annotated[
        bool,
        typer.Option(
            "--accept-store",
            help="Go on from a restored or empty store, with the log's erasures applied to it.",
        ),
    ] = False,
    archives: Annotated[
        list[Path] | None,
        typer.Option("--archive", metavar="DIR", help="Archived segments, for --accept-store."),
    ] = None,
    as_json: o.AsJson = False,
) -> None:
    """Try each adapter, finish interrupted work, check the store, and say how to mend it."""
    from phase_memory.runtime.checkup import check_adapters

    if not (path := config or find_config()):
        raise ConfigError(f"no {CONFIG_NAME} found; `phase-memory init` makes one")
    context = o.policy_context(policy, None, None, tenant, all_tenants)
    loaded, caller = load_config(path), Caller(policy_context=context, actor=actor)
    with progress("Trying the adapters"):
        checked = [*check_adapters(loaded, caller)]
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
                    if not as_json:
                        _show_accepted(accepted)
                envelope = loaded.plugins["stores"] and runtime.diagnose_store(graph, **caller)
            if envelope:
                report |= envelope.to_dict()
                healthy &= envelope.data["healthy"]
            if envelope and not as_json:
                _show_store(envelope)
    except StoreError as error:
        report["problem"] = str(error)
        raise
    finally:
        if as_json:
            print_json(report)
    if not healthy:
        raise typer.Exit(1)


def _show_accepted(data: dict[str, Any]) -> None:
    if not data["accepted"]:
        say("The store is not behind its log, so nothing was changed.")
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
    say(f"The {data['store']} store {verdict}; {data['checked']:,} records checked.")
    if not envelope.policy_decision.context.all_tenants:
        note("note: --all-tenants checks every tenant's records")
