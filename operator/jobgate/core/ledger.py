"""The semaphore: one document that lists every hold."""

from collections.abc import Iterable
from datetime import datetime

from jobgate.core.records import Run
from jobgate.resources.base import Instant, Model

# A made-up token on an adopted pod must leave room for all that come after it.
_HIGHEST_ADOPTED = 2**52


def launch_key(run_id: str, launch: int) -> str:
    return f"{run_id}:{launch}"


class Holder(Model):
    run: str
    launch: int
    job: str
    """namespace/name"""
    name: str
    labels: dict[str, str]
    token: int
    since: Instant

    @property
    def key(self) -> str:
        return launch_key(self.run, self.launch)

    @classmethod
    def of(cls, run: Run, launch: int, token: int, since: datetime) -> "Holder":
        return cls(
            run=run.id, launch=launch, job=run.job_key, name=run.name, labels=run.labels, token=token, since=since
        )

    def is_spent(self, run: Run) -> bool:
        """Whether the record allows this hold to be freed."""
        return run.is_closed(self.launch) and not (run.waiting and run.keeps_hold)


class AwaitedJob(Model):
    """A job whose workers may have runs that the store has lost."""

    job: str
    labels: dict[str, str]


class Ledger(Model):
    version: str | None = None
    """Random, so that a restored or rebuilt ledger can never pass for the one that was last read."""
    cluster: str = ""
    token: int = 0
    holders: dict[str, Holder] = {}
    awaited: list[AwaitedJob] = []
    """The jobs of an open roll call. Their records may end during it, and the next operator must still wait."""

    def holder(self, run: Run) -> Holder | None:
        """The hold of the run's open launch."""
        return self.holders.get(launch_key(run.id, run.launch))

    def lacks_hold_of(self, run: Run) -> bool:
        attempt = run.current
        return attempt is not None and launch_key(run.id, attempt.launch) not in self.holders

    def without(self, keys: Iterable[str]) -> "Ledger":
        gone = set(keys)
        return self.but(holders={key: holder for key, holder in self.holders.items() if key not in gone})

    def adopting(self, holders: Iterable[Holder]) -> "Ledger":
        merged = {holder.key: holder for holder in holders} | self.holders
        return self.but(
            holders=merged,
            token=max([self.token, *(min(holder.token, _HIGHEST_ADOPTED) for holder in merged.values())]),
        )

    def granting(self, runs: list[Run], now: datetime) -> "Ledger":
        """Each run gets a hold for its open launch, in exchange for any that it kept from its last."""
        swapping = {run.id for run in runs if run.keeps_hold}
        holders = {key: holder for key, holder in self.holders.items() if holder.run not in swapping}
        token = self.token
        for run in runs:
            # The clock keeps tokens rising even after the ledger has been wiped.
            token = max(token + 1, int(now.timestamp() * 1000))
            holder = Holder.of(run, run.launch, token, now)
            holders[holder.key] = holder
        return self.but(holders=holders, token=token)
