"""What `pause` and `exclude-node` write, and what undoes it."""

import shlex
from collections.abc import Callable
from datetime import datetime

from jobgate.resources.base import format_time
from jobgate.resources.policy import PolicySpec
from jobgate.resources.selector import Selector, selector_text


def is_for_all_jobs(spec: PolicySpec) -> bool:
    return not (spec.jobs or spec.selector)


def is_for_selector(spec: PolicySpec, selector: Selector) -> bool:
    """Whether the policy names its jobs by this selector alone. The order of the terms does not matter."""

    def terms(of: Selector) -> set[object]:
        return {(each.key, each.operator, frozenset(each.values)) for each in of.requirements()}

    return not spec.jobs and spec.selector is not None and terms(spec.selector) == terms(selector)


def has_effect(spec: PolicySpec) -> bool:
    return bool(spec.suspend or spec.quiet_hours or spec.excluded_nodes or spec.excluded_node_selector)


def effect_in_words(spec: PolicySpec, time: Callable[[datetime], str] = format_time) -> str:
    selected = [f"the jobs with {selector_text(spec.selector) or 'any labels'}"] if spec.selector else []
    jobs = ", ".join([*spec.jobs, *selected]) or "all jobs"
    jobs += f" except {', '.join(spec.except_)}" if spec.except_ else ""
    nodes = [*spec.excluded_nodes, *(["the nodes that its selector matches"] if spec.excluded_node_selector else [])]
    effects = [f"suspends {jobs}"] if spec.suspend else []
    effects += [f"keeps {jobs} off {', '.join(nodes)}"] if nodes else []
    effects += [f"sets quiet hours {spec.quiet_hours.summary} for {jobs}"] if spec.quiet_hours else []
    start = f" from {time(spec.from_)}" if spec.from_ else ""
    until = f" until {time(spec.until)}" if spec.until else ""
    return f"{' and '.join(effects) or 'has no effect'}{start}{until}"


def undo_command(namespace: str | None, spec: PolicySpec) -> str | None:
    """For a policy that jobgate made. None if it was edited into something that no command makes."""
    where = f"-n {namespace}" if namespace else "-A"
    if spec.suspend and namespace and len(spec.jobs) == 1:
        return f"jobgate resume {spec.jobs[0]} {where}"
    if spec.suspend and is_for_all_jobs(spec):
        return f"jobgate resume --all {where}"
    if spec.suspend and not spec.jobs and spec.selector and (text := selector_text(spec.selector)):
        return f"jobgate resume -l {shlex.quote(text)} {where}"
    if len(spec.excluded_nodes) == 1:
        return f"jobgate include-node {spec.excluded_nodes[0]} {where}"
    return None


def node_name(host: str) -> str:
    """The name that a policy uses for the host. A node's name may not have capitals or underscores."""
    return host.lower().replace("_", "-").removesuffix(".")
