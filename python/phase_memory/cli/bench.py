"""`bench`: how fast this machine redacts and digests, on each twin."""

import io
import time
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import orjson

from phase_memory import Runtime, _kernels
from phase_memory.cli import terminal
from phase_memory.cli.commands import Argument, Option
from phase_memory.cli.options import Invocation
from phase_memory.config.file import load_config
from phase_memory.digest import action_ids
from phase_memory.formats.document import MARKDOWN_SUFFIXES
from phase_memory.model.errors import ConfigError, InvalidInput

_SECONDS_EACH = 0.5
_WORK = ("redact", "redact, no scrubbing", "action ids")
_CAUSES = {
    "format": "the input is read whole; only JSONL with a record on each line streams",
    "skipped": "bad records, which were left out",
    "scrubbed": "scrubbed records that may hold a digest or a vector, or whose key or id changes",
    "reference": "edges or derived records that are unusual, or that have an unknown end",
    "repeated_name": "entities that share a name",
    "retired": "archived or deleted records",
    "layout": "an unusual layout or value, such as a list of parts for a text or JSON in a string",
}


class _Discard(io.BytesIO):
    def write(self, data: Any) -> int:
        return len(data)


def bench(
    cli: Invocation,
    file: Annotated[
        Path | None, Argument(metavar="[FILE]", help="Your memories. Default: made-up ones.")
    ] = None,
    skip_invalid: Annotated[
        bool, Option("--skip-invalid", help="Leave out bad records, and count them.")
    ] = False,
) -> None:
    """Measure redaction and digests, in Rust and in Python. Nothing is written or logged."""
    settings: dict[str, Any] = {}
    if file and cli.config:
        loaded = load_config(cli.config)
        settings = {"policy": loaded.policy, "fields": loaded.fields}
    asked = cli.caller["policy_context"] or ({} if file else _SAMPLE_POLICY)
    context = {"all_tenants": True, **asked}
    if file and not (file.is_file() or file.is_dir()):
        raise InvalidInput("is no file; give one that can be read several times", str(file))
    data = b"" if file else _sample_nodes(30_000)
    size = _size(file) if file else len(data)
    actions = _sample_actions(20_000)

    def redact(runtime: Runtime) -> Mapping[str, Any]:
        source = file or io.BytesIO(data)
        return runtime.redact(
            source, _Discard(), skip_invalid=skip_invalid, policy_context=context
        ).data

    rows = []
    with terminal.progress("Measuring"):
        for backend in _backends():
            with _kernels.using(backend):
                for work, redactors in (("redact", None), ("redact, no scrubbing", [])):
                    runtime = Runtime(redactors=redactors, **settings)
                    seconds, totals = _best(partial(redact, runtime))
                    count = totals["allowed"] + totals["withheld"] + totals["out_of_scope"]
                    count += totals["edges_kept"] + totals.get("skipped", 0)
                    causes = totals.get("slow_path", {"format": count})
                    share = sum(causes.values()) / max(count, 1)
                    row = _row(work, backend, count / seconds, size / seconds, share)
                    rows.append(row | {"slow_path": causes})
                seconds, _ = _best(partial(action_ids, actions))
                rows.append(_row("action ids", backend, len(actions) / seconds))
    rows.sort(key=lambda row: _WORK.index(row["work"]))
    if cli.as_json:
        terminal.print_json({"input_bytes": size, "threads": _kernels.threads(), "results": rows})
    else:
        _show(rows, f"{file or 'Made-up nodes'}, {size / 1e6:,.1f} MB")


def _size(path: Path) -> int:
    files = [each for each in path.rglob("*") if each.suffix.lower() in MARKDOWN_SUFFIXES]
    return sum(each.stat().st_size for each in files or [path] if each.is_file())


def _backends() -> list[str]:
    try:
        _kernels.load("rust")
    except ConfigError:
        terminal.note("note: the Rust extension is not installed, so only Python is measured")
        return ["python"]
    return ["rust", "python"]


def _best(work: Callable[[], Any]) -> tuple[float, Any]:
    """The best time of as many runs as fit in a moment, and the last result."""
    best, deadline = float("inf"), time.perf_counter() + _SECONDS_EACH
    while True:
        start = time.perf_counter()
        result = work()
        end = time.perf_counter()
        best = min(best, end - start)
        if end > deadline:
            return best, result


def _row(
    work: str, backend: str, rate: float, byte_rate: float | None = None, share: float | None = None
) -> dict[str, Any]:
    return {
        "work": work,
        "backend": backend,
        "records_per_second": round(rate),
        "megabytes_per_second": byte_rate and round(byte_rate / 1e6, 1),
        "share_handed_back": share and min(share, 1.0),
    }


def _show(rows: list[dict[str, Any]], title: str) -> None:
    terminal.say(f"{title}, {_kernels.threads()} threads, output discarded:")
    terminal.print_table(
        ("WORK", "TWIN", "RECORDS/S", "MB/S", "LINES READ IN PYTHON"),
        (
            (
                row["work"],
                row["backend"],
                f"{row['records_per_second']:,}",
                row["megabytes_per_second"] or "",
                "" if row["share_handed_back"] is None else f"{row['share_handed_back']:.1%}",
            )
            for row in rows
        ),
    )
    causes = rows[0]["slow_path"] if rows[0]["backend"] == "rust" else {}
    for cause, count in Counter(causes).most_common():
        terminal.say(f"{count:,} read in Python: {_CAUSES[cause]}")


_SAMPLE_POLICY = {"denied_labels": ["restricted"]}

_SENTENCES = (
    "The nightly export now runs after the ledger closes, so totals match by morning.",
    "She prefers short answers with one example, and asks for sources on anything medical.",
    "Retry the payment webhook at most 3 times; after that, open a ticket for finance.",
    "The migration to the new queue is planned for the second week of March.",
    "Use `cache.get_or_set(key, load, ttl=300)` instead of checking and then writing.",
    "会议改到周四下午，议程不变。",
    "Order 48213 was returned because the box arrived damaged.",
)


def _sample_nodes(count: int) -> bytes:
    """The same JSONL on every run: three in ten are restricted, one in fifty has an address."""

    def node(number: int) -> dict[str, Any]:
        text = " ".join(_SENTENCES[number * step % len(_SENTENCES)] for step in range(1, 5))
        return {
            "id": f"n{number}",
            "kind": "fact",
            "text": text + (f" Write to user{number}@example.com." if number % 50 == 3 else ""),
            "score": number % 97 / 100,
            "labels": [f"team-{number % 211}", "restricted" if number % 10 < 3 else "internal"],
            "created_at": "2027-01-01T09:00:00Z",
            "metadata": {"channel": "chat", "turn": number % 40},
        }

    return b"".join(orjson.dumps(node(number)) + b"\n" for number in range(count))


def _sample_actions(count: int) -> list[dict[str, Any]]:
    return [
        {
            "kind": "memory.stabilize",
            "graph": "bench",
            "nodes": [f"n{number}"],
            "parameters": {"phase": "stabilized"},
            "source_digests": {f"n{number}": f"{number:064x}"},
        }
        for number in range(count)
    ]
