"""The base model and the scalar types that all kinds share."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, AwareDatetime, BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer
from pydantic.alias_generators import to_camel
from pydantic.annotated_handlers import GetCoreSchemaHandler
from pydantic.json_schema import WithJsonSchema
from pydantic_core import CoreSchema, ErrorDetails, ValidationError

from jobgate.resources.limits import quoted, shortened
from jobgate.resources.schemas import AT_LEAST_1S, NO_NUL, NOT_ZERO_RULE, Matches, cel, storable

Json = dict[str, Any]


class Model(BaseModel):
    """Accepts only values that can be stored and read back."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
        frozen=True,
        defer_build=True,
        allow_inf_nan=False,
        str_min_length=0,  # With any constraint, pydantic refuses text that is not valid Unicode.
    )

    @classmethod
    def __get_pydantic_core_schema__(cls, source: type[BaseModel], handler: GetCoreSchemaHandler, /) -> CoreSchema:
        schema = handler(source)
        inner: Any = handler.resolve_ref_schema(schema)
        while inner["type"] != "model-fields":
            inner = inner["schema"]
        for field in inner["fields"].values():
            # This runs again for every model that contains this model, so skip the fields that are done.
            if not field["metadata"].get("storable") and not field.get("serialization_exclude"):
                field.update(schema=storable(field["schema"]), metadata={**field["metadata"], "storable": True})
        return schema

    def to_json(self) -> Json:
        return self.model_dump(mode="json", exclude_none=True)

    def but(self, **changes: Any) -> Self:
        """A copy with other values in these fields. The values are not validated."""
        if unknown := changes.keys() - type(self).__pydantic_fields__.keys():
            raise TypeError(f"{type(self).__name__} has no field {min(unknown)}")
        return self.model_copy(update=changes)


def cause_of_error(error: ErrorDetails) -> str:
    return "is not valid Unicode" if error["type"] == "string_unicode" else error["msg"].removeprefix("Value error, ")


def describe_errors(error: ValidationError, *root: str) -> str:
    causes = []
    for each in error.errors(include_url=False, include_context=False, include_input=False)[:5]:
        field = ".".join(shortened(str(part)) for part in (*root, *each["loc"])) or "input"
        causes.append(f"{field}: {cause_of_error(each)}")
    return "; ".join(causes)


def valid_unicode(text: str) -> str:
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


# For text that a job reports. An invalid character becomes U+FFFD, so that the job's result is not refused.
CLEANED = BeforeValidator(lambda value: valid_unicode(value) if isinstance(value, str) else value)


# These limits keep every sum of a time and a duration within the calendar.
DURATION_PATTERN = "^([0-9]{1,5}d)?([0-9]{1,6}h)?([0-9]{1,7}m)?([0-9]{1,9}s)?$"
_LONGEST = timedelta(days=99999)
_DURATION_HINT = "must be a duration such as 90s, 1h30m or 7d"
_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def parse_duration(value: object) -> timedelta:
    if isinstance(value, timedelta):
        return timedelta(seconds=int(max(timedelta(0), min(value, _LONGEST)).total_seconds()))
    match = re.fullmatch(DURATION_PATTERN, value) if value and isinstance(value, str) else None
    if not match:
        raise ValueError(f"{quoted(value)} {_DURATION_HINT}")
    seconds = sum(int(part[:-1]) * _UNITS[part[-1]] for part in match.groups() if part)
    return min(timedelta(seconds=seconds), _LONGEST)


def format_duration(duration: timedelta) -> str:
    left, text = max(0, int(duration.total_seconds())), ""
    for unit, seconds in _UNITS.items():
        count, left = divmod(left, seconds)
        text += f"{count}{unit}" if count else ""
    return text or "0s"


def format_time(time: datetime) -> str:
    return time.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _positive(duration: timedelta) -> timedelta:
    if duration < timedelta(seconds=1):
        raise ValueError(AT_LEAST_1S)
    return duration


EARLIEST, _LATEST = datetime(1900, 1, 1, tzinfo=UTC), datetime(9001, 1, 1, tzinfo=UTC)


def in_utc(time: datetime) -> datetime:
    if not EARLIEST <= time < _LATEST:
        raise ValueError("must lie between the years 1900 and 9000")
    time = time.astimezone(UTC)
    # MongoDB keeps milliseconds; a value must read back as it was written.
    return time.replace(microsecond=time.microsecond // 1000 * 1000)


def _known_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone; use a name such as Europe/Berlin") from None
    return name


_DURATION_RULE = {_DURATION_HINT: f"self != '' && self.matches('{DURATION_PATTERN}')"}
_DURATION_SCHEMA = WithJsonSchema({"type": "string", "maxLength": 32, **cel(_DURATION_RULE)})
_POSITIVE_SCHEMA = WithJsonSchema({"type": "string", "maxLength": 32, **cel(_DURATION_RULE | NOT_ZERO_RULE)})
Duration = Annotated[timedelta, BeforeValidator(parse_duration), PlainSerializer(format_duration), _DURATION_SCHEMA]
PositiveDuration = Annotated[Duration, AfterValidator(_positive), _POSITIVE_SCHEMA]
Instant = Annotated[AwareDatetime, AfterValidator(in_utc)]
Span = tuple[Instant, Instant]
_ZONE = Matches("^[A-Za-z][A-Za-z0-9_+/-]*$", "must be the name of a time zone, such as Europe/Berlin")
TimeZone = Annotated[str, Field(max_length=64), _ZONE, AfterValidator(_known_zone)]

NAME_PATTERN = "[a-z0-9]([-a-z0-9.]*[a-z0-9])?"
_NAME_HINT = "must be a name of lower-case letters, digits, - and ., with a letter or digit at each end"
_NAME = Matches(f"^{NAME_PATTERN}$", _NAME_HINT)
_QUALIFIED = Matches(f"^{NAME_PATTERN}/{NAME_PATTERN}$", "must be namespace/name in lower case, such as shop/backup")
Name = Annotated[str, Field(max_length=63), _NAME]
ObjectName = Annotated[str, Field(max_length=253), _NAME]
QualifiedName = Annotated[str, Field(max_length=127), _QUALIFIED]
NodeNames = Annotated[list[ObjectName], Field(max_length=250)]
RunId = Annotated[str, Field(max_length=64), NO_NUL]


class Condition(Model):
    type: str
    """What the condition is about."""
    status: str
    """True or False."""
    reason: str
    """The cause, as one word that programs can rely on."""
    message: str
    """The cause, as a sentence."""
    last_transition_time: Instant
    """When the status last changed."""


_KEYED_BY_TYPE: Json = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}
Conditions = Annotated[list[Condition], Field(json_schema_extra=_KEYED_BY_TYPE)]
