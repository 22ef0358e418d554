"""Making and reading audit logs in tests."""

import os
from contextlib import closing

import orjson
import pytest

from phase_memory.adapters.jsonl_sink import JsonlSink
from phase_memory.audit import SigningKey, verify_log
from phase_memory.audit.query import numbered_lines
from phase_memory.ports import AuditEvent


def event(number, **fields):
    return AuditEvent(orjson.dumps({"operation_id": f"op:{number}", **fields}))


def append(path, numbers, **options):
    """One write for each event, by a sink that is then closed."""
    with closing(JsonlSink(path, **options)) as sink:
        for number in numbers:
            sink.write([event(number)])
    return path


def hand_over(path, **options):
    """Rotates the key in the log's key file, and returns the one that it has retired."""
    with closing(JsonlSink(path, **options)) as sink:
        old = sink.current_key()
        sink.hand_over(SigningKey.generate(old.public.name), keep=True)
    return old


def verify(path, key=None, kept=None, archives=()):
    with closing(JsonlSink.open_log(path, archives)) as log:
        return verify_log(log, key, kept)


def lines(path):
    with closing(JsonlSink.open_log(path)) as log:
        return [line for _, line in numbered_lines(log)]


def beside(path, suffix):
    return path.with_name(f"{path.name}.{suffix}")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def require(found, what):
    """Skips a test that needs an outside program, except in CI, which installs them."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")
    return found
