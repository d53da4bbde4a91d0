"""python -m jobgate.adapter [ROOT], where ROOT replaces / when the adapter runs outside a pod."""

import os
import signal
import sys
from pathlib import Path

import httpx

from jobgate.adapter.attempt import REFUSED, RemoteAttempt
from jobgate.adapter.executor import ExecutorClient
from jobgate.adapter.output import note
from jobgate.client.operator_client import OperatorClient
from jobgate.protocol.context import RunContext
from jobgate.protocol.remote import SCRIPTS_FOLDER, SECRET_FOLDER, SETTINGS_VARIABLE, AdapterSettings


def main(root: str = "/") -> int:
    # A container's first process ignores the signals that it does not handle.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    settings = AdapterSettings.model_validate_json(os.environ[SETTINGS_VARIABLE])
    context = RunContext.model_validate_json(Path(root, "jobgate/context.json").read_bytes())
    url, ca_file = os.environ["JOBGATE_URL"], os.environ.get("JOBGATE_CA_FILE")
    operator = OperatorClient(url, Path(root, "jobgate/token"), ca_file, httpx.Timeout(20, connect=3))
    remote = settings.remote
    executor = ExecutorClient(
        remote.url,
        scripts=Path(f"{root}/{SCRIPTS_FOLDER}") if remote.scripts else None,
        secret=Path(f"{root}/{SECRET_FOLDER}") if remote.secret else None,
    )
    try:
        ending = RemoteAttempt(settings, context, operator, executor).run()
    except REFUSED as error:
        note(f"exiting: {error}")
        return 1
    return 0 if ending and ending.result == "Succeeded" else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
