"""What `audit report` takes from a config and its store. Like the log, both are only read."""

from typing import Any

from phase_memory.audit.report import Workspace
from phase_memory.audit.waiting import Waiting
from phase_memory.cli.terminal import note
from phase_memory.config.file import Config
from phase_memory.config.keys import existing_store
from phase_memory.model.errors import PhaseMemoryError, StoreError
from phase_memory.model.review import OPEN, STATES, Case
from phase_memory.policy.context import read_policy
from phase_memory.store.rows import CASE, EVERY_GRAPH, Store, body_of


def read_workspace(config: Config, tenant: str | None) -> Workspace:
    """Plugins go by name only, since an option may be a secret, or name another tenant."""
    policy: dict[str, Any] = read_policy(config.policy, "[policy]")
    if tenant is not None:
        policy.pop("tenant", None)
    for port, tables in config.plugins.items():
        if port not in ("sinks", "stores"):
            policy[port] = [table.name for table in tables]
    policy["scrubs_writes"] = config.writes.get("scrub") is True
    try:
        return Workspace(policy, _waiting(config, tenant))
    except PhaseMemoryError as error:
        note(f"note: what waits for a review is taken from the log, as the store failed: {error}")
        return Workspace(policy, None)


def _waiting(config: Config, tenant: str | None) -> list[Waiting] | None:
    if not config.plugins["stores"]:
        return None
    with existing_store(config) as adapter:
        if adapter is None:
            raise StoreError(f"there is no {config.plugins['stores'][0].options['path']}")
        if getattr(adapter, "volatile", False):  # its ledger is in the application's memory
            return None
        tenants = None if tenant is None else [tenant]
        rows = Store(adapter).read([CASE], EVERY_GRAPH, tenants, None, {*STATES} - {OPEN})
    cases = (Case(**body_of(row)) for row in rows if row.group == OPEN)
    return [Waiting.of(case) for case in cases if tenant is None or not case.spans_tenants]
