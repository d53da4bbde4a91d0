"""A kubelet answers 200 before it opens a log. If the log is gone, the body is then an error message."""

import re

# The first is sent once the container is removed. The others are sent just before that, when only its file is.
_LOG_GONE = re.compile(
    rb'unable to retrieve container logs for|failed to (try resolving symlinks in path|open log file) "[^"]*/\d+\.log"'
)


def says_log_is_gone(body: bytes) -> bool:
    return _LOG_GONE.match(body) is not None
