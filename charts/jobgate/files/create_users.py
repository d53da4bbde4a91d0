"""Create MongoDB's users, then idle. This runs in mongod's pod, because the first user must be created on loopback."""

import os
import signal
import sys
from pathlib import Path

from pymongo import MongoClient
from pymongo.errors import OperationFailure

UNAUTHORIZED, AUTHENTICATION_FAILED = 13, 18
SERVER = "mongodb://127.0.0.1/?directConnection=true&serverSelectionTimeoutMS=600000"
ROOT_PASSWORD = os.environ["ROOT_PASSWORD"]


def ensure_root() -> None:
    try:
        with MongoClient(SERVER, username="root", password=ROOT_PASSWORD) as client:
            client.admin.command("ping")
        return
    except OperationFailure as error:
        if error.code != AUTHENTICATION_FAILED:
            raise
    try:
        with MongoClient(SERVER) as client:
            client.admin.command("createUser", "root", pwd=ROOT_PASSWORD, roles=["root"])
    except OperationFailure as error:
        if error.code != UNAUTHORIZED:
            raise
        sys.exit("The volume was set up with another root password. Restore the Secret or set mongodb.rootPassword.")


def ensure_operator() -> None:
    roles = [{"role": role, "db": os.environ["DATABASE"]} for role in ("readWrite", "dbAdmin")]
    with MongoClient(SERVER, username="root", password=ROOT_PASSWORD) as client:
        verb = "updateUser" if client.admin.command("usersInfo", "jobgate")["users"] else "createUser"
        client.admin.command(verb, "jobgate", pwd=os.environ["PASSWORD"], roles=roles)


signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # PID 1 ignores SIGTERM unless it has a handler.
ensure_root()
ensure_operator()
Path("/tmp/users-ready").touch()
print("The users are ready.", flush=True)
signal.pause()
