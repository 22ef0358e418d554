"""A backup is whole and consistent, and a restore brings back nothing that was erased."""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from contextlib import closing
from hashlib import sha256

import pytest

from commands import run
from phase_memory import ConfigError, Denied, InvalidInput, Runtime, StoreError
from phase_memory.adapters.jsonl_sink import JsonlSink
from phase_memory.adapters.sqlite_store import SqliteStore
from phase_memory.audit import LogDamaged, PublicKey, verify_log
from phase_memory.audit.query import entries
from phase_memory.config.workspace import create_workspace
from phase_memory.pipeline.events import login_name
from phase_memory.runtime.backup import back_up
from phase_memory.runtime.restore import restore
from phase_memory.store import rows as shelves
from released.test_workspaces import CONFIGURED, RELEASES, clock, write_keys
from stores import EVERYONE, approve, carry_out, pending, recalled
from support import node

CONFIG = "phase-memory.toml"
BACKUPS = int(os.environ.get("BACKUP_ROUNDS", "6"))
SHELVES = [each for name, each in vars(shelves).items() if name.isupper() and type(each) is str]


class Workspace:
    """As `init` makes it, with a reviewer and three memories. `edits` change its config."""

    def __init__(self, root, *edits):
        self.root, self.folder = root, root / "live"
        self.file, self.new = root / "backup.tar", root / "new"
        self.config, self.log = self.folder / CONFIG, self.folder / "audit"
        self.keys = self.folder / "keys"
        create_workspace(self.folder, login_name())
        self.edit(('"agent:*" =', 'reviewer = ["*"]\n"agent:*" ='), *edits)
        with self.open() as runtime:
            runtime.import_graph([node("a", "zebra"), node("b", "yak"), node("c")], "g")

    def edit(self, *edits):
        for old, new in edits:
            assert old in self.config.read_text()
            self.config.write_text(self.config.read_text().replace(old, new))

    def open(self):
        return Runtime.from_config(self.config)

    def open_restored(self):
        return Runtime.from_config(self.new / CONFIG)

    def erase(self, id):
        with self.open() as runtime:
            carry_out(runtime, runtime.request_delete("g", id))

    def back_up(self, **options):
        return back_up(self.config, self.file, **{"with_keys": True, **options}).data

    def restore(self, **options):
        return restore(self.file, self.new, **options).data

    def recalled(self):
        with self.open_restored() as runtime:
            return recalled(runtime)

    def refuses(self, error, match, **options):
        before = contents(self.root)
        with pytest.raises(error, match=match):
            self.restore(**options)
        assert contents(self.root) == before


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def holds(folder, text):
    return any(text.encode() in content for content in contents(folder).values() if content)


def events(folder):
    with closing(JsonlSink.open_log(folder)) as log:
        verify_log(log)
        return [entry.event for entry in entries(log)]


def members(file):
    with tarfile.open(file) as tar:
        return {each.name: tar.extractfile(each).read() for each in tar}


def rewrite(file, changed, *, checksums=True, extra=None):
    """Edit a backup as someone would who knows its format."""
    found = members(file) | changed
    manifest = json.loads(found.pop("manifest.json"))
    for name, content in changed.items() if checksums else ():
        if name in found:
            manifest["files"][name] = {"size": len(content), "sha256": sha256(content).hexdigest()}
    manifest["checksum"] = sha256(json.dumps(manifest | {"checksum": ""}).encode()).hexdigest()
    with tarfile.open(file, "w") as tar:
        for name, content in (found | {"manifest.json": json.dumps(manifest).encode()}).items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
        if extra:
            tar.addfile(extra)


def test_a_restored_workspace_has_every_row_and_goes_on_with_its_reviews(workspace):
    workspace.erase("a")
    with workspace.open() as runtime:
        approve(runtime, action := pending(runtime.request_delete("g", "b")))
        rows = sorted(runtime.store.read(SHELVES, None, None))
    workspace.back_up()
    config = workspace.config.read_bytes()
    shutil.rmtree(workspace.folder)
    workspace.restore()
    assert (workspace.new / CONFIG).read_bytes() == config
    with workspace.open_restored() as runtime:
        assert sorted(runtime.store.read(SHELVES, None, None)) == rows
        assert runtime.apply_lifecycle([action]).data["applied"]
        assert runtime.import_graph([node("again", "zebra")], "g").data["pending"]
        assert runtime.diagnose_store(**EVERYONE).data["healthy"]


@pytest.mark.parametrize("bookmarks", ["current", "stale", "missing"])
def test_what_the_log_has_erased_since_stays_erased(workspace, bookmarks):
    workspace.back_up()
    file = workspace.log / "events.jsonl.stores"
    stale = file.read_bytes()
    workspace.erase("a")
    with workspace.open() as runtime:
        runtime.request_delete("g", "b")
    if bookmarks != "current":
        file.write_bytes(stale) if bookmarks == "stale" else file.unlink()
    original = contents(workspace.folder)
    accepted = workspace.restore(log=workspace.log)["accepted"]
    assert (accepted["deleted"], accepted["held"]) == (["a"], ["b"])
    assert workspace.recalled() == ["c"]
    assert holds(workspace.new, "yak")
    assert not holds(workspace.new, "zebra")
    assert contents(workspace.folder) == original
    before = events(workspace.log)
    assert events(workspace.new / "audit")[: len(before)] == before


def test_the_commands_say_what_a_backup_lacks_and_what_a_restore_did_not_do(workspace):
    taken = run("backup", "../backup.tar", cwd=workspace.folder)
    assert f"not in the backup: {workspace.keys / 'signing.key'}" in taken.stderr
    workspace.erase("a")
    asked = run("restore", "backup.tar", "new", cwd=workspace.root)
    assert asked.returncode == 2
    assert all(each in asked.stderr for each in ("digest.key", "signing.key", "--keys FOLDER"))
    done = run("restore", "backup.tar", "new", "--keys", "live/keys", cwd=workspace.root)
    assert done.returncode == 0
    assert "were NOT applied" in done.stderr
    assert "--log FOLDER" in done.stderr
    assert workspace.recalled() == ["a", "b", "c"]
    options = ("--keys", "live/keys", "--log", "live/audit")
    done = run("restore", "backup.tar", "newer", *options, cwd=workspace.root)
    assert "Nodes erased again: 1." in done.stdout
    assert "NOT" not in done.stderr


def test_a_backup_is_private_and_holds_no_key_unless_asked(workspace):
    workspace.back_up(with_keys=False)
    for name in ("digest.key", "signing.key"):
        assert (workspace.keys / name).read_bytes().strip() not in workspace.file.read_bytes()
    workspace.restore(keys=workspace.keys)
    for path in (workspace.file, workspace.new, *workspace.new.rglob("*")):
        assert os.name != "posix" or not path.stat().st_mode & 0o077 or path.name == ".gitignore"


def test_another_workspaces_keys_are_refused(workspace):
    workspace.back_up(with_keys=False)
    create_workspace(other := workspace.root / "other", "ops")
    workspace.refuses(ConfigError, "--keys FOLDER", keys=other / "keys")
    shutil.copy(workspace.keys / "signing.key", other / "keys")
    workspace.refuses(ConfigError, "made with another key", keys=other / "keys")
    workspace.refuses(InvalidInput, "lacks the digest key", keys=other)


def test_a_backup_from_before_a_rotation_restores_with_the_log_and_keys_from_after(workspace):
    workspace.back_up()
    assert run("keys", "rotate", cwd=workspace.folder).returncode == 0
    workspace.erase("a")
    workspace.refuses(ConfigError, "with --log the latest ones", log=workspace.log)
    workspace.refuses(ConfigError, "from the time of the backup", keys=workspace.keys)
    workspace.restore(log=workspace.log, keys=workspace.keys)
    assert workspace.recalled() == ["b", "c"]
    first = PublicKey.parse((workspace.keys / "signing.pub").read_text())
    with closing(JsonlSink.open_log(workspace.new / "audit")) as log:
        assert len(verify_log(log, first).handovers) == 1
    back_up(workspace.new / CONFIG, later := workspace.root / "later.tar", with_keys=True)
    assert restore(later, workspace.root / "later", log=workspace.new / "audit").data["events"]


def test_the_services_tokens_are_not_needed(workspace):
    workspace.edit(("[review]", '[[server.clients]]\ntoken = "${APP_TOKEN}"\n[review]'))
    assert workspace.back_up()["not_included"] == ["the value of ${APP_TOKEN}"]
    workspace.restore()
    assert workspace.recalled() == ["a", "b", "c"]


def test_both_are_gated_and_logged(workspace):
    workspace.edit(('"agent:*" = [', '"agent:*" = ["graph.export", "store.repair.diagnostics",'))
    with pytest.raises(Denied, match=r"memory\.reveal"):
        workspace.back_up(actor="agent:a")
    assert [*workspace.root.iterdir()] == [workspace.folder]
    assert events(workspace.log)[-1]["details"] == {"code": "gateway_denied"}
    digest = workspace.back_up()["sha256"]
    assert digest == sha256(members(workspace.file)["manifest.json"]).hexdigest()
    assert events(workspace.log)[-1]["details"]["backup"] == {"sha256": digest, "with_keys": True}
    workspace.refuses(Denied, r"memory\.reveal", actor="agent:a")
    workspace.restore()
    restored = events(workspace.new / "audit")[-1]
    assert restored["details"]["backup"] == {"sha256": digest, "with_log": False}


def test_nothing_is_replaced(workspace):
    for name in (CONFIG, "audit/backup.tar", "memory.db-journal"):
        with pytest.raises(InvalidInput):
            back_up(workspace.config, workspace.folder / name)
    workspace.back_up()
    with pytest.raises(InvalidInput, match="there already"):
        workspace.back_up()
    workspace.new.mkdir()
    workspace.refuses(InvalidInput, "there already")


def test_a_failed_backup_leaves_no_file(workspace, monkeypatch):
    def fail(self):
        raise OSError("the disk is full")

    monkeypatch.setattr(JsonlSink, "snapshot", fail)
    with pytest.raises(OSError, match="full"):
        workspace.back_up()
    assert [*workspace.root.iterdir()] == [workspace.folder]
    assert events(workspace.log)[-1]["stage"] == "aborted"


KILLED = """
import os, pkgutil, sys
from pathlib import Path
from phase_memory.runtime.backup import back_up

config, file, owner, method = sys.argv[1:]
setattr(pkgutil.resolve_name(f"phase_memory.{owner}"), method, lambda *_: os._exit(9))
back_up(Path(config), Path(file), with_keys=True)
"""
MOMENTS = {
    "holding the store's lock": ("adapters.jsonl_sink:JsonlSink", "snapshot"),
    "before the manifest": ("formats.backup_file:BackupWriter", "finish"),
    "before it is synced and logged": ("formats.output:Output", "sync"),
    "before it gets its name": ("formats.output:Output", "publish"),
}


@pytest.mark.parametrize("moment", MOMENTS)
def test_a_killed_backup_leaves_nothing_to_restore_and_a_workspace_that_works(workspace, moment):
    command = [sys.executable, "-c", KILLED, workspace.config, workspace.file, *MOMENTS[moment]]
    assert subprocess.run(command, check=False).returncode == 9
    left = [each for each in workspace.root.rglob("*") if not each.is_relative_to(workspace.folder)]
    assert left
    for path in left:
        assert path.relative_to(workspace.root).parts[0].endswith(".part")
        assert os.name != "posix" or not path.stat().st_mode & 0o077
        with pytest.raises(InvalidInput):
            restore(path, workspace.new)
    workspace.erase("a")
    with workspace.open() as runtime:
        assert runtime.diagnose_store(**EVERYONE).data["healthy"]
    workspace.back_up()
    workspace.restore(log=workspace.log)
    assert workspace.recalled() == ["b", "c"]


def test_no_backup_is_taken_of_what_could_not_be_restored(workspace):
    store, log = workspace.folder / "memory.db", workspace.log / "events.jsonl"
    older = store.read_bytes()
    workspace.erase("a")
    newer = store.read_bytes()
    store.write_bytes(older)
    with pytest.raises(StoreError, match="--accept-store"):
        workspace.back_up()
    store.write_bytes(newer)
    log.write_bytes(log.read_bytes().replace(b'"intent"', b'"INTENT"', 1))
    with pytest.raises(LogDamaged):
        workspace.back_up()


def test_a_log_that_does_not_continue_the_backups_is_refused(workspace):
    older = shutil.copytree(workspace.log, workspace.root / "older")
    workspace.back_up()
    other = Workspace(workspace.root / "other")
    for log in (older, other.log):
        workspace.refuses(InvalidInput, "continues the backup's", log=log)
    workspace.refuses(InvalidInput, "holds no log", log=workspace.keys)
    workspace.erase("a")
    file = workspace.log / "events.jsonl"
    file.write_bytes(file.read_bytes().replace(b'"tombstones"', b'"tombstonez"'))
    workspace.refuses(InvalidInput, "was edited", log=workspace.log)


def test_the_keys_tell_of_a_newer_log(workspace):
    workspace.back_up()
    older = shutil.copytree(workspace.log, workspace.root / "older")
    workspace.erase("a")
    later = len(events(workspace.log)) - len(events(older))
    assert workspace.restore(log=older, keys=workspace.keys)["later_events"] == later > 0


def test_a_damaged_or_edited_backup_is_refused(workspace):
    workspace.back_up()
    whole, store = workspace.file.read_bytes(), members(workspace.file)["memory.db"]
    for damaged in (b"", b"no tar" * 200, whole[:1000], whole[: len(whole) // 2]):
        workspace.file.write_bytes(damaged)
        workspace.refuses(InvalidInput, "no sound backup")
    workspace.file.write_bytes(whole)
    edited = {"memory.db": store.replace(b"zebra", b"cobra")}
    rewrite(workspace.file, edited, checksums=False)
    workspace.refuses(InvalidInput, r"memory\.db does not have the checksum")
    rewrite(workspace.file, edited)
    workspace.refuses(InvalidInput, "no record of this backup", log=workspace.log)
    rewrite(workspace.file, {"audit/events.jsonl": b"{}\n"})
    workspace.refuses(LogDamaged, "the log in the backup")


@pytest.mark.parametrize("damage", [(b'_at": "2', b'_at": "1'), (b'"checksum"', b'"checksun"')])
def test_a_damaged_manifest_is_refused_without_the_log_too(workspace, damage):
    workspace.back_up()
    whole, manifest = workspace.file.read_bytes(), members(workspace.file)["manifest.json"]
    workspace.file.write_bytes(whole.replace(manifest, manifest.replace(*damage)))
    workspace.refuses(InvalidInput, r"manifest\.json does not have the checksum")


@pytest.mark.parametrize("name", ["../out", "keys/../../out", "{root}/out", "..\\out", "~/out"])
def test_no_name_in_a_backup_leads_out_of_the_folder(workspace, name):
    name = name.format(root=workspace.root)
    workspace.back_up()
    whole = workspace.file.read_bytes()
    rewrite(workspace.file, {name: b"x"})
    workspace.refuses(InvalidInput, "stays within the workspace")
    workspace.file.write_bytes(whole)
    manifest = json.loads(members(workspace.file)["manifest.json"]) | {"log": name}
    rewrite(workspace.file, {"manifest.json": json.dumps(manifest).encode()})
    workspace.refuses(InvalidInput, "stays within the workspace")


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.LNKTYPE])
def test_a_link_in_a_backup_is_refused(workspace, kind):
    workspace.back_up()
    link = tarfile.TarInfo("link")
    link.type, link.linkname = kind, str(workspace.folder)
    rewrite(workspace.file, {}, extra=link)
    workspace.refuses(InvalidInput, "holds a link")


def test_paths_that_lead_elsewhere_are_brought_into_the_new_folder(tmp_path, monkeypatch):
    data = tmp_path / "data"
    monkeypatch.setenv("DATA", str(data))
    mirror = f'[[sinks]]\nuse = "jsonl"\npath = "{data.as_posix()}/mirror/log.jsonl"\n'
    workspace = Workspace(
        tmp_path,
        ('"memory.db"', f'"{data.as_posix()}/m.db"'),
        ('"audit/events.jsonl"', '"${DATA}/logs/e.jsonl"'),
        ('"keys/signing.key"', '"../data/sign.key"'),
        ("[[redactors]]", f"{mirror}\n[[redactors]]"),
    )
    lacking = workspace.back_up()["not_included"]
    assert lacking == ["the value of ${DATA}", "what went to the further sink 'jsonl'"]
    workspace.erase("a")
    original = contents(data)
    workspace.restore(log=data / "logs")
    assert workspace.recalled() == ["b", "c"]
    assert contents(data) == original
    assert "# Who may do what." in (workspace.new / CONFIG).read_text()


def test_a_key_in_the_config_or_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("DIGEST", "ab" * 32)
    workspace = Workspace(tmp_path, ('digest_file = "keys/digest.key"', 'digest_hex = "${DIGEST}"'))
    assert workspace.back_up(with_keys=False)["keys_left_out"] == [f"{workspace.keys}/signing.key"]
    monkeypatch.delenv("DIGEST")
    workspace.refuses(ConfigError, "reads DIGEST from the environment", keys=workspace.keys)
    workspace.edit(("${DIGEST}", "ab" * 32))
    with pytest.raises(ConfigError, match="holds a key itself"):
        back_up(workspace.config, tmp_path / "other.tar")
    monkeypatch.setenv("DIGEST", "ab" * 32)
    workspace.restore(keys=workspace.keys)
    assert workspace.recalled() == ["a", "b", "c"]


def test_an_erasure_in_an_archived_segment_is_not_missed(tmp_path):
    workspace = Workspace(tmp_path, ("signing_key_file", "max_bytes = 1\nsigning_key_file"))
    folders = [tmp_path / "first", tmp_path / "second"]
    with workspace.open() as runtime:
        runtime.sinks[0].archive(folders[0])
    assert "archived segments" in workspace.back_up()["not_included"][0]
    restore(workspace.file, tmp_path / "plain")
    workspace.erase("a")
    with workspace.open() as runtime:
        runtime.sinks[0].archive(folders[1])
    workspace.refuses(InvalidInput, "--archive DIR", log=workspace.log)
    workspace.restore(log=workspace.log, archives=folders)
    assert workspace.recalled() == ["b", "c"]


def test_a_backends_data_is_named_and_is_not_in_the_backup(tmp_path):
    table = '[backends.notes]\nuse = "markdown"\npath = "notes"\ntenants = false\n[review]'
    workspace = Workspace(tmp_path, ("[review]", table))
    (notes := workspace.folder / "notes").mkdir()
    (notes / "a.md").write_text("Keeps a walrus.")
    assert workspace.back_up()["not_included"] == ["the data of backend 'notes'"]
    assert b"walrus" not in workspace.file.read_bytes()
    workspace.erase("a")
    done = run("restore", "backup.tar", "new", "--log", "live/audit", cwd=tmp_path)
    assert "Nodes erased again: 1." in done.stdout
    assert "to erase again what their data brings back" in done.stderr
    shutil.copytree(notes, workspace.new / "notes")
    with workspace.open_restored() as runtime:
        assert "walrus" in runtime.compile_package("notes").data["text"]


def test_a_restore_leaves_a_backend_outside_its_folder_alone(tmp_path):
    note = tmp_path / "notes" / "dana" / "a.md"
    table = f'[backends.notes]\nuse = "markdown"\npath = "{note.parents[1].as_posix()}"\n'
    workspace = Workspace(tmp_path, ("[review]", f"{table}tenants = true\n[review]"))
    note.parent.mkdir(parents=True)
    note.write_text("Keeps a walrus.")
    workspace.back_up()
    with workspace.open() as runtime:
        carry_out(runtime, runtime.erase_subject("dana"), **EVERYONE)
    assert not note.exists()
    note.parent.mkdir(exist_ok=True)
    note.write_text("Keeps a walrus.")
    (erasure,) = workspace.restore(log=workspace.log)["accepted"]["erasures"]
    assert (erasure["complete"], erasure["unreached"], note.exists()) == (False, ["notes"], True)
    with workspace.open_restored() as runtime:
        assert runtime.accept_store().data["erasures"][0]["complete"]
    assert not note.exists()


def test_a_workspace_without_a_store(tmp_path):
    (tmp_path / CONFIG).write_text(
        'sinks = [{ use = "jsonl", path = "log/e.jsonl" }]\n[gateway]\nuse = "allow-all"\n'
    )
    back_up(tmp_path / CONFIG, tmp_path / "backup.tar", with_keys=True)
    done = restore(tmp_path / "backup.tar", tmp_path / "new", log=tmp_path / "log").data
    assert done["accepted"] is None
    with Runtime.from_config(tmp_path / "new" / CONFIG) as runtime:
        assert runtime.plan_activation([node("a")]).data["selected"]


@pytest.mark.parametrize("release", RELEASES, ids=lambda each: each.name)
def test_a_released_workspace_is_backed_up_and_restored(tmp_path, release):
    create_workspace(folder := tmp_path / "live", "ops")
    shutil.copytree(release, folder, dirs_exist_ok=True)
    write_keys(folder / "keys", rotated=release in CONFIGURED)
    back_up(folder / CONFIG, tmp_path / "backup.tar", actor="ops")
    caller = {"actor": "ops", **EVERYONE}
    with Runtime.from_config(folder / CONFIG, clock=clock) as runtime:  # approvals expire
        runtime.apply_lifecycle(
            [json.loads((folder / "expected.json").read_text())["actions"]["approved"]], **caller
        )
        expected = runtime.export_graph("g", raw=True, actor="ops").data["nodes"]
    given = {"log": folder / "audit", "keys": folder / "keys", "actor": "ops"}
    done = restore(tmp_path / "backup.tar", tmp_path / "new", **given).data
    assert done["accepted"]["deleted"] == ["approved"]
    with Runtime.from_config(tmp_path / "new" / CONFIG) as runtime:
        assert runtime.export_graph("g", raw=True, actor="ops").data["nodes"] == expected


def test_writers_do_not_wait_for_the_copy_and_are_not_in_it(workspace):
    copy = workspace.root / "copy.db"
    with workspace.open() as runtime:
        before = sorted(runtime.store.read(SHELVES, None, None))
        with runtime.store.snapshot(copy) as write:
            runtime.import_graph([node("later")], "g")
            write()
    with closing(SqliteStore(copy)) as store:
        assert sorted(store.read(SHELVES, None, None)) == before


WRITER = """
import itertools, os, sys, time
from phase_memory import Runtime

config, name, stop = sys.argv[1:]
with Runtime.from_config(config) as runtime:
    for number in itertools.takewhile(lambda _: not os.path.exists(stop), itertools.count()):
        runtime.import_graph([{"id": f"{name}{number}", "text": f"{name} says {number}"}], "g")
        if number % 4 == 0:
            (action,) = runtime.request_delete("g", f"{name}{number}").data["actions"]
            runtime.record_review(action, approved=True, actor="reviewer")
            runtime.apply_lifecycle([action])
        runtime.plan_activation("g", max_items=1)
        if number == 0:
            print(flush=True)
        time.sleep(0.01)
"""


def test_backups_under_concurrent_writes_all_restore_and_verify(tmp_path):
    """BACKUP_ROUNDS sets how many. The writers import, erase and recall, and the log rotates."""
    workspace = Workspace(tmp_path, ("signing_key_file", "max_bytes = 30000\nsigning_key_file"))
    files, stop = [tmp_path / f"{number}.tar" for number in range(BACKUPS)], tmp_path / "stop"
    command = [sys.executable, "-c", WRITER, workspace.config]
    writers = [subprocess.Popen([*command, name, stop], stdout=subprocess.PIPE) for name in "xyz"]
    try:
        assert all(writer.stdout.readline() for writer in writers)
        for file in files:
            back_up(workspace.config, file, with_keys=True)
    finally:
        stop.touch()
        for writer in writers:
            writer.communicate()
    assert [writer.returncode for writer in writers] == [0, 0, 0]
    with workspace.open() as runtime:
        living = set(recalled(runtime))
    seen = set()
    for file in files:
        assert not restore(file, workspace.new).data["accepted"]["accepted"]
        logged = {
            each["operation_id"]
            for each in events(workspace.new / "audit")
            if "store" in each["details"]
        }
        with workspace.open_restored() as runtime:
            assert {row.id for row in runtime.store.read([shelves.CHANGE], None, None)} == logged
            assert runtime.diagnose_store(**EVERYONE).data["healthy"]
            had = set(recalled(runtime))
        seen.add(len(logged))
        shutil.rmtree(workspace.new)
        restore(file, workspace.new, log=workspace.log)
        assert set(workspace.recalled()) == had & living
        shutil.rmtree(workspace.new)
    assert len(seen) > 1  # the writers did get their turns
