"""Reads the collection `cursors`. Parsing thousands of them takes seconds, so an unchanged one is parsed only once."""

import asyncio
import hashlib
from weakref import WeakValueDictionary

import bson
from bson.raw_bson import RawBSONDocument
from pymongo.asynchronous.collection import AsyncCollection

from jobgate.core.model.compaction import compacted
from jobgate.core.model.cursors import Cursors
from jobgate.resources.base import Json
from jobgate.store import documents

_PARSED_AT_ONCE = 200


class CursorReader:
    def __init__(self, collection: AsyncCollection[Json]) -> None:
        self._options = collection.codec_options
        self._raw = collection.with_options(self._options.with_options(document_class=RawBSONDocument))
        self._in_memory: WeakValueDictionary[bytes, Cursors] = WeakValueDictionary()
        """By the digest of their documents, the undamaged cursors that someone still uses."""

    async def find(self, match: Json) -> list[RawBSONDocument]:
        return await self._raw.find(match).to_list()

    def parse(self, stored: RawBSONDocument, found: list[documents.Damaged]) -> Cursors:
        digest = hashlib.sha256(stored.raw).digest()
        if (cursors := self._in_memory.get(digest)) is None:
            damaged = len(found)
            cursors = compacted(documents.read_cursors(bson.decode(stored.raw, self._options), found))
            if len(found) == damaged:
                self._in_memory[digest] = cursors
        return cursors

    async def preload(self) -> list[Cursors]:
        parsed = []
        for number, stored in enumerate(await self.find({}), 1):
            parsed.append(self.parse(stored, []))
            if number % _PARSED_AT_ONCE == 0:
                await asyncio.sleep(0)
        return parsed
