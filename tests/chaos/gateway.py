"""Lets the sandbox's pods call servers of the test, which run outside the cluster's network."""

import socket
import subprocess
import sys

from sandbox.network import GATEWAY

_HAND_OVER = """
import socket, sys
listener = socket.create_server((sys.argv[1], 0))
socket.send_fds(socket.socket(fileno=0), [b"."], [listener.fileno()])
"""


def listen(cluster):
    """A socket stays in the network namespace that it was made in, so a process in there makes it."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        subprocess.run(cluster.network.inside(sys.executable, "-c", _HAND_OVER, GATEWAY), stdin=theirs, check=True)
        (descriptor,) = socket.recv_fds(ours, 1, 1)[1]
    listener = socket.socket(fileno=descriptor)
    listener.set_inheritable(False)
    return listener


def address(listener):
    return "{}:{}".format(*listener.getsockname())
