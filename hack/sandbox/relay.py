"""Relay connections from an inherited listening socket, which keeps the network namespace it was made in."""

import socket
import sys
import threading
from contextlib import suppress


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def relay(client: socket.socket, target: tuple[str, int]) -> None:
    with suppress(OSError), client, socket.create_connection(target, timeout=5) as server:
        server.settimeout(None)
        upload = threading.Thread(target=_copy, args=(client, server))
        upload.start()
        _copy(server, client)
        upload.join()


if __name__ == "__main__":
    listener = socket.socket(fileno=int(sys.argv[1]))
    while True:
        threading.Thread(target=relay, args=(listener.accept()[0], (sys.argv[2], int(sys.argv[3])))).start()
