"""The labels that a hold counts under: every set that its job has had since the run was admitted."""

from collections.abc import Iterable, Mapping, Sequence

from jobgate.resources.selector import Selector

Labels = Mapping[str, str]

# A history has to fit in a record and in an annotation. A longer one stops growing, and matches every selector.
MAX_LABEL_SETS = 32


def merged(*histories: Iterable[Labels]) -> list[dict[str, str]]:
    """Joins the histories in order, without repeats."""
    result: list[dict[str, str]] = []
    for history in histories:
        for labels in history:
            if labels not in result and len(result) <= MAX_LABEL_SETS:
                result.append(dict(labels))
    return result


def includes(history: Sequence[Labels], other: Iterable[Labels]) -> bool:
    return len(history) > MAX_LABEL_SETS or all(labels in history for labels in other)


def ever_matched(selector: Selector, history: Sequence[Labels]) -> bool:
    return len(history) > MAX_LABEL_SETS or any(map(selector.matches, history))
