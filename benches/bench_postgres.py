"""The PostgreSQL store and sink, beside what one would write by hand with the same driver."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from hashlib import sha256
from itertools import count
from pathlib import Path

import orjson
import psycopg

from harness import race, ratio, report
from nodes import make_nodes, write_nodes
from phase_memory import Runtime
from phase_memory.testing import RecordingSink
from phase_memory_postgres import PostgresSink, PostgresStore

sys.path += [str(Path(__file__).parents[1] / "plugins/tests")]
from postgres_server import PostgresServer, find_postgres

NODES, TENANTS, EVENTS, THREADS = 50_000, 50, 400, 8
TABLES = """
CREATE SCHEMA peer; SET search_path = peer;
CREATE TABLE nodes (graph text, tenant text, id text, body bytea, PRIMARY KEY (graph, tenant, id));
CREATE TABLE events (number bigserial PRIMARY KEY, line bytea, signature bytea);
CREATE TABLE head (digest bytea); INSERT INTO head VALUES ('')
"""


def bench_store(runtime: Runtime, db: psycopg.Connection, line: bytes, file: Path) -> None:
    nodes = [node | {"tenant": f"t{n % TENANTS}"} for n, node in enumerate(make_nodes(NODES))]
    ours, theirs = count(), count()

    def copy() -> None:
        graph = f"g{next(theirs)}"
        with db.cursor().copy("COPY nodes FROM STDIN (FORMAT binary)") as rows:
            rows.set_types(["text", "text", "text", "bytea"])
            for node in nodes:
                rows.write_row((graph, node["tenant"], node["id"], orjson.dumps(node)))

    def store(graph: list[dict] | Path = nodes) -> None:
        runtime.import_graph(graph, f"g{next(ours)}", policy_context={"all_tenants": True})

    seconds = race({"import_graph": store, "COPY, checking nothing": copy}, rounds=2)
    report(f"Importing {NODES:,} nodes", seconds, NODES, "nodes")
    ratio(seconds, "import_graph", ["COPY, checking nothing"], 0.5)

    def copy_file() -> None:
        graph = f"g{next(theirs)}"
        with db.cursor().copy("COPY nodes FROM STDIN (FORMAT binary)") as rows:
            rows.set_types(["text", "text", "text", "bytea"])
            with file.open("rb") as lines:
                for text in lines:
                    node = orjson.loads(text)
                    rows.write_row((graph, node["tenant"], node["id"], text))

    write_nodes(file, iter(nodes))
    contenders = {"import_graph": partial(store, file), "COPY, checking nothing": copy_file}
    seconds = race(contenders, rounds=2)
    report("Importing them from a JSONL file", seconds, NODES, "nodes")
    ratio(seconds, "import_graph", ["COPY, checking nothing"], 0.5)

    def select() -> list[str]:
        query = "SELECT body FROM nodes WHERE graph = 'g0' AND tenant = 't7'"
        found = (orjson.loads(body) for (body,) in db.execute(query, binary=True).fetchall())
        allowed = [
            node
            for node in found
            if node["trust_zone"] == "local"
            and not (
                node["secret"] or node.get("reauthorization") or "restricted" in node["labels"]
            )
        ]
        db.execute("INSERT INTO events (line) VALUES (%b)", [line])
        return [node["id"] for node in sorted(allowed, key=lambda node: -node["score"])[:10]]

    def recall(on: Runtime = runtime) -> list[str]:
        context = {"tenant": "t7", "denied_labels": ["restricted"]}
        selected = on.plan_activation("g0", max_items=10, policy_context=context).data["selected"]
        return [node["id"] for node in selected]

    assert recall() == select()
    fresh: list[Runtime] = []
    seconds = race(
        {"recall": recall, "first recall": lambda: recall(fresh[-1]), "SELECT, INSERT": select},
        rounds=20,
        prepare=lambda _: fresh.append(Runtime(store=runtime.store, sinks=runtime.sinks)),
    )
    report(f"10 of one tenant's {NODES // TENANTS:,} nodes, with an event", seconds, 1, "recalls")
    for name in ("recall", "first recall"):
        ratio(seconds, name, ["SELECT, INSERT"], 1)


def bench_log(server: PostgresServer, sink: PostgresSink, event: object, threads: int) -> None:
    line = event.line
    connections = [
        psycopg.connect(server.url, autocommit=True, options="-c search_path=peer")
        for _ in range(threads)
    ]

    def insert(db: psycopg.Connection) -> None:
        db.execute("INSERT INTO events (line) VALUES (%b)", [line])

    def chain(db: psycopg.Connection) -> None:
        with db.transaction():
            (previous,) = db.execute("SELECT digest FROM head FOR UPDATE").fetchone()
            digest = sha256(previous + line).digest()
            db.execute(
                "WITH moved AS (UPDATE head SET digest = %b)"
                " INSERT INTO events (line, signature) VALUES (%b, %b)",
                [digest, line, server.signing_key.sign(digest.hex())],
            )

    def spread(write: object) -> None:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(lambda db: [write(db) for _ in range(EVENTS // threads)], connections))

    writers = {"sink": lambda _: sink.write([event]), "signed chain": chain, "bare INSERT": insert}
    seconds = race({name: partial(spread, write) for name, write in writers.items()}, rounds=3)
    report(f"Durable events, one at a time, threads: {threads}", seconds, EVENTS, "events")
    ratio(seconds, "sink", ["signed chain"], 1)
    for db in connections:
        db.close()


def main() -> None:
    if not find_postgres():
        print("\nPostgreSQL is not installed; .ci/install-plugin-tools adds it")
        return
    recorder = RecordingSink()
    Runtime(sinks=[recorder]).plan_activation(list(make_nodes(10)))
    with PostgresServer() as server, closing(psycopg.connect(server.url, autocommit=True)) as db:
        db.execute(TABLES)
        sink = PostgresSink(server.url, signing_key=server.signing_key.secret)
        with Runtime(store=PostgresStore(server.url), sinks=[sink]) as runtime:
            bench_store(runtime, db, recorder.events[0].line, server.folder / "nodes.jsonl")
            for threads in (1, THREADS):
                bench_log(server, sink, recorder.events[0], threads)


if __name__ == "__main__":
    main()
