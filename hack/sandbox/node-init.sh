#!/bin/sh
# PID 1 of one node, in mount and PID namespaces of its own: when it ends, so does every container.
# Usage: node-init.sh FOLDER KUBELET_COMMAND...
set -eu
cd "$1"
shift

# The kubelet sets these unless they already have its values. It gets stand-ins, and the rest read-only.
mount --bind -o ro /proc/sys/kernel /proc/sys/kernel
mount --bind -o ro /proc/sys/vm /proc/sys/vm
stand_in() {
  [ -e "/proc/sys/$1" ] || return 0
  file=$(mktemp sysctl.XXXXXX)
  echo "$2" >"$file"
  mount --bind "$file" "/proc/sys/$1"
}
stand_in vm/overcommit_memory 1
stand_in vm/panic_on_oom 0
stand_in kernel/panic 10
stand_in kernel/panic_on_oops 1
stand_in kernel/keys/root_maxkeys 1000000
stand_in kernel/keys/root_maxbytes 25000000

findmnt --list --noheadings --types cgroup,cgroup2 --output TARGET | xargs -r -n1 mount -o remount,bind,ro

# containerd and the kubelet have fixed paths under these.
mount -t tmpfs node /run
mount -t tmpfs node /var/lib
mount -t tmpfs node /var/log
mount --make-rshared /

containerd --config containerd.toml >containerd.log 2>&1 &
until [ -S containerd.sock ]; do
  kill -0 $! || { cat containerd.log; exit 1; }
  sleep 0.1
done

# As on a real machine, containers outlive a crash of the kubelet. One that keeps crashing ends the node.
for _ in 1 2 3; do
  "$@" &
  echo $! >kubelet-pid
  wait $! || echo "the kubelet exited with $?"
done
