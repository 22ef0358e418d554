import json
from base64 import b64decode, b64encode
from hashlib import sha256

import pytest
from hypothesis import given
from hypothesis import strategies as st

from phase_memory import InvalidInput
from phase_memory.audit import (
    LogDamaged,
    PublicKey,
    SigningKey,
    Tree,
    hash_count,
    prove_consistency,
    prove_inclusion,
    sign_checkpoint,
    verify_checkpoint,
    verify_consistency,
    verify_inclusion,
)
from phase_memory.audit.tree import leaf_hash
from twins import assert_twins_agree


def root_by_definition(leaves):
    if len(leaves) < 2:
        return sha256(b"".join(b"\0" + leaf for leaf in leaves)).digest()
    k = 1 << (len(leaves) - 1).bit_length() - 1
    return sha256(b"\1" + root_by_definition(leaves[:k]) + root_by_definition(leaves[k:])).digest()


def accepts(check, *arguments):
    try:
        check(*arguments)
    except LogDamaged:
        return False
    return True


def test_known_root_and_key():
    root = Tree().extend(b"a\nb\nc\n")[0].root
    assert b64encode(root) == b"NmQuc8JUCrEh46a/lUWwokmCzYMOsT080Z3jzmwCHsE="
    public = SigningKey("example.com/log", bytes(32)).public
    assert str(public) == "example.com/log+1dde4531+ATtqJ7zOtqQtYqOo0CpvDXNlMhV3HeJDpjrASKGLWdop"


@given(st.lists(st.lists(st.binary(max_size=70).map(lambda b: b.replace(b"\n", b"\r")))))
def test_any_batching_gives_the_tree_of_the_standard_on_both_twins(batches):
    def grow():
        tree, stored = Tree(), b""
        for batch in batches:
            tree, hashes = tree.extend(b"".join(line + b"\n" for line in batch) + b"no LF")
            stored += hashes
        return tree, stored

    tree, stored = assert_twins_agree(grow)
    assert tree.root == root_by_definition([line for batch in batches for line in batch])
    assert len(stored) == 32 * hash_count(tree.size)


def test_twins_agree_on_a_batch_that_is_split_among_threads():
    lines = b"".join(b"x" * (n * 7 % 900) + b"\n" for n in range(3000)) + b"y" * 10**6 + b"\n"
    assert assert_twins_agree(lambda: Tree().extend(lines))[0].size == 3001


def test_twins_refuse_a_frontier_of_another_size():
    assert assert_twins_agree(lambda: Tree(3, bytes(32)).extend(b"a\n"))[0] is InvalidInput


def test_every_small_proof_holds_and_none_with_a_changed_hash():
    leaves = [b"%d" % n for n in range(20)]
    _, stored = Tree().extend(b"\n".join([*leaves, b""]))

    def hashes(start, count):
        return stored[32 * start : 32 * (start + count)]

    for size in range(1, 21):
        root = root_by_definition(leaves[:size])
        for at in range(size):
            old = at + 1, root_by_definition(leaves[: at + 1])
            for check, claim, proof in (
                (verify_inclusion, (leaf_hash(leaves[at]), at), prove_inclusion(hashes, at, size)),
                (verify_consistency, old, prove_consistency(hashes, at + 1, size)),
            ):
                check(*claim, size, root, proof)
                for bad in range(len(proof) + 1):
                    changed = [*proof[:bad], bytes(32), *proof[bad + 1 :]]
                    assert not accepts(check, *claim, size, root, changed)


def test_published_proofs(outside_data):
    cases = [*map(json.loads, (outside_data / "rfc6962/proofs.jsonl").read_text().splitlines())]
    assert len(cases) == 196
    for case in cases:
        check, names = {
            "inclusion": (verify_inclusion, ("leafHash", "leafIdx", "treeSize", "root")),
            "consistency": (verify_consistency, ("size1", "root1", "size2", "root2")),
        }[case["kind"]]
        claim = [case[n] if isinstance(case[n], int) else b64decode(case[n] or "") for n in names]
        proof = [b64decode(each) for each in case["proof"] or ()]
        assert accepts(check, *claim, proof) != case["wantErr"], case["file"]


def test_keys_survive_their_text_form_and_are_not_confused():
    for seed in range(40):  # some have a + in their base64
        key = SigningKey("example.com/log", bytes([seed]) * 32)
        assert SigningKey.parse(key.secret + "\r\n").public == PublicKey.parse(str(key.public))
    with pytest.raises(InvalidInput, match="is a private key") as refusal:
        PublicKey.parse(key.secret)
    assert key.secret[-20:] not in str(refusal.value)
    with pytest.raises(InvalidInput, match="not a signing key"):
        SigningKey.parse(str(key.public))


def test_a_witness_may_add_its_signature():
    key, witness = SigningKey.generate(), SigningKey.generate()
    note = sign_checkpoint(key, Tree())
    text = note.decode().split("\n\n")[0] + "\n"
    cosigned = note + witness.sign(text).split(b"\n\n")[1]
    assert verify_checkpoint(cosigned, key.public) == (0, sha256().digest())


def test_a_checkpoint_cannot_pass_for_an_archive_note():
    key = SigningKey.generate()
    for archived in (False, True):
        note = sign_checkpoint(key, Tree(), archived=archived)
        with pytest.raises(LogDamaged, match="another kind"):
            verify_checkpoint(note, key.public, archived=not archived)
