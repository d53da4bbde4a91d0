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


class _Formatter(JsonFormatter):
    def format(self, record: logging.LogRecord) -> str:
        return _SECRETS.sub("***", super().format(record))


def configure_logging(level: str) -> None:
    handler = logging.StreamHandler(sys.stdout)
    renamed = {"levelname": "level", "name": "logger"}
    handler.setFormatter(_Formatter("%(levelname)s %(name)s %(message)s", rename_fields=renamed, timestamp="time"))
    # The libraries stay quiet at any level: their debug output holds whole objects and commands.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("jobgate").setLevel(level)
