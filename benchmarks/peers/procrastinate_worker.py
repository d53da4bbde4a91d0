"""A Procrastinate worker. Its argument is the URL of its database."""

import asyncio
import sys

from procrastinate import App, PsycopgConnector

from benchmarks.peers.task import NAME, Setup, Task

setup = Setup.from_environment()
task = Task(setup)
# Its manual advises a connection for each slot, but the default pool of four was faster.
app = App(connector=PsycopgConnector(conninfo=sys.argv[1]))


# Async, because its manual advises against concurrency with blocking tasks.
@app.task(name=NAME)
async def work(key: str) -> None:
    for seconds in task.pauses(key):
        await asyncio.sleep(seconds)


if timeout := setup.timeout:
    # The sixth field is the seconds.
    @app.periodic(cron="* * * * * *")
    @app.task(name="recover", queueing_lock="recover")
    async def recover(timestamp: int) -> None:
        for job in await app.job_manager.get_stalled_jobs(seconds_since_heartbeat=timeout):
            await app.job_manager.retry_job(job)


app.run_worker(concurrency=setup.slots, fetch_job_polling_interval=setup.polling_interval)
