"""A log goes on under a new key, and the first public key still verifies all of it."""

import shutil
from contextlib import closing

import pytest

from logs import append, beside, event, hand_over, lines, verify
from phase_memory import InvalidInput
from phase_memory.adapters.jsonl_sink import JsonlSink
from phase_memory.audit import (
    KeyRetired,
    LogDamaged,
    SigningKey,
    Tree,
    prove_event,
    sign_checkpoint,
    verify_checkpoint,
    verify_event,
)
from phase_memory.audit.certificate import sign_certificate, verify_certificate
from phase_memory.audit.keys import read_signing_key


@pytest.fixture
def path(tmp_path):
    return tmp_path / "audit" / "events.jsonl"


@pytest.fixture
def keyed(tmp_path):
    return {"signing_key_file": tmp_path / "keys" / "signing.key", "max_bytes": 60}


def successor(key):
    return SigningKey.generate(key.public.name)


def proof(path, index):
    with closing(JsonlSink.open_log(path)) as log:
        return prove_event(log, index, event(index).line)


def tree(path, size):
    with closing(JsonlSink.open_log(path)) as log:
        return Tree.stored(log.hashes, size)


def test_each_key_verifies_the_log_and_what_was_kept_of_it(path, keyed, tmp_path):
    keys, kept, proofs = [], [], []
    for start in (0, 5, 10):
        append(path, range(start, start + 5), **keyed)
        kept.append(beside(path, "checkpoint").read_bytes())
        proofs.append(proof(path, start + 4))
        if start == 0:
            with closing(JsonlSink(path, **keyed)) as sink:
                assert sink.archive(tmp_path / "archive")
        keys.append(hand_over(path, **keyed).public)
    keys.append(read_signing_key(keyed["signing_key_file"]).public)
    assert len(set(keys)) == 4
    for key in (None, *keys):
        for note in kept:
            status = verify(path, key, note)
            assert (status.sealed, [each.size for each in status.handovers]) == (15, [5, 10, 15])
            assert status.archived
    assert [verify_event(each, keys[0])[0] for each in proofs] == [4, 9, 14]
    assert verify_event(proof(path, 7), keys[-1])[0] == 7
    with pytest.raises(LogDamaged, match="not signed by"):  # so a stolen key forges none
        verify_event(proofs[0], keys[-1])
    with closing(JsonlSink(path, **keyed)) as sink:
        assert sink.archive(tmp_path / "archive")
        certificate = sign_certificate(sink.current_key(), {"case": "7"})
    assert verify_certificate(certificate, keys[0]) == {"case": "7"}
    assert verify(path, keys[0], kept[0], [tmp_path / "archive"]).archived == 0


def test_a_retired_key_cannot_sign_past_its_handover(path, keyed):
    old = hand_over(append(path, range(3), **keyed), **keyed)
    append(path, range(3, 6), **keyed)
    honest, late = beside(path, "checkpoint").read_bytes(), sign_checkpoint(old, tree(path, 6))
    new = verify(path).handovers[0].new
    with pytest.raises(LogDamaged, match="retired after event 3"):
        verify(path, old.public, late)
    beside(path, "archived").write_bytes(sign_checkpoint(old, tree(path, 6), archived=True))
    with pytest.raises(LogDamaged, match="archive note covers 6 events"):
        verify(path, new)
    beside(path, "archived").unlink()
    forked = sign_checkpoint(old.hand_over(successor(old), tree(path, 3)), tree(path, 6))
    for forged in (late, forked):
        beside(path, "checkpoint").write_bytes(forged)
        with pytest.raises(LogDamaged, match="lacks a hand-over"):
            verify(path, old.public, honest)
        with pytest.raises(LogDamaged, match="not signed by"):
            verify(path, new)
        with pytest.raises(LogDamaged, match="cannot be continued"):
            JsonlSink(path, **keyed)


def test_a_new_key_cannot_rewrite_or_cut_what_it_was_handed(path, keyed, tmp_path):
    old = hand_over(append(path, range(3), **keyed), **keyed)
    with closing(JsonlSink(path, **keyed)) as sink:
        new = sink.current_key()
    with pytest.raises(LogDamaged, match="ends before the hand-over"):
        verify_checkpoint(sign_checkpoint(new, tree(path, 2)), old.public)
    other = append(tmp_path / "other" / "events.jsonl", range(10, 14))
    beside(other, "checkpoint").write_bytes(sign_checkpoint(new, tree(other, 4)))
    with pytest.raises(LogDamaged, match="first 3 events are not those"):
        verify(other, old.public)


def test_no_byte_of_a_checkpoint_with_handovers_can_be_changed():
    first = SigningKey.generate()
    second = first.hand_over(successor(first), Tree())
    note = sign_checkpoint(second.hand_over(successor(first), Tree()), Tree())
    assert verify_checkpoint(note, first.public).size == 0
    for at in range(len(note)):
        with pytest.raises(LogDamaged):
            verify_checkpoint(note[:at] + bytes([note[at] ^ 1]) + note[at + 1 :], first.public)


def test_a_key_cannot_take_over_by_its_own_word():
    first = SigningKey.generate()
    thief = successor(first)
    (claimed,) = successor(first).hand_over(thief, Tree()).handovers
    for handover in (claimed, claimed._replace(old=first.public)):
        with pytest.raises(LogDamaged):
            verify_checkpoint(sign_checkpoint(thief.after((handover,)), Tree()), first.public)


def test_only_a_new_key_of_the_same_log_is_handed_over_to():
    first = SigningKey.generate()
    second = first.hand_over(successor(first), Tree())
    for unfit in (first, second, SigningKey.generate()):
        with pytest.raises(InvalidInput, match="not a new key"):
            second.hand_over(unfit, Tree())


@pytest.mark.parametrize("is_named", [True, False])
def test_a_running_writer_takes_up_the_new_key_file(path, keyed, is_named):
    options = keyed if is_named else {}
    with closing(JsonlSink(path, **options)) as running:
        running.write([event(0)])  # not sealed yet
        first = hand_over(path, **options)
        hand_over(path, **options)
        running.write([event(1)])
    status = verify(path, first.public)
    assert (status.sealed, status.strays, len(status.handovers)) == (2, (), 2)


def test_a_writer_goes_on_only_if_its_variable_has_the_new_key(path):
    old = SigningKey.generate()
    new = successor(old)
    with (
        closing(JsonlSink(path, signing_key=old.secret)) as stale,
        closing(JsonlSink(path, signing_key=f"{new.secret} {old.secret}")) as ready,
    ):
        stale.write([event(0)])
        with closing(JsonlSink(path, signing_key=old.secret)) as rotating:
            rotating.hand_over(new, keep=False)
        with pytest.raises(KeyRetired, match="rotated after event 1"):
            stale.write([event("refused")])
        ready.write([event(1)])
    assert lines(path) == [event(0).line, event(1).line]
    assert verify(path, old.public).sealed == 2


def test_a_writer_never_goes_back_to_a_retired_key(path, tmp_path):
    old = SigningKey.generate()
    new = successor(old)
    append(path, range(2), signing_key=old.secret)
    before = shutil.copy(beside(path, "checkpoint"), tmp_path / "before")
    with closing(JsonlSink(path, signing_key=f"{new.secret} {old.secret}")) as sink:
        sink.hand_over(new, keep=False)
        shutil.copy(before, beside(path, "checkpoint"))
        with pytest.raises(LogDamaged, match="retired"):
            sink.write([event(2)])
