import copy
import json
import re

import pytest

from jobgate.core.executors.pod.template import Installation, build_pod, pod_name
from jobgate.core.scheduling.affinity import Exclusions, UnbuildablePod
from tests.unit.builders import FORCE, MAIN, attempt_for, job, queued, retrying, template

STEP = {"command": ["step"]}
SIDE, SETUP = {"name": "side", "image": "proxy"}, {"name": "setup", "image": "app"}


def build(run=None, **spec):
    run = run or queued(of=job(**spec))
    return build_pod(run, attempt_for(run), Exclusions(["n7"]), Installation())


def containers(built):
    return {each["name"]: each for each in built["spec"].get("initContainers", []) + built["spec"]["containers"]}


def test_a_pod_is_born_gated_and_cannot_restart_or_vanish():
    own = template(restartPolicy="OnFailure", nodeName="n1", schedulingGates=[{"name": "theirs"}])
    own["metadata"] = {"name": "theirs", "labels": {"team": "x", "jobgate.io/job": "other"}}
    metadata, spec = (build(template=own)[part] for part in ("metadata", "spec"))
    assert [each["name"] for each in spec["schedulingGates"]] == ["theirs", "jobgate.io/hold"]
    assert (spec["restartPolicy"], "nodeName" in spec, "n7" in str(spec["affinity"])) == ("Never", False, True)
    assert (metadata["name"], metadata["finalizers"]) == (pod_name(queued()), ["jobgate.io/evidence"])
    labels = {"team": "x", "jobgate.io/job": "a", "jobgate.io/run": "r", "velero.io/exclude-from-backup": "true"}
    assert labels.items() <= metadata["labels"].items()


@pytest.mark.parametrize("name", ["r", "a.b", "x" * 63, "x" * 47 + "-y", "x" * 47 + ".y"])
def test_the_name_is_valid_and_fixed_for_one_launch_of_one_run(name):
    run = queued(name)
    names = {pod_name(each) for each in (run, run.but(priority=FORCE), run.but(launch=99999), run.but(id="other"))}
    assert len(names) == 3
    assert all(re.fullmatch("[a-z0-9][-a-z0-9]{0,61}[a-z0-9]", each) for each in names)


def test_every_container_is_told_of_the_run_and_parameters_stay_text():
    own = template(SIDE, main={**MAIN, "env": [{"name": "JOBGATE_JOB", "value": "other"}]}, initContainers=[SETUP])
    of = job(template=own, mainContainer="main", prepare=STEP)
    built = build(retrying(of=of, priority=FORCE, parameters={"dry-run": "$(SECRET) $$ é"}))
    expected = [
        ("JOBGATE_ATTEMPT", "2"),
        ("JOBGATE_FENCING_TOKEN", "8"),
        ("JOBGATE_JOB", "a"),
        ("JOBGATE_PARAM_DRY_RUN", "$$(SECRET) $$$$ é"),
        ("JOBGATE_PRIORITY", "ForceExecution"),
        ("JOBGATE_RUN_ID", "r"),
    ]
    assert len(containers(built)) == 4
    for container in containers(built).values():
        assert sorted((each["name"], each["value"]) for each in container["env"]) == expected
        assert [each["mountPath"] for each in container["volumeMounts"]] == ["/jobgate", "/jobgate/work"]
    context = json.loads(built["metadata"]["annotations"]["jobgate.io/context"])
    assert context["parameters"] == {"dry-run": "$(SECRET) $$ é"}


@pytest.mark.parametrize(
    ("steps", "first", "then"),
    [
        ([], ["setup"], ["side", "main"]),
        (["prepare"], ["setup", "jobgate-prepare"], ["side", "main"]),
        (["afterExecution"], ["setup", "side", "main"], ["jobgate-after-execution"]),
        (["prepare", "afterExecution"], ["setup", "side", "jobgate-prepare", "main"], ["jobgate-after-execution"]),
    ],
)
def test_steps_run_in_order(steps, first, then):
    own = template(SIDE, main={**MAIN, "livenessProbe": {}, "lifecycle": {}}, initContainers=[SETUP])
    built = build(template=own, mainContainer="main", **dict.fromkeys(steps, STEP))
    assert [each["name"] for each in built["spec"]["initContainers"]] == first
    assert [each["name"] for each in built["spec"]["containers"]] == then
    named = containers(built)
    assert named["side"].get("restartPolicy") == ("Always" if "side" in first else None)
    # The API server refuses these on an init container.
    assert bool({"livenessProbe", "lifecycle"} & named["main"].keys()) == ("main" in then)


@pytest.mark.parametrize("step", ["jobgate-prepare", "jobgate-after-execution"])
def test_a_step_inherits_from_the_main_container_but_not_its_arguments(step):
    more = {"env": [{"name": "X", "value": "1"}], "volumeMounts": [{"name": "v", "mountPath": "/v"}]}
    more |= {"resources": {"limits": {"cpu": 1}}, "securityContext": {"runAsUser": 5}}
    own = template(SIDE, main={**MAIN, **more, "args": ["all"]})
    named = containers(build(template=own, mainContainer="main", prepare=STEP, afterExecution=STEP))
    assert all(named[step][field] == named["main"][field] for field in ("image", *more))
    assert (named[step]["command"], named[step].get("args")) == (["step"], None)


def test_building_leaves_the_definition_as_it_was():
    run = queued(of=job(template=template(SIDE, nodeName="n1"), mainContainer="main", afterExecution=STEP))
    before = copy.deepcopy(run.spec.template)
    assert build(run) == build(run)
    assert run.spec.template == before


def test_an_empty_yaml_key_means_no_value():
    assert build(template=template(main={**MAIN, "env": None}, volumes=None, affinity=None)) == build()


@pytest.mark.parametrize(
    "own",
    [
        template(main={**MAIN, "env": {"X": "1"}}),
        template(volumes={"name": "v"}),
        template(initContainers=["setup"]),
        template(affinity=[1]),
    ],
)
def test_a_malformed_template_gets_one_clear_error(own):
    with pytest.raises(UnbuildablePod, match="malformed"):
        build(template=own)


def annotations(own, **spec):
    return build(template=template() | {"metadata": {"annotations": own}}, **spec)["metadata"]["annotations"]


def test_autoscalers_are_asked_to_spare_a_run_that_cannot_be_aborted():
    keys = ("cluster-autoscaler.kubernetes.io/safe-to-evict", "karpenter.sh/do-not-disrupt")
    assert [*map(annotations({}).get, keys)] == [None, None]
    assert [*map(annotations({}, abortable=False).get, keys)] == ["false", "true"]
    assert [*map(annotations({keys[1]: "false"}, abortable=False).get, keys)] == ["false", "false"]


def test_vault_fetches_its_secrets_before_steps_that_are_init_containers():
    inject, first = {"vault.hashicorp.com/agent-inject": "true"}, "vault.hashicorp.com/agent-init-first"
    assert annotations(inject, prepare=STEP)[first] == annotations(inject, afterExecution=STEP)[first] == "true"
    assert first not in annotations(inject) | annotations({}, prepare=STEP)
    assert annotations(inject | {first: "false"}, prepare=STEP)[first] == "false"
