"""The Client, the operator's calls and its watches all arrive at a server as kubectl would."""

import asyncio
import base64
import json
import os
import shutil
import ssl
import time
from contextlib import ExitStack, closing

import aiohttp
import pytest
from yarl import URL

from jobgate import AccessDenied, JobError
from jobgate.client.cluster import ClusterClient
from jobgate.connection.errors import ConfigError
from jobgate.connection.login import Login
from jobgate.connection.proxies import proxy_for
from jobgate.core.ports import Unavailable
from jobgate.kube.api import KubeApi
from jobgate.kube.watches import WatchSession
from sandbox.host import run
from tests.support.certificates import issue_certificate
from tests.support.loopback import http_proxy, scripted_server, server_tls, socks_proxy, write_kubeconfig

NAME = "api.cluster.test"
VERSION = "client.authentication.k8s.io/v1"


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """The server's are in the folder itself."""
    folder = tmp_path_factory.mktemp("keys")
    for user in ("ann", "bob"):
        issue_certificate(folder, user)
        for suffix in ("crt", "key"):
            (folder / f"tls.{suffix}").rename(folder / f"{user}.{suffix}")
    issue_certificate(folder, NAME)
    return folder


@pytest.fixture
def server(keys):
    def answer(request):
        refused = {request.headers["Authorization"], request.common_name} & server.revoked
        return (401, {}) if refused else (200, {"major": "1"})

    with scripted_server(answer, server_tls(keys, keys / "ca.crt")) as server:
        server.revoked = set()
        yield server


@pytest.fixture
def cluster(server, keys):
    url = f"https://127.0.0.1:{server.port}"
    return {"server": url, "certificate-authority": str(keys / "ca.crt"), "tls-server-name": NAME}


@pytest.fixture(autouse=True)
def config(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    return tmp_path / "config"


@pytest.fixture(params=["client", "calls", "watches"])
def visit(request):
    """Sends a request, each time as the same process. It says whether the server took it."""
    with asyncio.Runner() as runner, ExitStack() as stack:
        client, opened = stack.enter_context(closing(ClusterClient(None, None))), []

        async def as_operator():
            if not opened:
                opened.append((KubeApi if request.param == "calls" else WatchSession)(login := Login()))
                opened.append(f"{login.server}/version")
                stack.callback(lambda: runner.run(opened[0].close()))
            if request.param == "calls":
                return await opened[0].call("GET", "/version")
            return await (await opened[0].request(method="get", url=opened[1])).json()

        def visit():
            visit.error = None
            try:
                return bool(client.call("GET", "/version") if request.param == "client" else runner.run(as_operator()))
            except (JobError, Unavailable, aiohttp.ClientConnectionError) as error:
                visit.error = error
                return False

        yield visit


def plugin(folder, script, **fields):
    folder.mkdir(exist_ok=True)
    (folder / "login").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "login").chmod(0o700)
    return {"exec": {"apiVersion": VERSION, "command": "./login", "interactiveMode": "IfAvailable", **fields}}


def issued(**status):
    return json.dumps({"apiVersion": VERSION, "kind": "ExecCredential", "status": status})


def test_the_first_file_wins_and_empty_or_missing_ones_are_passed_over(visit, server, cluster, tmp_path, monkeypatch):
    (tmp_path / "empty").touch()
    write_kubeconfig(tmp_path / "unset", cluster, {"token": "unset"}, "unset", **{"current-context": ""})
    write_kubeconfig(tmp_path / "dev", cluster, {"token": "dev"}, "dev")
    write_kubeconfig(tmp_path / "dev-again", cluster, {"token": "again"}, "dev")
    write_kubeconfig(tmp_path / "prod", cluster, {"token": "prod"}, "prod")
    files = ("empty", "missing", "unset", "dev", "dev-again", "prod")
    monkeypatch.setenv("KUBECONFIG", ":".join(str(tmp_path / each) for each in files))
    assert visit()
    assert (server.seen[-1]["Authorization"], Login().namespace) == ("Bearer dev", "dev")


def test_a_path_is_relative_to_the_file_that_has_it(visit, server, cluster, keys, tmp_path, monkeypatch):
    user = {"client-certificate": "ann.crt", "client-key": "ann.key", "tokenFile": "token", "token": "old"}
    first = write_kubeconfig(tmp_path / "a/config", cluster | {"certificate-authority": "ca.crt"}, {}, users=None)
    second = write_kubeconfig(tmp_path / "b/config", {}, user, clusters=None)
    for folder, file in (("a", "ca.crt"), ("b", "ann.crt"), ("b", "ann.key")):
        shutil.copy(keys / file, tmp_path / folder)
    (tmp_path / "b/token").write_text("from-file\n")
    monkeypatch.setenv("KUBECONFIG", f"{first}:{second}")
    assert visit()
    assert (server.last.common_name, server.seen[-1]["Authorization"]) == ("ann", "Bearer from-file")


@pytest.mark.parametrize(
    ("change", "trusted"),
    [
        ({}, True),
        ({"tls-server-name": "other.test"}, False),
        ({"tls-server-name": None}, False),
        ({"certificate-authority": None}, False),
        ({"certificate-authority": None, "tls-server-name": None, "insecure-skip-tls-verify": True}, True),
    ],
)
def test_the_server_is_checked_by_its_name_and_authority(visit, server, cluster, config, change, trusted):
    write_kubeconfig(config, cluster | change, {"token": "mine"})
    assert (visit(), bool(server.seen)) == (trusted, trusted)


def test_an_older_authority_is_accepted(visit, tmp_path, config):
    """It lacks the extensions that Python demands by default from 3.13."""
    key = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-config", os.devnull)
    authority = ("-addext", "basicConstraints=CA:TRUE", "-keyout", "ca.key", "-out", "ca.crt")
    run("openssl", "req", "-x509", *key, "-subj", "/CN=old", *authority, cwd=tmp_path)
    issue_certificate(tmp_path)
    with scripted_server(lambda _: (200, {"major": "1"}), server_tls(tmp_path)) as server:
        data = base64.b64encode((tmp_path / "ca.crt").read_bytes()).decode()
        cluster = {"server": f"https://localhost:{server.port}", "certificate-authority-data": data}
        write_kubeconfig(config, cluster, {"token": "mine"})
        assert visit()
    assert not Login().credential().tls.verify_flags & ssl.VERIFY_X509_STRICT


def test_it_impersonates(visit, server, cluster, config):
    extra = {"acme.com/project": ["a", "b"]}
    user = {"token": "mine", "as": "zoë", "as-uid": "7", "as-groups": ["dev", "ops"], "as-user-extra": extra}
    write_kubeconfig(config, cluster, user)
    assert visit()
    sent = [(name.lower(), value.encode("latin-1").decode()) for name, value in server.seen[-1].items()]
    assert sorted(each for each in sent if each[0].startswith("impersonate")) == [
        ("impersonate-extra-acme.com%2fproject", "a"),
        ("impersonate-extra-acme.com%2fproject", "b"),
        ("impersonate-group", "dev"),
        ("impersonate-group", "ops"),
        ("impersonate-uid", "7"),
        ("impersonate-user", "zoë"),
    ]


def test_a_plugin_prompts_on_stderr_and_is_told_of_the_cluster(visit, server, cluster, keys, config, capfd):
    script = f"""echo "open $1 as $WHO" >&2; printf %s "$KUBERNETES_EXEC_INFO" > $0.info; echo '{issued(token="t")}'"""
    settings = {"args": ["page"], "env": [{"name": "WHO", "value": "ann"}], "provideClusterInfo": True}
    extensions = [{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "x"}}]
    write_kubeconfig(config, cluster | {"extensions": extensions}, plugin(config.parent, script, **settings))
    assert visit()
    assert (server.seen[-1]["Authorization"], capfd.readouterr().err) == ("Bearer t", "open page as ann\n")
    assert json.loads((config.parent / "login.info").read_text())["spec"]["cluster"] == {
        "server": cluster["server"],
        "tls-server-name": NAME,
        "certificate-authority-data": base64.b64encode((keys / "ca.crt").read_bytes()).decode(),
        "config": {"audience": "x"},
    }


@pytest.mark.parametrize("cause", ["expiry", "refusal"])
def test_a_plugins_certificate_is_renewed(visit, server, cluster, keys, config, cause):
    def issue(user, **more):
        pair = {"clientCertificateData": f"{user}.crt", "clientKeyData": f"{user}.key"}
        status = {field: (keys / file).read_text() for field, file in pair.items()}
        (config.parent / "login.out").write_text(issued(**status, **more))

    write_kubeconfig(config, cluster, plugin(config.parent, "echo >> $0.runs; cat $0.out"))
    issue("ann", **({"expirationTimestamp": "2020-01-01T00:00:00Z"} if cause == "expiry" else {}))
    assert (visit(), server.last.common_name) == (True, "ann")
    issue("bob")
    server.revoked = {"ann"} if cause == "refusal" else set()
    visit()
    assert (visit(), server.last.common_name) == (True, "bob")
    assert (config.parent / "login.runs").read_text() == "\n" * 2


def test_after_a_refusal_it_takes_the_new_token_and_stays_in_its_context(visit, server, cluster, config):
    write_kubeconfig(config, cluster, {"token": "old"}, "dev")
    assert visit()
    users = [{"name": "dev", "user": {"token": "new"}}, {"name": "prod", "user": {"token": "prod"}}]
    contexts = [{"name": name, "context": {"cluster": "prod", "user": name}} for name in ("dev", "prod")]
    write_kubeconfig(config, cluster, {}, "prod", users=users, contexts=contexts)
    server.revoked = {"Bearer old"}
    visit()
    assert (visit(), server.seen[-1]["Authorization"]) == (True, "Bearer new")


def test_the_token_of_another_server_is_never_sent(server, cluster, config):
    write_kubeconfig(config, cluster, {"token": "old"})
    login = Login()
    login.refuse(login.credential())
    write_kubeconfig(config, cluster | {"server": "https://localhost:1"}, {"token": "other"})
    with pytest.raises(ConfigError, match="no longer points to"):
        login.credential()
    assert login.credential().headers == [("Authorization", "Bearer old")]


def test_a_token_file_is_read_again_within_a_minute(cluster, config, monkeypatch):
    write_kubeconfig(config, cluster, {"tokenFile": "token"})
    config.with_name("token").write_text("old")
    login = Login()
    before = login.credential()
    config.with_name("token").write_text("new")
    later = time.time() + 60
    monkeypatch.setattr(time, "time", lambda: later)
    assert (login.credential().headers, login.credential().tls) == ([("Authorization", "Bearer new")], before.tls)


def test_an_oidc_token_is_sent(visit, server, cluster, config):
    token = f"e30.{base64.urlsafe_b64encode(json.dumps({'exp': 2**33}).encode()).decode().rstrip('=')}.x"
    settings = {"id-token": token, "idp-issuer-url": cluster["server"], "client-id": "me"}
    write_kubeconfig(config, cluster, {"auth-provider": {"name": "oidc", "config": settings}})
    assert (visit(), server.seen[-1]["Authorization"]) == (True, f"Bearer {token}")


def test_no_secret_goes_to_another_machine_without_tls(config):
    write_kubeconfig(config, {"server": f"http://{NAME}"}, {"token": "mine", "as": "ann"})
    assert Login().credential().headers == [("Impersonate-User", "ann")]


@pytest.mark.parametrize("source", ["proxy-url", "HTTPS_PROXY"])
@pytest.mark.parametrize("scheme", ["http", "https", "socks5"])
def test_it_goes_through_a_proxy(visit, server, cluster, keys, config, monkeypatch, source, scheme):
    tls = server_tls(keys) if scheme == "https" else None
    with socks_proxy(server.port) if scheme == "socks5" else http_proxy(server.port, tls) as proxy:
        url = f"{scheme}://{'' if scheme == 'socks5' else 'me:pw@'}127.0.0.1:{proxy.port}"
        monkeypatch.setenv(source, url)
        cluster |= {"server": "https://behind.test:6443", "proxy-url": url if source == "proxy-url" else None}
        write_kubeconfig(config, cluster, {"token": "mine"})
        assert visit()
    assert proxy.seen == [("behind.test:6443", None if scheme == "socks5" else "Basic bWU6cHc=")]
    assert (server.seen[-1]["Authorization"], server.seen[-1]["Proxy-Authorization"]) == ("Bearer mine", None)


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_a_proxy_that_refuses_is_an_outage_and_its_password_stays_hidden(visit, server, cluster, config, scheme):
    with (http_proxy if scheme == "http" else socks_proxy)(None) as proxy:
        write_kubeconfig(config, cluster | {"proxy-url": f"{scheme}://me:hush@127.0.0.1:{proxy.port}"}, {"token": "t"})
        assert not visit()
    assert "hush" not in repr(visit.error)


@pytest.mark.parametrize(
    ("server", "no_proxy", "direct"),
    [
        ("10.96.0.1", "example.test, 10.96.0.0/12", True),
        ("10.112.0.1", "10.96.0.0/12", False),
        ("[fd00::1]", "fd00::/8", True),
        ("[fd00::1]", "10.0.0.0/8", False),
        ("[fd00::1]", "fd00:0::1", True),
        ("[fd00::1]:6443", "[fd00::1]:6443", True),
        ("10.0.0.1", "10.0.0.1:443", True),
        ("10.0.0.1", "10.0.0.1:80", False),
        ("10.0.0.1", "0.1", False),
        ("api.corp.test", "CORP.test", True),
        ("corp.test", "corp.test", True),
        ("corp.test", ".corp.test", False),
        ("api.corp.test", ".corp.test", True),
        ("api.corp.test", "*.corp.test", True),
        ("mycorp.test", "corp.test", False),
        ("corp.test:6443", "corp.test:443", False),
        ("corp.test", "a,*", True),
        ("corp.test", "", False),
        ("localhost", "", True),
        ("127.0.0.2", "", True),
        ("[::1]", "", True),
    ],
)
def test_no_proxy(server, no_proxy, direct):
    environment = {"https_proxy": "proxy.test:3128", "NO_PROXY": no_proxy}
    assert proxy_for(URL(f"https://{server}"), "", environment) == (None if direct else URL("http://proxy.test:3128"))


def test_other_proxy_variables_are_ignored_and_proxy_url_is_above_all():
    server = URL("https://corp.test")
    assert proxy_for(server, "", {"ALL_PROXY": "socks5://proxy.test", "HTTP_PROXY": "proxy.test"}) is None
    assert proxy_for(server, "socks5h://proxy.test", {"NO_PROXY": "*"}) == URL("socks5://proxy.test:1080")


@pytest.mark.parametrize(
    ("change", "user", "words"),
    [
        ({}, {"token": "hush", "as-groups": ["dev"]}, "need a user in `as`"),
        ({}, {"token": "hush\nhush"}, "control character"),
        ({}, {"token": ["hush"]}, "token: Input should be a valid string"),
        ({}, {"tokenFile": "missing"}, "No such file"),
        ({}, {"client-certificate-data": "aHVzaA=="}, "cannot use the certificates"),
        ({}, {"auth-provider": {"name": "azure"}}, "gave no token"),
        ({"server": "somewhere"}, {}, "server: it must be a URL"),
        ({"proxy-url": "ftp://me:hush@proxy.test"}, {}, "proxy-url must be a URL"),
    ],
)
def test_a_bad_kubeconfig_names_its_fault_and_no_secret(cluster, config, change, user, words):
    write_kubeconfig(config, cluster | change, user)
    with pytest.raises(ConfigError, match=words) as failure:
        Login().credential()
    assert "hush" not in str(failure.value)


@pytest.mark.parametrize(
    ("script", "fields", "words"),
    [
        ("exit 3", {}, "failed with exit code 3"),
        ("echo hush", {}, "did not print an ExecCredential"),
        (f"echo '{issued()}'", {}, "neither a token nor a certificate"),
        (f"echo '{issued(token='hush')}'", {"apiVersion": f"{VERSION}beta1"}, "answered with version"),
        ("", {"command": "./none", "installHint": "Ask Ann."}, "is not installed. Ask Ann."),
        ("", {"interactiveMode": "Always"}, "needs a terminal"),
    ],
)
def test_a_plugin_that_fails_is_named_and_nothing_is_sent(server, cluster, config, script, fields, words):
    write_kubeconfig(config, cluster, plugin(config.parent, script, **fields))
    with pytest.raises(AccessDenied, match=words) as failure:
        ClusterClient(None, None).call("GET", "/version")
    assert ("hush" in str(failure.value), server.seen) == (False, [])
