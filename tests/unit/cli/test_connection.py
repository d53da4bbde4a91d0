"""What only a scripted server can show: credentials, the service proxy's wire format, and streams that break."""

import json
import shlex
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest
import yaml
from typer.testing import CliRunner

from jobgate import Client, WaitTimeout
from jobgate.cli import app
from jobgate.resources import names

JOBS = "/apis/jobgate.io/v1alpha1/namespaces/shop/jobdefinitions"
RUNS = JOBS.replace("definitions", "runs")
EMPTY = {"items": [], "metadata": {}}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((url.path, dict(parse_qsl(url.query)), self.headers, body))
        replies = self.server.replies.get(url.path, [(404, "404 page not found")])
        status, content = replies.pop(0) if len(replies) > 1 else replies[0]
        self.send_response(status)
        self.end_headers()
        self.wfile.write((content if isinstance(content, str) else json.dumps(content)).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    """Gives each path's replies in order, and then repeats the last."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.replies, server.seen, server.url = {}, [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def write_kubeconfig(path, url, user, name="c", namespace="shop"):
    config = {
        "clusters": [{"name": name, "cluster": {"server": url}}],
        "users": [{"name": name, "user": user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": namespace}}],
        "current-context": name,
    }
    path.write_text(yaml.safe_dump(config))
    return path


def plugin(code):
    return {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": sys.executable, "args": ["-c", code]}}


@pytest.fixture
def jobgate(server, tmp_path):
    kubeconfig = write_kubeconfig(tmp_path / "config", server.url, {"token": "mine"})

    def call(line, code=0, **env):
        env = {"KUBECONFIG": str(kubeconfig), "JOBGATE_URL": None, **env}
        result = CliRunner().invoke(app, shlex.split(line), env=env, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return call


def services(*addresses):
    items = [{"metadata": dict(zip(("namespace", "name"), each.split("/"), strict=True))} for each in addresses]
    return 200, {**EMPTY, "items": items}


@pytest.mark.parametrize(
    ("listed", "flags", "service", "account"),
    [
        (services("ops/gate"), "", "ops/services/gate", "ops/serviceaccounts/gate-client"),
        ((403, {}), "", "jobgate-system/services/jobgate", "jobgate-system/serviceaccounts/jobgate-client"),
        (services("a/b"), "--operator ops/gate", "ops/services/gate", "ops/serviceaccounts/gate-client"),
        (
            services("a/b", "jobgate-system/jobgate"),
            "--service-account me",
            "jobgate-system/services/jobgate",
            "shop/serviceaccounts/me",
        ),
    ],
)
def test_records_go_through_the_service_proxy(server, jobgate, listed, flags, service, account):
    proxy = f"/api/v1/namespaces/{service}:http/proxy/v1/namespaces/shop/runs"
    server.replies = {
        "/api/v1/services": [listed],
        f"/api/v1/namespaces/{service}": [(200, {"spec": {"ports": [{"name": "http"}]}})],
        f"/api/v1/namespaces/{account}/token": [(201, {"status": {"token": "minted"}})],
        proxy: [(503, {"error": "no operator is leading just now"}), (200, {"runs": []})],
    }
    assert jobgate(f"history -o json {flags}").stdout == "[]\n"
    assert {headers[names.TOKEN_HEADER] for path, _, headers, _ in server.seen if path == proxy} == {"minted"}
    (request,) = [json.loads(body) for path, _, _, body in server.seen if path.endswith("/token")]
    assert request["spec"] == {"audiences": ["jobgate"], "expirationSeconds": 600}


def test_no_token_goes_to_a_service_that_is_only_one_of_several(server, jobgate):
    server.replies = {"/api/v1/services": [services("a/jobgate", "b/jobgate")]}
    assert "a/jobgate, b/jobgate" in jobgate("history", 2).stderr
    assert len(server.seen) == 1


def test_a_token_file_needs_no_cluster(server, jobgate, tmp_path):
    (tmp_path / "token").write_text("projected\n")
    server.replies = {"/v1/namespaces/shop/runs": [(200, {"runs": []})]}
    env = {"KUBECONFIG": str(tmp_path / "none"), "JOBGATE_TOKEN_FILE": str(tmp_path / "token")}
    jobgate("history -n shop", JOBGATE_URL=server.url, **env)
    ((_, _, headers, _),) = server.seen
    assert (headers[names.TOKEN_HEADER], headers["Authorization"]) == ("projected", None)


@pytest.mark.parametrize(
    ("token", "ca_file", "code", "words"),
    [
        ("", None, 7, "does not hold a token"),
        ("hush\nhush", None, 7, "does not hold a token"),
        ("hush", "missing", 2, "cannot read certificates"),
        ("hush", "token", 2, "cannot read certificates"),
    ],
)
def test_a_bad_token_or_authority_is_named_and_not_quoted(server, jobgate, tmp_path, token, ca_file, code, words):
    (tmp_path / "token").write_text(token)
    files = {"JOBGATE_TOKEN_FILE": str(tmp_path / "token"), "JOBGATE_CA_FILE": ca_file and str(tmp_path / ca_file)}
    (said,) = jobgate("history", code, JOBGATE_URL=server.url, **files).output.splitlines()
    assert (words in said, "hush" in said, server.seen) == (True, False, [])


def test_the_first_kubeconfig_chooses_the_context_and_plugins_log_in(server, jobgate, tmp_path):
    answer = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": "new"}}
    first = write_kubeconfig(tmp_path / "first", server.url, plugin(f"print({json.dumps(answer)!r})"), "one")
    second = write_kubeconfig(tmp_path / "second", server.url, {"token": "other"}, "two")
    server.replies = {JOBS: [(200, EMPTY)], RUNS: [(200, EMPTY)]}
    for flags, token in (("", "new"), ("--context two", "other")):
        jobgate(f"status {flags}", KUBECONFIG=f"{first}:{second}")
        assert server.seen[-1][2]["Authorization"] == f"Bearer {token}"


def test_a_cluster_that_cannot_be_used_gives_one_line(server, jobgate, tmp_path):
    (tmp_path / "broken").write_text("a: [")
    write_kubeconfig(tmp_path / "plugin", server.url, plugin("exit(3)"))

    def check(flags, code, words):
        (said,) = jobgate(f"status {flags}", code).output.splitlines()
        assert words in said

    check(f"--kubeconfig {tmp_path}/none", 8, "there is no kubeconfig")
    check(f"--kubeconfig {tmp_path}/broken", 8, "cannot use the kubeconfig")
    check(f"--kubeconfig {tmp_path}/plugin", 7, "failed with exit code 3")
    check("--context other", 8, "no context other")
    check("", 8, "jobgate is not installed")
    server.replies = {JOBS: [(401, {})]}
    check("", 7, "does not accept your credentials")
    server.shutdown()
    server.server_close()
    check("", 8, "cannot reach the cluster")


def job_run(phase):
    return {
        "metadata": {"namespace": "shop", "name": "a-1", "uid": "u", "resourceVersion": "1"}
        | {"creationTimestamp": "2027-01-05T08:00:00Z"},
        "spec": {"job": "a"},
        "status": {"phase": phase, "reason": phase, "message": "", "runId": "u", "pod": "p", "attempt": 1},
    }


def test_a_wait_with_no_time_looks_once(server, tmp_path):
    server.replies = {f"{RUNS}/a-1": [(200, job_run(phase)) for phase in ("Running", "Running", "Succeeded")]}
    with Client(kubeconfig=write_kubeconfig(tmp_path / "config", server.url, {"token": "mine"})) as client:
        run = client.status("a-1")
        with pytest.raises(WaitTimeout):
            client.wait(run, timeout=0)
        assert client.wait(run, timeout=0).ok


def test_a_rejected_run_is_still_printed_as_data(server, jobgate):
    definition = {"metadata": job_run("")["metadata"], "spec": {}}
    server.replies = {f"{JOBS}/a": [(200, definition)], RUNS: [(201, job_run("Rejected"))]}
    assert json.loads(jobgate("run a -o json", 3).stdout)["phase"] == "Rejected"
    assert jobgate("run a", 3).stdout == ""


def test_a_followed_log_survives_a_cut_and_takes_the_steps_in_order(server, jobgate):
    def pod(**states):
        launch = {"attempt": {"steps": {"prepare": "first", "main": "main"}}}
        return 200, {
            "metadata": {"annotations": {names.LAUNCH_ANNOTATION: json.dumps(launch)}},
            "spec": {
                "initContainers": [{"name": "mesh", "restartPolicy": "Always"}, {"name": "first"}],
                "containers": [{"name": "sidecar"}, {"name": "main"}],
            },
            "status": {"phase": "Running", "containerStatuses": [{"name": k, "state": v} for k, v in states.items()]},
        }

    def log(*lines):
        return 200, "".join(f"2027-01-05T08:00:00.00000000{time}Z {text}\n" for time, text in lines)

    pods = "/api/v1/namespaces/shop/pods/p"
    done, running = {"terminated": {"startedAt": "2027-01-05T08:00:00Z"}}, {"running": {}}
    server.replies = {
        f"{RUNS}/a-1": [(200, job_run("Running"))],
        RUNS: [(200, {"type": "MODIFIED", "object": job_run("Failed")})],
        pods: [pod(first=done), pod(first=done), *[pod(first=done, main=running)] * 2, pod(first=done, main=done)],
        f"{pods}/log": [
            *[log((1, "ready"))] * 2,
            log((2, "same"), (2, "same")),
            (500, {}),
            log((2, "same"), (2, "same"), (3, "a\rb")),
        ],
    }
    result = jobgate("wait a-1 --follow", 1)
    assert result.stdout_bytes == b"==> first <==\nready\n==> main <==\nsame\nsame\na\rb\n"
