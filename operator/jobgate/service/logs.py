import logging
import re
import sys

from pythonjsonlogger.json import JsonFormatter

_SECRETS = re.compile(
    r"""
    (?<=://) [^/\s"]* (?=@)  # The user and password of a URI.
    | (?: (?<=password=) | (?<=AWS_SESSION_TOKEN:) ) [^&\s"\\]+  # The secret options of a MongoDB URI.
    | (?<=Bearer\ ) [\w.~+/=-]{16,}
    | \b eyJ [\w-]+ \. [\w-]+ \. [\w-]+  # A ServiceAccount token, in whatever header.
    """,
    re.IGNORECASE | re.VERBOSE,
)


class _RedactingFormatter(JsonFormatter):
    def format(self, record: logging.LogRecord) -> str:
        return _SECRETS.sub("***", super().format(record))


def configure_logging(level: str) -> None:
    fields, renamed = "%(levelname)s %(name)s %(message)s", {"levelname": "level", "name": "logger"}
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(_RedactingFormatter(fields, rename_fields=renamed, timestamp="time"))
    # Libraries log only warnings and errors, because their debug output contains whole objects and commands.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("jobgate").setLevel(level)
