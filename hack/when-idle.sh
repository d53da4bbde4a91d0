#!/bin/sh
# Runs a command with only the processor time that nothing else wants. It ends when this script does.
# Linux divides that time between sessions first, so `nice` alone would not put it behind the sandbox's servers.
exec setsid --fork --wait setpriv --pdeathsig TERM sh -c '
  [ ! -w /proc/self/autogroup ] || echo 19 >/proc/self/autogroup
  exec nice -n 19 "$@"' sh "$@"
