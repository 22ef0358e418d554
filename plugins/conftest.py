"""The real systems that the plugins are tested against. One that is absent skips, except in CI."""

import importlib.util
import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from loopback import Certificates
from postgres_server import PostgresServer, find_pgbouncer, find_postgres, pgbouncer
from servers import OpaServer, OtlpReceiver, find_opa


def absent(what):
    stop = pytest.fail if os.environ.get("CI") else pytest.skip
    stop(f"{what} is not installed; .ci/install-plugin-tools adds it")


@pytest.fixture(scope="session", autouse=True)
def own_settings(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("XDG_CACHE_HOME", "XDG_STATE_HOME"):
            patch.setenv(name, str(tmp_path_factory.mktemp("home")))
        patch.delenv("PHASE_MEMORY_CONFIG", raising=False)
        for name in [name for name in os.environ if name.startswith("OTEL_EXPORTER_OTLP_")]:
            patch.delenv(name)
        yield


@pytest.fixture
def start_opa(tmp_path):
    """Starts a server with a policy, the plugin's example by default, and further arguments."""
    if not find_opa():
        absent("OPA")
    servers = []

    def start(policy=None, *arguments):
        policy = policy or (Path(__file__).parent / "opa" / "example.rego").read_text()
        servers.append(OpaServer(tmp_path / f"opa{len(servers)}", policy, arguments))
        servers[-1].start()
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


@pytest.fixture(scope="session")
def postgres_server():
    if not find_postgres():
        absent("PostgreSQL")
    with PostgresServer() as server:
        yield server


@pytest.fixture
def postgres(postgres_server):
    """A running server, with nothing of ours in it."""
    yield postgres_server
    postgres_server.reset()


@pytest.fixture
def start_pooler(postgres):
    """Starts PgBouncer in transaction mode with a pool of the given size, and returns its URL."""
    if not find_pgbouncer():
        absent("PgBouncer")
    with ExitStack() as poolers:
        yield lambda size: poolers.enter_context(pgbouncer(postgres, size))


@pytest.fixture
def receiver():
    with OtlpReceiver() as server:
        yield server


@pytest.fixture
def certificates(tmp_path):
    return Certificates(tmp_path)


@pytest.fixture(scope="session")
def model_folder():
    package = importlib.util.find_spec("en_core_web_sm") or absent("spaCy's en_core_web_sm")
    return next(Path(package.origin).parent.glob("en_core_web_sm-*"))
