"""A workspace's files stay its owner's, and its keys and checkpoints stay usable."""

import base64
import os
import shutil

import pytest

from commands import run
from phase_memory import AuditError, Runtime
from phase_memory.config.workspace import create_workspace
from support import node

SERVICE = 65534
OPS = {"actor": "ops"}
as_root = pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="needs root")


def reopen(folder):
    return Runtime.from_config(folder / "phase-memory.toml")


def use(folder):
    with reopen(folder) as runtime:
        runtime.plan_activation([node("a")], **OPS)


def configure(folder, old, new):
    config = folder / "phase-memory.toml"
    config.write_text(config.read_text().replace(old, new))


def not_the_services(folder):
    return [path.name for path in folder.rglob("*") if path.lstat().st_uid != SERVICE]


@as_root
def test_all_that_root_creates_in_a_workspace_is_its_owners(tmp_path):
    os.chown(tmp_path, SERVICE, SERVICE)
    create_workspace(folder := tmp_path / "new" / "workspace", "ops")
    configure(folder, 'events.jsonl"', 'events.jsonl"\nmax_bytes = 2000')
    configure(folder, '"memory.db"', '"data/store/memory.db"')
    with reopen(folder) as runtime:
        runtime.import_graph([node("a"), node("b")], "g", **OPS)
        actions = runtime.request_delete("g", "a", actor="agent:x").data["actions"]
        runtime.record_review(actions[0], approved=True, **OPS)
        runtime.apply_lifecycle(actions, **OPS)
        assert runtime.sinks[0].archive(folder / "old" / "2027")
        assert (folder / "data/store/memory.db-wal").exists()
        assert not_the_services(tmp_path) == []
    assert run("doctor", "--actor", "ops", cwd=folder).returncode == 0
    assert not_the_services(tmp_path) == []


@as_root
def test_in_a_volume_of_roots_new_files_follow_the_log_and_the_store(tmp_path):
    create_workspace(tmp_path, "ops")
    use(tmp_path)
    for name in ("memory.db-lock", "audit/events.jsonl.offset", "audit/events.jsonl.voucher"):
        (tmp_path / name).unlink()
    for path in filter(os.path.isfile, tmp_path.rglob("*")):
        os.chown(path, SERVICE, SERVICE)
    with reopen(tmp_path) as runtime:
        runtime.import_graph([node("a")], "g", **OPS)
    assert sorted(not_the_services(tmp_path)) == ["audit", "keys"]


@as_root
def test_roots_export_stays_roots_unless_it_replaces_the_owners_file(tmp_path):
    (theirs := tmp_path / "theirs.jsonl").touch()
    for path in (tmp_path, theirs):
        os.chown(path, SERVICE, SERVICE)
    runtime = Runtime()
    runtime.import_graph([node("a")], "g")
    for path in (theirs, tmp_path / "new.jsonl"):
        runtime.export_graph("g", path)
    assert not_the_services(tmp_path) == ["new.jsonl"]


@pytest.mark.parametrize("key_is_named", [True, False])
@pytest.mark.parametrize("init_again", [True, False])
def test_a_new_log_leaves_no_old_public_key(tmp_path, key_is_named, init_again):
    create_workspace(tmp_path, "ops")
    if not key_is_named:
        configure(tmp_path, "signing_key_file", "# signing_key_file")
    use(tmp_path)
    shutil.rmtree(tmp_path / "audit")
    (tmp_path / "keys/signing.key").unlink()
    if init_again:
        create_workspace(tmp_path, "ops")
    use(tmp_path)
    public_keys = [path.read_text() for path in tmp_path.glob("keys/*.pub")]
    assert public_keys == [(tmp_path / "audit/events.jsonl.pub").read_text()]


@pytest.mark.parametrize("size", [2420, 49_856, 200_000])
def test_a_checkpoint_with_16_cosignatures_of_any_size_is_accepted(tmp_path, size):
    create_workspace(tmp_path, "ops")
    use(tmp_path)
    signature = base64.b64encode(bytes(size)).decode()
    checkpoint = tmp_path / "audit/events.jsonl.checkpoint"
    with checkpoint.open("ab") as file:
        file.writelines(f"— witness.example/{n} {signature}\n".encode() for n in range(16))
    shutil.copy(checkpoint, tmp_path / "kept")
    verified = run("audit", "verify", "--checkpoint", "kept", cwd=tmp_path)
    assert verified.stdout.startswith("Verified: 1 event")
    use(tmp_path)
    assert checkpoint.read_bytes().split(b"\n")[1] == b"2"


@pytest.mark.parametrize("suffix", ["", ".hashes", ".checkpoint"])
@pytest.mark.parametrize("loss", [os.unlink, lambda path: path.write_bytes(b"")])
def test_no_event_is_acknowledged_once_a_file_of_the_log_is_lost(tmp_path, suffix, loss):
    create_workspace(tmp_path, "ops")
    runtime = reopen(tmp_path)
    runtime.plan_activation([node("a")], **OPS)
    runtime.sinks[0].close()
    loss(tmp_path / f"audit/events.jsonl{suffix}")
    with pytest.raises(AuditError):
        runtime.plan_activation([node("a")], **OPS)
