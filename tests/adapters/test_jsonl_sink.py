import errno
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import count

import pytest

from logs import append, beside, contents, event, lines, verify
from phase_memory import AuditError, ConfigError, Runtime
from phase_memory.adapters.jsonl_files import LogFiles
from phase_memory.adapters.jsonl_sink import JsonlSink
from phase_memory.audit import LogDamaged, SigningKey
from phase_memory.audit.checkpoint import stated_size
from phase_memory.audit.keys import create_signing_key
from phase_memory.audit.query import STRAY_ENDING, split_strays

forks_beside_threads = pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "audit" / "events.jsonl"


def written(numbers):
    return [event(number).line for number in numbers]


def test_segments_are_plain_private_and_one_log(path):
    append(append(path, range(9), max_bytes=70), range(9, 20), max_bytes=70)
    files = sorted(path.parent.glob("*.jsonl"))
    assert len(files) == 7
    assert b"".join(file.read_bytes() for file in files).splitlines() == written(range(20))
    assert {file.stat().st_mode & 0o777 for file in path.parent.iterdir()} == {0o600}
    assert (verify(path).sealed, verify(path).unsealed) == (20, 0)


def test_events_are_sealed_soon_without_a_close(path):
    with closing(JsonlSink(path, checkpoint_seconds=0.01)) as sink:
        for size in (1, 2):
            sink.write([event(size)])
            deadline = time.monotonic() + 20
            while verify(path).sealed < size:
                assert time.monotonic() < deadline


def test_a_program_that_never_closes_seals_as_it_exits(path):
    program = (
        "import sys; from phase_memory.adapters.jsonl_sink import JsonlSink as S;"
        "from phase_memory import Runtime; Runtime(sinks=[S(sys.argv[1])]).plan_activation([])"
    )
    subprocess.run([sys.executable, "-c", program, path], check=True)
    assert verify(path).sealed == 1


def test_threads_share_syncs_and_each_returns_only_after_its_own(path, monkeypatch):
    synced, real = [b""], os.fsync

    def slow_sync(descriptor):
        content = path.read_bytes()
        time.sleep(0.005)
        real(descriptor)
        synced.append(content)

    def write(number):
        sink.write([event(number)])
        assert event(number).line in synced[-1]

    with closing(JsonlSink(path, checkpoint_seconds=60)) as sink, ThreadPoolExecutor(16) as pool:
        monkeypatch.setattr(os, "fsync", slow_sync)
        list(pool.map(write, range(320)))
        assert len(synced) < 160
    assert sorted(lines(path)) == sorted(written(range(320)))


@forks_beside_threads
def test_killed_processes_lose_no_acknowledged_event(path, tmp_path):
    options = {"max_bytes": 20_000, "checkpoint_seconds": 0.02}
    inherited = JsonlSink(path, **options)
    acknowledged = os.open(tmp_path / "acknowledged", os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def start(name):
        inherited.write([event(f"parent-{name}")])
        if pid := os.fork():
            return pid
        try:
            sink = inherited if name % 2 else JsonlSink(path, **options)
            for number in count():
                sink.write([event(f"{name}-{number}")])
                os.write(acknowledged, event(f"{name}-{number}").line + b"\n")
        finally:
            os._exit(1)

    def kill(pid):
        os.kill(pid, signal.SIGKILL)
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

    chance, running, ends = random.Random(5), [start(name) for name in range(8)], []
    try:
        for name in range(8, 48):
            time.sleep(chance.uniform(0, 0.05))
            ends.append(kill(running.pop(chance.randrange(8))))
            running.append(start(name))
            verify(path)
    finally:
        ends += map(kill, running)
        inherited.close()
        os.close(acknowledged)
    assert set(ends) == {-signal.SIGKILL}
    kept = lines(append(path, []))
    promised = (tmp_path / "acknowledged").read_bytes().split(b"\n")[:-1]
    assert len(promised) > 50
    assert set(promised) <= set(kept)
    assert len(set(kept)) == len(kept) == verify(path).sealed


@pytest.mark.parametrize("fragment", [b'{"operation_id":"op', event(7).line, b"\0" * 9000])
def test_a_torn_line_is_kept_as_a_line_of_its_own(path, fragment):
    path.write_bytes(append(path, [1]).read_bytes() + fragment)
    append(append(path, []), [2])
    assert lines(path) == [event(1).line, fragment + STRAY_ENDING[:-1], event(2).line]
    assert (verify(path).sealed, verify(path).strays) == (3, (2,))


@pytest.mark.parametrize("running", [True, False])
def test_lines_added_by_hand_are_kept_but_never_signed_as_events(path, running):
    with closing(JsonlSink(path, checkpoint_seconds=60)) as first:
        first.write([event(1)])
        path.write_bytes(b"\n".join([*written([1, 8, 9]), b""]))
        first.write([event(2)]) if running else append(path, [2])
        first.write([event(3)])
    one, stray, *rest = lines(path)
    assert ([one, *rest], split_strays(stray)) == (written([1, 2, 3]), written([8, 9]))
    assert verify(path).headline() == "Verified: 3 events sealed and intact."
    assert "at number 2. No writer vouches" in verify(path).remarks()[0]


def test_an_old_checkpoint_does_not_get_a_rewritten_history_signed(path):
    key = SigningKey.generate().secret
    empty = beside(append(path, [], signing_key=key), "checkpoint").read_bytes()
    path.write_bytes(append(path, [1, 2], signing_key=key).read_bytes().replace(b"op:1", b"op:9"))
    beside(path, "checkpoint").write_bytes(empty)
    status = verify(append(path, [], signing_key=key))
    assert (status.sealed, status.strays) == (1, (1,))


def test_a_key_never_signs_a_second_history(path, tmp_path):
    options = {"signing_key_file": tmp_path / "keys" / "signing.key"}
    shutil.copytree(append(path, [1], **options).parent, tmp_path / "old")
    shutil.rmtree(append(path, [2], **options).parent)
    with pytest.raises(LogDamaged, match="has signed one"):
        JsonlSink(path, **options)
    shutil.copytree(tmp_path / "old", path.parent, dirs_exist_ok=True)
    with pytest.raises(LogDamaged, match="rolled back or rewritten since its key signed event 2"):
        JsonlSink(path, **options)
    next(tmp_path.glob("keys/*.checkpoint")).unlink()  # as the message says
    assert verify(append(path, [3], **options)).sealed == 2


def test_two_logs_of_one_workspace_share_no_key(tmp_path):
    create_signing_key(tmp_path / "keys" / "signing.key")
    logs = [append(tmp_path / name / "log", [name], config_folder=tmp_path) for name in "ab"]
    assert verify(logs[0]).key != verify(logs[1]).key


@pytest.mark.parametrize("padding", [0, 300_000])
def test_lines_are_synced_before_a_write_returns_and_before_they_are_signed(
    path, monkeypatch, padding
):
    synced, real = {}, os.fsync

    def sync(descriptor):
        status = os.fstat(descriptor)
        real(descriptor)
        synced[status.st_ino] = status.st_size, sealed()

    def sealed():
        return stated_size(beside(path, "checkpoint").read_bytes())

    with closing(JsonlSink(path, checkpoint_seconds=60)) as sink:
        monkeypatch.setattr(os, "fsync", sync)
        sink.write([event(1, padding="x" * padding)])
        assert synced.pop(path.stat().st_ino) == (path.stat().st_size, 0)
    for file in (path, beside(path, "hashes")):
        assert synced[file.stat().st_ino] == (file.stat().st_size, 0)


def test_a_crash_in_the_middle_of_rotating_is_mended(path):
    append(path, range(3), max_bytes=70).unlink()
    assert verify(path).sealed == 3
    assert verify(append(path, [3])).sealed == 4


@pytest.mark.parametrize("looks", [1, 2, 3])
def test_a_sink_starts_while_another_is_rotating(path, monkeypatch, looks):
    def look(name, **options):
        status = real(name, **options)
        if name == path and next(seen) == looks:
            path.rename(path.with_stem("events.000000000001-000000000001"))
        return status

    def lock(*arguments):
        monkeypatch.undo()  # the other writer's turn is over
        return LogFiles.locked(*arguments)

    append(path, [1])
    real, seen = os.stat, count(1)
    monkeypatch.setattr(os, "stat", look)
    monkeypatch.setattr(LogFiles, "locked", lock)
    assert verify(append(path, [2])).sealed == 2


def test_opening_reads_only_the_end(path, monkeypatch):
    with closing(JsonlSink(path)) as sink:
        sink.write([event(number) for number in range(50_000)])
    sizes, real = [], os.read
    monkeypatch.setattr(os, "read", lambda *a: sizes.append(len(data := real(*a))) or data)
    append(path, [1])
    assert 0 < sum(sizes) < 10_000


@pytest.mark.parametrize(
    "noted", [b"", b"v1 3 24\n", b"v1 3 99999\n", b"v1 3 " + b"9" * 18, b"v1 3", b"\xff"]
)
def test_the_noted_offset_is_only_a_hint(path, noted):
    beside(append(path, range(3)), "offset").write_bytes(noted)
    assert verify(append(path, [3])).sealed == 4


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(path.read_bytes()[:-1]),
        lambda path: path.write_bytes(path.read_bytes()[24:]),
        lambda path: path.write_bytes(b""),
        lambda path: beside(path, "checkpoint").unlink(),
        lambda path: beside(path, "hashes").write_bytes(bytes(999)),
    ],
)
def test_a_damaged_log_is_never_signed_again(path, damage):
    damage(append(path, range(3)))
    before = contents(path.parent)
    with pytest.raises(LogDamaged, match="cannot be continued"):
        JsonlSink(path)
    assert contents(path.parent) == before


def test_going_on_does_not_launder_an_edit(path):
    with closing(JsonlSink(append(path, range(3)), checkpoint_seconds=60)) as sink:
        sink.write([event(3), event(4)])
        original = path.read_bytes()
        path.write_bytes(original.replace(b"op:3", b"op:9"))  # not sealed yet
    with pytest.raises(LogDamaged, match="event 4 was edited"):
        verify(path)
    path.write_bytes(original.replace(b"op:1", b"op:9"))
    with pytest.raises(LogDamaged, match="event 2 was edited"):
        verify(append(path, [5]))


def test_a_running_writer_notices_a_rollback(path, tmp_path):
    options = {"signing_key": SigningKey.generate().secret}  # so that only its memory can tell
    shutil.copytree(append(path, [1], **options).parent, tmp_path / "old")
    sink = JsonlSink(append(path, [2], **options), **options)
    shutil.copytree(tmp_path / "old", path.parent, dirs_exist_ok=True)
    for others in ([], [3, 4]):
        append(path, others, **options)
        with pytest.raises(LogDamaged, match="rolled back or rewritten"):
            sink.write([event(5)])


@contextmanager
def room_for(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_disk_fails_every_waiting_operation_and_work_resumes(path):
    with Runtime(sinks=[JsonlSink(path)]) as runtime, ThreadPoolExecutor(8) as pool:
        runtime.plan_activation([])
        before = path.read_bytes()
        with room_for(len(before) + 100):
            calls = [pool.submit(runtime.plan_activation, []) for _ in range(40)]
            errors = {type(call.exception()) for call in calls}
        assert errors == {AuditError}
        assert path.read_bytes() == before
        runtime.plan_activation([])
    assert verify(path).sealed == 2


def test_a_checkpoint_that_does_not_fit_is_signed_once_there_is_room(path):
    sink = JsonlSink(path)
    with room_for(100):
        sink.write([event(1)])
        sink.close()
        restarted = JsonlSink(path)
    assert verify(path).unsealed == 1
    with closing(restarted):
        restarted.write([event(2)])
    assert verify(path).sealed == 2


def test_no_room_for_a_new_file_only_delays_the_checkpoint(path, monkeypatch):
    def full(name, *arguments):
        if str(name).endswith(".part"):
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(name, *arguments)

    real, sink = os.open, JsonlSink(path, max_bytes=1)
    with monkeypatch.context() as patch:
        patch.setattr(os, "open", lambda name, flags, mode=0o600: full(name, flags, mode))
        sink.write([event(1)])
        sink.close()
    assert verify(append(path, [2])).sealed == 2


def test_a_large_batch_that_does_not_fit_leaves_nothing(path):
    batch = [event(number, padding="x" * 999) for number in range(400)]
    with closing(JsonlSink(path)) as sink:
        with room_for(100_000), pytest.raises(OSError, match="too large"):
            sink.write(batch)
        sink.write(batch)
    assert len(lines(path)) == verify(path).sealed == 400


def test_a_failed_sync_is_never_retried(path, monkeypatch):
    def fail(_):
        raise OSError(errno.EIO, "Input/output error")

    sink = JsonlSink(append(path, [1]))
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail)
        with pytest.raises(AuditError, match="failed to sync"):
            sink.write([event(2)])
    with pytest.raises(AuditError, match="then restart"):
        sink.write([event(3)])


@pytest.mark.parametrize("log", ["audit/events.jsonl", "events.jsonl"])
def test_a_bare_config_keeps_the_key_out_of_the_logs_folder(tmp_path, log):
    config = tmp_path / "phase-memory.toml"
    config.write_text(f'[gateway]\nuse = "allow-all"\n[[sinks]]\nuse = "jsonl"\npath = "{log}"')
    for _ in range(2):
        with Runtime.from_config(config) as runtime:
            runtime.plan_activation([])
    assert verify(tmp_path / log).sealed == 2
    assert b"PRIVATE" not in b"".join(contents((tmp_path / log).parent).values())
    assert len([*tmp_path.glob("keys/signing*.key")]) == log.count("/")


def test_each_log_gets_a_key_of_its_own_and_no_other_will_do(path, tmp_path, monkeypatch):
    assert verify(append(path, [1])).key != verify(append(tmp_path / "other.jsonl", [1])).key
    with pytest.raises(LogDamaged, match="not signed by"):
        JsonlSink(path, signing_key=SigningKey.generate().secret)
    with pytest.raises(ConfigError, match="restore the key"):
        JsonlSink(path, signing_key_file=tmp_path / "lost.key")
    with pytest.raises(ConfigError, match="inside the log's folder"):
        JsonlSink(path, signing_key_file=path.with_name("signing.key"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another machine"))
    with pytest.raises(ConfigError, match="restore it there"):
        JsonlSink(path)


def test_the_key_can_be_given_as_text(path):
    key = SigningKey.generate()
    assert verify(append(path, [1], signing_key=key.secret), key.public).sealed == 1
