"""Each adapter here has one fault, which the named test of its contract must catch."""

import inspect
import os
import re
import sys
import threading
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import pytest

from phase_memory import PhaseMemoryError, testing
from phase_memory.adapters.memory_store import InMemoryStore
from phase_memory.policy.gateway import GatewayFailure
from phase_memory.ports import Decision, Span

MAIN = os.getpid()


def in_child():
    return os.getpid() != MAIN


def in_thread():
    return threading.current_thread() is not threading.main_thread()


def decide(requests):
    return [Decision(request.actor == "agent:test") for request in requests]


def find(texts):
    return [[Span(*found.span(), "name") for found in re.finditer("Dana", t)] for t in texts]


async def later(_):
    pass


GATEWAYS = {
    "shape": later,
    "allows_and_refuses": lambda requests: [Decision(True)] * len(requests),
    "empty_batch": lambda requests: decide(requests) or [Decision(False)],
    "keep_the_order": lambda requests: decide(sorted(requests, key=lambda r: r.actor)),
    "same_answer_alone": lambda requests: decide(requests[:1]) * len(requests),
    "threads": lambda requests: decide(requests[::-1] if in_thread() else requests),
    "fork": lambda requests: sys.exit(1) if in_child() else decide(requests),
}
REDACTORS = {
    "shape": later,
    "does_not_leave": lambda texts: [[] for _ in texts],
    "empty_batch": lambda texts: find(texts) or [[]],
    "keep_the_order": lambda texts: find(sorted(texts)),
    "every_occurrence": lambda texts: [spans[:1] for spans in find(texts)],
    "code_points": lambda texts: find([text.encode().decode("latin-1") for text in texts]),
    "long_text": lambda texts: find([text[:512] for text in texts]),
    "sound_spans": lambda texts: find(filter(None, texts)),
    "threads": lambda texts: find(texts[::-1] if in_thread() else texts),
    "fork": lambda texts: sys.exit(1) if in_child() else find(texts),
}
SINKS = {
    "shape": None,
    "before_the_operation_returns": lambda lines: lines if len(lines) > 1 else [],
    "whole_and_in_order": lambda lines: lines[::-1],
    "any_text": lambda lines: [line.replace(b"\\u0000", b"") for line in lines],
    "a_failure": lambda lines: [],
    "threads": lambda lines: lines * 2 if in_thread() else lines,
    "fork": lambda lines: [] if in_child() else lines,
}


def put_each(store, put, remove=()):
    store.commit([], remove)
    for row in put:
        store.commit([row])


def put_changed(change):
    return lambda store, put, remove=(): store.commit(map(change, put), remove)


def remove_last(store, put, remove=()):
    store.commit(put)
    store.commit([], remove)


def purge_all(store):
    store.commit([], [row[:4] for row in store.read(["node"], None, None)])
    return True


STORES = {
    "methods_of_the_port": {"purge": later},
    "comes_back_exactly": {"commit": put_changed(lambda row: row._replace(body=row.body[:-1]))},
    "compared_exactly": {"commit": put_changed(lambda row: row._replace(id=row.id.lower()))},
    "narrowed": {"read": lambda store, shelves, graph, *_: store.read(shelves, graph, None)},
    "many_ids": {"read": lambda store, *query: store.read(*query)[:32_766]},
    "skipped_groups": {"read": lambda store, *query: store.read(*query[:4])},
    "removes_and_then": {"commit": remove_last},
    "fails_midway": {"commit": put_each},
    "keeps_out_writers": {"lock": lambda store, wait=True: nullcontext(True)},
    "no_update_is_lost": {"commit": lambda store, *change: in_thread() or store.commit(*change)},
    "a_purge": {"purge": purge_all},
}


class NameContract(testing.RedactorContract):
    text, value = "Ask Dana about the invoice.", "Dana"


def check(contract, words, **fixtures):
    (test,) = [getattr(contract, n) for n in dir(contract) if n.startswith("test_") and words in n]
    test(*[fixtures[name] for name in inspect.signature(test).parameters])


def caught():
    return pytest.raises((AssertionError, GatewayFailure, PhaseMemoryError))


@pytest.mark.parametrize("test", GATEWAYS)
def test_a_broken_gateway_fails(test):
    check(testing.PolicyGatewayContract(), test, gateway=SimpleNamespace(decide=decide))
    with caught():
        check(testing.PolicyGatewayContract(), test, gateway=SimpleNamespace(decide=GATEWAYS[test]))


@pytest.mark.parametrize("test", REDACTORS)
def test_a_broken_redactor_fails(test):
    check(NameContract(), test, redactor=SimpleNamespace(find=find))
    with caught():
        check(NameContract(), test, redactor=SimpleNamespace(find=REDACTORS[test]))


@pytest.mark.parametrize("test", SINKS)
def test_a_broken_sink_fails(test, tmp_path):
    def sink_with(fault, path):
        def write(events):
            with path.open("ab", buffering=0) as file:
                file.write(b"".join(fault([event.line + b"\n" for event in events])))

        sink = SimpleNamespace(write=write if fault else later)
        return {"sink": sink, "failing_sink": sink, "kept": lambda: path.read_bytes().splitlines()}

    down = {"failing_sink": testing.RecordingSink(OSError())}
    check(testing.AuditSinkContract(), test, **sink_with(list, tmp_path / "sound") | down)
    with caught():
        check(testing.AuditSinkContract(), test, **sink_with(SINKS[test], tmp_path / "broken"))


@pytest.mark.parametrize("test", STORES)
def test_a_broken_store_fails(test):
    def store_with(faults):
        sound, methods = InMemoryStore(), ("read", "groups", "lock", "commit", "purge", "check")
        broken = {name: partial(fault, sound) for name, fault in faults.items()}
        return SimpleNamespace(**{name: getattr(sound, name) for name in methods} | broken)

    check(testing.MemoryStoreContract(), test, store=store_with({}), name="x")
    with caught():
        check(testing.MemoryStoreContract(), test, store=store_with(STORES[test]), name="x")
