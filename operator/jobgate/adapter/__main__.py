"""python -m jobgate.adapter [ROOT], where ROOT stands for the pod's / when it is run outside one."""

import os
import signal
import sys
from pathlib import Path

from jobgate.adapter.attempt import RemoteAttempt
from jobgate.adapter.executor import ExecutorClient
from jobgate.adapter.operator import Dismissed, Operator
from jobgate.adapter.output import note
from jobgate.protocol.context import RunContext
from jobgate.protocol.remote import SCRIPTS_FOLDER, SECRET_FOLDER, SETTINGS_VARIABLE, AdapterSettings


def main(root: str = "/") -> int:
    # A container's first process ignores the signals that it does not handle.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    settings = AdapterSettings.model_validate_json(os.environ[SETTINGS_VARIABLE])
    context = RunContext.model_validate_json(Path(root, "jobgate/context.json").read_bytes())
    operator = Operator(os.environ["JOBGATE_URL"], Path(root, "jobgate/token"), os.environ.get("JOBGATE_CA_FILE"))
    remote = settings.remote
    executor = ExecutorClient(
        remote.url,
        scripts=Path(f"{root}/{SCRIPTS_FOLDER}") if remote.scripts else None,
        secret=Path(f"{root}/{SECRET_FOLDER}") if remote.secret else None,
    )
    try:
        verdict = RemoteAttempt(settings, context, operator, executor).run()
    except Dismissed as error:
        note(f"leaving: {error}")
        return 1
    return 0 if verdict and verdict.result == "Succeeded" else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
