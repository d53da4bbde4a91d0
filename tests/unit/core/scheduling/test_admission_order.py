import pytest

from jobgate.core.scheduling import admission_order
from tests.unit.builders import FORCE, constraint, request, rules


def requests(*keys, **priorities):
    """Each key is a namespace, a job and a number, one letter each. They come oldest first."""
    return [
        request(
            key,
            metadata={"namespace": key[0], "resourceVersion": str(position)},
            job=key[1],
            **({"priority": priorities[key]} if key in priorities else {}),
        )
        for position, key in enumerate(keys)
    ]


@pytest.mark.parametrize(
    ("waiting", "shared", "expected"),
    [
        (requests("xa1", "xa2", "xa3", "ya1"), [], "xa1 xa2 ya1"),
        (requests("xa1", "xa2", "xb3", "ya1", "za1"), ["x/b", "y/a"], "xa1 xa2 za1"),
        (requests("xa1", "xa2", "xb3", "yb1", "ya2", "yb3"), ["x/b", "y/a"], "xa1 xa2 yb1 yb3"),
        (requests("xa1", "xa2", "xb3", "ya1", "yc2", "yb3"), ["x/b", "y/a"], "xa1 xa2 yb3"),
        (requests("xa1", "ya1", "xa2", "xb3"), ["x/b", "y/a"], "xa1 ya1 xa2"),
        (requests("xa1", "xa2", "ya1", xa2=FORCE), [], "xa1 ya1"),
        (requests("xa1", "xb2", xb2=FORCE), [], "xa1 xb2"),
    ],
)
def test_each_namespace_has_a_share_and_no_run_overtakes_an_older_one_that_it_may_meet(
    waiting, shared, expected, monkeypatch
):
    monkeypatch.setattr(admission_order, "BATCH", 2)
    known = rules(constraint("a", "c", namespace="y"), *([constraint(*shared, namespace=None)] if shared else []))
    assert [each.meta.name for each in admission_order.next_batch(reversed(waiting), known)] == expected.split()
