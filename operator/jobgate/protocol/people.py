"""How the hosted console tells the operator for whom it calls."""

import base64
import zlib
from typing import Annotated, Self

from pydantic import AfterValidator, Field

from jobgate.resources.base import Json, Model

RESERVED_PREFIX = "system:"
MAX_NAME_LENGTH = 253
MAX_CREDENTIAL_BYTES = 48 * 1024
"""The longest token and person that the operator accepts in a header."""
REPRESENT = ("represent", "people")
"""The verb and resource that an account needs, in the whole cluster, to call for a person."""
_MAX_JSON_BYTES = 1024 * 1024
_SEPARATOR = " for "


def _not_reserved(name: str) -> str:
    if name.startswith(RESERVED_PREFIX):
        raise ValueError(f"must not begin with {RESERVED_PREFIX}")
    return name


_Subject = Annotated[str, Field(min_length=1), AfterValidator(_not_reserved)]


class ConsoleUser(Model):
    """Someone who has signed in, under the names that RBAC knows."""

    name: Annotated[_Subject, Field(max_length=MAX_NAME_LENGTH)]
    groups: tuple[_Subject, ...] = ()

    @property
    def user_info(self) -> Json:
        """Like the API server, this adds the group of all who have signed in."""
        return {"username": self.name, "groups": [*self.groups, "system:authenticated"]}

    def packed(self) -> str:
        return base64.urlsafe_b64encode(zlib.compress(self.model_dump_json().encode())).decode()

    @classmethod
    def unpack(cls, text: str) -> Self:
        """Raises ValueError."""
        try:
            return cls.model_validate_json(
                zlib.decompressobj().decompress(base64.urlsafe_b64decode(text), _MAX_JSON_BYTES)
            )
        except zlib.error as error:
            raise ValueError(str(error)) from None


def join_credential(token: str, person: ConsoleUser) -> str:
    """One value, so that an older operator refuses the call. It would ignore a second header, and allow too much."""
    return token + _SEPARATOR + person.packed()


def split_credential(credential: str) -> tuple[str, ConsoleUser | None]:
    """Raises ValueError."""
    token, found, packed = credential.partition(_SEPARATOR)
    return token, ConsoleUser.unpack(packed) if found else None
