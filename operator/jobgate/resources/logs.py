"""The settings for a job's logs: how much is saved, and the link to the user's own log store."""

import re
from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, Field

from jobgate.resources.limits import MIB, quoted
from jobgate.resources.schemas import Matches, cel

DEFAULT_LOG_BYTES = 32 * 1024
MAX_LOG_BYTES = MIB

Placeholder = Literal[
    "namespace", "job", "run", "runId", "attempt", "pod", "container", "node", "host",
    "start", "end", "startMs", "endMs",
]  # fmt: skip
PLACEHOLDERS: tuple[Placeholder, ...] = get_args(Placeholder)
IN_BRACES = re.compile(r"\{([^{}]*)\}")

SIZE_PATTERN = "^([1-9][0-9]{0,2}|10[01][0-9]|102[0-4])Ki$|^1Mi$"
# A placeholder in the host would let a run's values decide where the link leads.
URL_PATTERN = r"^$|^https?://[^/?#@\\{}\s]+([/?#]\S*)?$"
BRACES_PATTERN = rf"^([^{{}}]|\{{({'|'.join(PLACEHOLDERS)})\}})*$"
_BRACES_HINT = f"use {', '.join(f'{{{each}}}' for each in PLACEHOLDERS)}, and write any other brace as %7B or %7D"
_URL = Matches(URL_PATTERN, "must be an http or https URL with no spaces, no user, and no placeholder in its host")
_BRACES = cel({f"has an unknown placeholder: {_BRACES_HINT}": f"self.matches(r'{BRACES_PATTERN}')"})


def _known_placeholders(link: str) -> str:
    """Unlike the API server's rule, this names the placeholder."""
    for match in re.finditer(rf"{IN_BRACES.pattern}|[{{}}]", link):
        if match[1] not in PLACEHOLDERS:
            raise ValueError(f"{quoted(match[0])} is not a placeholder: {_BRACES_HINT}")
    return link


LogSize = Annotated[str, Field(max_length=6), Matches(SIZE_PATTERN, "must be a size from 1Ki to 1Mi, such as 128Ki")]
LogLink = Annotated[str, Field(max_length=2000, json_schema_extra=_BRACES), _URL, AfterValidator(_known_placeholders)]


def size_in_bytes(size: LogSize) -> int:
    return int(size[:-2]) * (MIB if size.endswith("Mi") else 1024)
