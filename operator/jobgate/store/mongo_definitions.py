"""Stores each job definition once. Records refer to it by digest.

A definition is written, with the server's time, before a record that uses it, unless it was written in the last hour.
A wipe or a restore may have undone that write, so before a new record is stored, its definition is looked up too.
A definition is deleted only if no record uses it and its time is a day old. So no write that needs it can lose it.
"""

import asyncio
import math
from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import timedelta

from cachetools import TTLCache
from pymongo.asynchronous.collection import AsyncCollection

from jobgate.core.model import definitions
from jobgate.core.model.definitions import StoredDefinition
from jobgate.core.model.records import Run
from jobgate.protocol.errors import Unstorable
from jobgate.resources.base import Json
from jobgate.resources.definition import JobSpec
from jobgate.store import documents
from jobgate.store.mongo_errors import refusals

_REWRITE_AFTER = timedelta(hours=1)
_DELETE_AFTER = timedelta(days=1)


class Definitions:
    def __init__(self, collection: AsyncCollection[Json], runs: AsyncCollection[Json]) -> None:
        self._collection, self._runs = collection, runs
        self._written: TTLCache[str, None] = TTLCache(math.inf, _REWRITE_AFTER.total_seconds())
        self._writing: dict[str, asyncio.Task[None]] = {}

    def forget_writes(self) -> None:
        """A wipe or a restore of the database may have undone the earlier writes."""
        self._written.clear()

    def is_written(self, form: StoredDefinition) -> bool:
        return form.digest in self._written

    async def write(self, form: StoredDefinition) -> None:
        """Calls for one definition at the same time share one write."""
        if form.digest not in self._writing:
            self._writing[form.digest] = asyncio.create_task(self._write(form))
        await asyncio.shield(self._writing[form.digest])

    async def _write(self, form: StoredDefinition) -> None:
        try:
            change = {"$set": {"text": form.text}, "$currentDate": {"usedAt": True}}
            await self._collection.update_one({"_id": form.digest}, change, upsert=True)
            self._written[form.digest] = None
        finally:
            del self._writing[form.digest]

    async def read(self, digests: Collection[str]) -> dict[str, JobSpec | None]:
        specs = {digest: definitions.in_memory(digest) for digest in digests}
        if unknown := [digest for digest, spec in specs.items() if spec is None]:
            async for each in self._collection.find({"_id": {"$in": unknown}}):
                specs[each["_id"]] = documents.read_definition(each["_id"], each.get("text"))
        return specs

    async def restore_missing(self, runs: Iterable[Run]) -> None:
        """Writes the definitions of these runs that are not stored, as after a wipe or restore that nobody noticed."""
        forms = (definitions.stored_form(run.definition) for run in runs if run.definition and not run.damage)
        wanted = {form.digest: form for form in forms}
        present = await self._collection.distinct("_id", {"_id": {"$in": list(wanted)}}) if wanted else []
        for digest in wanted.keys() - set(present):
            with suppress(Unstorable), refusals():
                await self.write(wanted[digest])

    async def prune(self) -> None:
        server = await self._collection.database.command("hello")
        old = {"usedAt": {"$lt": server["localTime"] - _DELETE_AFTER}}
        for digest in await self._collection.distinct("_id", old):
            if not await self._runs.find_one({documents.DIGEST: digest}, {"_id": True}):
                # Check the time again. If the definition was just written, a record that uses it will follow.
                await self._collection.delete_one({"_id": digest, **old})
