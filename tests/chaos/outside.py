"""The world outside the cluster: a remote executor whose jobs write to the journal, and a chat service."""

import json
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.chaos import gateway
from tests.chaos.journal import REMOTE, append

_BEATS = 16


class Outside(ThreadingHTTPServer):
    """Unlike a usual executor, it never refuses a second start of a job. So only jobgate keeps the runs apart."""

    def __init__(self, listener, journal):
        super().__init__(listener.getsockname(), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket, self.address, self._journal = listener, gateway.address(listener), journal
        self.jobs, self.notifications = {}, []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        super().__exit__(*error)

    def start(self, job, run):
        """The protocol has no attempt and no token, so the journal takes each start for the run's first attempt."""
        instance = uuid.uuid4()
        thread = threading.Thread(target=self._work, args=(instance, job, run, 1, instance, REMOTE), daemon=True)
        thread.start()
        self.jobs[link := f"/jobs/{job}/{instance}"] = thread
        return link

    def _work(self, *me):
        for _ in range(_BEATS):
            append(self._journal, "alive", *me)
            time.sleep(0.25)
        append(self._journal, "end", *me)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        running = self.server.jobs[self.path].is_alive()
        self._answer(200, {"status": "RUNNING"} if running else {"status": "FINISHED", "result": {"ok": True}})

    def do_POST(self):
        """A stop is accepted, and the job works on to its end."""
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path.endswith("/start"):
            self._answer(201, {}, Link=self.server.start(self.path.split("/")[2], json.loads(body)["client_id"]))
            return
        if self.path == "/chat":
            self.server.notifications.append(json.loads(body))
        self._answer(200, {})

    def _answer(self, status, body, **headers):
        content = json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(content), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
