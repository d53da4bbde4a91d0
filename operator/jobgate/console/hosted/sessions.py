"""The sessions of all replicas, in one Secret. A session that is not listed there has ended.

The cookie is only a random id, so it stays small however many groups a person has. The Secret has digests of the ids,
so reading it lets nobody in.
"""

import base64
import hashlib
import logging
import lzma
import random
import secrets
import threading
import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime

from pydantic import TypeAdapter

from jobgate.client.cluster import ClusterClient
from jobgate.client.errors import Unreachable, WrongState
from jobgate.console.hosted.settings import ConsoleSettings
from jobgate.protocol.people import ConsoleUser
from jobgate.resources.base import Instant, Json, Model
from jobgate.resources.kinds import SECRET

log = logging.getLogger(__name__)

MOST_PER_PERSON = 20
# A Secret holds 1 MiB.
_MAX_BYTES = 900 * 1024
_KEY = "sessions"
_METADATA_ONLY = {"Accept": "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"}
_WRITE_TRIES = 20


class SignedIn(Model):
    person: ConsoleUser
    since: Instant


Table = Mapping[str, SignedIn]
"""By the digest of the id, oldest first."""
_TABLE = TypeAdapter(dict[str, SignedIn])


def with_session(table: Table, digest: str, new: SignedIn) -> Table:
    """One person who signs in again and again pushes out only their own sessions."""
    own = [key for key, each in table.items() if each.person.name == new.person.name]
    surplus = own[: 1 - MOST_PER_PERSON]
    return {key: each for key, each in table.items() if key not in surplus} | {digest: new}


def encode(table: Table, max_bytes: int = _MAX_BYTES) -> str:
    """Leaves out the oldest sessions if there is no room. LZMA stores the groups that people share only once."""
    items = list(table.items())
    while len(packed := lzma.compress(_TABLE.dump_json(dict(items)), preset=1)) > max_bytes and len(items) > 1:
        log.warning("there is no room for %d sessions, so the oldest are ended", len(items))
        items = items[len(items) // 10 + 1 :]
    return base64.b64encode(packed).decode()


def decode(text: str | None) -> Table:
    try:
        return _TABLE.validate_json(lzma.decompress(base64.b64decode(text))) if text else {}
    except (ValueError, lzma.LZMAError):
        log.warning("the stored sessions cannot be read, so everyone must sign in again")
        return {}


class Sessions:
    def __init__(self, cluster: ClusterClient, settings: ConsoleSettings) -> None:
        self._cluster, self._lifetime = cluster, settings.session_lifetime
        self._namespace, self._name = cluster.login().namespace, settings.sessions_secret
        # If the rules for who is who change, no earlier session is found any more.
        rules = {name for name in ConsoleSettings.model_fields if name.startswith("oidc_")}
        self._salt = settings.model_dump_json(include=rules - {"oidc_client_secret", "oidc_ca_file"})
        self._known: tuple[str, Table] = "", {}
        self._writing = threading.Lock()

    def start(self, person: ConsoleUser) -> str:
        """Returns the new session's id."""
        session_id, new = secrets.token_urlsafe(32), SignedIn(person=person, since=datetime.now(UTC))
        self._change(lambda table: with_session(table, self._digest(session_id), new))
        return session_id

    def find(self, session_id: str) -> ConsoleUser | None:
        """Asks the API server each time, so that a sign-out on another replica counts at once."""
        found = self.read()[1].get(self._digest(session_id))
        return found.person if found and self._is_current(found) else None

    def end(self, session_id: str) -> None:
        digest = self._digest(session_id)
        self._change(lambda table: {key: each for key, each in table.items() if key != digest})

    def read(self) -> tuple[str, Table]:
        """The Secret's version, and its sessions."""
        known, path = self._known, SECRET.path(self._namespace, self._name)
        if self._cluster.call("GET", path, headers=_METADATA_ONLY)["metadata"]["resourceVersion"] != known[0]:
            secret = self._cluster.call("GET", path)
            known = self._known = secret["metadata"]["resourceVersion"], decode(secret.get("data", {}).get(_KEY))
        return known

    def _digest(self, session_id: str) -> str:
        return hashlib.sha256((self._salt + session_id).encode(errors="replace")).hexdigest()

    def _is_current(self, session: SignedIn) -> bool:
        return datetime.now(UTC) < session.since + self._lifetime

    def _change(self, change: Callable[[Table], Table]) -> None:
        with self._writing:
            for _ in range(_WRITE_TRIES):
                version, table = self.read()
                data = {_KEY: encode(change({key: each for key, each in table.items() if self._is_current(each)}))}
                patch: Json = {"metadata": {"resourceVersion": version}, "data": data}
                try:
                    self._cluster.patch(SECRET, self._namespace, self._name, patch)
                except WrongState:
                    time.sleep(random.uniform(0, 0.2))
                else:
                    return
        raise Unreachable("too many people are signing in at once; try again")
