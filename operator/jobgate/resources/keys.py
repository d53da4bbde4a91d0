"""`namespace/name` as a type, so that mypy refuses a bare name or an id in its place."""

from typing import Self

from pydantic import GetCoreSchemaHandler
from pydantic_core import CoreSchema, core_schema


class ObjectKey(str):
    """The namespace is empty for a cluster-scoped object."""

    __slots__ = ()

    @classmethod
    def of(cls, namespace: str, name: str) -> Self:
        return cls(f"{namespace}/{name}")

    @property
    def namespace(self) -> str:
        return self.partition("/")[0]

    @property
    def name(self) -> str:
        return self.partition("/")[2]

    @classmethod
    def __get_pydantic_core_schema__(cls, _: type, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_after_validator_function(cls, handler(str))


class JobKey(ObjectKey):
    """The key of a JobDefinition."""

    __slots__ = ()
