import json
import os
import shutil
import subprocess
from base64 import b64encode
from contextlib import closing
from pathlib import Path

from logs import append, beside, event, hand_over, require
from phase_memory.adapters.jsonl_sink import JsonlSink
from phase_memory.audit import SigningKey, Tree, prove_consistency, prove_event, sign_checkpoint

GOPATH = Path("/usr/share/gocode")


def test_go_accepts_our_checkpoints_and_proofs_and_refuses_false_ones(tmp_path):
    has_go = shutil.which("go") and (GOPATH / "src/golang.org/x/mod/sumdb").is_dir()
    require(has_go, "Debian's golang-go, golang-golang-x-mod-dev and golang-golang-x-crypto-dev")
    path, notes, true, false = tmp_path / "events.jsonl", [], [], []
    retired = []
    for size in range(1, 21):
        append(path, [size - 1], max_bytes=150)
        if size in (7, 13):
            retired.append(hand_over(path, max_bytes=150))
        notes.append(beside(path, "checkpoint").read_text(encoding="utf-8"))
        with closing(JsonlSink.open_log(path)) as log:
            for at in range(size):
                hashes = [
                    b64encode(h).decode() for h in prove_consistency(log.hashes, at + 1, size)
                ]
                true.append({"Old": notes[at], "New": notes[-1], "Hashes": hashes})
                true.append({"Proof": prove_event(log, at, event(at).line).decode()})
            false.append({"Proof": prove_event(log, 0, event("other").line).decode()})
    false.append(true[-4] | {"Old": notes[2]})
    false.append(true[-2] | {"New": notes[-1].replace("\n20\n", "\n21\n")})
    with closing(JsonlSink.open_log(path)) as log:
        tree = Tree.stored(log.hashes, 20)
    late, stranger = sign_checkpoint(retired[0], tree).decode(), SigningKey.generate()
    # A retired key goes on; a stranger takes over; the second key's hand-over is edited.
    false.append(true[-2] | {"Old": late})
    false.append(true[-2] | {"New": late})
    usurper = stranger.hand_over(SigningKey.generate(stranger.public.name), tree)
    false.append(true[-2] | dict.fromkeys(("Old", "New"), sign_checkpoint(usurper, tree).decode()))
    false.append({"Proof": true[-1]["Proof"].replace("handover 13 ", "handover 14 ")})
    key = {"Key": beside(path, "pub").read_text().strip()}
    answers = subprocess.run(
        ["go", "run", Path(__file__).with_name("outsider") / "main.go"],
        input="\n".join(json.dumps(claim | key) for claim in true + false),
        env=os.environ | {"GO111MODULE": "off", "GOPATH": str(GOPATH)},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    ).stdout.splitlines()
    assert [answer == "ok" for answer in answers] == [True] * 420 + [False] * 26
