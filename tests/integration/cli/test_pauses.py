"""Pauses by label, and pauses that start later."""

import shlex

import pytest

from tests.support.kube import made_by


def specs(ns):
    return [each["spec"] for each in ns.policies()]


@pytest.mark.parallel
def test_a_pause_by_label_is_undone_by_the_same_selector(ns, jobgate):
    for name, team in (("load", "data"), ("report", "data"), ("mail", "web")):
        ns.job(name, {"team": team})
    for command in ("pause", "resume"):
        assert "has labels that match team=dta" in jobgate(f"{command} -l team=dta", 6).output
        assert "selector is empty" in jobgate(f"{command} -l ''", 2).output
    assert specs(ns) == []

    assert (
        "suspends the jobs with team=data,!old except report"
        in jobgate("pause -l team=data,!old --except report").output
    )
    ns.wait("load", "JobDefinition", state="Suspended")
    for name in ("report", "mail"):
        jobgate(f"resume {name}")
    jobgate("resume --all")
    jobgate("resume -l team=data", 12)
    undo = jobgate("resume load", 12).output.partition("to lift it: jobgate ")[2]
    assert shlex.split(undo) == ["resume", "-l", "team=data,!old", "-n", ns.name]

    assert "removed: JobPolicy" in jobgate("resume -l '!old, team in (data)'").output
    ns.wait("load", "JobDefinition", state="Idle")


def test_a_pause_by_label_in_all_namespaces_can_be_undone_after_its_jobs_are_gone(ns, new_namespace, jobgate):
    other = new_namespace()
    other.job("load", {"test": ns.name})
    jobgate(f"pause -l test={ns.name} -A")
    other.wait("load", "JobDefinition", state="Suspended")
    other.delete("JobDefinition", "load")
    assert "removed: ClusterJobPolicy" in jobgate(f"resume -l test={ns.name} -A").output


@pytest.mark.parallel
def test_a_pause_that_starts_later_is_kept_and_listed_until_it_is_undone(ns, jobgate):
    ns.job("load")
    ns.job("mail")
    assert "is in the past" in jobgate("pause load --from 2020-01-05T06:00Z", 2).output
    said = jobgate("pause load --from 2999-01-05T07:00+01:00 --for 2h").output
    assert "suspends load from 2999-01-05T06:00:00Z until 2999-01-05T08:00:00Z" in said
    assert "also scheduled" in jobgate("pause load --from 2h --wait --timeout 1s", 9).output

    # Each of these also deletes expired policies.
    jobgate("pause mail")
    jobgate("resume mail")
    assert len(specs(ns)) == 2

    ns.create(
        "JobPolicy", "anns", {"jobs": ["load"], "suspend": True, "from": "2999-01-01T00:00:00Z"}, **made_by("ann")
    )
    said = jobgate("resume load").output
    assert said.count("removed: ") == 2 and f"still scheduled: JobPolicy {ns.name}/anns" in said
    ns.delete("JobDefinition", "load")
    jobgate("resume load --all-users")
    assert specs(ns) == []


def test_a_pause_starts_by_itself(ns, jobgate):
    ns.job("load")
    jobgate("pause load --from 3s --wait")
    assert ns.status("load", "JobDefinition")["state"] == "Suspended"
