import itertools
import os
import signal
import subprocess
import sys
import threading
import time
from collections import OrderedDict

import pytest
import rfc8785
from blake3 import blake3
from hypothesis import given
from hypothesis import strategies as st

from digest.values import awkward_keys, awkward_values, json_values, nested
from phase_memory import InvalidInput
from phase_memory._kernels.pure import canonical
from phase_memory.digest import action_id, action_ids
from phase_memory.model.limits import MAX_DEPTH
from twins import assert_twins_agree

ACTION = {"kind": "memory.archive", "graph": "support", "nodes": ["n7"]}

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and timers")


def id_by_the_book(action):
    body = {key: value for key, value in action.items() if key != "id"}
    return "action:" + blake3(rfc8785.dumps(body)).hexdigest()


def batch(count):
    """Of every size from one BLAKE3 block to over a chunk of 1,024 bytes."""
    return [{"note": "x" * (number % 1100), "at": number} for number in range(count)]


def python(script, **environment):
    options = {"env": os.environ | environment, "text": True, "timeout": 60}
    return subprocess.check_output([sys.executable, "-c", script], **options).strip()


def test_the_documented_id():
    digest = "0900c1d4c22ac3bf06f14a3d05b0ae2ba6913ee2b33e2acf62d8bb966ff0ffec"
    assert action_id(ACTION) == f"action:{digest}"


@given(st.lists(st.dictionaries(st.just("id") | st.text(), json_values, max_size=3), max_size=3))
def test_an_id_is_the_hash_of_the_canonical_form(actions):
    expected = [id_by_the_book(action) for action in actions]
    assert action_ids(actions) == [action_id(action) for action in actions] == expected


@given(st.lists(st.dictionaries(awkward_keys, awkward_values, max_size=2) | st.none(), max_size=3))
def test_twins_give_the_same_ids_or_the_same_error(actions):
    assert_twins_agree(lambda: action_ids(actions))
    assert_twins_agree(lambda: [action_id(action) for action in actions])


@pytest.mark.parametrize("kind", [dict, OrderedDict])
def test_only_the_actions_own_id_is_left_out(kind):
    action = kind(ACTION, id=object())
    assert action_id(action) == action_id(ACTION)
    assert "id" in action
    assert action_id(kind(node={"id": 1})) != action_id(kind(node={"id": 2}))


def test_a_long_batch_keeps_its_order():
    actions = batch(4000)
    for position in range(0, len(actions), 97):
        actions[position]["unusual"] = OrderedDict(b='"', a=position)
    expected = [id_by_the_book(action) for action in actions]
    assert action_ids(actions * 8) == expected * 8


def test_a_batch_may_end_anywhere_in_a_chunk():
    actions = [{"note": "x" * 9000, "at": number} for number in range(40)]
    expected = [id_by_the_book(action) for action in actions]
    for count in range(len(actions)):
        assert action_ids(actions[:count]) == expected[:count]


def test_each_action_is_read_when_it_is_yielded():
    def reusing_one_dict():
        action = {}
        for action["at"] in range(3):
            yield action

    assert action_ids(reusing_one_dict()) == [action_id({"at": at}) for at in range(3)]


def test_an_iterables_own_error_passes_through():
    def failing():
        yield from batch(2000)
        raise OSError("the disk is gone")

    with pytest.raises(OSError, match="the disk is gone"):
        action_ids(failing())


@pytest.mark.parametrize("position", [0, 3, 2000])
@pytest.mark.parametrize("bad", ["private", {"private": 2**53}, {"private": "\ud800"}])
def test_an_error_names_the_first_bad_action(position, bad):
    with pytest.raises(InvalidInput, match=rf"^actions\[{position}\]: ") as refusal:
        action_ids([*batch(position), bad, None])
    assert "private" not in repr(refusal.value)


@pytest.mark.parametrize("not_a_batch", [ACTION, {}, "", None, 7])
def test_what_is_not_a_batch_is_refused(not_a_batch):
    with pytest.raises(InvalidInput, match="expected an iterable of actions"):
        action_ids(not_a_batch)


def test_the_action_itself_is_one_level_of_nesting():
    deepest = {"a": nested(MAX_DEPTH - 1)}
    assert action_id(deepest) == id_by_the_book(deepest)
    with pytest.raises(InvalidInput, match="levels deep"):
        action_id({"a": nested(MAX_DEPTH)})


def test_an_action_past_the_size_limit_is_refused(monkeypatch):
    monkeypatch.setattr(canonical, "MAX_DOCUMENT_BYTES", 1000)
    with pytest.raises(InvalidInput, match="over 1,000 bytes"):
        action_id(OrderedDict(note="x" * 1000))


@posix_only
def test_ctrl_c_stops_a_batch():
    # No Python code runs in `repeat`, so only the kernel can notice the signal.
    actions = itertools.repeat(ACTION, 5_000_000)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.02)
            action_ids(actions)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert next(actions, None) is not None


def test_other_threads_run_during_a_batch():
    actions = [ACTION] * 5_000_000
    unread = iter(actions)

    def cut_short():
        while unread.__length_hint__() == len(actions):
            time.sleep(0.001)
        actions.clear()

    thread = threading.Thread(target=cut_short, daemon=True)
    thread.start()
    assert 0 < len(action_ids(unread)) < 5_000_000
    thread.join()


@posix_only
@pytest.mark.parametrize("threads", ["1", "2"])
def test_batches_work_on_both_sides_of_a_fork(threads):
    script = f"""
import os
from phase_memory.digest import action_ids
actions = [{ACTION}] * 5000
ids = action_ids(actions)
if os.fork() == 0:
    os._exit(action_ids(actions) != ids)
print(os.wait()[1], len(ids), *set(ids))
"""
    assert python(script, PHASE_MEMORY_THREADS=threads) == f"0 5000 {action_id(ACTION)}"
