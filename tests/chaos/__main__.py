"""The command behind `make chaos`."""

import argparse
import secrets
import sys
import tempfile
from pathlib import Path

from sandbox.cluster import Cluster
from sandbox.host import SandboxError
from tests.chaos.run import Plan, run


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description="Check the promises under real faults.")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(100_000), help="by default a random one")
    parser.add_argument("--runs", type=int, default=1000, help="go on until this many runs have started")
    parser.add_argument("--faults", type=int, default=100, help="and until this many faults have hit")
    parser.add_argument("--minutes", type=int, help="fail if that takes longer; by default an hour for 2,500 runs")
    args = parser.parse_args()
    minutes = args.minutes or 60 * max(1, args.runs / 2500)
    logs = Path(tempfile.mkdtemp(prefix="chaos-logs-"))
    print(f"seed {args.seed}; the journal and the logs will be in {logs}", flush=True)
    with Cluster.for_tests() as cluster:
        cluster.load_operator()  # For the pods of remote and notify jobs.
        return bool(run(cluster, Plan(args.seed, args.runs, args.faults, minutes * 60), logs).problems)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except SandboxError as error:
        sys.exit(f"chaos: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
