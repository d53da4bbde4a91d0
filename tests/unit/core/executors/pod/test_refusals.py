from datetime import timedelta

import pytest

from jobgate.core.executors.pod import refusals
from jobgate.core.ports import Refused
from tests.unit.builders import MAIN, NOW, at, bind, job, queued, state, template

NO_ACCOUNT = Refused(403, 'pods "r-1" is forbidden: error looking up service account ns/x')
NO_ROOM = Refused(403, 'pods "r-1" is forbidden: exceeded quota: compute')
UNDECODABLE = Refused(400, "quantities must match the regular expression '^([+-]?[0-9.]+)'")


@pytest.mark.parametrize(
    ("status", "words", "expected"),
    [
        (403, "exceeded quota: compute", "Queued/QuotaExceeded"),
        (403, "status unknown for quota: compute", "Queued/PodRefused"),
        (403, "error looking up service account ns/x", "Queued/PodRefused"),
        (403, "namespace ns because it is being terminated", "Queued/PodRefused"),
        (403, "not yet ready to handle request", "Queued/PodRefused"),
        (403, 'User "jobgate" cannot create resource "pods"', "Queued/PodRefused"),
        (403, "no PriorityClass with name high was found", "Queued/PodRefused"),
        (403, "words that nobody has seen before", "Queued/PodRefused"),
        (500, "failed calling webhook", "Queued/PodRefused"),
        (403, "violates PodSecurity", "Failed/InvalidPod"),
        (403, 'admission webhook "gatekeeper" denied the request: no', "Failed/InvalidPod"),
        (403, "ValidatingAdmissionPolicy 'p' with binding 'b' denied request: no", "Failed/InvalidPod"),
        (403, "failed quota: compute: must specify limits.cpu", "Failed/InvalidPod"),
        (403, "maximum cpu usage per Container is 1, but limit is 2", "Failed/InvalidPod"),
        (422, "spec.containers[0].image: Required value", "Failed/InvalidPod"),
    ],
)
def test_a_refusal_closes_the_launch_in_the_api_servers_words(status, words, expected):
    run = refusals.refused(queued(), Refused(status, f'pods "r-1" is forbidden: {words}'), NOW)
    assert (state(run), run.is_closed(1), run.attempts) == (expected, True, [])
    assert words in run.message


def refuse(refusal, tries):
    run, now = queued(of=job(timeouts={"start": "40s"})), NOW
    for _ in range(tries):
        if not run.phase.final:
            run = refusals.refused(run, refusal, now)
            now = run.not_before or now
    return run


def test_the_start_timeout_ends_a_run_whose_pods_are_refused():
    run = refuse(NO_ACCOUNT, 100)
    assert (state(run), run.finished_at) == ("TimedOut/StartTimeout", at(40))
    assert run.message == "not started within 40s: the pod was refused: error looking up service account ns/x"


def test_a_run_waits_for_quota_as_long_as_it_takes():
    assert state(refuse(NO_ROOM, 100)) == "Queued/QuotaExceeded"


def test_only_the_pauses_between_refusals_in_a_row_count():
    run = refuse(NO_ACCOUNT, 3)
    assert state(refusals.refused(run, NO_ACCOUNT, NOW + timedelta(days=1))) == "Queued/PodRefused"
    assert bind(run).refused_for is refusals.refused(run, NO_ROOM, NOW).refused_for is None


def limited(**limits):
    return MAIN | {"resources": {"limits": limits}}


@pytest.mark.parametrize(
    ("pod", "field"),
    [
        (template(main=limited(cpu=0.5, memory="1GB")), 'containers[0].resources.limits.memory: "1GB"'),
        (template(initContainers=[limited(**{"a.io/gpu": "one"})]), "initContainers[0].resources.limits.a.io/gpu"),
        (template(volumes=[{"emptyDir": {"sizeLimit": "1 Gi"}}]), "volumes[0].emptyDir.sizeLimit"),
    ],
)
def test_a_bad_quantity_is_named(pod, field):
    assert refusals.cause_of(UNDECODABLE, job(template=pod).spec).startswith(f"spec.template.spec.{field}")


@pytest.mark.parametrize("quantity", ["1Gi", "500m", 2, 0.5, ".5", "1e3", "+1k", " 1G ", None])
def test_a_good_quantity_is_not_blamed(quantity):
    spec = job(template=template(main=limited(memory=quantity))).spec
    assert refusals.cause_of(UNDECODABLE, spec) == UNDECODABLE.message
