"""Times the console's overview against a stand-in for the API server and the operator, which lists 5,000 jobs."""

import json
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx

JOBS, PAGE = 5000, 500
TIME = "2026-01-01T00:00:00Z"


def job(number: int) -> dict[str, object]:
    recent = ["Failed" if (number + age) % 37 == 0 else "Succeeded" for age in range(10)]
    names = {"namespace": f"team-{number // 100:02}", "name": f"job-{number:04}", "uid": str(number)}
    container = {"name": "main", "image": "example/app:1", "command": ["app", "--job", str(number)]}
    return {
        "metadata": {**names, "resourceVersion": "1", "creationTimestamp": TIME, "labels": {"tier": "batch"}},
        "spec": {"template": {"spec": {"containers": [container]}}, "schedule": {"cron": f"{number % 60} * * * *"}},
        "status": {
            **{"observedGeneration": 1, "state": "Idle", "running": 0, "queued": 0, "conditions": []},
            **{"recent": recent, "lastResult": recent[0], "lastRun": "run", "lastFinishedAt": TIME},
            **{"lastSuccessAt": TIME, "trigger": "hourly", "schedule": {"description": "hourly", "nextTime": TIME}},
        },
    }


def listing(start: int) -> bytes:
    more = {"continue": str(start + PAGE)} if start + PAGE < JOBS else {}
    return json.dumps({"metadata": more, "items": [job(number) for number in range(start, start + PAGE)]}).encode()


LISTINGS = {start: listing(start) for start in range(0, JOBS, PAGE)}


class StandIn(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        url, body = httpx.URL(self.path), b'{"metadata": {}, "items": [], "runs": []}'
        if url.path.endswith("/jobdefinitions"):
            body = LISTINGS[int(url.params.get("continue", 0))]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


def measure(link: str) -> None:
    with httpx.Client(base_url=link.partition("/enter")[0], trust_env=False, timeout=120) as browser:
        browser.get(link)
        for path in ("/", "/?q=job-42&show=Overdue"):
            times = []
            for _ in range(20):
                times.append(browser.get(path).raise_for_status().elapsed.total_seconds())
                time.sleep(1)
            print(f"{path}: median {statistics.median(times):.2f}s, slowest {max(times):.2f}s")


def main() -> None:
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server, tempfile.TemporaryDirectory() as folder:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url, kubeconfig, token = f"http://127.0.0.1:{server.server_port}", Path(folder, "config"), Path(folder, "token")
        config = {
            "clusters": [{"name": "c", "cluster": {"server": url}}],
            "users": [{"name": "u", "user": {}}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "c",
        }
        kubeconfig.write_text(json.dumps(config))
        token.write_text("none")
        env = {"KUBECONFIG": str(kubeconfig), "JOBGATE_URL": url, "JOBGATE_TOKEN_FILE": str(token)}
        start, command = time.monotonic(), [str(Path(sys.executable).with_name("jobgate")), "console", "--no-open"]
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as console:
            try:
                assert console.stdout
                link = console.stdout.readline().strip()
                print(f"start, with the first list: {time.monotonic() - start:.1f}s")
                measure(link)
            finally:
                console.terminate()


if __name__ == "__main__":
    main()
