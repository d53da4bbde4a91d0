"""The example executor as a process, and a server that gives set answers for what the example never does."""

import json
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from sandbox.host import CHECKOUT, run


class ExampleExecutor:
    def __init__(self, folder, *options):
        self.jobs, self.log = folder / "jobs", folder / "executor.log"
        self.jobs.mkdir()
        command = [sys.executable, CHECKOUT / "examples/remote/executor.py", "--port=0", "--jobs", self.jobs, *options]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True)
        scheme = "https" if "--cert" in options else "http"
        self.url = f"{scheme}://{self.process.stdout.readline().split()[-1]}/jobs/"

    def add(self, name, script):
        (self.jobs / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.jobs / name).chmod(0o755)

    @property
    def starts(self):
        return self.log.read_text().count("/start ")

    def close(self):
        self.process.terminate()
        self.process.communicate(timeout=60)


class ScriptedExecutor(ThreadingHTTPServer):
    """`answer(method, path)` gives a status, headers and a body, or None to hang up."""

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer, self.requests = answer, []
        self.url = f"http://127.0.0.1:{self.server_port}/jobs/"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(f"{self.command} {self.path}")
        if answer := self.server.answer(self.command, self.path):
            status, headers, body = answer
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            # The adapter hangs up on an answer that it will not read.
            with suppress(ConnectionError):
                self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    do_GET = do_POST

    def log_message(self, *_):
        pass


def certificate(folder):
    """A self-signed one for loopback, and its key."""
    cert, key = folder / "tls.crt", folder / "tls.key"
    run(
        *("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"),
        *("-subj", "/CN=executor", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", cert),
        *("-addext", "keyUsage=digitalSignature,keyCertSign"),
    )
    return cert, key
