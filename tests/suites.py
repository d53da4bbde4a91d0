"""Runs a suite in passes on one sandbox: marked tests in several processes, and the rest one at a time.

Usage: python -m tests.suites integration|e2e [pytest's options]
"""

import json
import os
import secrets
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from pymongo import MongoClient
from pytest import ExitCode

from sandbox.cluster import Cluster
from sandbox.control_plane import ControlPlane
from sandbox.host import CHECKOUT
from tests.support.installation import install_without_pods
from tests.support.kube import KINDS, Kube
from tests.support.operator import Operator

_VARIABLE = "JOBGATE_TEST_HANDED_OVER"
_ALONE = ("-m", "not parallel and not own_operator")
_OWN_OPERATORS = ("-m", "own_operator", "--maxschedchunk=1", "--numprocesses=4")
# The tests of one file stay in one process, since they may share a browser or a namespace.
_PARALLEL = ("-m", "parallel", "--dist=loadfile")


def handed_over():
    """What has been started for this run of pytest. If it is empty, the fixtures start their own."""
    return json.loads(os.environ.get(_VARIABLE, "{}"))


def _pytest(*options, **started):
    command = [sys.executable, "-m", "pytest", "--durations=15", *options]
    env = os.environ | {_VARIABLE: json.dumps(started, default=str)}
    return subprocess.run(command, cwd=CHECKOUT, env=env).returncode


def integration(*options):
    with ControlPlane.for_tests() as cluster, TemporaryDirectory() as folder:
        install_without_pods(cluster)
        # These come first because they mostly wait, and `make test` runs the unit tests at the same time.
        yield _pytest("tests/integration", *_ALONE, *options, sandbox=cluster.folder)

        # The last operator served all namespaces, so each of the next would compete to write into its JobEpoch.
        kube = Kube(cluster)
        kube.call("DELETE", KINDS["JobEpoch"].path())
        yield _pytest("tests/integration", *_OWN_OPERATORS, *options, sandbox=cluster.folder, own_operators=True)

        database = f"jobgate-{secrets.token_hex(4)}"
        operator = Operator(kube, Path(folder), database)
        try:
            operator.lead()
            shared = {"database": database, "operator": {"url": operator.url, "log": operator.log}}
            yield _pytest("tests/integration", *_PARALLEL, "-n5", *options, sandbox=cluster.folder, **shared)
        finally:
            operator.stop()
            with MongoClient(cluster.mongodb_uri) as client:
                client.drop_database(database)


def e2e(*options):
    if os.environ.get("JOBGATE_TEST_KUBECONFIG"):
        yield _pytest("tests/e2e", *options)
        return
    with Cluster.for_tests() as cluster:
        cluster.deploy()
        yield _pytest("tests/e2e", *_PARALLEL, "-n3", *options, sandbox=cluster.folder)
        # These come last because they take the release and the nodes apart.
        yield _pytest("tests/e2e", *_ALONE, *options, sandbox=cluster.folder)


if __name__ == "__main__":
    suite = {"integration": integration, "e2e": e2e}.get(sys.argv[1] if sys.argv[1:] else None) or sys.exit(__doc__)
    # With -k, one of the passes may have nothing to run.
    codes = set(suite(*sys.argv[2:])) - {ExitCode.NO_TESTS_COLLECTED}
    sys.exit(0 if codes == {ExitCode.OK} else 1)
