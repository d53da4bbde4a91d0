"""A DBOS worker. Its arguments are the URL of its database, its id, and the ids of workers to recover."""

import sys
import threading

from dbos import DBOS

from benchmarks.peers.task import NAME, Setup, Task

url, executor, *stopped = sys.argv[1:]
setup = Setup.from_environment()
task = Task(setup)
DBOS(config={"name": "bench", "system_database_url": url, "executor_id": executor, "log_level": "WARNING"})


# A workflow with no step is the cheapest task that DBOS has. An async one is slower.
@DBOS.workflow(name=NAME)
def work(key: str) -> None:
    task.run(key)


DBOS.launch()
DBOS.register_queue(
    NAME,
    worker_concurrency=setup.slots,
    # With no other limit across workers, DBOS claims the tasks of many partitions in one query.
    partition_concurrency=1 if setup.keyed else None,
    polling_interval_sec=setup.polling_interval,
)
if stopped:
    DBOS.recover_workflows(stopped)
threading.Event().wait()
