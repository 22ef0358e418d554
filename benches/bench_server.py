"""A recall of 50 candidates over HTTP, beside FastAPI routes that only parse and return the JSON.

Each server is one uvicorn process, and ours has the durable, signed log of a new workspace. This
process is the client, and does as little as it can. `bench_server.py 200` is a quick run.
"""

import asyncio
import re
import secrets
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import orjson
import uvicorn
from fastapi import FastAPI, Request, Response

from harness import race, ratio, report
from nodes import POLICY, make_nodes, with_addresses
from phase_memory.config.workspace import create_workspace

CONNECTIONS = 32
TOKEN = secrets.token_hex(16)
BODY = orjson.dumps(
    {"nodes": [*with_addresses(make_nodes(50))], "max_items": 10, "policy_context": POLICY}
)
TABLES = f"""
[server]
requests_per_minute = 10_000_000
[[server.clients]]
token = "{TOKEN}"
actor = "agent:bench"
tenant = "acme"
"""


def serve_plain():
    app = FastAPI()

    @app.post("/untyped")
    async def untyped(request: Request):
        return await request.json()

    @app.post("/typed")
    async def typed(body: dict[str, Any]) -> dict[str, Any]:
        return body

    @app.post("/orjson")
    async def by_hand(request: Request):
        body = orjson.loads(await request.body())
        return Response(orjson.dumps(body), media_type="application/json")

    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(f"Listening on :{listener.getsockname()[1]}", file=sys.stderr, flush=True)
    uvicorn.Server(uvicorn.Config(app, http="h11", log_level="warning")).run([listener])


def start(stack, *arguments):
    process = subprocess.Popen([sys.executable, *arguments], stderr=subprocess.PIPE, text=True)
    stack.enter_context(process)
    stack.callback(process.terminate)
    return int(process.stderr.readline().rpartition(":")[2])


async def load(port, path, requests):
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n"
    head += f"Content-Type: application/json\r\nContent-Length: {len(BODY)}\r\n\r\n"
    request, left = head.encode() + BODY, iter(range(requests))

    async def connection():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for _ in left:
            writer.write(request)
            answer = await reader.readuntil(b"\r\n\r\n")
            assert answer.startswith(b"HTTP/1.1 200"), answer
            await reader.readexactly(int(re.search(rb"content-length: (\d+)", answer)[1]))
        writer.close()

    await asyncio.gather(*(connection() for _ in range(CONNECTIONS)))


def main(requests):
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        create_workspace(Path(folder), "ops")
        config = Path(folder, "phase-memory.toml")
        config.write_text(config.read_text() + TABLES)
        ours = start(stack, "-m", "phase_memory", "serve", "--config", config, "--port", "0")
        plain = start(stack, __file__, "plain")
        routes = {
            "ours": (ours, "/v1/activate"),
            "FastAPI, no annotations": (plain, "/untyped"),
            "FastAPI, annotated": (plain, "/typed"),
            "FastAPI, orjson by hand": (plain, "/orjson"),
        }

        def send(route):
            asyncio.run(load(*route, requests))

        seconds = race({name: partial(send, route) for name, route in routes.items()})
    title = f"50 candidates, {len(BODY):,} bytes, {CONNECTIONS} connections"
    report(title, seconds, requests, "calls")
    for peer in [*routes][1:]:
        ratio(seconds, "ours", [peer], None if "by hand" in peer else 0.5)


if __name__ == "__main__":
    if sys.argv[1:] == ["plain"]:
        serve_plain()
    else:
        main(int(sys.argv[1]) if sys.argv[1:] else 3000)
