"""A scriptable HTTP server on loopback, and certificates for it."""

import ssl
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple

import trustme


class Seen(NamedTuple):
    path: str
    headers: Any
    body: bytes
    client_port: int


class Certificates:
    """`ca` signs `server` and `client`, each of which holds its key too."""

    def __init__(self, folder):
        authority = trustme.CA()
        self.ca, self.server, self.client = (folder / f"{n}.pem" for n in ("ca", "srv", "client"))
        authority.cert_pem.write_to_path(self.ca)
        for path in (self.server, self.client):
            authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(path)


def reply(body=b"", status=200, content_type="application/json", headers=""):
    kind = f"Content-Type: {content_type}\r\n" if content_type else ""
    return (
        f"HTTP/1.1 {status} X\r\n{kind}{headers}Content-Length: {len(body)}\r\n\r\n".encode() + body
    )


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        seen = Seen(self.path, self.headers, body, self.client_address[1])
        self.server.seen.append(seen)
        answer = self.server.answer(seen)
        with suppress(OSError):
            for piece in [answer] if isinstance(answer, bytes) else answer:
                self.wfile.write(piece)
        self.close_connection = self.server.hangs_up

    def do_GET(self):
        self.do_POST()


class Loopback(ThreadingHTTPServer):
    """`answer(seen)` gives a reply's bytes, or yields them in pieces."""

    hangs_up = False
    request_queue_size = 64

    def __init__(self, answer=lambda seen: reply(seen.body), certificates=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer, self.seen = answer, []
        self.url = f"http{'s' if certificates else ''}://127.0.0.1:{self.server_port}"
        if certificates:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(certificates.server)
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()
