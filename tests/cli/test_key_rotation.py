"""`keys rotate` and `keys salvage`, on whole workspaces."""

import json
import os
import pickle
import shutil
from itertools import count
from pathlib import Path

import pytest

from dict_backend import DictBackend, ref
from logs import contents, lines, verify
from phase_memory import InvalidInput, Runtime
from phase_memory.audit import PublicKey, SigningKey
from phase_memory.cli import main
from phase_memory.digest import Key
from phase_memory.ports import Item
from released.test_workspaces import clock
from stores import EVERYONE, approve, backup, carry_out, pending, recalled
from support import EMAIL, node

CONFIG, LOG = Path("phase-memory.toml"), Path("audit/events.jsonl")
SIGNING, DIGEST = Path("keys/signing.key"), Path("keys/digest.key")
RELEASED = Path(__file__).parent.parent / "released" / "0.2.0"


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command in a new workspace, checks its status, and returns all that it printed."""

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as end:
            main([*map(str, arguments)])
        printed = "".join(capsys.readouterr())
        assert end.value.code == status, printed
        return printed

    (tmp_path / "workspace").mkdir()
    monkeypatch.chdir(tmp_path / "workspace")
    run("init")
    configure('"agent:*" =', 'reviewer = ["*"]\n"agent:*" =')
    return run


def configure(old, new):
    assert old in CONFIG.read_text()
    CONFIG.write_text(CONFIG.read_text().replace(old, new))


def opened():
    return Runtime.from_config(CONFIG)


def stock(*nodes):
    with opened() as runtime:
        runtime.import_graph([*nodes] or [node("a", "Likes tea.")], "g", **EVERYONE)


def first_key():
    return PublicKey.parse(Path("keys/signing.pub").read_text())


def events(kind):
    return [e for e in map(json.loads, lines(LOG)) if e["operation_kind"] == kind]


def use_variables(monkeypatch):
    for name, file in (("SIGNING_KEY", SIGNING), ("DIGEST_KEY", DIGEST)):
        monkeypatch.setenv(name, file.read_text().strip())
    configure(f'signing_key_file = "{SIGNING}"', 'signing_key = "${SIGNING_KEY}"')
    configure(f'digest_file = "{DIGEST}"', 'digest_hex = "${DIGEST_KEY}"')


def test_the_store_and_old_receipts_outlast_rotations(cli):
    entity = {"type": "entity", "name": "Ada", "entityType": "person", "observations": []}
    stock(node("gone", "Lives by the river."), node("held", "Owns a boat."), node("a"), entity)
    with opened() as runtime:
        carry_out(runtime, runtime.request_delete("g", "gone"))
        waiting = pending(runtime.request_delete("g", "held"))
        old, before = runtime.compile_package("g"), backup(runtime)
    Path("prompt.txt").write_text(old.data["text"])
    cli("audit", "prove", old.operation_id, "-o", "old.proof")
    cli("audit", "checkpoint", "-o", "old.checkpoint")
    for _ in range(2):
        cli("keys", "rotate")
    with opened() as runtime:
        assert backup(runtime) == before
        new = runtime.compile_package("g")
        assert runtime.import_graph([node("again", "lives by the river.")], "g").data["pending"]
        approve(runtime, waiting)
        assert runtime.apply_lifecycle([waiting]).data["applied"]
    receipts = [each["details"] for each in events("package.compile")]
    assert new.data["text"] == old.data["text"]
    assert receipts[0]["compiled_digest"] != receipts[1]["compiled_digest"]
    assert not {e["digest"] for e in receipts[0]["selected"]} & {
        e["digest"] for e in receipts[1]["selected"]
    }
    for answer in (cli("audit", "match", "prompt.txt"), cli("audit", "trace", "Ada")):
        assert old.operation_id in answer
        assert new.operation_id in answer
    outsider = ("audit", "verify", "--key", "keys/signing.pub")
    assert cli(*outsider, "--checkpoint", "old.checkpoint").count("handed over") == 2
    assert len(json.loads(cli(*outsider, "--json"))["handovers"]) == 2
    cli("audit", "prove", new.operation_id, "-o", "new.proof")
    for proof in ("old.proof", "new.proof"):
        cli(*outsider, "--proof", proof)
    cli("doctor")


def test_our_record_of_a_backends_item_outlasts_a_rotation(cli):
    backend = DictBackend(keeps_only_text=True)
    ann = {"policy_context": {"tenant": "ann"}}
    values = {"open": {"text": "Likes tea."}, "shut": {"text": "Ill.", "labels": ["restricted"]}}
    with opened() as runtime:
        runtime.govern(backend, **ann).put_many(
            [Item(ref(key), each) for key, each in values.items()]
        )
    cli("keys", "rotate", "--digest")
    with opened() as runtime:
        shown = runtime.govern(backend, **ann).get_many([ref("open"), ref("shut")])
    assert backend.items[ref("shut")] == {"text": "Ill."}
    assert "tea" in repr(shown)
    assert "Ill." not in repr(shown)


@pytest.mark.parametrize("scrubs_writes", [False, True])
def test_pseudonyms_change_unless_the_store_holds_them(cli, scrubs_writes):
    configure('use = "patterns"', 'use = "patterns"\npseudonyms = true')
    if scrubs_writes:
        configure("# [writes]\n# scrub", "[writes]\nscrub")
    text = f"Write to {EMAIL}."
    stock(node("a", text))
    with opened() as runtime:
        carry_out(runtime, runtime.request_delete("g", "a"))
        before = runtime.compile_package([node("b", text)]).data["text"]
    cli("keys", "rotate", "--digest")
    with opened() as runtime:
        assert (runtime.compile_package([node("b", text)]).data["text"] == before) == scrubs_writes
        assert runtime.import_graph([node("b", text)], "g").data["pending"]


def test_a_pseudonym_from_before_a_rotation_never_overwrites_its_value(cli):
    configure('use = "patterns"', 'use = "patterns"\npseudonyms = true')
    stock(node("a", f"Write to {EMAIL}."))
    with opened() as runtime:
        shown = runtime.read_node("g", "a").data["node"]["text"]
    cli("keys", "rotate", "--digest")
    with opened() as runtime:
        with pytest.raises(InvalidInput, match="placeholder"):
            runtime.refresh("g", "a", text=f"{shown} Soon.")
        assert EMAIL in backup(runtime)["a"]["text"]


def test_a_rotated_key_is_copied_whole():
    key = Key.generate().rotated().rotated()
    assert Key.from_hex(key.hex()) == pickle.loads(pickle.dumps(key)) == key != key.current
    assert key.opaque_id("a") == key.history[2].opaque_id("a") != key.current.opaque_id("a")


def test_a_rotation_is_gated_and_audited_without_its_secrets(cli):
    stock()
    before = contents(Path("keys")).get
    cli("keys", "rotate", "--actor", "agent:a", status=3)
    assert [SIGNING.read_bytes(), DIGEST.read_bytes()] == [before(SIGNING), before(DIGEST)]
    printed = cli("keys", "rotate", "--json")
    refused, intent, done = events("keys.rotate")
    assert [each["stage"] for each in (refused, intent, done)] == ["aborted", "intent", "done"]
    digest, signing = done["details"]["rotation"]
    key = Key.from_hex(DIGEST.read_text())
    assert [digest["new"], digest["old"]] == [each.fingerprint for each in key.history]
    assert signing["new"] == str(SigningKey.parse(SIGNING.read_text()).public)
    for secret in (SIGNING.read_text()[-40:-1], key.secret.hex()):
        assert secret not in printed + LOG.read_text()
    assert not any(before(SIGNING) in each for each in contents(Path()).values())
    assert SIGNING.stat().st_mode & 0o777 == DIGEST.stat().st_mode & 0o777 == 0o600


def is_killed(arguments, step):
    """Runs a command in a process that dies before its `step`th call that changes the disk."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, 9)
        return status == 9
    calls = count()

    def dying(call):
        return lambda *given, **more: os._exit(9) if next(calls) == step else call(*given, **more)

    os.fsync = dying(lambda _: None)
    os.replace, os.link = dying(os.replace), dying(os.link)
    try:
        main(arguments)
    except SystemExit as end:
        os._exit(end.code)
    finally:
        os._exit(1)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("in_variables", [False, True])
def test_a_rotation_that_is_killed_at_any_step_loses_nothing(cli, monkeypatch, in_variables):
    stock()
    command, original = ["keys", "rotate"], Path.cwd()
    if in_variables:
        use_variables(monkeypatch)
        command += ["--save", "next"]
    for step in count():
        monkeypatch.chdir(shutil.copytree(original, original.with_name(f"step{step}")))
        was_killed = is_killed(command, step)
        verify(LOG, first_key())
        with monkeypatch.context() as deployed:
            if in_variables:
                cli(*command)
                deployed.setenv("SIGNING_KEY", Path("next/signing.key").read_text())
                deployed.setenv("DIGEST_KEY", Path("next/digest.key").read_text())
            with opened() as runtime:
                assert recalled(runtime) == ["a"]
        if not in_variables:
            cli(*command)
            assert not [*Path("keys").glob("*.next")]
        assert len(verify(LOG, first_key()).handovers) in ((1,) if in_variables else (1, 2))
        if not was_killed:
            break
    assert step > 15


def test_keys_in_variables_are_saved_and_hosts_can_get_them_first(cli, monkeypatch):
    use_variables(monkeypatch)
    stock()
    assert "--save DIR" in cli("keys", "rotate", status=2)
    assert "auditors" in cli("keys", "rotate", "--save", "audit/next", status=2)
    with opened() as stale:
        cli("keys", "rotate", "--save", "next", "--prepare")
        assert recalled(stale) == ["a"]
    old, new = os.environ["SIGNING_KEY"], Path("next/signing.key").read_text()
    monkeypatch.setenv("SIGNING_KEY", f"{old} {new}")
    monkeypatch.setenv("DIGEST_KEY", Path("next/digest.key").read_text())
    with opened() as ready:
        assert "Handed the jsonl log over" in cli("keys", "rotate", "--save", "next")
        assert recalled(ready) == ["a"]
    assert cli("keys", "rotate", "--save", "next").count("in force already") == 2
    monkeypatch.setenv("SIGNING_KEY", old)
    assert "was rotated after event" in cli("export", "--graph", "g", status=2)
    assert len(verify(LOG, first_key()).handovers) == 1


def test_a_saved_key_of_another_workspace_is_refused(cli):
    Path("next").mkdir()
    Path("next/digest.key").write_text(Key.generate().rotated().hex())
    Path("next/signing.key").write_text(SigningKey.generate().secret)
    assert "does not follow" in cli("keys", "rotate", "--digest", "--save", "next", status=2)
    assert "not a new key" in cli("keys", "rotate", "--signing", "--save", "next", status=2)
    assert not verify(LOG, first_key()).handovers


def test_a_released_workspace_rotates(cli):
    shutil.copytree(RELEASED, Path(), dirs_exist_ok=True)
    first = SigningKey("example.com/released", bytes(range(32)))
    SIGNING.write_text(first.secret)
    DIGEST.write_text(bytes(range(32, 64)).hex())
    kept = Path(f"{LOG}.checkpoint").read_bytes()
    approved = json.loads(Path("expected.json").read_text())["actions"]["approved"]
    configure("reviewer =", 'ops = ["*"]\nreviewer =')
    cli("keys", "rotate")
    with Runtime.from_config(CONFIG, clock=clock) as runtime:  # approvals expire
        acme = runtime.bind(actor="reviewer", tenant="acme")
        assert acme.import_graph([node("x", "Lives by the river.")], "g").data["pending"]
        assert acme.apply_lifecycle([approved]).data["applied"]
    assert verify(LOG, first.public, kept).handovers


def test_a_backup_from_before_a_rotation_restores_with_the_latest_keys(cli):
    stock(node("a", "Likes tea."), node("gone", "Lives by the river."))
    cli("backup", "../old.tar")
    cli("keys", "rotate")
    cli("backup", "../new.tar", "--with-keys")
    with opened() as runtime:
        carry_out(runtime, runtime.request_delete("g", "gone"))
    cli("restore", "../old.tar", "../old", "--keys", "keys", "--log", "audit")
    cli("restore", "../new.tar", "../new", "--log", "audit")
    for folder in (Path("../old"), Path("../new")):
        with Runtime.from_config(folder / CONFIG) as runtime:
            assert recalled(runtime) == ["a"]
        assert verify(folder / LOG, first_key()).handovers


def test_without_the_digest_key_the_memories_get_out_as_they_were(cli):
    stock(
        node("open", "Likes tea."),
        node("shut", "Is ill.", labels=["restricted"]),
        node("summary", "Is away.", derived_from=["shut"]),
        node("gone", "Lives by the river."),
        node("held", "Owns a boat."),
        node("theirs", "Likes trains.", tenant="globex"),
        {"type": "entity", "name": "Bo", "entityType": "person", "secret": True},
        node("about", "Bo is away.", derived_from=["Bo"]),
    )
    with opened() as runtime:
        runtime.import_graph([node("other")], "../other", **EVERYONE)
        carry_out(runtime, runtime.request_delete("g", "gone"))
        runtime.request_delete("g", "held")
        before = recalled(runtime, **EVERYONE)
    assert before == ["open", "theirs"]
    DIGEST.unlink()
    for command in (["init"], ["export", "--graph", "g"]):
        assert "keys salvage" in cli(*command, status=2)
    cli("keys", "salvage", "out", "--actor", "agent:a", status=3)
    assert not DIGEST.exists()
    assert not Path("out").exists()
    report = json.loads(cli("keys", "salvage", "out", "--json"))
    assert [each["code"] for each in report["diagnostics"]] == ["tombstones"]
    assert not any(b"river" in each for each in contents(Path("out")).values())
    assert {each["source_ref"] for each in events("graph.export")} == {"keys salvage"}
    assert "in use" in cli("keys", "salvage", "out", status=2)
    for file in Path().glob("memory.db*"):
        file.rename(f"old-{file}")
    cli("init")
    cli("doctor", "--accept-store")
    for each in report["graphs"]:
        cli("import", each["file"], "--graph", each["graph"], "--all-tenants")
    with opened() as runtime:
        assert recalled(runtime, **EVERYONE) == before
        stale, waiting = runtime.list_reviews("g").data["actions"]
        assert stale["nodes"] == waiting["nodes"] == ["held"]
        approve(runtime, waiting)
        runtime.apply_lifecycle([waiting])
        assert "held" not in backup(runtime)
        assert not runtime.list_reviews("g").data["actions"]
    verify(LOG, first_key())


def test_a_salvage_names_what_must_be_done_again(cli, monkeypatch):
    stock(node("a"), node(EMAIL, "Owns a boat."))
    with opened() as runtime:
        runtime.request_delete("g", EMAIL)
        runtime.import_graph([node("a", labels=["restricted"])], "g")
        with runtime.agent_run("thread") as run:
            run.mark_untrusted("https://shop.example")
        guard = runtime.govern(DictBackend(keeps_only_text=True), policy_context={"tenant": "ann"})
        guard.put_many([Item(ref("shut"), {"text": "Ill.", "labels": ["restricted"]})])
    use_variables(monkeypatch)
    monkeypatch.setenv("DIGEST_KEY", Key.generate().hex())
    assert "keys salvage" in cli("export", "--graph", "g", status=2)
    monkeypatch.delenv("DIGEST_KEY")
    report = json.loads(cli("keys", "salvage", "out", "--json", status=1))
    codes = {each["code"] for each in report["diagnostics"]}
    assert codes >= {"backend_labels", "pending_deletions", "pending_changes", "untrusted_origins"}
    assert "restricted" in Path("out/backend-labels.json").read_text()
    file = Path(report["graphs"][0]["file"])
    with Runtime(policy={"denied_labels": ["restricted"]}) as runtime:
        runtime.import_graph(file, "g")
        assert recalled(runtime) == []


def test_a_config_without_keys_makes_none_beside_an_old_store(cli):
    configure(f'[keys]\ndigest_file = "{DIGEST}"', "")
    stock()
    DIGEST.unlink()
    assert "keys salvage" in cli("export", "--graph", "g", status=2)
    assert not DIGEST.exists()


def test_the_new_public_key_is_in_a_file_and_verifies_the_log(cli):
    stock()
    first = first_key()
    for _ in range(2):
        assert "keys/signing.latest.pub" in cli("keys", "rotate")
        latest = PublicKey.parse(Path("keys/signing.latest.pub").read_text())
        assert latest == SigningKey.parse(SIGNING.read_text()).public != first == first_key()
    cli("audit", "verify", "--log", "audit", "--key", "keys/signing.latest.pub")
