#!/usr/bin/env python3
"""A small executor for jobgate's remote jobs. Each job is a program in one folder, with at most one run at a time."""

import argparse
import base64
import contextlib
import email
import email.policy
import hmac
import io
import json
import os
import re
import secrets
import signal
import ssl
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
from collections import deque
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

NAME = r"[A-Za-z0-9][A-Za-z0-9._-]*"
MAX_BODY_BYTES = 4 * 2**20
GRACE_SECONDS = 10
KEPT_JOBS = 100


class Refusal(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


class Job:
    def __init__(self, name, program, folder, request):
        self.name, self.link = name, f"/jobs/{name}/{secrets.token_hex(8)}"
        self._folder, self._lines, self._end, self._stopped_at = folder, deque(maxlen=1000), None, None
        # The prefix makes sure that no parameter can set PATH or LD_PRELOAD.
        variables = {"PARAM_" + key.upper().replace("-", "_"): value for key, value in request["parameters"].items()}
        self._process = subprocess.Popen(
            [program],
            cwd=folder.name,
            env={"PATH": os.environ.get("PATH", os.defpath), "CLIENT_ID": request["client_id"], **variables},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        threading.Thread(target=self._watch, daemon=True).start()

    @property
    def running(self):
        return self._end is None

    def _watch(self):
        reader = threading.Thread(target=self._read_log, daemon=True)
        reader.start()
        code = self._process.wait()
        # FINISHED frees the run's hold, so all of the job's child processes must end before that.
        self.signal(signal.SIGKILL)
        reader.join()
        with contextlib.suppress(OSError):
            self._folder.cleanup()
        code = code if code >= 0 else 128 - code
        result = {"ok": code == 0, "exit_code": code, "message": f"{self.name} exited with code {code}"}
        self._end = {"status": "FINISHED", "finish_time": datetime.now(UTC).isoformat(), "result": result}

    def _read_log(self):
        with self._process.stdout as output:
            while line := output.readline(1000):
                self._lines.append(line.decode(errors="replace").removesuffix("\n"))

    def signal(self, number):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)

    def stop(self):
        """jobgate repeats the stop until the job has ended."""
        if self._stopped_at is None:
            self._stopped_at = time.monotonic()
            self.signal(signal.SIGTERM)
        elif time.monotonic() > self._stopped_at + GRACE_SECONDS:
            self.signal(signal.SIGKILL)

    def status(self):
        state = self._end or {"status": "RUNNING", "message": f"{self.name} is running as process {self._process.pid}"}
        return {**state, "log_lines": list(self._lines)}


class Executor(ThreadingHTTPServer):
    def __init__(self, options):
        self.options, self.jobs, self.lock = options, {}, threading.Lock()
        self.authorization = read_authorization(options.secret) if options.secret else None
        if not self.authorization and (options.uploads or options.host != "127.0.0.1"):
            sys.exit("--host and --uploads need --secret, with a token or a username and a password")
        super().__init__((options.host, options.port), Handler)
        if options.cert:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(options.cert, options.key)
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)

    def start(self, name, request, scripts):
        """Returns the job, and whether it is new."""
        if scripts is not None and not self.options.uploads:
            raise Refusal(403, "this executor was started without --uploads")
        if scripts is None and not (self.options.jobs / name).is_file():
            raise Refusal(404, f"there is no job {name}")
        with self.lock:
            if job := next((each for each in self.jobs.values() if each.name == name and each.running), None):
                return job, False
            folder = tempfile.TemporaryDirectory(prefix="job-")
            try:
                program = self.options.jobs / name if scripts is None else unpack(scripts, Path(folder.name))
                job = Job(name, program.absolute(), folder, request)
            except (OSError, ValueError, EOFError, tarfile.TarError) as error:
                folder.cleanup()
                # After a 500, jobgate could not tell whether the job is running.
                raise Refusal(422, f"{name} cannot be started: {error}") from error
            self.jobs[job.link] = job
            for link in [link for link, each in self.jobs.items() if not each.running][:-KEPT_JOBS]:
                del self.jobs[link]
            return job, True


def read_authorization(folder):
    values = {file.name: file.read_bytes().rstrip(b"\r\n") for file in folder.iterdir() if file.is_file()}
    if values.get("token"):
        return b"Bearer " + values["token"]
    if values.get("username") and values.get("password"):
        return b"Basic " + base64.b64encode(values["username"] + b":" + values["password"])
    sys.exit(f"{folder} holds neither a token, nor a username and a password")


def unpack(scripts, folder):
    """Returns the program, which is the file called run."""
    with tarfile.open(fileobj=io.BytesIO(scripts), mode="r:gz") as tar:
        for member in tar:
            if not member.isfile() or "/" in member.name or member.size > MAX_BODY_BYTES:
                raise ValueError(f"{member.name} is not a small file at the archive's top level")
            (folder / member.name).write_bytes(tar.extractfile(member).read())
            (folder / member.name).chmod(member.mode & 0o755)
    if not (folder / "run").is_file():
        raise ValueError("the scripts have no file called run")
    return folder / "run"


class Handler(BaseHTTPRequestHandler):
    timeout = 30

    def do_GET(self):
        self._serve()

    def do_POST(self):
        self._serve()

    def _serve(self):
        try:
            status, answer, link = self._route(self._body())
        except Refusal as refusal:
            status, answer, link = refusal.status, {"message": str(refusal)}, None
        content = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        if link:
            self.send_header("Link", link)
        self.end_headers()
        self.wfile.write(content)

    def _body(self):
        length = self.headers.get("Content-Length", "0")
        if not length.isdecimal() or int(length) > MAX_BODY_BYTES:
            raise Refusal(413, f"a request holds at most {MAX_BODY_BYTES} bytes")
        return self.rfile.read(int(length))

    def _route(self, body):
        if (self.command, self.path) == ("GET", "/jobs/"):
            return 200, {}, None
        expected = self.server.authorization
        if expected and not hmac.compare_digest(self.headers.get("Authorization", "").encode(), expected):
            raise Refusal(401, "wrong or missing credentials")
        if self.command == "GET" and (job := self.server.jobs.get(self.path)):
            return 200, job.status(), None
        if self.command == "POST" and (match := re.fullmatch(f"/jobs/({NAME})/start", self.path)):
            job, new = self.server.start(match[1], *self._read_start(body))
            return 201 if new else 303, {}, job.link
        link, _, action = self.path.rpartition("/")
        if (self.command, action) == ("POST", "stop") and (job := self.server.jobs.get(link)):
            if not job.running:
                raise Refusal(403, "it is not running")
            job.stop()
            return 200, {}, None
        raise Refusal(404, "there is no such job")

    def _read_start(self, body):
        kind, scripts = self.headers.get_content_type(), None
        if kind == "multipart/form-data":
            head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
            form = email.message_from_bytes(head + body, policy=email.policy.HTTP)
            parts = {
                part.get_param("name", header="Content-Disposition"): part.get_payload(decode=True)
                for part in form.iter_parts()
            }
            body, scripts = parts.get("params") or b"", parts.get("scripts") or b""
        elif kind != "application/json":
            raise Refusal(415, "send application/json or multipart/form-data")
        with contextlib.suppress(ValueError):
            match request := json.loads(body):
                case {"client_id": str(), "parameters": dict(values)} if all(type(v) is str for v in values.values()):
                    return request, scripts
        raise Refusal(400, "send JSON with a client_id, and parameters whose values are strings")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=Path, default=Path(__file__).with_name("jobs"), help="the folder of programs")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=5000)
    parser.add_argument("--secret", type=Path, help="a folder with the file token, or username and password")
    parser.add_argument("--uploads", action="store_true", help="run whatever scripts a client uploads")
    parser.add_argument("--cert", help="serve HTTPS with this certificate")
    parser.add_argument("--key", help="the certificate's key")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with Executor(parser.parse_args()) as executor:
        print("listening on {}:{}".format(*executor.server_address), flush=True)
        try:
            with contextlib.suppress(KeyboardInterrupt):
                executor.serve_forever()
        finally:
            for job in list(executor.jobs.values()):
                if job.running:
                    job.signal(signal.SIGKILL)


if __name__ == "__main__":
    main()
