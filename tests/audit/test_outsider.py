import json
import os
import shutil
import subprocess
from base64 import b64encode
from contextlib import closing
from pathlib import Path

from logs import append, beside, event, require
from phase_memory.adapters.jsonl_sink import JsonlSink
from phase_memory.audit import prove_consistency, prove_event

GOPATH = Path("/usr/share/gocode")


def test_go_accepts_our_checkpoints_and_proofs_and_refuses_false_ones(tmp_path):
    has_go = shutil.which("go") and (GOPATH / "src/golang.org/x/mod/sumdb").is_dir()
    require(has_go, "Debian's golang-go, golang-golang-x-mod-dev and golang-golang-x-crypto-dev")
    path, notes, true, false = tmp_path / "events.jsonl", [], [], []
    for size in range(1, 21):
        append(path, [size - 1], max_bytes=150)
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
    key = {"Key": beside(path, "pub").read_text().strip()}
    answers = subprocess.run(
        ["go", "run", Path(__file__).with_name("outsider") / "main.go"],
        input="\n".join(json.dumps(claim | key) for claim in true + false),
        env=os.environ | {"GO111MODULE": "off", "GOPATH": str(GOPATH)},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    ).stdout.splitlines()
    assert [answer == "ok" for answer in answers] == [True] * 420 + [False] * 22
