"""A real OPA and an OTLP receiver, on loopback."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as otlp

from loopback import Loopback, reply


def find_opa():
    return shutil.which("opa") or shutil.which("opa", path=Path(sys.executable).parent)


class OpaServer:
    def __init__(self, folder, policy, arguments=()):
        folder.mkdir()
        self.policy_file, self.log = folder / "policy.rego", folder / "log"
        self.policy_file.write_text(policy)
        self.arguments = arguments
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"http{'s' if '--tls-cert-file' in arguments else ''}://127.0.0.1:{self.port}"

    def start(self):
        command = [find_opa(), "run", "--server", "--skip-version-check"]
        command += ["--addr", f"127.0.0.1:{self.port}", *self.arguments, self.policy_file.name]
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(command, cwd=self.log.parent, stderr=log)
        deadline = time.monotonic() + 30
        while self.process.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            time.sleep(0.01)
        raise RuntimeError(f"OPA did not start: {self.log.read_text()}")

    def stop(self):
        self.process.kill()
        self.process.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def replace_policy(self, policy):
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=30)) as connection:
            connection.request("PUT", f"/v1/policies/{self.policy_file.name}", policy.encode())
            with connection.getresponse() as response:
                assert response.status == 200, response.read()


class OtlpReceiver(Loopback):
    """Decodes each export with the protocol's own classes. `rejects` is how many to turn down."""

    rejects = 0

    def __init__(self, certificates=None):
        self.exports = []
        super().__init__(self._receive, certificates)

    def _receive(self, seen):
        if (seen.path, seen.headers["Content-Type"]) != ("/v1/logs", "application/x-protobuf"):
            return reply(status=404)
        self.exports.append(otlp.ExportLogsServiceRequest.FromString(seen.body))
        response = otlp.ExportLogsServiceResponse()
        if self.rejects:
            response.partial_success.rejected_log_records = self.rejects
        return reply(response.SerializeToString(), content_type="application/x-protobuf")

    def log_records(self):
        scopes = [s for e in self.exports for logs in e.resource_logs for s in logs.scope_logs]
        return [record for scope in scopes for record in scope.log_records]

    def records(self):
        return [json.loads(record.body.string_value) for record in self.log_records()]
