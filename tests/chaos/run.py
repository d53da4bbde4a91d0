"""One chaos run: load and faults side by side, then calm, then the verdict."""

import json
import random
import subprocess
import threading
import time
import traceback
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import httpx
from pymongo.errors import PyMongoError

from jobgate.cli.exits import FOUND_PROBLEMS
from jobgate.resources.run import ACTIVE_PHASES
from tests.chaos import chain, judge, timetable
from tests.chaos.faults import LANES, ONCE, within
from tests.chaos.journal import CAREFUL_JOBS, EXISTING_JOBS, HOLD, WORKER
from tests.chaos.load import GRACE_SECONDS, KEYED_JOBS, is_open
from tests.chaos.replica_set import CONTENTS
from tests.chaos.stage import Stage
from tests.support.operator import JOBGATE

_SETTLE_SECONDS = 300
# After a fault its lane rests until this many more runs have started, so that a slow machine still gets work done.
_REST = {"operator": 80, "api": 10, "objects": 5}
_USUAL_REST = 120
# It also rests while it is ahead of its share of the plan's faults, so that the runs and the faults end together.
_SHARES = {"operator": 0.09, "mongodb": 0.06, "api": 0.32, "objects": 0.43}
_USUAL_SHARE = 0.035
_LONGEST_REST = 90
_LAST_FAULTS = 6
_ACTIVE = {"phase": {"$in": list(ACTIVE_PHASES)}}
_UNSETTLED = {"$or": [_ACTIVE, {"outbox": {"$ne": None}}]}


@dataclass(frozen=True)
class Plan:
    """It goes on until each kind of fault has hit, and the counts are reached."""

    seed: int
    runs: int
    faults: int
    limit_seconds: float
    members: int = 3
    kinds: tuple = tuple(name for lane in LANES.values() for name in lane)
    repeat: bool = True
    """Whether a kind of fault may hit more than once."""
    every_kind_of_job: bool = True
    """Whether it has the jobs of timetable.py too, and bare pods that restart."""


@dataclass
class Result:
    counts: dict = field(default_factory=dict)
    faults: Counter = field(default_factory=Counter)
    problems: list = field(default_factory=list)

    def __str__(self):
        rows = [*self.counts.items(), ("faults", self.faults.total())]
        rows += [(f"  {name}", self.faults[name]) for lane in LANES.values() for name in lane if name in self.faults]
        return "\n".join(
            [*(f"{name:<50}{count:>6}" for name, count in rows), *(self.problems or ["no promise broken"])]
        )


def _name_in_journal(record):
    return (record.get("workload") or {}).get("name", record["_id"])


class Chaos:
    def __init__(self, stage, plan):
        self._stage, self._plan = stage, plan
        self._result = Result(faults=Counter(dict.fromkeys(plan.kinds, 0)))
        self._released, self._released_workers = set(), set()
        self._last_lines = {}
        self._began = time.monotonic()
        self._calm, self._over = threading.Event(), threading.Event()

    def run(self):
        stage, load = self._stage, self._stage.load
        chores = [
            self._spawn(self._repeat, stage.operators.keep_running, 0.3, self._over),
            self._spawn(self._repeat, self._release_as_a_person_would, 3, self._over),
            self._spawn(self._repeat, self._release_dead_workers, 3, self._over),
            self._spawn(self._repeat, self._release_job_holds, 3, self._over),
        ]
        supply = [
            self._spawn(self._repeat, self._request_runs, 5, self._calm),
            self._spawn(self._repeat, self._publish_messages, 2, self._calm),
            self._spawn(self._repeat, load.begin_chain, 3, self._calm),
            self._spawn(self._repeat, self._take_holds, 8, self._calm),
            self._spawn(self._repeat, self._create_workloads, 5, self._calm),
        ]
        try:
            within(120, lambda: any(each.in_pod for each in stage.journal.work))
            lanes = [self._spawn(self._drive, lane) for lane in LANES]
            within(self._plan.limit_seconds, lambda: self._result.problems or not self._shortfalls())
            self._calm.set()
            if stage.timetable:
                stage.timetable.stop()
            for thread in (*lanes, *supply):
                thread.join()
            self._say("the faults are over")
            self._settle()
            self._judge()
            self._audit()
        finally:
            self._calm.set()
            self._over.set()
            for thread in chores:
                thread.join()
        return self._result

    def _say(self, text):
        print(f"{time.monotonic() - self._began:5.0f}s {self._started():5} runs  {text}", flush=True)

    def _started(self):
        return len({each.run for each in self._stage.journal.work})

    def _spawn(self, function, *args):
        def guarded():
            try:
                function(*args)
            except Exception:
                traceback.print_exc()
                self._result.problems.append(f"the harness failed: {traceback.format_exc()}")

        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        return thread

    def _repeat(self, chore, seconds, until):
        while not until.wait(seconds):
            with suppress(PyMongoError):
                chore()

    def _has_seen_enough_locks(self):
        """Work with keys often runs one at a time. A short run stops it early, or its queue would delay the end."""
        return not self._plan.repeat and all(self._lock_counts().values())

    def _request_runs(self):
        # A run with the empty key waits until no key at all is held after a failure.
        enough_failures = not self._plan.repeat and judge.failures(self._stage.journal.work)
        stopped = KEYED_JOBS if self._has_seen_enough_locks() else CAREFUL_JOBS if enough_failures else ()
        self._stage.load.request_runs(without=stopped)

    def _publish_messages(self):
        """A short run stops them once it has enough runs, or their backlog would delay the end."""
        if self._plan.repeat or self._started() < 2 * self._plan.runs:
            self._stage.load.publish_messages()

    def _take_holds(self):
        if not self._has_seen_enough_locks():
            self._stage.holds.keep_taking()

    def _create_workloads(self):
        """They run one at a time, so a short run stops them before its last faults. They would delay the end."""
        to_come = sum(not count for count in self._result.faults.values())
        if self._plan.repeat or to_come > _LAST_FAULTS or self._missing_workloads():
            self._stage.load.workloads.keep_creating(at_once=2 if self._plan.repeat else 1)

    def _drive(self, lane):
        """The seed fixes each lane's order of faults. How the lanes interleave is up to the machine."""
        order, faults = random.Random(f"{self._plan.seed} {lane}"), self._result.faults
        kinds = [name for name in LANES[lane] if name in faults]
        again = [name for name in kinds if self._plan.repeat and name not in ONCE]
        while deck := [name for name in kinds if not faults[name]] or again:
            for name in order.sample(deck, len(deck)):
                if self._calm.is_set():
                    return
                self._say(f"{name} ...")
                hit = LANES[lane][name](self._stage, random.Random(order.random()))
                faults[name] += bool(hit)
                self._say(f"{name}: {'done' if hit else 'it hit nothing'}")
                goal = self._runs_before_next_fault(lane)
                time.sleep(1)
                within(_LONGEST_REST, partial(self._has_rested, goal))

    def _runs_before_next_fault(self, lane):
        plan = self._plan
        if not plan.repeat:
            return self._started() + 1
        hit = sum(self._result.faults[name] for name in LANES[lane])
        on_pace = plan.runs * hit / (plan.faults * _SHARES.get(lane, _USUAL_SHARE))
        return max(self._started() + _REST.get(lane, _USUAL_REST), min(on_pace, plan.runs))

    def _has_rested(self, goal):
        return self._calm.is_set() or self._started() >= goal

    def _shortfalls(self):
        plan, faults = self._plan, self._result.faults
        missing = [f"no fault of the kind: {name}" for name in plan.kinds if not faults[name]]
        missing += [f"fewer than {plan.faults} faults"] * (faults.total() < plan.faults)
        counts = self._lock_counts() | self._chain_counts() | self._timetable_counts()
        missing += [f"no {what}" for what, count in counts.items() if not count]
        missing += [f"no {what}" for what in self._missing_workloads()]
        return missing + [f"fewer than {plan.runs} runs"] * (self._started() < plan.runs)

    def _lock_counts(self):
        """Without these, the judge's checks of keys, sharing and failures would pass for lack of anything to judge."""
        work = self._stage.journal.work
        keyed = [each for each in work if each.job in KEYED_JOBS]
        return {
            "attempts with a key in pods": sum(bool(each.key) and each.in_pod for each in keyed),
            "attempts with a key on workers": sum(bool(each.key) and not each.in_pod for each in keyed),
            "attempts with the empty key": sum(not each.key for each in keyed),
            "attempts of the readers": sum(each.job in ("export", "report") for each in work),
            "attempts of the writer": sum(each.job == "vacuum" for each in work),
            "failures with holdAfterFailure": len(judge.failures(work)),
            "commands under jobgate hold": sum(each.place == HOLD for each in work),
        }

    def _chain_counts(self):
        attempts = Counter(each.job for each in self._stage.journal.work)
        return {"attempts of a join": attempts[chain.JOIN], "attempts with events": attempts[chain.SUBSCRIBER]}

    def _timetable_counts(self):
        stage = self._stage
        return timetable.counts(stage.journal.work, stage.outside.notifications) if stage.timetable else {}

    def _workload_counts(self):
        found = judge.pods_by_workload(self._stage.journal.work)
        pods = {job: [each for (own, _), each in found.items() if own == job] for job in EXISTING_JOBS}
        return {
            "existing Jobs of a CronJob": len(pods["nightly"]),
            "existing Jobs with a retry": sum(len(each) > 1 for each in pods["nightly"]),
            "existing indexed Jobs": len(pods["spread"]),
            "existing Jobs with several indexes": sum(len({pod.key for pod in each}) > 1 for each in pods["spread"]),
            "existing bare pods": len(pods["task"]),
        }

    def _missing_workloads(self):
        """A short run has only a few Jobs, and faults may end each of them before its second pod."""
        missing = [what for what, count in self._workload_counts().items() if not count]
        return [what for what in missing if self._plan.repeat or " with " not in what]

    def _release_as_a_person_would(self):
        """Only where the evidence was destroyed, and only once the work has fallen silent. Any other hold must go."""
        stage, now = self._stage, time.monotonic()
        # A queued run has this reason too, while it waits for a silent worker.
        doubted = {"reason": "NoEvidence", "attempts": {"$elemMatch": {"outcome": None}}}
        for run in list(stage.mongodb.database.runs.find(_ACTIVE | doubted)):
            attempt = run["attempts"][-1]
            pods = {attempt.get("podUid"), *(pod["uid"] for pod in (run.get("workload") or {}).get("pods", []))}
            destroyed = pods & stage.stripped or (stage.last_loss and attempt["boundAt"] < stage.last_loss[0])
            line = max((each.last for each in stage.journal.work if each.run == _name_in_journal(run)), default=0)
            silent_since = self._last_lines.setdefault((run["_id"], line), now)
            # Only the adapter knew the remote job's address.
            unanswered = attempt.get("remote") and not attempt["remote"].get("uri")
            if (unanswered or (destroyed and "vanished" in run["message"])) and now - silent_since > GRACE_SECONDS / 2:
                with suppress(httpx.TransportError):
                    path = f"{run['namespace']}/runs/{run['_id']}/release"
                    if stage.api.post(path, json={"reason": "its work has ended"}).is_success:
                        self._released.add((run["name"], len(stage.losses)))

    def _release_job_holds(self):
        self._stage.holds.release_as_a_person_would(at_once=self._calm.is_set())

    def _release_dead_workers(self):
        """Never a frozen one, though it shows NoEvidence too. A restore can make a release necessary again."""
        stage = self._stage
        for worker in list(stage.workers.dead):
            with suppress(httpx.TransportError):
                path = f"{stage.name}/workers/{worker}/release"
                if stage.api.post(path, json={"reason": "its process has ended"}).is_success:
                    self._released_workers.add(worker)

    def _holds(self):
        """An operator that does not answer has not shown that nothing is held."""
        stage = self._stage
        try:
            reply = stage.api.get(f"{stage.operators.url}/v1/holds").raise_for_status()
        except httpx.HTTPError as error:
            return [f"unknown, since {error!r}"]
        return [each for each in reply.json()["holds"] if stage.load.owns(each["job"])]

    def _settle(self):
        """After a wipe, slices run again from their first gap. That can take long, so it waits while work starts."""
        deadline = time.monotonic() + self._plan.limit_seconds
        while time.monotonic() < deadline:
            attempts = len(self._stage.journal.work)
            if within(_SETTLE_SECONDS, self._is_settled, interval=2) or len(self._stage.journal.work) == attempts:
                return

    def _is_settled(self):
        database = self._stage.mongodb.database
        with suppress(PyMongoError):
            # Work moves from a record to a message and back, so one look at each could miss it.
            busy = any(database.messages.find_one() or database.runs.find_one(_UNSETTLED) for _ in range(2))
            return not (busy or self._holds() or self._left_in_the_cluster() or self._missing_slices())
        return False

    def _missing_slices(self):
        return self._stage.timetable.fill_gaps() if self._stage.timetable else []

    def _left_in_the_cluster(self):
        stage = self._stage
        pods = [pod["metadata"] for pod in stage.pods() if pod["metadata"].get("finalizers")]
        workers = [each for each in stage.ns.list("JobWorker") if each["spec"].get("jobs")]
        requests = stage.load.open_requests()
        holds = [each for each in stage.ns.list("JobHold") if is_open(each) or each["metadata"].get("finalizers")]
        return [
            *(f"pod {pod['name']} keeps its finalizer" for pod in pods),
            *(f"JobWorker {each['metadata']['name']} still lists {each['spec']['jobs']}" for each in workers),
            *(f"JobRun {each['metadata']['name']} never finished: {each.get('status')}" for each in requests),
            *(f"existing work {name} never ended" for name in stage.load.workloads.unfinished()),
            *(f"JobHold {each['metadata']['name']} never ended: {each.get('status')}" for each in holds),
        ]

    def _judge(self):
        stage, result, accounts = self._stage, self._result, self._stage.load.accounts

        def contents(record):
            return {record["_id"], _name_in_journal(record), *(each["body"] for each in record.get("messages", []))}

        fields = dict.fromkeys(("phase", "message", "parents", "scheduledTime", "skippedThrough"), 1)
        kept = list(stage.mongodb.database.runs.find({}, fields | CONTENTS))
        for record in kept:
            active = record["phase"] in ACTIVE_PHASES
            (accounts.unfinished if active else accounts.finished).update(contents(record))
            result.problems += [f"still active: {record}"] * active
        accounts.unfinished |= stage.mongodb.pending_messages()
        records = list(stage.mongodb.records_stored_before(stage.last_loss[1])) if stage.last_loss else []
        accounts.removed.update(*map(contents, records))

        work = stage.journal.work
        result.problems += judge.broken_promises(stage.journal, stage.load.rules, stage.losses, accounts, self._holds())
        result.problems += chain.broken_promises(kept, records, work)
        if table := stage.timetable:
            result.problems += timetable.wrong_ticks(kept, stage.last_loss[0] if stage.last_loss else table.began)
            result.problems += timetable.wrong_slices(work, table.start, table.end)
            result.problems += timetable.unsent_notifications(kept, stage.outside.notifications)
        result.problems += self._left_in_the_cluster() + self._missing_slices() + self._shortfalls()
        result.problems += [f"an operator logged: {line[:2000]}" for line in stage.operators.errors()[:10]]
        recorded = accounts.finished | accounts.unfinished
        result.counts = {
            "seed": self._plan.seed,
            "seconds": round(time.monotonic() - self._began),
            "runs that started": self._started(),
            "  in pods": len({each.run for each in work if each.in_pod}),
            "  on workers": len({each.run for each in work if each.place == WORKER}),
            "attempts that started": len(work),
            "  again, after a wipe or restore": len(judge.repeats(work)),
            **self._lock_counts(),
            **self._workload_counts(),
            **self._chain_counts(),
            **self._timetable_counts(),
            "skipped joins with a record": sum(
                (each["job"], each["phase"]) == (chain.JOIN, "Skipped") for each in kept
            ),
            "events with a record": sum(len(each.get("events", [])) for each in kept),
            "records that a wipe or restore removed": len({each["_id"] for each in records} - recorded),
            "JobRuns deleted before an operator saw them": len(accounts.withdrawn - recorded - accounts.removed),
            "holds released by hand": len(self._released),
            "dead workers released by hand": len(self._released_workers),
            "dead processes' JobHolds released by hand": len(stage.holds.released_dead),
            "holds after a failure released by hand": len(stage.holds.released_failures),
        }

    def _audit(self):
        stage = self._stage
        options = [f"--kubeconfig={stage.cluster.kubeconfig}", f"--url={stage.operators.url}"]
        command = [JOBGATE, "audit", "-A", "--output=json", *options, f"--service-account={stage.name}/person"]
        audit = subprocess.run(command, capture_output=True, text=True, timeout=180)
        if audit.returncode not in (0, FOUND_PROBLEMS):
            self._result.problems.append(f"jobgate audit exited with {audit.returncode}: {audit.stderr}")
            return
        report = json.loads(audit.stdout)
        self._result.counts["records that jobgate audit checked"] = report["records"]
        self._result.problems += [
            f"jobgate audit: {each}" for each in report["violations"] if not self._is_excused(each)
        ]

    def _is_excused(self, violation):
        """The audit reads only the records, and cannot know of a wipe or a restore. The judge excuses no overlap."""
        if violation["check"] == "Overlap":
            # A record that a restore reopened ends when a person speaks, which can be after its successor began.
            named = violation["message"].partition(" overlapped with ")[2].replace(",", " ").split()
            released = any(losses and name in named for name, losses in self._released)
            return released or any(map(self._is_reopened_remote_run, named))
        if violation["check"] in ("Gap", "Repeat"):
            # The judge checks the slices by the journal, and the ticks since the last loss.
            return bool(self._stage.losses)
        return violation["check"] == "NoRecord" and violation["runId"] in self._stage.load.accounts.removed

    def _is_reopened_remote_run(self, name):
        """It ends when a new adapter has asked the executor again."""
        loss, runs = self._stage.last_loss, self._stage.mongodb.database.runs
        return loss and runs.find_one({"name": name, "job": timetable.REMOTE_JOB, "createdAt": {"$lt": loss[0]}})


def run(cluster, plan, logs):
    with Stage(cluster, logs, plan.members, plan.every_kind_of_job) as stage:
        result = Chaos(stage, plan).run()
        print(result, flush=True)
        return result
