"""MongoDB as a replica set on loopback."""

import os
import signal
import threading
from contextlib import suppress

from pymongo import MongoClient
from pymongo.errors import PyMongoError

from sandbox import programs
from sandbox.host import free_ports, wait_until

DATABASE = "jobgate"
# What a record accounts for, besides its own id.
CONTENTS = {"messages": {"body": 1}, "workload": {"name": 1}, "job": 1, "root": 1, "events": {"runId": 1, "type": 1}}
_MARKS = "marks"


def patiently(action):
    """For what is safe to repeat, while a primary is being elected."""
    results = []

    def attempt():
        with suppress(PyMongoError):
            results.append(action())
        return results

    wait_until(attempt, "MongoDB to answer", timeout=240, interval=0.5)
    return results[0]


class ReplicaSet:
    def __init__(self, processes, size):
        self.lock = threading.Lock()
        """Held by a fault while it stops MongoDB, or copies or replaces its data."""
        self._processes = processes
        self.members = {f"mongod-{port}": port for port in free_ports(size)}
        self._hosts = [f"127.0.0.1:{port}" for port in self.members.values()]
        self.uri = f"mongodb://{','.join(self._hosts)}/?replicaSet=chaos"
        self.client = MongoClient(self.uri, tz_aware=True, w="majority", timeoutMS=30_000, connect=False)
        self.database = self.client[DATABASE]

    def initiate(self):
        members = [{"_id": number, "host": host} for number, host in enumerate(self._hosts)]
        config = {"_id": "chaos", "members": members, "settings": {"electionTimeoutMillis": 6000}}
        with MongoClient(self._hosts[0], directConnection=True) as first:
            patiently(lambda: first.admin.command("replSetInitiate", config))
        self._began = self.mark()

    def start(self):
        for name, port in self.members.items():
            if not self._processes.running(name):
                (self._processes.folder / name).mkdir(exist_ok=True)
                flags = [f"--dbpath={name}", f"--port={port}", "--bind_ip=127.0.0.1", "--nounixsocket"]
                flags += ["--replSet=chaos", "--oplogSize=1000", "--wiredTigerCacheSizeGB=0.25"]
                flags += ["--setParameter=diagnosticDataCollectionEnabled=false"]
                self._processes.start(name, [programs.path("mongod"), *flags])

    def kill(self, *names):
        for name in names or self.members:
            self._processes.stop(name)

    def pause(self, paused):
        for name in self.members:
            os.killpg(self._processes.pid(name), signal.SIGSTOP if paused else signal.SIGCONT)

    def primary(self):
        return f"mongod-{patiently(lambda: self.client.admin.command('hello')['primary']).rpartition(':')[2]}"

    def wait_for_all(self):
        def healthy():
            status = patiently(lambda: self.client.admin.command("replSetGetStatus"))
            return all(each["stateStr"] in ("PRIMARY", "SECONDARY") for each in status["members"])

        wait_until(healthy, "every member of the replica set", interval=1)

    def mark(self):
        """Makes a write, and returns its place in the oplog."""

        def write():
            with self.client.start_session() as session:
                self.client[_MARKS][_MARKS].insert_one({}, session=session)
                return session.operation_time

        return patiently(write)

    def pending_messages(self):
        return patiently(lambda: set(self.database.messages.distinct("body")))

    def copy(self):
        """All the data as of one instant."""

        def read():
            names = self.database.list_collection_names()
            with self.client.start_session(snapshot=True) as session:
                return {name: list(self.database[name].find(session=session)) for name in names}

        return patiently(read)

    def replace(self, copy):
        def write():
            self.client.drop_database(DATABASE)
            for name, documents in copy.items():
                if documents:
                    self.database[name].insert_many(documents)

        patiently(write)

    def records_stored_before(self, mark):
        """From the oplog, which remembers those that have been wiped."""
        stages = [
            {"$match": {"operationType": "insert", "ns.coll": {"$in": ["runs", _MARKS]}}},
            {"$project": {"clusterTime": 1, "ns": 1, "fullDocument": {"_id": 1} | CONTENTS}},
        ]
        with (
            MongoClient(self.uri) as client,
            client.watch(stages, start_at_operation_time=self._began) as changes,
        ):
            for change in changes:
                if change["clusterTime"] >= mark:
                    return
                if change["ns"]["coll"] == "runs":
                    yield change["fullDocument"]
