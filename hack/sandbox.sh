#!/bin/sh
# The development sandbox. See docs/development.md, or run with --help.
set -eu
hack=$(cd "$(dirname "$0")" && pwd)
[ -x "$hack/../.venv/bin/python" ] || make -C "$hack/.." venv >&2
PYTHONPATH=$hack exec "$hack/../.venv/bin/python" -m sandbox "$@"
