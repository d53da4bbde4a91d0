from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from jobgate.resources.base import Model
from jobgate.resources.schemas import Matches, cel

_LABEL_KEY = "^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$"
_LABEL_VALUE = "^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$"
_KEY_HINT = "must be a label name, such as db or example.com/db"
_VALUE_HINT = "must be a label value of letters, digits, -, _ and ., with a letter or digit at each end"
_VALID_KEYS = cel({"keys must be valid label names": f"self.all(k, k.matches('{_LABEL_KEY}'))"})
_REQUIREMENT_RULES = {
    "In and NotIn need values; Exists and DoesNotExist take none": (
        "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)"
    )
}

LabelValue = Annotated[str, Field(max_length=63), Matches(_LABEL_VALUE, _VALUE_HINT)]


class Requirement(Model):
    model_config = ConfigDict(json_schema_extra=cel(_REQUIREMENT_RULES))

    key: Annotated[str, Field(max_length=317), Matches(_LABEL_KEY, _KEY_HINT)]
    """The name of the label."""
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    """How to compare the label with the values."""
    values: Annotated[list[LabelValue], Field(max_length=100)] = []
    """The values for In and NotIn."""

    def matches(self, labels: Mapping[str, str]) -> bool:
        found = labels.get(self.key) in self.values if self.values else self.key in labels
        return found == (self.operator in ("In", "Exists"))

    def negated(self) -> "Requirement":
        opposite = {"In": "NotIn", "NotIn": "In", "Exists": "DoesNotExist", "DoesNotExist": "Exists"}
        return self.but(operator=opposite[self.operator])


class Selector(Model):
    match_labels: Annotated[dict[str, LabelValue], Field(max_length=16, json_schema_extra=_VALID_KEYS)] = {}
    """Labels that must all be present, with these values."""
    match_expressions: Annotated[list[Requirement], Field(max_length=16)] = []
    """Requirements that must all be met."""

    def matches(self, labels: Mapping[str, str]) -> bool:
        has_labels = all(labels.get(key) == value for key, value in self.match_labels.items())
        return has_labels and all(each.matches(labels) for each in self.match_expressions)

    def requirements(self) -> list[Requirement]:
        equalities = [Requirement(key=key, operator="In", values=[value]) for key, value in self.match_labels.items()]
        return equalities + self.match_expressions
