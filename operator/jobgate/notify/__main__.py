"""python -m jobgate.notify [ROOT], where ROOT replaces / when the program runs outside a pod."""

import os
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from jobgate.protocol.context import RunContext
from jobgate.protocol.notify import SECRET_FOLDER, SETTINGS_VARIABLE
from jobgate.protocol.reports import RESULT_PREFIX, JobResult
from jobgate.resources.executors import NotifySpec


def _take_over_output() -> Callable[[str], None]:
    """Returns the only way to the pod's log. Whatever else is printed, by any library or by Python, is dropped."""
    kept, nowhere = os.dup(1), os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    os.dup2(nowhere, 2)

    def log(text: str) -> None:
        with suppress(OSError):
            os.write(kept, f"{text}\n".encode())

    return log


def _send(root: Path, log: Callable[[str], None]) -> JobResult:
    # Apprise is slow to import, and must not be imported before its output is dropped.
    from jobgate.notify import delivery, secret

    settings = NotifySpec.model_validate_json(os.environ[SETTINGS_VARIABLE])
    context = RunContext.model_validate_json((root / "jobgate/context.json").read_bytes())
    folder = root / SECRET_FOLDER.lstrip("/")
    try:
        urls = secret.read_urls(folder)
        secret.trust_authority(folder, root / "jobgate/work")
    except secret.UnusableSecret as error:
        return JobResult(result="Failed", message=f"the Secret {settings.secret} {error}"[:1000])
    deliveries = [delivery.Delivery(line, url, context, log) for line, url in urls.items()]
    try:
        delivery.deliver(deliveries, settings.retry_for)
    except KeyboardInterrupt:
        log("the pod was told to stop")
    return delivery.result_of(deliveries, settings.secret, context)


def main(root: str = "/") -> int:
    # A container's first process ignores the signals that it does not handle.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    log = _take_over_output()
    try:
        result = _send(Path(root), log)
    except KeyboardInterrupt:
        result = JobResult(result="Failed", message="the pod was told to stop before it sent anything")
    except Exception as error:
        # The frames have only source code. The error's own text might quote a URL.
        log("".join(traceback.format_tb(error.__traceback__)).rstrip())
        result = JobResult(result="Failed", message=f"the notify program failed with {type(error).__name__}")
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    log(result.message)
    with suppress(OSError):
        Path(root, "dev/termination-log").write_text(RESULT_PREFIX + result.model_dump_json(exclude_none=True))
    return int(result.result == "Failed")


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
