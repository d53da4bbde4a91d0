"""The command behind hack/sandbox.sh."""

import argparse

from sandbox import programs
from sandbox.control_plane import ControlPlane

parser = argparse.ArgumentParser(prog="hack/sandbox.sh")
parser.add_argument("verb", choices=["up", "down", "env"])
parser.add_argument("--control-plane", action="store_true")
verb = parser.parse_args().verb
if verb == "down":
    if found := ControlPlane.find():
        found.down()
else:
    plane = ControlPlane.up() if verb == "up" else ControlPlane.attach()
    print(f'export KUBECONFIG={plane.kubeconfig} JOBGATE_MONGODB_URI={plane.mongodb_uri} PATH="{programs.BIN}:$PATH"')
