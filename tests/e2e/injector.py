"""A mutating webhook that adds a sidecar to every pod, as a service mesh does. It runs in a pod."""

import base64
import json
import ssl
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SIDECAR = {"name": "mesh", "image": "busybox:1.37", "command": ["sleep", "3600"]}
# In front, where a guess by position would take it for the main container.
PATCH = [{"op": "add", "path": "/spec/containers/0", "value": SIDECAR}]


class Injector(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        review["response"] = {
            "uid": review.pop("request")["uid"],
            "allowed": True,
            "patchType": "JSONPatch",
            "patch": base64.b64encode(json.dumps(PATCH).encode()).decode(),
        }
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(review).encode())


if __name__ == "__main__":
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("/injector/tls.crt", "/injector/tls.key")
    server = ThreadingHTTPServer(("", 8443), Injector)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    server.serve_forever()
