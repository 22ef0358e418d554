"""The real service on loopback, in a thread or as the command, and a mock OIDC issuer."""

import json
import os
import re
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import httpx
import jwt
import uvicorn
from cryptography.hazmat.primitives.asymmetric import ec

from loopback import Loopback, reply
from operations import create_shared_workspace
from phase_memory import Runtime
from phase_memory.server import create_app, read_settings

SCOPES = {
    "agent:acme": 'tenant = "acme"',
    "agent:other": 'tenant = "acme"',
    "agent:globex": 'tenant = "globex"',
    "ops": "any_tenant = true",
    "reviewer": "any_tenant = true",
}


def token_of(actor):
    return f"{actor}-" + "t0ken" * 4


def bearer(actor):
    return {"Authorization": f"Bearer {token_of(actor)}"}


def clients(scopes=SCOPES):
    return "".join(
        f'[[server.clients]]\ntoken = "{token_of(actor)}"\nactor = "{actor}"\n{scope}\n'
        for actor, scope in scopes.items()
    )


def workspace(folder, tables=None, allow=""):
    """Its config, with more `tables` and more lines for the gateway to `allow`."""
    config = create_shared_workspace(folder)
    text = config.read_text().replace("[gateway.allow]\n", f"[gateway.allow]\n{allow}\n")
    config.write_text(text + (clients() if tables is None else tables))
    return config


class Service(httpx.Client):
    def __init__(self, url, **options):
        super().__init__(base_url=url, trust_env=False, timeout=60, **{"verify": False, **options})
        self.url = url

    def send_as(self, who, path, /, **body):
        return self.post(f"/v1/{path}", json=body, headers=bearer(who))

    def data(self, who, path, /, **body):
        answer = self.send_as(who, path, **body)
        assert answer.status_code == 200, answer.text
        return answer.json()["data"]


def refusal(answer):
    return answer.status_code, answer.json()["error"]["code"]


@contextmanager
def in_thread(config, link_actor=None, **others):
    with (
        Runtime.from_config(config, **others) as runtime,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        app = create_app(runtime, read_settings(config), link_actor=link_actor)
        options = {"log_config": None, "proxy_headers": False, "ws": "none", "loop": "asyncio"}
        server = uvicorn.Server(uvicorn.Config(app, **options))
        thread = threading.Thread(target=server.run, args=([listener],))
        with Service(f"http://127.0.0.1:{listener.getsockname()[1]}") as service:
            service.app, service.runtime, service.folder = app, runtime, config.parent
            thread.start()
            try:
                yield service
            finally:
                server.should_exit = True
                thread.join()


@contextmanager
def as_command(config, *arguments, **environment):
    command = [sys.executable, "-m", "phase_memory", "serve", "--config", config, "--port", "0"]
    with subprocess.Popen(
        [*command, *arguments], stderr=subprocess.PIPE, text=True, env=os.environ | environment
    ) as process:
        try:
            line = process.stderr.readline()
            found = re.match(r"Listening on (\S+)", line)
            assert found, line + process.stderr.read()
            with Service(found[1]) as service:
                service.process = process
                yield service
        finally:
            process.terminate()


def events(folder):
    return [*map(json.loads, (folder / "audit" / "events.jsonl").read_text().splitlines())]


class Issuer(Loopback):
    def __init__(self):
        super().__init__(self._answer)
        self.keys = {"first": ec.generate_private_key(ec.SECP256R1())}
        self.configuration = {"issuer": self.url, "jwks_uri": f"{self.url}/keys"}

    def _answer(self, seen):
        keys = [
            jwt.algorithms.ECAlgorithm.to_jwk(key.public_key(), as_dict=True) | {"kid": id}
            for id, key in self.keys.items()
        ]
        found = {"keys": keys} if seen.path == "/keys" else self.configuration
        return reply(json.dumps(found).encode())

    def table(self, scope='tenant_claim = "org"'):
        return f'[server.oidc]\nissuer = "{self.url}"\naudience = "memory"\n{scope}\n'

    def bearer(self, key=None, algorithm="ES256", header=None, **changes):
        usual = {"iss": self.url, "aud": "memory", "sub": "dana", "org": "acme"}
        claims = usual | {"exp": time.time() + 600} | changes
        token = jwt.encode(
            {name: value for name, value in claims.items() if value is not None},
            None if algorithm == "none" else jwt.Key.load(key or self.keys["first"], algorithm),
            algorithm,
            {"kid": "first", "typ": "at+jwt", **(header or {})},
        )
        return {"Authorization": f"Bearer {token}"}
