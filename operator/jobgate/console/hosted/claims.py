"""Turns an ID token's claims into a user and groups, as kube-apiserver's --oidc flags do."""

from collections.abc import Mapping
from typing import Any

from jobgate.console.hosted.settings import ConsoleSettings
from jobgate.protocol.people import MAX_CREDENTIAL_BYTES, MAX_NAME_LENGTH, RESERVED_PREFIX, ConsoleUser
from jobgate.resources.limits import quoted

# The rest of the operator's limit is for the console's own token.
_MAX_PACKED_BYTES = MAX_CREDENTIAL_BYTES - 8 * 1024


class RefusedClaims(Exception):
    """The provider has vouched for someone whom the console cannot accept. The text is shown to that person."""


def person_of(claims: Mapping[str, object], settings: ConsoleSettings) -> ConsoleUser:
    for claim, value in settings.oidc_required_claims.items():
        if claims.get(claim) != value:
            raise RefusedClaims(f"the claim {claim} does not have the value that this console requires")
    person = ConsoleUser(name=_name(claims, settings), groups=_groups(claims, settings))
    if len(person.packed()) > _MAX_PACKED_BYTES:
        raise RefusedClaims(f"you are in {len(person.groups):,} groups, which is more than the console can handle")
    return person


def _is_reserved(prefix: str, name: str) -> bool:
    return name.startswith(RESERVED_PREFIX) or (prefix + name).startswith(RESERVED_PREFIX)


def _username_prefix(settings: ConsoleSettings) -> str:
    by_default = "" if settings.oidc_username_claim == "email" else f"{settings.oidc_issuer_url}#"
    return {"": by_default, "-": ""}.get(settings.oidc_username_prefix, settings.oidc_username_prefix)


def _name(claims: Mapping[str, object], settings: ConsoleSettings) -> str:
    claim, prefix = settings.oidc_username_claim, _username_prefix(settings)
    name = claims.get(claim)
    if not isinstance(name, str) or not name.strip():
        raise RefusedClaims(f"the provider sent no name in the claim {claim}")
    if not name.isprintable() or len(prefix + name) > MAX_NAME_LENGTH:
        raise RefusedClaims(f"the claim {claim} has control characters, or more than {MAX_NAME_LENGTH} characters")
    if _is_reserved(prefix, name):
        raise RefusedClaims(f"the name {quoted(name)} is refused, since Kubernetes reserves {RESERVED_PREFIX} names")
    if claim == "email" and claims.get("email_verified", settings.oidc_assume_email_verified) is not True:
        raise RefusedClaims(f"the provider does not say that it has verified the address {quoted(name)}")
    return prefix + name


def _groups(claims: Mapping[str, object], settings: ConsoleSettings) -> tuple[str, ...]:
    claim, prefix = settings.oidc_groups_claim, settings.oidc_groups_prefix
    given = claims.get(claim) if claim else None
    groups: list[Any] = [] if given is None else given if isinstance(given, list) else [given]
    if not all(isinstance(each, str) for each in groups):
        raise RefusedClaims(f"the claim {claim} is neither a name nor a list of names")
    usable = (each for each in groups if each.strip() and each.isprintable() and not _is_reserved(prefix, each))
    return tuple(sorted({prefix + each for each in usable}))
