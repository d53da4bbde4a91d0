import logging
import re
import sys

from pythonjsonlogger.json import JsonFormatter

_URI_CREDENTIALS = re.compile(r"(?<=://)[^/\s\"]*@")


class _Formatter(JsonFormatter):
    def format(self, record: logging.LogRecord) -> str:
        return _URI_CREDENTIALS.sub("***@", super().format(record))


def configure_logging(level: str) -> None:
    handler = logging.StreamHandler(sys.stdout)
    renamed = {"levelname": "level", "name": "logger"}
    handler.setFormatter(_Formatter("%(levelname)s %(name)s %(message)s", rename_fields=renamed, timestamp="time"))
    # The libraries stay quiet at any level: their debug output holds whole objects and commands.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("jobgate").setLevel(level)
