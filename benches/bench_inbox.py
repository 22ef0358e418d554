"""Opening the inbox with a short queue and with a long one. A number sets the long one's length."""

import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from fastapi.testclient import TestClient

from harness import race, ratio, report
from phase_memory import Runtime
from phase_memory.config.workspace import create_workspace
from phase_memory.ports import MemoryStore
from phase_memory.server import Settings, create_app

sys.path += [str(Path(__file__).parents[1] / "plugins/tests")]

SHORT, LONG = 100, int(sys.argv[1]) if sys.argv[1:] else 100_000
TENANTS, BATCH = 4, 1000
EVERYONE = {"actor": "dana", "policy_context": {"all_tenants": True}}
Stores = Callable[[int], dict[str, MemoryStore]]


def fill(runtime: Runtime, count: int) -> None:
    """Requests to remove a label, since one call can make many of those."""
    for tenant in range(TENANTS):
        agent = runtime.bind(actor="agent:support", tenant=f"t{tenant}")
        ids = [f"n{at}" for at in range(count // TENANTS)]
        text = "Prefers window seats, and writes from ann@example.com."
        agent.import_graph([{"id": id, "text": text, "tags": ["vip"]} for id in ids], "support")
        for start in range(0, len(ids), BATCH):
            agent.label("support", ids[start : start + BATCH], remove="vip")
    assert runtime.count_reviews(**EVERYONE).data["open"] == count


def bench(name: str, stores: Stores) -> None:
    with ExitStack() as stack:
        browsers, runtimes = {}, {}
        for count in (SHORT, LONG):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            create_workspace(folder, "dana")
            runtime = Runtime.from_config(folder / "phase-memory.toml", **stores(count))
            fill(stack.enter_context(runtime), count)
            app = create_app(runtime, Settings(), link_actor="dana")
            browser = stack.enter_context(TestClient(app, "http://localhost"))
            browser.get(app.state.link.path)
            browsers[f"{count:,} waiting"], runtimes[f"{count:,} waiting"] = browser, runtime
        short, long = browsers
        pages = {
            "the inbox": ("/", 0.5),
            "one tenant's inbox": ("/?tenant=t3", 0.5),
            "a filter that nothing matches": ("/?kind=delete", None),
        }
        for title, (address, target) in pages.items():
            contenders = {
                size: partial(open_page, each, address) for size, each in browsers.items()
            }
            seconds = race(contenders, rounds=20 if target else 2)
            report(f"{name}: {title}", seconds, 1, "pages")
            ratio(seconds, long, [short], target)
        counts = {size: partial(each.count_reviews, **EVERYONE) for size, each in runtimes.items()}
        report(f"{name}: the exact count and the oldest age", race(counts), 1, "calls")


def open_page(browser: TestClient, address: str) -> None:
    page = browser.get(address).raise_for_status().text
    assert page.count("<article") == (0 if "kind" in address else 25)


def main() -> None:
    bench("SQLite", lambda _: {})
    from phase_memory_postgres import PostgresStore
    from postgres_server import PostgresServer, find_postgres

    if not find_postgres():
        print("\nPostgreSQL is not installed; .ci/install-plugin-tools adds it")
        return
    with PostgresServer() as server:
        bench("PostgreSQL", lambda count: {"store": PostgresStore(server.url, schema=f"q{count}")})


if __name__ == "__main__":
    main()
