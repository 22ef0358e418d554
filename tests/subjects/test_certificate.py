"""From the request to a certificate that an outsider checks, through the real commands."""

import json
import re

import pytest

from commands import run
from operations import create_shared_workspace
from phase_memory import Runtime
from phase_memory.audit import LogDamaged, PublicKey, SigningKey, verify_certificate
from support import node


@pytest.fixture(scope="module")
def erased(tmp_path_factory):
    """The workspace, the action, its certificate, and the log's first public key."""
    folder = tmp_path_factory.mktemp("erased")
    with Runtime.from_config(create_shared_workspace(folder)) as runtime:
        nodes = [node("a", tenant="dana"), node("b", "Ask Dana Reyes", tenant="bob")]
        runtime.import_graph(nodes, "g", actor="ops", policy_context={"all_tenants": True})
    options = ["--mentions", "Dana Reyes", "--case", "DSR-41", "--actor", "ops"]
    asked = run("subject", "erase", "dana", *options, cwd=folder)
    action = re.search(r"Pending (\w+): erase_subject dana \(case DSR-41\)", asked.stdout)[1]
    assert f"review approve {action} --all-tenants --apply" in asked.stdout
    options = ["--all-tenants", "--apply", "--actor", "reviewer"]
    done = run("review", "approve", action, *options, cwd=folder)
    assert (done.returncode, "Every store was read back" in done.stdout) == (0, True)
    certificate = run("subject", "certificate", action, "--actor", "ops", cwd=folder).stdout
    return folder, action, certificate, (folder / "keys/signing.pub").read_text().strip()


def test_an_outsider_needs_only_the_public_key(erased, tmp_path):
    *_, certificate, key = erased
    mailed = certificate.replace("\n", "\r\n")
    done = run("subject", "verify", "-", "--key", key, "--json", stdin=mailed, cwd=tmp_path)
    stated = json.loads(done.stdout)["erasure"]
    assert (done.returncode, stated["case"], stated["reviewers"]) == (0, "DSR-41", ["reviewer"])
    forged = certificate.replace("DSR-41", "DSR-42")
    done = run("subject", "verify", "-", "--key", key, stdin=forged, cwd=tmp_path)
    assert (done.returncode, "was edited" in done.stderr) == (1, True)


def test_any_edit_another_key_or_another_kind_of_note_is_refused(erased):
    folder, _, certificate, key = erased
    lines = certificate.splitlines(keepends=True)
    edits = ["".join(lines[:at] + lines[at + 1 :]) for at in range(len(lines))]
    for note in (*edits, (folder / "audit/events.jsonl.checkpoint").read_bytes()):
        with pytest.raises(LogDamaged):
            verify_certificate(note, PublicKey.parse(key))
    with pytest.raises(LogDamaged):
        verify_certificate(certificate, SigningKey.generate().public)


def test_it_verifies_with_the_first_key_after_a_rotation_and_mentions_still_wait(erased):
    folder, action, old, key = erased
    assert run("keys", "rotate", "--actor", "ops", cwd=folder).returncode == 0
    with Runtime.from_config(folder / "phase-memory.toml") as runtime:
        new = runtime.erasure_certificate(action, actor="ops").data["certificate"]
        assert runtime.import_graph([node("c", "dana reyes")], "g", actor="ops").data["pending"]
    first, latest = map(PublicKey.parse, (key, (folder / "keys/signing.pub").read_text()))
    assert "handover" in new
    assert verify_certificate(new, first) == verify_certificate(old, first)
    assert verify_certificate(new, latest)["case"] == "DSR-41"


def test_no_one_is_told_of_a_search_that_was_not_made_or_that_found_no_one(tmp_path):
    create_shared_workspace(tmp_path)
    asked = run("subject", "erase", "dnaa", "--actor", "ops", cwd=tmp_path)
    action = re.search(r"Pending (\w+):", asked.stdout)[1]
    options = [action, "--all-tenants", "--actor", "reviewer"]
    assert "check its name" in run("review", "show", *options, cwd=tmp_path).stderr
    done = run("review", "approve", *options, "--apply", cwd=tmp_path).stdout
    certificate = run("subject", "certificate", action, "--actor", "ops", cwd=tmp_path).stdout
    key = ["--key", "keys/signing.pub"]
    for said in (done, run("subject", "verify", "-", *key, stdin=certificate, cwd=tmp_path).stdout):
        assert "Check that its name was right" in said
        assert "were not searched" in said and "mention of them" not in said


def test_a_reviewer_is_not_told_that_nothing_was_found_while_a_store_is_out_of_reach(tmp_path):
    config = create_shared_workspace(tmp_path)
    asked = run("subject", "erase", "dana", "--actor", "ops", cwd=tmp_path)
    action = re.search(r"Pending (\w+):", asked.stdout)[1]
    with config.open("a") as file:
        file.write('\n[backends.gone]\nuse = "markdown"\npath = "missing"\n')
    shown = run("review", "show", action, "--all-tenants", "--actor", "reviewer", cwd=tmp_path)
    assert shown.returncode == 0 and "gone" in shown.stderr
    assert "was found" not in shown.stderr
