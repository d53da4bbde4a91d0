"""The light level: etcd, an API server and mongod on loopback. Nothing runs pods."""

import signal
import socket

from sandbox import programs
from sandbox.base import Sandbox


class ControlPlane(Sandbox):
    level = "control-plane"

    @property
    def mongodb_uri(self) -> str:
        return f"mongodb://127.0.0.1:{self.ports['mongod']}"

    def stop_mongod(self) -> None:
        self.processes.stop("mongod", signal.SIGTERM)

    def start_mongod(self) -> None:
        """Start mongod with the port and the data that it had, unless it is running."""
        self._spawn_mongod()
        self.processes.wait_for("mongod", self._mongod_listens)

    def _start(self) -> None:
        programs.fetch("etcd", "kube-apiserver", "mongod", "kubectl")
        self._start_etcd()
        self._spawn_mongod()
        self._start_api_server()
        self.processes.wait_for("mongod", self._mongod_listens)

    def _api_server_flags(self) -> list[str]:
        return [
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.ports['api']}",
            "--endpoint-reconciler-type=none",  # Endpoints may not be on loopback.
        ]

    def _spawn_mongod(self) -> None:
        if not self.processes.running("mongod"):
            (self.folder / "mongod").mkdir(exist_ok=True)
            self._spawn(
                "mongod",
                "--dbpath=mongod",
                "--bind_ip=127.0.0.1",
                f"--port={self.ports['mongod']}",
                "--nounixsocket",
                "--setParameter=diagnosticDataCollectionEnabled=false",
                "--setParameter=shutdownTimeoutMillisForSignaledShutdown=0",
            )

    def _mongod_listens(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.ports["mongod"])) == 0
