"""An OpenID provider on loopback. pyop does the protocol, and checks the client, its redirect URI and PKCE."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from Cryptodome.PublicKey import RSA
from jwkest.jwk import RSAKey
from pyop.authz_state import AuthorizationState
from pyop.exceptions import OAuthError
from pyop.provider import Provider
from pyop.subject_identifier import HashBasedSubjectIdentifierFactory
from pyop.userinfo import Userinfo

CLIENT_ID, CLIENT_SECRET = "console", "a-client-secret"
_FORM = '<title>Provider</title><form method="post"><label>Login <input name="login"></label><button>Log in</button>'


def new_key():
    return RSAKey(key=RSA.generate(2048), alg="RS256", use="sig", kid="one")


class IdentityProvider(ThreadingHTTPServer):
    def __init__(self, callback, tls):
        super().__init__(("127.0.0.1", 0), _Endpoints)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        # To a browser, this is another site than the console at 127.0.0.1.
        self.issuer = f"{'https' if tls else 'http'}://localhost:{self.server_port}"
        self.claims = {}
        endpoints = {"authorization_endpoint": "authorize", "token_endpoint": "token", "jwks_uri": "keys"}
        configuration = {name: f"{self.issuer}/{path}" for name, path in endpoints.items()}
        configuration |= {"issuer": "https://localhost", "scopes_supported": ["openid", "email", "profile"]}
        client = {"client_secret": CLIENT_SECRET, "redirect_uris": [callback], "response_types": ["code"]}
        state = AuthorizationState(HashBasedSubjectIdentifierFactory("salt"))
        self.op = Provider(new_key(), configuration, state, {CLIENT_ID: client}, Userinfo(self.claims))
        # pyop's constructor accepts only an issuer with https.
        self.op.configuration_information["issuer"] = self.issuer
        self.keys = self.op.jwks

    def add(self, login, **claims):
        self.claims[login] = {"email": f"{login}@example.com", "email_verified": True, **claims}

    def log_in(self, url, login):
        """Where the provider sends the browser back to."""
        request = self.op.parse_authentication_request(urlsplit(url).query)
        assert request["code_challenge_method"] == "S256" and request["nonce"] and request["state"]
        return self.op.authorize(request, login).request(request["redirect_uri"])


class _Endpoints(BaseHTTPRequestHandler):
    def do_GET(self):
        provider = self.server
        documents = {"/.well-known/openid-configuration": provider.op.provider_configuration.to_dict()}
        if document := (documents | {"/keys": provider.keys}).get(self.path):
            self._answer(200, json.dumps(document))
        else:
            self._answer(200, _FORM, {"Content-Type": "text/html"})

    def do_POST(self):
        provider, body = self.server, self.rfile.read(int(self.headers["Content-Length"])).decode()
        if self.path != "/token":
            self._answer(303, "", {"Location": provider.log_in(self.path, parse_qs(body)["login"][0])})
            return
        try:
            token = provider.op.handle_token_request(body, self.headers, lambda login, _: dict(provider.claims[login]))
            self._answer(200, token.to_json())
        except OAuthError as error:
            self._answer(400, json.dumps({"error": error.oauth_error, "error_description": str(error)}))

    def _answer(self, status, text, headers=None):
        self.send_response(status)
        for name, value in (headers or {"Content-Type": "application/json"}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@contextmanager
def identity_provider(console_url, tls=None):
    with IdentityProvider(f"{console_url}/auth/callback", tls) as provider:
        threading.Thread(target=provider.serve_forever, args=(0.05,), daemon=True).start()
        yield provider
        provider.shutdown()
