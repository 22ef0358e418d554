"""`redact`, JSONL file to file, beside peers that write the same bytes.

Usage: bench_redact.py [NODES]. The peers know the nodes' exact layout, and check neither for
repeated keys nor for other spellings of a restriction. Every output is synced to disk.
"""

import filecmp
import os
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import duckdb
import msgspec
import orjson
import polars as pl

from harness import race, ratio, report
from nodes import POLICY, make_nodes, with_addresses, write_nodes
from phase_memory import Runtime, _kernels
from phase_memory.policy import REASONS
from scrub_peers import hyperscan_bytes

MIDDLE = (
    '","text":"[REDACTED]","labels":"[REDACTED]","trust_zone":"[REDACTED]",'
    '"metadata":"[REDACTED]","reasons":['
)


def ending(labels, zone, secret, reauthorization) -> bytes | None:
    """How a withheld node's record ends, or None for an allowed node."""
    holds = (
        not set(POLICY["required_labels"]) <= set(labels),
        not set(POLICY["denied_labels"]).isdisjoint(labels),
        zone != POLICY["trust_zone"],
        secret and not POLICY["secrets_allowed"],
        reauthorization and reauthorization not in POLICY["approved_reauthorizations"],
    )
    reasons = ",".join(f'"{name}"' for name, held in zip(REASONS, holds, strict=False) if held)
    return f"{MIDDLE}{reasons}]}}\n".encode() if reasons else None


def plain_loop(source: Path, target: Path) -> None:
    endings = {}
    with source.open("rb", 1 << 20) as lines, target.open("wb", 1 << 20) as out:
        for line in lines:
            node = orjson.loads(line)
            key = (
                (*node["labels"],),
                node["trust_zone"],
                node["secret"],
                node.get("reauthorization"),
            )
            if (end := endings.get(key, ...)) is ...:
                end = endings[key] = ending(*key)
            if end:
                line = f'{{"id":"{node["id"]}","kind":"{node["kind"]}'.encode() + end
            out.write(line)


class Node(msgspec.Struct, gc=False):
    id: str
    kind: str
    labels: tuple[str, ...] = ()
    trust_zone: str = "local"
    secret: bool = False
    reauthorization: str | None = None


def with_msgspec(source: Path, target: Path, scrub=None) -> None:
    decode, endings = msgspec.json.Decoder(Node).decode, {}
    with source.open("rb", 1 << 20) as lines, target.open("wb", 1 << 20) as out:
        write = out.write
        for line in lines:
            node = decode(line)
            key = node.labels, node.trust_zone, node.secret, node.reauthorization
            if (end := endings.get(key, ...)) is ...:
                end = endings[key] = ending(*key)
            if end:
                write(f'{{"id":"{node.id}","kind":"{node.kind}'.encode() + end)
            else:
                write(scrub(line) if scrub else line)


def with_duckdb(source: Path, target: Path) -> None:
    shape = (
        '{"id":"VARCHAR","kind":"VARCHAR","labels":["VARCHAR"],"trust_zone":"VARCHAR",'
        '"secret":"BOOLEAN","reauthorization":"VARCHAR"}'
    )
    conditions = (
        "NOT list_contains(n.labels, 'project-local')",
        "list_contains(n.labels, 'restricted')",
        "n.trust_zone <> 'local'",
        "n.secret",
        "n.reauthorization IS NOT NULL",
    )
    cases = ", ".join(
        f"""CASE WHEN {condition} THEN '"{name}"' END"""
        for name, condition in zip(REASONS, conditions, strict=False)
    )
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        database.execute(f"""
            COPY (
                SELECT CASE WHEN reasons = '' THEN line
                    ELSE '{{"id":"' || n.id || '","kind":"' || n.kind
                        || '{MIDDLE}' || reasons || ']}}'
                END
                FROM (
                    SELECT line, n, concat_ws(',', {cases}) AS reasons
                    FROM (
                        SELECT json::VARCHAR AS line, from_json(json, '{shape}') AS n
                        FROM read_ndjson_objects('{source}')
                    )
                )
            ) TO '{target}' (FORMAT csv, HEADER false, QUOTE '', ESCAPE '')
        """)


def with_polars(source: Path, target: Path) -> None:
    schema = dict.fromkeys(("id", "kind", "trust_zone", "reauthorization"), pl.String)
    schema |= {"labels": pl.List(pl.String), "secret": pl.Boolean}
    conditions = (
        ~pl.col("labels").list.contains("project-local"),
        pl.col("labels").list.contains("restricted"),
        pl.col("trust_zone") != "local",
        pl.col("secret"),
        pl.col("reauthorization").is_not_null(),
    )
    cases = [
        pl.when(condition).then(pl.lit(f'"{name}"'))
        for name, condition in zip(REASONS, conditions, strict=False)
    ]
    parts = (pl.lit('{"id":"'), "id", pl.lit('","kind":"'), "kind", pl.lit(MIDDLE), "reasons")
    (
        pl.concat([pl.scan_ndjson(source, schema=schema), pl.scan_lines(source)], how="horizontal")
        .with_columns(reasons=pl.concat_str(cases, separator=",", ignore_nulls=True))
        .select(
            pl.when(pl.col("reasons") == "")
            .then("line")
            .otherwise(pl.concat_str(*parts, pl.lit("]}")))
        )
        .sink_csv(target, include_header=False, quote_style="never")
    )


def ours(backend: str, source: Path, target: Path, redactors: list | None) -> dict:
    with _kernels.using(backend):
        return Runtime(redactors=redactors).redact(source, target, policy_context=POLICY).data


def synced(peer, source: Path, target: Path) -> None:
    peer(source, target)
    with target.open("rb") as written:
        os.fsync(written.fileno())


def copy(source: Path, target: Path) -> None:
    with source.open("rb") as original, target.open("wb") as out:
        shutil.copyfileobj(original, out, 1 << 20)


PEERS = {
    "msgspec": with_msgspec,
    "DuckDB": with_duckdb,
    "Polars": with_polars,
    "plain loop (orjson)": plain_loop,
}


def verify_same(folder: Path, ours: str, *others: str) -> None:
    for name in others:
        if not filecmp.cmp(folder / name, folder / ours, shallow=False):
            sys.exit(f"{name} wrote other bytes than {ours}")


def measure(count: int, folder: Path) -> dict[str, float]:
    source = folder / "nodes.jsonl"
    write_nodes(source, with_addresses(make_nodes(count)))
    glued = partial(with_msgspec, scrub=hyperscan_bytes())
    peers = PEERS | {"msgspec + Hyperscan": glued, "copy": copy}
    contenders = {
        name: partial(synced, peer, source, folder / name) for name, peer in peers.items()
    }
    for name, redactors in (("rust", []), ("rust, scrubbing", None)):
        contenders[name] = partial(ours, "rust", source, folder / name, redactors)
    seconds = race(contenders, prepare=lambda name: (folder / name).unlink(missing_ok=True))
    verify_same(folder, "rust", *PEERS)
    # Two sets of patterns cannot agree on every run of digits.
    with (
        (folder / "rust, scrubbing").open("rb") as a,
        (folder / "msgspec + Hyperscan").open("rb") as b,
    ):
        if sum(ours != theirs for ours, theirs in zip(a, b, strict=True)) > count / 100_000:
            sys.exit("Hyperscan scrubbed more than one line in 100,000 differently")
    return seconds


def main(count: int, folder: Path) -> None:
    seconds, source = measure(count, folder), folder / "nodes.jsonl"
    seconds |= race({"python": partial(ours, "python", source, folder / "python", [])}, rounds=1)
    verify_same(folder, "rust", "python")
    totals = ours("rust", source, folder / "rust", [])
    title = (
        f"redact: {count:,} nodes of {source.stat().st_size / count:.0f} bytes, "
        f"{totals['withheld'] / count:.0%} denied, "
        f"{totals['read_in_python'] / count:.1%} read in Python"
    )
    report(title, seconds, count, "nodes")
    ratio(seconds, "rust", list(PEERS), 3)
    ratio(seconds, "rust, scrubbing", ["msgspec + Hyperscan"], 4)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(int(sys.argv[1]) if sys.argv[1:] else 500_000, Path(scratch))
