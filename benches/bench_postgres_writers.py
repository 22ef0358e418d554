"""Writers of different tenants, each on a host of its own, with 2 ms of delay to PostgreSQL."""

import multiprocessing
import sys
import time
from multiprocessing.synchronize import Barrier
from pathlib import Path

from delay import delayed
from harness import ratio, report
from phase_memory import Runtime
from phase_memory_postgres import PostgresSink, PostgresStore

sys.path += [str(Path(__file__).parents[1] / "plugins/tests")]
from postgres_server import PASSWORD, PostgresServer, find_postgres

DELAY_SECONDS, WRITERS, WRITES = 0.002, 8, 80
FORK = multiprocessing.get_context("fork")


def write(url: str, key: str, tenant: str, count: int, together: Barrier) -> None:
    with Runtime(store=PostgresStore(url), sinks=[PostgresSink(url, signing_key=key)]) as runtime:

        def add(id: str) -> None:
            node = {"id": id, "text": f"Note {id}."}
            added = runtime.import_graph([node], "g", policy_context={"tenant": tenant})
            assert added.data["added"] == 1

        add("first")
        together.wait()
        for number in range(count):
            add(f"n{number}")
        together.wait()


def main() -> None:
    if not find_postgres():
        print("\nPostgreSQL is not installed; .ci/install-plugin-tools adds it")
        return
    seconds, round_trips = {}, {}
    with (
        PostgresServer() as server,
        delayed(server.folder / ".s.PGSQL.5432", DELAY_SECONDS) as (port, trips),
    ):
        url = f"postgresql://agent:{PASSWORD}@127.0.0.1:{port}/memory"
        for name, writers in {"one writer": 1, "eight writers": WRITERS}.items():
            together = FORK.Barrier(writers + 1, timeout=120)
            hosts = [
                FORK.Process(
                    target=write,
                    args=(
                        url,
                        server.signing_key.secret,
                        f"{name} {n}",
                        WRITES // writers,
                        together,
                    ),
                )
                for n in range(writers)
            ]
            for host in hosts:
                host.start()
            together.wait()
            start, before = time.perf_counter(), trips.value
            together.wait()
            seconds[name], round_trips[name] = time.perf_counter() - start, trips.value - before
            for host in hosts:
                host.join()
    report(f"{WRITES} writes of one node, with 2 ms to PostgreSQL", seconds, WRITES, "writes")
    ratio(seconds, "eight writers", ["one writer"], 4)
    for name, count in round_trips.items():
        print(f"  {name}: {count / WRITES:.0f} round trips a write")


if __name__ == "__main__":
    main()
