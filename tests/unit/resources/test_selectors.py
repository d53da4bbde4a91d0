import pytest

from jobgate.resources.selector import Requirement, Selector

LABELS = [{}, {"k": ""}, {"k": "x"}, {"k": "y"}]


@pytest.mark.parametrize(
    ("operator", "values", "expected"),
    [
        ("In", ["x"], [False, False, True, False]),
        ("In", ["", "y"], [False, True, False, True]),
        ("NotIn", ["x"], [True, True, False, True]),
        ("Exists", [], [False, True, True, True]),
        ("DoesNotExist", [], [True, False, False, False]),
    ],
)
def test_a_requirement_and_its_negation(operator, values, expected):
    requirement = Requirement(key="k", operator=operator, values=values)
    assert [requirement.matches(each) for each in LABELS] == expected
    assert [not requirement.negated().matches(each) for each in LABELS] == expected


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, [True] * 4),
        ({"matchLabels": {"k": ""}}, [False, True, False, False]),
        ({"matchLabels": {"k": "x", "other": "x"}}, [False] * 4),
        ({"matchLabels": {"k": "x"}, "matchExpressions": [{"key": "k", "operator": "DoesNotExist"}]}, [False] * 4),
    ],
)
def test_every_part_of_a_selector_must_hold(fields, expected):
    selector = Selector(**fields)
    assert [selector.matches(each) for each in LABELS] == expected
    assert [all(part.matches(each) for part in selector.requirements()) for each in LABELS] == expected
