"""The one document that every grant is written to. It keeps a grant only until that is bound to a pod or a worker."""

from collections.abc import Iterable
from datetime import datetime

from jobgate.core.model.records import Run
from jobgate.resources.base import Instant, Model
from jobgate.resources.keys import JobKey

# Anyone can write a high token on an adopted pod, so leave room for the tokens that follow it.
_HIGHEST_ADOPTED = 2**52


def launch_key(run_id: str, launch: int) -> str:
    return f"{run_id}:{launch}"


class Grant(Model):
    run: str
    launch: int
    job: JobKey
    name: str
    labels: dict[str, str]
    token: int
    since: Instant

    @property
    def key(self) -> str:
        return launch_key(self.run, self.launch)

    @classmethod
    def of(cls, run: Run, launch: int, token: int, since: datetime) -> "Grant":
        return cls(
            run=run.id, launch=launch, job=run.job_key, name=run.name, labels=run.labels, token=token, since=since
        )


class Ledger(Model):
    version: str | None = None
    """Random, so that a rebuilt ledger is never mistaken for the one that was last read."""
    cluster: str = ""
    token: int = 0
    holders: dict[str, Grant] = {}
    """The grants that were unbound when it was written. Format 1 has the bound ones too."""

    def grant_for(self, run: Run) -> Grant | None:
        """The grant for the run's open launch."""
        return self.holders.get(launch_key(run.id, run.launch))

    def above(self, tokens: Iterable[int]) -> "Ledger":
        return self.but(token=max([self.token, *(min(token, _HIGHEST_ADOPTED) for token in tokens)]))

    def granting(self, runs: list[Run], unbound: Iterable[Grant], now: datetime) -> "Ledger":
        holders, token = list(unbound), self.token
        for run in runs:
            # The clock keeps tokens rising even after the ledger has been wiped.
            token = max(token + 1, int(now.timestamp() * 1000))
            holders.append(Grant.of(run, run.launch, token, now))
        return self.but(holders={holder.key: holder for holder in holders}, token=token)
