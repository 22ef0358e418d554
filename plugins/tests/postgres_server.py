"""A real PostgreSQL server, on a socket in a temporary folder, and a real PgBouncer before it."""

import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg

from phase_memory.audit import SigningKey

PASSWORD = "-".join(["correct", "horse", "battery"])


def find_postgres():
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    found = debian[-1] if debian else shutil.which("initdb")
    return found and Path(found).resolve().parent


def find_pgvector():
    """The programs of a PostgreSQL that has pgvector, as .ci/install-pgvector installs it."""
    programs = Path(os.environ.get("PGVECTOR_PREFIX", "/var/tmp/phase-memory-pgvector"), "bin")
    return programs if (programs / "initdb").exists() else None


def find_pgbouncer():
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


def _parents():
    for status in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            yield int(status.parent.name), int(status.read_bytes().rpartition(b")")[2].split()[1])


class PostgresServer:
    """`url` logs in as a role that owns its database, and has no other right."""

    def __init__(self, programs=None):
        self.programs = programs or find_postgres()

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="pg"))  # a socket's path must be short
        self.data = self.folder / "data"
        self.url = f"postgresql://agent:{PASSWORD}@/memory?host={self.folder}"
        self.signing_key = SigningKey.generate()
        self._as_owner = {"cwd": self.folder}
        if os.geteuid() == 0:  # the server refuses to run as root
            shutil.chown(self.folder, "nobody")
            self._as_owner["user"] = "nobody"
        command = [
            self.programs / "initdb",
            "--no-sync",
            "--auth=trust",
            "--no-locale",
            "-E",
            "UTF8",
            "-U",
        ]
        subprocess.run(
            [*command, "admin", self.data], check=True, stdout=subprocess.DEVNULL, **self._as_owner
        )
        (self.data / "pg_hba.conf").write_text("local all admin trust\nlocal all all md5\n")
        self.start()
        with self.connect("postgres") as admin:
            admin.execute(f"CREATE ROLE agent LOGIN PASSWORD '{PASSWORD}'")
            admin.execute("CREATE DATABASE memory OWNER agent")
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        command = [self.programs / "postgres", "-D", self.data, "-k", self.folder, "-h", ""]
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(command, stderr=log, **self._as_owner)
        deadline = time.monotonic() + 60
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(psycopg.OperationalError), self.connect("postgres"):
                return
            time.sleep(0.02)
        raise RuntimeError(f"PostgreSQL did not start: {(self.folder / 'log').read_text()}")

    def stop(self):
        """As in a crash: nothing more is written, and the next start replays the WAL."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    @contextmanager
    def frozen(self):
        main = self.process.pid
        os.kill(main, signal.SIGSTOP)
        os.waitpid(main, os.WUNTRACED)
        children = [pid for pid, parent in _parents() if parent == main]
        try:
            for child in children:
                os.kill(child, signal.SIGSTOP)
            yield
        finally:
            for each in (*children, main):
                os.kill(each, signal.SIGCONT)

    def connect(self, database="memory"):
        return psycopg.connect(
            host=str(self.folder), user="admin", dbname=database, autocommit=True
        )

    def sql(self, statement, *values):
        with self.connect() as admin:
            admin.execute("SET search_path = phase_memory")
            cursor = admin.execute(statement, values or None)
            return cursor.description and cursor.fetchall()

    def reset(self):
        if self.process.poll() is not None:
            self.start()
        self.sql("DROP SCHEMA IF EXISTS phase_memory CASCADE")

    def lines(self):
        if self.sql("SELECT to_regclass('log_events')") == [(None,)]:
            return []
        return [line for (line,) in self.sql("SELECT line FROM log_events ORDER BY number")]

    def events(self):
        return [*map(json.loads, self.lines())]

    def tables(self):
        """The store and the sink, for a config."""
        common = f'use = "postgres"\nurl = "{self.url}"\n'
        return f'[store]\n{common}[[sinks]]\n{common}signing_key = "{self.signing_key.secret}"\n'


@contextmanager
def pgbouncer(server, pool_size):
    """Yields the URL of a pooler in transaction mode, on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    users, config, log = (server.folder / f"{port}.{end}" for end in ("users", "ini", "log"))
    users.write_text(f'"agent" "{PASSWORD}"\n')
    config.write_text(
        f"[databases]\nmemory = host={server.folder}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        f"auth_type = scram-sha-256\nauth_file = {users}\n"
        f"pool_mode = transaction\ndefault_pool_size = {pool_size}\n"
    )
    url = f"postgresql://agent:{PASSWORD}@127.0.0.1:{port}/memory"
    with log.open("wb") as output:
        process = subprocess.Popen([find_pgbouncer(), config], stderr=output, **server._as_owner)
    try:
        deadline = time.monotonic() + 30
        while not _accepts(url):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"PgBouncer did not start: {log.read_text()}")
            time.sleep(0.02)
        yield url
    finally:
        process.kill()
        process.wait()


def _accepts(url):
    with suppress(psycopg.OperationalError), psycopg.connect(url):
        return True
    return False
