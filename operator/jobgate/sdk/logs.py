"""Readable logging for programs that have set up none."""

import logging
import re

# Messages and parameters end up in log lines, and must not send control codes to a terminal.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class _EscapingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), super().format(record))


def set_up() -> None:
    ours, controller = logging.getLogger("jobgate"), logging.getLogger("jobgate.controller")
    if controller.level == logging.NOTSET:
        # At INFO, the controller logs every phase of every run.
        controller.setLevel(logging.WARNING)
    if not ours.hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(_EscapingFormatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
        # If the program sets up logging later, this handler stops writing, so that no line appears twice.
        handler.addFilter(lambda _: not logging.root.handlers)
        ours.addHandler(handler)
        ours.setLevel(ours.level or logging.INFO)
