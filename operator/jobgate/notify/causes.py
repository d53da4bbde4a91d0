"""Says why a delivery failed. It takes only types and numbers from errors, and never their text."""

import errno
import logging
import smtplib
import socket
import ssl
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from http import HTTPStatus

# The first match counts, so each comes before its base class.
_ERRORS: tuple[tuple[type[BaseException], str], ...] = (
    (ConnectionRefusedError, "connection refused"),
    (socket.gaierror, "the host name was not found"),
    (ssl.SSLCertVerificationError, "the server's certificate is not trusted, has expired, or is for another host"),
    (ssl.SSLError, "the TLS connection failed"),
    (TimeoutError, "timed out"),
    (ConnectionError, "the server closed the connection"),
    (smtplib.SMTPServerDisconnected, "the server closed the connection"),
    (smtplib.SMTPNotSupportedError, "the mail server does not offer STARTTLS or a login"),
)
_noted: ContextVar[list[str] | None] = ContextVar("noted", default=None)


def http_status(code: int) -> str:
    phrase = next((each.phrase for each in HTTPStatus if each == code), "")
    return f"HTTP {code} {phrase}".strip()


def cause_of(error: BaseException) -> str:
    chain = [error]
    while (inner := chain[-1].__cause__ or chain[-1].__context__) and inner not in chain:
        chain.append(inner)
    for each in chain:
        if isinstance(each, smtplib.SMTPAuthenticationError):
            return f"SMTP {each.smtp_code}, the login was refused"
        if isinstance(each, smtplib.SMTPResponseException):
            return f"SMTP {each.smtp_code}"
        if isinstance(each, smtplib.SMTPRecipientsRefused):
            return f"SMTP {max(code for code, _ in each.recipients.values())}, a recipient was refused"
        if isinstance(each, OSError) and each.errno in (errno.ENETUNREACH, errno.EHOSTUNREACH):
            return "no route to the host"
    known = (words for type_, words in _ERRORS if any(isinstance(each, type_) for each in chain))
    return next(known, f"error {type(error).__name__}")


class _Listener(logging.Handler):
    """Apprise returns only False. But it logs while it handles an error, and urllib3 logs each status."""

    def emit(self, record: logging.LogRecord) -> None:
        noted, error = _noted.get(), sys.exception()
        if noted is None:
            return
        if record.name.startswith("apprise") and error:
            noted.append(cause_of(error))
        elif record.name == "urllib3.connectionpool":
            match record.args:
                case (_scheme, _host, _port, _method, _path, _version, int(status), _length):
                    noted.append(http_status(status) + (", but the service reported an error" * (status < 300)))


_LISTENER = _Listener()


@contextmanager
def noting_causes() -> Iterator[list[str]]:
    """Collects what may explain a failure of Apprise in this thread, the worst first."""
    for name in ("apprise", "urllib3"):
        logger = logging.getLogger(name)
        logger.addHandler(_LISTENER)
        logger.setLevel(logging.DEBUG)
        logger.propagate = False
    noted: list[str] = []
    token = _noted.set(noted)
    try:
        yield noted
    finally:
        _noted.reset(token)
        noted.sort(key=lambda each: each.startswith("HTTP 2"))
