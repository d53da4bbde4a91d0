"""Runs the hosted console until SIGINT or SIGTERM."""

import logging
import os
from functools import partial

from aiohttp import web

from jobgate.client.cluster import ClusterClient
from jobgate.client.errors import JobError
from jobgate.client.operator_client import OperatorClient
from jobgate.console.hosted.gate import SignInGate
from jobgate.console.hosted.person_client import PersonClient
from jobgate.console.hosted.reviews import ConsoleAccount
from jobgate.console.hosted.sessions import Sessions
from jobgate.console.hosted.settings import ConsoleSettings
from jobgate.console.server import pages_app
from jobgate.service.logs import configure_logging
from jobgate.service.settings import read_settings

log = logging.getLogger(__name__)

_THREADS = 64
# A browser also sends the cookies of the parent domain, which other programs may have made large.
_MAX_HEADER_BYTES = 64 * 1024


def _app(settings: ConsoleSettings) -> web.Application:
    cluster = ClusterClient(None, None)
    sessions = Sessions(cluster, settings)
    # A wrong Secret or a missing right should stop the pod, and not show only at the first sign-in.
    sessions.read()
    operator = OperatorClient(settings.url, settings.token_file, os.environ.get("JOBGATE_CA_FILE"))
    account = ConsoleAccount(cluster, settings.namespaces)
    client_for = partial(PersonClient, account, operator, hold_policy=settings.hold_policy)
    return pages_app(SignInGate(settings, sessions, client_for).check, _THREADS)


def main() -> None:
    settings = read_settings(ConsoleSettings)
    configure_logging(settings.log_level)
    try:
        web.run_app(
            _app(settings),
            host=settings.host or None,
            port=settings.port,
            print=lambda _: log.info("serving %s on port %d", settings.console_url, settings.port),
            access_log=None,
            shutdown_timeout=10,
            max_field_size=_MAX_HEADER_BYTES,
        )
    except (JobError, OSError) as error:
        raise SystemExit(f"jobgate: the console cannot start: {error}") from None
